"""Short seeded runs of the fuzzers at PyTorch's level."""

import subprocess
import sys
from pathlib import Path

import pytest

FUZZ = Path(__file__).parents[1] / "fuzz"


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=FUZZ, capture_output=True, text=True)


@pytest.mark.parametrize(
    "command", ["programs.py --seed 0 --count 60", "opinfo.py --seed 0 --count 30 --samples 6"]
)
def test_a_short_run(command):
    finished = run(*command.split())
    assert finished.returncode == 0, finished.stdout + finished.stderr
    summary = finished.stdout.splitlines()[-1]
    trials, right = int(summary.split()[0]), int(summary.split(": ")[1].split()[0])
    assert summary.split(": ")[1].startswith(f"{right} right") and right > trials / 2


def test_a_campaign_survives_a_crash():
    script = """
import campaign, os, signal, sys
def trial(number):
    if number == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return campaign.Outcome("right")
sys.exit(campaign.run(trial, range(4), str, False))
"""
    finished = run("-c", script)
    assert finished.returncode == 1
    assert "FAILED (crash): 1\nSIGKILL" in finished.stdout
    assert "4 trials, 1 failed: 3 right, 1 crash" in finished.stdout

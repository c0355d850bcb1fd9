"""Tensor parallelism, FSDP2 and distributed checkpoints, on local ranks, against one process."""

import os
import subprocess
import sys
from pathlib import Path


def test_ranks_agree_with_one_process(tmp_path):
    command = [sys.executable, Path(__file__).with_name("distributed_checks.py"), tmp_path]
    environment = os.environ | {"QOPT_CACHE_DIR": str(tmp_path / "cache")}  # The ranks share code.
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.splitlines()[-1] == "passed on 4 ranks: resume"

"""The tools' exit statuses, and the ways from a model to its results."""

import json

import numpy as np
import pytest

from tool_support import SQUARE, tool


@pytest.fixture(autouse=True)
def _in_folder_with_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.mlir").write_text(SQUARE)
    (tmp_path / "bad.mlir").write_text(SQUARE.replace("%x, %x", "%x, %z"))


@pytest.mark.parametrize("name", ["opt", "compile", "run"])
def test_help_and_version(name):
    assert tool(name, "--help").startswith(f"Usage: qopt-{name}")
    assert tool(name, "--version").startswith(f"qopt-{name} 0.")


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("opt m.mlir --no-such-pass -o out", 2, "no-such-pass"),
        ("opt m.mlir --canonicalize=no-such-option=1 -o out", 2, "no-such-option"),
        ("opt m.mlir --cse --pass-pipeline=cse", 2, "cannot be mixed"),
        ("opt m.mlir -o", 2, "-o needs a value"),
        ("opt m.mlir m.mlir", 2, "takes one file"),
        ("opt m.mlir --disable-rewrite=absent", 2, "'absent'"),
        ("compile m.mlir", 2, "needs -o"),
        ("compile -o out", 2, "needs a model"),
        ("compile m.mlir -o out --emit=wasm", 2, "'wasm'"),
        ("compile m.mlir -o out --cpu=z80", 2, "z80"),
        ("compile m.mlir -o out --fast", 2, "unknown option '--fast'"),
        ("run m.mlir --threads 0", 2, "--threads needs a whole number"),
        ("run m.mlir --size rows", 2, "NAME=N"),
        ("run m.mlir --output out.txt", 2, "must end in .npy"),
        ("run m.mlir --input x.npy --seed 1", 2, "cannot go with --input"),
        ("run m.so --check", 2, "--check needs a model"),
        ("opt absent.mlir -o out", 1, "absent.mlir: No such file"),
        ("opt bad.mlir -o out", 1, "bad.mlir:3:23: error"),
        ("compile bad.mlir -o out --report=out.json", 1, "bad.mlir:3:23: error"),
        ("compile absent.pt2 -o out", 1, "absent.pt2"),
        ("compile m.mlir --emit=mlir -o out --report=absent/r.json", 1, "absent/r.json"),
        ("run absent.so", 1, "absent.so: No such file"),
        ("run m.mlir --reference --size columns=2", 1, "the function has 'rows'"),
    ],
)
def test_failure_names_its_cause_and_leaves_nothing(tmp_path, command, status, cause):
    assert cause in tool(*command.split(), status=status)
    assert {path.name for path in tmp_path.iterdir()} == {"m.mlir", "bad.mlir"}


def test_random_inputs_follow_the_seed_and_the_sizes():
    def run(*options):
        return tool("run", "m.mlir", "--reference", *options)

    assert "f32[8, 3]" in run()
    assert "f32[2, 3]" in run("--size", "rows=2")
    assert run("--seed=1") == run("--seed=1") != run("--seed=2")


def test_updated_inputs_follow_the_outputs(tmp_path):
    (tmp_path / "count.mlir").write_text("""
      func.func @main(%n: tensor<2xi32> {qopt.name = "n"}) -> (tensor<2xi32> {qopt.updates = 0}) {
        %twice = arith.addi %n, %n : tensor<2xi32>
        return %twice : tensor<2xi32>
      }""")
    np.save("n.npy", np.array([3, 4], np.int32))
    assert tool("run", "count.mlir", "--reference", "--input=n.npy") == "n: i32[2]\n  6, 8\n"


@pytest.mark.parametrize("way", ["m.mlir --reference", "m.mlir", "m.mlir --check", "m.so"])
def test_every_way_to_run_gives_the_same(tmp_path, way):
    if way == "m.so":
        tool("compile", "m.mlir", "-o", "m.so")
        assert (tmp_path / "m.h").exists()
    x = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    np.save("x.npy", x)
    tool("run", *way.split(), "--input", "x.npy", "--output", "y.npy", "--report=r.json")
    np.testing.assert_array_equal(np.load("y.npy"), x * x)
    kernels = json.loads((tmp_path / "r.json").read_text())["kernels"]
    assert "--reference" in way or len(kernels) == 1


@pytest.mark.parametrize(
    ("kind", "mark"), [("mlir", "arith.mulf"), ("llvm", "fmul"), ("asm", "mul")]
)
def test_text_outputs(kind, mark):
    assert mark in tool("compile", "m.mlir", f"--emit={kind}", "-o", "-")

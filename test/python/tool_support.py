"""Running the command-line tools."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QOPT_BUILD_DIR") or ROOT / "build")


def run(*command, status=0, **options):
    """Runs a command, checks its exit status, and returns all that it printed."""
    result = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert status == 0 or result.stderr, "a failure must explain itself"
    return result.stdout + result.stderr


def tool(name, *arguments, **options):
    return run(BUILD / "bin" / f"qopt-{name}", *arguments, **options)


def skip_unless_cpu_has(level):
    """QOPT_MAX_ISA only caps, so the test would otherwise pass on a lower level."""
    if not (with_isa := BUILD / "test/runtime/with_isa").exists():
        pytest.skip("only the repository's build can tell which instruction sets this CPU has")
    probe = subprocess.run([with_isa, level, "true"], capture_output=True)
    if probe.returncode == 77:
        pytest.skip(f"this CPU lacks {level}")
    probe.check_returncode()


def write_identity(path, **types):
    """A model that returns its arguments. The result for `x` is named `x_out`."""
    names, tensors = list(types), [f"tensor<{each}>" for each in types.values()]
    pairs = list(zip(names, tensors, strict=True))
    arguments = ", ".join(f'%{n}: {t} {{qopt.name = "{n}"}}' for n, t in pairs)
    results = ", ".join(f'{t} {{qopt.name = "{n}_out"}}' for n, t in pairs)
    body = f"return {', '.join(f'%{n}' for n in names)} : {', '.join(tensors)}"
    path.write_text(f"func.func @main({arguments}) -> ({results}) {{\n  {body}\n}}\n")
    return path


SQUARE = """
func.func @main(%x: tensor<?x3xf32, ["rows"]> {qopt.name = "x"}) -> tensor<?x3xf32, ["rows"]> {
  %y = arith.mulf %x, %x : tensor<?x3xf32, ["rows"]>
  return %y : tensor<?x3xf32, ["rows"]>
}
"""

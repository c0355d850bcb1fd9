"""The two ways to a package that uses the system's LLVM and MLIR."""

import os
import shutil
import sys

from tool_support import ROOT, run
from wheel_support import CHECK_QOPT, package_in, venv_with


def check(programs, folder):
    run(programs / "python", "-c", CHECK_QOPT)
    assert "ok" in run(programs / "qopt-run", "model.onnx", "--check").split()
    host = shutil.copytree(ROOT / "examples/host", folder / "host")
    search_path = str(package_in(programs) / "lib/pkgconfig")
    run("make", "-C", host, env={**os.environ, "PKG_CONFIG_PATH": search_path})
    assert run(host / "host", host / "patterns.pdll").startswith("y = 0.25 1 2.25 4096\n")


def test_a_wheel_with_the_shared_mlir_serves_a_host(tmp_path):
    wheel = run(sys.executable, ROOT / "tools/make_wheel.py", "dist", "--shared-mlir").strip()
    check(venv_with(tmp_path / "venv", wheel), tmp_path)


def test_pip_builds_the_last_commit(tmp_path):
    check(venv_with(tmp_path / "venv", f"git+{ROOT.as_uri()}"), tmp_path)

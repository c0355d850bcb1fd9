"""The wheel in a minimal Debian 12 that has only Python. The tests build on each other."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tool_support import ROOT, run
from wheel_support import CHECK_QOPT, PATTERN

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("debootstrap"), reason="needs debootstrap, and root"
)

# The mounts belong to a namespace that ends with the command.
ENTER = """
for folder in /dev /proc /sys; do mount --rbind $folder "$0$folder"; done
mount --bind . "$0/mnt"
exec chroot "$0" env -i -C /mnt HOME=/root PATH=/venv/bin:/usr/bin:/usr/sbin "$@"
"""
EXPORT = """
import torch
torch.export.save(torch.export.export(model, (x,)), "model.pt2")
torch.testing.assert_close(y, model(x), atol=1e-4, rtol=1e-4)
"""


def inside(root, *command, **options):
    return run("unshare", "--mount", "sh", "-ec", ENTER, root, *command, **options)


def install(root, requirement):
    """Downloads out here, where pip is configured, and installs in there."""
    download = ["download", "--python-version=3.11", "--only-binary=:all:", "-d", root / "wheels"]
    run(sys.executable, "-m", "pip", *download, requirement)
    name = Path(requirement).name
    inside(root, "pip", "install", "--no-compile", "--no-index", "-f/wheels", f"/wheels/{name}")
    shutil.rmtree(root / "wheels")


def readme_block(language, word):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


@pytest.fixture(scope="module")
def root(wheel, tmp_path_factory):
    root = tmp_path_factory.mktemp("debian")
    run("debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", root)
    inside(root, "python3", "-m", "venv", "/venv")
    install(root, str(wheel))
    yield root
    shutil.rmtree(root)


def test_the_root_has_no_compiler_linker_or_openmp(root):
    names = [path.name for folder in ("bin", "lib/*") for path in root.glob(f"usr/{folder}/*")]
    pattern = r"(cc|gcc|clang|as|ld|ld\.lld)$|lib(LLVM|MLIR|gomp|zip|jansson|protobuf)"
    assert "libc.so.6" in names and [name for name in names if re.match(pattern, name)] == []


def test_python_runs_an_onnx_file(root):
    inside(root, "python", "-c", CHECK_QOPT)


def test_the_tools_work(root):
    assert "ok" in inside(root, "qopt-run", "model.onnx", "--check").split()
    inside(root, "qopt-compile", "model.onnx", "--emit=object", "-o", "model.o")
    assert Path("model.o").read_bytes().startswith(b"\x7fELF")
    inside(root, "qopt-compile", "model.onnx", "--emit=mlir", "-o", "model.mlir")
    assert "llvm.func" in inside(root, "qopt-opt", "model.mlir", "--qopt-optimize", "--qopt-lower")


def test_a_missing_program_is_named(root):
    assert "ld or ld.lld" in inside(root, "qopt-compile", "model.onnx", "-o", "m.so", status=1)
    Path("p.pdll").write_text(PATTERN)
    assert "mlir-pdll" in inside(root, "qopt-run", "model.onnx", "--patterns=p.pdll", status=1)


def test_the_readme_examples_run_with_pytorch(root, wheel):
    install(root, f"{wheel}[torch]")
    assert "i4.dot-" in inside(root, "python", "-c", readme_block("python", "qopt") + EXPORT)
    # The README says that saving a library needs a linker.
    inside(root, "apt-get", "install", "-y", "--no-install-recommends", "binutils")
    inside(root, "qopt-compile", "model.pt2", "--emit=mlir", "-o", "model.mlir")
    inside(root, "sh", "-ec", readme_block("sh", "qopt-compile"))
    assert "f32[4, 512]" in inside(root, "qopt-run", "model.so")

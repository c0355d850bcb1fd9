"""The self-contained wheel, in a venv that has only NumPy beside it."""

import os
import re
import sys
import zipfile
from pathlib import Path

import onnxruntime
import pytest

from tool_support import BUILD, run, tool
from wheel_support import CHECK_QOPT, WEIGHT, package_in, pip_install, venv_with


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    """The path has a space, which a script's first line cannot hold."""
    return venv_with(tmp_path_factory.mktemp("a venv"), "--no-compile", wheel)


def test_the_wheel_is_small_and_manylinux(wheel):
    assert wheel.stat().st_size <= 55_000_000
    shown = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert re.search(r'platform tag: "(manylinux\w+)"', shown)[1] in wheel.name


def test_each_bundled_library_has_its_licence(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    licences = " ".join(Path(name).name for name in names if "/licenses/" in name)
    bundled = re.findall(r"(?:qopt\.libs|openmp)/(lib[a-z]+)", " ".join(names))
    assert {"libgomp", "libzip"} <= set(bundled)
    for library in [*bundled, "llvm", "libmlir", "libstdc++", "onnxruntime"]:
        assert library.replace("libcrypto", "libssl") in licences


SYSTEM_LIBRARIES = {"libc", "libm", "libz", "libgcc_s"}


def libraries_outside(package, *files):
    listed = run("ldd", *files)
    assert "not found" not in listed
    pairs = re.findall(r"(\S+)\.so\S* => (.*)", listed)
    return {name for name, path in pairs if not path.startswith(str(package))}


def test_only_the_c_library_comes_from_the_system(programs):
    package = package_in(programs)
    outside = libraries_outside(package, *package.glob("bin/*"), *package.glob("lib/*.so.1"))
    assert "libc" in outside and outside <= SYSTEM_LIBRARIES


def test_llvm_is_hidden(programs):
    library = package_in(programs) / "lib/libqopt.so.1"
    names = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert names and [name for name in names if not name.startswith("qopt_")] == []


def test_python_runs_an_onnx_file_with_no_other_program(programs):
    run(programs / "python", "-c", CHECK_QOPT, env={**os.environ, "PATH": "/nowhere"})


def test_another_llvm_in_the_process_does_not_interfere(programs):
    library = Path(run("llvm-config-22", "--libdir").strip(), "libMLIR.so")
    load = f"import ctypes\nctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)\n"
    run(programs / "python", "-c", load + CHECK_QOPT)
    run(programs / "python", "-c", CHECK_QOPT + load + CHECK_QOPT)


RUN_PROVIDER = f"""
import sys
sys.path.append({str(Path(onnxruntime.__file__).parents[1])!r})
import numpy as np
import qopt
assert qopt.onnxruntime.library_path().startswith(sys.prefix)
x = np.arange(6400, dtype="f").reshape(100, 64) % 5
(y,) = qopt.onnxruntime.session("model.onnx", strict=True).run(None, {{"x": x}})
np.testing.assert_array_equal(y, np.maximum(x @ ({WEIGHT}), 0))
"""


def test_the_provider_runs_and_exports_only_its_entry_points(programs):
    if not (BUILD / "lib/libqopt_ort.so").exists():
        pytest.skip("this build has no libqopt_ort")
    package = package_in(programs)
    library = package / "lib/libqopt_ort.so"
    names = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert sorted(names) == ["CreateEpFactories", "ReleaseEpFactory"]
    assert libraries_outside(package, library) <= SYSTEM_LIBRARIES
    run(programs / "python", "-c", RUN_PROVIDER)


def test_the_tools_work(programs):
    assert "ok" in run(programs / "qopt-run", "model.onnx", "--check").split()
    run(programs / "qopt-compile", "model.onnx", "-o", "model.so")
    assert "y: f32[8, 64]" in run(programs / "qopt-run", "model.so")


def test_upstream_passes_give_what_the_shared_mlir_gives(programs):
    tool("compile", "model.onnx", "--emit=mlir", "-o", "model.mlir")
    passes = ["--convert-elementwise-to-linalg", "--tosa-to-arith", "--canonicalize", "model.mlir"]
    assert run(programs / "qopt-opt", *passes) == tool("opt", *passes)


@pytest.mark.parametrize(
    ("triple", "chip"),
    [("x86_64-linux", "x86-64"), ("aarch64-linux", "generic"), ("nvptx64-nvidia-cuda", "sm_90")],
)
def test_llvm_has_the_target(programs, triple, chip):
    target = f'#llvm.target<triple = "{triple}", chip = "{chip}">'
    Path("empty.mlir").write_text(f"module attributes {{llvm.target = {target}}} {{}}")
    printed = run(programs / "qopt-opt", "--llvm-target-to-data-layout", "empty.mlir")
    assert "dlti.dl_spec" in printed


def test_saving_without_a_linker_names_one_and_leaves_nothing(programs):
    command = [programs / "qopt-compile", "model.onnx", "-o", "model.so"]
    message = run(*command, status=1, env={**os.environ, "PATH": "/nowhere"})
    assert "ld or ld.lld" in message and "binutils" in message
    assert os.listdir() == ["model.onnx"]


def test_the_code_cache_tells_this_build_from_the_shared_one(programs, monkeypatch):
    monkeypatch.setenv("QOPT_CACHE_DIR", str(Path("cache").resolve()))
    for _ in range(2):
        run(programs / "qopt-run", "model.onnx")
        assert len(os.listdir("cache")) == 1
    tool("run", "model.onnx")
    assert len(os.listdir("cache")) == 2


def test_a_c_program_builds_against_the_package(programs):
    Path("main.c").write_text(
        "#include <qopt/compiler.h>\n#include <stdio.h>\n"
        "int main(void) { return puts(qopt_version()) < 0; }\n"
    )
    package = package_in(programs)
    flags = [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib"]
    run("clang-22", "main.c", *flags, "-lqopt", "-lqopt_runtime")
    assert run("./a.out").strip() in run(programs / "qopt-run", "--version")


LOAD_ONEDNN = """
import ctypes, sys
print(ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), "qopt_onednn").value)
"""


def test_the_extra_adds_onednn_where_the_runtime_looks(wheel, programs):
    if not list(wheel.parent.glob("qopt_onednn-*.whl")):
        pytest.skip("this build has no oneDNN")
    bridge = package_in(programs) / "lib/libqopt_onednn.so"
    assert not bridge.exists()
    pip_install(programs, "--no-index", "--find-links", wheel.parent, "qopt[onednn]")
    assert int(run(programs / "python", "-c", LOAD_ONEDNN, bridge)) > 0
    assert "not found" not in run("ldd", bridge) and sys.prefix not in run("ldd", bridge)

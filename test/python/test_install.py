"""`cmake --install`: a prefix that has been moved still runs, and can be built against."""

import os
import shutil

import pytest

from tool_support import BUILD, ROOT, SQUARE, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_tools_run_without_the_build(prefix, tmp_path):
    (tmp_path / "m.mlir").write_text(SQUARE)
    run(prefix / "bin/qopt-compile", tmp_path / "m.mlir", "-o", tmp_path / "m.so")
    assert "f32[8, 3]" in run(prefix / "bin/qopt-run", tmp_path / "m.so")
    libraries = run("ldd", *prefix.glob("bin/*"), *prefix.glob("lib/*.so"))
    assert str(BUILD) not in libraries and "not found" not in libraries


def test_stock_mlir_opt_reads_the_ir(prefix, tmp_path):
    (tmp_path / "m.mlir").write_text('%0 = "qopt.iota"() {axis = 0} : () -> tensor<4xi64>')
    irdl = prefix / "share/qopt/qopt.irdl.mlir"
    assert "qopt.iota" in run("mlir-opt-22", f"--irdl-file={irdl}", tmp_path / "m.mlir")


@pytest.fixture
def host(tmp_path):
    """The example host, outside the source tree."""
    return shutil.copytree(ROOT / "examples/host", tmp_path / "host")


def check_host(program, folder):
    printed = run(program, folder / "patterns.pdll")
    assert printed.startswith("y = 0.25 1 2.25 4096\nstripped 1 trace\n")
    assert "linalg.generic" in printed and '"qopt.' not in printed and '"host.' not in printed


def test_find_package(prefix, host):
    run("cmake", "-S", host, "-B", host / "b", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", host / "b")
    check_host(host / "b/host", host)


def test_pkg_config(prefix, host):
    run("make", "-C", host, env={**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")})
    check_host(host / "host", host)

"""`cmake --install`: a prefix that has been moved still runs, and can be built against."""

import os
import shlex

import pytest

from tool_support import BUILD, SQUARE, run

HOST = """
#include <qopt/compiler.h>
#include <stdio.h>
int main(void) { printf("%s %s", qopt_pass_name(0, NULL), qopt_format_name(QOPT_E4M3)); }
"""
HOST_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(host C)
find_package(qopt 0.1 REQUIRED)
add_executable(host host.c)
target_link_libraries(host PRIVATE qopt::compiler qopt::runtime)
"""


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


def test_find_package(prefix, tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    (tmp_path / "CMakeLists.txt").write_text(HOST_PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "b", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "b")
    assert run(tmp_path / "b/host") == "qopt-optimize e4m3"


def test_pkg_config(prefix, tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "qopt", env=environment)
    run("clang-22", tmp_path / "host.c", "-o", tmp_path / "host", *shlex.split(flags))
    assert run(tmp_path / "host") == "qopt-optimize e4m3"

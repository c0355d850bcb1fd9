"""Shipping compiled code: to older x86 CPUs, which QEMU plays. test/arm has AArch64."""

import os
import platform

import numpy as np
import pytest

from arrays import floats
from tool_support import BUILD, ROOT, run, tool

MODEL = """
func.func @main(%x: tensor<5x64xf32>, %w: tensor<64x7xf32>) -> tensor<5x7xf32> {
  %y = "qopt.matmul"(%x, %w) : (tensor<5x64xf32>, tensor<64x7xf32>) -> tensor<5x7xf32>
  %z = math.tanh %y : tensor<5x7xf32>
  return %z : tensor<5x7xf32>
}
"""
# Prints the result, and whether LLVM or oneDNN has been loaded.
CALLER = """
#include <qopt/runtime.h>
#include <stdio.h>
#include <string.h>
int main(int argc, char **argv) {
  static float x[5 * 64], w[64 * 7], y[5 * 7];
  const qopt_module *module;
  const qopt_entry *entry;
  FILE *inputs = fopen(argv[2], "rb"), *maps = fopen("/proc/self/maps", "r");
  if (!fread(x, sizeof x, 1, inputs) || !fread(w, sizeof w, 1, inputs) ||
      qopt_module_load(argv[1], &module) || qopt_module_entry(module, NULL, &entry) ||
      qopt_entry_call_unchecked(entry, (void *[]){x, w, y}, NULL))
    return fputs(qopt_last_error(), stderr), 1;
  for (char line[4096]; fgets(line, sizeof line, maps);)
    if (strstr(line, "dnnl") || strstr(line, "LLVM"))
      return fputs(line, stderr), 2;
  return !fwrite(y, sizeof y, 1, fopen(argv[3], "wb"));
}
"""
X, W = floats(5, 64) / 8, floats(64, 7)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    (folder / "model.mlir").write_text(MODEL)
    (folder / "inputs").write_bytes(X.tobytes() + W.tobytes())
    (folder / "caller.c").write_text(CALLER)
    includes = [f"-I{ROOT}/include", f"-I{BUILD}/include"]
    libraries = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lqopt_runtime"]
    run("clang-22", folder / "caller.c", "-o", folder / "caller", *includes, *libraries)
    return folder


def call_on(cpu, level, folder, status=0):
    if platform.machine() != "x86_64":
        pytest.skip("this build has no runtime for x86-64")
    library, result = folder / f"{level}.so", folder / f"{cpu}-{level}"
    tool("compile", folder / "model.mlir", f"--cpu={level}", "-o", library)
    command = [folder / "caller", library, folder / "inputs", result]
    environment = {k: v for k, v in os.environ.items() if k != "QOPT_MAX_ISA"}
    printed = run("qemu-x86_64", "-cpu", cpu, *command, status=status, env=environment)
    return printed if status else np.fromfile(result, np.float32).reshape(5, 7)


@pytest.mark.parametrize(("cpu", "level"), [("qemu64", "x86-64"), ("Haswell", "x86-64-v3")])
def test_a_library_runs_on_the_level_that_it_was_compiled_for(folder, cpu, level):
    np.testing.assert_allclose(call_on(cpu, level, folder), np.tanh(X @ W), atol=1e-5)


@pytest.mark.parametrize(
    ("cpu", "level", "advice"), [("Nehalem", "avx2", "portable"), ("Haswell", "x86-64-v4", "avx2")]
)
def test_an_older_cpu_gets_a_message(folder, cpu, level, advice):
    message = call_on(cpu, level, folder, status=1)
    assert f"which this CPU lacks; recompile it with --cpu={advice}" in message


def test_the_runtime_is_small(tmp_path):
    run("strip", BUILD / "lib/libqopt_runtime.so", "-o", tmp_path / "stripped.so")
    assert (tmp_path / "stripped.so").stat().st_size < 1_000_000

"""oneDNN brings its own libstdc++, and Python's process already has another."""

import os
import sys

import pytest

from tool_support import BUILD, run, skip_unless_cpu_has

PRODUCT = f"""
func.func @main(%x: tensor<128x256xi8>) -> tensor<128x2xf32> {{
  %w8 = arith.constant dense<{[[1, 2]] * 256}> : tensor<256x2xi8>
  %a = "qopt.cast"(%x) : (tensor<128x256xi8>) -> tensor<128x256xf32>
  %w = "qopt.cast"(%w8) : (tensor<256x2xi8>) -> tensor<256x2xf32>
  %y = "qopt.matmul"(%a, %w) : (tensor<128x256xf32>, tensor<256x2xf32>) -> tensor<128x2xf32>
  return %y : tensor<128x2xf32>
}}
"""
SCRIPT = """
import numpy, qopt
module = qopt.compile("product.mlir")
assert (module(numpy.ones((128, 256), numpy.int8)) == [256, 512]).all()
print(module.report)
"""


def test_onednn_multiplies_in_python(tmp_path):
    skip_unless_cpu_has("avx512-vnni")
    if not (BUILD / "lib/libqopt_onednn.so").exists():
        pytest.skip("this build has no oneDNN")
    (tmp_path / "product.mlir").write_text(PRODUCT)
    environment = os.environ | {"QOPT_ONEDNN": "always"}
    assert ".onednn" in run(sys.executable, "-c", SCRIPT, cwd=tmp_path, env=environment)

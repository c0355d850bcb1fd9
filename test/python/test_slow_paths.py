"""A fall to the `dequantize` regime at run time shows in the report."""

import numpy as np
import pytest
import torch
from torch import nn

import qopt
from tool_support import tool
from torch_checks import export


def slow_paths(report):
    return [(each["product"], each["reason"]) for each in report.to_dict().get("slow_paths", [])]


@pytest.mark.parametrize("is_saved", [False, True])
def test_extreme_activations(is_saved, tmp_path):
    layer, x = qopt.quantize_(nn.Linear(64, 32), "int8"), torch.randn(2, 64)
    module, other = (qopt.compile(export(layer, [x])) for _ in range(2))
    if is_saved:
        module.save(tmp_path / "m.so")
        module = qopt.compile(tmp_path / "m.so")
    module(x)
    assert slow_paths(module.report) == []
    for _ in range(2):
        module(x * 1e30)
    [(product, reason)] = slow_paths(module.report)
    assert product == "i8 by i8, n = 32, k = 64" and "activations" in reason
    assert f"{product} fell to the dequantize regime: {reason}" in str(module.report)
    assert reason in module.report.to_html()
    assert slow_paths(other.report) == []


def test_extreme_weights_in_explain_and_qopt_run(tmp_path):
    layer, x = nn.Linear(64, 32), torch.randn(2, 64)
    layer.weight.data[3] *= 1e30
    qopt.quantize_(layer, "fp8")
    assert ["weight" in reason for _, reason in slow_paths(qopt.explain(layer, x))] == [True]
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "m.pt2")
    assert "fell to the dequantize regime" in tool("run", tmp_path / "m.pt2", "--report")


def test_batches_that_run_on_other_threads(tmp_path):
    (tmp_path / "batched.mlir").write_text("""
        func.func @main(%x: tensor<64x8x256xf32>, %w: tensor<64x256x64xi8>) -> tensor<64x8x64xf32> {
          %wide = "qopt.cast"(%w) : (tensor<64x256x64xi8>) -> tensor<64x256x64xf32>
          %y = "qopt.matmul"(%x, %wide)
              : (tensor<64x8x256xf32>, tensor<64x256x64xf32>) -> tensor<64x8x64xf32>
          return %y : tensor<64x8x64xf32>
        }""")
    module, x = qopt.compile(tmp_path / "batched.mlir"), np.ones((64, 8, 256), np.float32)
    x[-1] = 2.0**70
    assert module(x, np.ones((64, 256, 64), np.int8))[-1, 0, 0] == 2.0**78
    assert len(slow_paths(module.report)) == 1

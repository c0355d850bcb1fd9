"""torch.set_flush_denormal changes no result of qopt's, and qopt does not change that mode."""

import numpy as np
import pytest
import torch

import qopt
from qopt import recipe

FOLDED = """
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %tiny = arith.constant dense<[0x00000001, 0x00000010]> : tensor<2xf32>
  %folded = arith.addf %tiny, %tiny : tensor<2xf32>
  %computed = arith.addf %x, %x : tensor<2xf32>
  return %folded, %computed : tensor<2xf32>, tensor<2xf32>
}
"""


@pytest.fixture(autouse=True)
def _flush_subnormals():
    torch.ones(1 << 20).sum()  # Starts the threads first, so that they do not keep the mode.
    assert torch.set_flush_denormal(True)
    yield
    still_flushes = torch.tensor([1], dtype=torch.int32).view(torch.float32).mul(2).item() == 0
    torch.set_flush_denormal(False)
    assert still_flushes


@pytest.mark.parametrize("rows", [2, 4096])
def test_mxfp8_of_zeros(rows):
    def round_trip(x):
        return qopt.MXFP8Quantizer()(x).dequantize()

    x = torch.zeros(rows, 64)
    assert torch.equal(round_trip(x), x)
    assert torch.equal(torch.compile(round_trip, backend="qopt", fullgraph=True)(x), x)


def test_a_training_step_on_zeros():
    layer = qopt.Linear(64, 32, bias=False)
    with qopt.autocast(recipe=recipe.MXFP8BlockScaling()):
        loss = layer(torch.zeros(32, 64)).square().mean()
    loss.backward()
    assert loss.item() == 0
    assert not layer.weight.grad.any()


@pytest.mark.parametrize("reference", [False, True])
def test_subnormals_survive_folding_and_running(reference, tmp_path):
    (tmp_path / "folded.mlir").write_text(FOLDED)
    module = qopt.compile(tmp_path / "folded.mlir", reference=reference)
    for result in module(np.array([1, 16], np.int32).view(np.float32)):
        assert result.view(np.int32).tolist() == [2, 32]

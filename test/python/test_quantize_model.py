"""qopt.quantize_."""

import copy
import weakref
import zipfile

import pytest
import torch
from torch import nn

import qopt
from bench.plain import in_plain_pytorch
from torch_checks import assert_close, assert_same_bits

# With the least signal-to-noise ratio in dB, and the most bytes for a weight.
FORMATS = {
    "fp8": (24, 1.1),
    "fp8-block": (24, 1.1),
    "mxfp8": (24, 1.1),
    "mxfp4": (15, 0.56),
    "nvfp4": (16, 0.6),
    "int8": (38, 1.1),
    "da8w4": (19, 0.6),
}


def mlp(dtype=torch.float32):
    return nn.Sequential(nn.Linear(160, 96), nn.ReLU(), nn.Linear(96, 70, bias=False)).to(dtype)


def decibels(actual, expected):
    return 20 * torch.log10(expected.float().norm() / (actual - expected).float().norm())


@pytest.mark.parametrize("name", FORMATS)
@torch.no_grad()
def test_runs_compiles_and_exports(name, tmp_path):
    model, x = mlp(), torch.randn(2, 5, 160)
    wide, weight = model(x), weakref.ref(model[0].weight)
    qopt.quantize_(model, name)
    assert weight() is None
    assert sum(each.nbytes for each in model[2].buffers()) <= FORMATS[name][1] * 96 * 70
    expected = model(x)
    assert_close(model[0](x), in_plain_pytorch(model[0], name)(x))
    assert FORMATS[name][0] < decibels(expected, wide) < 50

    compiled = torch.compile(model, backend="qopt", fullgraph=True, options={"strict": True})
    assert_close(compiled(x), expected)

    shapes = [{1: torch.export.Dim("tokens")}]
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes), tmp_path / "m.pt2")
    with zipfile.ZipFile(tmp_path / "m.pt2") as archive:
        config = next(each for each in archive.namelist() if each.endswith("weights_config.json"))
        assert b'"use_pickle": true' not in archive.read(config)
    module = qopt.compile(tmp_path / "m.pt2")
    assert_close(module(x[:, :3]), model(x[:, :3]))
    report = module.report.to_dict()
    assert report["weight_bytes"] < (FORMATS[name][1] + 0.1) * (160 * 96 + 96 * 70)
    impls = [kernel["impl"] for kernel in report["kernels"] if kernel["kind"] == "matmul"]
    assert len(impls) == 2
    assert not any("each call" in impl or "dequantize" in impl for impl in impls)

    other = qopt.quantize_(mlp(), name)
    other.load_state_dict(model.state_dict())
    assert_same_bits(other(x), expected)


@pytest.mark.parametrize("name", ["da8w4", "nvfp4", "fp8-block"])
def test_any_shape_in_bf16(name):
    layer, x = nn.Linear(37, 5, dtype=torch.bfloat16), torch.randn(3, 37).bfloat16()
    wide = layer(x)
    y = qopt.quantize_(layer, name)(x)
    assert y.dtype == torch.bfloat16
    assert 15 < decibels(y, wide) < 45
    assert layer(x[:0]).shape == (0, 5)


def test_quantizers_and_filter():
    model, x = mlp(), torch.randn(4, 160)
    weights, activations = qopt.IntQuantizer(4, 64), qopt.MXFP8Quantizer()
    expected = activations(x).dequantize() @ weights(model[0].weight).dequantize().T + model[0].bias
    with pytest.warns(UserWarning, match="30% in '2': filter_fn declined it"):
        qopt.quantize_(model, weights, activations, filter_fn=lambda layer, name: name != "2")
    assert [type(model[0]), type(model[2])] == [qopt.QuantizedLinear, nn.Linear]
    assert_close(model[0](x), expected.detach())
    assert "group_size=64" in repr(model)


def test_converting_the_model_keeps_codes():
    model = qopt.quantize_(mlp(), "fp8")
    narrow = copy.deepcopy(model).bfloat16()
    assert_same_bits(narrow[0].weight_data, model[0].weight_data)
    assert_same_bits(narrow[0].weight_scales, model[0].weight_scales)
    assert narrow[0].bias.dtype == narrow[0].weight.dtype == torch.bfloat16


def test_gradients_pass_through():
    layer, x = qopt.quantize_(nn.Linear(32, 8), "int8"), torch.randn(2, 32, requires_grad=True)
    layer(x).sum().backward()
    assert_close(x.grad, torch.ones(2, 8) @ layer.weight)


def test_errors_leave_the_model_alone():
    model = mlp()
    with pytest.raises(qopt.InvalidArgumentError, match=r"one of fp8, .* got 'fp9'"):
        qopt.quantize_(model, "fp9")
    model[2].double()
    with pytest.raises(qopt.InvalidArgumentError, match=r"cannot quantize '2'.*float64"):
        qopt.quantize_(model, "fp8")
    assert type(model[0]) is nn.Linear
    with pytest.raises(qopt.InvalidArgumentError, match=r"takes 160 features.*\[1, 3\]"):
        qopt.quantize_(model[0], "fp8")(torch.ones(1, 3))

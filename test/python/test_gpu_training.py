"""Quantizers, recipes and quantized layers on the stand-in GPU, against models in plain PyTorch."""

import copy

import pytest
import torch

import qopt
import test_quantizers
from autocast_support import step
from gpu_support import on_standin
from test_autocast import ALL, check, modelled
from torch_checks import assert_close

SCALED, DEQUANTIZED = "torch._scaled_mm, with ", "a dequantized product in "


@pytest.mark.parametrize("name", test_quantizers.CASES)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((128, 256), torch.bfloat16), ((150, 141), torch.float32)]
)
def test_quantizers_give_the_models_bytes(name, shape, dtype):
    with on_standin() as count:
        test_quantizers.test_bytes_match_the_model(name, shape, dtype)
        assert count("launches") >= 2


@pytest.mark.parametrize(
    ("name", "architecture", "product"),
    [
        ("current", 80, DEQUANTIZED + "f32"),
        ("current", 89, SCALED + "a scale for each tensor"),
        ("delayed", 90, SCALED + "a scale for each tensor"),
        ("block", 90, SCALED + "a scale for each block of 128"),
        ("mxfp8", 90, DEQUANTIZED + "bf16"),
        ("mxfp8", 100, SCALED + "swizzled block scales"),
        ("nvfp4", 90, DEQUANTIZED + "bf16"),
        ("nvfp4", 100, SCALED + "swizzled block scales"),
        ("custom", 90, DEQUANTIZED + "bf16"),
    ],
)
def test_recipes_train_a_step(name, architecture, product):
    m, k, n = (128, 128, 128) if name == "block" else (32, 64, 32)
    layer, x, gradient = qopt.Linear(k, n), torch.randn(m, k), torch.randn(m, n)
    fresh = copy.deepcopy(layer), copy.deepcopy(layer)

    def under_recipe(layer):
        def function(x):
            with qopt.autocast(recipe=ALL[name]):
                return layer(x)

        return function

    with on_standin(architecture) as count:
        eager = step(under_recipe(layer), layer, x, gradient)
        assert count("launches") >= 3
        compiled = torch.compile(
            under_recipe(fresh[0]), backend="qopt", fullgraph=True, options={"gpu": True}
        )
        outcomes = eager, step(compiled, fresh[0], x, gradient)
        report = qopt.explain(under_recipe(fresh[1]), x, gpu=True).to_dict()
    for results in outcomes:
        check(results, layer, x, gradient, modelled(name))
    reasons = [each["reason"] for each in report["fallbacks"] if "matmul" in each["op"]]
    assert len(reasons) == 1 and product in reasons[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"])
def test_quantized_layers_agree_with_the_cpu(name, dtype):
    layer = torch.nn.Linear(128, 32, bias=dtype == torch.float32, dtype=dtype)
    x = torch.randn(4, 128, dtype=dtype)
    with on_standin() as count:
        actual = qopt.quantize_(copy.deepcopy(layer), name)(x)
        assert count("launches") >= 2
    assert_close(actual, qopt.quantize_(layer, name)(x))

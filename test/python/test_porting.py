"""Transformer Engine's spellings, and its layers with a norm in front."""

import functools
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import qopt as te
import recipe_model as model
from autocast_support import compiled
from qopt.recipe import (
    CustomRecipe,
    DelayedScaling,
    Float8BlockScaling,
    Float8CurrentScaling,
    Format,
    MXFP8BlockScaling,
    NVFP4BlockScaling,
)
from torch_checks import assert_close


def test_positional_arguments():
    assert DelayedScaling(2, Format.E4M3, 16, "most_recent") == DelayedScaling(
        margin=2, fp8_format=Format.E4M3, amax_history_len=16, amax_compute_algo="most_recent"
    )
    assert MXFP8BlockScaling(0, Format.HYBRID).fp8_format is Format.HYBRID
    assert Float8CurrentScaling(True, Format.E4M3).use_power_2_scales
    assert Float8BlockScaling(True, Format.HYBRID, 2, 1).x_block_scaling_dim == 2
    assert NVFP4BlockScaling(False, True).disable_stochastic_rounding


@pytest.mark.parametrize("backend", [None, "qopt"])
def test_a_script(backend):
    assert (te.is_fp8_available(), te.is_mxfp8_available(return_reason=True)) == (True, (True, ""))
    layer = te.Linear(64, 32, init_method=functools.partial(nn.init.constant_, val=0.3))
    assert (layer.weight == 0.3).all() and not layer.bias.any()

    def function(x):
        with te.fp8_autocast(True, fp8_recipe=te.get_default_recipe()):
            return layer(x, is_first_microbatch=True)

    x = torch.randn(8, 64)
    operands = model.values("current", "input", x, False), layer.weight.detach()
    assert_close(compiled(function, backend)(x).detach(), F.linear(*operands))


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("gelu", lambda x: F.gelu(x, approximate="tanh")),
        ("srelu", lambda x: x.relu() ** 2),
        ("swiglu", lambda x: F.silu(x[:, :48]) * x[:, 48:]),
    ],
)
def test_layer_norm_mlp(activation, function):
    layer, x = te.LayerNormMLP(32, 48, 1e-3, activation=activation), torch.randn(5, 32)
    state = {key.replace(".", "_"): torch.randn_like(p) for key, p in layer.state_dict().items()}
    layer.load_state_dict(state)
    assert torch.equal(layer.fc2_bias, state["fc2_bias"])
    y = F.layer_norm(x, (32,), state["layer_norm_weight"], state["layer_norm_bias"], 1e-3)
    y = function(F.linear(y, state["fc1_weight"], state["fc1_bias"]))
    assert_close(layer(x).detach(), F.linear(y, state["fc2_weight"], state["fc2_bias"]))


def test_layer_norm_linear():
    options = {"zero_centered_gamma": True, "return_layernorm_output": True, "bias": False}
    layer, x = te.LayerNormLinear(64, 32, normalization="RMSNorm", **options), torch.randn(5, 64)
    with te.autocast(recipe=MXFP8BlockScaling()):
        y, normalized = (each.detach() for each in layer(x))
    assert_close(normalized, F.rms_norm(x, (64,), eps=1e-5))
    operands = ("input", normalized), ("weight", layer.weight.detach())
    assert_close(y, F.linear(*(model.values("mxfp8", *each, False) for each in operands)))
    with pytest.raises(te.InvalidArgumentError, match="'LayerNorm' or 'RMSNorm'"):
        te.LayerNormLinear(4, 4, normalization="BatchNorm")


def test_calibration_that_records_nothing_warns():
    layer, x = te.Linear(8, 8), torch.randn(2, 8)
    stateless = CustomRecipe(lambda role: te.MXFP8Quantizer())
    for recipe, function in (None, layer), (stateless, layer), (DelayedScaling(), torch.relu):
        with pytest.warns(UserWarning, match="recorded nothing"), te.autocast(False, True, recipe):
            function(x)
    for function in layer, compiled(layer, "qopt"):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "calibrating")
            with te.autocast(False, True, DelayedScaling()):
                function(x)

"""Recipes reach transformers' experts."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.utils.checkpoint import checkpoint
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.llama4.modeling_llama4 import Llama4TextExperts
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

import qopt
import recipe_model
from autocast_support import RECIPES
from qopt import recipe
from torch_checks import assert_close, compare_all

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_local_experts": 3}
CHOICES = torch.tensor([[0, 2], [2, 0]]).repeat(8, 1)  # Expert 1 gets no token.


def experts(kind, config):
    layer = kind(config(**SIZES, experts_implementation="eager"))
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return layer


def gradients(layer, function, x, *rest):
    layer.zero_grad()
    y = function(x := x.detach().requires_grad_(), *rest)
    y.backward(torch.linspace(-1, 1, y.numel()).view_as(y))
    return [y.detach(), x.grad, *(weight.grad for weight in layer.parameters())]


class Modelled(torch.autograd.Function):
    """A linear by the tests' own model of a recipe."""

    @staticmethod
    def forward(ctx, x, weight, name):
        ctx.operands, ctx.quantize = (x, weight), lambda *rest: recipe_model.values(name, *rest)
        return recipe_model.linear(x, weight, x @ weight.T, ctx.quantize)[0].float()

    @staticmethod
    def backward(ctx, gradient):
        _, dx, dw = recipe_model.linear(*ctx.operands, gradient, ctx.quantize)
        return dx.float(), dw.float(), None


@pytest.mark.parametrize("name", ["current", "block", "mxfp8", "nvfp4"])
def test_each_expert_is_a_linear_of_its_own(name):
    wide = experts(MixtralExperts, transformers.MixtralConfig)
    layer, x, weights = qopt.convert_(copy.deepcopy(wide)), torch.randn(16, 32), torch.rand(16, 2)
    with qopt.autocast(recipe=RECIPES[name]):
        actual = gradients(layer, layer, x, CHOICES, weights)

    def by_hand(x):
        y = 0
        for i in (0, 2):
            gate, up = Modelled.apply(x, wide.gate_up_proj[i], name).chunk(2, -1)
            result = Modelled.apply(F.silu(gate) * up, wide.down_proj[i], name)
            y = y + result * weights[CHOICES.eq(i)].unsqueeze(1)
        return y

    count = 1 if name == "nvfp4" else None  # Its gradients draw other bits in each expert.
    compare_all(actual[:count], gradients(wide, by_hand, x)[:count], assert_close)
    assert not actual[2][1].any()


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (GptOssExperts, transformers.GptOssConfig),
        (Llama4TextExperts, transformers.Llama4TextConfig),
    ],
)
def test_other_layouts(kind, config):
    wide, names = experts(kind, config), set()
    layer = pickle.loads(pickle.dumps(qopt.convert_(copy.deepcopy(wide))))
    inputs = [torch.randn(18, 32)]
    if kind is GptOssExperts:
        inputs = [torch.randn(16, 32), CHOICES, torch.rand(16, 2)]
    expected = gradients(wide, wide, *inputs)
    compare_all(gradients(layer, layer, *inputs), expected)
    identity = recipe.CustomRecipe(lambda role: names.add(role.name) or qopt.IdentityQuantizer())
    with qopt.autocast(recipe=identity):
        compare_all(gradients(layer, layer, *inputs), expected, assert_close)
    assert names == {f"{each}_proj_{i}" for each in ("gate_up", "down") for i in range(3)}


def test_delayed_scales_are_recomputed_and_saved():
    layer = qopt.convert_(experts(MixtralExperts, transformers.MixtralConfig))
    other, loaded = copy.deepcopy(layer), copy.deepcopy(layer)
    inputs = torch.randn(16, 32), CHOICES, torch.rand(16, 2)

    def run(layer, *inputs):
        with qopt.autocast(recipe=RECIPES["delayed"]):
            return (
                checkpoint(layer, *inputs, use_reentrant=False)
                if layer is other
                else layer(*inputs)
            )

    for _ in range(2):
        compare_all(
            *(gradients(each, lambda *x, e=each: run(e, *x), *inputs) for each in (layer, other))
        )
    loaded.load_state_dict(other.state_dict())
    compare_all(loaded.state_dict(), layer.state_dict())
    scales = [loaded.scaling[f"down_proj_{i}_input"].scale.item() for i in range(3)]
    assert scales[1] == 1 and len(set(scales)) == 3
    with pytest.raises(qopt.InvalidArgumentError, match="indices from 1 to 3"):
        run(layer, inputs[0], CHOICES + 1, inputs[2])

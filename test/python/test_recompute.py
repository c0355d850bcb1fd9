"""Activation checkpointing changes no bit of a gradient, and none of a layer's state."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import qopt
from autocast_support import IS_THOROUGH, RECIPES, compiled, tiny_llama
from qopt import recipe
from torch_checks import compare_all


def mixed(role):
    """Delayed weights, and random bits in the forward pass too."""
    if role.tensor_type == "weight":
        return recipe.DelayedScaling(amax_history_len=3)
    return qopt.NVFP4Quantizer(stochastic_rounding=True)


ALL = RECIPES | {"custom": recipe.CustomRecipe(mixed)}
reentrant = functools.partial(checkpoint, use_reentrant=True)
non_reentrant = functools.partial(checkpoint, use_reentrant=False)
selective = functools.partial(
    non_reentrant,
    context_fn=lambda: create_selective_checkpoint_contexts([torch.ops.qopt.matmul.default]),
)


def directly(function, *arguments):
    return function(*arguments)


def nested(function, x):
    return reentrant(lambda x: non_reentrant(function, x), x)


def outcome(model, inputs):
    return [x.grad for x in (*inputs, *model.parameters())], dict(model.state_dict())


def train(name, call, inner=None, outer=None, is_region_inside=False):
    """Three steps, each of two forward passes and then their backward ones. A block runs twice."""
    torch.manual_seed(0)
    blocks = nn.ModuleList(nn.Sequential(qopt.Linear(32, 32, False), nn.ReLU()) for _ in range(2))

    def run(block, x):
        if not is_region_inside:
            return block(x)
        with qopt.autocast(recipe=ALL[name]):
            return block(x)

    first, second = (compiled(functools.partial(run, block), inner) for block in blocks)
    model = compiled(lambda x: call(first, call(second, call(first, x))), outer)
    found = []
    for step in range(3):
        inputs = [(torch.randn(16, 32) * (step + i + 1)).requires_grad_() for i in range(2)]
        results = []
        for x in inputs:
            with qopt.autocast(enabled=not is_region_inside, recipe=ALL[name]):
                results.append(model(x))
        for x, y in zip(inputs, results, strict=True):
            blocks.zero_grad()  # PyTorch would add more than two terms in another order.
            y.square().sum().backward()
            found.append(copy.deepcopy((y.detach(), *outcome(blocks, [x]))))
    return found


@functools.cache
def expected(name, is_region_inside=False):
    return train(name, directly, is_region_inside=is_region_inside)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("call", [reentrant, non_reentrant, selective, nested])
@pytest.mark.parametrize("is_region_inside", [False, True])
def test_eager(name, call, is_region_inside):
    actual = train(name, call, is_region_inside=is_region_inside)
    compare_all(actual, expected(name, is_region_inside))


@pytest.mark.parametrize("name", ALL if IS_THOROUGH else ["custom"])
@pytest.mark.parametrize("call", [reentrant, non_reentrant][not IS_THOROUGH :])
def test_checkpoints_in_compiled_code(name, call):
    compare_all(train(name, call, outer="qopt"), expected(name))


@pytest.mark.parametrize("name", ALL if IS_THOROUGH else ["delayed"])
@pytest.mark.parametrize("call", [reentrant, non_reentrant][not IS_THOROUGH :])
def test_compiled_code_in_checkpoints(name, call):
    compare_all(train(name, call, inner="qopt"), expected(name))


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("name", ALL if IS_THOROUGH else ["delayed"])
def test_transformers(name, use_reentrant):
    models, ids = [qopt.convert_(tiny_llama().train()) for _ in range(2)], torch.randint(64, (2, 8))
    models[1].gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    for _ in range(2):
        for model in models:
            with qopt.autocast(recipe=ALL[name]):
                loss = model(ids, labels=ids).loss
            loss.backward()
        compare_all(*(outcome(model, []) for model in models))


@pytest.mark.skipif(not IS_THOROUGH, reason="set QOPT_THOROUGH=1")
@pytest.mark.parametrize("name", ALL)
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_compiled_transformers(name):
    models, ids = [qopt.convert_(tiny_llama().train()) for _ in range(2)], torch.randint(64, (2, 8))
    models[1].activation_checkpointing_enable()
    for model in models * 2:
        fast = torch.compile(model, backend="qopt", fullgraph=True)
        with torch.autocast("cpu"), qopt.autocast(recipe=ALL[name]):
            loss = fast(ids, labels=ids, use_cache=False).loss
        loss.backward()
    compare_all(*(outcome(model, []) for model in models))


def test_another_way_to_recompute_warns():
    layer = qopt.Linear(32, 32)
    with qopt.autocast():
        y = layer(torch.randn(4, 32))
    y.register_hook(lambda gradient: layer(gradient))
    with pytest.warns(UserWarning, match="unquantized gradients"):
        y.sum().backward()

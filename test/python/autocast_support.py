"""What the tests of autocast share."""

import contextlib
import os

import torch

import qopt
from qopt import recipe

IS_THOROUGH = bool(os.environ.get("QOPT_THOROUGH"))
"""Whether tests of training take every combination, and not only a few."""

RECIPES = {
    "current": recipe.Float8CurrentScaling(),
    "delayed": recipe.DelayedScaling(),
    "block": recipe.Float8BlockScaling(),
    "mxfp8": recipe.MXFP8BlockScaling(),
    "nvfp4": recipe.NVFP4BlockScaling(),
}


def compiled(function, backend):
    """With no graph break and nothing left to PyTorch. None is eager."""
    options = {"strict": True} if backend == "qopt" else None
    return (
        torch.compile(function, backend=backend, fullgraph=True, options=options)
        if backend
        else function
    )


def step(function, layer, x, gradient, recipe=None, **region):
    """The output and the gradients of the input and the weight."""
    x = x.detach().requires_grad_()
    layer.zero_grad()
    with qopt.autocast(recipe=recipe, **region) if recipe else contextlib.nullcontext():
        y = function(x)
    y.backward(gradient)
    return y.detach(), x.grad, layer.weight.grad


def tiny_llama(width=64, layers=1, heads=4, vocabulary=64):
    """The same one each time."""
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
    )
    return transformers.LlamaForCausalLM(config)

"""What the tests of autocast share."""

import contextlib

import torch

import qopt
from qopt import recipe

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

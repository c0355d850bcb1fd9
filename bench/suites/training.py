"""One forward and backward step of a 2048 × 2048 linear in bf16, under each recipe."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

import qopt
from bench import pytorch
from bench.peers import recipes
from bench.spec import Contender, Prepared, Role, Row, Settings, Target, timed
from qopt import recipe

MOST_COST = 1.4  # In bf16 steps.
BF16 = "PyTorch bf16"


def mixed(role: recipe.QuantizerRole) -> qopt.Quantizer:
    return qopt.Float8BlockQuantizer() if role.tensor_type == "weight" else qopt.MXFP8Quantizer()


RECIPES = {
    "current": recipe.Float8CurrentScaling(),
    "delayed": recipe.DelayedScaling(),
    "block": recipe.Float8BlockScaling(),
    "mxfp8": recipe.MXFP8BlockScaling(),
    "nvfp4": recipe.NVFP4BlockScaling(),
    "custom": recipe.CustomRecipe(mixed),
}
Forward = Callable[[Tensor], Tensor]


def under_autocast(name: str, layer: nn.Linear) -> Forward:
    qopt.convert_(layer)
    fast = pytorch.compile_whole(layer, "qopt", strict=True)

    def forward(x: Tensor) -> Any:
        with qopt.autocast(recipe=RECIPES[name]):
            return fast(x)

    return forward


def emulated(name: str, layer: nn.Linear) -> Forward:
    return pytorch.compile_whole(lambda x: recipes.linear(name, x, layer.weight), "inductor")


def prepare(wrap: Callable[[nn.Linear], Forward], m: int, width: int, tolerance: float) -> Prepared:
    torch.manual_seed(0)
    layer = pytorch.random_linear(width, width, torch.bfloat16)
    x, gradient = torch.randn(2, m, width, dtype=torch.bfloat16)
    x = x.clone().requires_grad_()
    weight, forward = layer.weight, wrap(layer)

    def step() -> tuple[Tensor, ...]:
        with torch.enable_grad():
            y = forward(x)
            return y.detach(), *torch.autograd.grad(y, (x, weight), gradient)

    step()
    pytorch.check_tensors(step(), (x @ weight.T, gradient @ weight, gradient.T @ x), tolerance)
    return timed(step)


def rows(settings: Settings) -> Iterator[Row]:
    m, width = settings.size(512, 128), settings.size(2048, 256)
    for name in RECIPES:
        # The tests compare bits. This only shows that each computes the same three products.
        timing = functools.partial(
            prepare, m=m, width=width, tolerance=0.3 if name == "nvfp4" else 0.1
        )
        contenders = [
            Contender(
                "qopt",
                functools.partial(timing, functools.partial(under_autocast, name)),
                Role.QOPT,
            ),
            Contender(BF16, functools.partial(timing, lambda layer: layer)),
            Contender(
                "Inductor emulation", functools.partial(timing, functools.partial(emulated, name))
            ),
        ]
        yield Row(name, m, contenders, [Target(1 / MOST_COST, [BF16])])

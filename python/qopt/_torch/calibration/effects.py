"""Estimates what each of many small noises does to a model's output, in a few passes.

A noise d at a layer's output changes the model's output by J d. One backward pass of a random
vector r gives r J d for every noise at once, and its mean square is the size of that change.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import UnsupportedError
from qopt._torch import private
from qopt._torch.calibration.batches import Batch, evaluating, positional, replaced_forward

Noises = Callable[..., Mapping[Hashable, Tensor]]
"""From a layer's output and its inputs, what each of its noises adds to that output."""

_RUN = 32
"""Noises add up within a run of this many rows, and each run is a sample of its own."""
_ROW_PROBES = 2048
_PROBES = 2, 32
"""The fewest and the most backward passes for a batch. Few rows get more."""


@dataclasses.dataclass
class Effects:
    unit: str
    """Either "kl", of the logits' softmax, or "noise", as a share of the output's power."""
    values: dict[Hashable, float]


class _AsLinear(torch.autograd.Function):
    """Gives `y` the gradient of a product with `matrix()`, however it was computed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, matrix: Callable[[], Tensor]) -> Tensor:
        ctx.matrix = matrix
        return y.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ ctx.matrix().to(gradient.dtype), None, None


@dataclasses.dataclass
class Site:
    noises: Noises
    matrix: Callable[[], Tensor] | None = None
    """Of a linear layer that may have no gradient of its own, with a row for each output."""


def _inject(
    site: Site, gains: dict[Hashable, list[Tensor]], forward: Any, *arguments: Any, **keywords: Any
) -> Tensor:
    """Adds each noise times a gain of zero, whose gradient is then the wanted product."""
    inputs = positional(forward, arguments, keywords)
    with torch.set_grad_enabled(site.matrix is None):
        y: Tensor = forward(*arguments, **keywords)
    if site.matrix:
        y = _AsLinear.apply(inputs[0], y, site.matrix)
    with torch.no_grad():
        noises = site.noises(y, *inputs)
    for key, noise in noises.items():
        gain = noise.new_zeros((*noise.shape[:-1], 1), dtype=torch.float32, requires_grad=True)
        gains.setdefault(key, []).append(gain)
        y = y + (gain * noise).to(y.dtype)
    return y


def _probe(batch: Batch, output: Any, generator: torch.Generator) -> tuple[Tensor, str, float]:
    """A random projection of the output, with the unit and the divisor of its square."""

    def signs(like: Tensor) -> Tensor:
        return torch.randint(2, like.shape, generator=generator).to(like).mul_(2).sub_(1)

    if isinstance(logits := getattr(output, "logits", None), Tensor) and logits.shape[-1] > 1:
        rows = batch.real_rows(logits).float()
        chances = rows.detach().softmax(-1)
        # Its covariance is the Fisher information of the softmax.
        direction = signs(chances).mul_(chances.sqrt())
        direction -= chances * direction.sum(-1, keepdim=True)
        return (rows * direction).sum(), "kl", 2 * len(rows)
    leaves = (it for it in private.tree_leaves(output) if isinstance(it, Tensor))
    if not (reached := [each.float() for each in leaves if each.requires_grad]):
        raise UnsupportedError("no output has a gradient")
    flat = torch.cat([each.flatten() for each in reached])
    return (flat * signs(flat.detach())).sum(), "noise", flat.detach().square().sum().item()


def _squares(products: Iterable[Tensor | None]) -> float:
    """Layers that share a noise see the same rows, so their products add up before squaring."""
    by_length: dict[int, Tensor] = {}
    for each in (each.flatten() for each in products if each is not None):
        by_length[len(each)] = by_length.get(len(each), 0) + each
    padded = (nn.functional.pad(each, (0, -len(each) % _RUN)) for each in by_length.values())
    return sum(each.view(-1, _RUN).sum(1).square().sum().item() for each in padded)


def estimate(
    model: nn.Module, batches: Iterable[Batch], sites: Mapping[nn.Module, Site], rows: int
) -> Effects:
    """`rows` is about how many tokens the batches have together."""
    probes = min(max(_ROW_PROBES // max(rows, 1), _PROBES[0]), _PROBES[1])
    sums: dict[Hashable, float] = {}
    unit, total, generator = "", 0.0, torch.Generator().manual_seed(0)
    for batch in batches:
        gains: dict[Hashable, list[Tensor]] = {}
        with contextlib.ExitStack() as stack:
            for context in (evaluating(model), torch.inference_mode(False), torch.enable_grad()):
                stack.enter_context(context)
            for layer, site in sites.items():
                inject = functools.partial(_inject, site, gains, layer.forward)
                stack.enter_context(replaced_forward(layer, inject))
            output = batch.run(model)
            for _ in range(probes if gains else 0):
                projection, unit, divisor = _probe(batch, output, generator)
                total += divisor
                leaves: Sequence[Tensor] = [gain for each in gains.values() for gain in each]
                found = iter(
                    torch.autograd.grad(projection, leaves, retain_graph=True, allow_unused=True)
                )
                for key, each in gains.items():
                    sums[key] = sums.get(key, 0) + _squares([next(found) for _ in each])
    return Effects(unit, {key: each / (total or 1) for key, each in sums.items()})

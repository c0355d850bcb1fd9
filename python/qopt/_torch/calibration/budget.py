"""Spends a size budget on the layers where 8 bits buy most."""

import collections
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import ops, progress
from qopt._torch.calibration import effects
from qopt._torch.calibration.batches import Batch
from qopt._torch.calibration.mixtures import AnyJob, StackJob
from qopt._torch.inference import QuantizedLayer

_MOST_TOKENS = 2048


def _bits(job: AnyJob, descriptor: str) -> int:
    *copies, rows, columns = job.matrix().shape
    parts: Any = ops.parts_of(descriptor, False, rows, columns)
    return 8 * sum(dtype.itemsize * math.prod([*copies, *shape]) for dtype, shape in parts)


def _settled(model: nn.Module) -> tuple[int, int]:
    """The bits and the weights of the layers that are quantized already."""
    layers = {id(it.weight_data): it for it in model.modules() if isinstance(it, QuantizedLayer)}
    parts = (part for layer in layers.values() for part in layer._codes().values())
    return 8 * sum(part.nbytes for part in parts), sum(
        math.prod(layer._shape()) for layer in layers.values()
    )


def _noises(
    codes: Mapping[AnyJob, Any], layer: Any, y: Tensor, x: Tensor, *routing: Tensor
) -> Mapping[Hashable, Tensor]:
    """What each of the layer's jobs adds to its output by giving it those codes."""
    noises: dict[Hashable, Tensor] = {}
    for job, own in codes.items():
        if isinstance(job, StackJob):
            noises[job] = job.output_with(own, (x, *routing)) - y
            continue
        change = (own.dequantize(torch.float32) - job.matrix()).to(y.dtype)
        if isinstance(layer, nn.Embedding):
            noises[job] = change[x] * getattr(layer, "embed_scale", 1)
        else:
            noises[job] = nn.functional.linear(x, change)
    return noises


def _harms(
    model: nn.Module, jobs: Sequence[AnyJob], batches: Sequence[Batch]
) -> dict[Hashable, float]:
    sample, tokens = [], 0
    for batch in batches:
        if tokens < _MOST_TOKENS:
            sample.append(batch)
            tokens += batch.count_rows()
    codes: dict[nn.Module, dict[AnyJob, Any]] = collections.defaultdict(dict)
    for job in progress.each(jobs, "rounding on trial"):
        rounded = job.rounded()
        for layer in job.layers:
            codes[layer][job] = rounded
    sites = {
        layer: effects.Site(functools.partial(_noises, own, layer)) for layer, own in codes.items()
    }
    return effects.estimate(model, progress.each(sample, "weighing layers"), sites, tokens).values


class Budget:
    """Raises at once if even the narrow format is too large."""

    def __init__(
        self, model: nn.Module, jobs: Sequence[AnyJob], wider: str, bits_per_weight: float | None
    ) -> None:
        self._model, self._jobs, self._wider = model, jobs, wider
        self._bits, self._weights = _settled(model)
        self._bits += sum(_bits(job, job.descriptors[0]) for job in jobs)
        self._weights += sum(job.matrix().numel() for job in jobs)
        self._limit = self._bits if bits_per_weight is None else bits_per_weight * self._weights
        if self._bits > self._limit:
            raise InvalidArgumentError(
                f"bits_per_weight is {bits_per_weight}, but with no layer widened this model "
                f"takes {math.ceil(100 * self.bits_per_weight) / 100}"
            )

    @property
    def bits_per_weight(self) -> float:
        return self._bits / max(self._weights, 1)

    def spend(self, batches: Sequence[Batch]) -> list[AnyJob]:
        """Widens jobs, those with the most harm for each added bit first, and gives them."""
        harms, chosen = _harms(self._model, self._jobs, batches), []
        costs = {
            job: _bits(job, self._wider) - _bits(job, job.descriptors[0]) for job in self._jobs
        }
        for job in sorted(self._jobs, key=lambda job: -harms.get(job, 0) / max(costs[job], 1)):
            if self._bits + costs[job] <= self._limit:
                self._bits += costs[job]
                job.descriptors = self._wider, job.descriptors[1]
                chosen.append(job)
        return chosen

"""Adds each tensor's effect on the model's output to an error report, and ranks by it."""

import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import UnsupportedError
from qopt._torch.calibration import effects
from qopt._torch.calibration.batches import Batch
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.inference import QuantizedLayer, QuantizedLinear
from qopt._torch.selection import is_conv1d, matrix_of


def _values(layer: Any) -> Tensor:
    """What a layer's weight stands for, in f32."""
    if isinstance(layer, QuantizedLayer):
        return layer._values(torch.float32)
    matrix = matrix_of(layer)
    return (matrix if type(matrix) is Tensor else matrix.dequantize()).float()


def _product(matrix: Tensor, x: Tensor, bias: Tensor | None, choices: Tensor | None) -> Tensor:
    """With `choices`, the matrix and the bias have a first axis for the experts."""
    x, bias = x.to(matrix.dtype), None if bias is None else bias.to(matrix.dtype)
    if choices is None:
        return nn.functional.linear(x, matrix, bias)
    x, choices = x.repeat_interleave(choices.shape[1], 0), choices.flatten()
    y = x.new_empty(len(x), matrix.shape[1])
    for expert in choices.unique().tolist():
        y[choices == expert] = x[choices == expert] @ matrix[expert].T
    return y if bias is None else y + bias[choices]


class _Noises:
    def __init__(self, rows: set[tuple[str, str]], originals: Mapping[str, Tensor]) -> None:
        self._rows, self._originals = rows, originals
        self._latest: tuple[Tensor, Hashable] | None = None

    def of(
        self,
        name: str,
        layer: Any,
        y: Tensor,
        x: Tensor,
        choices: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Mapping[Hashable, Tensor]:
        """An input that several layers read has one row, under the first of them."""
        if (name, "input") in self._rows:
            self._latest = x, (name, "input")
        noises: dict[Hashable, Tensor] = {}
        values = _values(layer)
        if self._latest and self._latest[0] is x:
            exact = _product(values, x, layer.bias if choices is None else bias, choices)
            noises[self._latest[1]] = (y - exact).to(y.dtype)
        if (name, "weight") in self._rows and name in self._originals:
            change = (values - self._originals[name]).to(y.dtype)
            noises[name, "weight"] = _product(change, x, None, choices)
        return noises


def _estimate(
    model: Any, batch: Batch, tensors: list[dict[str, Any]], originals: Mapping[str, Tensor]
) -> effects.Effects:
    noises = _Noises({(each["layer"], each["role"]) for each in tensors}, originals)
    sites = {
        layer: effects.Site(
            functools.partial(noises.of, name, layer), functools.partial(_values, layer)
        )
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | QuantizedLinear) or is_conv1d(layer)
    }
    for name, layer in model.named_modules():
        if isinstance(layer, QuantizedProjection):
            sites[layer] = effects.Site(functools.partial(noises.of, name, layer))
    if not sites:
        raise UnsupportedError("the model has no linear layers")
    try:
        return effects.estimate(model, [batch], sites, batch.count_rows())
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        raise UnsupportedError(f"its backward pass fails: {first_line}") from error


def rank(report: dict[str, Any], model: Any, batch: Batch, originals: Mapping[str, Tensor]) -> None:
    """Rows keep their order unless all have an effect, and then the report says why."""
    tensors = report["tensors"]
    try:
        found = _estimate(model, batch, tensors, originals)
        if any(map(math.isfinite, found.values.values())):
            report["effect_unit"] = found.unit
        for tensor in tensors:
            effect = found.values.get((tensor["layer"], tensor["role"]), math.nan)
            tensor["effect"] = effect if math.isfinite(effect) else None
        for each in (each for each in tensors if each["effect"] is None):
            raise UnsupportedError(f"the {each['role']} of '{each['layer']}' has none")
    except UnsupportedError as reason:
        report["not_ranked_by_effect"] = str(reason)
    else:
        tensors.sort(key=lambda tensor: -tensor["effect"])

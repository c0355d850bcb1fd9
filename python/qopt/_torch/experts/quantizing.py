"""The experts' part of `qopt.quantize_`."""

from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import private
from qopt._torch.calibration.jobs import Job
from qopt._torch.calibration.request import Request
from qopt._torch.checkpoints import kept
from qopt._torch.experts import layer as layers
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.experts.stacking import Stack, stack
from qopt._torch.quantized import WIDE_DTYPES
from qopt._torch.selection import Filter, Selection


def _obstacle(layer: nn.Module, weight: Tensor) -> str | None:
    if "forward" in vars(layer):
        return "the layer's forward has been replaced"
    if type(weight).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"its weight is a {type(weight).__name__}"
    if private.is_expert_parallel(layer):
        return "its experts are shared out among processes"
    return None if weight.is_cpu or weight.is_meta else "quantized experts run only on a CPU"


def _as_linear(weight: Tensor) -> nn.Linear:
    """Filters and jobs are written for nn.Linear."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    return linear


def select(model: nn.Module, filter_fn: Filter | None, selection: Selection) -> dict[str, Any]:
    """The experts to quantize, by name. `selection` learns the reasons for the others."""
    chosen = {}
    for name, layer in layers.wide_experts(model).items():
        weight = next(iter(layers.wide_weights(layer).values()))
        if obstacle := _obstacle(layer, weight):
            selection.reasons[name] = obstacle
        elif filter_fn and not filter_fn(_as_linear(weight[0]), name):
            selection.reasons[name] = "filter_fn declined it"
        elif weight.dtype not in WIDE_DTYPES or weight.is_meta:
            raise InvalidArgumentError(
                f"cannot quantize '{name}', which is {weight.dtype} on {weight.device}"
            )
        else:
            chosen[name] = layer
    return chosen


def _rounded(name: str, weights: Tensor, request: Request, entry: kept.Entry) -> Stack:
    settings = request.descriptors, request.is_searched

    def make() -> list[Tensor]:
        return stack([Job(name, [_as_linear(it)], *settings).rounded() for it in weights]).parts

    experts, outputs, inputs = weights.shape
    parts = entry.tensors(f"{name} {request.descriptors[0]}", make)
    return Stack(request.descriptors[0], parts, (experts, outputs, inputs))


@torch.no_grad()
def round_plainly(model: nn.Module, name: str, request: Request, entry: kept.Entry) -> None:
    """Rounds each matrix of each expert on its own."""
    weights, projections = layers.wide_weights(model.get_submodule(name)), {}
    for key, weight in weights.items():
        codes = _rounded(f"{name}.{key}", weight, request, entry)
        projections[key] = QuantizedProjection(codes, weight.dtype, request.descriptors[1])
    layers.install(model, name, projections)
    kept.page_out(weights.values())

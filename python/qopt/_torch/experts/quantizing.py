"""The experts' part of `qopt.quantize_`."""

import collections
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import private
from qopt._torch.calibration.mixtures import StackJob, as_linear
from qopt._torch.calibration.request import Request
from qopt._torch.checkpoints import kept
from qopt._torch.experts import layer as layers
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.experts.stacking import Stack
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


def select(model: nn.Module, filter_fn: Filter | None, selection: Selection) -> dict[str, Any]:
    """The experts to quantize, by name. `selection` learns the reasons for the others."""
    chosen = {}
    for name, layer in layers.wide_experts(model).items():
        weight = next(iter(layers.wide_weights(layer).values()))
        if obstacle := _obstacle(layer, weight):
            selection.reasons[name] = obstacle
        elif filter_fn and not filter_fn(as_linear(weight[0]), name):
            selection.reasons[name] = "filter_fn declined it"
        elif weight.dtype not in WIDE_DTYPES or weight.is_meta:
            raise InvalidArgumentError(
                f"cannot quantize '{name}', which is {weight.dtype} on {weight.device}"
            )
        else:
            chosen[name] = layer
    return chosen


def jobs(mixtures: Mapping[str, Any], request: Request) -> list[StackJob]:
    return [
        StackJob(f"{name}.{key}".lstrip("."), [layer], request.descriptors, request.is_searched)
        for name, layer in mixtures.items()
        for key in layers.projections_of(layer)
    ]


def rounded_plainly(job: StackJob, entry: kept.Entry) -> Stack:
    """Rounds each matrix of each expert on its own, unless `entry` has the codes."""
    experts, outputs, inputs = job.matrix().shape
    parts = entry.tensors(f"{job.name} {job.descriptors[0]}", lambda: job.rounded().parts)
    return Stack(job.descriptors[0], parts, (experts, outputs, inputs))


class Installer:
    """Changes a layer once both its projections have codes."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._waiting: dict[str, dict[str, QuantizedProjection]] = collections.defaultdict(dict)

    def add(self, job: StackJob, codes: Stack) -> None:
        name, weights = job.name.rpartition(".")[0], layers.wide_weights(job.layers[0])
        projection = QuantizedProjection(codes, job.matrix().dtype, job.descriptors[1])
        self._waiting[name][job.projection] = projection
        if self._waiting[name].keys() == weights.keys():
            layers.install(self._model, name, self._waiting.pop(name))
            kept.page_out(weights.values())

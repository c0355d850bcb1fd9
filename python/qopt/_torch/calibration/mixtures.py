"""Rounds experts, each by the rows that were routed to it.

Only the rows are kept. All experts' statistics together could be larger than the model.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch import private
from qopt._torch.calibration.batches import Batch, positional
from qopt._torch.calibration.jobs import Job
from qopt._torch.calibration.statistics import Feedback, Moments
from qopt._torch.experts import layer as experts
from qopt._torch.experts.stacking import Stack, stack
from qopt._torch.quantized import QuantizedTensor
from qopt._torch.training_experts import is_dense


def as_linear(weight: Tensor) -> nn.Linear:
    """Filters and jobs are written for nn.Linear."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    return linear


class Routes:
    """The rows that one layer's experts got, with the router's choices and their weights."""

    def __init__(self) -> None:
        self._calls: list[Sequence[Tensor]] = []

    def observe(self, batch: Batch, layer: Any, arguments: Any, keywords: Any) -> None:
        x, *routing = positional(layer.forward, arguments, keywords)
        if is_dense(layer):
            copies = x.reshape(len(layer.down_proj), -1, x.shape[-1])
            shares = torch.stack([batch.real_rows(each) for each in copies])
            is_chosen = shares.any(-1)
            choices = is_chosen.nonzero()[:, :1]
            self._calls.append((shares[is_chosen], choices, torch.ones_like(choices)))
        else:
            self._calls.append([batch.real_rows(each).clone() for each in (x, *routing[:2])])

    def to(self, expert: int) -> tuple[Tensor, Tensor] | None:
        """Its rows, and a column of the weights that its results get."""
        found = [(x, weights, choices == expert) for x, choices, weights in self._calls]
        rows = [x[is_chosen.nonzero()[:, 0]] for x, _, is_chosen in found]
        shares = [weights[is_chosen] for _, weights, is_chosen in found]
        return (torch.cat(rows), torch.cat(shares)[:, None]) if found else None


@dataclasses.dataclass(eq=False)
class StackJob:
    """One projection of all the experts of a layer. The other fields are those of a Job."""

    name: str
    layers: list[Any]
    descriptors: tuple[str, str]
    is_searched: bool

    @property
    def projection(self) -> str:
        return self.name.rpartition(".")[2]

    def matrix(self) -> Tensor:
        """[experts, outputs, inputs]."""
        return experts.wide_weights(self.layers[0])[self.projection]

    def _rounded(self, matrix: Tensor, feedback: Feedback | None = None) -> QuantizedTensor:
        job = Job(self.name, [as_linear(matrix)], self.descriptors, self.is_searched)
        return job.rounded(feedback)

    def rounded(self) -> Stack:
        return stack([self._rounded(each) for each in self.matrix()])

    def _inputs(self, expert: int, x: Tensor) -> Tensor:
        """What this projection reads when that expert gets `x`."""
        layer = self.layers[0]
        first = experts.projections_of(layer)[0]
        if self.projection == first:
            return x
        weight, bias = experts.wide_weights(layer)[first], getattr(layer, f"{first}_bias", None)
        own_bias = None if bias is None else bias[expert]
        hidden = nn.functional.linear(x.to(weight.dtype), weight[expert], own_bias)
        if is_dense(layer):
            gate, up = hidden.chunk(2, -1)
            activated: Tensor = up * layer.act_fn(gate)
        else:
            activated = private.activate_experts(layer, hidden)
        return activated

    def calibrated(self, routes: Routes) -> tuple[Stack, dict[str, str]]:
        """With the reason for each expert that got plain rounding."""
        matrices, reasons = [], {}
        for expert, matrix in enumerate(self.matrix()):
            moments = Moments()
            if routed := routes.to(expert):
                # An error reaches the output times the router's weight.
                moments.add(self._inputs(expert, routed[0]).float() * routed[1])
            feedback = moments.feedback()
            matrices.append(self._rounded(matrix, None if isinstance(feedback, str) else feedback))
            if isinstance(feedback, str):
                reasons[f"{self.name}[{expert}]"] = feedback
        return stack(matrices), reasons

    def output_with(self, codes: Stack, inputs: Sequence[Tensor]) -> Tensor:
        """The wide layer's output, if this projection had these codes."""
        layer = self.layers[0]
        parameter = getattr(layer, self.projection)
        wide = parameter.data
        values = torch.stack([codes.values(expert, wide.dtype) for expert in range(len(wide))])
        parameter.data = values.mT.contiguous() if experts.is_transposed(layer) else values
        try:
            output: Tensor = type(layer).forward(layer, *inputs)
        finally:
            parameter.data = wide
        return output


AnyJob = Job | StackJob

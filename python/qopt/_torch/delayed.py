"""Delayed scaling. Its state is a tensor, which compiled code reads and writes like any other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qopt._errors import InvalidArgumentError
from qopt._torch import ops
from qopt._torch.once import once
from qopt._torch.quantized import (
    QuantizedTensor,
    Quantizer,
    Reachable,
    as_columnwise,
    largest_among_ranks,
    outside_trace,
)
from qopt._torch.quantizers import fp8_format
from qopt.recipe import DelayedScaling

_USUAL_HISTORY = 1024
_LARGEST_F32 = torch.finfo(torch.float32).max


class ScalingState(Reachable):
    """One operand's scale and amax history.

    It exists from the layer's start, so that a first call can be a compiled one. `data` holds a
    number for the settings that it was gathered under (0 for none), the scale, and the history.
    """

    def __init__(self) -> None:
        self.is_pending = False
        """Whether the open region has used it."""
        self.data = torch.empty(0, device="cpu")
        self.load(None)

    @property
    def scale(self) -> Tensor:
        return self.data[1]

    @property
    def amax_history(self) -> Tensor:
        """The current step first, then the others from the oldest."""
        return self.data[2 : 2 + int(self.data[0]) // 256]

    def saved(self) -> Tensor | None:
        return self.data[: 2 + len(self.amax_history)].clone() if self.data[0] else None

    def load(self, saved: Tensor | None, room: int = _USUAL_HISTORY) -> None:
        if saved is None:
            saved = torch.tensor([0, 1], device="cpu")
        elif saved.dtype != torch.float32 or saved.dim() != 1 or len(saved) < 3:
            raise InvalidArgumentError(
                f"a scaling state is a float32 vector, not {saved.dtype} {list(saved.shape)}"
            )
        with torch.inference_mode(False):
            self.data = torch.zeros(
                max(len(saved), 2 + room), dtype=torch.float32, device=self.data.device
            )
        self.data[: len(saved)] = saved


@outside_trace
def _make_room(identity: int, length: int) -> None:
    """A tensor that a backward pass updates cannot be made inside a graph."""
    state = Reachable.find(identity)
    if len(state.data) < 2 + length:
        state.load(state.data, length)


def _read(data: Tensor, settings: float, length: int) -> tuple[Tensor, Tensor]:
    is_ours = data[:1] == settings
    return torch.where(is_ours, data[1:2], 1.0), torch.where(is_ours, data[2 : 2 + length], 0.0)


def _write(data: Tensor, settings: float, length: int, scale: Tensor, *history: Tensor) -> None:
    parts = torch.full_like(scale, settings), scale, *history, data[2 + length :]
    data.copy_(torch.cat([part for part in parts if part.shape[0]]))


@once
def _record(data: Tensor, settings: float, length: int, amax: Tensor, replaces: bool) -> Tensor:
    """Notes an amax of the current step. Returns the scale."""
    scale, history = _read(data, settings, length)
    latest = amax.view(1) if replaces else torch.maximum(history[:1], amax)
    _write(data, settings, length, scale, latest, history[1:])
    return scale


class DelayedQuantizer(Quantizer):
    """A state under a recipe's settings. Other settings than before start the state afresh."""

    def __init__(
        self, state: ScalingState, recipe: DelayedScaling, tensor_type: str, group: Any
    ) -> None:
        self.state, self.recipe, self.group = state, recipe, group
        self.descriptor = recipe._descriptor(tensor_type)
        self._largest = fp8_format(recipe._fp8_dtype(tensor_type))[1]
        self.is_forward = tensor_type != "grad_output"
        self._length, self._margin = map(int, recipe._quantizers[0].split())
        self._settings = float(self._length * 256 + (self._margin + 64) * 2 + (self._largest > 448))
        if self._length > _USUAL_HISTORY:
            _make_room(id(state), self._length)

    def read(self) -> tuple[Tensor, Tensor]:
        """The scale and the history."""
        return _read(self.state.data, self._settings, self._length)

    def fits_state(self) -> bool:
        """Whether the state is unused, or was gathered under these settings."""
        return self.state.data[0].item() in (0, self._settings)

    def _note(self, x: Tensor, replaces: bool) -> Tensor:
        amax = ops.amax(x, self.descriptor, False)
        return _record(self.state.data, self._settings, self._length, amax, replaces)

    def calibrate(self, x: Tensor) -> None:
        self._note(x, replaces=True)

    def copies(
        self,
        x: Tensor,
        rowwise: bool,
        columnwise: bool,
        step: Tensor | None = None,
        group: Any = None,
    ) -> tuple[QuantizedTensor | None, QuantizedTensor | None]:
        if not rowwise and not columnwise:
            return None, None
        copy = QuantizedTensor.of(x, self.descriptor, False, self._note(x, replaces=False))
        return copy if rowwise else None, as_columnwise(copy) if columnwise else None

    def _next_scale(self, scale: Tensor, history: Tensor) -> Tensor:
        algorithm, compute = self.recipe.amax_compute_algo, self.recipe.scaling_factor_compute_algo
        if callable(algorithm):
            amax = algorithm(history.view(-1, 1)).reshape(1)
        else:
            amax = history.amax(0, keepdim=True) if algorithm == "max" else history[:1]
        if compute is not None:
            return compute(amax, scale, self._largest, self.recipe).reshape(1)
        # A number divided by a tensor would round twice.
        fresh = torch.full_like(amax, self._largest * 2.0**-self._margin) / amax
        return torch.where(
            (amax > 0) & (amax <= _LARGEST_F32), fresh.clamp(max=_LARGEST_F32), scale
        )

    def advance(self, latest: Tensor) -> None:
        """Ends a step whose amax was `latest`."""
        scale, history = self.read()
        history = torch.cat([latest, history[1:]])
        fresh = self._next_scale(scale, history)
        rotated = torch.cat([torch.zeros_like(latest), history[2:], latest])[: self._length]
        if self.recipe.scaling_factor_compute_algo is None and not callable(
            self.recipe.amax_compute_algo
        ):
            fresh, rotated = (
                torch.where(latest > 0, fresh, scale),
                torch.where(latest > 0, rotated, history),
            )
        _write(self.state.data, self._settings, self._length, fresh, rotated)


def end_step(quantizers: Sequence[DelayedQuantizer]) -> None:
    """Updates their scales, with one reduction for each process group."""
    while quantizers:
        first = quantizers[0]
        together: list[DelayedQuantizer] = []
        rest: list[DelayedQuantizer] = []
        for each in quantizers:
            is_alike = (
                each.group is first.group and each.recipe.reduce_amax == first.recipe.reduce_amax
            )
            (together if is_alike else rest).append(each)
        latest = torch.cat([each.read()[1][:1] for each in together])
        if first.recipe.reduce_amax:
            latest = largest_among_ranks(latest, first.group)
        for i, each in enumerate(together):
            each.advance(latest[i : i + 1])
        quantizers = rest

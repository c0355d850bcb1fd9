"""What the layers that obey autocast share: their state, and the three products of a linear."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from qopt._errors import InvalidArgumentError
from qopt._torch import delayed, private, recompute
from qopt._torch.autocast import AutocastState, mirror, note_recording, note_use
from qopt._torch.once import once
from qopt._torch.quantized import (
    QuantizedTensor,
    Quantizer,
    Reachable,
    as_matrix,
    outside_trace,
    product,
)
from qopt._torch.quantizers import IdentityQuantizer
from qopt._torch.saved_state import StatefulLayer
from qopt.recipe import TENSOR_TYPES, CustomRecipe, DelayedScaling, QuantizerRole

_MAX_FACTORIES = 8


@dataclasses.dataclass
class _Backward:
    """What the forward pass settles for the backward one, whatever region that runs in."""

    quantizer: Quantizer
    x: QuantizedTensor | None
    weight: QuantizedTensor | None
    step: Tensor | None
    group: Any
    ends_step: bool
    """The layer's first call in a region is the last to run backward."""


def _tensors(copy: QuantizedTensor | None) -> tuple[Tensor | None, ...]:
    return (None,) * 3 if copy is None else (copy.data, copy.scales, copy.amax)


def _rest(copy: QuantizedTensor | None) -> Any:
    return None if copy is None else (copy.descriptor, copy.shape, copy.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        a: QuantizedTensor,
        b: QuantizedTensor,
        later: _Backward,
    ) -> Tensor:
        ctx.save_for_backward(*_tensors(later.x), *_tensors(later.weight))
        ctx.copies = _rest(later.x), _rest(later.weight)
        ctx.later = later.quantizer, later.step, later.group, later.ends_step
        ctx.dtypes = x.dtype, weight.dtype, None if bias is None else bias.dtype
        return product("fprop", a, b, x.dtype, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        quantizer, step, group, ends_step = ctx.later
        saved, (x, weight), gradient = ctx.saved_tensors, ctx.copies, gradient.detach()
        row, column = quantizer.copies(gradient, weight is not None, x is not None, step, group)
        if ends_step:
            delayed.end_step([quantizer])
        dx = dw = dbias = None
        if weight is not None:
            dx = product("dgrad", row, QuantizedTensor(*saved[3:], *weight), ctx.dtypes[0])
        if x is not None:
            dw = product("wgrad", column, QuantizedTensor(*saved[:3], *x), ctx.dtypes[1])
        if ctx.dtypes[2] is not None:
            dbias = gradient.sum(0, dtype=torch.float32).to(ctx.dtypes[2])
        return dx, dw, dbias, None, None, None


class _Made:
    """What a custom recipe's factory gave one layer, for each of its operands."""

    def __init__(self, factory: Callable[[QuantizerRole], Any], name: str, keys: Iterable[str]):
        self.factory = factory  # While it lives, no other can have its key.
        self.quantizers = {}
        for key in keys:
            role = next(each for each in TENSOR_TYPES if key.endswith(each))
            part = key.removesuffix(role).removesuffix("_")
            made = factory(QuantizerRole("linear", role, ".".join(filter(None, (name, part)))))
            if not isinstance(made, Quantizer | DelayedScaling):
                raise InvalidArgumentError(
                    f"qfactory gave {made!r} for '{role}'; "
                    "IdentityQuantizer() leaves a tensor as it is"
                )
            self.quantizers[key] = made


class Factories(Reachable):
    """A _Made for each of a layer's latest factories. A copy of the layer runs them anew.

    They are attributes, because Dynamo would read a container only once.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return Factories, ()


@outside_trace
def _run_factory(factories: int, key: str, factory: Any, name: str, *operands: str) -> None:
    """A quantizer's state must outlive the graph that first uses it."""
    made = vars(Reachable.find(factories))
    made[key] = made.pop(key, None) or _Made(factory, name, operands)
    if len(made) > _MAX_FACTORIES:
        del made[next(iter(made))]


@once
def _next_step(steps: Tensor) -> Tensor:
    step = steps + 1
    steps.copy_(step)
    return step


class RecipeLayer(StatefulLayer):
    """A layer with one or more weight matrices, its parts, that multiply under a region's recipe.

    A part is named by what comes before "input", "weight" and "grad_output" in `scaling`'s keys.
    """

    _was_quantized = False
    """In the latest eager call."""

    def _set_up(self, name: str, parts: Iterable[str] = ("",)) -> None:
        self.name, self._factories = name, Factories()
        self._add_state(part + role for part in parts for role in TENSOR_TYPES)
        recompute.follow_checkpoints()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        recompute.follow_checkpoints()

    def _region(self) -> AutocastState:
        """That of this call. It warns of a recomputation that qopt does not know about."""
        region = mirror().state
        if not torch.compiler.is_compiling():
            is_unknown = mirror().kept is None and private.is_in_backward()
            if self._was_quantized and not region.enabled and is_unknown:
                warnings.warn(
                    "a layer that ran inside qopt.autocast runs again in the backward pass, "
                    "outside it, and so gives unquantized gradients. Recompute with "
                    "torch.utils.checkpoint, which restores the region",
                    stacklevel=2,
                )
            vars(self)["_was_quantized"] = region.enabled
        return region

    def _quantizers(self, region: AutocastState, part: str = "") -> list[Quantizer]:
        recipe: Any = region.recipe
        chosen: Sequence[Any]
        if isinstance(recipe, CustomRecipe):
            key = recipe._quantizers[0]
            _run_factory(id(self._factories), key, recipe.qfactory, self.name, *self.scaling)
            made = getattr(self._factories, key).quantizers
            chosen = [made[part + role] for role in TENSOR_TYPES]
        elif isinstance(recipe, DelayedScaling):
            chosen = [recipe] * 3
        else:
            chosen = recipe._quantizers
        group = region.amax_reduction_group
        return [
            delayed.DelayedQuantizer(self.scaling[part + role], each, role, group)
            if isinstance(each, DelayedScaling)
            else each
            for role, each in zip(TENSOR_TYPES, chosen, strict=True)
        ]

    def _calibrate(self, region: AutocastState, x: Tensor, weight: Tensor, part: str = "") -> None:
        for quantizer, source in zip(self._quantizers(region, part), (x, weight), strict=False):
            if isinstance(quantizer, delayed.DelayedQuantizer):
                note_recording()
                recompute.keep(quantizer.state, "data")
                quantizer.calibrate(as_matrix(source.detach()))

    def _quantized(
        self, region: AutocastState, x: Tensor, weight: Tensor, bias: Tensor | None, part: str = ""
    ) -> Tensor:
        recipe: Any = region.recipe
        quantizers = self._quantizers(region, part)
        group, override = region.amax_reduction_group, recipe.backward_override
        has_graph = torch.is_grad_enabled()
        is_training = has_graph or mirror().is_first_pass
        step = None
        if is_training and any(each.is_stochastic for each in quantizers):
            recompute.keep(self, "_steps")
            step = _next_step(self._steps)

        rows, columns = [], []
        for quantizer, source, other in zip(quantizers, (x, weight), (weight, x), strict=False):
            if isinstance(quantizer, delayed.DelayedQuantizer):
                recompute.keep(quantizer.state, "data")
                if region.calibrating:
                    note_recording()
            operand, is_needed = as_matrix(source.detach()), has_graph and other.requires_grad
            row: Any
            row, column = quantizer.copies(operand, True, is_needed and not override, step, group)
            if is_needed and override:
                column = QuantizedTensor.plain(
                    operand if override == "high_precision" else row.dequantize()
                )
            rows.append(row)
            columns.append(column)

        is_first = [is_training and _is_first_use(each) for each in quantizers]
        if not has_graph:
            return product("fprop", rows[0], rows[1], x.dtype, bias)
        gradients = IdentityQuantizer() if override else quantizers[2]
        later = _Backward(
            gradients, columns[0], columns[1], step, group, is_first[2] and not override
        )
        y: Tensor = _Product.apply(x, weight, bias, rows[0], rows[1], later)
        return y


def _is_first_use(quantizer: Quantizer) -> bool:
    """Whether it has a scale to update, and the outermost enabled region has not used it yet."""
    if not isinstance(quantizer, delayed.DelayedQuantizer):
        return False
    recompute.keep(quantizer.state, "is_pending")
    return note_use(quantizer)

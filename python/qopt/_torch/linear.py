"""A linear layer that obeys autocast, forward and backward."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import delayed
from qopt._torch.autocast import AutocastState, autocast_state, note_use
from qopt._torch.layer import AlwaysCalled, each_sequence, under_torch_autocast
from qopt._torch.quantized import (
    QuantizedTensor,
    Quantizer,
    Reachable,
    as_input,
    as_matrix,
    outside_trace,
    product,
)
from qopt._torch.quantizers import IdentityQuantizer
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
    """What a custom recipe's factory gave one layer."""

    def __init__(self, factory: Callable[[QuantizerRole], Any], name: str) -> None:
        self.factory = factory  # While it lives, no other can have its key.
        self.quantizers = [factory(QuantizerRole("linear", each, name)) for each in TENSOR_TYPES]
        for tensor_type, made in zip(TENSOR_TYPES, self.quantizers, strict=True):
            if not isinstance(made, Quantizer | DelayedScaling):
                raise InvalidArgumentError(
                    f"qfactory gave {made!r} for '{tensor_type}'; "
                    "IdentityQuantizer() leaves a tensor as it is"
                )


class _Factories(Reachable):
    """A _Made for each of a layer's latest factories. A copy of the layer runs them anew.

    They are attributes, because Dynamo would read a container only once.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _Factories, ()


@outside_trace
def _run_factory(factories: int, key: str, factory: Any, name: str) -> None:
    """A quantizer's state must outlive the graph that first uses it."""
    made = vars(Reachable.find(factories))
    made[key] = made.pop(key, None) or _Made(factory, name)
    if len(made) > _MAX_FACTORIES:
        del made[next(iter(made))]


class AutocastLayer(AlwaysCalled):
    """Comes before a linear layer's class, and takes over its calls inside `qopt.autocast`."""

    in_features: int
    out_features: int
    weight: Tensor
    bias: Any

    def _matrix(self) -> Tensor:
        """The weight as [outputs, inputs]."""
        return self.weight

    def _add_state(self, name: str) -> None:
        # Not buffers, which `to(dtype)` would round and DistributedDataParallel overwrite.
        self.name = name
        self._add_hook()
        self.scaling = {each: delayed.ScalingState() for each in TENSOR_TYPES}
        self._factories = _Factories()
        with torch.inference_mode(False):
            self._steps = torch.zeros((), dtype=torch.int64, device="cpu")
        self._follow_weight()

    def _follow_weight(self) -> None:
        """Moves the state to the weight's device. On "meta" it would lose its values."""
        device = next(self.parameters(), self._steps).device
        if device.type == "meta":
            return
        with torch.inference_mode(False):
            self._steps = self._steps.to(device)
            for state in self.scaling.values():
                state.data = state.data.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._follow_weight()
        return self

    def _quantizers(self, region: AutocastState) -> list[Quantizer]:
        recipe: Any = region.recipe
        chosen: Sequence[Any]
        if isinstance(recipe, CustomRecipe):
            key = recipe._quantizers[0]
            _run_factory(id(self._factories), key, recipe.qfactory, self.name)
            chosen = getattr(self._factories, key).quantizers
        elif isinstance(recipe, DelayedScaling):
            chosen = [recipe] * 3
        else:
            chosen = recipe._quantizers
        return [
            delayed.DelayedQuantizer(self.scaling[role], each, role, region.amax_reduction_group)
            if isinstance(each, DelayedScaling)
            else each
            for role, each in zip(TENSOR_TYPES, chosen, strict=True)
        ]

    def forward(self, input: Tensor) -> Tensor:
        region = autocast_state()
        if input.is_nested and (region.enabled or region.calibrating):
            return each_sequence(self.forward, input)
        if region.enabled:
            x = as_input(input, self.in_features)
            operands = under_torch_autocast(x, self._matrix(), self.bias)
            y = self._quantized(region, *operands)
            return y.view(*input.shape[:-1], self.out_features)
        if region.calibrating:
            sources = input, self._matrix()
            for quantizer, x in zip(self._quantizers(region), sources, strict=False):
                if isinstance(quantizer, delayed.DelayedQuantizer):
                    quantizer.calibrate(as_matrix(x.detach()))
        result: Tensor = super().forward(input)
        return result

    def _quantized(
        self, region: AutocastState, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        recipe: Any = region.recipe
        quantizers, group, override = (
            self._quantizers(region),
            region.amax_reduction_group,
            recipe.backward_override,
        )
        is_training = torch.is_grad_enabled()
        step = None
        if is_training and any(each.is_stochastic for each in quantizers):
            step = self._steps + 1
            self._steps.copy_(step)

        rows, columns = [], []
        for quantizer, source, other in zip(quantizers, (x, weight), (weight, x), strict=False):
            operand, is_needed = as_matrix(source.detach()), is_training and other.requires_grad
            row: Any
            row, column = quantizer.copies(operand, True, is_needed and not override, step, group)
            if is_needed and override:
                column = QuantizedTensor.plain(
                    operand if override == "high_precision" else row.dequantize()
                )
            rows.append(row)
            columns.append(column)
        if not is_training:
            return product("fprop", rows[0], rows[1], x.dtype, bias)

        is_first = [
            isinstance(each, delayed.DelayedQuantizer) and note_use(each) for each in quantizers
        ]
        gradients = IdentityQuantizer() if override else quantizers[2]
        later = _Backward(
            gradients, columns[0], columns[1], step, group, is_first[2] and not override
        )
        y: Tensor = _Product.apply(x, weight, bias, rows[0], rows[1], later)
        return y

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """State is saved once it is used, so that until then the keys are an nn.Linear's."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for role, state in self.scaling.items():
            if (saved := state.saved()) is not None:
                destination[f"{prefix}scaling_{role}"] = saved
        if self._steps:
            destination[f"{prefix}rounding_steps"] = self._steps.clone()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for role, state in self.scaling.items():
            state.load(state_dict.pop(f"{prefix}scaling_{role}", None))
        self._steps.fill_(int(state_dict.pop(f"{prefix}rounding_steps", 0)))
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self._follow_weight()


class Linear(AutocastLayer, nn.Linear):
    """An `nn.Linear` whose three products are quantized inside `qopt.autocast`.

    `scaling` holds delayed scaling's state for "input", "weight" and "grad_output".
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        params_dtype: torch.dtype | None = None,
        name: str = "",
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype or params_dtype)
        self._add_state(name)

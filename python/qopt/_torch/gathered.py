"""Has FSDP2 gather a weight's codes in place of its wide values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import ops, private, sharding
from qopt._torch.autocast import AutocastState
from qopt._torch.delayed import DelayedQuantizer
from qopt._torch.linear import Linear
from qopt._torch.quantized import Quantizer
from qopt._torch.quantizers import ValueQuantizer
from qopt.recipe import Recipe

aten = torch.ops.aten
_SAME = aten.detach.default, aten.alias.default, aten.view.default, aten.as_strided.default


class GatheredWeight(Tensor):
    """Stands for a wide weight, but can only say what quantizing it gives."""

    __torch_function__ = private.no_torch_function

    def __new__(cls, codes: Tensor, scales: Tensor, amax: Tensor, *settings: Any) -> Any:
        return private.wrapper_tensor(cls, settings[1], settings[2], codes.device)

    def __init__(self, codes: Tensor, scales: Tensor, amax: Tensor, *settings: Any) -> None:
        """`settings` are the descriptor, the shape and the dtype."""
        self.codes, self.scales, self.whole_amax, self.descriptor = codes, scales, amax, settings[0]

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"GatheredWeight({list(self.shape)}, [{self.descriptor}])"

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["codes", "scales", "whole_amax"], (self.descriptor, self.dtype)

    @staticmethod
    def __tensor_unflatten__(inner: Any, settings: Any, shape: Any, _: Any) -> "GatheredWeight":
        parts = inner["codes"], inner["scales"], inner["whole_amax"]
        return GatheredWeight(*parts, settings[0], shape, settings[1])

    def _quantized(self, quantizer: str, columnwise: bool) -> list[Tensor]:
        copy, allowed = sharding.Copy(self.descriptor, False, self.shape), [self.descriptor]
        if sharding.has_tensor_amax(copy):
            allowed.append(sharding.with_given_amax(self.descriptor))
        if quantizer not in allowed or columnwise:
            raise UnsupportedError(
                f"FSDP gathers this weight as [{self.descriptor}], but the region asks for "
                f"[{quantizer}]; use the recipe that gather_codes_ was given"
            )
        parts = self.codes, self.scales, self.whole_amax
        return [*parts[: 3 if copy.fields.get("rule") == "two_level" else 2]]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        weight, dtype = args[0], (kwargs or {}).get("dtype")
        if func is ops.amax:
            return weight.whole_amax.clone()
        if func is ops.quantize:
            return weight._quantized(*args[1:3])
        is_same = func in _SAME and (len(args) == 1 or [*args[1]] == [*weight.shape])
        if is_same or func is private.convert_op():
            parts = weight.codes, weight.scales, weight.whole_amax
            return cls(*parts, weight.descriptor, weight.shape, dtype or weight.dtype)
        if func in (aten.zeros_like.default, aten.empty_like.default):
            return weight.codes.new_zeros(weight.shape, dtype=dtype or weight.dtype)
        # In inference mode, composite operators arrive whole.
        if (result := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
            return result
        raise UnsupportedError(
            f"FSDP gathers only the codes of this weight, which {func} cannot use. Call the model "
            "inside qopt.autocast, with the recipe that gather_codes_ was given"
        )


def _weight_quantizer(layer: Linear, recipe: Recipe) -> Any:
    quantizer: Quantizer = layer._quantizers(AutocastState(enabled=True, recipe=recipe))[1]
    is_square = (
        isinstance(quantizer, ValueQuantizer) and quantizer.is_value and quantizer._is_square
    )
    if recipe.backward_override == "high_precision":
        raise InvalidArgumentError("backward_override='high_precision' needs the wide weights")
    if not is_square and not isinstance(quantizer, DelayedQuantizer):
        raise InvalidArgumentError(
            f"'{layer.name or layer}' needs one copy of its weight for each direction under "
            f"{type(recipe).__name__}, so gathering codes would save nothing. Use square blocks, "
            "as MXFP8BlockScaling(enable_2d_quantization=True) does"
        )
    return quantizer


class Gatherer:
    """FSDP2's two hooks for one layer's weight, which it looks for on the local shard."""

    def __init__(self, layer: Linear, recipe: Recipe) -> None:
        weight: Any = layer.weight
        self._name, self._quantizer = layer.name or str(layer), _weight_quantizer(layer, recipe)
        self._shard, self._mesh = private.local_tensor(weight), weight.device_mesh
        self._is_split = [not each.is_replicate() for each in weight.placements]
        self._latest: tuple[torch.dtype, Tensor, Tensor | None] | None = None
        self._numbers: list[Tensor] = []

    def install(self) -> None:
        vars(self._shard).update(fsdp_pre_all_gather=self.send, fsdp_post_all_gather=self.receive)

    def _measure(self, copy: sharding.Copy, dtype: Any) -> tuple[Any, Tensor, Tensor | None]:
        """The dtype to quantize from, the whole weight's amax, and the operand for quantizing."""
        device = self._shard.device.type
        if torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
        delayed = self._quantizer if isinstance(self._quantizer, DelayedQuantizer) else None
        if not delayed and not sharding.has_tensor_amax(copy):
            return dtype, self._shard.new_zeros((), dtype=torch.float32), None
        if delayed and not delayed.fits_state():
            raise InvalidArgumentError(
                f"'{self._name}' has run under other settings of DelayedScaling than gather_codes_ "
                "was given"
            )
        amax = ops.amax(self._shard.to(dtype), copy.quantizer, False)
        amax = sharding.reduced(amax, self._mesh, self._is_split, "max")
        return dtype, amax, delayed.read()[0] if delayed else amax

    def send(self, mesh: Any, size: Any, _: Any, __: Any, policy: Any) -> tuple[Any, Any]:
        """The bytes to gather, and what `receive` needs besides."""
        copy, ranks = sharding.Copy(self._quantizer.descriptor, False, tuple(size)), mesh.size()
        rows, has_blocks = (size[0] + ranks - 1) // ranks, copy.block != [0, 0]
        if self._shard.shape[1] != size[1]:
            raise UnsupportedError(f"'{self._name}' is not sharded by rows, as gather_codes_ needs")
        if has_blocks and ranks > 1 and size[0] % (ranks * copy.block[0]):
            raise sharding.CutBlockError(
                f"in '{self._name}', sharding {size[0]} rows over {ranks} ranks would cut the "
                f"blocks of {copy.block[0]} rows that [{copy.quantizer}] makes. Give each rank a "
                f"multiple of {copy.block[0]}, or decline the layer in gather_codes_'s filter_fn"
            )
        # The backward pass needs the forward one's codes, though a delayed scale has moved on.
        if self._latest is None or not private.is_in_backward():
            self._latest = self._measure(copy, policy.param_dtype or self._shard.dtype)
        dtype, amax, given = self._latest
        shard = torch.nn.functional.pad(self._shard.to(dtype), (0, 0, 0, rows - len(self._shard)))
        has_amax = sharding.has_tensor_amax(copy)
        quantizer = sharding.with_given_amax(copy.quantizer) if has_amax else copy.quantizer
        codes, scales, *_ = ops.quantize(shard, quantizer, False, given, None)
        sent, numbers = ([codes, scales], [amax]) if has_blocks else ([codes], [scales, amax])
        return [each.view(torch.uint8) for each in sent], (copy, numbers)

    def receive(self, gathered: Sequence[Tensor], sent: Any, dtype: Any, *, out: Any = None) -> Any:
        """FSDP refills the same memory each time, so that saved codes are good again."""
        copy, numbers = sent
        if out is not None:
            for kept, number in zip(self._numbers, numbers, strict=True):
                kept.data.copy_(number)
            return None
        self._numbers = [number.clone() for number in numbers]
        specs = ops.parts_of(copy.quantizer, False, *copy.shape)
        pairs = zip(gathered, specs, strict=False)
        parts = [part.view(spec.dtype)[: spec.shape[0]] for part, spec in pairs]
        return GatheredWeight(*parts, *self._numbers, copy.quantizer, copy.shape, dtype), ()

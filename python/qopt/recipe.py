"""Recipes for `qopt.autocast`, with Transformer Engine's names and defaults. They are values."""

import dataclasses
import enum
import inspect
from collections.abc import Callable
from typing import Any

import torch

from qopt._errors import InvalidArgumentError
from qopt._torch import quantizers
from qopt._torch.quantized import Quantizer, outside_trace

__all__ = [
    "CustomRecipe",
    "DelayedScaling",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Format",
    "MXFP8BlockScaling",
    "NVFP4BlockScaling",
    "QuantizerRole",
    "Recipe",
]

TENSOR_TYPES = ("input", "weight", "grad_output")


class Format(enum.Enum):
    E2M1 = enum.auto()
    E4M3 = enum.auto()
    E5M2 = enum.auto()
    HYBRID = enum.auto()
    """E4M3 forward, and E5M2 for gradients."""


@dataclasses.dataclass(frozen=True)
class QuantizerRole:
    """What a custom recipe's factory is asked for."""

    module_type: str = ""
    tensor_type: str = ""
    """One of "input", "weight" and "grad_output"."""
    name: str = ""


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    fp8_format = Format.HYBRID  # Each recipe has this field, at Transformer Engine's position.
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None
    """Backward products of the "high_precision" operands, or of the "dequantized" forward ones."""

    # Made once, and of text rather than numbers, which Dynamo would turn symbolic.
    _quantizers: tuple[Any, ...] = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._check()
        object.__setattr__(self, "_quantizers", tuple(map(self._quantizer, TENSOR_TYPES)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _check(self) -> None:
        _require(
            self.fp8_format in (Format.E4M3, Format.HYBRID),
            "fp8_format is Format.E4M3 or Format.HYBRID",
        )
        _require(
            self.backward_override in (None, "high_precision", "dequantized"),
            "backward_override is None, 'high_precision' or 'dequantized'",
        )

    def support(self) -> tuple[bool, str]:
        """Whether qopt can run it, which never depends on the CPU, and if not then why."""
        if self.fp8_dpa or self.fp8_mha:
            return (
                False,
                "autocast quantizes only linear layers, so fp8_dpa and fp8_mha must be off",
            )
        return True, ""

    def to_text(self) -> str:
        """What `qopt_recipe_get` reads: the quantizers, but no state that layers hold."""
        return "; ".join(["qopt.recipe/1", *map(self._descriptor, TENSOR_TYPES)])

    def _descriptor(self, tensor_type: str) -> str:
        text: str = self._quantizers[TENSOR_TYPES.index(tensor_type)].to_text()
        return text

    def _fp8_dtype(self, tensor_type: str) -> torch.dtype:
        is_wide = self.fp8_format is Format.HYBRID and tensor_type == "grad_output"
        return torch.float8_e5m2 if is_wide else torch.float8_e4m3fn

    def _quantizer(self, tensor_type: str) -> Any:
        """A value for a recipe without state, and otherwise what a layer needs to make one."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Float8CurrentScaling(Recipe):
    """One scale for each tensor, from its own amax. It is the default."""

    use_power_2_scales: bool = False
    fp8_format: Format = Format.HYBRID
    _: dataclasses.KW_ONLY
    reduce_amax: bool = False
    """Whether inputs and gradients take the largest amax among data-parallel ranks."""

    def _quantizer(self, tensor_type: str) -> Quantizer:
        return quantizers.Float8CurrentScalingQuantizer(
            self._fp8_dtype(tensor_type),
            force_pow_2_scales=self.use_power_2_scales,
            with_amax_reduction=self.reduce_amax and tensor_type != "weight",
        )


@dataclasses.dataclass(frozen=True)
class Float8BlockScaling(Recipe):
    """Scales for blocks of 1 × 128, or of 128 × 128 where the dim is 2."""

    use_f32_scales: bool = False
    fp8_format: Format = Format.E4M3
    x_block_scaling_dim: int = 1
    w_block_scaling_dim: int = 2
    grad_block_scaling_dim: int = 1

    def _check(self) -> None:
        super()._check()
        dims = self.x_block_scaling_dim, self.w_block_scaling_dim, self.grad_block_scaling_dim
        _require(
            sorted(dims) in ([1, 1, 1], [1, 1, 2]), "block scaling dims are 1, and at most one is 2"
        )

    def _quantizer(self, tensor_type: str) -> Quantizer:
        dims = {
            "input": self.x_block_scaling_dim,
            "weight": self.w_block_scaling_dim,
            "grad_output": self.grad_block_scaling_dim,
        }
        return quantizers.Float8BlockQuantizer(
            self._fp8_dtype(tensor_type),
            force_pow_2_scales=not self.use_f32_scales,
            block_scaling_dim=dims[tensor_type],
        )


@dataclasses.dataclass(frozen=True)
class MXFP8BlockScaling(Recipe):
    """A power of two for each 32 elements. `margin` has no effect."""

    margin: int = 0
    fp8_format: Format = Format.E4M3
    _: dataclasses.KW_ONLY
    enable_2d_quantization: bool = False

    def _quantizer(self, tensor_type: str) -> Quantizer:
        is_square = self.enable_2d_quantization and tensor_type == "weight"
        return quantizers.MXFP8Quantizer(
            self._fp8_dtype(tensor_type), with_2d_quantization=is_square
        )


@dataclasses.dataclass(frozen=True)
class NVFP4BlockScaling(Recipe):
    """4 bits: square blocks for weights, rotation for wgrad, and stochastic gradients."""

    disable_rht: bool = False
    disable_stochastic_rounding: bool = False
    disable_2d_quantization: bool = False
    _: dataclasses.KW_ONLY
    fp4_format: Format = Format.E2M1
    fp8_format: Format = Format.E4M3
    row_scaled_activation: bool = False
    nvfp4_4over6: str = "none"
    seed: int = 0
    reduce_amax: bool = False
    """Whether inputs and gradients take the largest amax among data-parallel ranks."""

    def _check(self) -> None:
        super()._check()
        is_standard = self.fp4_format is Format.E2M1 and self.fp8_format is Format.E4M3
        _require(is_standard, "NVFP4 has Format.E2M1 elements and Format.E4M3 scales")

    def support(self) -> tuple[bool, str]:
        if self.row_scaled_activation or self.nvfp4_4over6 != "none":
            return False, "qopt has neither the row-scaled nor the 4over6 variant of NVFP4"
        return super().support()

    def _quantizer(self, tensor_type: str) -> Quantizer:
        if tensor_type == "weight":
            return quantizers.NVFP4Quantizer(with_2d_quantization=not self.disable_2d_quantization)
        is_stochastic = tensor_type == "grad_output" and not self.disable_stochastic_rounding
        return quantizers.NVFP4Quantizer(
            with_amax_reduction=self.reduce_amax,
            with_rht=not self.disable_rht,
            with_post_rht_amax=not self.disable_rht,
            stochastic_rounding=is_stochastic,
            seed=self.seed if is_stochastic else 0,
        )


@dataclasses.dataclass(frozen=True)
class DelayedScaling(Recipe):
    """One scale for each tensor, from the amaxes of earlier steps. Each layer holds its own."""

    margin: int = 0
    fp8_format: Format = Format.HYBRID
    amax_history_len: int = 1024
    amax_compute_algo: str | Callable[[torch.Tensor], torch.Tensor] = "max"
    scaling_factor_compute_algo: Callable[..., torch.Tensor] | None = None
    """Takes the amax, the scale so far, the format's largest number and the recipe."""
    reduce_amax: bool = True

    def _check(self) -> None:
        super()._check()
        _require(self.backward_override is None, "delayed scaling has no backward_override")
        _require(
            isinstance(self.margin, int) and -64 <= self.margin < 64,
            "margin is an integer from -64 to 63",
        )
        _require(1 <= self.amax_history_len < 2**16, "amax_history_len is from 1 to 65535")
        _require(
            callable(self.amax_compute_algo) or self.amax_compute_algo in ("max", "most_recent"),
            "amax_compute_algo is 'max', 'most_recent' or a function",
        )

    def _quantizer(self, tensor_type: str) -> str:
        return f"{self.amax_history_len} {self.margin}"

    def _descriptor(self, tensor_type: str) -> str:
        return quantizers.GIVEN_SCALE[self._fp8_dtype(tensor_type)]


@outside_trace
def _key_of(factory: Any) -> str:
    """A bound method is made anew each time, so its parts identify it."""
    parts = (factory.__self__, factory.__func__) if inspect.ismethod(factory) else (factory,)
    return "_".join(["factory", *(str(id(part)) for part in parts)])


@dataclasses.dataclass(frozen=True)
class CustomRecipe(Recipe):
    """`qfactory(role)` runs once for each operand of each layer.

    It gives a quantizer, or a DelayedScaling to have the layer keep that operand's state.
    """

    qfactory: Callable[[QuantizerRole], Any]
    fp8_format: Format = Format.HYBRID

    def _check(self) -> None:
        super()._check()
        _require(callable(self.qfactory), "qfactory must be callable")

    def _quantizer(self, tensor_type: str) -> str:
        id(self.qfactory)  # Otherwise Dynamo takes closures with the same code for one function.
        return _key_of(self.qfactory)

    def to_text(self) -> str:
        return "custom"

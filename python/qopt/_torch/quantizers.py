"""Quantizers that are immutable values. Each is a view of one descriptor of the runtime."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from qopt import _descriptors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import ops
from qopt._torch.quantized import (
    QuantizedTensor,
    Quantizer,
    as_columnwise,
    largest_among_ranks,
    outside_trace,
)

_FP8 = {torch.float8_e4m3fn: ("e4m3", 448.0), torch.float8_e5m2: ("e5m2", 57344.0)}
_SMALLEST_NORMAL = 2.0**-126
_HADAMARD_SIGNS = 0xD7E8

GIVEN_SCALE = {
    dtype: _descriptors.write(
        {"format": name, "block": "0x0", "divisor": largest, "apply": "multiply", "skip_nan": True}
    )
    for dtype, (name, largest) in _FP8.items()
}
"""The descriptors of delayed scaling, whose scale is an operand."""


@outside_trace
def _write(fields: dict[str, Any]) -> str:
    """Lets compiled code make quantizers."""
    return _descriptors.write(fields)


def fp8_format(dtype: torch.dtype) -> tuple[str, float]:
    """Its name in the runtime, and its largest number."""
    if dtype not in _FP8:
        raise InvalidArgumentError(f"fp8_dtype is float8_e4m3fn or float8_e5m2, not {dtype}")
    return _FP8[dtype]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ValueQuantizer(Quantizer):
    """Only this file's classes are values. A subclass may hold anything, so it has identity."""

    rowwise: bool = True
    columnwise: bool = True
    descriptor: str = dataclasses.field(init=False, repr=False)
    _is_square: bool = dataclasses.field(init=False, repr=False)
    _reduces_amax: bool = dataclasses.field(init=False, repr=False)
    is_stochastic: bool = dataclasses.field(init=False, repr=False)

    def _fields(self) -> dict[str, Any]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        # The one place where keys are made. Only plain settings pass, so never a process group.
        for field in dataclasses.fields(self):
            kinds: Any = (int, float) if field.type is float else field.type
            if self.is_value and field.init and not isinstance(getattr(self, field.name), kinds):
                raise InvalidArgumentError(
                    f"{field.name} must be a plain setting, not {getattr(self, field.name)!r}"
                )
        fields: dict[str, Any] = self._fields()
        fields |= {"rowwise": self.rowwise, "columnwise": self.columnwise}
        is_plain = not fields.get("hadamard") and not fields.get("stochastic")
        derived = {
            "descriptor": _write(fields),
            "_is_square": is_plain and len(set(fields["block"].split("x"))) == 1,
            "_reduces_amax": bool(fields.get("reduce_amax")),
            "is_stochastic": bool(fields.get("stochastic")),
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    def __init_subclass__(cls) -> None:
        cls.is_value = cls.__module__ == __name__

    def __eq__(self, other: object) -> bool:
        if self.is_value and type(other) is type(self):
            return self.descriptor == other.descriptor
        return self is other

    def __hash__(self) -> int:
        return _descriptors.stable_hash(self.descriptor) if self.is_value else id(self)

    def to_text(self) -> str:
        return self.descriptor if self.is_value else Quantizer.to_text(self)

    def quantize(self, x: Tensor, columnwise: bool = False) -> QuantizedTensor:
        return self._copy(x, columnwise, None, None)

    def _copy(
        self, x: Tensor, columnwise: bool, step: Tensor | None, group: Any
    ) -> QuantizedTensor:
        amax = None
        if self._reduces_amax:
            amax = largest_among_ranks(ops.amax(x, self.descriptor, columnwise), group)
        return QuantizedTensor.of(
            x, self.descriptor, columnwise, amax, step if self.is_stochastic else None
        )

    def copies(
        self,
        x: Tensor,
        rowwise: bool,
        columnwise: bool,
        step: Tensor | None = None,
        group: Any = None,
    ) -> tuple[QuantizedTensor | None, QuantizedTensor | None]:
        if not self.is_value:  # It may have a `quantize` of its own.
            return Quantizer.copies(self, x, rowwise, columnwise)
        row = self._copy(x, False, step, group) if rowwise else None
        if not columnwise:
            return row, None
        if row is not None and self._is_square:
            return row, as_columnwise(row)
        return row, self._copy(x, True, step, group)


def _encoding(dtype: torch.dtype, force_pow_2_scales: bool, amax_epsilon: float) -> dict[str, Any]:
    name, largest = fp8_format(dtype)
    return {
        "format": name,
        "rule": "encode",
        "divisor": largest,
        "apply": "multiply",
        "skip_nan": True,
        "power_of_two": force_pow_2_scales,
        "amax_min": amax_epsilon + 0.0,  # Not -0.
    }


# ---- Transformer Engine's ----


@dataclasses.dataclass(frozen=True, eq=False)
class Float8CurrentScalingQuantizer(ValueQuantizer):
    """FP8 with one scale, from the tensor's own amax."""

    fp8_dtype: torch.dtype = torch.float8_e4m3fn
    _: dataclasses.KW_ONLY
    with_amax_reduction: bool = False
    force_pow_2_scales: bool = False
    amax_epsilon: float = 0.0

    def _fields(self) -> dict[str, Any]:
        rule = _encoding(self.fp8_dtype, self.force_pow_2_scales, self.amax_epsilon)
        return rule | {"block": "0x0", "reduce_amax": self.with_amax_reduction}


@dataclasses.dataclass(frozen=True, eq=False)
class Float8BlockQuantizer(ValueQuantizer):
    """FP8 with a scale for each 1 × 128 block, or each 128 × 128 if `block_scaling_dim` is 2."""

    fp8_dtype: torch.dtype = torch.float8_e4m3fn
    _: dataclasses.KW_ONLY
    amax_epsilon: float = 0.0
    force_pow_2_scales: bool = True
    block_scaling_dim: int = 2

    def _fields(self) -> dict[str, Any]:
        if self.block_scaling_dim not in (1, 2):
            raise InvalidArgumentError(f"block_scaling_dim is 1 or 2, not {self.block_scaling_dim}")
        rule = _encoding(self.fp8_dtype, self.force_pow_2_scales, self.amax_epsilon)
        block = "128x128" if self.block_scaling_dim == 2 else "1x128"
        return rule | {"block": block, "overflow_to_source": True}


@dataclasses.dataclass(frozen=True, eq=False)
class MXFP8Quantizer(ValueQuantizer):
    """FP8 with a power of two, rounded up, for each 1 × 32 or 32 × 32 block."""

    fp8_dtype: torch.dtype = torch.float8_e4m3fn
    _: dataclasses.KW_ONLY
    with_2d_quantization: bool = False

    def _fields(self) -> dict[str, Any]:
        return {
            "format": fp8_format(self.fp8_dtype)[0],
            "block": "32x32" if self.with_2d_quantization else "1x32",
            "scale_format": "e8m0",
            "rule": "mx_rceil",
            "scale_max": 2.0**127,
            "skip_nan": True,
        }


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class NVFP4Quantizer(ValueQuantizer):
    """E2M1 with an E4M3 scale for each 1 × 16 or 16 × 16 block, under one amax for the tensor."""

    with_amax_reduction: bool = False
    with_rht: bool = False
    with_post_rht_amax: bool = False
    with_2d_quantization: bool = False
    stochastic_rounding: bool = False
    with_random_sign_mask: bool = True
    seed: int = 0

    def _fields(self) -> dict[str, Any]:
        return {
            "format": "e2m1",
            "block": "16x16" if self.with_2d_quantization else "1x16",
            "scale_format": "e4m3",
            "rule": "two_level",
            "divisor": 6,
            "scale_max": 448,
            "apply": "multiply",
            "skip_nan": True,
            "reduce_amax": self.with_amax_reduction,
            "hadamard": self.with_rht,
            "hadamard_signs": _HADAMARD_SIGNS if self.with_random_sign_mask else 0,
            "amax_before_hadamard": not self.with_post_rht_amax,
            "stochastic": self.stochastic_rounding,
            "seed": self.seed,
        }


# ---- For inference ----


@dataclasses.dataclass(frozen=True, eq=False)
class Float8RowQuantizer(ValueQuantizer):
    """FP8 with a scale for each row: a weight's channel, or an activation's token."""

    fp8_dtype: torch.dtype = torch.float8_e4m3fn

    def _fields(self) -> dict[str, Any]:
        name, largest = fp8_format(self.fp8_dtype)
        return {
            "format": name,
            "block": "1x0",
            "rule": "amax",
            "divisor": largest,
            "scale_min": _SMALLEST_NORMAL,
        }


@dataclasses.dataclass(frozen=True, eq=False)
class MXFP4Quantizer(ValueQuantizer):
    """E2M1 with a power of two, rounded down as the OCP does, for each 1 × 32 block."""

    def _fields(self) -> dict[str, Any]:
        return {"format": "e2m1", "block": "1x32", "scale_format": "e8m0", "rule": "mx_floor"}


@dataclasses.dataclass(frozen=True, eq=False)
class IntQuantizer(ValueQuantizer):
    """Symmetric integers, with a scale for each `group_size` columns, or with 0 for each row."""

    bits: int = 8
    group_size: int = 0

    def _fields(self) -> dict[str, Any]:
        fields = {"block": f"1x{self.group_size}", "rule": "amax", "scale_min": _SMALLEST_NORMAL}
        if self.bits == 4:
            return fields | {"format": "i4", "divisor": 7.5, "scale_format": "bf16"}
        if self.bits == 8:
            return fields | {"format": "i8", "divisor": 127}
        raise InvalidArgumentError(f"bits is 4 or 8, not {self.bits}")


class IdentityQuantizer(Quantizer):
    """Leaves a tensor as it is."""

    def quantize(self, x: Tensor, columnwise: bool = False) -> QuantizedTensor:
        return QuantizedTensor.plain(x)


class HybridQuantizer(Quantizer):
    """One quantizer for each direction."""

    def __init__(self, rowwise_quantizer: Quantizer, columnwise_quantizer: Quantizer) -> None:
        self.rowwise_quantizer, self.columnwise_quantizer = rowwise_quantizer, columnwise_quantizer
        self.is_stochastic = rowwise_quantizer.is_stochastic or columnwise_quantizer.is_stochastic

    def quantize(self, x: Tensor, columnwise: bool = False) -> QuantizedTensor:
        return (self.columnwise_quantizer if columnwise else self.rowwise_quantizer).quantize(
            x, columnwise
        )

    def copies(
        self,
        x: Tensor,
        rowwise: bool,
        columnwise: bool,
        step: Tensor | None = None,
        group: Any = None,
    ) -> tuple[QuantizedTensor | None, QuantizedTensor | None]:
        return (
            self.rowwise_quantizer.copies(x, rowwise, False, step, group)[0],
            self.columnwise_quantizer.copies(x, False, columnwise, step, group)[1],
        )


# ---- Rebuilding values ----

_KINDS: tuple[type[ValueQuantizer], ...] = (
    Float8CurrentScalingQuantizer,
    Float8BlockQuantizer,
    MXFP8Quantizer,
    NVFP4Quantizer,
    Float8RowQuantizer,
    MXFP4Quantizer,
    IntQuantizer,
)


def from_text(text: str) -> ValueQuantizer:
    """Reads the settings that any class might have, and finds the class that agrees with them."""
    fields = _descriptors.read(text)
    rows, columns = map(int, fields["block"].split("x"))
    settings: dict[str, Any] = {
        "rowwise": "rowwise" not in fields,
        "columnwise": "columnwise" not in fields,
        "fp8_dtype": torch.float8_e5m2 if fields["format"] == "e5m2" else torch.float8_e4m3fn,
        "with_amax_reduction": "reduce_amax" in fields,
        "force_pow_2_scales": "power_of_two" in fields,
        "amax_epsilon": float(fields.get("amax_min", 0)),
        "block_scaling_dim": 2 if rows > 1 else 1,
        "with_2d_quantization": rows > 1,
        "with_rht": "hadamard" in fields,
        "with_post_rht_amax": "amax_before_hadamard" not in fields,
        "with_random_sign_mask": "hadamard_signs" in fields,
        "stochastic_rounding": "stochastic" in fields,
        "seed": int(fields.get("seed", 0)),
        "bits": 4 if fields["format"] == "i4" else 8,
        "group_size": columns,
    }
    for kind in _KINDS:
        candidate = kind(**{f.name: settings[f.name] for f in dataclasses.fields(kind) if f.init})
        if candidate.descriptor == _descriptors.canonical(text):
            return candidate
    raise UnsupportedError(f"no quantizer class stands for '{text}'")

"""Reads torchao's tensor subclasses, which the metadata of a safetensors file describes."""

import functools
import json
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from qopt._errors import InvalidArgumentError
from qopt._torch.checkpoints import stored
from qopt._torch.checkpoints.stored import (
    E4M3,
    FLOATS,
    Activations,
    Adapter,
    Block,
    Json,
    Source,
    StoredLinear,
)

_INTEGERS = {"scale_min": torch.finfo(torch.float32).eps, "apply": "reciprocal"}
_BLOCKS = {"PerRow": (1, 0), "PerTensor": (0, 0)}


def _block(fields: Json, codes: Tensor) -> Block:
    sizes = zip(fields["block_size"], codes.shape, strict=True)
    rows, columns = (0 if size == length else size for size, length in sizes)
    return rows, columns


def _float8(source: Source, fields: Json) -> StoredLinear:
    codes = source.take("_weight_qdata", E4M3, [None, None])
    block = _block(fields, codes)
    scales = source.take_scales("_weight_scale", FLOATS, codes.shape, block)
    return stored.matrix("e4m3", block, codes, scales)


def _integers(source: Source, fields: Json) -> StoredLinear:
    codes = source.take("_weight_qdata", [torch.int8], [None, None])
    block = _block(fields, codes)
    scales = source.take_scales("_weight_scale", FLOATS, codes.shape, block)
    width = fields.get("target_dtype", {}).get("_data", "int8")
    bits = 4 if width in ("int1", "int2", "int3", "int4") and codes.shape[1] % 2 == 0 else 8
    middle, zeros = 1 << bits - 1, None
    if source.has("_weight_zero_point"):
        zeros = source.take("_weight_zero_point", [torch.int8], scales.shape).int() + middle
    unsigned = functools.partial(stored.unsigned_bytes, codes, bits)
    return stored.unsigned_matrix(source, bits, block, unsigned, scales, zeros)


def _block_scales(
    source: Source, fields: Json, dtype: torch.dtype, shape: tuple[int, int]
) -> Tensor:
    rows, columns = stored.grid(shape, (1, fields["block_size"]))
    if not fields.get("is_swizzled_scales"):
        return source.take("_weight_scale", [dtype], [rows, columns])
    down, across = math.ceil(rows / 128), math.ceil(columns / 4)
    tiles = source.take("_weight_scale", [dtype], [32 * down, 16 * across])
    tiles = tiles.view(torch.uint8).view(down, across, 32, 4, 4).transpose(1, 3)
    return tiles.reshape(128 * down, 4 * across)[:rows, :columns].view(dtype)


def _nvfp4(source: Source, fields: Json) -> StoredLinear:
    codes, block = (
        source.take("_weight_qdata", [torch.uint8], [None, None]),
        (1, fields["block_size"]),
    )
    scales = _block_scales(source, fields, E4M3[0], (len(codes), 2 * codes.shape[1]))
    if not source.has("_weight_per_tensor_scale"):
        return stored.matrix("e2m1", block, codes, scales)
    tensor_scale = source.take_number("_weight_per_tensor_scale")
    return stored.matrix("e2m1", block, codes, scales, tensor_scale, tensor_scale="multiplies")


def _mx(source: Source, fields: Json) -> StoredLinear:
    element = fields["elem_dtype"]["_data"]
    if element not in ("float8_e4m3fn", "float4_e2m1fn_x2"):
        raise source.refusal(f"MX codes in {element}")
    is_fp4 = element == "float4_e2m1fn_x2"
    codes = source.take("_weight_qdata", [torch.uint8] if is_fp4 else E4M3, [None, None])
    shape = len(codes), codes.shape[1] * (1 + is_fp4)
    scales = _block_scales(source, fields, torch.float8_e8m0fnu, shape)
    return stored.matrix("e2m1" if is_fp4 else "e4m3", (1, fields["block_size"]), codes, scales)


_READERS = {
    "Float8Tensor": _float8,
    "Int8Tensor": _integers,
    "IntxUnpackedToInt8Tensor": _integers,
    "MXTensor": _mx,
    "NVFP4Tensor": _nvfp4,
}


def _plain(value: Any) -> Any:
    """torchao writes a dtype or a member of an enum with its type."""
    return value["_data"] if isinstance(value, dict) else value


def _activations(source: Source, kind: str, fields: Json) -> Activations:
    """torchao takes the scale in the model's dtype, and most of its classes apply it in f32."""
    named = _plain(fields.get("activation_quantization"))
    if str(named).lower() == "int8_asym_per_token":
        rule = {"zero_point": "after_rounding", "in_source": "all", "apply": "reciprocal"}
        rule["scale_min"] = str(torch.finfo(source.dtype).smallest_normal)
        return Activations(stored.describe("i8", (1, 0), **rule))
    if not named and not fields.get("act_quant_kwargs"):
        return stored.NOT_QUANTIZED
    settings = _plain(fields.get("act_quant_kwargs")) or {}
    granularity = settings.get("granularity")
    block = _BLOCKS.get(granularity["_type"]) if isinstance(granularity, dict) else None
    is_limited = any(settings.get(key) for key in ("hp_value_ub", "reduce_range"))
    if block and not is_limited and not source.has("_weight_act_quant_scale"):
        if kind == "Float8Tensor" and _plain(settings["float8_dtype"]) == "float8_e4m3fn":
            least = settings.get("hp_value_lb") or 0
            return Activations(stored.describe("e4m3", block, in_source="scale", amax_min=least))
        if kind == "Int8Tensor" and _plain(settings["mapping_type"]) == "SYMMETRIC":
            return Activations(stored.describe("i8", block, in_source="scale", **_INTEGERS))
    raise source.refusal(f"a {kind} with this kind of quantized input")


def adapter(metadata: Mapping[str, str]) -> Adapter:
    def read(source: Source) -> StoredLinear:
        if f"{source.name}.weight" not in metadata:
            raise InvalidArgumentError(f"the file's metadata does not describe '{source.name}'")
        described = json.loads(metadata[f"{source.name}.weight"])
        kind, fields = described["_type"], described["_data"]
        if kind not in _READERS:
            raise source.refusal(f"a weight of the class {kind}")
        linear = _READERS[kind](source, fields)
        linear.activations = lambda: _activations(source, kind, fields)
        return linear

    return Adapter(("_weight_qdata",), read)

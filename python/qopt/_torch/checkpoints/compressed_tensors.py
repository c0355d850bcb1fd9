"""Reads the format of the library compressed-tensors, which llm-compressor writes."""

import functools
import math
import re

import torch

from qopt import _descriptors
from qopt._errors import InvalidArgumentError, UnsupportedError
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

CODE_FORMATS = {(8, "float"): "e4m3", (4, "float"): "e2m1", (8, "int"): "i8", (4, "int"): "i4"}
OWN_KEY = "qopt_activations"
"""In config.json: each group's exact descriptor, where qopt's arithmetic is not the library's."""
OWN_VERSION = 1

_BYTES = torch.uint8, torch.float8_e8m0fnu
_UNPACKED = "float-quantized", "int-quantized", "naive-quantized", "mxfp8-quantized"


def _group_of(name: str, groups: Json) -> str:
    """Names come before patterns, and those before classes."""
    kind = "Embedding" if "embed_tokens" in name or "embeddings" in name else "Linear"
    for matches in (
        lambda target: target == name,
        lambda target: target.startswith("re:") and re.match(target[3:], name),
        lambda target: target == kind,
    ):
        for key, group in groups.items():
            if any(map(matches, group["targets"])):
                return str(key)
    raise InvalidArgumentError(f"'{name}' has scales, but no group of the configuration targets it")


def _format(source: Source, arguments: Json) -> str:
    kind = arguments["num_bits"], arguments.get("type", "int")
    if kind not in CODE_FORMATS:
        raise source.refusal(f"{kind[0]}-bit codes of type {kind[1]}")
    return CODE_FORMATS[kind]


def _block(source: Source, arguments: Json) -> Block:
    size = arguments.get("group_size")
    match arguments.get("strategy") or ("tensor" if not size else "group"):
        case "tensor":
            return 0, 0
        case "channel" | "token":
            return 1, 0
        case "group" | "tensor_group":
            return 1, max(arguments["group_size"], 0)
        case "block":
            rows, columns = arguments["block_structure"]
            return rows, columns
        case other:
            raise source.refusal(f"the strategy '{other}'")


def _packed_integers(source: Source, arguments: Json, block: Block) -> StoredLinear:
    bits = arguments["num_bits"]
    rows, columns = source.take("weight_shape", (torch.int64, torch.int32), [2]).tolist()
    if columns * bits % 8:
        raise source.refusal("an odd number of 4-bit columns")
    words = source.take("weight_packed", [torch.int32], [rows, math.ceil(columns * bits / 32)])
    scales = source.take_scales("weight_scale", FLOATS, (rows, columns), block)
    zeros = groups = None
    if not arguments.get("symmetric", True):
        shape = math.ceil(len(scales) * bits / 32), scales.shape[1]
        zeros = stored.bytes_of(source.take("weight_zero_point", [torch.int32], shape).T)
        zeros = (stored.split_nibbles(zeros) if bits == 4 else zeros).T[: len(scales)]
    if arguments.get("actorder") in ("group", "dynamic", True):
        groups = source.take("weight_g_idx", (torch.int32, torch.int64), [columns])
    packed = stored.bytes_of(words)[:, : columns * bits // 8]
    return stored.unsigned_matrix(source, bits, block, lambda: packed, scales, zeros, groups)


def _unpacked(source: Source, arguments: Json, block: Block, is_mx: bool) -> StoredLinear:
    format = _format(source, arguments)
    codes = source.take("weight", E4M3 if format == "e4m3" else [torch.int8], [None, None])
    scales = source.take_scales("weight_scale", _BYTES if is_mx else FLOATS, codes.shape, block)
    if format == "e4m3":
        return stored.matrix(format, block, codes, scales)
    bits, zeros = arguments["num_bits"], None
    middle = 1 << bits - 1
    if not arguments.get("symmetric", True):
        zeros = source.take("weight_zero_point", [torch.int8], scales.shape).int() + middle
    if bits == 8 and zeros is None:
        return stored.matrix(format, block, codes, scales)
    unsigned = functools.partial(stored.unsigned_bytes, codes, bits)
    return stored.unsigned_matrix(source, bits, block, unsigned, scales, zeros)


def read_weight(source: Source, layout: str, arguments: Json) -> StoredLinear:
    format, block = _format(source, arguments), _block(source, arguments)
    if layout == "pack-quantized" and format in ("i4", "i8"):
        return _packed_integers(source, arguments, block)
    if layout in _UNPACKED and format != "e2m1":
        return _unpacked(source, arguments, block, layout == "mxfp8-quantized")
    if layout not in ("nvfp4-pack-quantized", "mxfp4-pack-quantized") or format != "e2m1":
        raise source.refusal(f"{format} codes in the layout '{layout}'")
    codes = source.take("weight_packed", [torch.uint8], [None, None])
    shape, is_mx = (len(codes), 2 * codes.shape[1]), layout.startswith("mx")
    scales = source.take_scales("weight_scale", _BYTES if is_mx else E4M3, shape, block)
    if is_mx:
        return stored.matrix(format, block, codes, scales)
    tensor_scale = source.take_number("weight_global_scale")
    return stored.matrix(format, block, codes, scales, tensor_scale, tensor_scale="divides")


def _activations(source: Source, arguments: Json | None, layout: str) -> Activations:
    """The library computes in the model's dtype, unless it meets a scale in f32."""
    if not arguments:
        return stored.NOT_QUANTIZED
    format, block = _format(source, arguments), _block(source, arguments)
    describe = functools.partial(stored.describe, format, block)
    is_symmetric = arguments.get("symmetric", True)
    zero_point = {} if is_symmetric else {"zero_point": "before_rounding"}
    if layout.startswith("mx"):
        return Activations(describe(scale_format="e8m0", rule="mx_even", even_format="e2m1"))
    if arguments.get("dynamic") == "local":
        rule = {"scale_max": 448, "zero_scale": 0.125, "in_source": "scale"}
        descriptor = describe(scale_format="e4m3", tensor_scale="divides", **rule)
        return Activations(descriptor, source.take_number("input_global_scale"))
    if arguments.get("dynamic"):
        zero_scale = torch.finfo(source.dtype).eps
        return Activations(describe(in_source="all", zero_scale=zero_scale, **zero_point))
    if block != (0, 0):
        raise source.refusal("static scales for parts of its input")
    scale = source.take("input_scale", FLOATS, [1])
    numbers = (
        [scale] if is_symmetric else [scale, source.take("input_zero_point", [torch.int8], [1])]
    )
    steps = "all" if scale.dtype == source.dtype else "none"
    given = torch.cat([number.float() for number in numbers])
    return Activations(describe(rule="given", in_source=steps, **zero_point), given)


def _drop_zeros(source: Source, suffix: str, arguments: Json | None, shape: list[int]) -> None:
    """Older versions of the library store zero points for symmetric codes too."""
    is_spare = source.has(suffix) and arguments and arguments.get("symmetric", True)
    if is_spare and source.take(suffix, (torch.int8, *E4M3, *FLOATS), shape).float().any():
        raise InvalidArgumentError(f"'{source.name}.{suffix}' is not 0, but is symmetric")


def _own_descriptors(settings: Json) -> Json:
    own = settings.get(OWN_KEY) or {"version": OWN_VERSION, "groups": {}}
    if own["version"] > OWN_VERSION:
        raise UnsupportedError(
            f"{OWN_KEY} has version {own['version']}, but this qopt reads up to {OWN_VERSION}"
        )
    return {key: _descriptors.canonical(text) for key, text in own["groups"].items()}


def adapter(settings: Json) -> Adapter:
    if settings.get("transform_config"):
        raise UnsupportedError("the checkpoint has a transform_config, and qopt lacks rotations")
    if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise UnsupportedError(
            "the checkpoint has a sparsity_config, and qopt lacks sparse layouts"
        )
    groups, own = settings.get("config_groups") or {}, _own_descriptors(settings)

    def read(source: Source) -> StoredLinear:
        key = _group_of(source.name, groups)
        group = groups[key]
        layout, inputs = group.get("format") or settings["format"], group.get("input_activations")
        linear = read_weight(source, layout, group["weights"])
        _drop_zeros(source, "weight_zero_point", group["weights"], [*linear.parts[1].shape])
        _drop_zeros(source, "input_zero_point", inputs, [1])

        def activations() -> Activations:
            if group.get("output_activations"):
                raise source.refusal("quantized outputs")
            return Activations(own[key]) if key in own else _activations(source, inputs, layout)

        linear.activations = activations
        return linear

    def check_cache() -> bool:
        if not (scheme := settings.get("kv_cache_scheme")):
            return False
        kind = scheme["num_bits"], scheme["type"], scheme.get("strategy") or "tensor"
        if kind != (8, "float", "tensor") or scheme.get("dynamic"):
            raise UnsupportedError("qopt supports only a kv_cache_scheme of FP8 with one scale")
        return True

    return Adapter(("weight_scale", "weight_packed"), read, check_cache)

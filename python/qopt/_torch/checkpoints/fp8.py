"""Reads the method `fp8`, as DeepSeek and Qwen publish it, and NVIDIA's ModelOpt."""

import torch

from qopt._errors import UnsupportedError
from qopt._torch.checkpoints import stored
from qopt._torch.checkpoints.stored import (
    E4M3,
    FLOATS,
    Activations,
    Adapter,
    Json,
    Source,
    StoredLinear,
)

_SCALE_NAMES = "weight_scale_inv", "weight_scale"
_SMALLEST_AMAX = 1e-4


def _static(source: Source) -> Activations:
    descriptor = stored.describe("e4m3", (0, 0), rule="given", apply="reciprocal")
    return Activations(descriptor, source.take_number("input_scale"))


def _dynamic(columns: int, is_power_of_two: bool) -> Activations:
    rule = {"rule": "ceil_log2", "divisor": 448, "scale_format": "e8m0"} if is_power_of_two else {}
    return Activations(stored.describe("e4m3", (1, columns), amax_min=_SMALLEST_AMAX, **rule))


def adapter(settings: Json) -> Adapter:
    scheme, scale_format = settings.get("activation_scheme", "dynamic"), settings.get("scale_fmt")
    known = {"fmt": ("e4m3",), "activation_scheme": ("dynamic", "static")}
    for key, values in (known | {"scale_fmt": ("ue8m0", "float")}).items():
        if settings.get(key) not in (None, *values):
            raise UnsupportedError(f"qopt does not support fp8 with the {key} '{settings[key]}'")
    rows, columns = settings.get("weight_block_size") or (0, 0)

    def read(source: Source) -> StoredLinear:
        codes = source.take("weight", E4M3, [None, None])
        dtypes = *FLOATS, torch.uint8, torch.float8_e8m0fnu
        # Despite its name, the first multiplies too.
        suffix = next(filter(source.has, _SCALE_NAMES))
        scales = source.take_scales(suffix, dtypes, codes.shape, (rows, columns))
        linear = stored.matrix("e4m3", (rows, columns), codes, scales)
        linear.activations = lambda: (
            _static(source) if scheme == "static" else _dynamic(columns, scale_format == "ue8m0")
        )
        return linear

    return Adapter(_SCALE_NAMES, read, lambda: settings.get("kv_cache_scheme") == "static")


def _modelopt_nvfp4(source: Source, size: int) -> StoredLinear:
    codes, block = source.take("weight", [torch.uint8], [None, None]), (1, size)
    scales = source.take_scales("weight_scale", E4M3, (len(codes), 2 * codes.shape[1]), block)
    tensor_scale = source.take_number("weight_scale_2")
    linear = stored.matrix("e2m1", block, codes, scales, tensor_scale, tensor_scale="multiplies")
    limits = {"scale_format": "e4m3", "scale_min": 2.0**-9, "scale_max": 448}
    descriptor = stored.describe("e2m1", block, tensor_scale="multiplies", **limits)
    linear.activations = lambda: Activations(descriptor, source.take_number("input_scale"))
    return linear


def modelopt_adapter(settings: Json) -> Adapter:
    algorithm = settings.get("quant_algo")
    if algorithm not in ("FP8", "NVFP4"):
        raise UnsupportedError(f"qopt reads ModelOpt's FP8 and NVFP4, but not '{algorithm}'")
    read_fp8 = adapter({"activation_scheme": "static"}).read

    def read(source: Source) -> StoredLinear:
        if algorithm == "FP8":
            return read_fp8(source)
        return _modelopt_nvfp4(source, settings.get("group_size") or 16)

    def check_cache() -> bool:
        scheme = settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")
        if isinstance(scheme, dict) and (scheme["num_bits"], scheme["type"]) == (8, "float"):
            return True
        if scheme and scheme != "FP8":
            raise UnsupportedError(f"qopt supports only an FP8 cache, not {scheme}")
        return bool(scheme)

    return Adapter(("weight_scale",), read, check_cache, has_unit_cache_scales=True)

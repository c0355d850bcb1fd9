"""Takes the quantized layers out of a checkpoint's tensors, with the adapter of its format."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from qopt._errors import Error, InvalidArgumentError, UnsupportedError
from qopt._torch import progress
from qopt._torch.checkpoints import (
    compressed_tensors,
    experts,
    fp8,
    gptq,
    kept,
    own,
    stored,
    torchao,
)
from qopt._torch.checkpoints.files import Files
from qopt._torch.checkpoints.stored import Activations, Adapter, Json, Source, StoredLinear
from qopt._torch.experts.projection import QuantizedProjection

_ONLY_EXPERTS = dataclasses.replace(own.ADAPTER, markers=())
_ADAPTERS: dict[str, Callable[[Json], Adapter]] = {
    "awq": gptq.awq_adapter,
    "compressed-tensors": compressed_tensors.adapter,
    "fp8": fp8.adapter,
    "gptq": gptq.adapter,
    "modelopt": fp8.modelopt_adapter,
    "mxfp4": lambda _: _ONLY_EXPERTS,
}
_INPUT_SCALES = re.compile(
    r".*\.(input_(scale|global_scale|zero_point)|_weight_act_\w*(scale|point))"
)
_CACHE_SCALE = re.compile(r"(.*?)(?:\.[kv]_proj)?\.([kv])_scale")
_HINT = 'activations="none" loads the weights without it'


@dataclasses.dataclass
class Quantized:
    linears: dict[str, tuple[StoredLinear, Activations]]
    projections: dict[str, QuantizedProjection]
    """By the name of the experts' wide weight. Those stored matrix by matrix are still linears."""
    cache_scales: dict[str, dict[str, Tensor]]
    """By attention layer, under "k" and "v"."""
    has_unit_cache_scales: bool


def settings_of(files: Files, config: Json) -> Json | None:
    """The quantization_config. Older exports of ModelOpt and GPTQ keep it in a file of its own."""
    if settings := config.get("quantization_config"):
        if not isinstance(settings, dict):
            raise InvalidArgumentError("the quantization_config in config.json is not an object")
        key = compressed_tensors.OWN_KEY
        return settings | {key: config.get(key)}
    if modelopt := files.read_json("hf_quant_config.json"):
        return {**modelopt.get("quantization", {}), "quant_method": "modelopt"}
    separate = files.read_json("quantize_config.json")
    return separate and {"quant_method": "gptq"} | separate


@contextlib.contextmanager
def _reading_settings() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except KeyError as error:
        raise InvalidArgumentError(f"the quantization_config lacks {error}") from error
    except (TypeError, ValueError, AttributeError, re.error) as error:
        raise InvalidArgumentError(f"the quantization_config is malformed: {error}") from error


def choose_adapter(settings: Json | None, metadata: Mapping[str, str]) -> Adapter:
    if settings is None:
        return own.ADAPTER
    with _reading_settings():
        method = str(settings["quant_method"]).lower()
        if method == "torchao":
            return torchao.adapter(metadata)
        if method not in _ADAPTERS:
            known = ", ".join([*_ADAPTERS, "torchao"])
            raise UnsupportedError(f"the quant_method is '{method}', but qopt reads {known}")
        return _ADAPTERS[method](settings)


@contextlib.contextmanager
def _with_hint() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{error}; {_HINT}") from None


def _take_cache_scales(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    scales: dict[str, dict[str, Tensor]] = {}
    for match in filter(None, map(_CACHE_SCALE.fullmatch, list(tensors))):
        layer, _, suffix = match[0].rpartition(".")
        scale = Source(layer, tensors, torch.float32).take(suffix, stored.FLOATS, [1])
        scales.setdefault(match[1], {})[match[2]] = scale
    return scales


def take_quantized(
    adapter: Adapter,
    tensors: dict[str, Tensor],
    dtype: torch.dtype,
    override: Activations | None,
    entry: kept.Entry,
) -> Quantized:
    """What is left in `tensors` is for transformers to load."""
    projections = {}
    if adapter is _ONLY_EXPERTS:
        projections = experts.take_mxfp4(tensors, dtype, override or stored.NOT_QUANTIZED)
    elif adapter is own.ADAPTER:
        projections = experts.take_own(tensors, dtype, override)
    marked = (key.rpartition(".") for key in tensors)
    names = sorted({name for name, _, suffix in marked if suffix in adapter.markers})
    linears = {}
    with _reading_settings():
        for name in progress.each(names, "loading"):
            linear = adapter.read(Source(name, tensors, dtype, entry))
            with _with_hint():
                linears[name] = linear, override or linear.activations()
        if override:
            for key in filter(_INPUT_SCALES.fullmatch, list(tensors)):
                del tensors[key]
            _take_cache_scales(tensors)
            return Quantized(linears, projections, {}, False)
        with _with_hint():
            rounds_cache = adapter.check_cache()
    cache_scales = _take_cache_scales(tensors) if rounds_cache or adapter is own.ADAPTER else {}
    if rounds_cache and not cache_scales and not adapter.has_unit_cache_scales:
        raise InvalidArgumentError("the checkpoint has an FP8 cache, but no k_scale and v_scale")
    return Quantized(
        linears, projections, cache_scales, rounds_cache and adapter.has_unit_cache_scales
    )

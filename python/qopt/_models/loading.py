"""Builds a transformers model around a checkpoint's codes.

transformers loads a stand-in for each quantized weight, which has its shape and no memory. It thus
renames, ties and checks weights as it always does, and the stand-ins show where each one went.
"""

import os
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from qopt._errors import FileError, InvalidArgumentError, UnsupportedError
from qopt._models import reading
from qopt._models.forward import CompiledForward
from qopt._program import Options
from qopt._torch import conversion, private, record
from qopt._torch.calibration.jobs import Job
from qopt._torch.calibration.request import Request
from qopt._torch.checkpoints import compressed_tensors, experts, kept, layers, own, stored
from qopt._torch.checkpoints.files import Files
from qopt._torch.checkpoints.stored import Activations, StoredLinear
from qopt._torch.experts import layer as mixtures
from qopt._torch.quantized import WIDE_DTYPES, QuantizedTensor
from qopt._torch.quantizers import IntQuantizer
from qopt._torch.selection import is_conv1d

_OPTIONS = "strict", "cpu", "disable"
_OVERRIDES = {"none": stored.NOT_QUANTIZED, "int8": Activations(IntQuantizer().to_text())}
_ROUTERS = "gate", "router", "shared_expert_gate"


# ---- The architecture ----


def _config(files: Files, keywords: dict[str, Any]) -> Any:
    """Takes from `keywords` those that are settings of the configuration."""
    trust = {key: keywords[key] for key in ("trust_remote_code",) if key in keywords}
    try:
        config = keywords.pop("config", None) or transformers.AutoConfig.from_pretrained(
            files.name, **files.hub_keywords, **trust
        )
    except ValueError as error:
        raise UnsupportedError(f"transformers cannot build '{files.name}': {error}") from error
    for name in ("quantization_config", compressed_tensors.OWN_KEY):
        vars(config).pop(name, None)
    for name in [name for name in keywords if name in vars(config) and name != "dtype"]:
        setattr(config, name, keywords.pop(name))
    if config.is_encoder_decoder:
        raise UnsupportedError(f"'{files.name}' is an encoder with a decoder, which qopt lacks")
    return config


def _model_class(config: Any) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    is_causal = any(name.endswith("CausalLM") for name in config.architectures or ())
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel


def _dtype(config: Any, keywords: dict[str, Any], tensors: Mapping[str, Tensor]) -> torch.dtype:
    asked = keywords.pop("dtype", None) or keywords.pop("torch_dtype", None)
    found = (tensor.dtype for tensor in tensors.values() if tensor.dtype in WIDE_DTYPES)
    dtype = (asked != "auto" and asked) or config.dtype or next(found, torch.float32)
    dtype = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype
    if dtype not in WIDE_DTYPES:
        raise InvalidArgumentError(f"dtype is float32, bfloat16 or float16, not {dtype}")
    return dtype


def _check_loaded(name: str, info: Mapping[str, Any], allows_extra: bool) -> None:
    def listed(keys: Any) -> str:
        first, *rest = sorted(keys)
        return f"'{first}'" + (f" and {len(rest)} more" if rest else "")

    if info["missing_keys"]:
        raise InvalidArgumentError(f"'{name}' lacks {listed(info['missing_keys'])}")
    for key, theirs, ours in sorted(info["mismatched_keys"]):
        raise InvalidArgumentError(
            f"'{name}' has '{key}' in shape {list(theirs)}, but its config.json says {list(ours)}"
        )
    if info["unexpected_keys"] and not allows_extra:
        raise InvalidArgumentError(
            f"'{name}' has {listed(info['unexpected_keys'])}, for which its model has no place"
        )


# ---- Quantized layers ----


def _install(layer: Any, name: str, linear: StoredLinear, activations: Activations) -> None:
    weight = QuantizedTensor.from_parts(
        linear.parts, linear.descriptor, linear.shape, layer.weight.dtype
    )
    given = None if activations.given is None else activations.given.reshape(-1)
    more = weight.zero_points, weight.tensor_scale, given, linear.input_order
    needs_more = any(part is not None for part in more)
    is_embedding = isinstance(layer, nn.Embedding) and layer.max_norm is None
    if not (type(layer) is nn.Linear or is_conv1d(layer) or (is_embedding and not needs_more)):
        raise UnsupportedError(f"'{name}' is a {type(layer).__name__}, which cannot take its codes")
    if is_conv1d(layer):
        vars(layer).update(in_features=layer.nx, out_features=layer.nf)
    conversion.replace_weight(layer, weight, (linear.descriptor, activations.descriptor))
    if needs_more:
        layer.__class__ = layers.PublishedLinear
        for key, part in zip(record.PUBLISHED_KEYS, more, strict=True):
            layer.register_buffer(key, part)


def _empty_model(config: Any) -> Any:
    with torch.device("meta"):
        model_class = _model_class(config)
        return getattr(model_class, "from_config", model_class)(config)


def _stand_ins(quantized: reading.Quantized, empty: Any, dtype: torch.dtype) -> dict[str, Tensor]:
    """By the name of the wide weight. A Conv1D and some experts hold the transpose of a matrix."""
    transposed = {name for name, layer in empty.named_modules() if is_conv1d(layer)}
    shapes: dict[str, Any] = {
        f"{name}.weight": linear.shape[:: -1 if name in transposed else 1]
        for name, (linear, _) in quantized.linears.items()
    }
    transposes = any(map(mixtures.is_transposed, mixtures.wide_experts(empty).values()))
    for name, projection in quantized.projections.items():
        count, *sizes = projection.stack().shape
        shapes[name] = count, *sizes[:: -1 if transposes else 1]
    return {name: torch.zeros((), dtype=dtype).expand(shape) for name, shape in shapes.items()}


def _install_experts(
    model: nn.Module, quantized: reading.Quantized, places: Mapping[int, str]
) -> set[str]:
    """Gives the names of the stand-ins that it has replaced."""
    replaced: set[str] = set()
    for name, layer in mixtures.wide_experts(model).items():
        weights = mixtures.wide_weights(layer)
        sources = {
            key: places[it.data_ptr()] for key, it in weights.items() if it.data_ptr() in places
        }
        if sources and len(sources) < len(weights):
            raise UnsupportedError(f"only one projection of '{name}' is quantized")
        if sources:
            mixtures.install(
                model, name, {k: quantized.projections[it] for k, it in sources.items()}
            )
            replaced.update(sources.values())
    return replaced


def _install_all(model: nn.Module, quantized: reading.Quantized, places: Mapping[int, str]) -> None:
    """`places` has the name in the checkpoint for the address of each stand-in."""
    left = set(places.values()) - _install_experts(model, quantized, places)
    for name, layer in model.named_modules():
        weight = private.parameters_of(layer).get("weight")
        if weight is not None and (source := places.get(weight.data_ptr())):
            _install(layer, name, *quantized.linears[source.removesuffix(".weight")])
            left.discard(source)
    for name in sorted(left):
        raise UnsupportedError(
            f"transformers rearranges '{name}' on loading, so its codes are lost"
        )


def _round_caches(model: nn.Module, quantized: reading.Quantized) -> None:
    modules, scales = dict(model.named_modules()), quantized.cache_scales
    for name in scales.keys() - modules.keys():
        raise InvalidArgumentError(
            f"the checkpoint has cache scales for '{name}', but no such layer"
        )
    unit = {"k": torch.ones(1), "v": torch.ones(1)} if quantized.has_unit_cache_scales else {}
    for name, layer in modules.items():
        if name in scales or ((scales or unit) and hasattr(layer, "k_proj")):
            found = unit | scales.get(name, {})
            for kind in {"k", "v"} - found.keys():
                raise InvalidArgumentError(f"the checkpoint lacks '{name}.{kind}_scale'")
            layers.round_cache(layer, found["k"].clone(), found["v"].clone())


def _quantize(model: Any, request: Request, entry: kept.Entry) -> None:
    """The output layer and the embedding get 8 bits, and routers stay wide."""
    bytes_rule = IntQuantizer().to_text()
    descriptors = bytes_rule, bytes_rule if request.descriptors[1] else ""
    ends = {"output": model.get_output_embeddings(), "input": model.get_input_embeddings()}
    jobs: dict[int, Job] = {}
    for name, layer in ends.items():
        if isinstance(layer, nn.Linear | nn.Embedding):
            jobs.setdefault(id(layer.weight), Job(name, [], descriptors)).layers.append(layer)
    for job in jobs.values():
        conversion.round_plainly(job, entry)

    def is_wanted(_: nn.Module, name: str) -> bool:
        return name.split(".")[-1] not in _ROUTERS

    conversion.quantize_layers(model, is_wanted, request, entry).report("from_pretrained")


# ---- Loading ----


def _check_arguments(quantize: Any, activations: Any, keywords: Mapping[str, Any]) -> None:
    if quantize not in (None, *record.FORMATS):
        raise InvalidArgumentError(
            f"quantize is one of {', '.join(record.FORMATS)}, not {quantize!r}"
        )
    if activations not in (None, *_OVERRIDES):
        raise InvalidArgumentError(f"activations is 'none' or 'int8', not {activations!r}")
    if keywords.get("device_map") not in (None, "auto", "cpu", torch.device("cpu")):
        raise UnsupportedError("from_pretrained runs models on the CPU, so device_map cannot apply")
    for name in ("quantization_config", "ignore_mismatched_sizes", "state_dict"):
        if keywords.get(name):
            raise UnsupportedError(f"qopt.from_pretrained does not take {name}")


def _request(
    quantize: str | None, override: Activations | None, keywords: dict[str, Any]
) -> Request | None:
    """Takes the keywords of calibration."""
    given = {name: keywords.pop(name, None) for name in ("calibration", "bits_per_weight")}
    if not quantize:
        for name in (name for name, value in given.items() if value is not None):
            raise InvalidArgumentError(f"{name} needs quantize too")
        return None
    request = Request(quantize, None, **given)
    if override:
        request.descriptors = request.descriptors[0], override.descriptor
    return request


def _drop_records(tensors: dict[str, Tensor]) -> None:
    """In qopt's own format, a layer that is tied to another has a format record and no codes."""
    for key, tensor in list(tensors.items()):
        if key.endswith(".weight") and tensor.dtype == torch.uint8 and tensor.dim() == 1:
            del tensors[key]


@torch.inference_mode(False)
@torch.no_grad()
def load(
    name: str | os.PathLike[str],
    quantize: str | None,
    activations: str | None,
    keywords: dict[str, Any],
) -> Any:
    """See qopt.from_pretrained."""
    _check_arguments(quantize, activations, keywords)
    options = Options.parse({key: keywords.pop(key) for key in _OPTIONS if key in keywords})
    override = _OVERRIDES[activations] if activations else None
    request = _request(quantize, override, keywords)
    keywords.pop("device_map", None)
    files = Files(name, keywords)
    if (described := files.read_json("config.json")) is None:
        raise FileError(f"'{files.name}' has no config.json")
    settings = reading.settings_of(files, described)
    shards = [*map(kept.file_identity, files.shards())]
    tensors, metadata = files.map_tensors()
    adapter = reading.choose_adapter(settings, metadata)
    if not tensors and (settings or not files.find("pytorch_model.bin")):
        raise FileError(f"'{files.name}' has no model.safetensors, and no index of shards")
    config = _config(files, keywords)
    dtype = _dtype(config, keywords, tensors)

    entry = kept.Entry([shards, settings, str(dtype)] if shards else None)
    quantized = reading.take_quantized(adapter, tensors, dtype, override, entry)
    has_codes = bool(quantized.linears or quantized.projections)
    if has_codes and quantize:
        raise InvalidArgumentError(f"'{files.name}' is quantized already, so quantize cannot apply")
    if not has_codes and not quantize and activations == "int8":
        raise InvalidArgumentError(f"'{files.name}' is wide, so activations needs quantize too")
    if adapter is own.ADAPTER:
        _drop_records(tensors)
    for key, tensor in tensors.items():
        if key.endswith(".weight") and tensor.dtype not in (*WIDE_DTYPES, torch.float64):
            raise InvalidArgumentError(f"'{key}' holds codes in {tensor.dtype}, but has no scales")
    stand_ins = {}
    if has_codes:
        if mixtures.wide_experts(empty := _empty_model(config)):
            quantized.projections |= experts.stack_linears(quantized.linears, dtype, entry)
        stand_ins = _stand_ins(quantized, empty, dtype)
    for key, stand_in in stand_ins.items():
        if tensors.setdefault(key, stand_in) is not stand_in:
            layer_name = key.removesuffix(".weight")
            raise InvalidArgumentError(f"'{layer_name}' has both codes and a wide weight")

    if "generation_config" not in keywords and files.find("generation_config.json"):
        generation = transformers.GenerationConfig.from_pretrained(files.name, **files.hub_keywords)
        keywords["generation_config"] = generation
    model, info = _model_class(config).from_pretrained(
        None if tensors else files.name,
        **keywords
        | {"config": config, "state_dict": tensors or None, "dtype": dtype}
        | {"output_loading_info": True, "ignore_mismatched_sizes": True},
    )
    # A wide encoder's checkpoint often has the heads that it was trained with.
    _check_loaded(files.name, info, allows_extra=not (settings or model.can_generate()))
    model.name_or_path = model.config.name_or_path = files.name

    _install_all(model, quantized, {it.data_ptr(): key for key, it in stand_ins.items()})
    _round_caches(model, quantized)
    if request:
        _quantize(model, request, entry)
    if has_codes:
        conversion.take_over_saving(model)
    model.requires_grad_(False)
    model.forward = CompiledForward(model, options, entry)
    return model

"""`save_pretrained` for quantized models, in compressed-tensors' format where that can say it."""

import collections
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qopt import _descriptors
from qopt._errors import FileError, UnsupportedError
from qopt._torch import record
from qopt._torch.checkpoints import compressed_tensors, experts, layers, stored
from qopt._torch.checkpoints.stored import Json, Source
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.inference import QuantizedLayer, QuantizedLinear

_KINDS = {name: kind for kind, name in compressed_tensors.CODE_FORMATS.items()}
_NVFP4_RANGE = 6 * 448
_MICROSCALED = {
    ("e4m3", "e8m0", "1x32"): "mxfp8-quantized",
    ("e2m1", "e8m0", "1x32"): "mxfp4-pack-quantized",
    ("e2m1", "e4m3", "1x16"): "nvfp4-pack-quantized",
}
_FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}


def _microscaled(fields: Json) -> str | None:
    return _MICROSCALED.get((fields["format"], fields.get("scale_format", ""), fields["block"]))


def _arguments(fields: Json, row_strategy: str) -> dict[str, Any]:
    """The library's QuantizationArgs for a descriptor."""
    has_plain_scales = fields.get("scale_format", "f32") in ("f32", "bf16", "f16")
    is_plain = has_plain_scales and fields["format"] in ("e4m3", "i8", "i4")
    if not is_plain and not _microscaled(fields):
        raise UnsupportedError(f"{fields['format']} codes in blocks of {fields['block']}")
    bits, kind = _KINDS[fields["format"]]
    arguments = {"num_bits": bits, "type": kind, "symmetric": "zero_point" not in fields}
    match [int(size) for size in fields["block"].split("x")], fields.get("scale_format"):
        case [0, 0], _:
            return arguments | {"strategy": "tensor"}
        case [1, 0], _:
            return arguments | {"strategy": row_strategy}
        case [1, size], "e4m3":
            return arguments | {"strategy": "tensor_group", "group_size": size}
        case [1, size], "e8m0":
            return arguments | {
                "strategy": "group",
                "group_size": size,
                "scale_dtype": "torch.uint8",
            }
        case [1, size], _:
            return arguments | {"strategy": "group", "group_size": size}
        case [rows, columns], _ if rows and columns:
            return arguments | {"strategy": "block", "block_structure": [rows, columns]}
    raise UnsupportedError(f"blocks of {fields['block']}")


def _scheme(layer: QuantizedLinear) -> dict[str, Any]:
    """Raises UnsupportedError with what the format lacks."""
    if layer._is_transposed:
        raise UnsupportedError("Conv1D layers")
    if getattr(layer, "input_order", None) is not None:
        raise UnsupportedError("reordered columns")
    fields = _descriptors.read(layer._descriptors[0])
    weights, inputs = _arguments(fields, "channel") | {"dynamic": False}, None
    if layer.in_features % weights.get("group_size", 8 // weights["num_bits"]):
        raise UnsupportedError("a short last group")
    layout = _microscaled(fields) or "float-quantized"
    if weights["type"] == "int":
        is_w8a8 = weights["num_bits"] == 8 and weights["symmetric"] and layer._descriptors[1]
        layout = "int-quantized" if is_w8a8 else "pack-quantized"
    if layer._descriptors[1]:
        fields = _descriptors.read(layer._descriptors[1])
        if fields.get("rule") == "two_level":
            raise UnsupportedError("NVFP4 inputs with a dynamic tensor scale")
        if fields.get("scale_format") == "e8m0" and not layout.startswith("mx"):
            fields = {**fields, "scale_format": "f32"}
        dynamic = "local" if "tensor_scale" in fields else "rule" in fields
        inputs = _arguments(fields, "token") | {"dynamic": dynamic}
    return {"format": layout, "weights": weights, "input_activations": inputs}


def _as_words(packed: Tensor) -> Tensor:
    return nn.functional.pad(packed, (0, -packed.shape[1] % 4)).contiguous().view(torch.int32)


def _global_scale(descriptor: str, tensor_scale: Tensor) -> Tensor:
    """The library divides by it."""
    divides = _descriptors.read(descriptor)["tensor_scale"] == "divides"
    return (tensor_scale if divides else 1 / tensor_scale).reshape(1).clone()


def _weight_tensors(layer: QuantizedLinear, scheme: Json) -> dict[str, Tensor]:
    weight, bits = layer._weight(), scheme["weights"]["num_bits"]
    scales: Any = weight.scales
    scales = scales.view(torch.uint8) if scales.dtype == torch.float8_e8m0fnu else scales
    is_single = scheme["weights"]["strategy"] == "tensor"
    tensors = {"weight_scale": scales.reshape(1) if is_single else scales}
    if "pack" not in scheme["format"]:
        return tensors | {"weight": weight.data}
    if scheme["format"] == "pack-quantized":
        packed = stored.flip_signs(weight.data.view(torch.uint8), bits)
        tensors |= {"weight_packed": _as_words(packed), "weight_shape": torch.tensor(weight.shape)}
        if weight.zero_points is not None:
            zeros = weight.zero_points.T.view(torch.uint8) + (1 << bits - 1)
            if bits == 4:
                zeros = stored.join_nibbles(nn.functional.pad(zeros, (0, zeros.shape[1] % 2)))
            tensors["weight_zero_point"] = _as_words(zeros).T
        return tensors
    if weight.amax is not None:
        amax = torch.where(weight.amax > 0, weight.amax, _NVFP4_RANGE)
        tensors["weight_global_scale"] = (_NVFP4_RANGE / amax).reshape(1)
    elif weight.tensor_scale is not None:
        tensors["weight_global_scale"] = _global_scale(weight.descriptor, weight.tensor_scale)
    elif scheme["format"].startswith("nv"):
        tensors["weight_global_scale"] = torch.ones(1)
    return tensors | {"weight_packed": weight.data}


def _input_tensors(layer: QuantizedLinear) -> dict[str, Tensor]:
    if (given := getattr(layer, "input_given", None)) is None:
        return {}
    fields = _descriptors.read(layer._descriptors[1])
    if "tensor_scale" in fields:
        return {"input_global_scale": _global_scale(layer._descriptors[1], given)}
    scale = given[:1].to(layer._dtype if "in_source" in fields else torch.float32, copy=True)
    zero_point = {"input_zero_point": given[1:].to(torch.int8)} if len(given) > 1 else {}
    return {"input_scale": scale} | zero_point


def _expert_linears(model: Any) -> dict[str, QuantizedLinear]:
    """Each matrix of each expert, under the name that the model's own checkpoints give it."""
    linears: dict[str, QuantizedLinear] = {}
    for name, layer in model.named_modules():
        if isinstance(layer, QuantizedProjection):
            owner, _, key = name.rpartition(".")
            names = experts.published_names(model.config.get_text_config().model_type)
            if key not in names:
                raise UnsupportedError("stacked experts")
            linears |= experts.as_linears(owner, layer, names[key])
    return linears


def _convert(model: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """Rewrites `state`, unless it raises UnsupportedError. Gives what config.json gains."""
    quantized = {n: it for n, it in model.named_modules() if isinstance(it, QuantizedLayer)}
    linears = {name: it for name, it in quantized.items() if isinstance(it, QuantizedLinear)}
    embeddings = {name: it for name, it in quantized.items() if isinstance(it, nn.Embedding)}
    linears |= _expert_linears(model)
    members = collections.defaultdict(list)
    for name, linear in linears.items():
        members[linear._descriptors, json.dumps(_scheme(linear))].append(name)

    for name in quantized:
        for key in (*record.CODE_KEYS, *record.PUBLISHED_KEYS, "weight"):
            state.pop(f"{name}.{key}", None)
    # Servers want a wide embedding, and rows are looked up wide anyway.
    state |= {f"{name}.weight": it._values(it._dtype) for name, it in embeddings.items()}
    groups, own = {}, {}
    by_size = sorted(members.items(), key=lambda item: -len(item[1]))
    for i, (((_, inputs), text), names) in enumerate(by_size):
        scheme = json.loads(text)
        groups[f"group_{i}"] = scheme | {"targets": names if i else ["Linear"]}
        if inputs and not _input_tensors(linears[names[0]]):
            own[f"group_{i}"] = inputs
        for name in names:
            tensors = _weight_tensors(linears[name], scheme) | _input_tensors(linears[name])
            state |= {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}

    layouts = {group["format"] for group in groups.values()}
    settings = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layouts.pop() if len(layouts) == 1 else "mixed-precision",
        "config_groups": groups,
        "ignore": [name for name, it in model.named_modules() if isinstance(it, nn.Linear)],
        "kv_cache_scheme": _FP8_CACHE if any(map(layers.rounds_cache, model.modules())) else None,
    }
    config: dict[str, Any] = {"quantization_config": settings}
    config[compressed_tensors.OWN_KEY] = {"version": compressed_tensors.OWN_VERSION, "groups": own}
    return config | ({"tie_word_embeddings": False} if embeddings else {})


def _replace_files(source: Path, folder: Path) -> None:
    """Renaming leaves the old weights whole for any model that still maps them."""
    written = {path.name for path in source.iterdir()}
    for name in sorted(written, key=lambda name: name == "config.json"):
        os.replace(source / name, folder / name)
    for pattern in (
        "model.safetensors",
        "model.safetensors.index.json",
        "model-*-of-*.safetensors",
    ):
        for path in folder.glob(pattern):
            if path.name not in written and any(name.startswith("model") for name in written):
                path.unlink()


def save_pretrained(model: Any, save_directory: str | os.PathLike[str], **keywords: Any) -> None:
    """Takes the place of transformers' method. Pickles name this function."""
    state = dict(keywords.pop("state_dict", None) or model.state_dict())
    try:
        additions = _convert(model, state)
    except UnsupportedError as lack:
        warnings.warn(
            f"compressed-tensors' format has no {lack}, so the checkpoint is in qopt's own. "
            "qopt.from_pretrained opens it, but transformers and vLLM do not",
            stacklevel=2,
        )
        additions = {}
        if any(isinstance(layer, QuantizedProjection) for layer in model.modules()):
            keywords["save_original_format"] = False  # It would take their codes for wide weights.
    pushes, folder = keywords.pop("push_to_hub", False), Path(save_directory)
    if pushes:
        raise UnsupportedError("save a quantized model to a folder, and then upload that folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as draft:
            type(model).save_pretrained(model, draft, state_dict=state, **keywords)
            if (path := Path(draft, "config.json")).exists():  # Only the main process writes.
                config = json.loads(path.read_text(encoding="utf-8")) | additions
                path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
            _replace_files(Path(draft), folder)
    except OSError as error:
        raise FileError(f"cannot save to '{folder}': {error}") from error


def read_back(model: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Turns what `save_pretrained` wrote for `model` into the keys of its state_dict."""
    for name, layer in model.named_modules():
        source = Source(prefix + name, state, torch.float32)
        if not isinstance(layer, QuantizedLinear) or not source.has("weight_scale"):
            continue
        scheme, ours = _scheme(layer), layer._codes()
        parts = compressed_tensors.read_weight(source, scheme["format"], scheme["weights"]).parts
        if "weight_amax" in ours:
            parts[2] = _NVFP4_RANGE / parts[2]
        if "weight_tensor_scale" in ours:
            parts[2] = _global_scale(layer._descriptors[0], parts[2]).reshape(())
        state |= {f"{source.name}.{key}": part for key, part in zip(ours, parts, strict=False)}

"""Writes a Llama with random weights, shard by shard, as llm-compressor would publish it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

_COMMON = {"vocab_size": 128256, "num_key_value_heads": 8, "num_attention_heads": 32}
SHAPES: dict[str, dict[str, Any]] = {
    "Llama-3.2-1B": _COMMON
    | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    | {"tie_word_embeddings": True},
    "Llama-3.1-8B": _COMMON
    | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
_FP8 = {"num_bits": 8, "type": "float"}
_NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
_SCHEMES: dict[str, dict[str, Any]] = {
    "W4A16": {
        "format": "pack-quantized",
        "weights": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128},
    },
    "FP8": {
        "format": "float-quantized",
        "weights": _FP8 | {"strategy": "channel"},
        "input_activations": _FP8 | {"strategy": "token", "dynamic": True},
    },
    "NVFP4": {
        "format": "nvfp4-pack-quantized",
        "weights": _NVFP4,
        "input_activations": _NVFP4 | {"dynamic": "local"},
    },
}


def _random(rows: int, row_bytes: int, dtype: torch.dtype) -> Tensor:
    return torch.empty(rows, row_bytes // 8, dtype=torch.int64).random_(-(2**63), None).view(dtype)


def _wide(rows: int, columns: int) -> Tensor:
    """Of either sign, from 1/128 to 1/32."""
    bits = _random(rows, 2 * columns, torch.int16)
    return bits.bitwise_and_(0x80FF - (1 << 16)).bitwise_or_(0x3C00).view(torch.bfloat16)


def _linear(scheme: str | None, rows: int, columns: int) -> dict[str, Tensor]:
    if scheme == "W4A16":
        return {
            "weight_packed": _random(rows, columns // 2, torch.int32),
            "weight_scale": _wide(rows, columns // 128).abs() / 4,
            "weight_shape": torch.tensor([rows, columns]),
        }
    if scheme == "FP8":
        finite = _random(rows, columns, torch.uint8).bitwise_and_(0x9F).bitwise_or_(0x40)
        scales = _wide(rows, 4)[:, :1].abs() / 8
        return {"weight": finite.view(torch.float8_e4m3fn), "weight_scale": scales}
    if scheme == "NVFP4":
        return {
            "weight_packed": _random(rows, columns // 2, torch.uint8),
            "weight_scale": (_wide(rows, columns // 16).abs() * 8192).to(torch.float8_e4m3fn),
            "weight_global_scale": torch.tensor([16384.0]),
            "input_global_scale": torch.tensor([64.0]),
        }
    return {"weight": _wide(rows, columns)}


def _shards(config: Any, scheme: str | None) -> Iterator[dict[str, Tensor]]:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    shard: dict[str, Tensor] = {}
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            shard[name] = torch.ones(len(weight), dtype=torch.bfloat16)
            continue
        parts = _linear(scheme if "_proj" in name else None, *weight.shape)
        shard |= {name.removesuffix("weight") + key: part for key, part in parts.items()}
        if sum(each.nbytes for each in shard.values()) > 500e6:
            yield shard
            shard = {}
    yield from filter(None, [shard])


def write(folder: Path, shape: str, scheme: str | None) -> None:
    """Without a `scheme` it is in bf16."""
    torch.manual_seed(0)
    settings: Any = SHAPES[shape] | {"max_position_embeddings": 8192, "eos_token_id": None}
    config: Any = transformers.LlamaConfig(**settings, architectures=["LlamaForCausalLM"])
    places: dict[str, str] = {}
    for i, shard in enumerate(_shards(config, scheme)):
        save_file(shard, folder / f"model-{i}.safetensors")
        places |= dict.fromkeys(shard, f"model-{i}.safetensors")
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config.dtype = torch.bfloat16
    if scheme:
        config.quantization_config = {
            "quant_method": "compressed-tensors",
            "config_groups": {"group_0": _SCHEMES[scheme] | {"targets": ["Linear"]}},
            "ignore": ["lm_head"],
        }
    config.save_pretrained(folder)

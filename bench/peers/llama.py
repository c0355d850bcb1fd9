"""llama.cpp on the same Llama or Granite weights, with matrices in Q4_0 by default."""

import ctypes
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.check import check_close
from bench.peers.ggml import IGNORE_LOG, TYPES, InitParameters
from bench.peers.library import load
from bench.spec import THREADS, AbsentError, Prepared, timed

Array = NDArray[np.float32]
SIGNATURES = {
    "ggml_free": "v:p",
    "ggml_new_tensor_3d": "p:pilll",
    "ggml_set_name": "p:ps",
    "ggml_get_data": "p:p",
    "ggml_quantize_chunk": "l:ipplllp",
    "gguf_init_empty": "p:",
    "gguf_free": "v:p",
    "gguf_set_val_str": "v:pss",
    "gguf_set_val_u32": "v:psi",
    "gguf_set_val_f32": "v:psf",
    "gguf_add_tensor": "v:pp",
    "gguf_write_to_file": "b:psb",
}
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
    "block_sparse_moe.router": "ffn_gate_inp",
    **{f"block_sparse_moe.experts.{name}": f"ffn_{name}_exps" for name in ("gate", "up", "down")},
}


def write_model(
    path: Path,
    fields: Mapping[str, float],
    weights: Mapping[str, Any],
    output_type: str,
    layer_type: str = "q4_0",
    architecture: str = "llama",
) -> None:
    """`fields` are GGUF's, without the architecture. `weights` have transformers' names."""
    package = importlib.util.find_spec("llama_cpp")
    if not package or not package.origin:
        raise AbsentError("llama-cpp-python is not installed")
    ggml = load(Path(package.origin).parent / "lib" / "libggml-base.so", SIGNATURES)
    ggml.ggml_init.restype = ctypes.c_void_p
    size = sum(4 * weight.numel() + 1024 for weight in weights.values())
    context, file = ggml.ggml_init(InitParameters(size, None, False)), ggml.gguf_init_empty()
    ggml.gguf_set_val_str(file, b"general.architecture", architecture.encode())
    ggml.gguf_set_val_str(file, b"tokenizer.ggml.model", b"none")
    for key, value in fields.items():
        setter = ggml.gguf_set_val_u32 if isinstance(value, int) else ggml.gguf_set_val_f32
        setter(file, f"{architecture}.{key}".encode(), value)

    half = int(fields["rope.dimension_count"]) // 2
    for name, wide in weights.items():
        weight = wide.float().numpy()
        matrix_type = layer_type if ".layers." in name else output_type
        experts, rows, columns = (1, 1, *weight.shape)[-3:]
        kind = TYPES[matrix_type if rows > 1 and "router" not in name else "f32"]
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbours, not halves.
            weight = weight.reshape(-1, 2, half, columns).swapaxes(1, 2)
        for ours, theirs in NAMES.items():
            name = name.replace(ours, theirs)
        source = np.ascontiguousarray(weight)
        tensor = ggml.ggml_set_name(
            ggml.ggml_new_tensor_3d(context, kind, columns, rows, experts), name.encode()
        )
        ggml.ggml_quantize_chunk(
            kind, source.ctypes.data, ggml.ggml_get_data(tensor), 0, experts * rows, columns, None
        )
        ggml.gguf_add_tensor(file, tensor)
    is_written = ggml.gguf_write_to_file(file, bytes(path), False)
    ggml.gguf_free(file)
    ggml.ggml_free(context)
    if not is_written:
        raise OSError(f"cannot write {path}")


def _fields(config: Any) -> dict[str, float]:
    depth = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    return {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.dimension_count": depth,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
    }


def write_llama(
    path: Path, model: Any, output_type: str = "q4_0", layer_type: str = "q4_0"
) -> None:
    """`output_type` is for the output layer and the embedding."""
    write_model(path, _fields(model.config), model.state_dict(), output_type, layer_type)


def write_granite(path: Path, model: Any) -> None:
    """A GraniteMoE. As in qopt, the output layer has 8 bits and the routers stay wide."""
    config, weights = model.config, model.state_dict()
    fields = _fields(config) | {
        "expert_count": config.num_local_experts,
        "expert_used_count": config.num_experts_per_tok,
        "attention.scale": float(config.attention_multiplier),
        "embedding_scale": float(config.embedding_multiplier),
        "residual_scale": float(config.residual_multiplier),
        "logit_scale": float(config.logits_scaling),
    }
    for name in [name for name in weights if name.endswith("_proj")]:
        prefix, _, last = name.rpartition(".")
        parts = last.split("_")[:-1]
        for part, weight in zip(parts, weights.pop(name).chunk(len(parts), 1), strict=True):
            weights[f"{prefix}.{part}.weight"] = weight
    write_model(path, fields, weights, "q8_0", architecture="granitemoe")


def reader(
    path: Path, length: int, has_all_logits: bool = False
) -> Callable[[Sequence[int], int, int], Any]:
    """What reads `tokens[begin:end]` into a cache of that length, and points at the logits.

    Those are the last token's, or with `has_all_logits` a row for each token.
    """
    import llama_cpp as llama

    llama.llama_log_set(ctypes.cast(IGNORE_LOG, llama.llama_log_callback), ctypes.c_void_p())
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    parameters = llama.llama_context_default_params()
    parameters.n_ctx, parameters.n_threads, parameters.n_threads_batch = length, THREADS, THREADS
    context = model and llama.llama_init_from_model(model, parameters)
    memory = context and llama.llama_get_memory(context)
    if not context or not memory:
        raise RuntimeError("llama.cpp cannot load the model")

    def read(tokens: Sequence[int], begin: int, end: int) -> Any:
        llama.llama_memory_seq_rm(memory, 0, begin, -1)
        new_tokens = (llama.llama_token * (end - begin))(*tokens[begin:end])
        batch = llama.llama_batch_get_one(new_tokens, len(new_tokens))
        if has_all_logits:
            batch.logits = (ctypes.c_int8 * len(new_tokens))(*[1] * len(new_tokens))
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama.cpp failed to decode")
        return llama.llama_get_logits_ith(context, 0 if has_all_logits else -1)

    return read


def prepare(
    path: Path, tokens: Sequence[int], start: int, length: int, expected: Array, tolerance: float
) -> Prepared:
    """Times reading `tokens[start:]`, with a cache of that length."""
    read = reader(path, length)
    if start:
        read(tokens, 0, start)
    logits = np.ctypeslib.as_array(read(tokens, start, len(tokens)), expected.shape)
    check_close(logits, expected, tolerance)
    return timed(lambda: read(tokens, start, len(tokens)))

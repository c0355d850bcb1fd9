"""Tiny mixtures of experts, and the same models in plain PyTorch on dequantized weights."""

import torch

from checkpoint_support import tiny

_ROUTED = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}
ARCHITECTURES = {
    "mixtral": _ROUTED,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "granitemoe": _ROUTED,
    "deepseek_v3": {
        **{"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 2},
        **{"q_lora_rank": 64, "kv_lora_rank": 32, "v_head_dim": 32, "num_key_value_heads": 4},
        **{"qk_rope_head_dim": 32, "qk_nope_head_dim": 16},
        **{"first_k_dense_replace": 0, "moe_intermediate_size": 64},
    },
    "gpt_oss": _ROUTED | {"sliding_window": 4},
    "llama4_text": _ROUTED | {"intermediate_size_mlp": 64, "no_rope_layers": [1]},
}


@torch.no_grad()
def mixture(architecture, dtype=torch.float32, **settings):
    """Some of these start with biases, routers or sinks of zero, which would hide a mistake."""
    model = tiny(architecture, dtype, **ARCHITECTURES[architecture] | settings)
    for name, tensor in model.state_dict().items():
        if "norm" not in name:
            tensor.normal_(0, 0.1)
    return model


@torch.no_grad()
def copy_values(quantized, wide):
    """Gives `wide` the values that the codes of `quantized` stand for."""
    for name, parameter in wide.named_parameters():
        owner = quantized.get_submodule(name.rpartition(".")[0])
        value = getattr(owner, name.rpartition(".")[2])
        if isinstance(value, torch.nn.Module):
            value = value.weight.clone()
            value = value.mT if getattr(owner, "is_transposed", True) else value
        parameter.copy_(value)
    return wide


def products(report):
    """The names of the experts' kernels."""
    return [it["impl"] for it in report.to_dict()["kernels"] if it["impl"].startswith("experts")]

"""Tiny transformers models, and checkpoints of them whose linears a test writes."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
TOKENS = torch.arange(3, 14)[None]
DOWN = "model.layers.0.mlp.down_proj"


def tiny(architecture="llama", dtype=torch.bfloat16, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def edit(folder, change):
    """Calls `change(config, tensors)`, and writes both back."""
    config = json.loads((folder / "config.json").read_text())
    tensors = {key: it.clone() for key, it in load_file(folder / "model.safetensors").items()}
    metadata = change(config, tensors)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {key: tensor.contiguous() for key, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", metadata if type(metadata) is dict else None)


def write(folder, settings, encode, dtype=torch.bfloat16):
    """`encode(weight)` gives a linear's tensors and their values. Returns those values by layer."""
    tiny(dtype=dtype).save_pretrained(folder)
    values = {}

    def change(config, tensors):
        config["quantization_config"] = settings
        for name in [key.removesuffix(".weight") for key in tensors if "_proj" in key]:
            weight = tensors.pop(f"{name}.weight")
            uneven = (
                weight * (0.1 + torch.rand(len(weight), 1)) * (0.1 + torch.rand(weight.shape[1]))
            )
            parts, values[name] = encode(uneven.to(dtype))
            tensors.update({f"{name}.{suffix}": part for suffix, part in parts.items()})

    edit(folder, change)
    return values


def inputs(columns, dtype=torch.bfloat16):
    """With a row and a block of zeros, and sizes that differ widely."""
    torch.manual_seed(1)
    x = torch.randn(37, columns) * torch.logspace(-3, 1, 37)[:, None]
    x[3], x[5, :32] = 0, 0
    return x.to(dtype)


def assert_weights(model, values):
    assert len(values) == 7
    for name, expected in values.items():
        assert torch.equal(model.get_submodule(name).weight.clone(), expected.to(model.dtype)), name


def assert_product(layer, x, rounded_x):
    """That the layer multiplies what `x` should be rounded to by its weight."""
    wide = layer._values(torch.float32).double()
    expected, bound = rounded_x.double() @ wide.T, rounded_x.double().abs() @ wide.abs().T
    error = (layer(x).double() - expected).abs()
    assert (error <= expected.abs() * torch.finfo(x.dtype).eps + bound * 2**-9).all()

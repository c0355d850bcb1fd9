"""A model from qopt.quantize_ in plain PyTorch, to compare with. None of qopt's code runs in it.

Weights are decoded from the stored codes, and activations are rounded by each format's formula.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_INT4 = torch.tensor([*range(8), *range(-8, 0)]).float()
_TINY = 2.0**-126

# The values of 4-bit codes, and the rows and columns that share a scale; 0 is all of them.
_WEIGHTS: dict[str, tuple[Tensor | None, int, int]] = {
    "fp8": (None, 1, 0),
    "int8": (None, 1, 0),
    "fp8-block": (None, 128, 128),
    "mxfp8": (None, 1, 32),
    "mxfp4": (_E2M1, 1, 32),
    "nvfp4": (_E2M1, 1, 16),
    "da8w4": (_INT4, 1, 32),
}


def decode(layer: Any, name: str, columns: int) -> Tensor:
    """The layer's weight in f32, with a row for each output."""
    values, block_rows, block_columns = _WEIGHTS[name]
    codes, scales = layer.weight_data, layer.weight_scales.float()
    if values is not None:
        codes = values[torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()]
    if layer.weight_amax is not None:
        scales = scales * (layer.weight_amax / (6 * 448))
    scales = scales.repeat_interleave(block_rows, 0).repeat_interleave(block_columns or 1, 1)
    weight: Tensor = codes[:, :columns].float() * scales[: len(codes), :columns]
    return weight


def _to_e4m3(x: Tensor) -> Tensor:
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def _int8(x: Tensor, amax: Tensor) -> Tensor:
    scale = (amax / 127).clamp(min=_TINY)
    return (x / scale).round().clamp(-128, 127) * scale


def _fp8(x: Tensor, amax: Tensor) -> Tensor:
    scale = (amax / 448).clamp(min=_TINY)
    return _to_e4m3(x / scale) * scale


def _fp8_block(x: Tensor, amax: Tensor) -> Tensor:
    factor = torch.where(amax > 0, torch.full_like(amax, 448) / amax, 1)
    return _to_e4m3(x * factor) * factor.reciprocal()


def _mxfp8(x: Tensor, amax: Tensor) -> Tensor:
    scale = (amax / 448).double().log2().ceil().clamp(min=-127).exp2().float()
    return _to_e4m3(x / scale) * scale


# How activations are rounded, given their block's amax, and the block's length; 0 is a row.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], int]] = {
    "fp8": (_fp8, 0),
    "int8": (_int8, 0),
    "da8w4": (_int8, 0),
    "fp8-block": (_fp8_block, 128),
    "mxfp8": (_mxfp8, 32),
}


def round_activations(x: Tensor, name: str) -> Tensor:
    if name not in _ACTIVATIONS:
        return x.float()
    round_block, length = _ACTIVATIONS[name]
    columns = x.shape[-1]
    length = length or columns
    blocks = nn.functional.pad(x.float(), (0, -columns % length)).unflatten(-1, (-1, length))
    return round_block(blocks, blocks.abs().amax(-1, keepdim=True)).flatten(-2)[..., :columns]


class PlainLinear(nn.Module):
    def __init__(self, layer: Any, name: str) -> None:
        super().__init__()
        self.name, self.values = name, decode(layer, name, layer.in_features)
        self.bias = None if layer.bias is None else layer.bias.float()

    def forward(self, x: Tensor) -> Tensor:
        y = nn.functional.linear(round_activations(x, self.name), self.values, self.bias)
        return y.to(x.dtype)


def in_plain_pytorch(model: nn.Module, name: str) -> Any:
    """A copy of a model that `qopt.quantize_(model, name)` has quantized."""
    holder = nn.Sequential(copy.deepcopy(model))
    layer: Any
    for path, layer in list(holder.named_modules()):
        if not hasattr(layer, "weight_data"):
            continue
        if hasattr(layer, "embedding_dim"):
            table = decode(layer, name, layer.embedding_dim).to(layer._dtype)
            holder.set_submodule(path, nn.Embedding.from_pretrained(table))
        else:
            holder.set_submodule(path, PlainLinear(layer, name))
    return holder[0]

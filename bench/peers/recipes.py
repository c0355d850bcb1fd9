"""The training recipes as PyTorch users emulate them: quantize, dequantize, multiply in bf16.

Shapes are whole blocks. Delayed scaling keeps its first scale, which only flatters it.
"""

from typing import Any

import torch
from torch import Tensor

from bench.quantizers import E4M3, E4M3_MAX


def _blocks(x: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    blocks = x.float().view(len(x) // rows, rows, -1, columns)
    return blocks, blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-30)


def _fp8(x: Tensor, scale: Tensor | float, dtype: torch.dtype = E4M3) -> Tensor:
    largest = torch.finfo(dtype).max
    return (x * scale).clamp(-largest, largest).to(dtype).float() / scale


def _powers_of_two(x: Tensor, rows: int, columns: int) -> Tensor:
    blocks, amax = _blocks(x, rows, columns)
    return _fp8(blocks, ((E4M3_MAX / amax).view(torch.int32) & -0x800000).view(torch.float32))


def _nvfp4(x: Tensor, rows: int, columns: int, is_stochastic: bool = False) -> Tensor:
    blocks, amax = _blocks(x, rows, columns)
    scale = _fp8(amax / 6, 6 * E4M3_MAX / amax.max()).clamp(min=1e-30)
    y = blocks / scale
    gap = torch.where(y.abs() < 2, 0.5, torch.where(y.abs() < 4, 1.0, 2.0))
    steps = (y / gap + torch.rand_like(y)).floor() if is_stochastic else (y / gap).round()
    return (steps * gap).clamp(-6, 6) * scale


_HADAMARD = torch.tensor(
    [[(-1) ** (i & j).bit_count() / 4 for i in range(16)] for j in range(16)], dtype=torch.bfloat16
)


def _values(recipe: str, role: str, x: Tensor, columnwise: bool) -> Tensor:
    def along(size: int) -> tuple[int, int]:
        return (size, 1) if columnwise else (1, size)

    hybrid = torch.float8_e5m2 if role == "gradient" else E4M3
    if recipe == "delayed":
        values = _fp8(x.float(), 1.0, hybrid)
    elif recipe == "current":
        values = _fp8(x.float(), torch.finfo(hybrid).max / x.abs().max().float(), hybrid)
    elif recipe == "nvfp4" and role == "weight":
        values = _nvfp4(x, 16, 16)
    elif recipe == "nvfp4":
        source = (_HADAMARD @ x.view(-1, 16, x.shape[1])).view(x.shape) if columnwise else x
        values = _nvfp4(source, *along(16), role == "gradient")
    elif role == "weight" and recipe != "mxfp8":
        values = _powers_of_two(x, 128, 128)
    else:
        values = _powers_of_two(x, *along(128 if recipe == "block" else 32))
    return values.view(x.shape).to(x.dtype)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recipe: str, x: Tensor, weight: Tensor) -> Tensor:
        ctx.recipe = recipe
        ctx.save_for_backward(x, weight)
        return _values(recipe, "input", x, False) @ _values(recipe, "weight", weight, False).T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        recipe, (x, weight) = ctx.recipe, ctx.saved_tensors
        dx = _values(recipe, "gradient", gradient, False) @ _values(recipe, "weight", weight, True)
        dw = _values(recipe, "gradient", gradient, True).T @ _values(recipe, "input", x, True)
        return None, dx, dw


linear = _Linear.apply

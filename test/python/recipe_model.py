"""The recipes' arithmetic in plain PyTorch. It shares no code with qopt."""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
LARGEST = torch.finfo(torch.float32).max
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


class Copy(NamedTuple):
    data: torch.Tensor
    scales: torch.Tensor
    values: torch.Tensor


def over(number, x):
    return torch.full_like(x, number) / x


def block_amax(x, block):
    rows, columns = (size or length for size, length in zip(block, x.shape, strict=True))
    x = torch.where(x.isnan(), 0, x.abs())
    x = pad(x, (0, -x.shape[1] % columns, 0, -x.shape[0] % rows))
    return x.reshape(-1, rows, x.shape[1] // columns, columns).amax((1, 3))


def spread(scales, block, x):
    for axis, size in enumerate(block):
        scales = scales.repeat_interleave(size or x.shape[axis], axis)
    return scales[: x.shape[0], : x.shape[1]]


def to_fp8(x, dtype):
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)


def scaled(x, scale, dtype, block=(0, 0)):
    x, inverse = x.float(), over(1, scale)
    codes = to_fp8(x * spread(scale, block, x), dtype)
    return Copy(codes, inverse, codes.float() * spread(inverse, block, x))


def fp8(x, block, dtype=E4M3, power_of_two=False, epsilon=0.0):
    amax = block_amax(x.float(), block).clamp(min=epsilon)
    scale = over(torch.finfo(dtype).max, amax)
    scale = torch.where(scale.isinf(), torch.finfo(x.dtype).max if any(block) else LARGEST, scale)
    if power_of_two:
        scale = (scale.view(torch.int32) & -0x800000).view(torch.float32)
    return scaled(x, torch.where((amax == 0) | amax.isinf(), 1, scale), dtype, block)


def mxfp8(x, block, dtype=E4M3):
    x = x.float()
    ratio = block_amax(x, block) * torch.tensor(1 / torch.finfo(dtype).max)
    exponent = ratio.double().log2().ceil().clamp(-127, 127)
    codes = to_fp8(x * spread((-exponent).exp2().float(), block, x), dtype)
    values = codes.float() * spread(exponent.exp2().float(), block, x)
    return Copy(codes, (exponent + 127).to(torch.uint8).view(torch.float8_e8m0fnu), values)


def rotate(x, signs=0xD7E8):
    rows = [
        [(-1) ** ((i & j).bit_count() + (signs >> i & 1)) for i in range(16)] for j in range(16)
    ]
    runs = pad(x.bfloat16().double(), (0, 0, 0, -len(x) % 16)).reshape(-1, 16, x.shape[1])
    return (torch.tensor(rows).double() / 4 @ runs).float().bfloat16().flatten(0, 1)


def noise(shape, seed, step, columnwise):
    """The random bits that docs/autocast.md defines."""
    mask = 0xFFFFFFFF

    def mix(x):
        x = (x ^ x >> 16) * 0x85EBCA6B & mask
        return (x ^ x >> 13) * 0xC2B2AE35 & mask

    key = mix(mix(2 * seed + columnwise) + step & mask)
    return (mix(torch.arange(shape.numel()) * 0x9E3779B1 + key & mask) >> 24).view(shape) / 256


def nvfp4(x, block, random=None):
    x = x.float()
    amax = block_amax(x, (0, 0))
    encode = over(2688, amax).clamp(max=LARGEST)
    encode = torch.where((amax == 0) | (encode == 0), 1, encode)
    scales = to_fp8(block_amax(x, block) * (encode * torch.tensor(1 / 6)), E4M3)
    y = x * spread(over(1, scales.float() * over(1, encode)).clamp(max=LARGEST), block, x)
    size = y.abs().nan_to_num(6)

    def gap(size):
        return torch.where(size < 2, 0.5, torch.where(size < 4, 1, 2))

    if random:
        size = size + noise(x.shape, *random) * gap(size)
    size = ((torch.floor if random else torch.round)(size / gap(size)) * gap(size)).clamp(max=6)
    negative = y.signbit() & ~y.isnan()
    codes = pad(torch.bucketize(size.contiguous(), E2M1) + 8 * negative, (0, x.shape[1] % 2)).to(
        torch.uint8
    )
    factors = spread(scales.float() * amax * torch.tensor(1 / 2688), block, x)
    return Copy(
        codes[:, ::2] | codes[:, 1::2] << 4, scales, torch.where(negative, -size, size) * factors
    )


def values(recipe, role, x, columnwise, step=1):
    """What a product multiplies, under a recipe's defaults; for delayed scaling, at first."""

    def along(size):
        return (size, 1) if columnwise else (1, size)

    hybrid = E5M2 if role == "grad_output" else E4M3
    match recipe:
        case "current":
            return fp8(x, (0, 0), hybrid).values
        case "delayed":
            return scaled(x, torch.ones(1, 1), hybrid).values
        case "block":
            return fp8(x, (128, 128) if role == "weight" else along(128), power_of_two=True).values
        case "mxfp8":
            return mxfp8(x, along(32)).values
        case "nvfp4" if role == "weight":
            return nvfp4(x, (16, 16)).values
        case "nvfp4":
            random = (0, step, columnwise) if role == "grad_output" else None
            return nvfp4(rotate(x) if columnwise else x, along(16), random).values
    return x.float()


def linear(x, weight, gradient, quantize):
    """The output and both gradients. `quantize` takes a role, a matrix and the direction."""
    x, weight = x.detach(), weight.detach()
    y = quantize("input", x, False) @ quantize("weight", weight, False).T
    dx = quantize("grad_output", gradient, False) @ quantize("weight", weight, True)
    dw = quantize("grad_output", gradient, True).T @ quantize("input", x, True)
    return y, dx, dw


class Delayed:
    """One operand's state."""

    def __init__(self, dtype, length, margin=0, algorithm=max):
        self.dtype, self.margin, self.algorithm = dtype, margin, algorithm
        self.scale, self.history = torch.ones(1, 1), [0.0] * length

    def cast(self, x):
        self.history[0] = max(self.history[0], block_amax(x.float(), (0, 0)).item())
        return scaled(x, self.scale, self.dtype).values

    def update(self):
        if self.history[0] == 0:
            return
        amax = torch.tensor([[self.algorithm(self.history)]])
        self.history = [0.0, *self.history[2:], self.history[0]][: len(self.history)]
        if amax.isfinite():
            self.scale = over(torch.finfo(self.dtype).max / 2**self.margin, amax)

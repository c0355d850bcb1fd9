"""The quantization formulas that several suites trace, spelled as their users spell them."""

import torch
from torch import Tensor, nn
from torchao import quantization

E4M3 = torch.float8_e4m3fn
E4M3_MAX = 448.0


def quantize_fp8(x: Tensor, scale: Tensor) -> Tensor:
    codes: Tensor = torch.ops.torchao.quantize_affine_float8_non_decomposed(x, scale, E4M3)
    return codes


def dequantize_fp8(codes: Tensor, scale: Tensor) -> Tensor:
    op = torch.ops.torchao.dequantize_affine_float8_non_decomposed
    values: Tensor = op(codes, scale, torch.float32)
    return values


def fp8_groups(x: Tensor) -> tuple[Tensor, Tensor]:
    """One f32 scale for each 128 elements of a row."""
    groups = x.to(torch.float32).unflatten(-1, (-1, 128))
    scale = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-10) / E4M3_MAX
    return (groups / scale).clamp(-E4M3_MAX, E4M3_MAX).to(E4M3).flatten(-2), scale.squeeze(-1)


def mxfp8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Blocks of 32 scaled by 2**floor(log2(amax))."""
    blocks = x.to(torch.float32).unflatten(-1, (x.shape[-1] // 32, 32))
    peak = blocks.abs().amax(dim=-1).clamp(min=2.0**-126)
    byte = (peak.log2().floor() + 127.0).clamp(0, 254)
    codes = (blocks / (byte - 127.0).exp2().unsqueeze(-1)).flatten(-2).to(E4M3)
    return codes, byte.to(torch.uint8).view(torch.float8_e8m0fnu)


def rmsnorm_mxfp8(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    wide = x.to(torch.float32)
    inverse_rms = (wide.pow(2).mean(dim=-1, keepdim=True) + 1e-6).rsqrt()
    return mxfp8((wide * inverse_rms).to(torch.bfloat16) * gain)


def da8w4(model: nn.Module) -> nn.Module:
    """Dynamic int8 activations, and int4 weights in groups of 32."""
    config = quantization.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4,  # type: ignore[attr-defined]
        weight_granularity=quantization.PerGroup(32),
    )
    quantization.quantize_(model, config)
    return model

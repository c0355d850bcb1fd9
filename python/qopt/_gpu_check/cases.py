"""The chains that are checked and timed, on bf16 matrices."""

import dataclasses
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from qopt._torch.quantizers import MXFP8Quantizer, NVFP4Quantizer

Chain = Callable[..., Sequence[Tensor]]

_E4M3, _E4M3_MAX = torch.float8_e4m3fn, 448.0
_TWO_WAY, _NVFP4 = MXFP8Quantizer(), NVFP4Quantizer(columnwise=False)


def rmsnorm_mxfp8(x: Tensor, gain: Tensor) -> Sequence[Tensor]:
    wide = x.float()
    normal = (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).bfloat16() * gain
    blocks = normal.float().unflatten(-1, (-1, 32))
    byte = (blocks.abs().amax(-1).clamp(min=2.0**-126).log2().floor() + 127.0).clamp(0, 254)
    codes = (blocks / (byte - 127.0).exp2().unsqueeze(-1)).flatten(-2).to(_E4M3)
    return codes, byte.to(torch.uint8)


def silu_gate_fp8(gate: Tensor, up: Tensor) -> Sequence[Tensor]:
    blocks = (functional.silu(gate) * up).float().unflatten(-1, (-1, 128))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-10) / _E4M3_MAX
    return (blocks / scales).clamp(-_E4M3_MAX, _E4M3_MAX).to(_E4M3).flatten(-2), scales.squeeze(-1)


def nvfp4(x: Tensor) -> Sequence[Tensor]:
    return _NVFP4(x).parts()


def spelled_nvfp4(x: Tensor) -> Sequence[Tensor]:
    blocks = x.float().unflatten(-1, (-1, 16))
    amax = x.abs().amax().float()
    encode = torch.full_like(amax, 6 * _E4M3_MAX) / amax
    scales = (blocks.abs().amax(-1) * (encode * (1 / 6))).clamp(max=_E4M3_MAX).to(_E4M3)
    y = (blocks * (scales.float() * encode.reciprocal()).reciprocal()[..., None]).flatten(-2)
    size = y.abs().clamp(max=6)
    steps = torch.minimum(
        torch.minimum((size * 2).round(), size.round() + 2), (size / 2).round() + 4
    )
    codes = (steps + 8 * (y.view(torch.int32) < 0)).to(torch.uint8).unflatten(-1, (-1, 2))
    return codes[..., 0] | codes[..., 1] << 4, scales, amax


def two_way_mxfp8(x: Tensor) -> Sequence[Tensor]:
    copy = _TWO_WAY(x)
    assert copy.columnwise is not None
    return [*copy.parts(), *copy.columnwise.parts()]


def spelled_two_way_mxfp8(x: Tensor) -> Sequence[Tensor]:
    results = []
    for axis in (1, 0):
        blocks = x.float().unflatten(axis, (-1, min(32, x.shape[axis])))
        ratio = blocks.abs().amax(axis + 1, keepdim=True) * (1 / _E4M3_MAX)
        byte = (ratio.view(torch.int32) + 0x7FFFFF) >> 23
        codes = (blocks * ((254 - byte) << 23).view(torch.float32)).to(_E4M3)
        results += [codes.view(x.shape), byte.squeeze(axis + 1).to(torch.uint8)]
    return results


@dataclasses.dataclass(frozen=True)
class Case:
    chain: Chain
    spelled: Chain
    """The same in PyTorch's own operators, for Inductor."""
    ranks: Sequence[int] = (2,)
    """Of the arguments: [M, K] or [K]."""
    may_differ: float = 0
    """The share of bytes that the order of a sum may change."""
    reads: int = 1
    """How often the matrix must be read. A whole tensor's amax takes a pass of its own."""

    def inputs(self, m: int, k: int, device: torch.device) -> list[Tensor]:
        shapes = [(m, k)[-rank:] for rank in self.ranks]
        return [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]


CASES = {
    "RMSNorm + MXFP8": Case(rmsnorm_mxfp8, rmsnorm_mxfp8, (2, 1), may_differ=5e-4),
    "SiLU gate + FP8 blocks": Case(silu_gate_fp8, silu_gate_fp8, (2, 2)),
    "NVFP4": Case(nvfp4, spelled_nvfp4, reads=2),
    "Two-way MXFP8": Case(two_way_mxfp8, spelled_two_way_mxfp8),
}


def differing_share(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """Of all their bytes. Any two NaNs count as equal."""
    different = 0
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.detach().reshape(-1), b.detach().to(a.device).reshape(-1)
        differs = (a.view(torch.uint8) != b.view(torch.uint8)).view(-1, a.element_size())
        if a.is_floating_point() and a.dtype == b.dtype:
            differs &= ~(a.float().isnan() & b.float().isnan())[:, None]
        different += int(differs.count_nonzero())
    return different / max(sum(each.nbytes for each in ours), 1)

"""FP8 weights and activations at K = N = 4096. Times are per layer."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

from bench import pytorch
from bench.peers.native import READ, linear_ceilings
from bench.quantizers import E4M3, E4M3_MAX, dequantize_fp8, fp8_groups, quantize_fp8
from bench.spec import Row, Settings, Target


class StaticLinear(nn.Module):
    """Per-tensor scales, in the spelling that torchao's x86 passes fuse."""

    def __init__(self, width: int) -> None:
        super().__init__()
        weight = torch.randn(width, width)
        self.weight_scale = float(weight.abs().max()) / E4M3_MAX
        self.input_scale = 0.01
        self.codes = nn.Buffer(quantize_fp8(weight, torch.tensor([self.weight_scale])))

    def forward(self, x: Tensor) -> Tensor:
        codes = quantize_fp8(x, torch.tensor([self.input_scale]))
        x = dequantize_fp8(codes, torch.tensor([self.input_scale]))
        return functional.linear(x, dequantize_fp8(self.codes, torch.tensor([self.weight_scale])))


class BlockLinear(nn.Module):
    """128 × 128 weight tiles, and dynamic 1 × 128 activation groups."""

    def __init__(self, width: int) -> None:
        super().__init__()
        weight = torch.randn(width, width)
        tiles = weight.view(width // 128, 128, width // 128, 128)
        self.scales = nn.Buffer(tiles.abs().amax(dim=(1, 3)) / E4M3_MAX)
        self.codes = nn.Buffer(quantize_fp8(weight, self.scales))

    def forward(self, x: Tensor) -> Tensor:
        x = dequantize_fp8(*fp8_groups(x))
        return functional.linear(x, dequantize_fp8(self.codes, self.scales))


class MxLinear(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        scales, codes = to_mx(torch.randn(width, width), E4M3, 32)
        self.scales, self.codes = nn.Buffer(scales), nn.Buffer(codes)

    def forward(self, x: Tensor) -> Tensor:
        scales, codes = to_mx(x, E4M3, 32)
        weight = to_dtype(self.codes, self.scales, E4M3, 32, x.dtype)
        return functional.linear(to_dtype(codes, scales, E4M3, 32, x.dtype), weight)


def bf16_linear(width: int) -> nn.Module:
    return pytorch.random_linear(width, width, torch.bfloat16)


CASES: dict[str, tuple[Callable[[int], nn.Module], float]] = {  # With the bytes of one weight.
    "per-tensor": (StaticLinear, 1),
    "128-block": (BlockLinear, 1),
    "mxfp8": (MxLinear, 1 + 1 / 32),
}
BF16, FP8 = "Inductor bf16", "Inductor FP8"
TARGETS = {
    1: [Target(1.8, [BF16]), Target(0.75, [READ]), Target(100, [FP8])],
    32: [Target(0.9, [BF16])],
    512: [Target(0.9, [BF16]), Target(8, [FP8])],
}


def rows(settings: Settings) -> Iterator[Row]:
    width = settings.size(4096, 256)
    for name, (layer, weight_bytes) in CASES.items():
        size = weight_bytes * width * width
        for m, targets in TARGETS.items():
            contenders = [
                pytorch.qopt(pytorch.layer_workload(layer, width, settings.layers(m, size), m)),
                *linear_ceilings("bf16", m, width, size, settings),
            ]
            has_peers = layer is StaticLinear and not settings.is_capped
            if has_peers:
                count = settings.layers(m, 2 * width * width)
                dense = pytorch.layer_workload(bf16_linear, width, count, m, torch.bfloat16)
                # It spends its time converting the weight, so one layer in the cache will do.
                single = pytorch.layer_workload(layer, width, 1, m)
                contenders += [
                    pytorch.inductor(dense, "bf16"),
                    pytorch.inductor(single, "FP8", True),
                ]
            yield Row(name, m, contenders, targets if has_peers else ())

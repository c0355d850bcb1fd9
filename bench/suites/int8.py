"""int8 linears as the PT2E flow writes them for x86, at K = N = 4096. Times are per layer."""

import functools
from collections.abc import Iterator

import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators.
from torch import Tensor, nn
from torch.nn import functional

from bench import pytorch
from bench.peers.native import linear_ceilings
from bench.spec import Row, Settings, Target

ops = torch.ops.quantized_decomposed
ACTIVATION = (0, 255, torch.uint8)
WEIGHT = (0, -128, 127, torch.int8)  # Along axis 0.


class Int8Linear(nn.Module):
    def __init__(self, width: int, is_dynamic: bool) -> None:
        super().__init__()
        weight = torch.randn(width, width)
        self.is_dynamic = is_dynamic
        self.scales = nn.Buffer(weight.abs().amax(dim=1) / 127.5)
        self.zeros = nn.Buffer(torch.zeros(width, dtype=torch.int64))
        self.codes = nn.Buffer(ops.quantize_per_channel(weight, self.scales, self.zeros, *WEIGHT))

    def forward(self, x: Tensor) -> Tensor:
        overload, (scale, zero) = "default", (0.03, 127)
        if self.is_dynamic:
            overload, (scale, zero) = (
                "tensor",
                ops.choose_qparams.tensor(x, 0, 255, 2**-12, torch.uint8),
            )
        codes = getattr(ops.quantize_per_tensor, overload)(x, scale, zero, *ACTIVATION)
        x = getattr(ops.dequantize_per_tensor, overload)(codes, scale, zero, *ACTIVATION)
        weight = ops.dequantize_per_channel.default(self.codes, self.scales, self.zeros, *WEIGHT)
        return functional.linear(x, weight)


def rows(settings: Settings) -> Iterator[Row]:
    width = settings.size(4096, 256)
    size = width * (width + 4)
    for name in ("static", "dynamic"):
        layer = functools.partial(Int8Linear, is_dynamic=name == "dynamic")
        for m in (1, 32, 512):
            build = pytorch.layer_workload(layer, width, settings.layers(m, size), m)
            contenders = [pytorch.qopt(build), *linear_ceilings("int8", m, width, size, settings)]
            if not settings.is_capped:  # Without VNNI its sums saturate.
                contenders.append(pytorch.inductor(build, x86=True))
            yield Row(name, m, contenders, [Target(1, ["Inductor"])])

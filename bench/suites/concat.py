"""The seven da8w4 linears of a transformer layer, with and without concat-linear. Per layer."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

import qopt
from bench import library, pytorch, quantizers
from bench.peers.native import dense_ceiling, read_ceiling
from bench.spec import Row, Settings, Target


@dataclass(frozen=True)
class Shape:
    hidden: int
    key_value: int
    intermediate: int
    depth: int
    is_library: bool = False
    """Called from C. For a small layer, PyTorch's checks of the weights at every
    call take longer than the linears do."""


MODELS = {
    "llama-3.1-8b": Shape(4096, 1024, 14336, 32),
    "smollm2-135m": Shape(576, 192, 1536, 30),
    "smollm2-135m-library": Shape(576, 192, 1536, 30, is_library=True),
}
OFF = "qopt, unmerged"


class Layer(nn.Module):
    """Attention and the norms are left out, and their outputs are inputs here."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        linear, hidden = pytorch.random_linear, shape.hidden
        widths = hidden, shape.key_value, shape.key_value
        self.qkv = nn.ModuleList(linear(hidden, width) for width in widths)
        self.output = linear(hidden, hidden)
        self.gate, self.up = (linear(hidden, shape.intermediate) for _ in range(2))
        self.down = linear(shape.intermediate, hidden)

    def forward(self, x: Tensor) -> list[Tensor]:
        normed, attended, residual = x, x * 0.5, x * 0.25
        activated = functional.silu(self.gate(residual)) * self.up(residual)
        return [*(head(normed) for head in self.qkv), self.output(attended), self.down(activated)]


def build_layer(shape: Shape, width: int) -> nn.Module:
    layer = Layer(shape)
    if not shape.is_library:
        return quantizers.da8w4(layer)
    qopt.quantize_(layer, "da8w4")
    return layer


def rows(settings: Settings) -> Iterator[Row]:
    for name, shape in MODELS.items() if not settings.is_capped else ():
        shape = Shape(128, 64, 256, 2, shape.is_library) if settings.is_small else shape
        weights = shape.hidden * (2 * shape.hidden + 2 * shape.key_value + 3 * shape.intermediate)
        size = weights * (0.5 + 4 / 32)
        layer = functools.partial(build_layer, shape)
        for m in (1, 128):
            count = min(settings.layers(m, size), shape.depth)
            # A last-bit difference in gate or up can flip one of the codes that `down` reads.
            build = pytorch.layer_workload(layer, shape.hidden, count, m, tolerance=0.01)
            contender = library.contender if shape.is_library else pytorch.qopt
            contenders = [
                contender(build),
                contender(build, OFF, disable=["concat-linear"]),
                read_ceiling(size, settings)
                if m == 1
                else dense_ceiling("int8", m, shape.hidden, weights),
            ]
            ratio = 1 / 0.95 if name.startswith("smollm2") and m == 1 else 1
            yield Row(name, m, contenders, [Target(round(ratio, 3), [OFF])])

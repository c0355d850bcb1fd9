"""One layer of Llama-3.1-8B in da8w4, on 32 and 128 simulated cores. See bench/simulation.py."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

import qopt
from bench import pytorch, simulation
from bench.spec import Contender, Prepared, Role, Row, Settings, Target

DEPTH, GROUP = 128, 4  # Of a head, and the heads of queries for each head of keys.
EFFICIENCIES = {32: 0.85, 128: 0.65}
TOLERANCE = 0.05  # Of the largest result.


class Layer(nn.Module):
    """The rotation and the mask are arguments, since a model makes them once for all layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False, dtype=torch.bfloat16)
        norm = functools.partial(nn.RMSNorm, width, eps=1e-5, dtype=torch.bfloat16)
        inner = width * 7 // 2
        self.first_norm, self.second_norm = norm(), norm()
        self.query, self.output = linear(width, width), linear(width, width)
        self.key, self.value = linear(width, width // GROUP), linear(width, width // GROUP)
        self.gate, self.up = linear(width, inner), linear(width, inner)
        self.down = linear(inner, width)

    def forward(
        self,
        x: Tensor,
        cos: Tensor,
        sin: Tensor,
        positions: Tensor,
        mask: Tensor,
        keys: Tensor,
        values: Tensor,
    ) -> Tensor:
        def heads(y: Tensor) -> Tensor:
            return y.view(*y.shape[:-1], -1, DEPTH).transpose(1, 2)

        def rotate(y: Tensor) -> Tensor:
            return y * cos + torch.cat([-y[..., DEPTH // 2 :], y[..., : DEPTH // 2]], -1) * sin

        normed = self.first_norm(x)
        query = rotate(heads(self.query(normed)))
        keys.index_copy_(2, positions, rotate(heads(self.key(normed))))
        values.index_copy_(2, positions, heads(self.value(normed)))
        seen = functional.scaled_dot_product_attention(query, keys, values, mask, enable_gqa=True)
        x = x + self.output(seen.transpose(1, 2).flatten(2))
        normed = self.second_norm(x)
        y: Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return y


@functools.cache
def quantized_layer(width: int) -> Layer:
    torch.manual_seed(0)
    layer = Layer(width).eval()
    qopt.quantize_(layer, "da8w4")
    return layer


@functools.lru_cache(maxsize=1)
@torch.no_grad()
def compiled(width: int, tokens: int, context: int) -> simulation.Call:
    """A call for the last `tokens` of the context."""
    layer, positions = quantized_layer(width), torch.arange(context - tokens, context)
    angles = (positions[:, None] * 500000 ** -torch.linspace(0, 1, DEPTH // 2)).repeat(1, 2)
    cache = torch.randn(2, 1, width // DEPTH // GROUP, context, DEPTH).bfloat16()
    inputs = (
        torch.randn(1, tokens, width).bfloat16(),
        angles.cos().bfloat16(),
        angles.sin().bfloat16(),
        positions,
        torch.arange(context) <= positions[:, None],
        *(each.clone() for each in cache),
    )
    module = qopt.compile(torch.export.export(layer, inputs))
    tensors = [*inputs, module(*inputs)]
    pytorch.check_tensors(tensors[-1], layer(*inputs), TOLERANCE)
    return simulation.Call(module, tensors)


def row(stage: str, cores: int, width: int, tokens: int, context: int) -> Row:
    @functools.cache
    def stages(count: int) -> list[simulation.Stage]:
        return simulation.trace(compiled(width, tokens, context), count, 30 if tokens == 1 else 3)

    def on_many() -> Prepared:
        seconds, barrier = (
            simulation.simulate(stages(cores), cores),
            simulation.barrier_seconds(cores),
        )
        note = (
            f"a simulation that ignores memory bandwidth, with {barrier * 1e6:g} µs for a barrier"
        )
        return Prepared(lambda: seconds, note)

    def on_one() -> Prepared:
        # Short tasks escape more noise than a whole call does, which must not count as a speedup.
        seconds = min(simulation.total_seconds(stages(count)) for count in (1, cores))
        return Prepared(lambda: seconds)

    contenders = [
        Contender("simulated", on_many, Role.QOPT),
        Contender("1 core", on_one, Role.QOPT),
    ]
    target = Target(round(EFFICIENCIES[cores] * cores, 1), ["1 core"])
    return Row(f"{stage} on {cores} cores", tokens, contenders, [target])


def rows(settings: Settings) -> Iterator[Row]:
    width, context, prompt = (512, 512, 16) if settings.is_small else (4096, 4096, 512)
    for stage, tokens, length in ("decode", 1, context), ("prefill", prompt, prompt):
        for cores in () if settings.is_capped else EFFICIENCIES:
            yield row(stage, cores, width, tokens, length)

"""Embedding bags: 2,048 sums of 40 rows from a table of a million by 128."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench import pytorch
from bench.peers.native import read_ceiling
from bench.quantizers import dequantize_fp8, quantize_fp8
from bench.spec import Role, Row, Settings, Target

WIDTH, BAGS, BAG_SIZE, SCALE = 128, 2048, 40, 0.01
LOOKUP_BYTES = BAGS * BAG_SIZE * WIDTH


def sum_bags(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return functional.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)


class Fp8Bag(nn.Module):
    def __init__(self, codes: Tensor) -> None:
        super().__init__()
        self.codes = nn.Buffer(codes)

    def forward(self, indices: Tensor, offsets: Tensor) -> Tensor:
        return sum_bags(dequantize_fp8(self.codes, torch.tensor([SCALE])), indices, offsets)


@functools.lru_cache(maxsize=1)
def tables(length: int) -> tuple[Tensor, Tensor]:
    """The codes, and the same values in f32."""
    torch.manual_seed(0)
    codes = quantize_fp8(torch.randn(length, WIDTH), torch.tensor([SCALE]))
    return codes, dequantize_fp8(codes, torch.tensor([SCALE]))


def workload(kind: str, settings: Settings) -> pytorch.Workload:
    codes, table = tables(settings.size(1_000_000, 1000))
    model: pytorch.Model = Fp8Bag(codes) if kind == "fp8" else functools.partial(sum_bags, table)
    if kind == "int8":
        packed = torch.ops.quantized.embedding_bag_byte_prepack(table)
        lookup = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
        model = functools.partial(lookup, packed, include_last_offset=True)

    torch.manual_seed(1)
    offsets = torch.arange(BAGS + 1) * BAG_SIZE
    inputs = [  # One call's rows would stay in the cache.
        (torch.randint(len(table), (BAGS * BAG_SIZE,)), offsets)
        for _ in range(settings.layers(1, LOOKUP_BYTES))
    ]

    def check(output: Tensor, role: Role) -> str:
        pytorch.check_tensors(output, sum_bags(table, *inputs[0]), 0.03 if kind == "int8" else 1e-5)
        return ""

    return pytorch.Workload(model, inputs, check)


def rows(settings: Settings) -> Iterator[Row]:
    contenders = [
        pytorch.qopt(functools.partial(workload, "fp8", settings)),
        read_ceiling(LOOKUP_BYTES, settings),
    ]
    ratios = {"f32": 2.5, "int8": 1}
    for kind in ratios if not settings.is_capped else ():  # Their kernels ignore the caps.
        build = functools.partial(workload, kind, settings)
        contenders.append(pytorch.eager(build, f"PyTorch {kind}"))
    targets = [Target(ratio, [f"PyTorch {kind}"]) for kind, ratio in ratios.items()]
    yield Row("fp8", BAGS, contenders, targets)

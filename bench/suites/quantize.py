"""Block quantization of bf16 [M, 8192], alone and after a producer."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

from bench import pytorch, quantizers
from bench.peers.native import read_ceiling
from bench.spec import Role, Row, Settings, Target, WrongResultError


def mxfp4(x: Tensor) -> object:
    return to_mx(x, torch.float4_e2m1fn_x2, 32)


def silu_gate_fp8(gate: Tensor, up: Tensor) -> object:
    return quantizers.fp8_groups(functional.silu(gate) * up)


@dataclass(frozen=True)
class Case:
    function: pytorch.Model
    ranks: Sequence[int] = (2,)  # Of the arguments: [M, K] or [K].
    may_differ: float = 0  # The share of bytes that a sum's order or an exponential may change.
    has_targets: bool = False


CASES = {
    "mxfp8": Case(quantizers.mxfp8, has_targets=True),
    "rmsnorm-mxfp8": Case(quantizers.rmsnorm_mxfp8, (2, 1), 5e-4, has_targets=True),
    "mxfp4": Case(mxfp4),
    "nvfp4": Case(nvfp4_quantize),
    "fp8-1x128": Case(quantizers.fp8_groups),
    "silu-gate-fp8": Case(silu_gate_fp8, (2, 2), 5e-4),
}


def as_bytes(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.contiguous().view(torch.uint8).flatten() for tensor in tensors])


@functools.lru_cache(maxsize=1)
def workload(case: Case, m: int, k: int) -> pytorch.Workload:
    torch.manual_seed(0)
    inputs = [torch.randn((m, k)[-rank:]).bfloat16() for rank in case.ranks]
    expected = as_bytes(case.function(*inputs))

    def check(outputs: Sequence[Tensor], role: Role) -> str:
        share = int((as_bytes(outputs) != expected).count_nonzero()) / len(expected)
        note = f"{100 * share:.2g}% of bytes differ from eager's" if share else ""
        if role is Role.QOPT and share > case.may_differ:
            raise WrongResultError(note)
        return note

    return pytorch.Workload(case.function, [inputs], check)


def rows(settings: Settings) -> Iterator[Row]:
    k = settings.size(8192, 256)
    for name, case in CASES.items():
        for m in (1, 32, 2048) if case.has_targets else (32, 2048):
            build = functools.partial(workload, case, m, k)
            contenders = [pytorch.qopt(build)]
            if case.has_targets or not settings.is_capped:
                contenders += [pytorch.eager(build), pytorch.inductor(build)]
            if m == 2048:  # Smaller inputs stay in the caches.
                contenders.append(read_ceiling(2 * m * k * case.ranks.count(2), settings))
            ratios = {"Inductor": 1.5, "eager": 1.5} if m == 1 else {"Inductor": 10, "eager": 3}
            targets = [Target(ratio, [peer]) for peer, ratio in ratios.items()]
            yield Row(name, m, contenders, targets if case.has_targets else ())

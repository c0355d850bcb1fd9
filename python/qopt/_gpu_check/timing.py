"""Times each case beside Inductor and a plain copy."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qopt._gpu_check.cases import CASES, Case, differing_share
from qopt._gpu_check.results import WrongResultError, compiled

_ROWS, _COLUMNS = (1, 32, 2048, 16384), 8192
_ROUNDS = 15
_CYCLED_BYTES, _MAX_SETS = 512 << 20, 32
"""Calls cycle through sets of inputs with this many bytes in all, which no GPU's cache holds."""
_MAY_DIFFER = 0.1
"""Inductor skips roundings between operators. More than this would be another computation."""


class Contender:
    """Calls on each set of inputs in turn, captured as one CUDA graph."""

    def __init__(self, function: Callable[..., Any], sets: Sequence[Sequence[Tensor]]) -> None:
        self._function, self._sets = function, sets
        function(*sets[0])
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self.results = [function(*inputs) for inputs in sets]
        self._graph.replay()

    def on_gpu(self) -> float:
        """The microseconds that the GPU takes for one call."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._graph.replay()  # It keeps the GPU busy while the rest is queued.
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / len(self._sets))

    def from_python(self) -> float:
        """The same for calls that Python makes one after another, without a graph."""
        torch.cuda.synchronize()
        start = time.perf_counter()
        for inputs in self._sets:
            self._function(*inputs)
        torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start) / len(self._sets)


def medians(timers: Sequence[Callable[[], float]]) -> list[float]:
    """The timers take turns, so that a change of clock speed meets them all."""
    rounds = [[timer() for timer in timers] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def input_sets(case: Case, rows: int) -> list[list[Tensor]]:
    count = min(max(_CYCLED_BYTES // (2 * rows * _COLUMNS), 4), _MAX_SETS)
    return [case.inputs(rows, _COLUMNS, torch.device("cuda", 0)) for _ in range(count)]


def _row(case: Case, rows: int) -> list[str]:
    torch.compiler.reset()
    sets = input_sets(case, rows)
    ours = Contender(compiled(case.chain, strict=True), sets)
    theirs = Contender(torch.compile(case.spelled, dynamic=False), sets)
    if (share := differing_share(ours.results[-1], theirs.results[-1])) > _MAY_DIFFER:
        raise WrongResultError(f"{100 * share:.2g}% of the bytes differ from Inductor's")
    moved = sum(it.nbytes for it in (*sets[0], *ours.results[0]))
    moved += (case.reads - 1) * sets[0][0].nbytes
    sources = [[torch.randn(moved // 8, device="cuda")] for _ in sets]
    copy = Contender(torch.clone, sources)  # It reads half of those bytes, and writes half.
    qopt, inductor, floor = medians([ours.on_gpu, theirs.on_gpu, copy.on_gpu])
    calls = medians([ours.from_python, theirs.from_python])
    return [
        *(f"{each:.1f}" for each in (qopt, inductor, floor)),
        f"{inductor / qopt:.2f}",
        f"{floor / qopt:.0%}",
        f"{moved / qopt / 1e6:.2f}",
        *(f"{each:.0f}" for each in calls),
    ]


def print_table() -> None:
    print(f"\nMicroseconds for bf16 [M, {_COLUMNS}], as medians of {_ROUNDS} rounds.\n")
    columns = ["Chain", "M", "qopt", "Inductor", "Copy", "Speed-up", "Of a copy", "TB/s"]
    columns += ["qopt's call", "Inductor's call"]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for name, case in CASES.items():
        for rows in _ROWS:
            print(f"| {' | '.join([name, f'{rows:,}', *_row(case, rows)])} |", flush=True)

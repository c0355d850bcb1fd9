"""A simulation of many cores: each task of a call is timed on one thread, and then scheduled.

It ignores memory bandwidth, shared caches and NUMA, so it shows only whether the work is divided
well enough. The rules for taking tasks are those of runtime/exec/parallel.c.
"""

import ctypes
import enum
import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import qopt
from qopt._native import check, runtime

MAX_MARKS = 1 << 16


class Kind(enum.IntEnum):
    """What starts at a mark of runtime/exec/trace.h."""

    SERIAL = 0
    SHARES = 1
    QUEUE = 2
    TASK = 3


@dataclass
class Stage:
    """A launch on several threads, or the serial work between two."""

    kind: Kind
    threads: int
    setup: float  # Seconds that each thread spends before its first task.
    tasks: list[float] = field(default_factory=list)


def barrier_seconds(cores: int) -> float:
    """The assumed cost of starting a launch and waiting for it, and of opening the region."""
    return 0.5e-6 * math.log2(cores)


@dataclass(frozen=True)
class Call:
    """A module without dynamic sizes, and its inputs and outputs."""

    module: qopt.Module
    tensors: Sequence[Tensor]


def record(call: Call, cores: int) -> NDArray[np.int64]:
    """Each mark's kind, threads and nanoseconds of CPU time."""
    marks, count = np.zeros((MAX_MARKS, 3), np.int64), ctypes.c_int64(MAX_MARKS)
    buffers = (ctypes.c_void_p * len(call.tensors))(*(each.data_ptr() for each in call.tensors))
    library = runtime()
    library.qopt_trace_call.argtypes = [ctypes.c_void_p] * 4
    library.qopt_set_threads(cores)
    status = library.qopt_trace_call(
        call.module._code.entry, buffers, marks.ctypes.data, ctypes.byref(count)
    )
    library.qopt_set_threads(0)
    check(status)
    if count.value > MAX_MARKS:
        raise RuntimeError(f"the call has more than {MAX_MARKS} tasks")
    return marks[: count.value].copy()


def trace(call: Call, cores: int, repeats: int) -> list[Stage]:
    """The call's work as it is divided for `cores`. Each time is the shortest of the repeats."""
    records = [record(call, cores) for _ in range(repeats)]
    shortest = np.min([np.diff(marks[:, 2]) for marks in records], axis=0)
    seconds = np.maximum(shortest - runtime().qopt_trace_overhead(), 0) * 1e-9
    stages: list[Stage] = []
    for (kind, threads, _), time in zip(records[0][:-1].tolist(), seconds.tolist(), strict=True):
        if kind == Kind.TASK:
            stages[-1].tasks.append(time)
        else:
            stages.append(Stage(Kind(kind), threads, time))
    return stages


def total_seconds(stages: list[Stage]) -> float:
    """The time that one core takes over these stages."""
    return sum(stage.setup + sum(stage.tasks) for stage in stages)


def schedule(stage: Stage) -> float:
    """The seconds until the stage's last thread has finished."""
    count, shares = len(stage.tasks), 1 if stage.kind is Kind.QUEUE else stage.threads
    starts = [count // shares * i + min(i, count % shares) for i in range(shares + 1)]
    unclaimed = starts[:-1]
    idle_at = [(stage.setup, thread, thread % shares) for thread in range(stage.threads)]
    end = stage.setup
    while count:
        time, thread, share = heapq.heappop(idle_at)
        while unclaimed[share] == starts[share + 1]:
            share = (share + 1) % shares
        first, left = unclaimed[share], starts[share + 1] - unclaimed[share]
        claimed = 1 if stage.kind is Kind.QUEUE else max(left // 4, 1)
        unclaimed[share] += claimed
        count -= claimed
        time += sum(stage.tasks[first : first + claimed])
        end = max(end, time)
        heapq.heappush(idle_at, (time, thread, share))
    return end


def simulate(stages: list[Stage], cores: int) -> float:
    """The seconds that the whole call takes."""
    launches = sum(stage.kind is not Kind.SERIAL for stage in stages)
    barriers = launches + 1 if launches else 0
    return sum(map(schedule, stages)) + barriers * barrier_seconds(cores)

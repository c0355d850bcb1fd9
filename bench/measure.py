"""The method: check each contender, then sample them in turn and take medians."""

import contextlib
import ctypes
import gc
import random
import statistics
import sys
import time
import traceback
from dataclasses import dataclass, field

from bench.spec import AbsentError, Contender, Prepared, Role, Row
from bench.worker import Worker

SLOW_SECONDS = 0.15  # A contender that always takes longer sits out most rounds.


@dataclass
class Result:
    row: Row
    seconds: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return any(c.name in self.failed for c in self.row.contenders if c.role is Role.QOPT)


def rest_own_threads() -> None:
    """LLVM's OpenMP threads spin for 200 ms after work, on cores that another process now needs."""
    openmp = ctypes.CDLL("libgomp.so.1")
    if hasattr(openmp, "kmp_set_blocktime"):
        usual = openmp.kmp_get_blocktime()
        openmp.kmp_set_blocktime(0)
        openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 0, 0)  # They sleep after this.
        openmp.kmp_set_blocktime(usual)


class Bench(contextlib.ExitStack):
    def __init__(self, rounds: int, only_qopt: bool) -> None:
        super().__init__()
        self.rounds = rounds
        self.only_qopt = only_qopt
        self.workers: dict[str, Worker] = {}

    def prepare(self, contender: Contender) -> Prepared:
        if not contender.has_own_threads:
            return contender.prepare()
        worker = self.workers.get(contender.name)
        if not worker or not worker.is_alive():
            worker = self.workers[contender.name] = Worker()
            self.callback(worker.close)

        def sample() -> float:
            rest_own_threads()
            return worker.sample()

        return Prepared(sample, worker.prepare(contender.prepare))

    def prepare_all(self, result: Result) -> dict[str, Prepared]:
        ready = {}
        for contender in result.row.contenders:
            if self.only_qopt and contender.role is Role.PEER:
                continue
            try:
                ready[contender.name] = self.prepare(contender)
            except AbsentError as reason:
                result.skipped[contender.name] = str(reason)
            except Exception as error:
                traceback.print_exc(limit=-2)
                result.failed[contender.name] = f"{type(error).__name__}: {error}".splitlines()[0]
        return ready

    def measure(self, row: Row) -> Result:
        print(f"measuring {row.case}" + (f", M = {row.m}" if row.m else ""), file=sys.stderr)
        result = Result(row)
        if "torch" in sys.modules:
            sys.modules["torch"].compiler.reset()  # No call may walk an earlier row's guards.
        ready = self.prepare_all(result)
        samples: dict[str, list[float]] = {name: [] for name in ready}
        quick = set()
        gc.collect()
        gc.disable()
        for index in range(self.rounds):
            # In a fixed order, each would always inherit the caches of the same neighbour.
            for name, prepared in random.Random(index).sample(list(ready.items()), len(ready)):
                if name in quick or index < 2 or index % 3 == 0:
                    start = time.perf_counter()
                    samples[name].append(prepared.sample())
                    if time.perf_counter() - start < SLOW_SECONDS:
                        quick.add(name)
        gc.enable()
        result.seconds = {name: statistics.median(times) for name, times in samples.items()}
        result.notes = {name: prepared.note for name, prepared in ready.items() if prepared.note}
        return result

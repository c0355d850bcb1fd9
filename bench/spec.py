"""What a suite declares: rows, the contenders of each, and qopt's targets against them."""

import enum
import functools
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("QOPT_BUILD_DIR") or Path(__file__).parents[1] / "build")
THREADS = 2
COLD_BYTES = 200_000_000  # Enough distinct weights to defeat any L3 cache that two cores see.
SAMPLE_SECONDS = 0.02


class AbsentError(Exception):
    """A peer is not installed, or has no real implementation on this CPU."""


class WrongResultError(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    is_capped: bool
    is_small: bool

    def size(self, full: int, small: int) -> int:
        return small if self.is_small else full

    def layers(self, m: int, layer_bytes: float) -> int:
        """How many distinct layers to cycle through. With many rows, the arithmetic dominates."""
        return 1 if m >= 128 else self.size(math.ceil(COLD_BYTES / layer_bytes), 2)


@dataclass(frozen=True)
class Prepared:
    """A contender whose result has been checked."""

    sample: Callable[[], float]  # Seconds for one unit of the row's work.
    note: str = ""


def timed(call: Callable[[], object], units: float = 1, note: str = "") -> Prepared:
    """Each sample is the median of a short burst of calls that do `units` of work each."""

    def sample() -> float:
        times: list[float] = []
        deadline = time.perf_counter() + SAMPLE_SECONDS
        while True:
            start = time.perf_counter()
            call()
            end = time.perf_counter()
            times.append(end - start)
            if end > deadline and (len(times) > 1 or times[0] > 2 * SAMPLE_SECONDS):
                # The first call also woke the threads and refilled the caches.
                return statistics.median(times[1:] or times) / units

    return Prepared(sample, note)


@dataclass(frozen=True)
class Deferred:
    """A worker's `prepare`, whose arguments are computed here, and only when it is sent there."""

    function: Callable[..., Prepared]
    arguments: Callable[[], Sequence[object]]

    def __call__(self) -> Prepared:
        return self.function(*self.arguments())

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return functools.partial, (self.function, *self.arguments())


class Role(enum.Enum):
    QOPT = enum.auto()
    PEER = enum.auto()
    CEILING = enum.auto()


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[], Prepared]
    role: Role = Role.PEER
    has_own_threads: bool = False  # It gets a process of its own, so `prepare` must pickle.


@dataclass(frozen=True)
class Target:
    """qopt is `ratio` times as fast as the fastest of `against`, or meets `otherwise`."""

    ratio: float
    against: Sequence[str]
    otherwise: "Target | None" = None


@dataclass(frozen=True)
class Row:
    case: str
    m: int | None
    contenders: Sequence[Contender]  # qopt comes first.
    targets: Sequence[Target] = ()

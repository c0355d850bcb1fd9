"""Runs numbered trials in a child process, so that a crash or a hang is one more failure."""

import collections
import contextlib
import gc
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import NamedTuple

# Most of the time goes to SymPy, which reads this when PyTorch first imports it.
os.environ.setdefault("SYMPY_CACHE_SIZE", "100000")

SECONDS_PER_TRIAL = 300
TRIALS_PER_CHILD = 250  # Dynamo keeps some memory for everything that it has compiled.


class Outcome(NamedTuple):
    kind: str
    """A word to count it under."""
    problem: str = ""
    """What went wrong, if it is a failure."""
    note: str = ""
    """What went wrong, if it is not."""


def _work(trial: Callable[[int], Outcome], numbers: list[int], pipe: Connection) -> None:
    for number in numbers:
        try:
            outcome = trial(number)
        except Exception:
            outcome = Outcome("broken trial", traceback.format_exc())
        pipe.send(outcome)


def _outcomes(trial: Callable[[int], Outcome], numbers: list[int]) -> Iterable[Outcome]:
    """Ends early, with a failure, if the child does."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_work, args=(trial, numbers, theirs))
    child.start()
    theirs.close()
    try:
        for _ in numbers:
            if not ours.poll(SECONDS_PER_TRIAL):
                yield Outcome("hang", f"no answer in {SECONDS_PER_TRIAL} s")
                return
            yield ours.recv()
    except EOFError:
        child.join()
        code = child.exitcode or 0
        yield Outcome("crash", signal.Signals(-code).name if code < 0 else f"exit status {code}")
    finally:
        child.kill()
        child.join()


def run(
    trial: Callable[[int], Outcome],
    numbers: Iterable[int],
    describe: Callable[[int], str],
    is_verbose: bool,
) -> int:
    """Prints each failure and then the counts. Returns an exit status.

    The caller must not have started OpenMP's threads, which a child would wait for in vain.
    """
    os.environ["QOPT_CACHE_DIR"] = ""
    gc.freeze()
    left, counts, failures = collections.deque(numbers), collections.Counter[str](), 0
    with contextlib.suppress(KeyboardInterrupt):
        while left:
            for outcome in _outcomes(trial, [*left][:TRIALS_PER_CHILD]):
                number = left.popleft()
                counts[outcome.kind] += 1
                failures += bool(outcome.problem)
                if text := outcome.problem or (is_verbose and outcome.note):
                    word = "FAILED" if outcome.problem else "NOTE"
                    print(f"{word} ({outcome.kind}): {describe(number)}\n{text}\n", flush=True)
                if counts.total() % 250 == 0:
                    print(f"{counts.total()} done, {failures} failed", flush=True)
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    print(f"{counts.total()} trials, {failures} failed: {summary}", flush=True)
    return int(failures > 0 or bool(left))

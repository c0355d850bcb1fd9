"""Compares what qopt makes of some PyTorch code with what eager does."""

import contextlib
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from campaign import Outcome
from torch.utils._pytree import tree_leaves

import qopt.backend
from qopt._program import Program

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
Scenario = Callable[[Compiler], Iterator[Any]]
"""Makes its own inputs, runs its code through the compiler, and yields all that can be seen."""


class Tolerance(NamedTuple):
    relative: float
    """Of each element, and of the largest."""
    absolute: float = 0


class Seen(NamedTuple):
    """A tensor as it was when the scenario yielded it."""

    values: torch.Tensor
    sharer: int
    """The first tensor of the same yield that has its storage."""


def _snapshot(observation: Any) -> list[Any]:
    storages: dict[int, int] = {}

    def see(index: int, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        leaf = leaf.detach().to_dense()
        address = leaf.untyped_storage().data_ptr() if leaf.numel() else -index - 1
        return Seen(leaf.resolve_conj().resolve_neg().clone(), storages.setdefault(address, index))

    return [see(index, leaf) for index, leaf in enumerate(tree_leaves(observation))]


def _mismatches(got: torch.Tensor, wanted: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    if not (wanted.is_floating_point() or wanted.is_complex()):
        return got != wanted
    wide = torch.complex128 if wanted.is_complex() else torch.float64
    a, b = got.to(wide), wanted.to(wide)
    largest = b.abs().nan_to_num(0, 0, 0).max().item() if b.numel() else 0
    slack = tolerance.absolute + tolerance.relative * largest
    return ~torch.isclose(a, b, rtol=tolerance.relative, atol=slack, equal_nan=True)


def _difference(got: Any, wanted: Any, tolerance: Callable[[torch.dtype], Tolerance]) -> str:
    if not (isinstance(got, Seen) and isinstance(wanted, Seen)):
        return "" if repr(got) == repr(wanted) else f"{got} should be {wanted}"
    a, b = got.values, wanted.values
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return f"{a.dtype} {list(a.shape)} should be {b.dtype} {list(b.shape)}"
    if (wrong := _mismatches(a, b, tolerance(b.dtype))).any():
        some = f"{a[wrong][:4].tolist()} should be {b[wrong][:4].tolist()}"
        return f"{int(wrong.sum())} of {b.numel()} differ: {some}"
    if got.sharer != wanted.sharer:
        return f"shares memory with value {got.sharer}, and should with value {wanted.sharer}"
    return ""


class _Watcher(logging.Handler):
    """Counts compilations, and notes a piece that fails to compile after the importer took it."""

    def __init__(self) -> None:
        super().__init__()
        self.compiled, self.abandoned = 0, ""

    def emit(self, record: logging.LogRecord) -> None:
        if "operators to PyTorch" in str(record.msg):
            self.abandoned = record.getMessage()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        logger, finish = logging.getLogger("qopt"), Program.finish

        def counting(*arguments: Any) -> Any:
            self.compiled += 1
            return finish(*arguments)

        logger.addHandler(self)
        Program.finish = counting  # type: ignore[method-assign,assignment]
        try:
            yield
        finally:
            Program.finish = finish  # type: ignore[method-assign]
            logger.removeHandler(self)


def prepare() -> None:
    """Quietens PyTorch, and imports what each child process would otherwise import again."""
    import torch._dynamo

    warnings.simplefilter("ignore")
    logging.getLogger("qopt").propagate = False
    torch._logging.set_logs(all=logging.CRITICAL)
    torch.set_num_threads(1)
    torch.compile(lambda x: x[1:] + 1, backend="aot_eager", dynamic=True)(torch.ones(4))


def compare(
    scenario: Scenario, tolerance: Callable[[torch.dtype], Tolerance], dynamic: bool | None
) -> Outcome:
    """An error is PyTorch's fault if `aot_eager` raises too, and a wrong value if Dynamo alone
    gives one. Steps after eager raises are not run."""
    expected = []
    with contextlib.suppress(Exception), contextlib.closing(scenario(lambda it: it)) as steps:  # type: ignore[type-var]
        for observation in steps:
            expected.append(_snapshot(observation))
    if not expected:
        return Outcome("invalid in eager")

    def first_problem(backend: Any) -> tuple[int, Outcome | None]:
        torch.compiler.reset()
        steps = scenario(lambda it: torch.compile(it, backend=backend, dynamic=dynamic))
        with contextlib.closing(steps):  # type: ignore[type-var]
            for step, wanted in enumerate(expected):
                try:
                    got = _snapshot(next(steps))
                except Exception:
                    return step, Outcome("error", f"step {step}: {traceback.format_exc(limit=-6)}")
                if len(got) != len(wanted):
                    return step, Outcome(
                        "wrong", f"step {step}: {len(got)} values for {len(wanted)}"
                    )
                for index, pair in enumerate(zip(got, wanted, strict=True)):
                    if difference := _difference(*pair, tolerance):
                        return step, Outcome("wrong", f"step {step}, value {index}: {difference}")
        return len(expected), None

    watcher = _Watcher()
    with watcher.watching():
        step, problem = first_problem(qopt.backend.backend)
    if problem:
        other = "eager" if problem.kind == "wrong" else "aot_eager"
        their_step, theirs = first_problem(other)
        is_theirs = theirs and (
            their_step < step or (their_step == step and theirs.kind == problem.kind)
        )
        excused = Outcome(f"{problem.kind} with backend={other} too", note=problem.problem)
        return excused if is_theirs else problem
    if watcher.abandoned:
        return Outcome("not compiled", watcher.abandoned)
    return Outcome("right" if watcher.compiled else "right without compiled code")

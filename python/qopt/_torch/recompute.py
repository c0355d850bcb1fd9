"""Makes an eager `torch.utils.checkpoint` recompute under the region and state of its first pass.

PyTorch restores only its own autocast and random state, and has no hook for more. So qopt wraps the
two places where a checkpoint keeps its function. The recomputation works on copies of the state,
which are then dropped. It calls the same code as the first pass did, so that code may be compiled.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointFunction

from qopt._torch import private
from qopt._torch.autocast import Link, in_runtime, mirror
from qopt._torch.once import with_side_effects


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _add_kept(item: tuple[Any, str, Any]) -> None:
    mirror().kept = Link(item, mirror().kept)


def keep(owner: Any, name: str) -> None:
    """Notes an attribute that is about to change, if a checkpoint will need its present value."""
    if mirror().kept is not None:
        with_side_effects(_add_kept, (owner, name, _copy(getattr(owner, name))))


class _Checkpoint:
    """One call of `checkpoint`."""

    def __init__(self) -> None:
        self._region, self._was_first_pass = mirror().state, mirror().is_first_pass
        self._start = mirror().kept or Link(None, None)
        self._end: Link | None = None

    @contextlib.contextmanager
    def first_pass(self, is_reentrant: bool) -> Iterator[None]:
        thread = mirror()
        is_outermost = thread.kept is None
        thread.kept = self._start
        thread.is_first_pass |= is_reentrant
        try:
            yield
        finally:
            self._end, thread.is_first_pass = thread.kept, self._was_first_pass
            if is_outermost:
                thread.kept = None

    def recompute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        thread = mirror()
        changes = [
            (thread, "state", self._region),
            (thread, "pending", Link(None, None)),
            (thread, "kept", Link(None, None)),
            (thread, "is_first_pass", False),
        ]
        link: Any = self._end or thread.kept  # The function itself may run a backward pass.
        while link is not self._start:  # The earliest value of an attribute comes last, and stays.
            changes.append(link.item)
            link = link.rest
        present = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
        try:
            for owner, name, value in changes:
                setattr(owner, name, _copy(value))
            with in_runtime(self._region):
                return function(*arguments)
        finally:
            for owner, name, value in present:
                setattr(owner, name, value)


def _reentrant(cls: Any, function: Callable[..., Any], *rest: Any) -> Any:
    apply = super(CheckpointFunction, cls).apply
    if cls is not CheckpointFunction or not torch.is_grad_enabled():
        return apply(function, *rest)
    checkpoint, run = _Checkpoint(), function
    with checkpoint.first_pass(is_reentrant=True):
        result = apply(lambda *arguments: run(*arguments), *rest)
    run = functools.partial(checkpoint.recompute, function)
    return result


@contextlib.contextmanager
def _non_reentrant(saving_hooks: Callable[[Any], Any], frame: Any) -> Iterator[None]:
    checkpoint = _Checkpoint()
    frame.recompute_fn = functools.partial(checkpoint.recompute, frame.recompute_fn)
    with checkpoint.first_pass(is_reentrant=False), saving_hooks(frame):
        yield


@functools.cache
def follow_checkpoints() -> None:
    """From now on, in this process."""
    reentrant: Any = CheckpointFunction
    reentrant.apply = classmethod(_reentrant)
    private.wrap("checkpoint_hook", _non_reentrant)

"""Changes of state in a layer's call, which a compiled checkpoint must not make a second time."""

import collections
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import CheckpointPolicy

from qopt._torch import private

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RESULTS = "qopt.once"

with_side_effects = private.with_side_effects
"""Calls a function that changes Python objects, even where Dynamo is tracing a checkpoint."""


def once(function: _Function) -> _Function:
    """Marks a function that updates its tensors in place. Recomputation gets its saved result.

    Compiled and selective checkpoints see each operator through a dispatch mode. Left to that, they
    would compute the result again in the backward pass, from state that has moved on by then.
    """

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        mode, is_recomputing = private.checkpoint_mode()
        if mode is None:
            return function(*arguments)
        results = mode.storage.setdefault(_RESULTS, collections.deque())
        if is_recomputing:
            return results.popleft()
        with private.without_top_mode():
            torch.fx.traceback.current_meta["recompute"] = CheckpointPolicy.MUST_SAVE
            results.append(run(*arguments))
        return results[-1]

    marked: _Function = torch.compiler.allow_in_graph(run)
    return marked

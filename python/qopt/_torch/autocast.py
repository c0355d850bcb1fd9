"""Autocast regions. Dynamo cannot see the runtime's state, so each thread has a mirror of it here.

A region that is entered outside a trace enters the runtime's too. One that is traced has done its
work by the time the graph runs.
"""

import ctypes
import dataclasses
import functools
import threading
from typing import Any

import torch

from qopt import _native
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import delayed
from qopt.recipe import Float8CurrentScaling, Recipe


@dataclasses.dataclass(frozen=True)
class AutocastState:
    """All that a region sets, and so all that leaving it restores."""

    enabled: bool = False
    calibrating: bool = False
    recipe: Recipe | None = None
    amax_reduction_group: Any = None
    is_in_step: bool = False
    """Whether this region or one around it is enabled."""


class _Pending:
    """A list of the quantizers that wait for their step to end. Dynamo guards no length of it."""

    def __init__(self, quantizer: delayed.DelayedQuantizer | None, rest: "_Pending | None") -> None:
        self.quantizer, self.rest = quantizer, rest


class _Mirror:
    def __init__(self) -> None:
        self.state = AutocastState()
        self.pending = _Pending(None, None)


class _Local(threading.local):
    """Dynamo reads a thread's attributes, but writes them wrongly, so this one never changes."""

    def __init__(self) -> None:
        self.mirror = _Mirror()


_local = _Local()
_DEFAULT_RECIPE = Float8CurrentScaling()


def autocast_state() -> AutocastState:
    """Of this thread's innermost region. Outside any it is disabled, and has no recipe."""
    return _local.mirror.state


def note_use(quantizer: delayed.DelayedQuantizer) -> bool:
    """Notes its use in the outermost enabled region. False if that is not its first."""
    if quantizer.state.is_pending:
        return False
    quantizer.state.is_pending = True
    _local.mirror.pending = _Pending(quantizer, _local.mirror.pending)
    return True


def _take_pending() -> list[delayed.DelayedQuantizer]:
    found = []
    node: Any = _local.mirror.pending
    while node.quantizer is not None:
        node.quantizer.state.is_pending = False
        found.append(node.quantizer)
        node = node.rest
    _local.mirror.pending = node
    return found


@functools.lru_cache(maxsize=64)
def _native_recipe(text: str) -> ctypes.c_void_p:
    return _native.created(_native.runtime().qopt_recipe_get, text.encode())


class autocast:
    """A region in which each `qopt.Linear` quantizes by `recipe`. The innermost one alone counts.

    While `calibrating` and not `enabled`, layers compute as usual and record their amaxes.
    """

    def __init__(
        self,
        enabled: bool = True,
        calibrating: bool = False,
        recipe: Recipe | None = None,
        amax_reduction_group: Any = None,
    ) -> None:
        if recipe is not None and not isinstance(recipe, Recipe):
            raise InvalidArgumentError(
                f"expected one of qopt.recipe's, got {type(recipe).__name__}"
            )
        if recipe is None and (enabled or calibrating):
            recipe = _DEFAULT_RECIPE
        self._settings = enabled, calibrating, recipe, amax_reduction_group
        self._outer: AutocastState | None = None
        self._is_native = False

    def __enter__(self) -> None:
        enabled, calibrating, recipe, _ = self._settings
        if self._outer is not None:
            raise InvalidArgumentError(
                "this autocast region is active already; make another to nest it"
            )
        if enabled and recipe is not None:
            is_supported, reason = recipe.support()
            if not is_supported:
                raise UnsupportedError(reason)
        self._is_native = not torch.compiler.is_compiling()
        if self._is_native:
            handle = recipe and _native_recipe(recipe.to_text())
            _native.runtime().qopt_autocast_enter(1 if enabled else 2 if calibrating else 0, handle)
        self._outer = outer = _local.mirror.state  # Nothing fails from here on.
        _local.mirror.state = AutocastState(*self._settings, outer.is_in_step or enabled)
        if enabled and not outer.is_in_step:
            _local.mirror.pending = _Pending(None, None)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        outer, self._outer = self._outer, None
        if outer is None:
            raise InvalidArgumentError("this autocast region is not active")
        _local.mirror.state = outer
        if self._is_native:
            _native.runtime().qopt_autocast_exit()
        if self._settings[0] and not outer.is_in_step:
            pending = _take_pending()
            if kind is None:
                delayed.end_step([each for each in pending if each.is_forward])

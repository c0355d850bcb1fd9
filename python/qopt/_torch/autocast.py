"""Autocast regions. Dynamo cannot see the runtime's state, so each thread has a mirror of it here.

A region that is entered outside a trace enters the runtime's too. One that is traced has done its
work by the time the graph runs.
"""

import contextlib
import ctypes
import dataclasses
import functools
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from qopt import _native
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import delayed
from qopt._torch.once import with_side_effects
from qopt._torch.quantized import outside_trace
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


class Link:
    """A list, with its latest item first and None last. Dynamo guards no length of it."""

    def __init__(self, item: Any, rest: "Link | None") -> None:
        self.item, self.rest = item, rest


class _Mirror:
    def __init__(self) -> None:
        self.state = AutocastState()
        self.pending = Link(None, None)
        """The delayed quantizers that wait for their step to end."""
        self.kept: Link | None = None
        """Inside an eager checkpoint, the attributes that its recomputation must see again."""
        self.is_first_pass = False
        """Whether gradients are off only because a reentrant checkpoint will compute them later."""
        self.has_recorded = False
        """Whether a layer has recorded an amax in the innermost calibrating region."""


class _Local(threading.local):
    """Dynamo reads a thread's attributes, but writes them wrongly, so this one never changes."""

    def __init__(self) -> None:
        self.mirror = _Mirror()


_local = _Local()
_DEFAULT_RECIPE = Float8CurrentScaling()


def autocast_state() -> AutocastState:
    """Of this thread's innermost region. Outside any it is disabled, and has no recipe."""
    return _local.mirror.state


def mirror() -> _Mirror:
    return _local.mirror


def _add_pending(quantizer: delayed.DelayedQuantizer) -> None:
    quantizer.state.is_pending = True
    _local.mirror.pending = Link(quantizer, _local.mirror.pending)


def note_use(quantizer: delayed.DelayedQuantizer) -> bool:
    """Notes its use in the outermost enabled region. False if that is not its first."""
    if quantizer.state.is_pending:
        return False
    with_side_effects(_add_pending, quantizer)
    return True


def _set_recorded() -> None:
    _local.mirror.has_recorded = True


def note_recording() -> None:
    with_side_effects(_set_recorded)


def _take_pending() -> list[delayed.DelayedQuantizer]:
    found = []
    link: Any = _local.mirror.pending
    while link.item is not None:
        link.item.state.is_pending = False
        found.append(link.item)
        link = link.rest
    _local.mirror.pending = link
    return found


@outside_trace
def _warn_of_idle_calibration(recipe: str) -> None:
    warnings.warn(
        f"calibrating=True recorded nothing under {recipe}. Only layers that obey qopt.autocast "
        "record amaxes, and only for DelayedScaling",
        stacklevel=3,
    )


@functools.lru_cache(maxsize=64)
def _native_recipe(text: str) -> ctypes.c_void_p:
    return _native.created(_native.runtime().qopt_recipe_get, text.encode())


def _enter_runtime(region: AutocastState) -> None:
    handle = region.recipe and _native_recipe(region.recipe.to_text())
    mode = 1 if region.enabled else 2 if region.calibrating else 0
    _native.runtime().qopt_autocast_enter(mode, handle)


@contextlib.contextmanager
def in_runtime(region: AutocastState) -> Iterator[None]:
    """Enters the runtime's region alone, which compiled modules follow."""
    _enter_runtime(region)
    try:
        yield
    finally:
        _native.runtime().qopt_autocast_exit()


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
        outer = _local.mirror.state
        state = AutocastState(*self._settings, outer.is_in_step or enabled)
        self._is_native = not torch.compiler.is_compiling()
        if self._is_native:
            _enter_runtime(state)
        self._outer, _local.mirror.state = outer, state  # Nothing fails from here on.
        if enabled and not outer.is_in_step:
            _local.mirror.pending = Link(None, None)
        if calibrating:
            _local.mirror.has_recorded = False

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
        if self._settings[1] and kind is None and not _local.mirror.has_recorded:
            _warn_of_idle_calibration(type(self._settings[2]).__name__)


# ---- Transformer Engine's other names ----


def fp8_autocast(
    enabled: bool = True,
    calibrating: bool = False,
    fp8_recipe: Recipe | None = None,
    fp8_group: Any = None,
) -> autocast:
    """The earlier spelling of `autocast`."""
    return autocast(enabled, calibrating, fp8_recipe, fp8_group)


def get_default_recipe() -> Recipe:
    """That of a region which names none."""
    return _DEFAULT_RECIPE


def is_fp8_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    """Always true, since every recipe runs on any CPU."""
    return (True, "") if return_reason else True


is_fp8_block_scaling_available = is_mxfp8_available = is_nvfp4_available = is_fp8_available

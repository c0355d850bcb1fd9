"""The scales and the step count of a training layer, and how they are saved and loaded.

They enter `state_dict()` once they are used, so that until then the keys are those of the wide
layer. torch.distributed.checkpoint loads only the keys of a fresh `state_dict()`, and finds names
only among parameters and buffers. So qopt wraps the two functions that decide what it loads.
"""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from qopt._torch import private
from qopt._torch.delayed import ScalingState

_SCALING, _STEPS = "scaling_", "rounding_steps"
_Changes = dict[str, Tensor | None]
"""New state by its key. None starts it afresh."""


@dataclasses.dataclass
class _Origin:
    """Where a weight in a state_dict came from, and what a distributed load brought with it."""

    layer: "StatefulLayer"
    loaded: _Changes


_origins = WeakIdKeyDictionary()


class StatefulLayer(nn.Module):
    """The state is not in buffers, which `to(dtype)` would round and DDP would overwrite."""

    scaling: dict[str, ScalingState]

    def _add_state(self, operands: Iterable[str]) -> None:
        self.scaling = {each: ScalingState() for each in operands}
        with torch.inference_mode(False):
            self._steps = torch.zeros((), dtype=torch.int64, device="cpu")
        self._follow_weight()
        self._offer_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._offer_state()

    def _offer_state(self) -> None:
        """torch.distributed.checkpoint expects each key to be the name of an attribute."""
        vars(self).update({_SCALING + key: state for key, state in self.scaling.items()})
        _follow_distributed_loads()

    @property
    def rounding_steps(self) -> Tensor:
        """How many calls have drawn random bits."""
        return self._steps

    def _follow_weight(self) -> None:
        """Moves the state to the weight's device. On "meta" it would lose its values."""
        device = next(self.parameters(), self._steps).device
        if device.type == "meta":
            return
        with torch.inference_mode(False):
            self._steps = self._steps.to(device)
            for state in self.scaling.values():
                state.data = state.data.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._follow_weight()
        return self

    def _state_keys(self) -> list[str]:
        return [*(_SCALING + key for key in self.scaling), _STEPS]

    def _weight_key(self) -> str:
        """Of the tensor that the state travels with."""
        return "weight"

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key, state in self.scaling.items():
            if (saved := state.saved()) is not None:
                destination[prefix + _SCALING + key] = saved
        if self._steps:
            destination[prefix + _STEPS] = self._steps.clone()
        weight = destination.get(prefix + self._weight_key())
        if weight is not None and not keep_vars:  # The parameter would keep the layer alive.
            _origins[weight] = _Origin(self, {})

    def _take_state(self, state_dict: dict[str, Any], prefix: str, is_whole: bool) -> _Changes:
        """Removes its keys. Only a whole state_dict says that what it lacks was never used."""
        weight, keys = state_dict.get(prefix + self._weight_key()), self._state_keys()
        changes: _Changes = dict.fromkeys(keys if is_whole and weight is not None else ())
        changes |= {key: state_dict.pop(prefix + key) for key in keys if prefix + key in state_dict}
        if weight is not None and weight in _origins:
            changes |= _origins[weight].loaded
        return changes

    def _change_state(self, changes: _Changes) -> None:
        for key, value in changes.items():
            if key == _STEPS:
                self._steps.fill_(0 if value is None else int(value))
            else:
                getattr(self, key).load(value)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: Mapping[str, Any], *rest: Any
    ) -> None:
        # Only what `state_dict()` itself returned has versions; a selection or a shard has none.
        self._change_state(self._take_state(state_dict, prefix, "version" in metadata))
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)
        self._follow_weight()

    def _room_for(self, key: str, shape: torch.Size) -> Tensor:
        """The memory of that state itself, for a saved one of this shape to be read into."""
        if key == _STEPS:
            return self._steps
        state: ScalingState = getattr(self, key)
        state.load(torch.zeros(shape, dtype=torch.float32))
        return state.data[: shape[0]]


# ---- torch.distributed.checkpoint ----


def _plan_state(wanted: dict[str, Any], stored: Mapping[str, Any], weight_key: str) -> None:
    """Has a load fill one layer's state in place, as it does the weight."""
    origin = _origins[wanted[weight_key]]
    prefix = weight_key.removesuffix(origin.layer._weight_key())
    for key in origin.layer._state_keys():
        if prefix + key not in stored:
            origin.layer._change_state({key: None})
            origin.loaded[key] = None
            wanted.pop(prefix + key, None)
            continue
        room = origin.loaded[key] = origin.layer._room_for(key, stored[prefix + key].size)
        wanted.setdefault(prefix + key, room).set_(room)


def _set_up_planner(set_up: Callable[..., None], planner: Any, *args: Any, **kwargs: Any) -> None:
    set_up(planner, *args, **kwargs)
    wanted = planner.state_dict
    stored = planner.metadata.state_dict_metadata if planner.metadata else {}
    for key, value in list(wanted.items()):
        if key in stored and isinstance(value, Tensor) and value in _origins:
            _plan_state(wanted, stored, key)
    for key in stored.keys() - wanted.keys():
        name = key.rpartition(".")[2]
        if name in (_SCALING + "weight", _STEPS) and key.removesuffix(name) + "weight" in wanted:
            warnings.warn(
                f"the checkpoint has '{key}', but that state is not loaded. Load into the "
                "state_dict of a converted model itself, not into copies of its tensors",
                stacklevel=2,
            )
            break


def _load_model_state(load: Callable[..., Any], model: nn.Module, state: Any, options: Any) -> Any:
    """Takes the state past wrappers such as DDP, and from rank 0 to the others if that is asked."""
    layers = {
        private.plain_name(model, f"{name}.{_STEPS}".lstrip(".")).removesuffix(_STEPS): layer
        for name, layer in model.named_modules()
        if isinstance(layer, StatefulLayer)
    }
    if not layers:
        return load(model, state, options)
    rest, is_whole = copy.copy(state), private.has_versions(state)
    changes = [{key: layer._take_state(rest, key, is_whole) for key, layer in layers.items()}]
    if options.broadcast_from_rank0:
        changes = private.tree_map(lambda x: x if x is None else x.cpu(), changes)
        torch.distributed.broadcast_object_list(changes, src=0)
    result = load(model, rest, options)
    for prefix, layer in layers.items():
        layer._change_state(changes[0][prefix])
    return result


@functools.cache
def _follow_distributed_loads() -> None:
    if torch.distributed.is_available():
        private.wrap("set_up_planner", _set_up_planner)
        private.wrap("load_model_state_dict", _load_model_state)

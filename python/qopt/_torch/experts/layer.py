"""transformers' experts: finding the wide ones, and giving them quantized projections.

`wide_experts` finds them, `wide_weights` gives their matrices, and `install` makes the change. The
module keeps its class as a base, and so its activation. Each projection's parameter becomes a child
of the same name.
"""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from qopt._torch import private, record
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.training_experts import AutocastExperts, is_dense, is_experts

_LAST_PROJECTION = "down_proj"


def _first_projection(layer: nn.Module) -> str:
    return "gate_up_proj" if getattr(layer, "has_gate", True) else "up_proj"


def is_transposed(layer: nn.Module) -> bool:
    """Whether its wide weights are [experts, inputs, outputs]."""
    return getattr(layer, "is_transposed", True)


def wide_experts(model: nn.Module) -> dict[str, Any]:
    """The modules, by name, that hold the wide matrices of all of a layer's experts."""
    found = {}
    for name, layer in model.named_modules():
        if is_experts(layer) and (name or not is_dense(layer)):
            weights = map(private.parameters_of(layer).get, projections_of(layer))
            if all(weight is not None and weight.dim() == 3 for weight in weights):
                found[name] = layer
    return found


def projections_of(layer: nn.Module) -> tuple[str, str]:
    """Their names, in the order in which they run."""
    return _first_projection(layer), _LAST_PROJECTION


def wide_weights(layer: nn.Module) -> dict[str, Tensor]:
    """Each projection's weight by name, as a view of shape [experts, outputs, inputs]."""
    weights = {name: getattr(layer, name).detach() for name in projections_of(layer)}
    return {name: it.mT if is_transposed(layer) else it for name, it in weights.items()}


class QuantizedExperts(nn.Module):
    """Comes before the experts' own class, and takes over its calls."""

    _wide_class: type[nn.Module]

    def _project(self, name: str, x: Tensor, choices: Tensor) -> Tensor:
        y: Tensor = getattr(self, name)(x, choices, getattr(self, f"{name}_bias", None))
        return y

    def outputs(self: Any, x: Tensor, choices: Tensor) -> Tensor:
        """What each chosen expert makes of each row, as [rows, k, outputs]."""
        each = choices.reshape(-1, 1)
        hidden = self._project(_first_projection(self), x, choices)
        if hasattr(self, "has_gate"):
            y = self._project(_LAST_PROJECTION, private.activate_experts(self, hidden), each)
            y = private.finish_experts(self, y, each[:, 0])
        else:
            gate, up = hidden.chunk(2, -1)
            y = self._project(_LAST_PROJECTION, up * self.act_fn(gate), each)
        result: Tensor = y.view(*choices.shape, y.shape[-1])
        return result

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        weighted = self.outputs(hidden_states, top_k_index) * top_k_weights.unsqueeze(-1)
        return weighted.sum(1).to(hidden_states.dtype)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if prefix + _LAST_PROJECTION in state_dict:
            warnings.warn(record.WIDE_AGAIN, stacklevel=2)
            self._make_wide()
            self._load_from_state_dict(state_dict, prefix, *rest)
        else:
            super()._load_from_state_dict(state_dict, prefix, *rest)

    def _make_wide(self) -> None:
        """Turns the module back into what it was, with weights that are still to be loaded."""
        for name in projections_of(self):
            projection = getattr(self, name)
            experts, *sizes = projection._shape()
            sizes = sizes[::-1] if is_transposed(self) else sizes
            weight = projection.weight_data.new_empty(experts, *sizes, dtype=projection._dtype)
            delattr(self, name)
            self.register_parameter(name, nn.Parameter(weight))
            if (bias := private.buffers_of(self).pop(f"{name}_bias", None)) is not None:
                self.register_parameter(f"{name}_bias", nn.Parameter(bias))
        self.__class__ = self._wide_class  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new_experts, (self._wide_class,), nn.Module.__getstate__(self)


@functools.cache
def _quantized_class(wide: type) -> type[QuantizedExperts]:
    members = {"__module__": __name__, "_wide_class": wide}
    return type(f"Quantized{wide.__name__}", (QuantizedExperts, wide), members)


def _new_experts(wide: type) -> QuantizedExperts:
    """Pickles name this function."""
    return object.__new__(_quantized_class(wide))


def install(model: nn.Module, name: str, projections: Mapping[str, QuantizedProjection]) -> None:
    """Replaces each wide weight of the experts called `name` by the projection under its name."""
    layer = model.get_submodule(name)
    for key in projections_of(layer):
        delattr(layer, key)
        layer.add_module(key, projections[key].train(layer.training))
        if (bias := private.parameters_of(layer).get(f"{key}_bias")) is not None:
            delattr(layer, f"{key}_bias")
            layer.register_buffer(f"{key}_bias", bias.detach())
    if is_dense(layer):
        from qopt._torch.experts.llama4 import RoutedLlama4Moe

        model.get_submodule(name.rpartition(".")[0]).__class__ = RoutedLlama4Moe
    wide = type(layer).__bases__[1] if isinstance(layer, AutocastExperts) else type(layer)
    layer.__class__ = _quantized_class(wide)

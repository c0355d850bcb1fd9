"""Which of a model's layers can be converted, and telling the user about the rest."""

import collections
import logging
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch.inference import QuantizedLayer

Filter = Callable[[nn.Module, str], bool]

_LARGE_SHARE = 0.25
_SET_UP_METHODS = {"__init__", "reset_parameters", "extra_repr", "__repr__"}
_log = logging.getLogger("qopt")


def is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is [inputs, outputs]."""
    module = sys.modules.get("transformers.pytorch_utils")
    return module is not None and isinstance(layer, module.Conv1D)


def matrix_of(layer: Any) -> Tensor:
    """The weight, with its rows along the outputs."""
    weight: Tensor = layer.weight.detach()
    return weight.T if is_conv1d(layer) else weight


def _has_methods_of_its_own(kind: type) -> bool:
    """Whether a subclass may compute something else than its base, or offers more."""
    for each in kind.__mro__:
        if each is nn.Linear or each.__module__.startswith(("qopt.", "transformers.pytorch_utils")):
            return False
        members = vars(each).items()
        if any(not _is_set_up(name, member) for name, member in members):
            return True
    return True


def _is_set_up(name: str, member: Any) -> bool:
    is_method = callable(member) or isinstance(member, property | classmethod | staticmethod)
    return name in _SET_UP_METHODS or (name.startswith("__") and not is_method)


def _obstacle(layer: nn.Module) -> str | None:
    """Why a linear layer cannot be converted."""
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention reads it without calling the layer"
    if nn.utils.parametrize.is_parametrized(layer):
        return "the layer is parametrized"
    if _has_methods_of_its_own(type(layer)):
        return f"{type(layer).__name__} has methods of its own"
    return "the layer's forward has been replaced" if "forward" in vars(layer) else None


class Selection:
    """The linear layers that are to be converted, and why each other layer is not."""

    def __init__(self, model: nn.Module, filter_fn: Filter | None) -> None:
        self.layers: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}
        self._model = model
        self._total_bytes = sum(weight.nbytes for weight, _ in self._matrices().values())
        for name, layer in model.named_modules():
            if not isinstance(layer, nn.Linear) and not is_conv1d(layer):
                continue
            if obstacle := _obstacle(layer):
                self.reasons[name] = obstacle
                continue
            if is_conv1d(layer):  # Filters are written for nn.Linear.
                vars(layer).update(in_features=layer.nx, out_features=layer.nf)
            if filter_fn is None or filter_fn(layer, name):
                self.layers[name] = layer
            else:
                self.reasons[name] = "filter_fn declined it"

    def leave_out(self, name: str, reason: str) -> None:
        del self.layers[name]
        self.reasons[name] = reason

    def _matrices(self) -> dict[int, tuple[Tensor, str]]:
        """Each parameter of two axes or more, once, with the name of a layer that holds it."""
        return {
            id(weight): (weight, name)
            for name, layer in reversed([*self._model.named_modules()])
            for weight in layer.parameters(recurse=False)
            if not torch.nn.parameter.is_lazy(weight) and weight.dim() >= 2
        }

    def _reason(self, name: str) -> str:
        holder = name.partition(".parametrizations.")[0]
        holder = "" if holder.startswith("parametrizations.") else holder
        kind = type(self._model.get_submodule(name)).__name__
        return self.reasons.get(holder, f"{kind} is not a linear layer")

    def report(self, function: str, converted: Collection[Tensor] = ()) -> None:
        """Logs what was done, as a warning if it is little. `converted` are still parameters."""
        left: dict[str, list[tuple[str, int]]] = collections.defaultdict(list)
        done = {id(weight) for weight in converted}
        for key, (weight, name) in reversed(self._matrices().items()):
            if key not in done:
                left[self._reason(name)].append((name or "the model", weight.nbytes))
        sizes = {reason: sum(size for _, size in each) for reason, each in left.items()}
        total = max(self._total_bytes, 1)
        share = sum(sizes.values()) / total
        lines = [
            f"qopt.{function} converted {len(self.layers)} linear layers, and left {share:.0%} of "
            f"the weights' {total:,} bytes wide"
        ]
        for reason in sorted(sizes, key=sizes.__getitem__, reverse=True):
            more = f" and {len(left[reason]) - 1} more" if len(left[reason]) > 1 else ""
            lines.append(f"{sizes[reason] / total:4.0%} in '{left[reason][0][0]}'{more}: {reason}")
        if not self.layers and any(isinstance(m, QuantizedLayer) for m in self._model.modules()):
            lines.append("Layers that are quantized already keep their format")
        if share >= _LARGE_SHARE or not self.layers:
            warnings.warn("\n  ".join(lines), stacklevel=3)
        else:
            _log.info("%s", "\n  ".join(lines))

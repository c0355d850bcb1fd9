"""Notices, in a small part of a token's time, that a model is no longer the one that was traced."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from qopt import _native
from qopt._module import on_torch_threads
from qopt._torch import private, weights


def foreign_hook(model: nn.Module) -> str | None:
    """The name of a layer with a hook of the user's, which compiled code would never call."""
    for name, layer in itertools.islice(model.named_modules(), 1, None):
        hooks = *private.forward_pre_hooks(layer).values(), *private.forward_hooks(layer).values()
        for hook in hooks:
            if not getattr(hook, "__module__", "").startswith(("qopt.", "transformers.")):
                return str(name)
    return None


class Watch:
    """Sees what the guards of torch.compile's weights see, and layers and hooks that change."""

    def __init__(self, model: nn.Module) -> None:
        self._tables = [table for layer in model.modules() for table in private.tables_of(layer)]
        # Holding the members keeps their ids from being used again.
        self._members = [each for table in self._tables for each in table.values()]
        self._tensors = [*model.parameters(), *model.buffers()]
        self._versioned = [tensor for tensor in self._tensors if not tensor.is_inference()]
        numbered: Any = dict(enumerate(self._tensors))
        is_whole = {key: weights.is_small(tensor) for key, tensor in numbered.items()}
        self._stamps = weights.Stamps(numbered, is_whole)
        self._expected = self._state()

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self._tensors)

    def _state(self) -> list[list[Any]]:
        members = itertools.chain.from_iterable(map(dict.values, filter(None, self._tables)))
        return [
            [*map(id, members)],
            [*map(Tensor.data_ptr, self._tensors)],
            [*map(private.version_of, self._versioned)],
        ]

    def holds(self) -> bool:
        # The addresses come first: they show that the memory which is hashed is still there.
        return (
            self._state() == self._expected
            and on_torch_threads(_native.runtime().qopt_fingerprint, self._stamps.table)
            == self._stamps.expected
        )

"""What qopt's linear layers do to behave like PyTorch's, wherever those are used."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch import private

_HOOK_KEY = -1  # PyTorch numbers hooks from 0. With one key, all layers share compiled code.


def _keep_called(layer: nn.Module, arguments: Any) -> None:
    """Pickles name this function."""


class AlwaysCalled(nn.Module):
    """nn.TransformerEncoderLayer has a fast path that reads its linears' weights and never calls
    them. It leaves that path if one has a hook, so these layers have one that does nothing."""

    def _add_hook(self) -> None:
        private.forward_pre_hooks(self)[_HOOK_KEY] = _keep_called

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._add_hook()  # Pickles from qopt 0.1.0 lack it.


def drop_needless_hooks(model: nn.Module) -> None:
    """Removes AlwaysCalled's hooks from a transformers model without nn.TransformerEncoderLayer.

    Dynamo checks each hook at every call. Other modules keep theirs, since they may be a part of
    such a layer.
    """
    layers = [*model.modules()]
    has_fast_path = any(isinstance(each, nn.TransformerEncoderLayer) for each in layers)
    if hasattr(model, "save_pretrained") and not has_fast_path:
        for each in layers:
            private.forward_pre_hooks(each).pop(_HOOK_KEY, None)


def under_torch_autocast(x: Tensor, *others: Tensor | None) -> list[Any]:
    """The operands in the dtype that torch.autocast, if it is on, gives those of a linear."""
    device = x.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return [x, *others]
    dtype = torch.get_autocast_dtype(device)
    return [None if each is None else each.to(dtype) for each in (x, *others)]


def each_sequence(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a linear to a nested tensor, which nn.TransformerEncoder makes of a padded batch."""
    if x.layout == torch.jagged:
        jagged: Any = x
        values = forward(jagged.values())
        return torch.nested.nested_tensor_from_jagged(values, jagged.offsets(), jagged.lengths())
    sequences = x.unbind()
    results = forward(torch.cat(sequences)).split([len(each) for each in sequences])
    return torch.nested.as_nested_tensor(list(results))

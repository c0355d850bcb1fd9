"""The `weight` of a quantized layer: a copy, which refuses writes because they would be lost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qopt._errors import UnsupportedError
from qopt._torch import private

CANNOT_WRITE = (
    "a quantized layer keeps only codes, so its weight cannot be changed. Change or merge "
    "weights before qopt.quantize_, or take a tensor of your own with weight.clone()"
)

_OPERATORS = "add sub mul truediv div floordiv mod pow matmul and or xor lshift rshift"
_WRITING_METHODS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
_HARMLESS_METHODS = {"requires_grad_", "detach_", "share_memory_"}


def _written(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """The arguments that a call writes, by PyTorch's conventions for names."""
    name = getattr(function, "__name__", "").partition(".")[0]  # An operator's has its overload.
    writes_first = (
        (name.endswith("_") and not name.endswith("__") and name not in _HARMLESS_METHODS)
        or name in _WRITING_METHODS
        or (name == "__set__" and function.__self__.__name__ == "data")
        or keywords.get("inplace")
    )
    first = [*arguments, *keywords.values()][:1] if writes_first else []
    return [*private.tree_leaves([first, keywords.get("out")])]


def _shares_storage(a: Tensor, b: Tensor) -> bool:
    return a.layout == torch.strided and a.untyped_storage() is b.untyped_storage()


class ReadOnlyWeight(Tensor):
    """Its views are read-only too. Whatever is computed from it is a plain tensor."""

    @staticmethod
    def of(values: Tensor) -> Tensor:
        """It passes for a frozen parameter, which transformers needs in order to tie it."""
        weight = values.as_subclass(ReadOnlyWeight)
        private.pass_for_parameter(weight)
        return weight

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(each, cls) for each in _written(func, args, kwargs)):
            raise UnsupportedError(CANNOT_WRITE)
        with private.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
            if isinstance(result, np.ndarray):
                result.flags.writeable = False
            ours = [each for each in private.tree_leaves([args, kwargs]) if isinstance(each, cls)]

            def protect(value: Any) -> Any:
                is_view = type(value) is Tensor and any(
                    _shares_storage(value, each) for each in ours
                )
                return value.as_subclass(cls) if is_view else value

            has_tensors = any(isinstance(each, Tensor) for each in private.tree_leaves(result))
            return private.tree_map(protect, result) if has_tensors else result

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

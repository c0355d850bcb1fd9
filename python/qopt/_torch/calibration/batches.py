"""Calls a model on the user's sample inputs."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch.calibration.wide_products import in_float32

_HINT = "an iterable of input_ids, of dicts of keyword inputs, or of tuples of inputs"


@dataclasses.dataclass
class Batch:
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def run(self, model: nn.Module) -> Any:
        """One layer at a time, even if the model is from `from_pretrained`."""
        keywords = dict(self.keywords)
        if hasattr(getattr(model, "config", None), "use_cache"):
            keywords.pop("labels", None)
            keywords["use_cache"] = False
        return getattr(vars(model).get("forward"), "eager", model)(*self.arguments, **keywords)

    def count_rows(self) -> int:
        """The tokens of the first input, or its vectors if it has floats."""
        inputs = (it for it in (*self.arguments, *self.keywords.values()) if isinstance(it, Tensor))
        x = next(inputs, torch.empty(()))
        return math.prod(x.shape[:-1] if x.is_floating_point() else x.shape)

    def real_rows(self, x: Tensor) -> Tensor:
        """`x` as a matrix, without the rows of padding."""
        rows, mask = x.reshape(-1, x.shape[-1]), self.keywords.get("attention_mask")
        has_mask = isinstance(mask, Tensor) and mask.dim() == 2 and mask.numel() == len(rows)
        return rows[mask.flatten() != 0] if has_mask else rows  # type: ignore[union-attr]


def _as_input(value: Any) -> Any:
    """Token ids may be lists, and may lack the axis of the batch."""
    if isinstance(value, list) or hasattr(value, "__array__"):
        value = torch.as_tensor(value)
    is_ids = isinstance(value, Tensor) and value.dim() == 1 and not value.is_floating_point()
    return value[None] if is_ids else value


def _batch(item: Any) -> Batch:
    if isinstance(item, Mapping):
        return Batch((), {name: _as_input(value) for name, value in item.items()})
    if isinstance(item, str | bytes):
        raise TypeError("it is text; tokenize it first")
    is_several = isinstance(item, list | tuple) and any(isinstance(it, Tensor) for it in item)
    return Batch(tuple(item) if is_several else (_as_input(item),), {})


def read(calibration: Any) -> list[Batch]:
    if isinstance(calibration, str | Mapping) or not isinstance(calibration, Iterable):
        raise InvalidArgumentError(f"calibration is {_HINT}, not a {type(calibration).__name__}")
    batches: list[Batch] = []
    for item in calibration:
        try:
            batches.append(_batch(item))
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"calibration batch {len(batches)}: {error}") from error
    if not batches:
        raise InvalidArgumentError(f"calibration is empty; it is {_HINT}")
    return batches


def positional(forward: Callable[..., Any], arguments: Any, keywords: Any) -> tuple[Any, ...]:
    """A call's inputs in the order of the parameters, even if it named some."""
    return inspect.signature(forward).bind(*arguments, **keywords).args


@contextlib.contextmanager
def blamed(index: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        message = f"the model fails on calibration batch {index}: {error}"
        raise InvalidArgumentError(message) from error


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turns dropout off for a while, keeps running statistics, and speeds up slow products."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        with in_float32():
            yield
    finally:
        for layer, was_training in modes:
            layer.training = was_training


@contextlib.contextmanager
def replaced_forward(layer: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(layer).get("forward")
    vars(layer)["forward"] = forward
    try:
        yield
    finally:
        del vars(layer)["forward"]
        if own:
            vars(layer)["forward"] = own

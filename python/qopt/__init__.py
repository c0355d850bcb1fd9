"""A quantization compiler for CPUs. Importing it needs only NumPy."""

from collections.abc import Callable
from typing import Any

from qopt._errors import Error, FileError, InvalidArgumentError, UnsupportedError
from qopt._module import Module, compile
from qopt._report import Report

__all__ = [
    "Error",
    "FileError",
    "InvalidArgumentError",
    "Module",
    "Report",
    "UnsupportedError",
    "clear_weight_cache",
    "compile",
    "explain",
]


def explain(
    model: Callable[..., Any], *example_inputs: Any, dynamic: bool = False, **options: Any
) -> Report:
    """Compiles `model` as the torch.compile backend does, calls it once, and says what ran.

    Gradients are off unless an example input requires them. `options` are the backend's.
    """
    from qopt import backend

    return backend.explain(model, example_inputs, dynamic, options)


def clear_weight_cache() -> None:
    """Makes every graph compiled by torch.compile read its weights again at its next call."""
    from qopt._torch import segment

    segment.clear_all()

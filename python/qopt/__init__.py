"""A quantization compiler for CPUs. Importing it needs only NumPy."""

import importlib.util
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qopt._accuracy import error_report
from qopt._errors import Error, FileError, InvalidArgumentError, UnsupportedError
from qopt._module import Module, compile
from qopt._program import split_keywords
from qopt._report import Report

if TYPE_CHECKING:
    from qopt import onnxruntime as onnxruntime
    from qopt import parallel as parallel
    from qopt import recipe as recipe
    from qopt._torch.public import *  # noqa: F403

__all__ = [
    "Error",
    "FileError",
    "InvalidArgumentError",
    "Module",
    "Report",
    "UnsupportedError",
    "clear_weight_cache",
    "compile",
    "error_report",
    "explain",
]


def explain(
    model: Callable[..., Any],
    *example_inputs: Any,
    dynamic: bool = False,
    backward: bool = False,
    **options: Any,
) -> Report:
    """Compiles `model` as the torch.compile backend does, calls it once, and says what ran.

    Gradients are off unless an example input requires them or `backward` is set; then the backward
    pass runs too. Keywords are the backend's options, or else go to the model. One from
    `from_pretrained` reports on the code that it runs anyway.
    """
    from qopt import backend

    keywords, options = split_keywords(model, options)
    explain_itself = getattr(getattr(model, "forward", None), "explain", None)
    if explain_itself and not backward:
        report: Report = explain_itself(example_inputs, keywords, options)
        return report
    return backend.explain(model, example_inputs, dynamic, options, keywords, backward)


def clear_weight_cache() -> None:
    """Makes what torch.compile or from_pretrained compiled read its weights again when called."""
    from qopt._torch import segment

    segment.clear_all()


def __getattr__(name: str) -> Any:
    """The names that need torch are imported at their first use."""
    if name in ("onnxruntime", "parallel", "recipe"):
        return importlib.import_module(f"qopt.{name}")
    if not name.startswith("_") and importlib.util.find_spec("torch"):
        public = importlib.import_module("qopt._torch.public")
        if name in public.__all__:
            return globals().setdefault(name, getattr(public, name))
    raise AttributeError(f"module 'qopt' has no attribute '{name}'")


if "torch" in sys.modules:  # So that torch.export.load finds the operators.
    importlib.import_module("qopt._torch.ops")

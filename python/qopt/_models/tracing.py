"""Compiles one function of a model for all sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import UnsupportedError
from qopt._module import Module
from qopt._program import Options
from qopt._torch import progress
from qopt._torch.exported import ExportedModule

Example = tuple[Tensor, Mapping[int, str]]
"""An input, with the names of its dynamic axes."""


def compile_function(function: nn.Module, examples: Sequence[Example], options: Options) -> Module:
    """The code reads the weights that it does not pack where they lie."""
    sizes: dict[str, Any] = {
        name: torch.export.Dim(name) for _, axes in examples for name in axes.values()
    }
    sizes["length"] = torch.export.Dim.DYNAMIC  # A table of positions may limit it.
    shapes = torch.export.ShapesCollection()
    for tensor, axes in examples:
        shapes[tensor] = {axis: sizes[name] for axis, name in axes.items()}
    steps = iter(progress.each(["trace", "compile"], "compiling"))
    next(steps)
    try:
        with torch.no_grad():
            exported = torch.export.export(
                function,
                tuple(tensor for tensor, _ in examples),
                dynamic_shapes=shapes,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
    except Exception as error:  # Whatever the model's own code raises.
        first_line = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"torch.export cannot trace it: {first_line}") from error
    next(steps)
    module = ExportedModule(exported, None, options, borrows=True)
    next(steps, None)
    return module

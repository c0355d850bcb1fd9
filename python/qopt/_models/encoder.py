"""A model without a cache, compiled once for each set of inputs that it is called with."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._models.tracing import compile_function
from qopt._module import Module
from qopt._program import Options

_TOKEN_INPUTS = "input_ids", "attention_mask", "token_type_ids", "position_ids"


class _Call(nn.Module):
    """Takes and gives plain tensors. Tracing it tells `output` the class and the fields."""

    def __init__(self, model: Any, names: Sequence[str], note_output: Any) -> None:
        super().__init__()
        self.model, self._names, self._note_output = model, names, note_output

    def forward(self, *tensors: Tensor) -> Any:
        inputs = dict(zip(self._names, tensors, strict=True))
        forward = type(self.model).forward
        output = forward(self.model, **inputs, return_dict=True)
        self._note_output(type(output), [*output.keys()])
        return output.to_tuple()


class Encoder:
    def __init__(self, model: Any, options: Options) -> None:
        self._model, self._options = model, options
        self._modules: dict[tuple[str, ...], Module] = {}
        self._output_class: Any = None
        self._fields: list[str] = []

    def obstacle(self, inputs: Mapping[str, Any]) -> str | None:
        """Why no compiled function can serve this call."""
        for name in sorted(inputs.keys() - {*_TOKEN_INPUTS}):
            return f"it is given {name}"
        if "input_ids" not in inputs:
            return "it is given no input_ids"
        shape = inputs["input_ids"].shape
        if len(shape) != 2 or 0 in shape or any(each.shape != shape for each in inputs.values()):
            return "its inputs are not matrices of one shape"
        return "it is given floats" if any(map(torch.is_floating_point, inputs.values())) else None

    def _note_output(self, output_class: Any, fields: list[str]) -> None:
        self._output_class, self._fields = output_class, fields

    def module(self, inputs: Mapping[str, Any]) -> Module:
        names = tuple(filter(inputs.__contains__, _TOKEN_INPUTS))
        if names not in self._modules:
            axes = {0: "batch", 1: "length"}
            examples = [(torch.ones(3, 5, dtype=torch.int64), axes) for _ in names]
            function = _Call(self._model, names, self._note_output)
            self._modules[names] = compile_function(function, examples, self._options)
        return self._modules[names]

    def run(self, module: Module, inputs: Mapping[str, Any]) -> Any:
        results = module(*(inputs[name].long() for name in _TOKEN_INPUTS if name in inputs))
        results = results if isinstance(results, tuple) else (results,)
        return self._output_class(**dict(zip(self._fields, results, strict=True)))

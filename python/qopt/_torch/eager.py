"""Runs one of qopt's operators outside any graph, by compiling a graph of that operator alone."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from qopt._module import Module
from qopt._program import Options, Program
from qopt._torch import serialize


@dataclasses.dataclass(frozen=True)
class Size:
    """A length that follows from the number of rows, in the importer's notation."""

    source: str = "Symbol('rows')"

    def __add__(self, number: int) -> "Size":
        return Size(f"Add({self.source}, Integer({number}))")

    def __mul__(self, number: int) -> "Size":
        return Size(f"Mul({self.source}, Integer({number}))")

    def __floordiv__(self, number: int) -> "Size":
        return Size(f"FloorDiv({self.source}, Integer({number}))")


class Spec(NamedTuple):
    dtype: torch.dtype
    shape: tuple[Size | int, ...]


class _Graph:
    def __init__(self) -> None:
        self.tensors: dict[str, serialize.Json] = {}

    def define(self, spec: Spec) -> serialize.Json:
        name = f"t{len(self.tensors)}"
        self.tensors[name] = {
            "dtype": serialize.SCALAR_TYPES.get(spec.dtype, 0),
            "sizes": [
                {"as_expr": {"expr_str": size.source}}
                if isinstance(size, Size)
                else {"as_int": size}
                for size in spec.shape
            ],
        }
        return {"as_tensor": {"name": name}}

    def argument(self, value: Any) -> serialize.Json:
        match value:
            case Spec():
                return self.define(value)
            case list():
                return {"as_tensors": [self.define(spec)["as_tensor"] for spec in value]}
            case None:
                return {"as_none": True}
        return {{bool: "as_bool", int: "as_int", str: "as_string"}[type(value)]: value}


def compile_operator(
    name: str, arguments: Mapping[str, Any], results: Sequence[Spec], gpu: str | None
) -> Module:
    """The module takes the tensors among `arguments`, in their order."""
    graph = _Graph()
    inputs = [{"name": key, "arg": graph.argument(value)} for key, value in arguments.items()]
    parameters = [{"as_tensor": {"name": tensor}} for tensor in graph.tensors]
    outputs = [graph.define(spec) for spec in results]
    node = {"name": name, "target": f"qopt.{name}.default", "inputs": inputs, "outputs": outputs}
    body = {
        "inputs": parameters,
        "outputs": outputs,
        "nodes": [node],
        "tensor_values": graph.tensors,
    }
    model = {"schema_version": {"major": 8}, "graph_module": {"graph": body, "signature": {}}}
    program = Program(Options(gpu=gpu))
    program.read_aten(f"qopt.{name}", json.dumps(model), {})
    return Module(program.finish(), None)

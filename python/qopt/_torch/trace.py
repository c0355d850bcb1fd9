"""Turns a plain inference graph from Dynamo into ATen, in a fraction of AOTAutograd's time.

A graph is plain if it has ordinary CPU tensors of static shapes, needs no gradients, and updates in
place only tensors that have no views. The result is what AOTAutograd would give: functional, with
a `copy_` at the end for each updated input.
"""

import collections
import dataclasses
import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from qopt._torch import private
from qopt._torch.breakdown import Breakdown, Layout, NotPlainError, Variable, record
from qopt._torch.partition import is_view


@dataclasses.dataclass
class Traced:
    module: fx.GraphModule
    static: list[int]
    """The inputs that are weights,"""
    updated: list[int]
    """and those that it writes."""


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return (
        type(value) is private.FakeTensor
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.is_nested or value.is_conj() or value.is_neg())
        and not (value.requires_grad and torch.is_grad_enabled())
        and not private.is_symbolic(value)
    )


def _does_nothing(node: fx.Node) -> bool:
    """Dynamo leaves a node behind for some attributes that it has read, such as `x.is_meta`."""
    return node.target is private.log_api_usage or (node.target is getattr and not node.users)


def _check_node(node: fx.Node) -> None:
    if node.op == "output" or _does_nothing(node):
        return
    if node.op in ("get_attr", "call_module") or not _is_plain(node.meta.get("example_value")):
        raise NotPlainError(f"{node.name} is no plain tensor")


@dataclasses.dataclass
class _Operand:
    """Stands for a tensor in a call's arguments."""

    index: int


def _run(node: fx.Node, arguments: Any, operands: Sequence[Tensor]) -> Any:
    args, kwargs = fx.node.map_aggregate(
        arguments, lambda x: operands[x.index] if isinstance(x, _Operand) else x
    )
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


class _Tracer:
    """Fake tensors are slow and layers repeat each other, so each distinct call runs once."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self._fakes = private.FakeTensorMode()
        self._breakdowns: dict[Hashable, Breakdown] = {}
        self._inputs: dict[Hashable, Tensor] = {}

    def add_input(self, name: str, example: Tensor) -> Variable:
        key = shape, strides, dtype = example.shape, example.stride(), example.dtype
        if key not in self._inputs:
            with self._fakes:
                self._inputs[key] = torch.empty_strided(shape, strides, dtype=dtype)
        node = self.graph.placeholder(name)
        node.meta["val"] = self._inputs[key]
        return Variable(node)

    def add_call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        operands: dict[Variable, _Operand] = {}

        def numbered(x: Any) -> Any:
            return operands.setdefault(x, _Operand(len(operands))) if isinstance(x, Variable) else x

        arguments = fx.node.map_aggregate((args, kwargs), numbered)
        layouts = tuple(Layout.of(operand.node.meta["val"]) for operand in operands)
        key = node.target, repr(arguments), layouts  # As values, 1 equals 1.0, and 0.0 equals -0.0.
        if key not in self._breakdowns:
            call = functools.partial(_run, node, arguments)
            self._breakdowns[key] = record(call, layouts, self._fakes, self.constants)
        origin = {name: node.meta.get(name) for name in ("stack_trace", "nn_module_stack")}
        return self._breakdowns[key].copy_to(self.graph, [*operands], origin)


def _base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def trace(source: fx.GraphModule, examples: Sequence[Any]) -> Traced:
    """Raises NotPlainError, and changes nothing, if the graph is not plain."""
    for node in source.graph.nodes:
        _check_node(node)
    tracer, sources = _Tracer(), source.graph.find_nodes(op="placeholder")
    inputs = [tracer.add_input(f"arg{i}_1", example) for i, example in enumerate(examples)]
    values: dict[fx.Node, Any] = dict(zip(sources, inputs, strict=True))
    for node in source.graph.nodes:
        if node.op.startswith("call_") and not _does_nothing(node):
            values[node] = tracer.add_call(node, *fx.map_arg((node.args, node.kwargs), values.get))
    results: Any = source.graph.output_node().args[0]
    outputs = [values[node].node for node in results]

    graph, updated = tracer.graph, []
    sharers = collections.Counter(example.untyped_storage() for example in examples)
    returned = set(map(_base_of, outputs))
    for i, node in enumerate(graph.find_nodes(op="placeholder")):
        if (last := inputs[i].node) is node:
            continue
        if sharers[examples[i].untyped_storage()] > 1 or last in returned:
            raise NotPlainError("an updated input shares its memory")
        write = graph.call_function(torch.ops.aten.copy_.default, (node, last))
        write.meta["val"] = node.meta["val"]
        updated.append(i)
    graph.output(tuple(outputs))
    graph.eliminate_dead_code()

    module = private.LazyGraphModule(tracer.constants, graph)
    return Traced(module, private.static_inputs(source), updated)

"""Turns a plain inference graph from Dynamo into ATen, in a fifth of AOTAutograd's time.

A graph is plain if it has ordinary CPU tensors of static shapes, needs no gradients, and updates in
place only tensors that have no views. The result is what AOTAutograd would give: functional, with
a `copy_` at the end for each updated input.
"""

import collections
import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class NotPlainError(Exception):
    """Says why the graph needs AOTAutograd."""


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
        type(value) is fake_tensor.FakeTensor
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.is_nested or value.is_conj() or value.is_neg())
        and not (value.requires_grad and torch.is_grad_enabled())
        and not value._has_symbolic_sizes_strides
    )


def _check_node(node: fx.Node) -> None:
    if node.op == "output" or node.target is torch._C._log_api_usage_once:
        return
    if node.op in ("get_attr", "call_module") or not _is_plain(node.meta.get("example_value")):
        raise NotPlainError(f"{node.name} is no plain tensor")


@functools.cache
def _out_of_place(op: OpOverload) -> Any:
    def names(op: OpOverload) -> list[str]:
        return [argument.name for argument in op._schema.arguments]

    twin: Any = getattr(getattr(aten, op._opname.removesuffix("_"), None), op._overloadname, None)
    is_special = {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded} & {*op.tags}
    if op.namespace != "aten" or twin in (None, op) or is_special or names(twin) != names(op):
        raise NotPlainError(f"{op} has no functional twin")
    return twin


class _Recorder(TorchDispatchMode):
    def __init__(self, fakes: fake_tensor.FakeTensorMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self.origin: dict[str, Any] = {}
        self._aliased: set[int] = set()
        self._fakes = fakes
        self._nodes: dict[int, fx.Node] = {}  # By the tensor's id. Its first node keeps it alive.

    def define(self, node: fx.Node, value: Any) -> None:
        node.meta.update(self.origin, val=value)
        if isinstance(value, Tensor) and id(value) not in self._nodes:
            self._nodes[id(value)] = node
            return
        if not isinstance(value, list | tuple):
            raise NotPlainError(f"{node.target} gives no new tensor")
        for i, item in enumerate(value):
            self.define(self.graph.call_function(operator.getitem, (node, i)), item)

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._nodes:
            raise NotPlainError("a tensor comes from outside the graph")
        return self._nodes[id(value)]

    def _call(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        operands = fx.node.map_aggregate((args, kwargs), self.node_of)
        result = op(*args, **kwargs)
        self.define(self.graph.call_function(op, *operands), result)
        if op.is_view:
            views = result if isinstance(result, list | tuple) else [result]
            self._aliased.update(map(id, [args[0], *views]))
        return result

    def _constant(self, value: Tensor) -> Any:
        name = f"_tensor_constant{len(self.constants)}"
        self.constants[name], fake = value, self._fakes.from_tensor(value)
        self.define(self.graph.create_node("get_attr", name), fake)
        return self._call(aten.lift_fresh_copy.default, (fake,), {})

    def _update(self, op: OpOverload, args: Any, kwargs: Any) -> Tensor:
        twin, target = _out_of_place(op), args[0]
        if not isinstance(target, Tensor) or id(target) in self._aliased:
            raise NotPlainError(f"{op} writes to shared memory")
        result = self._call(twin, args, kwargs)
        if (result.dtype, result.stride()) != (target.dtype, target.stride()):
            raise NotPlainError(f"{op} converts its result")
        self._nodes[id(target)] = self.node_of(result)
        return target

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":  # Asks a fake tensor for its device or layout.
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self._constant(args[0])
        return (self._update if op._schema.is_mutable else self._call)(op, args, kwargs)


class _Interpreter(fx.Interpreter):
    def __init__(self, source: fx.GraphModule, recorder: _Recorder) -> None:
        super().__init__(source)
        self.extra_traceback, self._recorder = False, recorder

    def run_node(self, n: fx.Node) -> Any:
        self._recorder.origin = {key: n.meta.get(key) for key in ("stack_trace", "nn_module_stack")}
        return super().run_node(n)


def _run(source: fx.GraphModule, examples: Sequence[Tensor]) -> tuple[_Recorder, Any, Any]:
    """Gives the recorder, and the fake inputs and outputs."""
    fakes = fake_tensor.FakeTensorMode()
    recorder = _Recorder(fakes)
    # Inference mode would skip the dispatch that breaks composite operators up.
    with torch.inference_mode(False), torch.no_grad(), enable_python_dispatcher(), fakes:
        inputs = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in examples]
        for i, tensor in enumerate(inputs):
            recorder.define(recorder.graph.placeholder(f"arg{i}_1"), tensor)
        try:
            with recorder:
                return recorder, inputs, _Interpreter(source, recorder).run(*inputs)
        except (
            fake_tensor.DataDependentOutputException,
            fake_tensor.DynamicOutputShapeException,
        ) as error:
            raise NotPlainError(f"{error} depends on a tensor's values") from None


def _memory_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def trace(source: fx.GraphModule, examples: Sequence[Any]) -> Traced:
    """Raises NotPlainError, and changes nothing, if the graph is not plain."""
    for node in source.graph.nodes:
        _check_node(node)
    recorder, inputs, outputs = _run(source, examples)

    graph, updated = recorder.graph, []
    sharers = collections.Counter(map(_memory_of, examples))
    returned = set(map(_memory_of, outputs))
    for i, node in enumerate(graph.find_nodes(op="placeholder")):
        if (last := recorder.node_of(inputs[i])) is node:
            continue
        if sharers[_memory_of(examples[i])] > 1 or _memory_of(inputs[i]) in returned:
            raise NotPlainError("an updated input shares its memory")
        graph.call_function(aten.copy_.default, (node, last)).meta["val"] = inputs[i]
        updated.append(i)
    graph.output(tuple(map(recorder.node_of, outputs)))
    graph.eliminate_dead_code()

    kinds = (node.meta.get("tensor_dict", {}) for node in source.graph.find_nodes(op="placeholder"))
    static = [i for i, kind in enumerate(kinds) if kind.get("_dynamo_static_input_type")]
    return Traced(
        fx._lazy_graph_module._LazyGraphModule(recorder.constants, graph), static, updated
    )

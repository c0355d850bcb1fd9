"""What one call in a Dynamo graph breaks down into: functional ATen nodes, found by running it."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from qopt._torch import private
from qopt._torch.partition import is_view

aten = torch.ops.aten


class NotPlainError(Exception):
    """Says why the graph needs AOTAutograd."""


class Layout(NamedTuple):
    """All that a call can learn about a tensor without reading it."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage_bytes: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        offset, storage_bytes = int(tensor.storage_offset()), tensor.untyped_storage().nbytes()
        return cls(tensor.dtype, tensor.shape, tensor.stride(), offset, storage_bytes)

    def empty(self) -> Tensor:
        storage = torch.empty(self.storage_bytes // self.dtype.itemsize, dtype=self.dtype)
        return storage.as_strided(self.shape, self.strides, self.offset)


@dataclasses.dataclass(eq=False)
class Variable:
    """A tensor of the source graph."""

    node: fx.Node
    """Computes what the tensor holds now. A write in place replaces it."""

    def check_unshared(self) -> None:
        if any(map(is_view, [self.node, *self.node.users])):
            raise NotPlainError(f"an update of {self.node.name} writes to shared memory")


def _map_results(function: Callable[[Any], Any], result: Any) -> Any:
    return fx.node.map_aggregate(result, lambda each: None if each is None else function(each))


@dataclasses.dataclass
class Breakdown:
    graph: fx.Graph
    """Has a placeholder for each operand."""
    operands: list[Variable]
    result: Any
    """What the call returns, with variables for tensors."""

    def copy_to(self, graph: fx.Graph, operands: Sequence[Variable], origin: dict[str, Any]) -> Any:
        """Makes the call in `graph`, on other operands of the same layouts."""
        inputs = self.graph.find_nodes(op="placeholder")
        copies = {node: operand.node for node, operand in zip(inputs, operands, strict=True)}
        variables = dict(zip(self.operands, operands, strict=True))
        written = [ours for ours in self.operands if ours.node not in copies]
        for ours in written:
            variables[ours].check_unshared()
        for node in self.graph.nodes:
            if node not in copies:
                arguments = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = graph.create_node(node.op, node.target, *arguments)
                copies[node].meta.update(origin, val=node.meta["val"], copy_of=node)
        for ours in written:
            variables[ours].node = copies[ours.node]

        def theirs(ours: Variable) -> Variable:
            return variables.setdefault(ours, Variable(copies[ours.node]))

        return _map_results(theirs, self.result)


@functools.cache
def _out_of_place(op: Any) -> Any:
    """Overloads' names need not match: the twin of `pow_.Scalar` is `pow.Tensor_Scalar`."""

    def signature(op: Any) -> list[Any]:
        return [
            (each.name, each.type, each.default_value) for each in private.schema_of(op).arguments
        ]

    packet: Any = getattr(aten, private.packet_name(op).removesuffix("_"), None)
    is_special = {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded} & {*op.tags}
    if op.namespace == "aten" and packet is not None and not is_special:
        for twin in (getattr(packet, name) for name in packet.overloads()):
            if not private.schema_of(twin).is_mutable and signature(twin) == signature(op):
                return twin
    raise NotPlainError(f"{op} has no functional twin")


class _Recorder(private.TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fakes: Any, constants: dict[str, Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self._fakes, self._constants = fakes, constants
        self._variables: dict[int, Variable] = {}  # By id. A tensor's first node keeps it alive.

    def define(self, node: fx.Node, value: Any) -> None:
        node.meta["val"] = value
        if isinstance(value, Tensor) and id(value) not in self._variables:
            self._variables[id(value)] = Variable(node)
            return
        if not isinstance(value, list | tuple):
            raise NotPlainError(f"{node.target} gives no new tensor")
        for i, item in enumerate(value):
            self.define(self.graph.call_function(operator.getitem, (node, i)), item)

    def variable(self, tensor: Tensor) -> Variable:
        if id(tensor) not in self._variables:
            raise NotPlainError("a tensor comes from outside the graph")
        return self._variables[id(tensor)]

    def _call(self, op: Any, args: Any, kwargs: Any) -> Any:
        operands = fx.node.map_aggregate(
            (args, kwargs), lambda x: self.variable(x).node if isinstance(x, Tensor) else x
        )
        result = op(*args, **kwargs)
        self.define(self.graph.call_function(op, *operands), result)
        return result

    def _constant(self, value: Tensor) -> Any:
        name = f"_tensor_constant{len(self._constants)}"
        self._constants[name], fake = value, self._fakes.from_tensor(value)
        self.define(self.graph.create_node("get_attr", name), fake)
        return self._call(aten.lift_fresh_copy.default, (fake,), {})

    def _update(self, op: Any, args: Any, kwargs: Any) -> Tensor:
        twin, target = _out_of_place(op), args[0]
        if not isinstance(target, Tensor):
            raise NotPlainError(f"{op} writes to several tensors")
        self.variable(target).check_unshared()
        result = self._call(twin, args, kwargs)
        if (result.dtype, result.stride()) != (target.dtype, target.stride()):
            raise NotPlainError(f"{op} converts its result")
        self.variable(target).node = self.variable(result).node
        return target

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":  # Asks a fake tensor for its device or layout.
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self._constant(args[0])
        return (self._update if private.schema_of(op).is_mutable else self._call)(op, args, kwargs)


def record(
    call: Callable[[list[Tensor]], Any],
    layouts: Sequence[Layout],
    fakes: Any,
    constants: dict[str, Tensor],
) -> Breakdown:
    """Runs `call` on fake operands. The tensors that it spells out are added to `constants`."""
    recorder = _Recorder(fakes, constants)
    # Inference mode would skip the dispatch that breaks composite operators up.
    with torch.inference_mode(False), torch.no_grad(), private.enable_python_dispatcher(), fakes:
        operands = [layout.empty() for layout in layouts]
        for tensor in operands:
            recorder.define(recorder.graph.placeholder("operand"), tensor)
        try:
            with recorder:
                result = call(operands)
        except (
            private.DataDependentOutputException,
            private.DynamicOutputShapeException,
        ) as error:
            raise NotPlainError(f"{error} depends on a tensor's values") from None
        except NotPlainError:
            raise
        except Exception as error:  # Dynamo has made this very call, so AOTAutograd may manage.
            raise NotPlainError(f"{type(error).__name__}: {error}") from None
    return Breakdown(
        recorder.graph,
        [*map(recorder.variable, operands)],
        _map_results(recorder.variable, result),
    )

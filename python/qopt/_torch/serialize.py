"""FX nodes in the JSON of a .pt2 archive's models/model.json, which the importer reads."""

import functools
import json
import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from qopt._torch import private, sizes
from qopt._torch.sizes import Pins, value_of

Json = dict[str, Any]

# The export schema's ScalarType. Any other dtype is its UNKNOWN, 0.
SCALAR_TYPES = {
    getattr(torch, name, None): number
    for name, number in {
        "uint8": 1,
        "int8": 2,
        "int16": 3,
        "int32": 4,
        "int64": 5,
        "float16": 6,
        "float32": 7,
        "float64": 8,
        "complex64": 10,
        "bool": 12,
        "bfloat16": 13,
        "uint16": 28,
        "float8_e4m3fn": 29,
        "float8_e5m2": 30,
        "float8_e4m3fnuz": 31,
        "float8_e5m2fnuz": 32,
        "float8_e8m0fnu": 33,
        "float4_e2m1fn_x2": 1,
    }.items()
}
_STRIDED_LAYOUT = 7
_srepr = functools.lru_cache(maxsize=1024)(sympy.srepr)


def is_item(node: Node) -> bool:
    """Whether it picks one result of an operator that has several."""
    return node.target is operator.getitem


def target_name(node: Node) -> str:
    target: Any = node.target
    if isinstance(target, private.OpOverload):
        return str(target)
    if isinstance(target, private.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def fallback(node: Node, reason: str) -> Json:
    """As the report lists an operator that PyTorch runs."""
    return {"op": target_name(node), "node": node.name, "reason": reason}


@functools.lru_cache(maxsize=1024)
def _module_path(source: str) -> str:
    """Dynamo's L['self']._modules['layers'][0].q_proj, as layers.0.q_proj."""
    if not re.match(r"(getattr\()*[LG]\[", source):
        return source  # torch.export's are paths already.
    source = re.sub(r"^(getattr\()*[LG]\['\w+'\]|\._modules", "", source)
    return ".".join(re.findall(r"\w+", source))


@functools.lru_cache(maxsize=1024)
def _user_frame(stack_trace: str) -> str:
    """The innermost frame outside PyTorch. The importer reads no other, and traces are long."""
    frames = re.findall(r'File "[^"]*", line \d+', stack_trace)
    return next((frame for frame in reversed(frames) if "/torch/" not in frame), "")


def _size(size: Any, example: int | None = None) -> Json:
    if isinstance(size, int):
        return {"as_int": size if abs(size) < 2**63 else None}
    return {"as_expr": {"expr_str": _srepr(size), "hint": {"as_int": example}}}


def _example(size: Any) -> int | None:
    hint = private.example_of(size) if isinstance(size, torch.SymInt) else None
    return hint if isinstance(hint, int) and abs(hint) < 2**63 else None


class Graph:
    """The schema's Graph, built piece by piece."""

    def __init__(self, pins: Pins) -> None:
        """`pins` may also give an expression to put in a symbol's place."""
        self._pins = pins
        self._names: dict[Node, str] = {}
        self._metas: dict[int, Json] = {}  # By id: nodes of one layout often share an example.
        self.json: Json = {
            "inputs": [],
            "outputs": [],
            "nodes": [],
            "tensor_values": {},
            "sym_int_values": {},
            "sym_bool_values": {},
        }

    def add_inputs(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.json["inputs"].append(self._define(node.name, value_of(node)))

    def add_sizes(self, examples: Pins) -> None:
        """Declares sizes that the caller supplies, whether or not a tensor's shape has them.

        The importer goes by the first example that it meets of each, so this comes first.
        """
        for symbol, example in examples.items():
            self.json["sym_int_values"][symbol.name] = _size(symbol, min(example, 2**61))
            self.json["inputs"].append({"as_sym_int": {"as_name": symbol.name}})

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op == "call_function" and not is_item(node):
                self._add_node(node)

    def add_output(self, value: Any, order: Sequence[int] | None = None) -> None:
        """A tensor's axes are laid out in `order`, from the slowest."""
        output = self._argument(value)
        if order is not None and list(order) != sorted(order):
            name, tensor = f"{value.name}.laid_out", value_of(value)
            meta = self._tensor_meta(tensor)
            meta["sizes"] = [meta["sizes"][axis] for axis in order]
            self.json["tensor_values"][name] = meta
            inputs = [{"name": "self", "arg": output}, {"name": "dims", "arg": {"as_ints": order}}]
            output = {"as_tensor": {"name": name}}
            self.json["nodes"].append(
                {"target": "aten.permute.default", "inputs": inputs, "outputs": [output]}
            )
        self.json["outputs"].append(output)

    def dumps(self, signature: Json | None = None, keep_strides: bool = False, **more: Any) -> str:
        """With `keep_strides`, arguments are read in the layout that was traced."""
        return json.dumps(
            {
                "schema_version": {"major": 8},
                "graph_module": {"graph": self.json, "signature": signature or {}},
                "qopt_keep_strides": keep_strides,
                "qopt_default_dtype": SCALAR_TYPES[torch.get_default_dtype()],
                **more,
            }
        )

    def _add_node(self, node: Node) -> None:
        schema = private.schema_of(node.target)
        names = [each.name for each in schema.arguments] if schema else [""] * len(node.args)
        arguments = [*zip(names, node.args, strict=False), *node.kwargs.items()]
        inputs = [{"name": name, "arg": self._argument(value)} for name, value in arguments]

        value = value_of(node)
        if isinstance(value, list | tuple):
            results = [f"{node.name}.{i}" for i in range(len(value))]
            for user in filter(is_item, node.users):
                self._names[user] = f"{node.name}.{user.args[1]}"
            outputs = [self._define(name, item) for name, item in zip(results, value, strict=True)]
        else:
            outputs = [self._define(node.name, value)]

        metadata = {"stack_trace": _user_frame(node.meta.get("stack_trace") or "")}
        for path, _ in list((node.meta.get("nn_module_stack") or {}).values())[-1:]:
            metadata["nn_module_stack"] = f",{_module_path(path)},"
        self.json["nodes"].append(
            {
                "name": node.name,
                "target": target_name(node),
                "inputs": inputs,
                "outputs": outputs,
                "metadata": metadata,
            }
        )

    def _length(self, size: Any) -> Json:
        return _size(sizes.expression(size, self._pins), _example(size))

    def _tensor_meta(self, tensor: torch.Tensor) -> Json:
        is_plain = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_neg()
        if not is_plain:
            return {"dtype": SCALAR_TYPES.get(tensor.dtype, 0), "sizes": [], "layout": 0}
        return {
            "dtype": SCALAR_TYPES.get(tensor.dtype, 0),
            "sizes": [self._length(size) for size in tensor.shape],
            "strides": [_size(stride) for stride in sizes.strides_of(tensor, self._pins)],
            "device": {"type": tensor.device.type},
            "layout": _STRIDED_LAYOUT,
        }

    def _define(self, name: str, value: Any) -> Json:
        if isinstance(value, torch.Tensor):
            if id(value) not in self._metas:
                self._metas[id(value)] = self._tensor_meta(value)
            self.json["tensor_values"][name] = self._metas[id(value)]
            return {"as_tensor": {"name": name}}
        if not isinstance(value, sizes.SYMBOLIC):
            return self._argument(value)
        if isinstance(value, torch.SymBool):
            self.json["sym_bool_values"][name] = _size(private.expression_of(value))
            return {"as_sym_bool": {"as_name": name}}
        if not isinstance(value, torch.SymInt):
            return {"as_sym_float": {"as_name": name}}
        self.json["sym_int_values"][name] = self._length(value)
        return {"as_sym_int": {"as_name": name}}

    def _reference(self, node: Node) -> Json:
        value = value_of(node)
        if isinstance(value, torch.Tensor):
            return {"as_tensor": {"name": self._names.get(node, node.name)}}
        if node.op == "get_attr":
            body = getattr(node.graph.owning_module, str(node.target), None)
            if isinstance(body, GraphModule):
                return {"as_graph": {"graph": whole(body, self._pins).json}}
        return self._define(node.name, value)

    def _argument(self, value: Any) -> Json:
        match value:
            case Node():
                return self._reference(value)
            case None:
                return {"as_none": True}
            case bool():
                return {"as_bool": value}
            case int() if -(2**63) <= value < 2**63:
                return {"as_int": value}
            case float():
                return {"as_float": value if math.isfinite(value) else str(value)}
            case str():
                return {"as_string": value}
            case torch.dtype():
                return {"as_scalar_type": SCALAR_TYPES.get(value, 0)}
            case list() | tuple():
                items = [self._argument(item) for item in value]
                if any("as_tensor" in item for item in items):
                    return {"as_optional_tensors": items}
                return {"as_sym_ints": [item.get("as_sym_int", item) for item in items]}
        return {f"as_{type(value).__name__}": str(value)}


def whole(module: GraphModule, pins: Pins) -> Graph:
    graph = Graph(pins)
    graph.add_inputs(module.graph.find_nodes(op="placeholder"))
    graph.add_nodes(module.graph.nodes)
    returned = module.graph.output_node().args[0]
    for value in returned if isinstance(returned, list | tuple) else [returned]:
        graph.add_output(value)
    return graph

"""A whole ATen graph at run time: compiled segments, and between them whatever PyTorch runs."""

import json
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import sympy
import torch
from torch import fx

from qopt._errors import UnsupportedError
from qopt._program import Options
from qopt._report import Report, merge
from qopt._torch import partition, placement, private, serialize, sizes
from qopt._torch.segment import Segment
from qopt._torch.sizes import value_of


class _Builder:
    """Builds the FX graph that calls the segments."""

    def __init__(self, source: fx.Graph) -> None:
        self.graph = fx.Graph()
        self.values: dict[fx.Node, fx.Node] = {}
        self.hints: dict[sympy.Symbol, int] = {}
        self._symbols: dict[sympy.Symbol, fx.Node] = {}
        self._places: dict[sympy.Symbol, tuple[fx.Node, str, int]] = {}
        inputs = source.find_nodes(op="placeholder")
        for node in [*inputs, *source.find_nodes(op="get_attr", sort=False)]:
            self.copy(node)
        for node in inputs:
            if isinstance(value_of(node), torch.SymInt) and (symbol := self._learn(value_of(node))):
                self._symbols[symbol] = self.values[node]
        for node in inputs:
            if (
                isinstance(tensor := value_of(node), torch.Tensor)
                and tensor.layout == torch.strided
            ):
                for method in ("size", "stride"):
                    for axis, size in enumerate(getattr(tensor, method)()):
                        if symbol := self._learn(size):
                            self._places[symbol] = self.values[node], method, axis

    def _learn(self, size: Any) -> sympy.Symbol | None:
        """The symbol that `size` is, if it is a new one with an example value."""
        symbol = sizes.expression(size)
        if not isinstance(symbol, sympy.Symbol) or symbol in self.hints:
            return None
        if (example := private.example_of(size)) is None:
            return None
        self.hints[symbol] = example
        return symbol

    def symbol(self, symbol: sympy.Symbol) -> fx.Node:
        if symbol not in self._symbols:
            tensor, method, axis = self._places[symbol]
            self._symbols[symbol] = self.graph.call_method(method, (tensor, axis))
        return self._symbols[symbol]

    def value(self, node: fx.Node) -> Any:
        if node not in self.values:  # A size, which needs none of the nodes that it was read from.
            size = sizes.expression(value_of(node))
            if isinstance(size, int):
                return size
            symbols = sorted(size.free_symbols, key=str)
            source = f"lambda {', '.join(map(str, symbols))}: {sizes.python_source(size)}"
            function = eval(source, {"__name__": __name__, "math": math, "torch": torch})
            function.__name__ = "compute_size"  # FX cannot call what has no name.
            self.values[node] = self.graph.call_function(function, (*map(self.symbol, symbols),))
        return self.values[node]

    def copy(self, node: fx.Node) -> None:
        self.values[node] = self.graph.node_copy(node, self.value)

    def call(self, piece: partition.Piece, segment: Segment) -> None:
        arguments = (*map(self.symbol, piece.symbols), *map(self.value, piece.inputs))
        results = self.graph.call_function(segment.run, arguments)
        for i, node in enumerate(piece.outputs):
            self.values[node] = self.graph.call_function(operator.getitem, (results, i))


def _as_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """The graph already has autocast's casts in it, and AOTAutograd looks after gradients."""

    def run(*arguments: Any) -> Any:
        with torch.no_grad(), private.without_autocast():
            return function(*arguments)

    return run


def _recomputed_attention(nodes: Collection[fx.Node]) -> dict[fx.Node, str]:
    """A checkpoint must get the same bits twice, and the second time attention is PyTorch's."""
    return {
        node: "PyTorch recomputes it for the backward pass"
        for node in nodes
        if "recompute" in node.meta and "scaled_dot_product" in partition.name_of(node)
    }


class Host:
    def __init__(
        self, module: fx.GraphModule, options: Options, static: Collection[int], is_guarded: bool
    ) -> None:
        """`static` lists the inputs to compile in. If Dynamo guards the inputs, we need not."""
        graph = module.graph
        nodes = [node for node in graph.nodes if node.op.startswith("call_")]
        for node in filter(partition.is_mutation, nodes):
            if node.target is torch.ops.aten.copy_.default:
                node.replace_all_uses_with(node.all_input_nodes[0])

        builder = _Builder(graph)
        options, elsewhere = placement.place(nodes, options)
        elsewhere = {**_recomputed_attention(nodes), **elsewhere}
        ours, reasons, pinned = partition.find_support(nodes, builder.hints, elsewhere)
        self.fallbacks = [serialize.fallback(it, reasons[it]) for it in nodes if it in reasons]
        if reasons and options.strict:
            lines = [f"{f['op']} at '{f['node']}': {f['reason']}" for f in self.fallbacks]
            raise UnsupportedError(
                "strict is set, and qopt cannot compile:\n  " + "\n  ".join(lines)
            )
        if reasons:  # PyTorch's nodes may read an input, or a view of it, until the very end.
            ours = {node for node in ours if not partition.is_mutation(node)}

        inputs = graph.find_nodes(op="placeholder")
        weights = {inputs[i] for i in static} | {*graph.find_nodes(op="get_attr", sort=False)}
        weights -= {node.all_input_nodes[0] for node in filter(partition.is_mutation, nodes)}
        if options.gpu:  # Nothing is packed there, so weights gain nothing by being compiled in.
            weights = set()
        self._segments: list[Segment] = []
        for step in partition.schedule(nodes, graph.output_node(), ours, builder.hints):
            if isinstance(step, fx.Node):
                builder.copy(step)
                continue
            self._segments.append(
                Segment(step, options, weights, {*inputs} if is_guarded else (), pinned)
            )
            builder.call(step, self._segments[-1])
        builder.copy(graph.output_node())

        forward = fx.GraphModule(module, builder.graph).forward
        self.run: Callable[..., Any] = _as_traced(forward) if reasons else forward

    def report(self) -> Report:
        """Of the latest call."""
        fallbacks = Report(json.dumps({"fallbacks": self.fallbacks}))
        return merge([*(segment.report() for segment in self._segments), fallbacks])

"""An exported program at sizes that its trace did not allow for, such as 1 under a `squeeze`."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from qopt._torch import private, sizes


class _Propagator(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        node.meta["val"] = value = super().run_node(node)
        return value


def _solve(traced: Iterable[torch.Tensor], shapes: Iterable[Sequence[int]]) -> sizes.Pins:
    equations = [
        size - length
        for tensor, shape in zip(traced, shapes, strict=True)
        for size, length in zip(sizes.shape_of(tensor), shape, strict=True)
        if not isinstance(size, int)
    ]
    # PyTorch's symbols are positive, and a length may be 0.
    plain = {it: sympy.Dummy() for each in equations for it in each.free_symbols}
    (solution,) = sympy.solve([each.xreplace(plain) for each in equations], dict=True)
    return {symbol: int(solution[unknown]) for symbol, unknown in plain.items()}


def at_shapes(module: fx.GraphModule, shapes: Mapping[str, Sequence[int]]) -> fx.GraphModule:
    """A static copy of `module`, whose inputs of these names have these shapes."""
    inputs = module.graph.find_nodes(op="placeholder")
    values = {node.name: sizes.value_of(node) for node in inputs}
    pins = _solve([values[name] for name in shapes], shapes.values())
    static = fx.GraphModule(module, copy.deepcopy(module.graph))

    def example(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return sizes.expression(value, pins)
        shape = sizes.shape_of(value, pins)
        return torch.empty_strided(shape, sizes.strides_of(value, pins), dtype=value.dtype)

    with private.FakeTensorMode(), torch.no_grad():
        _Propagator(static).run(*map(example, values.values()))
    return static

"""Sizes and strides of traced values, as SymPy expressions. Nothing here adds a guard."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy.functions import Max
from torch.utils._sympy.printers import PythonPrinter

Pins = Mapping[sympy.Symbol, int]
"""Symbols that are compiled as fixed numbers."""

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def expression(size: Any, pins: Pins | None = None) -> Any:
    """An int, or a SymPy expression."""
    if not isinstance(size, SYMBOLIC):
        return size
    found = size.node.expr
    if pins:
        found = found.xreplace({symbol: sympy.Integer(value) for symbol, value in pins.items()})
    return int(found) if found.is_Integer else found


def shape_of(tensor: torch.Tensor, pins: Pins | None = None) -> list[Any]:
    return [expression(size, pins) for size in tensor.shape]


@functools.lru_cache(maxsize=1024)
def _if_not_empty(stride: Any) -> Any:
    return stride.replace(lambda e: isinstance(e, Max) and 1 in e.args, lambda e: Max(*e.args[1:]))


def strides_of(tensor: torch.Tensor, pins: Pins | None = None) -> list[Any]:
    """PyTorch keeps an empty tensor's strides above 0, which no kernel needs to know."""
    strides = [expression(stride, pins) for stride in tensor.stride()]
    return [s if isinstance(s, int) else _if_not_empty(s) for s in strides]


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from the slowest to the fastest, if the elements have no gaps and no overlap."""
    shape, strides = shape_of(tensor), strides_of(tensor)
    if 0 in shape:
        return list(range(len(shape)))
    left = [axis for axis, size in enumerate(shape) if size != 1]
    order: list[int] = []
    expected = 1
    while left:
        matches = (axis for axis in left if _equal(strides[axis], expected))
        if (axis := next(matches, None)) is None:
            return None
        left.remove(axis)
        order.insert(0, axis)
        expected *= shape[axis]
    moved = iter(order)
    return [axis if size == 1 else next(moved) for axis, size in enumerate(shape)]


def _equal(a: Any, b: Any) -> bool:
    return bool(a == b or (not isinstance(a - b, int) and sympy.expand(a - b) == 0))


def _symbolic_parts(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        if value._has_symbolic_sizes_strides and value.layout == torch.strided:
            yield from _symbolic_parts((*value.shape, *value.stride()))
    elif isinstance(value, SYMBOLIC):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _symbolic_parts(item)


def symbols_in(nodes: Iterable[Node]) -> set[sympy.Symbol]:
    parts = _symbolic_parts([value_of(node) for node in nodes])
    return {symbol for part in parts for symbol in part.node.expr.free_symbols}


def python_source(size: Any) -> str:
    """Code that computes it from variables named after its symbols, given `math` and `torch`."""
    return repr(size) if isinstance(size, int) else str(PythonPrinter().doprint(size))

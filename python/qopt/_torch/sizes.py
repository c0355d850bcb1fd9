"""Sizes and strides of traced values, as SymPy expressions. Nothing here adds a guard."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node

from qopt._torch import private

Pins = Mapping[sympy.Symbol, int]
"""Symbols that are compiled as fixed numbers."""

MAX_DYNAMIC = 64
"""The sizes that one compiled function can take."""

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def expression(size: Any, pins: Pins | None = None) -> Any:
    """An int, or a SymPy expression."""
    if not isinstance(size, SYMBOLIC):
        return size
    found = private.expression_of(size)
    if pins:
        found = found.xreplace({symbol: sympy.sympify(value) for symbol, value in pins.items()})
    return int(found) if found.is_Integer else found


def negated(values: Pins) -> dict[sympy.Symbol, Any]:
    """To compiled code no size is negative, so an integer that is comes as its magnitude."""
    return {symbol: -symbol for symbol, value in values.items() if value < 0}


def shape_of(tensor: torch.Tensor, pins: Pins | None = None) -> list[Any]:
    return [expression(size, pins) for size in tensor.shape]


@functools.lru_cache(maxsize=1024)
def _if_not_empty(stride: Any) -> Any:
    return stride.replace(
        lambda e: isinstance(e, private.Max) and 1 in e.args, lambda e: private.Max(*e.args[1:])
    )


def strides_of(tensor: torch.Tensor, pins: Pins | None = None) -> list[Any]:
    """PyTorch keeps an empty tensor's strides above 0, which no kernel needs to know."""
    strides = [expression(stride, pins) for stride in tensor.stride()]
    return [s if isinstance(s, int) else _if_not_empty(s) for s in strides]


def is_wrapper(value: Any) -> bool:
    """Whether it is a tensor subclass that keeps its data in other tensors."""
    return isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__")


def extent(tensor: torch.Tensor) -> int:
    """The bytes of a real tensor from its first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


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


def is_compact(tensor: torch.Tensor) -> bool:
    """Whether a new tensor can have the same strides and offset, with no memory to spare."""
    return memory_order(tensor) is not None and expression(tensor.storage_offset()) == 0


def has_same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    return _equal(*(math.prod(shape_of(each)) * each.element_size() for each in (a, b)))


def _equal(a: Any, b: Any) -> bool:
    return bool(a == b or (not isinstance(a - b, int) and sympy.expand(a - b) == 0))


def _symbolic_parts(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and private.is_symbolic(value):
            yield from _symbolic_parts((*value.shape, *value.stride()))
    elif isinstance(value, SYMBOLIC):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _symbolic_parts(item)


def symbols_in(nodes: Iterable[Node]) -> set[sympy.Symbol]:
    parts = _symbolic_parts([value_of(node) for node in nodes])
    return {symbol for part in parts for symbol in private.expression_of(part).free_symbols}


def magnitudes(nodes: Iterable[Node], pins: Pins) -> set[Any]:
    """Bounds on the dividends in the nodes' integers. Unlike Python's, they must fit 64 bits."""
    numbers = (
        expression(value_of(node), pins)
        for node in nodes
        if isinstance(value_of(node), torch.SymInt)
    )
    divisions = {
        each
        for number in numbers
        if not isinstance(number, int)
        for each in number.atoms(sympy.Function)
        if len(each.args) == 2 and not all(it.is_nonnegative for it in each.free_symbols)
    }
    return {
        sum(map(abs, sympy.Add.make_args(sympy.expand(each.args[0])))) * abs(each.args[1])
        for each in divisions
    }


def python_source(size: Any) -> str:
    """Code that computes it from variables named after its symbols, given `math` and `torch`."""
    return repr(size) if isinstance(size, int) else str(private.PythonPrinter().doprint(size))

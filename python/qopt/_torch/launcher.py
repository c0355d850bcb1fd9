"""Writes the Python function that calls one piece of compiled code.

A small kernel takes less time than a few lines of Python, so the function is straight-line code
with everything that is known now built in:

    def launch(s0, t0, t1):
        if t1.data_ptr() != 94811 or t1._version != 0:
            return None
        r0 = empty((s0, 256), (256, 1), r0_dtype)
        status = call(entry, pack_buffers(t0.data_ptr(), r0.data_ptr()), pack_sizes(s0))
        if status:
            check(status)
        return (r0,)
"""

import ctypes
import math
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from qopt import _native
from qopt._errors import InvalidArgumentError
from qopt._program import Code
from qopt._torch import sizes
from qopt._torch.partition import Piece
from qopt._torch.sizes import Pins, python_source, value_of

Launch = Callable[..., tuple[torch.Tensor, ...] | None]
"""Takes a piece's sizes, then its inputs. Gives None if its code does not apply to them."""

_HUGE_PAGE_BYTES = 4 << 20
_TINY_BYTES = 64
_empty = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


def tiny_bytes(weight: torch.Tensor) -> memoryview | None:
    """A live view of a weight, such as a scale, that is small enough to compare at every call."""
    if not 0 < weight.nbytes <= _TINY_BYTES or not weight.is_contiguous():
        return None
    return memoryview((ctypes.c_char * weight.nbytes).from_address(weight.data_ptr())).cast("B")


def _conform(
    tensor: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """The tensor in the layout that tracing predicted, which real operators sometimes ignore."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise InvalidArgumentError(
            f"an operator gave {tensor.dtype} {list(tensor.shape)}, "
            f"but was traced as giving {dtype} {list(shape)}"
        )
    actual = tensor.stride()
    if actual == strides or all(
        a == b or n == 1 for a, b, n in zip(actual, strides, shape, strict=True)
    ):
        return tensor
    copy: torch.Tensor = _empty(shape, strides, dtype)
    return copy.copy_(tensor)


def _tuple(items: Sequence[Any]) -> str:
    return f"({''.join(f'{python_source(item)}, ' for item in items)})"


def _fresh_strides(tensor: torch.Tensor, pins: Pins) -> list[Any]:
    if sizes.memory_order(tensor) is not None:
        return sizes.strides_of(tensor, pins)
    shape = sizes.shape_of(tensor, pins)
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class _Writer:
    def __init__(self, pins: Pins) -> None:
        self.pins = pins
        self.lines: list[str] = []
        self.names: dict[str, Any] = {}

    def guard(self, condition: str) -> None:
        self.lines += [f"if {condition}:", "    return None"]

    def guard_weight(self, name: str, weight: torch.Tensor) -> None:
        condition = f"id({name}) != {id(weight)} or {name}.data_ptr() != {weight.data_ptr()}"
        if not weight.is_inference():
            condition += f" or {name}._version != {weight._version}"
        if (live := tiny_bytes(weight)) is not None:
            self.names[f"{name}_bytes"] = live
            condition += f" or {name}_bytes != {bytes(live)!r}"
        self.guard(condition)

    def layout(self, name: str, tensor: torch.Tensor, strides: Sequence[Any]) -> str:
        self.names[f"{name}_dtype"] = tensor.dtype
        return f"{_tuple(sizes.shape_of(tensor, self.pins))}, {_tuple(strides)}, {name}_dtype"

    def conform(self, name: str, tensor: torch.Tensor) -> None:
        layout = self.layout(name, tensor, sizes.strides_of(tensor, self.pins))
        self.lines.append(f"{name} = conform({name}, {layout})")

    def allocate(self, name: str, tensor: torch.Tensor) -> None:
        layout = self.layout(name, tensor, _fresh_strides(tensor, self.pins))
        self.lines.append(f"{name} = empty({layout})")
        size = math.prod(sizes.shape_of(tensor, self.pins)) * tensor.element_size()
        if not isinstance(size, int) or size >= _HUGE_PAGE_BYTES:
            self.lines += [
                f"if {python_source(size)} >= {_HUGE_PAGE_BYTES}:",
                f"    advise({name}.data_ptr(), {name}.nbytes)",
            ]


def write(
    piece: Piece,
    code: Code,
    pins: Pins,
    weights: Mapping[Node, torch.Tensor],
    trusted: Collection[Node],
) -> Launch:
    """`weights` were compiled in. Inputs that are not `trusted` have their layouts checked."""
    inputs = {node: f"t{i}" for i, node in enumerate(piece.inputs)}
    results = {node: f"r{i}" for i, node in enumerate(piece.outputs)}
    writer = _Writer(pins)
    for symbol, value in pins.items():
        writer.guard(f"{symbol} != {value}")
    for node, weight in weights.items():
        writer.guard_weight(inputs[node], weight)
    for node, name in inputs.items():
        if node not in weights and node not in trusted:
            writer.conform(name, value_of(node))
    for node, name in results.items():
        writer.allocate(name, value_of(node))

    buffers = [name for node, name in inputs.items() if node not in weights] + [*results.values()]
    pointers = ", ".join(f"{name}.data_ptr()" for name in buffers)
    size_names = code.size_names()
    packed_sizes = f"pack_sizes({', '.join(size_names)})" if size_names else "None"
    lines = [
        f"def launch({', '.join([*map(str, piece.symbols), *inputs.values()])}):",
        *writer.lines,
        f"status = call(entry, pack_buffers({pointers}), {packed_sizes})",
        "if status:",
        "    check(status)",
        f"return ({''.join(f'{name}, ' for name in results.values())})",
    ]
    scope: dict[str, Any] = writer.names | {
        "advise": _native.runtime().qopt_advise_huge_pages,
        "call": _native.runtime().qopt_entry_call_unchecked,
        "check": _native.check,
        "code": code,  # Keeps it loaded.
        "conform": _conform,
        "empty": _empty,
        "entry": code.entry,
        "math": math,
        "pack_buffers": struct.Struct(f"{len(buffers)}P").pack,
        "pack_sizes": struct.Struct(f"{len(size_names)}q").pack,
        "torch": torch,
    }
    exec("\n    ".join(lines), scope)
    launch: Launch = scope.pop("launch")
    return launch

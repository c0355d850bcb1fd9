"""Writes the Python function that calls one piece of compiled code.

A small kernel takes less time than a few lines of Python, so the function is straight-line code
with everything that is known now built in:

    def launch(s0, t0, t1):
        if t1.data_ptr() != 94811 or t1._version != 0:
            return None
        take_up_threads()
        if fingerprint(table) != stamps.expected:
            return None
        r0 = empty((s0, 256), (256, 1), r0_dtype)
        status = call(entry, pack_buffers(t0.data_ptr(), r0.data_ptr()), pack_sizes(s0))
        if status:
            check(status)
        return (r0,)
"""

import math
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node, map_arg

from qopt import _native
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._program import Code
from qopt._torch import gpu, placement, private, sizes
from qopt._torch.partition import Piece
from qopt._torch.sizes import Pins, extent, python_source, value_of
from qopt._torch.weights import Stamp, Stamps

Launch = Callable[..., tuple[torch.Tensor, ...] | None]
"""Takes a piece's sizes, then its inputs. Gives None if its code does not apply to them, and raises
UnsupportedError, having written nothing, if only code for these very sizes would."""

_HUGE_PAGE_BYTES = 4 << 20


def _with_data(tensor: torch.Tensor) -> torch.Tensor:
    """For a tensor without an address. Autograd makes zeros that way."""
    if tensor.numel() == 0:
        return tensor
    if not private.is_zero_tensor(tensor):
        raise InvalidArgumentError(f"a {tensor.dtype} {list(tensor.shape)} tensor has no memory")
    memory = torch.zeros(extent(tensor), dtype=torch.uint8, device=tensor.device)
    return memory.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


def _conform(
    tensor: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """The tensor in the layout and dtype that were traced, which real operators may ignore."""
    if tensor.shape != shape:
        raise InvalidArgumentError(
            f"an operator gave {tensor.dtype} {list(tensor.shape)}, "
            f"but was traced as giving {dtype} {list(shape)}"
        )
    actual = tensor.stride()
    if tensor.dtype == dtype and (
        actual == strides
        or all(a == b or n == 1 for a, b, n in zip(actual, strides, shape, strict=True))
    ):
        return tensor
    copy = tensor.new_empty_strided(shape, strides, dtype=dtype)
    # An axis that was traced as expanded takes its one element once.
    once = tuple(slice(None if stride else 1) for stride in strides)
    copy[once] = tensor[once]
    return copy


def _tuple(items: Sequence[Any]) -> str:
    return f"({''.join(f'{python_source(item)}, ' for item in items)})"


def _fresh_strides(tensor: torch.Tensor, pins: Pins) -> list[Any]:
    if sizes.memory_order(tensor) is not None:
        return sizes.strides_of(tensor, pins)
    shape = sizes.shape_of(tensor, pins)
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class _Writer:
    def __init__(self, pins: Pins, is_for_gpu: bool) -> None:
        self.pins, self.is_for_gpu = pins, is_for_gpu
        self.last_lines: list[str] = []
        self.lines: list[str] = []
        self.names: dict[str, Any] = {}

    def guard(self, condition: str) -> None:
        self.lines += [f"if {condition}:", "    return None"]

    def guard_sizes(self, piece: Piece, negative: Collection[sympy.Symbol]) -> None:
        for symbol, value in self.pins.items():
            self.guard(f"{symbol} != {value}")
        integers = [it for it in piece.symbols if it not in self.pins and not it.is_nonnegative]
        for symbol in integers:
            self.guard(f"{symbol} >= 0" if symbol in negative else f"{symbol} < 0")
        operands = {each for node in piece.nodes for each in node.all_input_nodes}
        for size in (
            {*map(abs, integers), *sizes.magnitudes(operands, self.pins)} if integers else ()
        ):
            self.lines += [
                f"if {python_source(size)} >= {2**62}:",
                "    raise UnsupportedError('an integer is too large')",
            ]

    def guard_weight(self, name: str, stamp: Stamp) -> None:
        condition = f"id({name}) != {stamp.identity} or {name}.data_ptr() != {stamp.address}"
        if stamp.version is not None:
            condition += f" or {private.version_source(name)} != {stamp.version}"
        self.guard(condition)

    def layout(self, name: str, tensor: torch.Tensor, strides: Sequence[Any]) -> str:
        self.names[f"{name}_dtype"] = tensor.dtype
        return f"{_tuple(sizes.shape_of(tensor, self.pins))}, {_tuple(strides)}, {name}_dtype"

    def conform(self, name: str, tensor: torch.Tensor) -> None:
        layout = self.layout(name, tensor, sizes.strides_of(tensor, self.pins))
        self.lines.append(f"{name} = conform({name}, {layout})")

    def align(self, name: str, is_written: bool) -> None:
        """A GPU reads a view that starts at an odd place through a copy."""
        self.lines += [
            f"if ({name}_given := {name}).data_ptr() % {gpu.ALIGNMENT}:",
            f"    {name} = aligned({name})",
        ]
        if is_written:
            self.last_lines += [
                f"if {name} is not {name}_given:",
                f"    {name}_given.data.copy_({name})",
            ]

    def allocate(self, name: str, tensor: torch.Tensor) -> None:
        layout = self.layout(name, tensor, _fresh_strides(tensor, self.pins))
        self.lines.append(f"{name} = empty({layout})")
        size = math.prod(sizes.shape_of(tensor, self.pins)) * tensor.element_size()
        if not self.is_for_gpu and (not isinstance(size, int) or size >= _HUGE_PAGE_BYTES):
            self.lines += [
                f"if {python_source(size)} >= {_HUGE_PAGE_BYTES}:",
                f"    advise({name}.data_ptr(), {name}.nbytes)",
            ]


def write(
    piece: Piece,
    code: Code,
    pins: Pins,
    negative: Collection[sympy.Symbol],
    stamps: Stamps,
    trusted: Collection[Node],
) -> Launch:
    """Inputs with `stamps` were compiled in. Those not `trusted` have their layouts checked."""
    weights = stamps.of
    inputs = {node: f"t{i}" for i, node in enumerate(piece.inputs)}
    results = {node: f"r{i}" for i, node in enumerate(piece.outputs)}
    writer = _Writer(pins, code.is_for_gpu)
    writer.guard_sizes(piece, negative)
    for node, stamp in weights.items():
        writer.guard_weight(inputs[node], stamp)
    writer.lines.append("take_up_threads()")
    if weights:  # The guards above show that the memory is still there.
        writer.guard("fingerprint(table) != stamps.expected")
    for node, name in inputs.items():
        if node not in weights and node not in trusted:
            writer.conform(name, value_of(node))
        if code.is_for_gpu:
            writer.align(name, node in piece.mutated)
    for node, name in results.items():
        writer.allocate(name, value_of(node))

    buffers = [
        f"{name}.data_ptr() or ({name} := with_data({name})).data_ptr()"
        for node, name in inputs.items()
        if node not in weights
    ] + [f"{name}.data_ptr()" for name in results.values()]
    pointers = ", ".join(buffers)
    negated = {str(symbol) for symbol in negative}
    size_names = [f"-{name}" if name in negated else name for name in code.size_names()]
    packed_sizes = f"pack_sizes({', '.join(size_names)})" if size_names else "None"
    lines = [
        f"def launch({', '.join([*map(str, piece.symbols), *inputs.values()])}):",
        *writer.lines,
        f"status = call(entry, pack_buffers({pointers}), {packed_sizes})",
        "if status:",
        "    check(status)",
        *writer.last_lines,
        f"return ({''.join(f'{name}, ' for name in results.values())})",
    ]
    scope: dict[str, Any] = writer.names | {
        "advise": _native.runtime().qopt_advise_huge_pages,
        "call": _native.runtime().qopt_entry_call_unchecked,
        "check": _native.check,
        "code": code,  # Keeps it loaded.
        "conform": _conform,
        "empty": private.cpu_allocator(),
        "entry": code.entry,
        "fingerprint": _native.runtime().qopt_fingerprint,
        "math": math,
        "pack_buffers": struct.Struct(f"{len(buffers)}P").pack,
        "pack_sizes": struct.Struct(f"{len(size_names)}q").pack,
        "stamps": stamps,
        "table": stamps.table,
        "take_up_threads": torch.get_num_threads,  # A new thread lacks the count until it asks.
        "torch": torch,
        "with_data": _with_data,
        "UnsupportedError": UnsupportedError,
    }
    if code.is_for_gpu:
        scope |= gpu.launcher_names(code, placement.gpu_of(piece.nodes))
    exec("\n    ".join(lines), scope)
    launch: Launch = scope.pop("launch")
    return launch


def in_pytorch(piece: Piece, pins: Pins) -> Launch:
    """Runs a piece that cannot be compiled one operator at a time. `pins` has all of its sizes."""

    def launch(*arguments: Any) -> tuple[torch.Tensor, ...] | None:
        if any(
            pins[symbol] != size for symbol, size in zip(piece.symbols, arguments, strict=False)
        ):
            return None
        values = dict(zip(piece.inputs, arguments[len(piece.symbols) :], strict=True))

        def value(node: Node) -> Any:
            return values[node] if node in values else sizes.expression(value_of(node), pins)

        with torch.no_grad(), private.without_autocast():
            for node in piece.nodes:
                args, kwargs = map_arg((node.args, node.kwargs), value)
                values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        return tuple(values[node] for node in piece.outputs)

    return launch

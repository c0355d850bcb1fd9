"""Which weights are compiled in, and how a call notices that one has changed.

A tensor's version misses many writes, so each call also hashes the weights' memory. A small weight
is hashed whole. A large one is compiled in only if a product can pack it, and is then hashed in a
few places. Any other is an ordinary argument, which the code reads where it lies.
"""

import ctypes
import functools
import math
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from qopt import _native
from qopt._torch import private
from qopt._torch.partition import is_view, name_of
from qopt._torch.sizes import extent, value_of

_SMALL_BYTES = 4 << 10
_VECTOR_BYTES = 256 << 10
_SAMPLES = 3  # Each misses the TLB, which is most of what a fingerprint costs.
_SAMPLE_BYTES = 128

# The positions of the operands that are packed, or that are tables to look rows up in.
_PRODUCTS = {
    **dict.fromkeys(("mm", "mv", "_int_mm"), (0, 1)),
    **dict.fromkeys(("convolution", "_convolution"), (1,)),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), (0,)),
    "addmm": (1, 2),
    "_scaled_mm": (0, 1, 2, 3),
    **dict.fromkeys(("_grouped_mm", "grouped_mm_fallback"), (1,)),
    "_scaled_grouped_mm": (1, 3),
    "experts": (2,),
    "matmul": (0, 3),  # qopt's own. ATen's has been broken down by now.
}
_BATCHED_PRODUCTS = {"bmm": (0, 1), "baddbmm": (1, 2)}

Span = tuple[int, int]
"""An address and a number of bytes."""


# ---- What to compile in ----


def is_small(weight: Tensor) -> bool:
    """A vector, such as a bias, may be longer: it costs little beside its matrix."""
    return extent(weight) <= (_VECTOR_BYTES if weight.numel() in weight.shape else _SMALL_BYTES)


def _nodes_in(arguments: Any) -> list[Node]:
    nodes: list[Node] = []
    torch.fx.map_arg(arguments, nodes.append)
    return nodes


def _stack_behind(matrices: Any) -> Any:
    """The experts that `matrices` were chosen from, as in `bmm(experts[choices], rows)`."""
    while is_view(matrices):
        matrices = matrices.all_input_nodes[0]
    is_chosen = name_of(matrices) in ("index", "index_select")
    return matrices.args[0] if is_chosen and value_of(matrices.args[0]).dim() == 3 else None


def _read_by(
    products: Mapping[str, Sequence[int]], nodes: Sequence[Node], weights: Collection[Node]
) -> set[Node]:
    """The weights from which, with nothing else, an operand of one of `products` is computed."""
    constant, found = set(weights), set[Node]()
    for node in nodes:
        tensors = (
            each
            for each in node.all_input_nodes
            if not isinstance(value_of(each), int | torch.SymInt)
        )
        if all(each in constant for each in tensors):
            constant.add(node)
    for node in reversed(nodes):
        positions = products.get(name_of(node), ())
        factors = [each for i, each in enumerate(node.args) if i in positions]
        if products is _BATCHED_PRODUCTS:
            factors += map(_stack_behind, factors[:])
        operands = node.all_input_nodes if node in found else factors
        found.update(constant.intersection(_nodes_in(operands)))
    return found.intersection(weights)


def choose(nodes: Sequence[Node], weights: Mapping[Node, Tensor]) -> dict[Node, bool]:
    """The weights to compile into `nodes`, and for each whether it is hashed whole."""
    packed = _read_by(_PRODUCTS, nodes, weights)
    # A cache is read by batched products, and nothing but its version shows a write to one row.
    packed |= {
        node
        for node in _read_by(_BATCHED_PRODUCTS, nodes, weights)
        if isinstance(weights[node], torch.nn.Parameter) or not weights[node].is_inference()
    }
    chosen = {}
    for node, weight in weights.items():
        is_whole = extent(weight) <= _SMALL_BYTES if node in packed else is_small(weight)
        if is_whole or node in packed:
            chosen[node] = is_whole
    return chosen


# ---- Noticing changes ----


def _offset(weight: Tensor, index: int) -> int:
    """Of an element, in bytes, counting the elements in the order that they lie in memory."""
    offset = 0
    for stride, size in sorted(zip(weight.stride(), weight.shape, strict=True)):
        index, place = divmod(index, size)
        offset += place * stride
    return offset * weight.element_size()


def _samples(weight: Tensor) -> Iterable[Span]:
    """One run in each third. Scaling leaves zeros alone, so it is one with other bytes."""
    address, size, share = weight.data_ptr(), extent(weight), weight.numel() / _SAMPLES
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
    for i in range(_SAMPLES):
        # Steps of the golden ratio land in other columns, whatever the length of a row.
        begin = _offset(weight, int(share * (i + (i + 1) * (math.sqrt(5) - 1) / 2 % 1)))
        if (
            not memory[begin : begin + weight.element_size()].any()
            and extent(weight) == weight.nbytes
        ):
            part = memory[size * i // _SAMPLES : size * (i + 1) // _SAMPLES]
            begin = size * i // _SAMPLES + int(part.argmax()) if part.any() else begin
        line = (address + begin) // _SAMPLE_BYTES * _SAMPLE_BYTES
        first, end = max(line, address), min(line + _SAMPLE_BYTES, address + size)
        yield first, end - first


def table(spans: Iterable[Span]) -> Any:
    """As qopt_fingerprint takes them."""
    words = [word for span in spans for word in span]
    return (ctypes.c_uint64 * (len(words) + 2))(*words)


class Stamp:
    """The state of a weight when it was compiled in. Memory off the CPU is not hashed."""

    def __init__(self, weight: Tensor, is_whole: bool) -> None:
        self.identity, self.address = id(weight), weight.data_ptr()
        self.version = None if weight.is_inference() else private.version_of(weight)
        self.spans: list[Span] = []
        if weight.is_cpu and weight.numel():
            self.spans += [(self.address, extent(weight))] if is_whole else _samples(weight)
        self.fingerprint: int = _native.runtime().qopt_fingerprint(table(self.spans))
        self.was_stepped = False

    def holds(self, weight: Tensor) -> bool:
        return (
            not self.was_stepped
            and weight.data_ptr() == self.address
            and (self.version is None or private.version_of(weight) == self.version)
            and _native.runtime().qopt_fingerprint(table(self.spans)) == self.fingerprint
        )


class Stamps:
    """Those of one piece of code. It is current while qopt_fingerprint(table) is `expected`."""

    def __init__(self, weights: Mapping[Node, Tensor], is_whole: Mapping[Node, bool]) -> None:
        self.of = {node: Stamp(weight, is_whole[node]) for node, weight in weights.items()}
        self.table = table(span for stamp in self.of.values() for span in stamp.spans)
        self.expected: int | None = sum(stamp.fingerprint for stamp in self.of.values()) % 2**64
        if self.of:
            _watch_optimizers()
            _live.add(self)


_live: "weakref.WeakSet[Stamps]" = weakref.WeakSet()


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A fused step leaves versions alone, and with sparse gradients it may miss every sample."""
    if torch.compiler.is_compiling() or not _live:
        return
    groups = optimizer.param_groups
    stepped = {id(each) for group in groups for each in group["params"] if each.grad is not None}
    for stamps in list(_live):
        for stamp in stamps.of.values():
            if stamp.identity in stepped:
                stamp.was_stepped, stamps.expected = True, None


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)

"""Leaves a call to PyTorch if its inputs lie so that the traced graph would write them wrongly.

Tracing turns each write to an input into a copy at the end. That is right only if nothing else can
see that memory, and Dynamo guards neither against new overlaps nor against new offsets.
"""

import dataclasses
import itertools
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from qopt import _native
from qopt._torch import private
from qopt._torch.sizes import extent, is_wrapper

SHARED = "an input that the graph writes shares its memory with another input"
REORDERED = "the graph writes an input, and tracing takes its elements to be in another order"
WITH_GRADIENTS = "the graph writes an input that needs gradients, and tracing loses track of it"
_REPEATED = "the graph writes an input whose elements share memory"
_PARTIAL = "the graph writes an input that is a view, and tracing takes it for a whole tensor"
_FEW_WEIGHTS = 32
_Function = Callable[..., Any]
_Test = Callable[[Sequence[Any]], bool]


@dataclasses.dataclass
class Writes:
    """By the inputs' positions in Dynamo's graph."""

    inputs: set[int] = dataclasses.field(default_factory=set)
    whole: set[int] = dataclasses.field(default_factory=set)
    """Those of which the traced graph finds views by offsets into a tensor of its own."""
    obstacle: str | None = None
    """Why no call may run the traced graph."""


def _has_memory(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not is_wrapper(value)


def _repeats_elements(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return tensor.numel() > 0
        reach += (size - 1) * stride
    return False


def _is_whole(tensor: Tensor) -> bool:
    return tensor.nbytes in (0, tensor.untyped_storage().nbytes())


def _arrangement(tensors: Sequence[Tensor]) -> Hashable:
    """Who shares a storage with whom, and where in it. None if two storages overlap."""
    sharers: dict[torch.UntypedStorage, list[Hashable]] = {}
    for i, tensor in enumerate(tensors):
        place = i, tensor.storage_offset(), tensor.shape, tensor.stride()
        sharers.setdefault(tensor.untyped_storage(), []).append(place)
    spans = sorted((each.data_ptr(), each.nbytes()) for each in sharers if each.nbytes())
    if any(begin + size > after for (begin, size), (after, _) in itertools.pairwise(spans)):
        return None
    return tuple(tuple(places) for places in sharers.values() if len(places) > 1)


def _test_among(
    source: GraphModule, examples: Sequence[Any], written: set[int], others: set[int]
) -> _Test:
    """Examples that interleave, like two columns, were shown to have no element in common."""
    order = [*written, *others]
    if len(order) < 2:
        return lambda _: False

    pick, pack = operator.itemgetter(*order), struct.Struct(f"{len(order)}Q").pack
    traced = _arrangement(pick(examples))
    fakes = pick([node.meta["example_value"] for node in source.graph.find_nodes(op="placeholder")])
    dynamic = [i for i, fake in enumerate(fakes) if private.is_symbolic(fake)]
    extents = [*map(extent, pick(examples))]
    packed_extents, counts = pack(*extents), (len(order), len(written))
    overlap, address = _native.runtime().qopt_buffers_overlap, Tensor.data_ptr

    def test(arguments: Sequence[Any]) -> bool:
        tensors, lengths = pick(arguments), packed_extents
        if dynamic:
            current = extents.copy()
            for i in dynamic:
                current[i] = extent(tensors[i])
            lengths = pack(*current)
        if not overlap(pack(*map(address, tensors)), lengths, *counts):
            return False
        return traced is None or _arrangement(tensors) != traced

    return test


def _overlap_test(source: GraphModule, examples: Sequence[Any], written: set[int]) -> _Test:
    """A model's many weights are looked at again only when a written input has moved."""
    others = {i for i, example in enumerate(examples) if _has_memory(example)} - written
    weights = others.intersection(private.static_inputs(source))
    with_weights = _test_among(source, examples, written, others)
    if len(weights) <= _FEW_WEIGHTS:
        return with_weights
    without_weights = _test_among(source, examples, written, others - weights)
    apart: list[tuple[int, int]] = []

    def test(arguments: Sequence[Any]) -> bool:
        nonlocal apart
        places = [(arguments[i].data_ptr(), arguments[i].nbytes) for i in written]
        if places == apart:
            return without_weights(arguments)
        overlaps = with_weights(arguments)
        apart = [] if overlaps else places
        return overlaps

    return test


def guarded(
    compiled: _Function,
    source: GraphModule,
    examples: Sequence[Any],
    writes: Writes,
    on_fallback: Callable[[str], None],
) -> _Function:
    """`on_fallback` gets the reason before each call that runs `source` instead."""

    def in_pytorch(reason: str, arguments: Sequence[Any]) -> Any:
        on_fallback(reason)
        return source(*arguments)

    written = {i for i in writes.inputs if _has_memory(examples[i])}
    if writes.obstacle or any(_repeats_elements(examples[i]) for i in written):
        return lambda *arguments: in_pytorch(writes.obstacle or _REPEATED, arguments)
    if not written:
        return compiled
    overlaps, whole = _overlap_test(source, examples, written), writes.whole & written

    def call(*arguments: Any) -> Any:
        if overlaps(arguments):
            return in_pytorch(SHARED, arguments)
        if whole and not all(_is_whole(arguments[i]) for i in whole):
            return in_pytorch(_PARTIAL, arguments)
        return compiled(*arguments)

    return call

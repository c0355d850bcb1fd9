"""Lets compiled code write in place to transformers' DynamicCache.

The cache's keys and values become views of longer tensors, the store. If anything else replaces
them, as beam search does, the next call copies them into a new store.
"""

import contextlib
import dataclasses
import mmap
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from qopt._errors import InvalidArgumentError

Layout = tuple[int, int]
"""The heads and the depth of one layer's keys, or of its values."""

_STEP = 128


@dataclasses.dataclass
class _Store:
    tensors: list[Tensor]
    """Each layer's keys, then its values, as [batch, heads, capacity, depth]."""
    views: list[Tensor]


_stores: "weakref.WeakKeyDictionary[DynamicCache, _Store]" = weakref.WeakKeyDictionary()


def is_plain(cache: Any) -> bool:
    kinds = DynamicLayer, DynamicSlidingWindowLayer
    return type(cache) is DynamicCache and all(type(layer) in kinds for layer in cache.layers)


def empty(layouts: Sequence[Layout], batch: int, capacity: int, dtype: torch.dtype) -> list[Tensor]:
    """Zeros, since a NaN in a value that is masked out could still reach the result.

    They share a mapping of huge pages: every token reads them all, with a cold TLB.
    """
    counts = [batch * heads * capacity * depth for heads, depth in layouts]
    memory = mmap.mmap(-1, sum(counts) * dtype.itemsize, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # The kernel may have no huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    tensors, offset = [], 0
    for (heads, depth), count in zip(layouts, counts, strict=True):
        flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)
        tensors.append(flat.view(batch, heads, capacity, depth))
        offset += flat.nbytes
    return tensors


def _contents(cache: Any) -> list[Any]:
    return [each for layer in cache.layers for each in (layer.keys, layer.values)]


def reserve(
    cache: Any, layouts: Sequence[Layout], batch: int, count: int, dtype: torch.dtype
) -> list[Tensor]:
    """The store, with the cache's contents and room for `count` more positions."""
    while len(cache.layers) < len(layouts) // 2:
        cache.layers.append(DynamicLayer())
    length, contents, store = cache.get_seq_length(), _contents(cache), _stores.get(cache)
    if store and all(map(operator.is_, contents, store.views)):
        first = store.tensors[0]
        is_writable = torch.is_inference_mode_enabled() or not first.is_inference()
        if is_writable and len(first) == batch and first.shape[2] >= length + count:
            return store.tensors
    capacity = (length + count + length // 2) // _STEP * _STEP + _STEP
    tensors = empty(layouts, batch, capacity, dtype)
    for ours, theirs in zip(tensors, contents, strict=True) if length else ():
        kept = ours[:, :, length - theirs.shape[2] : length]  # A sliding window has only the end.
        if kept.shape != theirs.shape:
            raise InvalidArgumentError(
                f"the cache holds {list(theirs.shape)}, but this call needs {list(kept.shape)}"
            )
        kept.copy_(theirs)
    return tensors


def publish(cache: Any, tensors: list[Tensor], length: int) -> None:
    """Makes the cache show the first `length` positions of the store."""
    for layer, keys, values in zip(cache.layers, tensors[::2], tensors[1::2], strict=True):
        if not layer.is_initialized:
            layer.lazy_initialization(keys, values)
        first = 0
        if layer.is_sliding:
            layer.cumulative_length = length
            first = 0 if layer.record_past else max(length - layer.sliding_window + 1, 0)
        layer.keys = keys.narrow(2, first, length - first)
        layer.values = values.narrow(2, first, length - first)
    _stores[cache] = _Store(tensors, _contents(cache))

"""CUDA tensors: which GPU they are on, and queueing compiled code on its current stream."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from qopt import _native, _tensors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._native import DLTensor, runtime
from qopt._program import Code
from qopt._torch import private
from qopt._torch.sizes import extent

ALIGNMENT = 16
"""A kernel's tensors start at a multiple of this many bytes."""

_DLPACK_CUDA = 2
_pack_queue = struct.Struct("iPPN").pack  # A qopt_gpu_queue.


def number_of(device: torch.device) -> int | None:
    """None unless the device is an NVIDIA GPU."""
    return device.index if device.type == "cuda" and not torch.version.hip else None


@functools.cache
def architecture(number: int) -> str:
    found = ctypes.c_int()
    runtime().qopt_gpu_architecture(number, ctypes.byref(found))
    return f"sm_{found.value}"


def target_for(tensors: Sequence[Tensor]) -> str | None:
    """The architecture of the GPU that they are on; None if they are on the CPU."""
    numbers = {number_of(tensor.device) for tensor in tensors}
    if len(numbers) > 1:
        devices = " and ".join(dict.fromkeys(str(tensor.device) for tensor in tensors))
        raise InvalidArgumentError(f"the tensors are on {devices}; move them to one device")
    number = numbers.pop() if numbers else None
    return None if number is None else architecture(number)


def _queue(device: torch.device, workspace_bytes: int) -> tuple[bytes, Tensor | None]:
    """Also gives the workspace, which must live until the kernels have been queued.

    PyTorch then gives its memory only to later work on the same stream.
    """
    number: Any = number_of(device)
    if not workspace_bytes:
        return _pack_queue(number, private.current_stream(number), 0, 0), None
    workspace = torch.empty(workspace_bytes, dtype=torch.uint8, device=device)
    return _pack_queue(
        number, private.current_stream(number), workspace.data_ptr(), workspace_bytes
    ), workspace


# ---- For torch.compile ----


def _aligned(tensor: Tensor) -> Tensor:
    """A copy with the same strides, for a view that starts where no kernel can read it."""
    memory = tensor.as_strided((extent(tensor) // tensor.element_size(),), (1,)).clone()
    return memory.as_strided(tensor.shape, tensor.stride())


def launcher_names(code: Code, device: Any) -> dict[str, Callable[..., Any]]:
    """The functions that a launcher calls on a GPU, in place of those for the CPU."""
    launch = runtime().qopt_entry_launch_unchecked

    @functools.lru_cache(maxsize=256)
    def workspace_bytes(sizes: bytes | None) -> int:
        count = ctypes.c_size_t()
        runtime().qopt_entry_workspace_bytes_unchecked(code.entry, sizes, ctypes.byref(count))
        return count.value

    def call(entry: Any, buffers: bytes, sizes: bytes | None) -> int:
        queue, _workspace = _queue(device, workspace_bytes(sizes))
        status: int = launch(entry, buffers, sizes, queue)
        return status

    def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return {"aligned": _aligned, "call": call, "empty": empty}


# ---- For modules ----


def is_on_gpu(array: Any) -> bool:
    if isinstance(array, Tensor):
        return number_of(array.device) is not None
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA


def _describe_all(tensors: Sequence[Tensor], number: int) -> Any:
    described = (_tensors.describe_dense(tensor, _DLPACK_CUDA, number) for tensor in tensors)
    return (DLTensor * len(tensors))(*described)


def _is_usable(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr() % ALIGNMENT == 0


def call(
    code: Code, arrays: Sequence[Any], updated: Sequence[int], formats: Sequence[tuple[str, int]]
) -> tuple[Tensor, ...]:
    """Queues a module's kernels. `formats` has the format and the rank of each result."""
    given = [array if isinstance(array, Tensor) else from_dlpack(array) for array in arrays]
    target_for(given)
    device = given[0].device
    number: Any = number_of(device)
    inputs = [
        x if _is_usable(x) else x.detach().clone(memory_format=torch.contiguous_format)
        for x in given
    ]
    described, workspace_bytes = _describe_all(inputs, number), ctypes.c_size_t()
    shapes = (ctypes.c_int64 * _native.MAX_RANK * len(formats))()
    arguments = code.entry, described, len(inputs)
    runtime().qopt_entry_output_shapes(*arguments, shapes)
    runtime().qopt_entry_workspace_bytes(*arguments, ctypes.byref(workspace_bytes))

    results = []
    for (name, rank), shape in zip(formats, shapes, strict=True):
        dtype = getattr(torch, _tensors.DTYPE_NAMES[name], None)
        if dtype is None or name in ("i4", "u4"):
            raise UnsupportedError(f"torch cannot hold a result in {name}")
        results.append(torch.empty(shape[:rank], dtype=dtype, device=device))
    queue, _workspace = _queue(device, workspace_bytes.value)
    runtime().qopt_entry_launch(*arguments, _describe_all(results, number), len(results), queue)
    for i in updated:
        torch.autograd.graph.increment_version(given[i])
        if inputs[i] is not given[i]:
            given[i].detach().copy_(inputs[i])
    return tuple(results)

"""Runs qopt's GPU path on the stand-in driver, with CPU tensors playing those of GPU 0."""

import contextlib
import ctypes
import functools
import os
from unittest import mock

import pytest
import torch

from qopt._native import runtime
from qopt._torch import gpu, private
from tool_support import BUILD

STANDIN = BUILD / "test" / "gpu" / "standin"
STREAM = 0x5EA


@functools.cache
def load_standin():
    """It must come before qopt's first look for a driver, which then finds it by its name."""
    if not STANDIN.is_dir():
        pytest.skip("the stand-in driver is built only in the repository")
    os.environ["STANDIN_GPUS"] = "100,80"
    driver = ctypes.CDLL(str(STANDIN / "libcuda.so.1"))
    driver.standin_allow.argtypes = ctypes.c_void_p, ctypes.c_size_t
    driver.standin_count.restype = ctypes.c_int64
    driver.standin_last_stream.restype = ctypes.c_void_p
    return driver


def _mm(a, b, out_dtype=None, mm=torch.mm):
    return mm(a.to(out_dtype), b.to(out_dtype)) if out_dtype else mm(a, b)


def _values(codes):
    if codes.dtype != torch.float4_e2m1fn_x2:
        return codes.double()
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)
    pairs = codes.view(torch.uint8).long()
    return torch.cat([sizes, -sizes])[torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)]


def _unswizzled(scales, rows, columns):
    """By the offsets that cuBLAS documents for its tiles of 128 × 4 scales."""
    row, column = torch.arange(rows)[:, None], torch.arange(columns)
    tile = row // 128 * -(-columns // 4) + column // 4
    assert scales.numel() == -(-rows // 128) * -(-columns // 4) * 512
    return scales.double()[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4]


def _scaled_mm(a, b, scale_a, scale_b, out_dtype):
    """CUDA's operator, with the layouts that it insists on."""
    assert a.is_contiguous() and b.T.is_contiguous()
    sides = []
    for codes, scales in ((a, scale_a), (b.T, scale_b.T if scale_b.dim() == 2 else scale_b)):
        values = _values(codes)
        rows, k = values.shape
        if scales.dim() == 1:
            block = 32 if scales.dtype == torch.float8_e8m0fnu else 16
            scales = _unswizzled(scales, rows, k // block)
        if scales.dim() == 2:
            assert scales.T.is_contiguous() or scales.dtype == torch.float64
            scales = scales.repeat_interleave(k // scales.shape[1], 1)
        sides.append(values * scales)
    return (sides[0] @ sides[1].T).to(out_dtype)


@contextlib.contextmanager
def on_standin(architecture=90):
    """Kernels may touch only the tensors whose addresses were taken since the last call.

    It gives a function that says how far one of the driver's counts has risen in here.
    """
    driver = load_standin()
    names = b"launches", b"allocations", b"synchronizations", b"bytes_read", b"narrow_reads"
    before = {name.decode(): driver.standin_count(name) for name in names}
    data_ptr, allowed = torch.Tensor.data_ptr, []

    def allowed_data_ptr(tensor):
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        address = data_ptr(tensor)
        if tensor.numel():
            allowed.append(tensor.untyped_storage())
            driver.standin_allow(address, (last + 1) * tensor.element_size())
        return address

    def forgetting(name):
        launch = getattr(runtime(), name)

        def call(*arguments):
            try:
                return launch(*arguments)
            finally:
                driver.standin_forget()
                allowed.clear()

        return mock.patch.object(runtime(), name, call)

    patches = [
        forgetting("qopt_entry_launch"),
        forgetting("qopt_entry_launch_unchecked"),
        mock.patch.object(gpu, "number_of", lambda device: 0 if device.type == "cpu" else None),
        mock.patch.object(private, "current_stream", lambda number: STREAM),
        mock.patch.object(gpu, "architecture", lambda number: f"sm_{architecture}"),
        mock.patch.object(torch.Tensor, "data_ptr", allowed_data_ptr),
        mock.patch.object(torch, "mm", _mm),
        mock.patch.object(torch, "_scaled_mm", _scaled_mm),
        mock.patch.object(torch.version, "cuda", "13.0"),
        mock.patch.object(torch.cuda, "get_device_capability", lambda _: divmod(architecture, 10)),
    ]
    torch.compiler.reset()
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        stack.callback(driver.standin_forget)
        stack.callback(torch.compiler.reset)
        yield lambda name: driver.standin_count(name.encode()) - before[name]

"""Runs a wide model's 16-bit products in f32 on a CPU that has no instructions for them.

PyTorch's own kernels are 7 to 35 times as slow there, and take the same sums in f32.
"""

import contextlib
import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from qopt import _native
from qopt._torch import private

_PRODUCTS = {"linear", "matmul", "mm", "addmm", "bmm", "baddbmm", "_grouped_mm"}


def _slow_dtypes() -> list[torch.dtype]:
    level = ctypes.c_char_p()
    _native.check(_native.runtime().qopt_isa_in_use(ctypes.byref(level)))
    has_bf16 = level.value in (b"avx512-bf16", b"neon-i8mm")
    return [torch.float16] if has_bf16 else [torch.float16, torch.bfloat16]


@functools.cache
def _mode() -> Any:
    slow = _slow_dtypes()

    def widen(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) and value.dtype in slow else value

    class InFloat32(private.TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: Any, subclasses: Any, arguments: Any = (), keywords: Any = None
        ) -> Any:
            is_product = isinstance(op, private.OpOverload) and private.packet_name(op) in _PRODUCTS
            if is_product and op.namespace == "aten" and not subclasses and not keywords:
                floats = {it.dtype for it in arguments[:2]}
                if arguments[0].is_cpu and len(floats) == 1 and arguments[0].dtype in slow:
                    return op(*map(widen, arguments)).to(arguments[0].dtype)
            return op(*arguments, **keywords or {})

    return InFloat32


def in_float32() -> Any:
    """A context, which backward passes obey too."""
    return contextlib.nullcontext() if private.why_no_shortcuts() else _mode()()

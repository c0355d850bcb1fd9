"""The operators in `torch.ops.qopt`, which import/aten/descriptors.c converts.

They work on matrices, name quantizers by their text, and pass a quantized copy as a list of
tensors. Outside a compiled graph each runs code that is compiled once for each descriptor and
width, and serves any number of rows. None has a gradient.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qopt import _descriptors, _tensors
from qopt._module import Module
from qopt._torch import gpu, gpu_products
from qopt._torch.eager import Size, Spec, compile_operator

_library = torch.library.Library("qopt", "DEF")
_Rows = Size | int
_Signature = tuple[dict[str, Any], list[Spec]]


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, run, "CPU")
    _library.impl(name, run, "CUDA")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"qopt::{name}", fake, lib=_library)
    return getattr(torch.ops.qopt, name).default


@functools.lru_cache(maxsize=512)
def _compiled(name: str, signature: Callable[..., _Signature], key: Any, target: Any) -> Module:
    return compile_operator(name, *signature(*key), target)


def _run(name: str, signature: Callable[..., _Signature], key: Any, *tensors: Tensor | None) -> Any:
    """Calls the code for `signature(*key)` on the device that the tensors are on."""
    present = [tensor for tensor in tensors if tensor is not None]
    return _compiled(name, signature, key, gpu.target_for(present))(*present)


def _rows(count: int, columnwise: bool, *quantizers: str) -> _Rows:
    """Dynamic. Code for whole blocks is faster, so it is kept apart from that for ragged ones."""
    whole = math.lcm(*(_block_rows(text, columnwise) for text in quantizers))
    return count if count == 0 else Size() * (1 if count % whole else whole)


@functools.lru_cache(maxsize=512)
def _block_rows(quantizer: str, columnwise: bool) -> int:
    fields = _descriptors.read(quantizer) if quantizer else {"block": "1x1"}
    run = _descriptors.HADAMARD_SIZE if columnwise and "hadamard" in fields else 1
    return math.lcm(run, int(fields["block"].split("x")[columnwise]) or 1)


def parts_of(quantizer: str, columnwise: bool, rows: Any, columns: Any) -> list[Spec]:
    parts = _descriptors.parts_of(quantizer, columnwise, rows, columns)
    return [Spec(getattr(torch, _tensors.DTYPE_NAMES[part.format]), part.shape) for part in parts]


def _spec(tensor: Tensor | None) -> Spec | None:
    return None if tensor is None else Spec(tensor.dtype, tuple(tensor.shape))


# ---- Quantizing ----


def _source(x: Tensor, quantizer: str, columnwise: bool) -> Spec:
    rows, columns = x.shape
    return Spec(x.dtype, (_rows(rows, columnwise, quantizer), columns))


def _amax_signature(x: Spec, quantizer: str, columnwise: bool) -> _Signature:
    return {"x": x, "quantizer": quantizer, "columnwise": columnwise}, [Spec(torch.float32, ())]


def _amax(x: Tensor, quantizer: str, columnwise: bool) -> Any:
    source = _source(x, quantizer, columnwise)
    return _run("amax", _amax_signature, (source, quantizer, columnwise), x)


amax = _define(
    "amax(Tensor x, str quantizer, bool columnwise) -> Tensor",
    _amax,
    lambda x, *_: x.new_empty((), dtype=torch.float32),
)


def _quantize_signature(
    x: Spec, quantizer: str, columnwise: bool, given: Spec | None, step: Spec | None
) -> _Signature:
    arguments = _amax_signature(x, quantizer, columnwise)[0] | {"given": given, "step": step}
    return arguments, parts_of(quantizer, columnwise, *x.shape)


def _quantize(
    x: Tensor, quantizer: str, columnwise: bool, given: Tensor | None, step: Tensor | None
) -> list[Tensor]:
    key = _source(x, quantizer, columnwise), quantizer, columnwise, _spec(given), _spec(step)
    return list(_run("quantize", _quantize_signature, key, x, given, step))


def _fake_quantize(x: Tensor, quantizer: str, columnwise: bool, *_: Any) -> list[Tensor]:
    parts: list[Any] = parts_of(quantizer, columnwise, *x.shape)
    return [x.new_empty(part.shape, dtype=part.dtype) for part in parts]


quantize = _define(
    "quantize(Tensor x, str quantizer, bool columnwise, Tensor? given, Tensor? step) -> Tensor[]",
    _quantize,
    _fake_quantize,
)


# ---- Reading quantized copies ----


def _dequantize_signature(
    quantizer: str, columnwise: bool, rows: _Rows, columns: int, dtype: torch.dtype
) -> _Signature:
    parts = parts_of(quantizer, columnwise, rows, columns)
    arguments = {
        "parts": parts,
        "quantizer": quantizer,
        "columnwise": columnwise,
        "columns": columns,
    }
    return arguments, [Spec(dtype, (rows, columns))]


def _dequantize(
    parts: Sequence[Tensor],
    quantizer: str,
    columnwise: bool,
    columns: int,
    dtype: torch.dtype = torch.float32,
) -> Any:
    key = quantizer, columnwise, _rows(len(parts[0]), columnwise, quantizer), columns, dtype
    return _run("dequantize", _dequantize_signature, key, *parts)


dequantize = _define(
    "dequantize(Tensor[] parts, str quantizer, bool columnwise, SymInt columns) -> Tensor",
    _dequantize,
    lambda parts, _, __, columns: parts[0].new_empty(
        (parts[0].shape[0], columns), dtype=torch.float32
    ),
)


def _product_shape(gemm: str, a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, Any]:
    return a[gemm == "wgrad"], b[gemm != "fprop"]


def _matmul_signature(
    a: Spec,
    a_quantizer: str,
    b: Spec,
    b_quantizer: str,
    gemm: str,
    bias: Spec | None,
    dtype: torch.dtype,
) -> _Signature:
    """`a` and `b` have the shapes of the matrices that the copies stand for."""
    arguments: dict[str, Any] = {"gemm": gemm}
    for name, matrix, quantizer, columnwise in (
        ("a", a, a_quantizer, gemm == "wgrad"),
        ("b", b, b_quantizer, gemm != "fprop"),
    ):
        arguments[name] = parts_of(quantizer, columnwise, *matrix.shape) if quantizer else [matrix]
        arguments |= {f"{name}_quantizer": quantizer, f"{name}_columns": matrix.shape[1]}
    return arguments | {"bias": bias}, [Spec(dtype, _product_shape(gemm, a.shape, b.shape))]


def _matmul(
    a: Sequence[Tensor],
    a_quantizer: str,
    a_columns: int,
    b: Sequence[Tensor],
    b_quantizer: str,
    b_columns: int,
    gemm: str,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Any:
    if target := gpu.target_for([*a, *b]):
        operands = gpu_products.operands_of(
            a, a_quantizer, a_columns, b, b_quantizer, b_columns, gemm
        )
        method = gpu_products.choose(*operands, target, a[0].device)
        with torch.autocast(a[0].device.type, enabled=False):
            return gpu_products.multiply(method, *operands, bias, dtype, _dequantize)
    m, other = a[0].shape[0], b[0].shape[0]
    rows: tuple[_Rows, _Rows] = m, other
    if gemm != "wgrad":
        rows = _rows(m, False, a_quantizer), other
    elif m == other:  # They differ if only one is rotated, and so padded.
        rows = (shared := _rows(m, True, a_quantizer, b_quantizer)), shared
    left, right = Spec(a[0].dtype, (rows[0], a_columns)), Spec(b[0].dtype, (rows[1], b_columns))
    key = left, a_quantizer, right, b_quantizer, gemm, _spec(bias), dtype
    return _run("matmul", _matmul_signature, key, *a, *b, bias)


def _fake_matmul(
    a: Sequence[Tensor],
    _: str,
    a_columns: int,
    b: Sequence[Tensor],
    __: str,
    b_columns: int,
    gemm: str,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    shape = _product_shape(gemm, (a[0].shape[0], a_columns), (b[0].shape[0], b_columns))
    return a[0].new_empty(shape, dtype=dtype)


matmul = _define(
    "matmul(Tensor[] a, str a_quantizer, SymInt a_columns, Tensor[] b, str b_quantizer, "
    "SymInt b_columns, str gemm, Tensor? bias, ScalarType dtype) -> Tensor",
    _matmul,
    _fake_matmul,
)


# ---- Experts ----


def _experts_signature(
    a: Spec,
    a_quantizer: str,
    b: tuple[Spec, ...],
    b_quantizer: str,
    choices: Spec,
    bias: Spec | None,
    dtype: torch.dtype,
) -> _Signature:
    rows, columns = a.shape
    arguments = {
        "a": parts_of(a_quantizer, False, rows, columns) if a_quantizer else [a],
        "a_quantizer": a_quantizer,
        "b": list(b),
        "b_quantizer": b_quantizer,
        "columns": columns,
        "choices": choices,
        "bias": bias,
    }
    each: Any = choices.shape[1]
    return arguments, [Spec(dtype, (rows * each, b[0].shape[1]))]


def _experts(
    a: Sequence[Tensor],
    a_quantizer: str,
    b: Sequence[Tensor],
    b_quantizer: str,
    columns: int,
    choices: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Any:
    rows = _rows(len(a[0]), False, a_quantizer)
    left, chosen = Spec(a[0].dtype, (rows, columns)), Spec(choices.dtype, (rows, choices.shape[1]))
    key = left, a_quantizer, tuple(map(_spec, b)), b_quantizer, chosen, _spec(bias), dtype
    return _run("experts", _experts_signature, key, *a, *b, choices, bias)


experts = _define(
    "experts(Tensor[] a, str a_quantizer, Tensor[] b, str b_quantizer, SymInt columns, "
    "Tensor choices, Tensor? bias, ScalarType dtype) -> Tensor",
    _experts,
    lambda a, _, b, __, ___, choices, bias, dtype: a[0].new_empty(
        (choices.numel(), b[0].shape[1]), dtype=dtype
    ),
)
"""Each part of `b` has a first axis for the experts. The result has a row for each choice."""

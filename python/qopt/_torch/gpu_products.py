"""The product of two quantized copies on a GPU, where qopt has no matmul of its own.

torch._scaled_mm takes the codes if the GPU has their format. Otherwise they are dequantized first.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qopt import _descriptors
from qopt._torch import private

Dequantize = Callable[[Sequence[Tensor], str, bool, int, torch.dtype], Tensor]
"""Takes a copy's parts, quantizer, direction and columns, and the dtype to give."""

_NVFP4_RANGE = 6.0 * 448.0
"""Under two levels, the tensor's scale is its amax over this."""
_ALIGNED = 16
"""torch._scaled_mm needs the weight's axes in multiples of this many bytes."""


class Method(enum.Enum):
    """The values are for the report."""

    PLAIN = "torch.mm"
    TENSOR = "torch._scaled_mm, with a scale for each tensor"
    ROW = "torch._scaled_mm, with a scale for each row"
    BLOCK = "torch._scaled_mm, with a scale for each block of 128"
    SWIZZLED = "torch._scaled_mm, with swizzled block scales"
    BF16 = "a dequantized product in bf16, which holds the operands exactly"
    F32 = "a dequantized product in f32"


@functools.lru_cache(maxsize=256)
def _fields(quantizer: str) -> dict[str, str]:
    return _descriptors.read(quantizer) if quantizer else {}


@dataclasses.dataclass(frozen=True)
class Operand:
    """A quantized copy, or a plain matrix if `quantizer` is empty."""

    parts: Sequence[Tensor]
    quantizer: str
    is_columnwise: bool
    columns: int

    def field(self, name: str, default: str = "") -> str:
        return _fields(self.quantizer).get(name, default)

    @property
    def rotation(self) -> str | None:
        is_rotated = self.is_columnwise and self.field("hadamard")
        return self.field("hadamard_signs", "0") if is_rotated else None

    @property
    def shape(self) -> tuple[int, int]:
        """With the summed axis last."""
        rows = self.parts[0].shape[0]
        return (self.columns, rows) if self.is_columnwise else (rows, self.columns)

    def turned(self, matrix: Tensor) -> Tensor:
        """Its codes, scales or values, with the summed axis last."""
        return matrix.T if self.is_columnwise else matrix

    def codes(self) -> Tensor:
        """As torch._scaled_mm takes them: dense, with the summed axis last."""
        data = self.parts[0]
        if self.field("format") != "e2m1":
            return self.turned(data).contiguous()
        if self.is_columnwise:  # The two codes of a byte must be neighbours along the summed axis.
            single = torch.stack([data & 15, data >> 4], -1).flatten(1)[:, : self.columns].T
            data = single[:, ::2] | single[:, 1::2] << 4
        return data.contiguous().view(torch.float4_e2m1fn_x2)

    def scales(self, rows: int) -> Tensor:
        """With the summed axis last, and repeated so that each of the `rows` has its own."""
        scales, height = self.turned(self.parts[1]), int(self.field("block").split("x")[0])
        if height > 1:
            scales = scales[:, None].expand(-1, height, -1).flatten(0, 1)[:rows]
        return scales.expand(rows, -1)


def operands_of(
    a: Sequence[Tensor],
    a_quantizer: str,
    a_columns: int,
    b: Sequence[Tensor],
    b_quantizer: str,
    b_columns: int,
    gemm: str,
) -> tuple[Operand, Operand]:
    """From the first arguments of the operator qopt::matmul."""
    return (
        Operand(a, a_quantizer, gemm == "wgrad", a_columns),
        Operand(b, b_quantizer, gemm != "fprop", b_columns),
    )


def _scaled_method(a: Operand, b: Operand, architecture: int) -> Method | None:
    (m, k), (n, other_k) = a.shape, b.shape
    formats = {a.field("format"), b.field("format")}
    scaling = {(it.field("block").partition("x")[2], it.field("scale_format")) for it in (a, b)}
    if len(scaling) > 1 or a.rotation != b.rotation or k != other_k or 0 in (m, n, k):
        return None
    if n % _ALIGNED or k % (_ALIGNED * (2 if "e2m1" in formats else 1)):
        return None
    is_fp8 = formats <= {"e4m3", "e5m2"} and "e4m3" in formats
    heights = {it.field("block").partition("x")[0] for it in (a, b)}
    match scaling.pop():
        case "0", "" if is_fp8 and architecture >= 89:
            return Method.TENSOR if heights == {"0"} else Method.ROW
        case "128", "" if is_fp8 and architecture == 90 and k % 128 == 0 and m % 4 == 0:
            has_kernel = tuple(map(int, (torch.version.cuda or "0").split("."))) >= (12, 9)
            return Method.BLOCK if has_kernel else None
        case "32", "e8m0" if formats == {"e4m3"} and architecture == 100 and k % 32 == 0:
            return Method.SWIZZLED
        case "16", "e4m3" if formats == {"e2m1"} and architecture == 100:
            return Method.SWIZZLED
    return None


def _is_exact_in_bf16(operand: Operand, other: Operand) -> bool:
    """A code times a power of two, or an E2M1 code times an E4M3 scale, has at most 8 bits."""
    if not operand.quantizer:
        return operand.parts[0].dtype == torch.bfloat16
    if operand.rotation not in (None, other.rotation):
        return False
    is_power_of_two = operand.field("scale_format") == "e8m0" or operand.field("power_of_two")
    return bool(is_power_of_two) or operand.field("rule") == "two_level"


def choose(a: Operand, b: Operand, architecture: str, device: torch.device) -> Method:
    if not a.quantizer and not b.quantizer and a.parts[0].dtype == b.parts[0].dtype:
        return Method.PLAIN
    if any(it.field("zero_point") or it.field("tensor_scale") for it in (a, b)):
        return Method.F32
    scaled = _scaled_method(a, b, int(architecture.removeprefix("sm_")))
    if scaled is Method.BLOCK and torch.cuda.get_device_capability(device)[0] != 9:
        scaled = None  # Later GPUs run sm_90's PTX, but cuBLAS has this product only for Hopper.
    is_exact = _is_exact_in_bf16(a, b) and _is_exact_in_bf16(b, a)
    return scaled or (Method.BF16 if is_exact else Method.F32)


def _swizzle(scales: Tensor) -> Tensor:
    """Pads to tiles of 128 × 4, and interleaves the four groups of 32 rows in each."""
    rows, columns = scales.shape
    padded = torch.nn.functional.pad(scales.view(torch.uint8), (0, -columns % 4, 0, -rows % 128))
    tiles = padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.flatten().view(scales.dtype)


def _scaled_product(
    method: Method, a: Operand, b: Operand, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """In `dtype` if nothing is left to apply afterwards, and otherwise in f32."""
    m, n, codes = a.shape[0], b.shape[0], (a.codes(), b.codes().T)
    if method is Method.TENSOR:
        scales = a.parts[1].reshape(()), b.parts[1].reshape(())
    elif method is Method.BLOCK:
        scales = a.scales(m).T.contiguous().T, b.scales(n).T.contiguous()
    elif method is Method.SWIZZLED:
        scales = _swizzle(a.scales(m)), _swizzle(b.scales(n))
    elif dtype == torch.bfloat16 and bias is None and codes[1].dtype == torch.float8_e4m3fn:
        scales = a.scales(m).contiguous(), b.scales(n).contiguous().T
    else:  # The kernel for rows gives only bf16.
        one = a.parts[1].new_ones(())
        sums = private.scaled_mm(*codes, one, one, out_dtype=torch.float32)
        return sums * a.scales(m) * b.scales(n).T
    is_last = bias is None and len(a.parts) == 2
    return private.scaled_mm(*codes, *scales, out_dtype=dtype if is_last else torch.float32)


def _values(operand: Operand, other: Operand, dtype: torch.dtype, dequantize: Dequantize) -> Tensor:
    """With the summed axis last. In bf16, they lack the scale of a tensor with two levels."""
    parts, quantizer = list(operand.parts), operand.quantizer
    if not quantizer:
        return operand.turned(parts[0].to(dtype))
    if operand.rotation is not None and operand.rotation == other.rotation:
        # The transform is orthogonal, so it needs no undoing if both sides have the same.
        fields = _fields(quantizer)
        quantizer = _descriptors.write({k: v for k, v in fields.items() if "hadamard" not in k})
    if dtype == torch.bfloat16 and len(parts) == 3:
        parts[2] = torch.full_like(parts[2], _NVFP4_RANGE)
    values = dequantize(parts, quantizer, operand.is_columnwise, operand.columns, dtype)
    return operand.turned(values)


def multiply(
    method: Method,
    a: Operand,
    b: Operand,
    bias: Tensor | None,
    dtype: torch.dtype,
    dequantize: Dequantize,
) -> Tensor:
    """Sums in f32, adds the bias, and rounds once."""
    if method in (Method.PLAIN, Method.BF16, Method.F32):
        wide = {Method.PLAIN: a.parts[0].dtype, Method.BF16: torch.bfloat16}.get(
            method, torch.float32
        )
        left, right = _values(a, b, wide, dequantize), _values(b, a, wide, dequantize)
        k = min(left.shape[1], right.shape[1])  # A rotated copy was padded to whole runs.
        is_last = wide == dtype and bias is None and max(len(a.parts), len(b.parts)) < 3
        left, right = left[:, :k], right[:, :k].T
        if is_last or wide == torch.float32:
            result = torch.mm(left, right)
        else:
            result = torch.mm(left, right, out_dtype=torch.float32)
    else:
        result = _scaled_product(method, a, b, bias, dtype)
    for operand in (a, b):
        if len(operand.parts) == 3 and method is not Method.F32:
            result = result * (operand.parts[2] * (1 / _NVFP4_RANGE))
    return (result if bias is None else result + bias).to(dtype)

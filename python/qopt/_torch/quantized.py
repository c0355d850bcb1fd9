"""Quantized tensors, and the interface of whatever makes them."""

import dataclasses
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import ops

_Function = TypeVar("_Function", bound=Callable[..., Any])
WIDE_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def outside_trace(function: _Function) -> _Function:
    """Has Dynamo run it once instead of tracing it, and take the result as a constant."""
    marked: _Function = torch.compiler.assume_constant_result(function)
    return marked


class Reachable:
    """An object that code outside a trace finds by its id. PyTorch 2.11 passes only constants."""

    _by_id: ClassVar["weakref.WeakValueDictionary[int, Any]"] = weakref.WeakValueDictionary()

    def __new__(cls, *_: Any) -> Any:
        made = super().__new__(cls)
        Reachable._by_id[id(made)] = made
        return made

    @staticmethod
    def find(identity: int) -> Any:
        return Reachable._by_id[identity]


def as_matrix(x: Tensor) -> Tensor:
    """[rows, columns], where the columns are the last axis."""
    if x.dim() == 0 or x.dtype not in WIDE_DTYPES:
        raise InvalidArgumentError(
            f"expected f32, bf16 or f16 with at least one axis, got {x.dtype} {list(x.shape)}"
        )
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def as_input(x: Tensor, in_features: int) -> Tensor:
    matrix = as_matrix(x)
    if matrix.shape[1] != in_features:
        raise InvalidArgumentError(
            f"the layer takes {in_features} features, but its input has shape {list(x.shape)}"
        )
    return matrix


@dataclasses.dataclass(eq=False)
class QuantizedTensor:
    """One quantized copy of a tensor, which is viewed as a matrix of its last axis."""

    data: Tensor
    """The codes. Two of 4 bits share a byte, the even one in the low half."""
    scales: Tensor | None
    """What the codes of each block are multiplied by. None if `data` is not quantized."""
    amax: Tensor | None
    """Of the whole tensor, for NVFP4."""
    descriptor: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_columnwise: bool = False
    columnwise: "QuantizedTensor | None" = None
    """The other copy, if this is the rowwise one and both were asked for."""
    zero_points: Tensor | None = None
    """What is subtracted from the codes of each block, if the descriptor has zero points."""
    tensor_scale: Tensor | None = None
    """Of the whole tensor, if the descriptor has one."""

    @staticmethod
    def plain(x: Tensor) -> "QuantizedTensor":
        """`x` as it is."""
        return QuantizedTensor(x, None, None, "", tuple(x.shape), x.dtype)

    @staticmethod
    def of(
        x: Tensor,
        descriptor: str,
        columnwise: bool,
        given: Tensor | None = None,
        step: Tensor | None = None,
    ) -> "QuantizedTensor":
        parts = ops.quantize(x, descriptor, columnwise, given, step)
        return QuantizedTensor.from_parts(parts, descriptor, tuple(x.shape), x.dtype, columnwise)

    @staticmethod
    def from_parts(
        parts: Sequence[Tensor],
        descriptor: str,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        columnwise: bool = False,
    ) -> "QuantizedTensor":
        third = parts[2] if len(parts) > 2 else None
        zero_points = third if " zero_point=" in descriptor else None
        tensor_scale = third if " tensor_scale=" in descriptor else None
        amax = third if zero_points is None and tensor_scale is None else None
        settings = descriptor, shape, dtype, columnwise
        return QuantizedTensor(parts[0], parts[1], amax, *settings, None, zero_points, tensor_scale)

    def parts(self) -> list[Tensor]:
        """As the operators take them."""
        data = self.data
        if data.dim() != 2:
            data = data.reshape(math.prod(data.shape[:-1]), data.shape[-1])
        parts = data, self.scales, self.amax, self.zero_points, self.tensor_scale
        return [part for part in parts if part is not None]

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """In the source's shape, and by default its dtype. A Hadamard transform is undone."""
        values: Tensor = self.data
        if self.descriptor:
            values = ops.dequantize(
                self.parts(), self.descriptor, self.is_columnwise, self.shape[-1]
            )
            values = values[: math.prod(self.shape[:-1])].reshape(self.shape)
        return values.to(dtype or self.dtype)


def product(
    gemm: str,
    a: QuantizedTensor,
    b: QuantizedTensor,
    dtype: torch.dtype,
    bias: Tensor | None = None,
) -> Tensor:
    """A linear's "fprop", "dgrad" or "wgrad", summed in float32 and rounded once."""
    result: Tensor = ops.matmul(
        a.parts(),
        a.descriptor,
        a.shape[-1],
        b.parts(),
        b.descriptor,
        b.shape[-1],
        gemm,
        bias,
        dtype,
    )
    return result


class Quantizer:
    """For one of your own, which has identity and may have state, define `quantize`."""

    rowwise: bool = True
    columnwise: bool = True
    is_stochastic: bool = False
    """Whether it wants a new `step` for each call of a layer."""
    is_value: ClassVar[bool] = False
    """Whether it compares by its fields, and can be baked into graphs."""

    def quantize(self, x: Tensor, columnwise: bool = False) -> QuantizedTensor:
        """One copy of the matrix `x`, with blocks along its rows or its columns."""
        raise NotImplementedError

    def copies(
        self,
        x: Tensor,
        rowwise: bool,
        columnwise: bool,
        step: Tensor | None = None,
        group: Any = None,
    ) -> tuple[QuantizedTensor | None, QuantizedTensor | None]:
        """The rowwise and the columnwise copy of the matrix `x`, each if it is asked for."""
        return (
            self.quantize(x, False) if rowwise else None,
            self.quantize(x, True) if columnwise else None,
        )

    def __call__(
        self, x: Tensor, *, step: Tensor | None = None, amax_reduction_group: Any = None
    ) -> QuantizedTensor:
        """`step`, an int64 scalar, gives stochastic rounding other random bits."""
        matrix = as_matrix(x.detach())
        row, column = self.copies(matrix, self.rowwise, self.columnwise, step, amax_reduction_group)
        if column is not None:
            column = dataclasses.replace(column, shape=tuple(x.shape))
        if row is None:
            if column is None:
                raise InvalidArgumentError("a quantizer must make a rowwise or a columnwise copy")
            return column
        data = row.data.reshape(*x.shape[:-1], row.data.shape[-1])
        return dataclasses.replace(row, data=data, shape=tuple(x.shape), columnwise=column)

    def to_text(self) -> str:
        """The versioned text that `Quantizer.from_text` reads."""
        raise UnsupportedError(
            f"a {type(self).__name__} has identity, so it cannot be written as a value"
        )

    @staticmethod
    def from_text(text: str) -> "Quantizer":
        from qopt._torch import quantizers

        return quantizers.from_text(text)


def as_columnwise(row: QuantizedTensor) -> QuantizedTensor:
    """Under square blocks, one copy serves both directions."""
    return dataclasses.replace(row, is_columnwise=True)


def largest_among_ranks(amax: Tensor, group: Any) -> Tensor:
    """Over `group`, or by default all processes, if torch.distributed is in use."""
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return amax
    amax = amax.clone()
    torch.distributed.all_reduce(amax, torch.distributed.ReduceOp.MAX, group)
    return amax

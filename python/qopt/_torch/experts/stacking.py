"""Puts quantized matrices together as the operator qopt::experts takes them."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qopt import _descriptors
from qopt._errors import UnsupportedError
from qopt._torch.quantized import QuantizedTensor

Expert = QuantizedTensor | Sequence[QuantizedTensor]
"""One expert's matrix, or equal ranges of its rows, such as those of gate and up."""
Keep = Callable[[Callable[[], list[Tensor]]], list[Tensor]]


@dataclasses.dataclass
class Stack:
    """One quantized matrix for each expert."""

    descriptor: str
    parts: list[Tensor]
    """Those of a matrix, with a first axis for the experts. An amax or a tensor scale has the shape
    [experts, ranges of rows]."""
    shape: tuple[int, int, int]
    """The experts, the outputs and the inputs."""

    def matrices(self, expert: int, dtype: torch.dtype) -> list[QuantizedTensor]:
        """One for each range of that expert's rows that has a tensor scale of its own."""
        parts = [part[expert] for part in self.parts]
        has_ranges = len(parts) == 3 and parts[2].dim() == 1
        ranges = zip(*(it.chunk(len(parts[2])) for it in parts), strict=True) if has_ranges else ()
        pieces = [[codes, scales, third[0]] for codes, scales, third in ranges] or [parts]
        shape = self.shape[1] // len(pieces), self.shape[2]
        return [QuantizedTensor.from_parts(it, self.descriptor, shape, dtype) for it in pieces]

    def values(self, expert: int, dtype: torch.dtype) -> Tensor:
        return torch.cat([it.dequantize() for it in self.matrices(expert, dtype)])


def _with_zero_points(matrix: QuantizedTensor, like: QuantizedTensor) -> QuantizedTensor:
    """Readers leave out zero points that are all 0, so only some experts may have them."""
    if matrix.zero_points is not None or like.zero_points is None:
        return matrix
    ours, theirs = _descriptors.read(matrix.descriptor), _descriptors.read(like.descriptor)
    if any(ours.get(key) != theirs.get(key) for key in ("format", "block", "scale_format")):
        return matrix
    zeros = torch.zeros_like(like.zero_points)
    return dataclasses.replace(matrix, descriptor=like.descriptor, zero_points=zeros)


def _in_whole_blocks(matrix: QuantizedTensor) -> QuantizedTensor:
    """The same values in blocks that end where its rows do, so that other rows can follow."""
    fields, rows = _descriptors.read(matrix.descriptor), matrix.shape[0]
    height, width = map(int, fields["block"].split("x"))
    lower = math.gcd(height, rows)
    if lower == height:
        return matrix
    parts = matrix.parts()
    blocks = torch.arange(0, rows, lower) // (height or rows)
    parts[1:] = [part[blocks] if part.dim() else part for part in parts[1:]]
    descriptor = _descriptors.write(fields | {"block": f"{lower}x{width}"})
    return QuantizedTensor.from_parts(parts, descriptor, matrix.shape, matrix.dtype)


def stack(experts: Sequence[Expert], keep: Keep = lambda make: make()) -> Stack:
    """All matrices need one format and one shape. `keep` gets the function that copies them."""
    ranges = [[it] if isinstance(it, QuantizedTensor) else list(it) for it in experts]
    matrices = [matrix for expert in ranges for matrix in expert]
    like = max(matrices, key=lambda matrix: matrix.zero_points is not None)
    matrices = [_with_zero_points(matrix, like) for matrix in matrices]
    if len({(it.descriptor, tuple(it.shape)) for it in matrices}) > 1:
        raise UnsupportedError("its matrices differ in their format or their shape")
    if len(ranges[0]) > 1:
        matrices = [_in_whole_blocks(matrix) for matrix in matrices]

    def copy() -> list[Tensor]:
        parts = zip(*(matrix.parts() for matrix in matrices), strict=True)
        return [torch.stack(each).view(len(ranges), -1, *each[0].shape[1:]) for each in parts]

    shape = len(ranges), len(ranges[0]) * like.shape[0], like.shape[1]
    return Stack(matrices[0].descriptor, keep(copy), shape)

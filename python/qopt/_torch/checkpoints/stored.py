"""What every adapter takes and gives: a layer's tensors in a file, and the same in qopt's form."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from qopt import _descriptors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch.checkpoints import kept

Json = Mapping[str, Any]
Block = tuple[int, int]
"""The rows and columns that share a scale. 0 is a whole axis."""

SCALE_FORMATS = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e8m0fnu: "e8m0",
}
FLOATS = torch.float32, torch.bfloat16, torch.float16
E4M3 = (torch.float8_e4m3fn,)
_LARGEST = {"e4m3": 448, "e2m1": 6, "i8": 127.5, "i4": 7.5}


@dataclasses.dataclass
class Activations:
    descriptor: str
    given: Tensor | None = None
    """As the operator qopt::quantize takes it."""


NOT_QUANTIZED = Activations("")


@dataclasses.dataclass
class StoredLinear:
    descriptor: str
    parts: list[Tensor]
    """As the operator qopt::matmul takes them."""
    shape: tuple[int, int]
    activations: Callable[[], Activations] = lambda: NOT_QUANTIZED
    """Raises UnsupportedError if qopt lacks their arithmetic. Not called if they are overridden."""
    input_order: Tensor | None = None
    """For each column of the codes, the input that it meets."""


class Source:
    """The tensors of one layer. Those that an adapter takes are removed from the checkpoint."""

    def __init__(
        self,
        name: str,
        tensors: dict[str, Tensor],
        dtype: torch.dtype,
        entry: kept.Entry | None = None,
    ) -> None:
        self.name, self.dtype, self._tensors = name, dtype, tensors
        self._entry = entry
        self._taken: list[Tensor] = []

    def converted(self, convert: Callable[[], Tensor]) -> Tensor:
        """The layer's codes in qopt's layout, from the cache if it has them."""
        codes = self._entry.tensors(self.name, lambda: [convert()])[0] if self._entry else convert()
        kept.page_out(self._taken)
        return codes

    def has(self, suffix: str) -> bool:
        return f"{self.name}.{suffix}" in self._tensors

    def take(
        self, suffix: str, dtypes: Collection[torch.dtype], shape: Sequence[int | None]
    ) -> Tensor:
        """None in `shape` is any length. One number may be stored with any number of axes."""
        key = f"{self.name}.{suffix}"
        if (tensor := self._tensors.pop(key, None)) is None:
            raise InvalidArgumentError(f"the checkpoint lacks '{key}'")
        if tensor.numel() == 1 and all(length == 1 for length in shape):
            tensor = tensor.reshape([1] * len(shape))
        fits = tensor.dim() == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, tensor.shape, strict=True)
        )
        if not fits or tensor.dtype not in dtypes:
            lengths = ", ".join("any" if length is None else str(length) for length in shape)
            message = (
                f"'{key}' is {tensor.dtype} {list(tensor.shape)}, but its format needs "
                f"{' or '.join(map(str, dtypes))} [{lengths}]"
            )
            raise InvalidArgumentError(message.replace("torch.", ""))
        self._taken.append(tensor)
        return tensor

    def take_scales(
        self, suffix: str, dtypes: Collection[torch.dtype], shape: Sequence[int], block: Block
    ) -> Tensor:
        """Of a matrix of this `shape`. Bytes are exponents."""
        scales = self.take(suffix, dtypes, grid(shape, block))
        return scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales

    def take_number(self, suffix: str) -> Tensor:
        return self.take(suffix, FLOATS, ()).float()

    def refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"'{self.name}' has {what}, which qopt does not support")


def grid(shape: Sequence[int], block: Block) -> list[int]:
    return [math.ceil(n / size) if size else 1 for n, size in zip(shape, block, strict=True)]


def describe(format: str, block: Block, **fields: Any) -> str:
    """By default, the scale is amax over the largest code, or the range over the codes' range."""
    has_range = "zero_point" in fields
    rule = {"rule": "range" if has_range else "amax", "divisor": _LARGEST[format] * (1 + has_range)}
    layout = {"format": format, "block": f"{block[0]}x{block[1]}"}
    return _descriptors.write(layout | ({} if "rule" in fields else rule) | fields)


def matrix(
    format: str, block: Block, codes: Tensor, scales: Tensor, *third: Tensor, **fields: Any
) -> StoredLinear:
    """Codes of 4 bits come two to a byte."""
    shape = codes.shape[0], codes.shape[1] * (2 if format in ("e2m1", "i4") else 1)
    descriptor = describe(format, block, scale_format=SCALE_FORMATS[scales.dtype], **fields)
    return StoredLinear(descriptor, [codes, scales.contiguous(), *third], shape)


# ---- Integer codes ----


def split_nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def join_nibbles(codes: Tensor) -> Tensor:
    return codes[..., ::2] | codes[..., 1::2] << 4


def bytes_of(words: Tensor) -> Tensor:
    return words.contiguous().flatten().view(torch.uint8).view(words.shape[0], -1)


def flip_signs(packed: Tensor, bits: int) -> Tensor:
    """Turns bytes of unsigned codes into signed ones that are half the range lower, and back."""
    return packed ^ (0x88 if bits == 4 else 0x80)


def unsigned_bytes(codes: Tensor, bits: int) -> Tensor:
    """From a signed byte for each code."""
    unsigned = codes.view(torch.uint8) + (1 << bits - 1)
    return join_nibbles(unsigned) if bits == 4 else unsigned


def _sorted_by_group(source: Source, groups: Tensor, size: int) -> Tensor | None:
    """The order of the columns that puts each group together. None if they are so already."""
    ascending, order = torch.sort(groups, stable=True)
    columns = torch.arange(len(groups))
    if not torch.equal(ascending.long(), columns // (size or len(groups))):
        raise InvalidArgumentError(f"the g_idx of '{source.name}' does not make groups of {size}")
    return None if torch.equal(order, columns) else order


def unsigned_matrix(
    source: Source,
    bits: int,
    block: Block,
    unsigned: Callable[[], Tensor],
    scales: Tensor,
    zeros: Tensor | None,
    groups: Tensor | None = None,
) -> StoredLinear:
    """From bytes of unsigned codes, a byte for each zero point, and each column's group."""
    order = None if groups is None else _sorted_by_group(source, groups, block[1])

    def convert() -> Tensor:
        codes = unsigned()
        if order is not None:
            codes = join_nibbles(split_nibbles(codes)[:, order]) if bits == 4 else codes[:, order]
        return flip_signs(codes, bits).contiguous().view(torch.uint8 if bits == 4 else torch.int8)

    codes = source.converted(convert)
    middle = 1 << bits - 1
    if zeros is None or (zeros == middle).all():
        stored = matrix(f"i{bits}", block, codes, scales)
    else:
        signed = (zeros.int() - middle).to(torch.int8).contiguous()
        stored = matrix(f"i{bits}", block, codes, scales, signed, zero_point="after_rounding")
    stored.input_order = order
    return stored


@dataclasses.dataclass
class Adapter:
    markers: tuple[str, ...]
    """A layer is quantized if it has a tensor of one of these names."""
    read: Callable[[Source], StoredLinear]
    check_cache: Callable[[], bool] = lambda: False
    """Whether keys and values are rounded to FP8. Raises if they are quantized another way."""
    has_unit_cache_scales: bool = False
    """Whether the cache's scales are 1 where the checkpoint has none."""

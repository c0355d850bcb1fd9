"""The text form of quantizers. The runtime owns the field table, and checks every descriptor."""

import ctypes
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from qopt._native import runtime

_PREFIX = "qopt.quantizer/1"
_TEXT_BYTES = 768  # Of a qopt_descriptor_text.
HADAMARD_SIZE = 16


@functools.lru_cache(maxsize=1024)
def canonical(text: str) -> str:
    """The one spelling that all equal descriptors have."""
    result = ctypes.create_string_buffer(_TEXT_BYTES)
    runtime().qopt_descriptor_canonicalize(text.encode(), result)
    return result.value.decode()


def write(fields: Mapping[str, Any]) -> str:
    words = (f"{name}={str(value).lower()}" for name, value in fields.items())
    return canonical(" ".join([_PREFIX, *words]))


def read(text: str) -> dict[str, str]:
    """The fields that differ from their defaults."""
    return dict(word.split("=") for word in canonical(text).split()[1:])


def stable_hash(text: str) -> int:
    number: int = runtime().qopt_text_hash(text.encode())
    return number >> 3  # Python would reduce a longer one.


class Part(NamedTuple):
    format: str
    shape: tuple[Any, ...]


def parts_of(text: str, columnwise: bool, rows: Any, columns: Any) -> list[Part]:
    """The tensors of one quantized copy of a matrix, whose sizes may be symbolic."""
    fields = read(text)
    block = [int(size) for size in fields["block"].split("x")][:: -1 if columnwise else 1]
    if columnwise and "hadamard" in fields:
        rows = (rows + (HADAMARD_SIZE - 1)) // HADAMARD_SIZE * HADAMARD_SIZE
    grid = [
        (n + (size - 1)) // size if size else 1
        for n, size in zip((rows, columns), block, strict=True)
    ]
    codes = Part(fields["format"], (rows, columns))
    if codes.format in ("e2m1", "i4", "u4"):
        codes = Part("u8", (rows, (columns + 1) // 2))
    elif codes.format in ("e2m3", "e3m2"):
        codes = codes._replace(format="u8")
    parts = [codes, Part(fields.get("scale_format", "f32"), tuple(grid))]
    if "zero_point" in fields:
        return [*parts, Part("i8", tuple(grid))]
    has_two_levels = fields.get("rule") == "two_level" or "tensor_scale" in fields
    return [*parts, Part("f32", ())] if has_two_levels else parts

"""Calling C libraries, with the signatures stated in one table."""

import ctypes
from collections.abc import Mapping
from pathlib import Path

from bench.spec import AbsentError

TYPES = {
    "v": None,
    "b": ctypes.c_bool,
    "f": ctypes.c_float,
    "i": ctypes.c_int,
    "l": ctypes.c_int64,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
}


def load(path: Path, signatures: Mapping[str, str]) -> ctypes.CDLL:
    """A signature is "RESULT:ARGUMENTS" in the letters of TYPES."""
    if not path.exists():
        raise AbsentError(f"{path.name} is not built")
    library = ctypes.CDLL(str(path))
    for name, signature in signatures.items():
        function = getattr(library, name)
        function.restype = TYPES[signature[0]]
        function.argtypes = [TYPES[letter] for letter in signature[2:]]
    return library

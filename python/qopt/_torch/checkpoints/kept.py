"""What is kept on disk for a checkpoint: converted codes, and compiled libraries.

The cache only saves time and memory. What cannot be written stays in memory, and what cannot be
read is made again.
"""

import contextlib
import ctypes
import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from qopt import _native
from qopt._errors import Error, InvalidArgumentError

_FOLDER = "models-1"
_DEFAULT_GB = 32
_SMALL_BYTES = 256 << 10
_log = logging.getLogger("qopt")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def file_identity(path: str | Path) -> list[Any]:
    """Any write to the file changes its ctime."""
    info = os.stat(path)
    return [os.path.realpath(path), info.st_ino, info.st_size, info.st_ctime_ns]


def page_out(tensors: Iterable[Tensor]) -> None:
    """Lets the system take back the memory of mapped tensors until they are read again."""
    for tensor in tensors:
        _native.runtime().qopt_page_out(tensor.data_ptr(), tensor.nbytes)


def _limit() -> float:
    text = os.environ.get("QOPT_MODEL_CACHE_GB") or str(_DEFAULT_GB)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise InvalidArgumentError(f"QOPT_MODEL_CACHE_GB is a number of gigabytes, not '{text}'")
    return float(text) * 1e9


def _build() -> list[Any]:
    sources = sorted(Path(_native.__file__).parent.rglob("*.py"))
    libraries = _native.find("libqopt"), _native.find("libqopt_runtime")
    return [torch.__version__, *map(file_identity, (*sources, *libraries))]


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*"))


class Entry:
    """The folder of one checkpoint, as this build of qopt reads it. Without a cache it has none."""

    def __init__(self, key: Any = None) -> None:
        self._folder: Path | None = None
        cache = ctypes.create_string_buffer(os.pathconf("/", "PC_PATH_MAX"))
        if key and _limit() and _native.compiler().qopt_cache_folder(cache, len(cache)):
            self._folder = Path(os.fsdecode(cache.value), _FOLDER, digest([key, _build()]))
            self._bytes_left = 0.0
            with contextlib.suppress(OSError):
                os.utime(self._folder)  # Its age is the time since its last use.

    def __bool__(self) -> bool:
        return self._folder is not None

    def find(self, name: str) -> Path | None:
        return self._folder / name if self._folder and (self._folder / name).exists() else None

    def _make_room(self, folder: Path, needed: int) -> None:
        """Removes other entries, those used least recently first."""
        others = sorted(set(folder.parent.iterdir()) - {folder}, key=os.path.getmtime)
        sizes = [*map(_bytes_in, others)]
        if (room := _limit() - _bytes_in(folder)) < needed:
            raise OSError(f"it is larger than QOPT_MODEL_CACHE_GB, which is {_limit() / 1e9:g}")
        while sum(sizes) > room - needed:
            shutil.rmtree(others.pop(0), ignore_errors=True)
            sizes.pop(0)
        self._bytes_left = room - sum(sizes)

    def add(self, name: str, size: int, write: Callable[[Path], None]) -> Path | None:
        """Has `write` make a file of about `size` bytes. After a failure, nothing more is kept."""
        if not (folder := self._folder):
            return None
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if size >= self._bytes_left:
                self._make_room(folder, size)
            with tempfile.TemporaryDirectory(dir=folder) as draft:
                write(Path(draft, name))
                os.replace(Path(draft, name), folder / name)
        except (OSError, Error, safetensors.SafetensorError) as error:
            _log.warning("qopt cannot cache this model, so the next load is no faster: %s", error)
            self._folder = None
            return None
        self._bytes_left -= size
        return folder / name

    def tensors(self, name: str, make: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """What `make` gives or once gave. Large tensors are mapped, and so take no memory."""
        if not self:
            return list(make())
        file = f"{digest(name)}.safetensors"
        if path := self.find(file):
            with contextlib.suppress(OSError, safetensors.SafetensorError):
                return _mapped(path)
        made = [tensor.contiguous() for tensor in make()]
        size = sum(tensor.nbytes for tensor in made)
        if size < _SMALL_BYTES:
            return made
        numbered = {str(i): tensor for i, tensor in enumerate(made)}
        path = self.add(file, size, lambda path: safetensors.torch.save_file(numbered, path))
        return _mapped(path) if path else made


def _mapped(path: Path) -> list[Tensor]:
    numbered = safetensors.torch.load_file(path)
    return [numbered[str(i)] for i in range(len(numbered))]

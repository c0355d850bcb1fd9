"""Finds a checkpoint's files, in a folder or through the hub's cache, and maps their tensors."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor
from transformers.utils import cached_file  # type: ignore[attr-defined]

from qopt._errors import FileError, InvalidArgumentError, UnsupportedError

HUB_KEYWORDS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
_NO_GGUF = "is in GGUF, which qopt does not read; take the model's safetensors instead"


class Files:
    def __init__(self, name: str | os.PathLike[str], keywords: Mapping[str, Any]) -> None:
        self.name = os.path.expanduser(name)
        self.hub_keywords = {key: keywords[key] for key in HUB_KEYWORDS if key in keywords}
        self._variant = f".{keywords['variant']}" if keywords.get("variant") else ""
        folder = Path(self.name)
        has_only_gguf = (
            folder.is_dir()
            and any(path.suffix.lower() == ".gguf" for path in folder.iterdir())
            and not any(folder.glob("*.safetensors"))
        )
        is_named_gguf = self.name.lower().endswith("gguf") and not folder.is_dir()
        if has_only_gguf or is_named_gguf or keywords.get("gguf_file"):
            raise UnsupportedError(f"'{self.name}' {_NO_GGUF}")
        if folder.is_file():
            raise InvalidArgumentError(f"'{self.name}' is a file; give the checkpoint's folder")
        if folder.is_absolute() and not folder.exists():
            raise FileError(f"there is no folder '{self.name}'")

    def find(self, file: str) -> str | None:
        if os.path.isdir(self.name):
            path = Path(self.name, self.hub_keywords.get("subfolder") or "", file)
            return str(path) if path.is_file() else None
        try:
            return cached_file(
                self.name, file, _raise_exceptions_for_missing_entries=False, **self.hub_keywords
            )
        except OSError as error:
            raise FileError(f"cannot get {file} of '{self.name}': {error}") from error

    def read_json(self, file: str) -> dict[str, Any] | None:
        if not (path := self.find(file)):
            return None
        try:
            content = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise FileError(f"cannot read '{path}': {error}") from error
        if not isinstance(content, dict):
            raise FileError(f"'{path}' does not hold a JSON object")
        return content

    def shards(self) -> list[str]:
        if whole := self.find(f"model{self._variant}.safetensors"):
            return [whole]
        index_name = f"model.safetensors.index{self._variant}.json"
        if (index := self.read_json(index_name)) is None:
            return []
        if not isinstance(index.get("weight_map"), dict):
            raise FileError(f"{index_name} of '{self.name}' has no weight_map")
        paths = []
        for shard in sorted({str(each) for each in index["weight_map"].values()}):
            if Path(shard).is_absolute() or ".." in Path(shard).parts:
                raise FileError(f"{index_name} names '{shard}', which is outside the checkpoint")
            if not (path := self.find(shard)):
                raise FileError(f"'{self.name}' lacks the shard '{shard}'")
            paths.append(path)
        return paths

    def map_tensors(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """The tensors, of which no element is read yet, and the files' metadata."""
        tensors: dict[str, Tensor] = {}
        metadata: dict[str, str] = {}
        for path in self.shards():
            try:
                with safetensors.safe_open(path, "pt") as file:
                    metadata |= file.metadata() or {}
                    found = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            except (OSError, safetensors.SafetensorError) as error:
                raise FileError(f"'{path}' is cut short or damaged: {error}") from error
            for key in found.keys() & tensors.keys():
                raise FileError(f"'{key}' is in '{path}' and in another shard too")
            tensors |= found
        return tensors, metadata

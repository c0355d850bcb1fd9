"""A key for all that decides a model's compiled code, found without tracing the model."""

import bisect
import dataclasses
import hashlib
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from qopt._errors import UnsupportedError
from qopt._torch.checkpoints import kept
from qopt._torch.sizes import extent

_KNOWN_PACKAGES = {"qopt", "torch", "transformers", "huggingface_hub", "kernels"}
"""transformers wraps its methods with the last two."""
_MAPPING = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) \S+ ([0-9a-f]+) \S+ \d+ *(.*)\n"
    r"(?:.*\n)*?Anonymous: +(\d+) kB\n(?:.*\n)*?Swap: +(\d+) kB",
    re.MULTILINE,
)


@dataclasses.dataclass
class _Mapping:
    begin: int
    end: int
    offset: int
    path: str


def _clean_mappings() -> list[_Mapping]:
    """The mapped files that the process has not written to. A written page turns anonymous."""
    text = Path("/proc/self/smaps").read_text(errors="surrogateescape")
    return [
        _Mapping(int(begin, 16), int(end, 16), int(offset, 16), path)
        for begin, end, offset, path, anonymous, swapped in _MAPPING.findall(text)
        if path.startswith("/") and not path.endswith("(deleted)") and anonymous == swapped == "0"
    ]


def _contents(tensor: Tensor, mappings: list[_Mapping]) -> Any:
    """Its place in a file, which costs no reading, or else the hash of its bytes."""
    begin = tensor.data_ptr()
    place = bisect.bisect(mappings, begin, key=lambda mapping: mapping.begin) - 1
    if place >= 0 and begin + extent(tensor) <= (mapping := mappings[place]).end:
        return kept.file_identity(mapping.path), mapping.offset + begin - mapping.begin
    data = tensor.detach().contiguous().flatten().view(torch.uint8)
    return hashlib.sha256(data.numpy().data).hexdigest()


def _function(function: Any) -> list[Any]:
    """Code from elsewhere may read anything, so nothing short of a trace says what it does."""
    function = inspect.unwrap(function)
    package = function.__globals__.get("__name__", "").partition(".")[0]
    if package not in _KNOWN_PACKAGES | sys.stdlib_module_names:
        raise UnsupportedError(f"it runs {function.__qualname__} from '{package}'")
    return [function.__code__.co_filename, function.__code__.co_firstlineno]


def _functions_in(namespace: Any) -> dict[str, Any]:
    members = vars(namespace).items()
    return {name: _function(member) for name, member in members if inspect.isfunction(member)}


def _code(model: nn.Module) -> dict[str, Any]:
    """The methods of the layers, and the functions beside transformers' classes."""
    classes = {base for layer in model.modules() for base in type(layer).__mro__}
    code = {f"{each.__module__}.{each.__qualname__}": _functions_in(each) for each in classes}
    for name in {each.__module__ for each in classes}:
        if name.startswith("transformers.models."):
            module = sys.modules[name]
            code[name] = [kept.file_identity(inspect.getfile(module)), _functions_in(module)]  # type: ignore[assignment]
    return code


def key_of(model: Any) -> str:
    """Raises UnsupportedError with the reason if the model has none."""
    mappings = _clean_mappings()
    places = {id(layer): name for name, layer in model.named_modules()}
    configs: dict[int, int] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Tensor):
            return str(value.dtype), value.shape, value.stride(), _contents(value, mappings)
        if isinstance(value, nn.Module):
            return places.get(id(value)), type(value).__qualname__
        if isinstance(value, transformers.PreTrainedConfig):
            is_new = id(value) not in configs
            return configs.setdefault(id(value), len(configs)), is_new and vars(value)
        if inspect.isfunction(function := getattr(value, "__func__", value)):
            return _function(function)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        is_named = isinstance(value, torch.dtype | type) or inspect.isbuiltin(value)
        return repr(value) if is_named else type(value).__qualname__

    # Hooks are numbered in the order that the process made them, so only their values count.
    layers = [
        {
            name: [*value.values()] if "_hooks" in name and isinstance(value, dict) else value
            for name, value in vars(layer).items()
        }
        for layer in model.modules()
    ]
    try:
        text = json.dumps(layers, default=describe)
    except (TypeError, ValueError) as error:
        raise UnsupportedError(f"its attributes cannot be compared: {error}") from error
    return kept.digest([transformers.__version__, text, sorted(_code(model).items())])

"""Owners of the C API's two handles: a program being compiled, and the code made from it."""

import ctypes
import dataclasses
import inspect
import itertools
import json
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from qopt import _native, _tensors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._native import compiler, runtime
from qopt._report import Report

_INPUT_ATEN_JSON = 2
_OUTPUT_SHARED, _OUTPUT_REPORT_JSON = 5, 6


@dataclasses.dataclass(frozen=True)
class Options:
    cpu: str | None = None
    disable: Iterable[str] = ()
    follow_autocast: Iterable[Any] = ()
    reference: bool = False
    strict: bool = False
    gpu: bool | str | None = None
    """An architecture, or True for the first GPU's. The backend chooses by the tensors."""

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - known:
            raise InvalidArgumentError(f"unknown option '{name}'; qopt has {', '.join(known)}")
        lists = {name: options.get(name, ()) for name in ("disable", "follow_autocast")}
        tuples = {name: (v,) if isinstance(v, str) else (*v,) for name, v in lists.items()}
        return cls(**{**options, **tuples})


def split_keywords(
    model: Any, keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are inputs of `model`, then the rest, which must be options."""
    function = getattr(model, "forward", model)
    names = inspect.signature(function).parameters if keywords and callable(function) else ()
    options = {field.name for field in dataclasses.fields(Options)}
    inputs = {
        name: value
        for name, value in keywords.items()
        if name not in options and (name in names or hasattr(value, "__dlpack__"))
    }
    return inputs, {name: value for name, value in keywords.items() if name not in inputs}


class OtherCpuError(UnsupportedError):
    """A module is sound, but this CPU lacks its instructions."""


class Code:
    """One entry of a loaded qopt_module. It keeps `owner`, whose memory the module may read."""

    def __init__(self, module: ctypes.c_void_p, entry: str | None, owner: object = None) -> None:
        self._module, self._owner = module, owner
        weakref.finalize(self, runtime().qopt_module_unload, module).atexit = False
        self.entry = _native.created(runtime().qopt_module_entry, module, entry and entry.encode())

    @property
    def is_for_gpu(self) -> bool:
        return bool(runtime().qopt_module_gpu(self._module))

    @classmethod
    def load(cls, path: str | os.PathLike[str], entry: str | None) -> "Code":
        return cls(_native.created(runtime().qopt_module_load, os.fsencode(path)), entry)

    def report(self) -> Report:
        return Report(runtime().qopt_module_report(self._module).decode())

    def size_names(self) -> list[str]:
        """The dynamic sizes, in the order that an unchecked call takes them."""
        names = (runtime().qopt_entry_size_name(self.entry, i) for i in itertools.count())
        return [name.decode() for name in itertools.takewhile(bool, names)]


class Program:
    """A qopt_program."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._converted: list[object] = []
        self._handle = _native.created(compiler().qopt_program_create)
        weakref.finalize(self, compiler().qopt_program_destroy, self._handle).atexit = False
        if options.cpu is not None:
            self._set("cpu", options.cpu)
        if options.gpu:
            self._set("gpu", "native" if options.gpu is True else options.gpu)
        for rewrite in options.disable:
            self._set("disable", rewrite)
        for recipe in options.follow_autocast:
            self._set("follow-autocast", recipe if isinstance(recipe, str) else recipe.to_text())

    def _set(self, name: str, value: str) -> None:
        compiler().qopt_program_set_option(self._handle, name.encode(), str(value).encode())

    def read_file(self, path: str | os.PathLike[str]) -> None:
        compiler().qopt_program_read_file(self._handle, os.fsencode(path))

    def read_aten(self, name: str, text: str, constants: Mapping[str, Any]) -> None:
        """The elements of `constants` are borrowed, by the program and by any code made from it."""
        for key, tensor in constants.items():
            borrowed = _tensors.borrow(tensor)
            if borrowed.owner is not tensor:  # The elements had to be copied.
                self._converted.append(borrowed.owner)
            compiler().qopt_program_bind_constant(self._handle, key.encode(), borrowed.tensor)
        data = text.encode()
        compiler().qopt_program_read(self._handle, _INPUT_ATEN_JSON, name.encode(), data, len(data))

    def refused_in_aten(self, name: str, text: str) -> list[dict[str, str]]:
        """The nodes of the graph that qopt does not take, each with its `node` and `reason`."""
        data = text.encode()
        arguments = self._handle, _INPUT_ATEN_JSON, name.encode(), data, len(data)
        return list(
            json.loads(_native.written(compiler().qopt_program_survey, *arguments))["refused"]
        )

    def copy_constants(self) -> None:
        """Has `finish` copy what it does not pack, so that the code borrows nothing."""
        self._set("copy-constants", "true")

    def page_out_constants(self) -> None:
        """Has `finish` give back the memory of mapped constants as it packs them."""
        self._set("page-out-constants", "true")

    def report(self) -> Report:
        return Report(
            _native.written(compiler().qopt_program_emit, self._handle, _OUTPUT_REPORT_JSON)
        )

    def measure_error(
        self, entry: str | None, inputs: Sequence[Any], originals: Mapping[str, Any]
    ) -> Report:
        borrowed = [_tensors.borrow(array) for array in inputs]
        tensors = (_native.DLTensor * len(inputs))(*(each.tensor for each in borrowed))
        named = [(name.encode(), _tensors.borrow(weight)) for name, weight in originals.items()]
        pairs = [_native.OriginalWeight(name, weight.tensor) for name, weight in named]
        weights = (_native.OriginalWeight * len(pairs))(*pairs)
        arguments = entry and entry.encode(), tensors, len(tensors), weights, len(weights)
        measure = compiler().qopt_program_measure_error
        return Report(_native.written(measure, self._handle, *arguments))

    def finish(self, entry: str | None = None, owner: object = None) -> Code:
        make = "qopt_program_reference" if self._options.reference else "qopt_program_jit"
        module = _native.created(getattr(compiler(), make), self._handle)
        try:
            return Code(module, entry, (owner, self._converted))
        except UnsupportedError as refusal:
            raise OtherCpuError(str(refusal)) from None

    def save(self, path: str | os.PathLike[str]) -> None:
        compiler().qopt_program_save(self._handle, _OUTPUT_SHARED, os.fsencode(path))

"""Whole models: compiling them, calling them, and saving them as libraries."""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qopt import _native, _tensors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._native import DLTensor, runtime
from qopt._program import Code, Options, OtherCpuError, Program
from qopt._report import Report


def on_torch_threads(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of the runtime with as many threads as torch uses.

    OpenMP keeps a count for each thread, and a new thread lacks torch's until it asks for it.
    """
    library, torch = runtime(), sys.modules.get("torch")
    if not torch or (wanted := torch.get_num_threads()) == library.qopt_get_threads():
        return function(*arguments)
    library.qopt_set_threads(wanted)  # This torch has an OpenMP of its own.
    try:
        return function(*arguments)
    finally:
        library.qopt_set_threads(0)


class Module:
    """A compiled model, made by `qopt.compile`. Calls may run concurrently."""

    def __init__(self, code: Code, program: Program | None) -> None:
        self._code, self._program = code, program
        inputs = range(runtime().qopt_entry_num_inputs(code.entry))
        count = runtime().qopt_entry_num_outputs(code.entry)
        self._inputs = [runtime().qopt_entry_input(code.entry, i).contents for i in inputs]
        outputs = [runtime().qopt_entry_output(code.entry, i).contents for i in range(count)]
        self._updated = [i for i in inputs if self._inputs[i].is_updated]
        self._formats = [
            (runtime().qopt_format_name(spec.format).decode(), spec.rank) for spec in outputs
        ]
        self._is_for_gpu = code.is_for_gpu

    @property
    def report(self) -> Report:
        return self._code.report()

    def __call__(self, *arrays: Any) -> Any:
        """Gives torch tensors if any argument is one, else NumPy arrays; several as a tuple.

        Arrays on a GPU give torch tensors too, which are computed on the current stream.
        """
        if self._is_for_gpu and not all(isinstance(array, np.ndarray) for array in arrays):
            from qopt._torch import gpu

            if any(map(gpu.is_on_gpu, arrays)):
                tensors = gpu.call(self._code, arrays, self._updated, self._formats)
                return tensors[0] if len(tensors) == 1 else tensors
        entry, count = self._code.entry, len(arrays)
        borrowed = [_tensors.borrow(array) for array in arrays]
        inputs = (DLTensor * count)(*(each.tensor for each in borrowed))
        shapes = (ctypes.c_int64 * _native.MAX_RANK * len(self._formats))()
        runtime().qopt_entry_output_shapes(entry, inputs, count, shapes)
        for i in self._updated:
            if not borrowed[i].is_writable:
                name = self._inputs[i].name.decode()
                raise InvalidArgumentError(
                    f"input '{name}' is updated in place, but cannot be written"
                )

        as_torch = any(map(_tensors.is_torch, arrays))
        results = [
            _tensors.Result(name, shape[:rank], as_torch)
            for (name, rank), shape in zip(self._formats, shapes, strict=True)
        ]
        outputs = (DLTensor * len(results))(*(result.tensor for result in results))
        on_torch_threads(runtime().qopt_entry_call, entry, inputs, count, outputs, len(results))
        if written := [arrays[i] for i in self._updated if _tensors.is_torch(arrays[i])]:
            sys.modules["torch"].autograd.graph.increment_version(written)
        values = tuple(result.value() for result in results)
        return values[0] if len(values) == 1 else values

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a shared library that needs only libqopt_runtime, and a C header beside it."""
        if self._program is None:
            raise UnsupportedError("this module was loaded from a library; copy that file instead")
        self._program.save(path)


class _ModuleForAnotherCpu(Module):
    """It has a report and can be saved, but calling it raises."""

    def __init__(self, program: Program, refusal: str) -> None:
        self._program, self._report, self._refusal = program, program.report(), refusal

    @property
    def report(self) -> Report:
        return self._report

    def __call__(self, *arrays: Any) -> Any:
        raise UnsupportedError(self._refusal)


def read(model: Any, options: Options) -> tuple[Program, object]:
    """Gives the program, and what keeps alive the memory that it borrows."""
    if isinstance(model, str | os.PathLike):
        program = Program(options)
        program.read_file(model)
        return program, None
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].export.ExportedProgram):
        from qopt._torch import exported

        return exported.read(model, options)
    raise InvalidArgumentError(
        f"expected a path or a torch.export.ExportedProgram, got {type(model).__name__}"
    )


def compile(model: Any, *, entry: str | None = None, **options: Any) -> Module:
    """Compiles a .pt2, .onnx or .mlir file or a torch.export.ExportedProgram, or loads a .so.

    `entry` names the function to call, by default the first. The options are `cpu`, `gpu`,
    `disable` (the names of rewrites to turn off), `follow_autocast` (recipes for callers to
    choose from) and `reference` (run on the reference evaluator).

    The module has the weights as they are now: later changes to the model do not reach it. One
    for a `cpu` whose instructions this CPU lacks can be saved, but not called.
    """
    parsed = Options.parse(options)
    if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(".so"):
        if parsed != Options(strict=parsed.strict):
            raise InvalidArgumentError(f"{model} is already compiled, so options cannot apply")
        return Module(Code.load(model, entry), None)
    program, _borrowed = read(model, parsed)
    program.copy_constants()
    try:
        return Module(program.finish(entry), program)
    except OtherCpuError as refusal:
        return _ModuleForAnotherCpu(program, str(refusal))

"""The C API of include/qopt, through ctypes. Each library is loaded when it is first needed."""

import contextlib
import ctypes
import functools
import importlib.machinery
import os
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from qopt._errors import Error, FileError, InvalidArgumentError, UnsupportedError

MAX_RANK = 8
LONGEST_SEARCHED_BLOCK = 256


class DLDataType(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


class TensorSpec(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("format", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("is_updated", c_int64),
    )


class Grid(ctypes.Structure):
    _fields_ = (
        ("format", c_int),
        ("scale_format", c_int),
        ("block", c_int),
        ("tensor_scale", ctypes.c_float),
    )


class OriginalWeight(ctypes.Structure):
    _fields_ = (("layer", c_char_p), ("weight", DLTensor))


WriteFn = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)


class _Status:
    """In the tables below, a qopt_status that is raised unless it is QOPT_OK."""


# Each function's result, then its parameters.
_Prototypes = dict[str, tuple[Any, ...]]
_RUNTIME: _Prototypes = {
    "qopt_last_error": (c_char_p,),
    "qopt_format_name": (c_char_p, c_int),
    "qopt_format_from_name": (c_int, c_char_p),
    "qopt_format_to_dlpack": (DLDataType, c_int),
    "qopt_advise_huge_pages": (None, c_void_p, c_size_t),
    "qopt_page_out": (None, c_void_p, c_size_t),
    "qopt_isa_in_use": (_Status, c_void_p),
    "qopt_get_threads": (c_int,),
    "qopt_set_threads": (None, c_int),
    "qopt_fingerprint": (ctypes.c_uint64,),
    "qopt_descriptor_canonicalize": (_Status, c_char_p, c_char_p),
    "qopt_text_hash": (ctypes.c_uint64, c_char_p),
    "qopt_recipe_get": (_Status, c_char_p, c_void_p),
    "qopt_autocast_enter": (_Status, c_int, c_void_p),
    "qopt_autocast_exit": (_Status,),
    "qopt_autocast_current": (c_int, c_void_p),
    "qopt_module_load": (_Status, c_char_p, c_void_p),
    "qopt_module_unload": (None, c_void_p),
    "qopt_module_report": (c_char_p, c_void_p),
    "qopt_module_entry": (_Status, c_void_p, c_char_p, c_void_p),
    "qopt_entry_num_inputs": (c_int, c_void_p),
    "qopt_entry_num_outputs": (c_int, c_void_p),
    "qopt_entry_input": (POINTER(TensorSpec), c_void_p, c_int),
    "qopt_entry_output": (POINTER(TensorSpec), c_void_p, c_int),
    "qopt_entry_size_name": (c_char_p, c_void_p, c_int),
    "qopt_entry_output_shapes": (_Status, c_void_p, c_void_p, c_int, c_void_p),
    "qopt_entry_call": (_Status, c_void_p, c_void_p, c_int, c_void_p, c_int),
    "qopt_module_gpu": (c_int, c_void_p),
    "qopt_gpu_architecture": (_Status, c_int, c_void_p),
    "qopt_entry_workspace_bytes": (_Status, c_void_p, c_void_p, c_int, c_void_p),
    "qopt_entry_workspace_bytes_unchecked": (_Status, c_void_p, c_char_p, c_void_p),
    "qopt_entry_launch": (_Status, c_void_p, c_void_p, c_int, c_void_p, c_int, c_char_p),
    # Their callers test the status, and pass nothing that needs converting.
    "qopt_entry_call_unchecked": (c_int,),
    "qopt_entry_launch_unchecked": (c_int,),
}
_COMPILER: _Prototypes = {
    "qopt_cache_folder": (c_int, c_char_p, c_size_t),
    "qopt_rounding_choose_scales": (_Status, c_void_p, c_int64, c_int64, *[c_void_p] * 3),
    "qopt_rounding_to_nearest": (None, c_void_p, c_int64, c_int64, *[c_void_p] * 3),
    "qopt_rounding_with_feedback": (None, c_void_p, c_int64, c_int64, *[c_void_p] * 5),
    "qopt_program_create": (_Status, c_void_p),
    "qopt_program_destroy": (None, c_void_p),
    "qopt_program_set_option": (_Status, c_void_p, c_char_p, c_char_p),
    "qopt_program_bind_constant": (_Status, c_void_p, c_char_p, POINTER(DLTensor)),
    "qopt_program_read": (_Status, c_void_p, c_int, c_char_p, c_char_p, c_size_t),
    "qopt_program_read_file": (_Status, c_void_p, c_char_p),
    "qopt_program_survey": (
        _Status,
        *(c_void_p, c_int, c_char_p, c_char_p, c_size_t, WriteFn, c_void_p),
    ),
    "qopt_program_emit": (_Status, c_void_p, c_int, WriteFn, c_void_p),
    "qopt_program_save": (_Status, c_void_p, c_int, c_char_p),
    "qopt_program_jit": (_Status, c_void_p, c_void_p),
    "qopt_program_reference": (_Status, c_void_p, c_void_p),
    "qopt_program_measure_error": (
        _Status,
        *(c_void_p, c_char_p, c_void_p, c_int, c_void_p, c_int, WriteFn, c_void_p),
    ),
    "qopt_report_format_html": (_Status, c_char_p, WriteFn, c_void_p),
    "qopt_report_format": (_Status, c_char_p, WriteFn, c_void_p),
}

_ERRORS = {1: InvalidArgumentError, 2: UnsupportedError, 4: FileError}


def check(status: int) -> None:
    """Raises this thread's latest error unless `status` is QOPT_OK."""
    if status:
        raise _ERRORS.get(status, Error)(runtime().qopt_last_error().decode(errors="replace"))


def find(name: str) -> Path:
    package = Path(__file__).resolve().parent
    build = Path(os.environ.get("QOPT_BUILD_DIR") or package.parent.parent / "build")
    folders = (package / "lib", build / "lib")
    for folder in folders:
        # The versioned name comes first: in a wheel, the plain one is a script for the linker.
        for path in sorted(folder.glob(f"{name}.so*"), reverse=True):
            return path
    raise FileError(f"{name}.so is not in {folders[0]} or {folders[1]}; run tools/dev build")


def _load_openmp() -> None:
    """Loads the OpenMP that PyTorch has or would get, so that both share one pool of threads.

    Later libraries bind to it by name. If there is none, the runtime finds the wheel's own copy.
    """
    name = "libgomp.so.1"
    choices = [(name, os.RTLD_NOLOAD)]
    if torch := importlib.machinery.PathFinder.find_spec("torch"):
        choices += [
            (f"{folder}/lib/{name}", 0) for folder in torch.submodule_search_locations or ()
        ]
    for choice, mode in [*choices, (name, 0)]:
        with contextlib.suppress(OSError):
            ctypes.CDLL(choice, mode)
            return


def _load(name: str, prototypes: _Prototypes) -> ctypes.CDLL:
    path = find(name)
    _load_openmp()
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise FileError(f"cannot load {path}: {error}") from None
    for symbol, (result, *parameters) in prototypes.items():
        function = getattr(library, symbol)
        function.restype = c_int if result is _Status else result
        if parameters:
            function.argtypes = parameters
        if result is _Status:
            function.errcheck = lambda status, *_: check(status)
    return library


@functools.cache
def runtime() -> ctypes.CDLL:
    return _load("libqopt_runtime", _RUNTIME)


@functools.cache
def compiler() -> ctypes.CDLL:
    runtime()  # So that the compiler binds to this copy, and shares its errors.
    return _load("libqopt", _COMPILER)


def created(function: Callable[..., None], *arguments: Any) -> c_void_p:
    """The handle that `function` gives through its last parameter."""
    handle = c_void_p()
    function(*arguments, ctypes.byref(handle))
    return handle


def written(function: Callable[..., None], *arguments: Any) -> str:
    """The text that `function` gives through a qopt_write_fn."""
    pieces: list[bytes] = []
    write = WriteFn(lambda _, data, size: pieces.append(ctypes.string_at(data, size)))
    function(*arguments, write, None)
    return b"".join(pieces).decode(errors="replace")

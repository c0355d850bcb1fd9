"""Keeps a model's compiled function as a library, so that the next process maps it."""

import contextlib
import ctypes
import logging
import os
from collections.abc import Callable
from typing import Any

from qopt import _native
from qopt._errors import Error, UnsupportedError
from qopt._models import identity
from qopt._module import Module
from qopt._program import Code, Options
from qopt._torch.checkpoints import kept

_log = logging.getLogger("qopt")


class _KeptModule(Module):
    """A library cannot trace again for unforeseen sizes, so the model is compiled for those."""

    def __init__(self, code: Code, compile: Callable[[], Module]) -> None:
        super().__init__(code, None)
        self._compile = compile
        self._compiled: Module | None = None

    def __call__(self, *arrays: Any) -> Any:
        with contextlib.suppress(UnsupportedError):
            return super().__call__(*arrays)
        self._compiled = self._compiled or self._compile()
        return self._compiled(*arrays)


def _name(model: Any, options: Options) -> str | None:
    isa = ctypes.c_char_p()
    _native.runtime().qopt_isa_in_use(ctypes.byref(isa))
    try:
        key = identity.key_of(model)
    except (UnsupportedError, OSError) as reason:
        _log.info("qopt does not cache this model's code: %s", reason)
        return None
    return f"{kept.digest([key, str(isa.value), repr(options), os.environ.get('QOPT_ONEDNN')])}.so"


def load_or_compile(
    entry: kept.Entry, model: Any, options: Options, compile: Callable[[], Module]
) -> Module:
    if not entry or options.reference or not (name := _name(model, options)):
        return compile()
    if path := entry.find(name):
        with contextlib.suppress(Error):
            return _KeptModule(Code.load(path, None), compile)
    module = compile()
    tensors = {tensor.data_ptr(): tensor for tensor in (*model.parameters(), *model.buffers())}
    entry.add(name, sum(tensor.nbytes for tensor in tensors.values()), module.save)
    kept.page_out(tensors.values())
    return module

"""qopt called through its C interface with buffers that stay, as ggml is."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.export import ExportedProgram, export
from torch.utils._pytree import tree_leaves, tree_unflatten

import qopt
from bench import pytorch
from bench.spec import Contender, Prepared, Role, timed
from qopt._native import check, runtime

Build = Callable[[], pytorch.Workload]


@functools.lru_cache(maxsize=1)
def exported(build: Build) -> tuple[pytorch.Workload, ExportedProgram]:
    work = build()
    assert isinstance(work.model, nn.Module)
    return work, export(work.model, tuple(work.inputs[0]))


def contender(build: Build, name: str = "qopt", **options: Any) -> Contender:
    def prepare() -> Prepared:
        work, program = exported(build)
        module, inputs = qopt.compile(program, **options), work.inputs[0]
        outputs = [each.zero_() for each in tree_leaves(module(*inputs))]
        tensors = [*inputs, *outputs]
        buffers = (ctypes.c_void_p * len(tensors))(*(each.data_ptr() for each in tensors))

        def call() -> list[Any]:
            check(runtime().qopt_entry_call_unchecked(module._code.entry, buffers, None))
            return outputs

        work.check(tree_unflatten(call(), program.call_spec.out_spec), Role.QOPT)
        return timed(call, work.units)

    return Contender(name, prepare, Role.QOPT)

"""Reads a torch.export.ExportedProgram, whose weights stay where they are."""

import contextlib
from typing import Any

from torch.export import ExportedProgram
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from qopt._errors import UnsupportedError
from qopt._program import Options, Program
from qopt._torch import serialize


def _spec(spec: Any) -> serialize.Json:
    """An InputSpec or OutputSpec. A "buffer_mutation" names its target as a "buffer_name"."""
    kind = spec.kind.name.lower().replace("constant_tensor", "tensor_constant")
    fields = {"arg": {"name": spec.arg.name}, f"{kind.removesuffix('_mutation')}_name": spec.target}
    return {kind: fields}


def _read(exported: ExportedProgram, options: Options) -> tuple[Program, object]:
    signature, stored = exported.graph_signature, {**exported.constants, **exported.state_dict}
    weights = {spec.arg.name: stored[spec.target] for spec in signature.input_specs if spec.target}
    for name, weight in weights.items():
        if is_traceable_wrapper_subclass(weight):
            raise UnsupportedError(f"'{name}' is a {type(weight).__name__}, not a plain tensor")
    specs = {
        "input_specs": [_spec(spec) for spec in signature.input_specs],
        "output_specs": [_spec(spec) for spec in signature.output_specs],
    }
    program = Program(options)
    text = serialize.whole(exported.graph_module, {}).dumps(specs)
    program.read_aten("exported program", text, weights)
    return program, [weight.untyped_storage() for weight in weights.values()]


def read(exported: ExportedProgram, options: Options) -> tuple[Program, object]:
    """Gives the program, and what keeps alive the memory that it borrows."""
    with contextlib.suppress(UnsupportedError):
        return _read(exported, options)
    # Tracing again takes time, but unwraps tensor subclasses and removes in-place operators.
    return _read(exported.run_decompositions({}), options)

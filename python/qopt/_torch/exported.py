"""Reads a torch.export.ExportedProgram, whose weights stay where they are."""

import contextlib
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule

from qopt._errors import UnsupportedError
from qopt._module import Module
from qopt._program import Code, Options, Program
from qopt._torch import private, retrace, serialize, weights
from qopt._torch.sizes import is_wrapper, value_of

_Shapes = tuple[tuple[int, ...], ...]


def _spec(spec: Any) -> serialize.Json:
    """An InputSpec or OutputSpec. A "buffer_mutation" names its target as a "buffer_name"."""
    kind = spec.kind.name.lower().replace("constant_tensor", "tensor_constant")
    fields = {"arg": {"name": spec.arg.name}, f"{kind.removesuffix('_mutation')}_name": spec.target}
    return {kind: fields}


def _stored(exported: ExportedProgram) -> dict[str, Any]:
    stored, specs = (
        {**exported.constants, **exported.state_dict},
        exported.graph_signature.input_specs,
    )
    return {spec.arg.name: stored[spec.target] for spec in specs if spec.target}


def _conditions(exported: ExportedProgram) -> serialize.Json:
    """What the program requires of its sizes, as an archive records it."""

    def bound(number: Any) -> int | None:
        return int(number) if number.is_Integer and abs(number) < 2**63 else None

    ranges = {
        str(size): {"min_val": bound(values.lower), "max_val": bound(values.upper)}
        for size, values in exported.range_constraints.items()
    }
    return {"range_constraints": ranges, "guards_code": private.guards_of(exported)}


def _read(
    exported: ExportedProgram, module: GraphModule, options: Options
) -> tuple[Program, object]:
    signature, stored = exported.graph_signature, _stored(exported)
    for name, weight in stored.items():
        if is_wrapper(weight):
            raise UnsupportedError(f"'{name}' is a {type(weight).__name__}, not a plain tensor")
    stored = {name: weight.cpu() if weight.is_cuda else weight for name, weight in stored.items()}
    specs = {
        "input_specs": [_spec(spec) for spec in signature.input_specs],
        "output_specs": [_spec(spec) for spec in signature.output_specs],
    }
    program = Program(options)
    text = serialize.whole(module, {}).dumps(specs, **_conditions(exported))
    program.read_aten("exported program", text, stored)
    return program, [weight.untyped_storage() for weight in stored.values()]


def _read_any(
    exported: ExportedProgram, options: Options
) -> tuple[ExportedProgram, Program, object]:
    if reason := private.why_not_compile():
        raise UnsupportedError(
            f"{reason}. Save the program with torch.export.save, and compile that"
        )
    with contextlib.suppress(UnsupportedError):
        return exported, *_read(exported, exported.graph_module, options)
    # Tracing again takes time, but unwraps tensor subclasses and removes in-place operators.
    exported = exported.run_decompositions({})
    return exported, *_read(exported, exported.graph_module, options)


def read(exported: ExportedProgram, options: Options) -> tuple[Program, object]:
    """Gives the program, and what keeps alive the memory that it borrows."""
    return _read_any(exported, options)[1:]


def _finish(program: Program, entry: str | None, owner: object = None) -> tuple[Code, Program]:
    """With the `owner` of the weights' memory, the code borrows what it does not pack."""
    if owner is None:
        program.copy_constants()
    else:
        program.page_out_constants()
    return program.finish(entry, owner), program


class ExportedModule(Module):
    """Compiles its program again for sizes that the trace did not allow for."""

    def __init__(
        self, exported: ExportedProgram, entry: str | None, options: Options, borrows: bool = False
    ) -> None:
        self._exported, program, owner = _read_any(exported, options)
        super().__init__(*_finish(program, entry, owner if borrows else None))
        self._entry, self._options = entry, options
        self._static: dict[_Shapes, Module] = {}
        arguments = {spec.name.decode() for spec in self._inputs}  # A written buffer is one.
        specs, stored = self._exported.graph_signature.input_specs, _stored(self._exported)
        constants = [
            stored[it.arg.name] for it in specs if it.target and it.target not in arguments
        ]
        self._stamps = [(it, weights.Stamp(it, weights.is_small(it))) for it in constants]

    def __call__(self, *arrays: Any) -> Any:
        try:
            return super().__call__(*arrays)
        except UnsupportedError as error:
            shapes = tuple(tuple(getattr(array, "shape", ())) for array in arrays)
            if shapes not in self._static and not self._can_retrace(error):
                raise
        if shapes not in self._static:
            self._static[shapes] = self._at_shapes(shapes)
        return self._static[shapes](*arrays)

    def _can_retrace(self, error: UnsupportedError) -> bool:
        """The module has the weights as they were, and the program has them as they are."""
        is_current = all(stamp.holds(weight) for weight, stamp in self._stamps)
        return is_current and "was traced for sizes" in str(error)

    def _at_shapes(self, shapes: _Shapes) -> Module:
        exported = self._exported.run_decompositions({})
        specs = exported.graph_signature.input_specs
        given = {spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT}
        inputs = exported.graph.find_nodes(op="placeholder")
        names = [it.name for it in inputs if it.name in given and isinstance(value_of(it), Tensor)]
        static = retrace.at_shapes(exported.graph_module, dict(zip(names, shapes, strict=False)))
        program, _borrowed = _read(exported, static, self._options)
        return Module(*_finish(program, self._entry))


def compile(exported: ExportedProgram, entry: str | None, options: Options) -> Module:
    """Only a module with dynamic sizes keeps its program."""
    if exported.range_constraints:
        return ExportedModule(exported, entry, options)
    program, _borrowed = read(exported, options)
    return Module(*_finish(program, entry))

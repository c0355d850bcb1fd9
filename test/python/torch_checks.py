"""Compares qopt with eager PyTorch, along each route that a graph can take."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import qopt
from torch_models import as_module

# torch.export alone, then made functional, then decomposed to core ATen; and torch.compile.
ROUTES = ("exported", "functional", "core", "backend")
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def export(model, inputs, route="exported", **keywords):
    program = torch.export.export(as_module(model), tuple(inputs), **keywords)
    if route == "exported":
        return program
    return program.run_decompositions({} if route == "functional" else None)


def assert_same_bits(actual, expected, what=""):
    """Any NaN matches any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    bits = _BITS[expected.element_size()]
    same = actual.contiguous().view(bits) == expected.contiguous().view(bits)
    if expected.dtype.is_floating_point and expected.dtype != torch.float4_e2m1fn_x2:
        same |= actual.double().isnan() & expected.double().isnan()
    if expected.dtype == torch.float8_e4m3fn and torch.__version__ < "2.13":  # See numerics.md.
        same |= (actual.double().abs() == 448) & expected.double().isnan()
    assert same.all(), f"{what}: {actual[~same][:4]} should be {expected[~same][:4]}"


def assert_close(actual, expected, what=""):
    """For sums and transcendental functions: a few units in the last place of the largest."""
    if not expected.dtype.is_floating_point or expected.element_size() == 1:
        return assert_same_bits(actual, expected, what)
    tolerance = torch.finfo(expected.dtype).eps * (1 if expected.element_size() == 2 else 8)
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual,
        expected,
        rtol=tolerance,
        atol=tolerance * largest,
        equal_nan=True,
        msg=lambda message: f"{what}: {message}",
    )


def compare_all(actual, expected, compare=assert_same_bits):
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    for index, (got, wanted) in enumerate(pairs):
        compare(got, wanted, f"result {index}")


class Saturating(TorchDispatchMode):
    """Gives a PyTorch before 2.13 the later cast to E4M3. See numerics.md."""

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op is torch.ops.aten._to_copy.default and keywords.get("dtype") == torch.float8_e4m3fn:
            arguments = [arguments[0].float().clamp(-448, 448)]
        return op(*arguments, **keywords or {})


def eagerly(model, inputs):
    with Saturating() if torch.__version__ < "2.13" else contextlib.nullcontext():
        return model(*inputs)


@torch.no_grad()
def check(model, inputs, route, options, compare=assert_same_bits):
    """Nothing may be left to PyTorch. The oracle of an export is its graph, run eagerly."""
    if route == "backend":
        compiled = torch.compile(
            model, backend="qopt", fullgraph=True, options={**options, "strict": True}
        )
        compare_all(compiled(*inputs), eagerly(model, inputs), compare)
    else:
        program = export(model, inputs, route)
        found = qopt.compile(program, **options)(*inputs)
        compare_all(found, eagerly(program.module(), inputs), compare)

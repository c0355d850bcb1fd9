"""qopt-expand: stock MLIR runs the expanded form, and gets the reference evaluator's values."""

import re

import numpy as np
import pytest

from arrays import assert_same, floats
from mlir_runner import run_upstream
from tool_support import tool

EDGES = [0, 0.25, 0.75, 1.25, 2.5, 5, 7, 248, 464, 465, 1e-3, 3e-6, 61440, 1e-39, 3e9, 1e20, np.inf]
NUMBERS = np.float32([*EDGES, *np.negative(EDGES), np.nan, 1.0635])


class Graph:
    """Writes @main. A type is spelled without `tensor<>`, and `M` in it is a dynamic size."""

    def __init__(self, *arguments):
        self.types = {f"%x{i}": self.spell(each) for i, each in enumerate(arguments)}
        self.arguments = list(self.types)
        self.lines = []

    @staticmethod
    def spell(short):
        return (
            f'tensor<{short.replace("M", "?", 1)}, ["m"]>'
            if short[0] == "M"
            else f"tensor<{short}>"
        )

    def add(self, text, result):
        name = f"%v{len(self.lines)}"
        self.types[name] = self.spell(result)
        self.lines.append(f"{name} = {text} {self.types[name]}")
        return name

    def op(self, name, operands, result, attributes=""):
        types = ", ".join(self.types[x] for x in operands)
        return self.add(
            f'"qopt.{name}"({", ".join(operands)}) {{{attributes}}} : ({types}) ->', result
        )

    def check(self, folder, results, inputs, tolerance=0, passes=()):
        arguments = ", ".join(f"{x}: {self.types[x]}" for x in self.arguments)
        types = ", ".join(self.types[x] for x in results)
        body = "\n".join([*self.lines, f"return {', '.join(results)} : {types}"])
        source, expanded = folder / "source.mlir", folder / "expanded.mlir"
        source.write_text(f"func.func @main({arguments}) -> ({types}) {{\n{body}\n}}")
        flags = []
        for i, x in enumerate(inputs):
            np.save(folder / f"x{i}.npy", x)
            flags += ["--input", folder / f"x{i}.npy"]
        outputs = [folder / f"y{i}.npy" for i in range(len(results))]
        tool("run", source, "--reference", *flags, *(f"--output={y}" for y in outputs))
        expected = [np.load(y) for y in outputs]
        tool("opt", source, *passes, "--qopt-expand", "-o", expanded)
        assert not re.search(r'"qopt\.|xui\d|, \["', expanded.read_text())
        assert_same(run_upstream(expanded, inputs, expected), expected, tolerance)


NARROW = "f16 f8E4M3FN f8E5M2 f8E4M3FNUZ f8E5M2FNUZ f6E2M3FN f4E2M1FN f8E8M0FNU"


@pytest.mark.parametrize(
    ("formats", "flags"),
    [(NARROW, ""), (NARROW, "saturate"), (NARROW, "wrap_nan"), ("f64 i1 i4 ui4 ui8 i32 i64", "")],
)
def test_casts(tmp_path, formats, flags):
    n = len(NUMBERS)
    g = Graph(f"{n}xf32")
    casts = [g.op("cast", g.arguments, f"{n}x{each}", flags) for each in formats.split()]
    g.check(tmp_path, [g.op("cast", [x], f"{n}xf32") for x in casts], [NUMBERS])


def test_bitcasts_and_constants(tmp_path):
    g = Graph("Mx4xi32")
    nibbles = g.op("bitcast", g.arguments, "Mx32xui4")
    halves = g.op("bitcast", [nibbles], "Mx8xi16")
    results = [g.op("cast", [nibbles], "Mx32xi8"), halves]
    for values, kind in [
        ("[1, -2, 3]", "i4"),
        ("[1, 200, 3]", "ui8"),
        ("[true, false, true]", "i1"),
    ]:
        constant = g.add(f"arith.constant dense<{values}> :", f"3x{kind}")
        results.append(g.op("cast", [constant], "3xf32"))
    g.check(tmp_path, results, [floats(3, 4).view(np.int32)])


def test_views(tmp_path):
    g = Graph("Mx6xf32", "Mx4xi64")
    x, indices = g.arguments
    cube = g.op("reshape", [x], "Mx2x3xf32")
    results = [
        g.op("transpose", [cube], "Mx3x2xf32", "permutation = array<i64: 0, 2, 1>"),
        g.op("slice", [x], "Mx2xf32", "axis = 1, start = 1, step = 3"),
        g.op("broadcast", [x], "Mx17xf32", "block = array<i64: 1, 3>"),
        g.op("gather", [x, indices], "Mx4xf32", "axis = 1"),
        g.op("clamp", [x], "Mx6xf32", "min = 0.0, max = 0.5"),
        g.op("iota", [], "Mx2xi64", "axis = 0"),
        g.op("splat", [], "2xi64", 'value = "(m+1)//2"'),
    ]
    g.check(tmp_path, results, [floats(5, 6), np.arange(20).reshape(5, 4) % 6])


@pytest.mark.parametrize("kind", ["sum", "max", "min", "absmax"])
def test_reductions(tmp_path, kind):
    g = Graph("Mx10xf32")
    grids = {"1, 0": "Mx1", "0, 0": "1x1", "1, 4": "Mx3", "0, 5": "1x2"}
    results = [
        g.op("reduce", g.arguments, f"{grid}xf32", f'kind = "{kind}", block = array<i64: {block}>')
        for block, grid in grids.items()
    ]
    g.check(tmp_path, results, [np.rint(floats(3, 10) * 100) - 300])


@pytest.mark.parametrize(
    ("codes", "scales", "fields"),
    [
        ("f8E4M3FN", "f8E8M0FNU", 'format = "e4m3", scale_format = "e8m0", rule = "mx_rceil"'),
        ("f4E2M1FN", "f8E8M0FNU", 'format = "e2m1", scale_format = "e8m0", rule = "mx_floor"'),
        ("i8", "f32", 'format = "i8", rule = "amax", divisor = 127.0'),
    ],
)
@pytest.mark.parametrize("passes", [[], ["--qopt-optimize"]])
def test_quantized_products(tmp_path, codes, scales, fields, passes):
    g = Graph("Mx70xf32", "70x5xf32")
    x, w = g.arguments
    quantizer = f"quantizer = {{{fields}, block = array<i64: 1, 32>}}"
    scale = g.op("scale", [x], f"Mx3x{scales}", quantizer)
    q = g.op("quantize", [x, scale], f"Mx70x{codes}", quantizer)
    back = g.op("dequantize", [q, scale], "Mx70xf32", quantizer)
    inputs = [floats(4, 70), floats(70, 5)]
    g.check(tmp_path, [back], inputs, passes=passes)
    g.check(tmp_path, [g.op("matmul", [back, w], "Mx5xf32")], inputs, 1e-5, passes)


@pytest.mark.parametrize("attributes", ["", ", mean, padding_index = 2"])
def test_embedding_bag(tmp_path, attributes):
    g = Graph("6x5xf32", "7xi64", "Mxi64")
    segments = "operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>"
    y = g.op("embedding_bag", g.arguments, "Mx5xf32", segments + attributes)
    inputs = [floats(6, 5), np.array([0, 2, 5, 2, 1, 1, 4]), np.array([0, 3, 3, 4])]
    g.check(tmp_path, [y], inputs, 1e-6)


def test_windows(tmp_path):
    g = Graph("Mx7x6x4xf32", "6x3x2x2xf32")
    fields = {"size": "3, 2", "stride": "2, 1", "dilation": "1, 2", "pad_before": "1, 0"}
    window = ", ".join(f"{k} = array<i64: {v}>" for k, v in {**fields, "pad_after": "1, 1"}.items())
    segments = "operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>"
    results = [
        g.op("conv", g.arguments, "Mx4x5x6xf32", f"{window}, groups = 2, {segments}"),
        g.op("pool", g.arguments[:1], "Mx4x5x4xf32", f'{window}, kind = "max"'),
    ]
    g.check(tmp_path, results, [floats(2, 7, 6, 4), floats(6, 3, 2, 2)], 1e-5)


def test_attention(tmp_path):
    g = Graph("Mx4x3x8xf32", "Mx2x5x8xf32", "Mx2x5x6xf32", "Mx4x3x5xf32")
    segments = "operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 1>"
    y = g.op("attention", g.arguments, "Mx3x4x6xf32", f"scale = 0.3, causal, {segments}")
    inputs = [floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6), floats(2, 4, 3, 5)]
    inputs[3][0, 1, 2] = -np.inf
    g.check(tmp_path, [y], inputs, 1e-5)


def test_scatter_and_cumsum(tmp_path):
    g = Graph("Mx6xf32", "3xi64", "Mx3xf32")
    y = g.op("scatter", g.arguments, "Mx6xf32", "axis = 1")
    inputs = [floats(2, 6), np.array([4, 0, 4]), floats(2, 3)]
    g.check(tmp_path, [y, g.op("cumsum", [y], "Mx6xf32", "axis = 1")], inputs, 1e-6)


def test_argsort_and_scatter_reduce(tmp_path):
    g = Graph("Mx6xf32", "3xi64", "Mx3xf32")
    results = [
        g.op("argsort", g.arguments[:1], "Mx6xi64", "axis = 1"),
        g.op("argsort", g.arguments[:1], "Mx4xi64", "axis = 1, descending"),
        g.op("scatter_reduce", g.arguments, "Mx6xf32", 'axis = 1, kind = "sum"'),
        g.op("scatter_reduce", g.arguments, "Mx6xf32", 'axis = 1, kind = "min"'),
    ]
    inputs = [floats(2, 6), np.array([4, 0, 4]), floats(2, 3)]
    inputs[0][0] = [2, np.nan, 2, -1, np.nan, 0]
    g.check(tmp_path, results, inputs, 1e-6)


def test_experts(tmp_path):
    g = Graph("Mx8xf32", "3x128x8xf32", "Mx1xi64")
    segments = "operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>"
    results = [
        g.op("experts", g.arguments, "Mx128xf32", it + segments) for it in ("", "interleave, ")
    ]
    g.check(tmp_path, results, [floats(2, 8), floats(3, 128, 8), np.array([[2], [0]])], 1e-5)

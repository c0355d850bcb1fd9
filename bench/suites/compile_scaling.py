"""qopt-compile on graphs of 1,000 and 10,000 ops, to an object. The notes give peak memory."""

import functools
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.spec import BUILD, Contender, Prepared, Role, Row, Settings, Target

ROW = 'format = "e4m3", block = array<i64: 1, 0>'
X, WEIGHT = "tensor<4x64xf32>", "tensor<64x64xf32>"
CODES, SCALES = "tensor<4x64xf8E4M3FN>", "tensor<4x1xf32>"

Step = Callable[[int], list[str]]
"""Gives the ops that make %v{i + 1}."""


def linear(y: str, x: str, weight: int, divisor: float = 448.0) -> list[str]:
    """A linear with FP8 inputs, spelled as exported models spell it."""
    plain = f"{{quantizer = {{{ROW}}}}}"
    ruled = f'{{quantizer = {{{ROW}, rule = "amax", divisor = {divisor}}}}}'
    return [
        f'{y}.s = "qopt.scale"({x}) {ruled} : ({X}) -> {SCALES}',
        f'{y}.q = "qopt.quantize"({x}, {y}.s) {plain} : ({X}, {SCALES}) -> {CODES}',
        f'{y}.x = "qopt.dequantize"({y}.q, {y}.s) {plain} : ({CODES}, {SCALES}) -> {X}',
        f'{y}.w = "qopt.splat"() {{value = {weight}.5}} : () -> {WEIGHT}',
        f'{y} = "qopt.matmul"({y}.x, {y}.w) : ({X}, {WEIGHT}) -> {X}',
    ]


def equal_kernels(i: int) -> list[str]:
    return linear(f"%v{i + 1}", f"%v{i}", i)


def distinct_kernels(i: int) -> list[str]:
    return linear(f"%v{i + 1}", f"%v{i}", i, 448 - i / 16)


def siblings(i: int) -> list[str]:
    return [*linear(f"%y{i}", "%v0", i), f"%v{i + 1} = arith.addf %v{i}, %y{i} : {X}"]


def elementwise(i: int) -> list[str]:
    op = ("addf", "mulf", "subf", "maximumf")[i % 4]
    return [f"%v{i + 1} = arith.{op} %v{i}, %v{max(i - 2, 0)} : {X}"]


def graph(step: Step, ops: int) -> str:
    steps = math.ceil(ops / len(step(0)))
    body = [line for i in range(steps) for line in step(i)]
    return "\n".join(
        [f"func.func @main(%v0: {X}) -> {X} {{", *body, f"return %v{steps} : {X}", "}"]
    )


def compile_once(step: Step, ops: int) -> tuple[float, int]:
    """The seconds that it takes, and the most memory in KB."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.mlir")
        model.write_text(graph(step, ops))
        start = time.perf_counter()
        output = model.with_suffix(".o")
        child = subprocess.Popen([BUILD / "bin/qopt-compile", model, "--emit=object", "-o", output])
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise RuntimeError("qopt-compile failed")
    return seconds, usage.ru_maxrss


def prepare(step: Step, ops: int) -> Prepared:
    _, kilobytes = compile_once(step, ops)
    return Prepared(lambda: compile_once(step, ops)[0], f"{kilobytes / 1024:.0f} MB")


def rows(settings: Settings) -> Iterator[Row]:
    ops = settings.size(1000, 10)
    for step in (
        () if settings.is_capped else (equal_kernels, distinct_kernels, siblings, elementwise)
    ):
        contenders = [
            Contender(f"{count:,} ops", functools.partial(prepare, step, count), Role.QOPT)
            for count in (10 * ops, ops)
        ]
        target = Target(round(1 / 12, 4), [contenders[1].name])
        yield Row(step.__name__.replace("_", "-"), None, contenders, [target])

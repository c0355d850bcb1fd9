"""Runs upstream MLIR with nothing of qopt's: stock mlir-opt lowers it, and mlir-runner runs it."""

import re
import subprocess
from pathlib import Path

import numpy as np

from tool_support import run

LLVM = Path(subprocess.check_output(["llvm-config-22", "--prefix"], text=True).strip())
LOWERING = [
    "--convert-elementwise-to-linalg",
    "--convert-tensor-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--arith-expand",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
LIBRARIES = ["runner_utils", "c_runner_utils", "apfloat_wrappers"]


def element_type(array):
    return f"{'f' if array.dtype.kind == 'f' else 'i'}{array.itemsize * 8}"


def tensor_type(array, element=None):
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{element or element_type(array)}>"


def driver(module, inputs, outputs):
    """A function that calls @main on `inputs`, and prints the bits of its results."""
    signature = re.search(r"@main\((.*?)\) -> (.*) \{", module)
    arguments, results = (re.findall(r"tensor<[^>]*>", part) for part in signature.groups())
    lines = ["func.func private @printMemrefI64(tensor<*xi64>)", "func.func @driver() {"]
    for i, (x, declared) in enumerate(zip(inputs, arguments, strict=True)):
        lines += [
            f'%c{i} = arith.constant dense<"0x{x.tobytes().hex()}"> : {tensor_type(x)}',
            f"%x{i} = tensor.cast %c{i} : {tensor_type(x)} to {declared}",
        ]
    lines.append(
        f"%y:{len(results)} = call @main({', '.join(f'%x{i}' for i in range(len(inputs)))})"
        f" : ({', '.join(arguments)}) -> ({', '.join(results)})"
    )
    for i, (y, declared) in enumerate(zip(outputs, results, strict=True)):
        bits, wide = tensor_type(y, f"i{y.itemsize * 8}"), tensor_type(y, "i64")
        widen = "arith.bitcast" if y.itemsize == 8 else "arith.extsi"
        lines += [
            f"%s{i} = tensor.cast %y#{i} : {declared} to {tensor_type(y)}",
            f"%b{i} = arith.bitcast %s{i} : {tensor_type(y)} to {bits}",
            f"%w{i} = {widen} %b{i} : {bits} to {wide}",
            f"%u{i} = tensor.cast %w{i} : {wide} to tensor<*xi64>",
            f"call @printMemrefI64(%u{i}) : (tensor<*xi64>) -> ()",
        ]
    return "\n".join([*lines, "return", "}"])


def run_upstream(source, inputs, like):
    """The results of `source`'s @main, which have the shapes and types of the arrays `like`."""
    module = run(LLVM / "bin/mlir-opt", source)
    end = module.rindex("\n}")
    whole, lowered = source.with_suffix(".whole.mlir"), source.with_suffix(".llvm.mlir")
    whole.write_text(f"{module[:end]}\n{driver(module, inputs, like)}{module[end:]}")
    # LLVM has no floats below 16 bits. The pass that emulates them fails on 64-bit types.
    emulation = ["--convert-arith-to-apfloat"] if re.search(r"f[468]E", module) else []
    run(LLVM / "bin/mlir-opt", whole, *emulation, *LOWERING, "-o", lowered)
    libraries = ",".join(str(LLVM / f"lib/libmlir_{name}.so") for name in LIBRARIES)
    printed = run(
        LLVM / "bin/mlir-runner",
        lowered,
        "--e=driver",
        "--entry-point-result=void",
        f"--shared-libs={libraries}",
    )
    parts = [part.split("data =")[1] for part in printed.split("Unranked Memref")[1:]]
    return [
        np.array(re.findall(r"-?\d+", part), np.int64)
        .astype(f"i{y.itemsize}")
        .view(y.dtype)
        .reshape(y.shape)
        for part, y in zip(parts, like, strict=True)
    ]

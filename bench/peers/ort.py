"""ONNX Runtime: MatMulNBits with int8 activations (accuracy_level 4), and whole models."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.check import check_close
from bench.peers.int4 import GROUP, Int4Linear, pack_nibbles
from bench.peers.library import load
from bench.spec import BUILD, THREADS, AbsentError, Contender, Prepared, Settings, timed

NAME = "ONNX Runtime"


def open_session(model: Path | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def prepare_capped(prepare: Callable[[], Prepared]) -> Prepared:
    """It has no setting for that, so its process is shown another CPU before it first looks."""
    level = os.environ["QOPT_MAX_ISA"]
    if level not in ("avx2", "avx512"):
        raise AbsentError(f"it cannot be capped to {level}")
    cpuid = load(BUILD / "bench" / "libqopt_cpuid.so", {"bench_hide_vnni": "b:b"})
    if not cpuid.bench_hide_vnni(level == "avx512"):
        raise AbsentError("capping it needs a CPU that can trap CPUID")
    return prepare()


def contender(prepare: Callable[[], Prepared], settings: Settings) -> Contender:
    capped = functools.partial(prepare_capped, prepare)
    return Contender(NAME, capped if settings.is_capped else prepare, has_own_threads=True)


def prepare(linear: Int4Linear) -> Prepared:
    try:
        import onnxruntime  # noqa: F401
        from onnx import TensorProto, helper, numpy_helper
    except ImportError as error:
        raise AbsentError(f"{error.name} is not installed") from None

    width, layers = linear.width, range(linear.layers)
    codes, scales = linear.weight()
    packed = pack_nibbles(codes + 8).reshape(width, -1, GROUP // 2)
    weights = [  # Rotated, because the runtime shares equal constants.
        numpy_helper.from_array(np.roll(array, i, axis=0), f"{name}{i}")
        for i in layers
        for name, array in (("w", packed), ("s", scales))
    ]
    nodes = [
        helper.make_node(
            "MatMulNBits",
            ["x", f"w{i}", f"s{i}"],
            [f"y{i}"],
            domain="com.microsoft",
            K=width,
            N=width,
            bits=4,
            block_size=GROUP,
            accuracy_level=4,
        )
        for i in layers
    ]
    x, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [linear.m, width])
        for name in ["x", *(f"y{i}" for i in layers)]
    )
    model = helper.make_model(
        helper.make_graph(nodes, "layers", [x], outputs, weights),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    session = open_session(model.SerializeToString())
    inputs = {"x": linear.input()}
    linear.check(session.run(None, inputs)[0])
    return timed(lambda: session.run(None, inputs), linear.layers)


def prepare_model(
    path: Path, inputs: Mapping[str, NDArray[Any]], expected: NDArray[Any], tolerance: float
) -> Prepared:
    session = open_session(path)
    check_close(session.run(None, inputs)[0], expected, tolerance)
    return timed(lambda: session.run(None, inputs))

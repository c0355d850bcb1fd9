"""ONNX Runtime: MatMulNBits with int8 activations (accuracy_level 4), and whole models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.check import check_close
from bench.peers.int4 import GROUP, Int4Linear, pack_nibbles
from bench.spec import THREADS, AbsentError, Prepared, timed


def prepare(linear: Int4Linear) -> Prepared:
    try:
        import onnxruntime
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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    inputs = {"x": linear.input()}
    linear.check(session.run(None, inputs)[0])
    return timed(lambda: session.run(None, inputs), linear.layers)


def prepare_model(
    path: Path, inputs: Mapping[str, NDArray[Any]], expected: NDArray[Any], tolerance: float
) -> Prepared:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    check_close(session.run(None, inputs)[0], expected, tolerance)
    return timed(lambda: session.run(None, inputs))

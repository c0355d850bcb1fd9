"""ONNX's float and shape operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from arrays import floats, integers
from onnx_support import check, node


def check_each(folder, nodes, inputs, constants=None, **options):
    """Every node's outputs are the model's."""
    outputs = " ".join(name for each in nodes for name in each.output)
    return check(folder, nodes, inputs, constants, outputs=outputs, **options)


def test_exact_elementwise(tmp_path):
    unary = ["Abs", "Ceil", "Floor", "Round", "Neg", "Reciprocal", "LeakyRelu", "IsNaN"]
    binary = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "GreaterOrEqual", "Equal"]
    nodes = [
        *(node(op, "x", op) for op in unary),
        *(node(op, "x z", op) for op in binary),
        node("Sum", "x z x", "Sum"),
        node("Where", "Less x z", "Where"),
        node("Not", "Less", "Not"),
        node("Or", "Not Equal", "Or"),
        node("Clip", "x low high", "Clip"),
        node("Pow", "x two", "Pow"),
        node("Cast", "x", "Cast", to=TensorProto.INT32),
    ]
    constants = {"low": np.float32(-0.5), "high": np.float32(1), "two": np.float32(2)}
    inputs = {"x": floats(3, 1, 21) * 3, "z": floats(4, 21)}
    check_each(tmp_path, nodes, inputs, constants, dynamic=["batch size"])


def test_integers(tmp_path):
    nodes = [node(op, "x z", op) for op in ["Add", "Mul", "Div", "Max", "Greater", "BitwiseXor"]]
    check_each(tmp_path, nodes, {"x": integers(np.uint8, 50), "z": integers(np.uint8, 2, 1) | 1})


def test_functions(tmp_path):
    ops = [
        "Erf",
        "Exp",
        "Sin",
        "Cos",
        "Tanh",
        "Sigmoid",
        "Relu",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
    ]
    nodes = [node(op, "x", op) for op in ops]
    nodes += [node("Log", "Exp", "Log"), node("Sqrt", "Exp", "Sqrt"), node("Pow", "Exp x", "Pow")]
    nodes.append(node("Gelu", "x", approximate="tanh"))
    check_each(tmp_path, nodes, {"x": floats(99)}, tolerance=2e-6)


@pytest.mark.parametrize("opset", [11, 23])
def test_reductions_and_softmax(tmp_path, opset):
    ops = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"]
    inputs, axes = ("x", {"axes": [0, -1]}) if opset == 11 else ("x axes", {})
    nodes = [node(op, inputs, op, keepdims=i % 2, **axes) for i, op in enumerate(ops)]
    nodes += [node("Softmax", "x", axis=1), node("ReduceMean", "x", "all")]
    x = {"x": floats(3, 4, 19)}
    check_each(tmp_path, nodes, x, {"axes": [0, -1]}, tolerance=1e-5, opset=opset, dynamic="nm")


def test_normalization(tmp_path):
    nodes = [
        node("LayerNormalization", "x g b", "layer mean inverse", axis=-2, epsilon=0.1),
        node("RMSNormalization", "x w", "rms"),
        node("BatchNormalization", "x c c c v", "batch"),
    ]
    constants = {"g": floats(4, 9), "b": floats(4, 9, seed=1), "w": floats(9), "c": floats(4)}
    constants["v"] = np.abs(floats(4, seed=1))
    check_each(tmp_path, nodes, {"x": floats(3, 4, 9)}, constants, tolerance=1e-5, opset=23)


@pytest.mark.parametrize(
    "shapes", [[(2, 5, 9), (9, 4)], [(9,), (3, 9, 4)], [(2, 1, 5, 9), (3, 9, 4)], [(5, 9), (9,)]]
)
def test_matmul(tmp_path, shapes):
    inputs = {"x": floats(*shapes[0]), "w": floats(*shapes[1])}
    check(tmp_path, [node("MatMul", "x w")], inputs, tolerance=1e-5)


def test_gemm(tmp_path):
    gemm = node("Gemm", "x w c", alpha=0.5, beta=2.0, transA=1, transB=1)
    check(tmp_path, [gemm], {"x": floats(9, 5)}, {"w": floats(4, 9), "c": floats(4)}, 1e-5)


def test_views(tmp_path):
    nodes = [
        node("Transpose", "x", "reversed"),
        node("Transpose", "x", "swapped", perm=[0, 2, 1]),
        node("Flatten", "x", "flat", axis=2),
        node("Reshape", "x keep", "reshaped"),
        node("Unsqueeze", "x ends", "taller"),
        node("Squeeze", "taller ends", "same"),
        node("Slice", "x one far last two", "sliced"),
        node("Slice", "x last near zero last", "backwards"),
        node("Split", "x", "left right", axis=-1, num_outputs=2),
        node("Concat", "right left", "joined", axis=2),
        node("Pad", "x pads", "padded"),
        node("Gather", "x i", "gathered", axis=2),
        node("GatherElements", "x each", "elements", axis=1),
    ]
    constants = {
        "keep": [0, -1],
        "ends": [0, -1],
        "zero": [0],
        "one": [1],
        "two": [2],
        "last": [-1],
    }
    constants |= {"far": [2**63 - 1], "near": [-(2**63)], "pads": [0, 1, 0, 1, 0, 2]}
    inputs = {"x": floats(3, 4, 7), "i": np.array([[6, -7], [0, -1]])}
    inputs["each"] = integers(np.int64, 2, 5, 7) % 8 - 4
    check_each(tmp_path, nodes, inputs, constants, dynamic="n")


def test_arithmetic_on_dynamic_shapes(tmp_path):
    one = numpy_helper.from_array(np.array([1]))
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape second", "length"),
        node("Range", "first length second", "positions"),
        node("Slice", "shape zero one", "batch"),
        node("Mul", "batch two", "doubled"),
        node("Concat", "doubled minus", "target", axis=0),
        node("Reshape", "x target", "reshaped"),
        # This is how exporters spell Tensor.expand(batch * 2, -1).
        node("ConstantOfShape", "two", "ones", value=one),
        node("Equal", "target minus", "is_kept"),
        node("Where", "is_kept ones target", "stretch"),
        node("Expand", "positions stretch", "expanded"),
    ]
    constants = {"first": 0, "second": 1, "zero": [0], "one": [1], "two": [2], "minus": [-1]}
    x = {"x": floats(3, 5, 4)}
    check(tmp_path, nodes, x, constants, outputs="reshaped expanded shape", dynamic="nm")


@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1, 0, 1, 1], "strides": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER"},
    ],
)
def test_windows(tmp_path, window):
    nodes = [
        node("Conv", "x w b", "conv", group=2, **window),
        node("MaxPool", "x", "max", kernel_shape=[3, 2], **window),
        node("AveragePool", "x", "average", kernel_shape=[3, 2], **window),
        node("GlobalAveragePool", "x", "global"),
    ]
    constants = {"w": floats(6, 2, 3, 2), "b": floats(6)}
    check_each(tmp_path, nodes, {"x": floats(2, 4, 8, 7)}, constants, tolerance=1e-5, dynamic="n")

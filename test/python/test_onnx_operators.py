"""ONNX's float and shape operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import qopt
from arrays import floats, integers
from onnx_support import build, check, check_each, declined, node, run_specification, save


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


def test_more_activations(tmp_path):
    ops = ["Softplus", "Softsign", "Elu", "Selu", "Celu", "Mish", "ThresholdedRelu", "Sign"]
    nodes = [node(op, "x", op) for op in [*ops, "LogSoftmax", "IsInf"]]
    nodes += [node("PRelu", "x slope", "PRelu"), node("Mean", "x slope x", "Mean")]
    x = np.append(floats(60) * 4, np.float32([0, 80, -80]))
    check_each(tmp_path, nodes, {"x": x}, {"slope": floats(1)}, tolerance=2e-6)


def test_log1p(tmp_path):
    x = {"x": np.float32([1e-10, -0.5, 0, 3])}
    check(tmp_path, [node("Log1p", "x")], x, tolerance=1e-6, opset=29, oracle=run_specification)


def test_remainders_and_integer_powers(tmp_path):
    nodes = [node("Mod", "i j", "floored"), node("Mod", "i j", "cut", fmod=1)]
    nodes += [node("Mod", "x z", "floats", fmod=1), node("Pow", "base exponent", "power")]
    inputs = {"i": integers(np.int32, 40), "j": integers(np.int8, 40).astype(np.int32) | 1}
    inputs |= {"x": floats(40) * 9, "z": floats(40, seed=1)}
    inputs["base"] = np.array([3, -2, 0, 0, -1, -1, 1, 5, -1])
    inputs["exponent"] = np.array([7, 31, 0, 64, 1001, 128, -3, -1, -3])
    check_each(tmp_path, nodes, inputs)


def test_integer_reductions(tmp_path):
    ops = ["ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceSum"]
    nodes = [node(op, "x last", op) for op in ops]
    nodes += [node("ArgMax", "x", "first", axis=1), node("ArgMin", "x", select_last_index=1)]
    x = {"x": integers(np.int8, 6, 5).astype(np.int32) // 16}
    check_each(tmp_path, nodes, x, {"last": [-1]}, dynamic="n")


def test_more_float_reductions_and_norms(tmp_path):
    nodes = [node("ReduceLogSumExp", "x last", "lse"), node("GlobalMaxPool", "x", "max")]
    nodes += [node("InstanceNormalization", "x g b", "instance")]
    nodes += [node("GroupNormalization", "x g b", num_groups=2)]
    constants = {"last": [-1], "g": floats(4), "b": floats(4, seed=1)}
    check_each(tmp_path, nodes, {"x": floats(2, 4, 9)}, constants, tolerance=1e-5, dynamic="n")


def test_indexing(tmp_path):
    nodes = [
        node("GatherND", "x pairs", "slices"),
        node("GatherND", "x each", "batched", batch_dims=1),
        node("ScatterND", "x pairs rows", "written"),
        node("ScatterND", "x twice rows", "added", reduction="add"),
        node("ScatterElements", "x places updates", "largest", axis=1, reduction="max"),
        node("TopK", "x two", "values indices", axis=1),
        node("TopK", "x two", "least where", largest=0),
        node("CumSum", "whole last", "sums", exclusive=1, reverse=1),
        node("Trilu", "x last", "triangle"),
        node("Tile", "x repeats", "tiled"),
    ]
    inputs = {"x": floats(3, 4, 5), "pairs": np.array([[2, -1], [-3, 1]]), "rows": floats(2, 5)}
    inputs |= {
        "each": np.array([[[0, 4]], [[-1, 2]], [[3, -5]]]),
        "whole": integers(np.int32, 3, 7),
    }
    inputs |= {"places": np.array([[[3, -1], [3, 0]]]), "updates": floats(1, 2, 2)}
    constants = {"two": [2], "last": -1, "twice": [[1, 2], [1, 2]], "repeats": [2, 1, 3]}
    check_each(tmp_path, nodes, inputs, constants, dynamic="n")


def test_a_coordinate_out_of_range_fails_although_its_place_exists(tmp_path):
    inputs = {"x": floats(3, 4), "at": np.array([[0, 5]])}
    module = qopt.compile(save(build([node("GatherND", "x at")], inputs), tmp_path))
    with pytest.raises(qopt.Error, match="is not in"):
        module(*inputs.values())


def test_pad_modes(tmp_path):
    nodes = [node("Pad", "x pads", mode, mode=mode) for mode in ("edge", "reflect", "wrap")]
    nodes += [node("Pad", "x crops", "cropped"), node("Pad", "x crops", mode="reflect")]
    constants = {"pads": [2, 1, 1, 3], "crops": [-1, 2, 1, -2]}
    check_each(tmp_path, nodes, {"x": floats(4, 6)}, constants, dynamic="nm")


def test_ranges_of_floats(tmp_path):
    nodes = [node("Size", "x", "size"), node("Cast", "size", "end", to=TensorProto.FLOAT)]
    nodes += [node("Range", "one end one", "counted"), node("Range", "one low step")]
    constants = {"one": np.float32(1), "low": np.float32(-1.1), "step": np.float32(-0.25)}
    check(tmp_path, nodes, {"x": floats(7)}, constants, outputs="counted y", dynamic="n")


def test_pixel_shuffles(tmp_path):
    nodes = [node("DepthToSpace", "x", mode, blocksize=2, mode=mode) for mode in ("DCR", "CRD")]
    nodes.append(node("SpaceToDepth", "x", blocksize=2))
    check_each(tmp_path, nodes, {"x": floats(2, 8, 4, 6)}, dynamic="n")


def test_resize(tmp_path):
    def resize(inputs, name, mapping, **attributes):
        return node("Resize", inputs, name, coordinate_transformation_mode=mapping, **attributes)

    nodes = [
        resize("x _ scales", "nearest", "asymmetric", nearest_mode="floor"),
        resize("x _ scales", "linear", "half_pixel", mode="linear"),
        resize("x _ _ sizes", "corners", "align_corners", mode="linear", axes=[2, 3]),
        resize("x _ _ sizes", "cubic", "pytorch_half_pixel", mode="cubic", axes=[2, 3]),
        resize("x _ scales", "smooth", "half_pixel", mode="linear", antialias=1, exclude_outside=1),
    ]
    constants = {"scales": np.float32([1, 1, 2, 0.5]), "sizes": [4, 11]}
    check_each(
        tmp_path, nodes, {"x": floats(2, 3, 5, 8)}, constants, tolerance=1e-5, dynamic="nchw"
    )


@pytest.mark.parametrize(("dtype", "name"), [(np.int64, "i64"), (np.float64, "f64")])
def test_products_that_reach_no_kernel_are_reported(tmp_path, dtype, name):
    x, w = (integers(np.int8, *shape).astype(dtype) for shape in ((2, 5, 9), (9, 4)))
    module = qopt.compile(save(build([node("MatMul", "x w")], {"x": x}, {"w": w}), tmp_path))
    np.testing.assert_array_equal(module(x), x @ w)
    assert declined(module) == {
        "form-linear": f"no matmul kernel multiplies {name}, so it runs as a sum of products"
    }


def test_bytes_that_were_widened_for_a_product_reach_a_kernel(tmp_path):
    nodes = [node("Cast", name, f"wide_{name}", to=TensorProto.INT32) for name in "xw"]
    nodes.append(node("MatMul", "wide_x wide_w"))
    kernels = check(
        tmp_path, nodes, {"x": integers(np.uint8, 5, 9)}, {"w": integers(np.int8, 9, 4)}
    )
    assert [kernel["kind"] for kernel in kernels] == ["matmul"]


@pytest.mark.parametrize("operands", ["x w", "w x"])
@pytest.mark.parametrize(
    "decoding",
    [
        [node("Cast", "codes", "wide", to=TensorProto.FLOAT), node("Tanh", "wide", "w")],
        [
            node("Cast", "codes", "places", to=TensorProto.INT32),
            node("Gather", "table places", "w"),
        ],
    ],
)
def test_weights_that_are_widened_are_reported(tmp_path, decoding, operands):
    constants = {"codes": integers(np.int8, 64, 64), "table": floats(256)}
    model = build([*decoding, node("MatMul", operands)], {"x": floats(64, 64)}, constants)
    assert "from i8 to f32" in declined(qopt.compile(save(model, tmp_path)))["keep-weights-narrow"]


@pytest.mark.parametrize("shapes", [[(1, 9), (9, 4)], [(4, 9), (9,)]])
def test_a_product_with_a_vector_that_reaches_no_kernel_is_reported(tmp_path, shapes):
    inputs = {name: np.ones(shape, np.int64) for name, shape in zip("xw", shapes, strict=True)}
    module = qopt.compile(save(build([node("MatMul", "x w")], inputs), tmp_path))
    assert "no matmul kernel multiplies i64" in declined(module)["form-linear"]


@pytest.mark.parametrize(
    ("shapes", "window"),
    [
        ([(2, 4, 7, 6), (6, 4, 3, 2)], {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ([(2, 4, 7, 6), (8, 1, 3, 3)], {"group": 4, "auto_pad": "SAME_UPPER"}),
        ([(1, 4, 3, 4, 5), (6, 2, 2, 2, 2)], {"group": 2, "dilations": [1, 2, 1]}),
        ([(1, 600, 5), (3, 600, 3)], {}),
    ],
)
def test_conv_integer_is_exact(tmp_path, shapes, window):
    """The last has sums that f32 cannot hold."""
    inputs = {"x": integers(np.uint8, *shapes[0]) | 192, "zero": np.array(3, np.uint8)}
    constants = {"w": integers(np.uint8, *shapes[1]) | 192, "w_zero": np.uint8(1)}
    nodes = [node("ConvInteger", "x w zero w_zero", **window)]
    kernels = check(tmp_path, nodes, inputs, constants, dynamic="n")
    assert not any("packed on each call" in kernel["impl"] for kernel in kernels)


@pytest.mark.parametrize(
    "window",
    [
        {"strides": [3, 2], "pads": [1, 0, 2, 1], "output_padding": [2, 1], "group": 2},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 1], "output_shape": [10, 7]},
    ],
)
def test_conv_transpose(tmp_path, window):
    constants = {"w": floats(4, 3, 3, 2), "b": floats(3 * window.get("group", 1))}
    nodes = [node("ConvTranspose", "x w b", **window)]
    check(tmp_path, nodes, {"x": floats(2, 4, 5, 6)}, constants, 1e-5, dynamic="n")

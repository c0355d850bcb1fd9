"""ONNX's quantization operators, and models from ONNX Runtime's own quantizers."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import qopt
from arrays import assert_same, floats, integers
from onnx_support import build, check, node, run_onnxruntime, run_specification, save

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4]
FLOAT8 = [
    getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
]
EDGES = np.float32([0, 0.25, 0.75, 1.5, 2.5, 5, 7, 248, 464, 465, 61440, 1e-3, 1e9])
EDGES = np.concatenate([EDGES, -EDGES])
GRANULARITIES = {
    "tensor": ((), {}),
    "axis": ((5,), {"axis": -2}),
    "block": ((5, 3), {"axis": 1, "block_size": 16}),
}


def round_trip(**attributes):
    return [
        node("QuantizeLinear", "x s z", "q", **attributes),
        node(
            "DequantizeLinear",
            "q s z",
            **{k: attributes[k] for k in attributes.keys() - {"saturate"}},
        ),
    ]


@pytest.mark.parametrize("granularity", GRANULARITIES)
@pytest.mark.parametrize("dtype", [*INTEGERS, ml_dtypes.int2, ml_dtypes.uint2])
def test_integer_codes(tmp_path, dtype, granularity):
    shape, attributes = GRANULARITIES[granularity]
    info = ml_dtypes.iinfo(dtype)
    scales = (np.abs(floats(*shape)) + 1) / np.float32(info.max - info.min)
    constants = {"s": scales, "z": (integers(np.int32, *shape) % info.max + 1).astype(dtype)}
    oracle, opset = (run_specification, 25) if info.bits == 2 else (run_onnxruntime, 21)
    nodes, x = round_trip(**attributes), {"x": floats(5, 37)}
    check(tmp_path, nodes, x, constants, oracle=oracle, opset=opset)


@pytest.mark.parametrize("opset", [10, 13, 19])
def test_the_zero_point_comes_after_rounding(tmp_path, opset):
    constants = {"s": np.float32(0.5), "z": np.int8(-127)}
    check(
        tmp_path,
        round_trip(),
        {"x": EDGES[abs(EDGES) < 1e9]},
        constants,
        opset=opset,
        outputs="q y",
    )


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", [*FLOAT8, ml_dtypes.float4_e2m1fn])
def test_float_codes(tmp_path, dtype, saturate):
    constants = {"s": np.float32(0.5), "z": np.zeros((), dtype)}
    x = {"x": EDGES[np.abs(EDGES) > 0.1]}  # The oracle loses the sign of a 4-bit zero.
    check(tmp_path, round_trip(saturate=saturate), x, constants, oracle=run_specification, opset=23)


def test_narrow_scales(tmp_path):
    blocks = {"axis": 1, "block_size": 32}
    nodes = [
        node("QuantizeLinear", "h s z", "q"),
        node("DequantizeLinear", "q s z", "half"),
        node("Cast", "amax", "e", to=TensorProto.FLOAT8E8M0),
        node("DequantizeLinear", "w e", "mx", output_dtype=TensorProto.FLOAT, **blocks),
    ]
    inputs = {"h": floats(99).astype(np.float16), "amax": np.abs(floats(4, 2))}
    constants = {"s": np.float16(0.013), "z": np.uint8(99)}
    constants["w"] = floats(4, 64).astype(ml_dtypes.float4_e2m1fn)
    check(
        tmp_path, nodes, inputs, constants, oracle=run_specification, opset=24, outputs="q half mx"
    )


def cast_and_back(dtype, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return [node("Cast", "x", "c", to=to, **attributes), node("Cast", "c", to=TensorProto.FLOAT)]


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", FLOAT8)
def test_cast_to_float8(tmp_path, dtype, saturate):
    x = {"x": np.append(EDGES, np.float32([np.inf, -np.inf, np.nan]))}
    check(tmp_path, cast_and_back(dtype, saturate=saturate), x, oracle=run_specification, opset=24)


def test_saturated_infinity_was_nan_before_opset_24(tmp_path):
    x = np.float32([np.inf, -1e9])
    model = build(cast_and_back(ml_dtypes.float8_e4m3fnuz), {"x": x}, opset=19)
    assert_same([qopt.compile(save(model, tmp_path))(x)], [np.float32([np.nan, -240])])


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_cast_to_e8m0(tmp_path, mode):
    nodes = cast_and_back(ml_dtypes.float8_e8m0fnu, round_mode=mode)
    check(tmp_path, nodes, {"x": np.abs(EDGES)}, oracle=run_specification, opset=24)


@pytest.mark.parametrize("x", [floats(7, 33), np.abs(floats(7, 33)), np.zeros((2, 3), np.float32)])
def test_dynamic_quantize_linear(tmp_path, x):
    check(tmp_path, [node("DynamicQuantizeLinear", "x", "y scale zero")], {"x": x}, dynamic="n")


def has_integer_matmul(kernels):
    return any(k["kind"] == "matmul" and ".dot-i" in k["impl"] for k in kernels)


@pytest.mark.parametrize("zero_shape", [(), (9,)])
@pytest.mark.parametrize("weights", [np.int8, np.uint8])
def test_matmul_integer(tmp_path, weights, zero_shape):
    inputs = {"x": integers(np.uint8, 2, 5, 70), "p": np.array(131, np.uint8)}
    constants = {"w": integers(weights, 70, 9), "q": integers(weights, *zero_shape)}
    nodes = [node("MatMulInteger", "x w p q")]
    assert has_integer_matmul(check(tmp_path, nodes, inputs, constants, oracle=run_specification))


@pytest.mark.parametrize("shape", [(), (9,)])
def test_qlinear_matmul(tmp_path, shape):
    constants = {"xs": np.float32(0.02), "xz": np.uint8(120), "w": integers(np.int8, 70, 9) // 2}
    constants |= {"ws": np.abs(floats(*shape)) / np.float32(99), "wz": np.zeros(shape, np.int8)}
    constants |= {"ys": np.float32(0.1), "yz": np.uint8(101)}
    nodes = [node("QLinearMatMul", "x xs xz w ws wz ys yz")]
    assert has_integer_matmul(check(tmp_path, nodes, {"x": integers(np.uint8, 33, 70)}, constants))


@pytest.mark.parametrize(
    ("bits", "k", "zero_points", "level"),
    [
        (4, 96, None, 0),
        (4, 96, None, 4),
        (4, 96, "packed", 4),
        (4, 70, "packed", 0),
        (4, 96, "float", 0),
        (8, 96, "packed", 0),
        (2, 96, "packed", 0),
    ],
)
def test_matmul_nbits(tmp_path, bits, k, zero_points, level):
    constants = {"w": integers(np.uint8, 20, 3, 4 * bits), "s": floats(20, 3) / 2**bits}
    constants["z"] = (
        floats(20, 3) if zero_points == "float" else integers(np.uint8, 20, -(-3 * bits // 8))
    )
    constants["b"] = floats(20)
    attributes = {"K": k, "N": 20, "bits": bits, "block_size": 32, "accuracy_level": level}
    inputs = f"x w s {'z' if zero_points else '_'} _ b"
    nodes = [node("com.microsoft.MatMulNBits", inputs, **attributes)]
    kernels = check(tmp_path, nodes, {"x": floats(2, 5, k)}, constants, 1e-4, dynamic="n")
    (matmul,) = (kernel["impl"] for kernel in kernels if kernel["kind"] == "matmul")
    assert matmul.startswith("f32" if zero_points == "float" else f"u{max(bits, 4)}")
    assert has_integer_matmul(kernels) == (level == 4)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_statically_quantized_residual_block(tmp_path, form):
    nodes = [
        node("Conv", "x w1 b", "c1", pads=[1, 1, 1, 1]),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        node("Conv", "p w2 b", "c2", pads=[1, 1, 1, 1]),
        node("Add", "c2 p", "sum"),
        node("Relu", "sum"),
    ]
    inputs = {"x": floats(1, 3, 12, 12)}
    constants = {"w1": floats(16, 3, 3, 3) / 5, "w2": floats(16, 16, 3, 3) / 12, "b": floats(16)}
    model = build(nodes, inputs, constants, opset=19)
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 16, 6, 6]))

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    path = tmp_path / "quantized.onnx"
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(model, path, Calibration(), form, reduce_range=True, **options)
    module = qopt.compile(path)
    found, (expected,) = module(inputs["x"]), run_onnxruntime(onnx.load(path), inputs)
    assert (found == expected).mean() > 0.98  # Another order of summing may flip a code.
    assert np.abs(found - expected).max() < expected.max() * 3 / 255
    assert [k["kind"] for k in module.report.to_dict()["kernels"]].count("conv") == 2

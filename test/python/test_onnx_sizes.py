"""Whatever the ONNX importer assumes of a size or a number, a call is right or says why not."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import qopt
from arrays import assert_same, floats
from onnx_support import build, check, node, run_onnxruntime, save

FAR = 2**63 - 1


def model_of(nodes, shapes, constants=None, **keywords):
    """Its inputs are f32, with these shapes."""
    model = build(nodes, {}, constants, **keywords)
    model.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in shapes.items()
    )
    return model


def assert_agrees(module, model, **inputs):
    found = module(*inputs.values())
    assert_same(
        found if isinstance(found, tuple) else [found], run_onnxruntime(model, inputs), 1e-6
    )


@pytest.fixture
def compile_model(tmp_path, options):
    return lambda model: qopt.compile(save(model, tmp_path), **options)


def test_squeeze_without_axes(compile_model):
    model = model_of([node("Squeeze", "x")], {"x": ["n", 3, 1, 1]})
    module = compile_model(model)
    assert_agrees(module, model, x=floats(2, 3, 1, 1))
    with pytest.raises(qopt.UnsupportedError, match=r"Squeeze was compiled .* n-1 != 0"):
        module(floats(1, 3, 1, 1))


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (0, 99999, 1),
        (2, 5, 1),
        (1, 7, 1),
        (3, FAR, 2),
        (-3, FAR, 1),
        (0, -2, 1),
        (1, -1, 1),
        (-1, -FAR, -1),
        (3, -FAR, -2),
        (-1, -4, -1),
    ],
)
def test_a_slice_is_cut_to_a_dynamic_axis(start, end, step, compile_model):
    nodes = [node("Slice", "x start end axis step"), node("Shape", "y", "shape")]
    constants = {"start": [start], "end": [end], "axis": [1], "step": [step]}
    model = model_of(nodes, {"x": [2, "n"]}, constants, outputs="y shape")
    module = compile_model(model)
    for n in range(2 if (start, end) == (2, 5) else 1, 9):
        assert_agrees(module, model, x=floats(2, n))


def test_the_length_of_a_slice_that_is_never_read(compile_model):
    """x.sum(1) / x[:, :10].size(1)"""
    nodes = [
        node("Slice", "x zero ten one", "part"),
        node("Shape", "part", "length", start=1),
        node("Cast", "length", "count", to=TensorProto.FLOAT),
        node("ReduceSum", "x one", "total", keepdims=0),
        node("Div", "total count"),
    ]
    module = compile_model(model_of(nodes, {"x": [1, "n"]}, {"zero": [0], "ten": [10], "one": [1]}))
    assert module(np.ones((1, 4), np.float32)).tolist() == [1]
    assert module(np.ones((1, 20), np.float32)).tolist() == [2]


@pytest.mark.parametrize("end", [6, 99999])
def test_a_slice_that_must_keep_its_axis(end, compile_model):
    nodes = [node("Slice", "x zero end", "part"), node("Add", "part x")]
    model = model_of(nodes, {"x": ["n"]}, {"zero": [0], "end": [end]})
    module = compile_model(model)
    assert_agrees(module, model, x=floats(5))
    assert_agrees(module, model, x=floats(6))
    with pytest.raises(qopt.UnsupportedError, match="Slice was compiled for sizes"):
        module(floats(end + 1))


def test_a_table_of_positions_is_sliced_in_place(compile_model):
    nodes = [node("Shape", "x", "n"), node("Slice", "table zero n", "part"), node("Add", "part x")]
    model = model_of(nodes, {"x": ["n"]}, {"zero": [0], "table": floats(8)})
    module = compile_model(model)
    assert_agrees(module, model, x=floats(5))
    assert len(module.report.to_dict()["kernels"]) <= 1
    with pytest.raises(qopt.UnsupportedError, match=r"-n\+8 >= 0"):
        module(floats(9))


def test_a_computed_bound_of_minus_zero(compile_model):
    nodes = [node("Shape", "z", "m"), node("Neg", "m", "start"), node("Slice", "x start far")]
    model = model_of(nodes, {"x": [4], "z": ["m"]}, {"far": [FAR]})
    module = compile_model(model)
    for m in (1, 4, 6):
        assert_agrees(module, model, x=floats(4), z=floats(m))
    with pytest.raises(qopt.UnsupportedError, match="m-1 >= 0"):
        module(floats(4), floats(0))


def test_a_range_may_be_empty(compile_model):
    nodes = [node("Size", "x", "n"), node("Range", "three n two")]
    model = model_of(nodes, {"x": ["n"]}, {"three": 3, "two": 2})
    module = compile_model(model)
    for n in range(7):
        assert_agrees(module, model, x=floats(n))


def test_a_length_that_only_shape_reads_is_checked(compile_model):
    nodes = [node("MaxPool", "x", "pooled", kernel_shape=[5]), node("Shape", "pooled")]
    module = compile_model(model_of(nodes, {"x": [1, 1, "n"]}))
    assert module(floats(1, 1, 6)).tolist() == [1, 1, 2]
    with pytest.raises(qopt.UnsupportedError, match="MaxPool was compiled"):
        module(floats(1, 1, 2))


def test_a_computed_length_of_zero_in_reshape(compile_model):
    nodes = [
        node("Shape", "x", "m", start=1),
        node("Concat", "m minus", "target", axis=0),
        node("Reshape", "x target"),
    ]
    model = model_of(nodes, {"x": [2, "m"]}, {"minus": [-1]})
    module = compile_model(model)
    assert_agrees(module, model, x=floats(2, 3))
    with pytest.raises(qopt.UnsupportedError, match="m != 0"):
        module(floats(2, 0))


def test_two_named_sizes_broadcast(compile_model):
    nodes = [
        node("Mul", "x z", "product"),
        node("Less", "z x", "is_less"),
        node("Where", "is_less product z", "chosen"),
        node("MatMul", "chosen w"),
    ]
    shapes = {"x": ["n", 3], "z": ["m", 3]}
    model = model_of(nodes, shapes, {"w": floats(3, 2)}, outputs="product y")
    module = compile_model(model)
    for n, m in (4, 1), (1, 4), (4, 4), (1, 1), (0, 1), (1, 0), (0, 0):
        assert_agrees(module, model, x=floats(n, 3), z=floats(m, 3, seed=1))
    for n, m in (2, 3), (3, 2), (0, 2):
        with pytest.raises(qopt.Error, match="'m' and 'n' equal, or one of them 1"):
            module(floats(n, 3), floats(m, 3))


def test_sizes_that_a_later_node_needs_equal(compile_model):
    nodes = [node("Add", "x z", "sum"), node("Concat", "sum x", axis=1)]
    model = model_of(nodes, {"x": ["n", 3], "z": ["m", 3]})
    module = compile_model(model)
    assert_agrees(module, model, x=floats(4, 3), z=floats(4, 3, seed=1))
    with pytest.raises(qopt.Error, match="has shape"):
        module(floats(4, 3), floats(1, 3))


# ---- Numbers ----


@pytest.mark.parametrize(
    ("op", "expected"), [("QLinearAdd", [-10, 2, 127]), ("QLinearMul", [25, 1, 127])]
)
def test_a_result_without_a_zero_point_keeps_the_inputs_type(op, expected, compile_model):
    x = np.int8([-5, 1, 100])
    nodes = [node(f"com.microsoft.{op}", "x one _ x one _ one")]
    y = compile_model(build(nodes, {"x": x}, {"one": np.float32(1)}))(x)
    assert (y.dtype, y.tolist()) == (np.int8, expected)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int16, np.int32, np.int64])
def test_the_extremes_of_no_elements(dtype, compile_model):
    nodes = [node(op, "x one", op, keepdims=0) for op in ("ReduceMax", "ReduceMin")]
    x = np.zeros((2, 0), dtype)
    low, high = (False, True) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for dynamic in ("", "nm"):
        model = build(nodes, {"x": x}, {"one": [1]}, outputs="ReduceMax ReduceMin", dynamic=dynamic)
        assert [y.tolist() for y in compile_model(model)(x)] == [[low] * 2, [high] * 2]


def test_two_bit_integers_never_pass_for_four(compile_model):
    x, constants = np.int8([1, 2, 3]), {"like": np.array([0], ml_dtypes.int2), "one": [1]}
    moved = node("Reshape", "like one", "moved")
    for nodes in ([node("CastLike", "x like")], [moved, node("CastLike", "x moved")], [moved]):
        with pytest.raises(qopt.UnsupportedError, match=r"2 bits|4 bits or more"):
            compile_model(build(nodes, {"x": x}, constants, opset=25))
    nodes = [moved, node("QuantizeLinear", "x s moved", "q"), node("DequantizeLinear", "q s")]
    x = np.float32([5, -5])
    model = build(nodes, {"x": x}, constants | {"s": np.float32([1])}, opset=25)
    assert compile_model(model)(x).tolist() == [1, -2]


def test_clip_keeps_its_bounds_whole(tmp_path):
    x = np.int64([2**60, -(2**60), 3])
    check(
        tmp_path, [node("Clip", "x low high")], {"x": x}, {"low": -(2**53) - 1, "high": 2**53 + 1}
    )
    crossed = build([node("Clip", "x", min=2.0, max=1.0)], {"x": floats(3)}, opset=9)
    assert qopt.compile(save(crossed, tmp_path))(floats(3)).tolist() == [1] * 3


def test_a_range_of_huge_numbers_is_refused(compile_model):
    constants = {"start": 2**60, "end": 2**60 + 3, "one": 1}
    with pytest.raises(qopt.UnsupportedError, match=r"below 2\^56"):
        compile_model(build([node("Range", "start end one")], {}, constants))

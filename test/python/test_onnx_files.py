"""Reading ONNX files: external data, symbolic sizes, and what is refused."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import qopt
from arrays import floats
from onnx_support import build, node, save
from tool_support import tool

X, W = floats(3, 40), floats(40)


def scaling_model(**options):
    return build([node("Mul", "x w")], {"x": X}, {"w": W}, **options)


def refusal(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return tool("compile", folder / "model.onnx", "--emit=mlir", "-o", "-", status=1)


def with_external(**fields):
    model = scaling_model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(b"odd" + W.tobytes() + b"more")
    model = with_external(location="./data/../data/w", offset=3, length=W.nbytes)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.testing.assert_array_equal(qopt.compile(tmp_path / "model.onnx")(X), X * W)


def test_external_data_without_a_length_in_a_file_that_goes_on(tmp_path):
    (tmp_path / "w").write_bytes(b"four" + W.tobytes() + b"more")
    (tmp_path / "model.onnx").write_bytes(with_external(location="w", offset=4).SerializeToString())
    np.testing.assert_array_equal(qopt.compile(tmp_path / "model.onnx")(X), X * W)


def test_external_data_behind_links(tmp_path):
    """The hub's cache keeps files under their hashes, and a folder of links for each revision."""
    blobs, revision = tmp_path / "blobs", tmp_path / "snapshots/1/onnx"
    for folder in (blobs / "deeper", revision):
        folder.mkdir(parents=True)
    (blobs / "a1").write_bytes(with_external(location="w").SerializeToString())
    for name in ("blobs/b2", "blobs/deeper/b2", "outside", "snapshots/1/onnx/beside"):
        W.tofile(tmp_path / name)
    (revision / "model.onnx").symlink_to("../../../blobs/a1")
    for target in ("../../../blobs/b2", "beside", "../../../blobs/deeper/b2", "../../../outside"):
        (revision / "w").symlink_to(target)
        if "deeper" in target or "outside" in target:
            with pytest.raises(qopt.Error, match="symbolic link leaves"):
                qopt.compile(revision / "model.onnx")
        else:
            np.testing.assert_array_equal(qopt.compile(revision / "model.onnx")(X), X * W)
        (revision / "w").unlink()


FUNCTIONS = """
    <ir_version: 10, opset_import: ["": 21, "local": 1]>
    main (float[n, 40] x) => (float[n, 40] y) {
        t = local.Twice <slope = 0.5> (x)
        y = local.Leak(t, x)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) {
        t = local.Leak <alpha: float = @slope> (x, x)
        y = local.Leak(t, t)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <alpha: float = 0.25> (x, z) => (y) {
        t = LeakyRelu <alpha: float = @alpha> (x)
        y = Add(t, z)
    }"""


def test_local_functions(tmp_path):
    def leak(x, z, alpha=0.25):
        return np.where(x < 0, x * alpha, x) + z

    module = qopt.compile(save(onnx.parser.parse_model(FUNCTIONS), tmp_path))
    inner = leak(X, X, 0.5)
    np.testing.assert_array_equal(module(X), leak(leak(inner, inner), X))
    endless = onnx.parser.parse_model(FUNCTIONS.replace("Add(t, z)", "local.Twice(t)"))
    assert "64 nested calls" in refusal(endless, tmp_path)


def test_an_output_that_qopt_does_not_compute_matters_only_if_it_is_read(tmp_path):
    nodes = [node("Dropout", "x", "y mask")]
    module = qopt.compile(save(build(nodes, {"x": X}, outputs="y"), tmp_path))
    np.testing.assert_array_equal(module(X), X)
    assert "does not compute its output 1" in refusal(build(nodes, {"x": X}), tmp_path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "../outside"}, "within the model's folder"),
        ({"location": "a/../../outside"}, "within the model's folder"),
        ({"location": "{tmp}/outside"}, "within the model's folder"),
        ({"location": "link"}, "symbolic link"),
        ({"location": "up/outside"}, "symbolic link"),
        ({"location": "hard"}, "hard links"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "absent"}, "No such file"),
        ({"location": "w", "offset": 4, "length": 160}, "from offset 4"),
        ({"location": "w", "offset": -4}, "not a number of bytes"),
        ({}, "no location"),
    ],
)
def test_external_data_that_is_refused(tmp_path, fields, message):
    folder = tmp_path / "model"
    folder.mkdir()
    W.tofile(tmp_path / "outside")
    W.tofile(folder / "w")
    (folder / "link").symlink_to("../outside")
    (folder / "up").symlink_to("..")
    (folder / "hard").hardlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")
    fields = {key: str(value).format(tmp=tmp_path) for key, value in fields.items()}
    assert message in refusal(with_external(**fields), folder)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.int64])
def test_elements_in_typed_fields(tmp_path, dtype):
    x, w = (X * 4).astype(dtype), (W * 4).astype(dtype)
    model = build([node("Mul", "x w")], {"x": x})
    data_type = helper.np_dtype_to_tensor_dtype(w.dtype)
    model.graph.initializer.append(helper.make_tensor("w", data_type, w.shape, w))
    np.testing.assert_array_equal(qopt.compile(save(model, tmp_path))(x), x * w)


def test_sizes_that_must_agree_are_checked_on_each_call(tmp_path):
    model = build([node("Add", "x z")], {"x": X, "z": X}, dynamic=["rows"])
    model.graph.input[1].type.tensor_type.shape.dim[0].Clear()
    module = qopt.compile(save(model, tmp_path))
    np.testing.assert_array_equal(module(X[:2], X[1:]), X[:2] + X[1:])
    with pytest.raises(qopt.Error, match="'z'"):
        module(X[:2], X)


def test_one_message_lists_every_unsupported_operator(tmp_path):
    nodes = [
        node("NonZero", "x", "a"),
        node("Relu", "a", "b"),
        node("my.domain.Frob", "b", "c"),
        node("NonZero", "x", "d"),
        node("Pad", "x x"),
    ]
    message = refusal(build(nodes, {"x": X}), tmp_path)
    assert [line.split()[0] for line in message.splitlines()[1:]] == [
        "NonZero",
        "my.domain.Frob",
        "Pad",
    ]


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (node("Add", "x absent"), "Add 'y': nothing before it defines 'absent'"),
        (node("Add", "x short"), "the lengths 40 and 3 must be equal"),
        (node("MatMul", "x"), "it needs input 1"),
        (node("Softmax", "x", axis=2), "has no axis 2"),
        (node("Softmax", "x", axis=1.0), "'axis' has the wrong type"),
        (node("Relu", "x", "x"), "'x' is already defined"),
        (node("QuantizeLinear", "x short", axis=1), "must be equal"),
        (node("Reshape", "x x"), "follow from constants and shapes"),
    ],
)
def test_malformed_nodes(tmp_path, broken, message):
    assert message in refusal(build([broken], {"x": X}, {"short": W[:3]}), tmp_path)


def test_data_of_the_wrong_size(tmp_path):
    model = scaling_model()
    model.graph.initializer[0].raw_data = b"short"
    assert "'w' has 5 bytes of data" in refusal(model, tmp_path)


def test_old_opset(tmp_path):
    assert "has opset 6" in refusal(scaling_model(opset=6), tmp_path)


def field(number, body):
    length, size = b"", len(body)
    while size >= 128:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + body


def test_files_that_are_not_models(tmp_path):
    graph = b""
    for _ in range(20_000):
        graph = field(1, field(5, field(6, graph)))  # A node with an attribute that is a graph.
    for data in (b"", b"plain text", scaling_model().SerializeToString()[:-30], field(7, graph)):
        (tmp_path / "model.onnx").write_bytes(data)
        assert "not an ONNX model" in tool("run", tmp_path / "model.onnx", status=1)

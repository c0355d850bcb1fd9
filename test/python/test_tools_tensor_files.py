"""qopt-run's .npy and .safetensors files, against NumPy's and safetensors' own code."""

import io
import json
import random
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from tool_support import BUILD, tool, write_identity

NUMPY_TYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "ui8": np.uint8,
    "i16": np.int16,
    "ui16": np.uint16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
UNTYPED = {
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "ui4": ml_dtypes.uint4,
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(tmp_path):
    """Passes files through a model that returns its arguments, which have `types`."""

    def through(inputs, outputs=(), status=0, **types):
        model = write_identity(tmp_path / "model.mlir", **types)
        files = [f"--input={each}" for each in inputs] + [f"--output={each}" for each in outputs]
        return tool("run", model, "--reference", *files, status=status)

    return through


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npy_with_header(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + bytes(64)


def safetensors_with_header(header, data=bytes(8)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("element", NUMPY_TYPES)
@pytest.mark.parametrize(("order", "endian"), [("C", "<"), ("F", "<"), ("C", ">"), ("F", ">")])
def test_npy_layouts(copy, element, order, endian):
    dtype = np.dtype(NUMPY_TYPES[element])
    values = (np.arange(30).reshape(2, 3, 5) % (2 if element == "i1" else 30) * 3).astype(dtype)
    np.save("in.npy", values.astype(dtype.newbyteorder(endian), order=order))
    copy(["in.npy"], ["out.npy"], x=f"2x3x5x{element}")
    np.testing.assert_array_equal(np.load("out.npy"), values, strict=True)


@pytest.mark.parametrize(("version", "shape"), [(1, ()), (2, (0, 4)), (3, (7,))])
def test_npy_versions_and_edge_shapes(copy, tmp_path, version, shape):
    values = np.full(shape, 1.5, np.float32)
    (tmp_path / "é 1.NPY").write_bytes(npy_bytes(values, (version, 0)))
    copy(["é 1.NPY"], ["out.NPY"], x="".join(f"{n}x" for n in shape) + "f32")
    np.testing.assert_array_equal(np.load("out.NPY"), values, strict=True)


@pytest.mark.parametrize("element", UNTYPED)
def test_npy_from_ml_dtypes(copy, element):
    values = np.array([1, 2, 3, 4, 6], np.float32).astype(UNTYPED[element])
    np.save("in.npy", values)
    assert "1, 2, 3, 4, 6" in copy(["in.npy"], x=f"5x{element}")
    copy(["in.npy"], ["out.npy"], x=f"5x{element}")
    assert np.load("out.npy").tobytes() == values.tobytes()


def test_safetensors_go_by_name_and_npy_fill_the_rest(copy, tmp_path):
    arrays = {
        "a": np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16),
        "b": np.arange(4, dtype=np.int64),
        "c": np.array([0.5, 448, -2]).astype(ml_dtypes.float8_e4m3fn),
    }
    named = {"c": arrays["c"], "unused": np.zeros(2, np.uint32), "a": arrays["a"]}
    safetensors.numpy.save_file(named, "in.safetensors", metadata={"format": "np"})
    np.save("b.npy", arrays["b"])
    copy(["b.npy", "in.safetensors"], ["o.safetensors"], a="2x3xbf16", b="4xi64", c="3xf8E4M3FN")

    written = dict(safetensors.deserialize((tmp_path / "o.safetensors").read_bytes()))
    for (name, array), dtype in zip(arrays.items(), ("BF16", "I64", "F8_E4M3"), strict=True):
        expected = {"dtype": dtype, "shape": list(array.shape), "data": array.tobytes()}
        assert written[f"{name}_out"] == expected


def header(descr="'<f4'", shape="(2,)"):
    return npy_with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}")


def entry(**changes):
    fields = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **changes}
    return safetensors_with_header({"x": fields})


GOOD_NPY = npy_bytes(np.zeros(2, np.float32))
MALFORMED = [
    (".npy", b"", "not a .npy file"),
    (".npy", GOOD_NPY[:9], "header is truncated"),
    (".npy", GOOD_NPY[:40], "header is truncated"),
    (".npy", GOOD_NPY[:-1], "needs 8 bytes, but 7"),
    (".npy", GOOD_NPY.replace(b"\x01\x00", b"\x04\x00", 1), "version 4"),
    (".npy", npy_with_header("[]"), "not a dictionary"),
    (".npy", npy_with_header("{'descr': '<f4'}"), "lacks"),
    (".npy", header(descr="'|O'"), "has dtype '|O', expected f32"),
    (".npy", header(descr="'<V2'"), "has dtype '<V2', expected f32"),
    (".npy", header(descr="[('a', '<f4')]"), "not plain numbers"),
    (".npy", header(shape="(-2,)"), "not a tuple of lengths"),
    (".npy", header(shape=f"({10**30},)"), "not a tuple of lengths"),
    (".npy", header(shape=f"({2**32}, {2**32})"), "more than 2^48"),
    (".npy", header(shape=f"({2**40},)"), "is truncated"),
    (".npy", header(shape=str((1,) * 9)), "more than 8 axes"),
    (".safetensors", b"abc", "not a safetensors file"),
    (".safetensors", entry()[:20], "header is truncated"),
    (".safetensors", entry()[:-1], "outside the 7 bytes"),
    (".safetensors", safetensors_with_header("[" * 100_000), "not valid JSON"),
    (".safetensors", safetensors_with_header([]), "not a JSON object"),
    (".safetensors", safetensors_with_header({"y": {}}), "none of the model's inputs: 'x'"),
    (".safetensors", entry(dtype="C64"), "cannot read the dtype 'C64'"),
    (".safetensors", entry(shape=[-2]), "negative length"),
    (".safetensors", entry(shape=[2.5]), "not a whole number"),
    (".safetensors", entry(shape=[2**40]), "has 8 bytes"),
    (".safetensors", entry(data_offsets=[-8, 0]), "outside"),
    (".safetensors", entry(data_offsets=[0]), "malformed entry"),
]


@pytest.mark.parametrize(("suffix", "content", "cause"), MALFORMED, ids=[m[2] for m in MALFORMED])
def test_malformed_file(copy, tmp_path, suffix, content, cause):
    (tmp_path / f"bad{suffix}").write_bytes(content)
    message = copy([f"bad{suffix}"], ["out.npy"], status=1, x="2xf32")
    assert f"bad{suffix}: " in message and cause in message
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("suffix", "good"), [("npy", header()), ("safetensors", entry())], ids="ab"
)
def test_damaged_headers_never_crash(tmp_path, suffix, good):
    model, generator = write_identity(tmp_path / "m.mlir", x="2xf32"), random.Random(0)
    for _ in range(20):
        damaged = bytearray(good)
        damaged[generator.randrange(64)] = generator.choice(b"\0\xff9(['\"-,}")
        (tmp_path / f"in.{suffix}").write_bytes(damaged)
        command = [BUILD / "bin/qopt-run", model, "--reference", f"--input=in.{suffix}"]
        assert subprocess.run(command, capture_output=True).returncode in (0, 1), damaged


def test_files_must_match_the_model(copy):
    np.save("x.npy", np.zeros(2, np.float32))
    assert "no file gives input 1 ('y')" in copy(["x.npy"], status=1, x="2xf32", y="2xf32")
    assert "one file too many" in copy(["x.npy", "x.npy"], status=1, x="2xf32")
    assert "has shape [2], expected [3]" in copy(["x.npy"], status=1, x="3xf32")
    assert "has dtype f32, expected bf16" in copy(["x.npy"], status=1, x="2xbf16")
    assert "gives 1 result" in copy(["x.npy"], ["a.npy", "b.npy"], status=1, x="2xf32")
    assert "no dtype for i4" in copy([], ["a.safetensors"], status=1, x="2xi4")


def test_outputs_are_written_together_or_not_at_all(copy, tmp_path):
    (tmp_path / "a.npy").write_text("old")
    assert "No such file" in copy([], ["a.npy", "absent/b.npy"], status=1, x="2xf32", y="2xf32")
    (tmp_path / "full.npy").symlink_to("/dev/full")
    assert "No space left" in copy([], ["a.npy", "full.npy"], status=1, x="2xf32", y="2xf32")
    assert (tmp_path / "a.npy").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"a.npy", "full.npy", "model.mlir"}

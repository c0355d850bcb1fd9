"""qopt.compile and qopt.Module."""

import gc
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import qopt
from torch_checks import assert_close, export

DOUBLE = """
func.func @double(%x: tensor<?x4xf32> {qopt.name = "x"}) -> tensor<?x4xf32> {
  %y = arith.addf %x, %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
func.func @convert(%x: tensor<3xi4>) -> (tensor<3xbf16>, tensor<3xf4E2M1FN>) {
  %wide = "qopt.cast"(%x) : (tensor<3xi4>) -> tensor<3xbf16>
  %narrow = "qopt.cast"(%wide) : (tensor<3xbf16>) -> tensor<3xf4E2M1FN>
  return %wide, %narrow : tensor<3xbf16>, tensor<3xf4E2M1FN>
}
"""
X = np.arange(24, dtype=np.float32).reshape(6, 4)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "double.mlir").write_text(DOUBLE)
    return tmp_path / "double.mlir"


class Foreign:
    """An array of a library that qopt knows only through DLPack."""

    def __init__(self, array=X):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)


class OldForeign:
    """The same from before DLPack 1."""

    def __dlpack__(self, stream=None):
        return X.__dlpack__()


def test_results_are_of_the_arguments_kind(source, options):
    module = qopt.compile(source, **options)
    for x in (X, X[::-2], X.T.copy().T, X[:0]):
        np.testing.assert_array_equal(module(x), x * 2, strict=True)
    assert torch.equal(module(torch.from_numpy(X)[1:]), torch.from_numpy(X)[1:] * 2)
    np.testing.assert_array_equal(module(Foreign()), X * 2, strict=True)


def test_dlpack_inputs_may_be_read_only_or_old(source, options):
    module, frozen = qopt.compile(source, **options), X.copy()
    frozen.flags.writeable = False
    np.testing.assert_array_equal(module(Foreign(frozen)), X * 2, strict=True)
    np.testing.assert_array_equal(module(OldForeign()), X * 2, strict=True)


@pytest.mark.parametrize(
    ("dtype", "element", "values"),
    [(torch.uint4, "ui4", [1, 2, 3, 4, 15]), (torch.int4, "i4", [1, -2, 3, -8, 7])],
)
def test_torch_gives_four_bits_a_byte_each(dtype, element, values, tmp_path, options):
    (tmp_path / "widen.mlir").write_text(f"""
        func.func @main(%x: tensor<5x{element}>) -> tensor<5xf32> {{
          %y = "qopt.cast"(%x) : (tensor<5x{element}>) -> tensor<5xf32>
          return %y : tensor<5xf32>
        }}""")
    module = qopt.compile(tmp_path / "widen.mlir", **options)
    x = torch.tensor(values, dtype=torch.int8)
    assert module(x.view(dtype)).tolist() == values
    assert module(x.repeat_interleave(2).view(dtype)[::2]).tolist() == values


def test_every_thread_follows_torch(source):
    script = """if True:
        import os, sys, threading, numpy, torch, qopt
        module, x = qopt.compile(sys.argv[1]), numpy.ones((1 << 20, 4), "float32")
        def call():
            before = set(os.listdir("/proc/self/task"))
            module(x)
            print(1 + len(set(os.listdir("/proc/self/task")) - before), end=" ")
        for count in (1, 3):
            torch.set_num_threads(count)
            thread = threading.Thread(target=call)
            thread.start()
            thread.join()
    """
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    used = subprocess.check_output([sys.executable, "-c", script, source], env=environment)
    assert used.split() == [b"1", b"3"]


def test_narrow_formats_use_ml_dtypes(source, options):
    module = qopt.compile(source, entry="convert", **options)
    wide, narrow = module(np.array([1, -2, 3], ml_dtypes.int4))
    assert (wide.dtype, narrow.dtype) == (ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn)
    assert wide.astype(int).tolist() == narrow.astype(int).tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "takes 1 input, but got 0"),
        ((X.astype(np.float64),), r"'x'.*has dtype f64, expected f32"),
        ((X.reshape(4, 6),), r"has shape \[4, 6\], expected \[\?, 4\]"),
        ((X.astype(np.complex64),), "no format for the dtype complex64"),
        (([1, 2],), "got list"),
        ((torch.ones(2, 4, device="meta"),), "CPU memory"),
    ],
)
def test_wrong_arguments(arguments, message, source, options):
    with pytest.raises(qopt.InvalidArgumentError, match=message):
        qopt.compile(source, **options)(*arguments)


def test_wrong_models_and_options(source, options):
    for model, keywords, message in [
        (torch.nn.ReLU(), {}, "got ReLU"),
        (source, {"fast": True}, "unknown option 'fast'"),
        (source, {"entry": "triple"}, "triple"),
    ]:
        with pytest.raises(qopt.InvalidArgumentError, match=message):
            qopt.compile(model, **keywords, **options)


def test_a_read_only_array_is_not_updated(options):
    module = qopt.compile(export(lambda x: x.add_(1) * 2, [torch.ones(3)]), **options)
    x = np.ones(3, np.float32)
    x.flags.writeable = False
    with pytest.raises(qopt.InvalidArgumentError, match="cannot be written"):
        module(x)
    with pytest.raises(qopt.InvalidArgumentError, match="cannot be written"):
        module(Foreign(x))


def test_a_module_outlives_its_model(options):
    model, x = torch.nn.Linear(64, 64), torch.randn(2, 64)
    module, expected = qopt.compile(export(model, [x]), **options), model(x).detach()
    del model
    gc.collect()
    _overwrite = [torch.full((64, 64), 9.0) for _ in range(8)]
    assert_close(module(x), expected)


def test_a_saved_library_runs_without_torch_or_the_compiler(source, tmp_path):
    module = qopt.compile(source)
    module.save(tmp_path / "double.so")
    assert (tmp_path / "double.h").exists()
    loaded = qopt.compile(tmp_path / "double.so").report.to_dict()
    assert loaded["kernels"] == module.report.to_dict()["kernels"] != []
    script = """if True:
        import sys, numpy, qopt
        assert qopt.compile(sys.argv[1])(numpy.ones((2, 4), "float32")).sum() == 16
        assert "torch" not in sys.modules and "libLLVM" not in open("/proc/self/maps").read()
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "double.so"], check=True)

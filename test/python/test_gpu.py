"""torch.compile and modules on the stand-in GPU, against eager PyTorch."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import qopt
from gpu_support import STREAM, load_standin, on_standin
from qopt import _native, _tensors
from qopt._gpu_check import cases, results
from qopt._torch import gpu
from test_block_quantization import IDIOMS, awkward, share_of_different_bytes
from torch_checks import assert_close, compare_all, export
from torch_models import mxfp8_log2


def fast(function, **settings):
    return torch.compile(
        function, backend="qopt", options={"strict": True, "gpu": True}, **settings
    )


def test_rmsnorm_reads_its_input_once():
    x, gain = torch.randn(3, 8192).bfloat16(), torch.randn(8192).bfloat16()
    with on_standin() as count:
        actual = fast(cases.rmsnorm_mxfp8)(x, gain)
        assert (count("launches"), count("narrow_reads")) == (1, 0)
        assert count("bytes_read") == x.nbytes + len(x) * gain.nbytes
    assert share_of_different_bytes(actual, cases.rmsnorm_mxfp8(x, gain)) < 5e-4


@pytest.mark.parametrize("name", ["SiLU gate + FP8 blocks", "NVFP4", "Two-way MXFP8"])
def test_benchmark_cases(name):
    case = cases.CASES[name]
    inputs = case.inputs(64, 1024, "cpu")
    with on_standin() as count:
        actual = fast(case.chain)(*inputs)
        assert count("launches") == (3 if name == "NVFP4" else 1)
        assert count("bytes_read") == pytest.approx(
            case.reads * sum(x.nbytes for x in inputs), rel=0.1
        )
    # An exponential may differ from eager's in its last bits.
    assert cases.differing_share(actual, case.spelled(*inputs)) <= (1e-4 if "SiLU" in name else 0)


@pytest.mark.parametrize("name", IDIOMS)
def test_idioms_are_bit_identical(name):
    function, x = IDIOMS[name][0], awkward(torch.bfloat16, rows=16)
    if name in ("mx-ceil", "mx-even", "nvfp4"):  # Their codes would show a NaN's payload.
        x = x.nan_to_num(0, 1e30, -1e30)
    with on_standin() as count:
        actual = fast(function)(x)
        assert count("launches") == 1
    compare_all(actual, function(x))


def test_offsets_past_32_bits():
    rows, stride = 61_682, 34_816
    x = torch.empty(rows * stride, dtype=torch.bfloat16).as_strided(
        (2, 64), ((rows - 1) * stride, 1)
    )
    x.copy_(torch.randn(2, 64))
    with on_standin():
        actual = fast(mxfp8_log2)(x)
    compare_all(actual, mxfp8_log2(x))


def test_products_and_attention_are_left_to_pytorch():
    layer = torch.nn.Linear(32, 32)

    def block(x):
        y = layer(F.rms_norm(x, (32,))).relu()
        return F.scaled_dot_product_attention(y, y, y) * 2

    x = torch.randn(1, 2, 5, 32)
    with torch.no_grad(), on_standin():
        report = qopt.explain(block, x, gpu=True).to_dict()
        actual = torch.compile(block, backend="qopt", options={"gpu": True})(x)
        with pytest.raises(qopt.UnsupportedError, match="no GPU kernel for products"):
            fast(lambda x: block(x))(x)
    assert_close(actual, block(x).detach())
    assert all(kernel["impl"].endswith("sm_90") for kernel in report["kernels"])
    assert len(report["kernels"]) == 3
    assert [each["reason"] for each in report["fallbacks"]] == [
        "qopt has no GPU kernel for products",
        "qopt has no GPU kernel for attention",
    ]


def test_weights_are_read_at_each_call():
    norm, x = torch.nn.LayerNorm(64), torch.randn(4, 64)
    with torch.no_grad(), on_standin() as count:
        compiled = fast(norm)
        compiled(x)
        norm.weight.data[7] = 5
        assert_close(compiled(x), norm(x))
        assert count("allocations") == 1  # The module, once.


def test_dynamic_sizes_odd_places_and_updates():
    def step(x, total):
        total.add_(x)
        return (x * 3).abs().amax(0)

    with on_standin() as count:
        compiled = fast(step, dynamic=True)
        for rows, start in ((5, 0), (300, 1), (7, 3)):
            x, total = (torch.randn(rows * 24 + start)[start:].view(rows, 24) for _ in range(2))
            expected_total = total.clone()
            compare_all((compiled(x, total), total), (step(x, expected_total), expected_total))
        assert count("launches") >= 3


def test_calls_neither_allocate_nor_wait():
    x = torch.randn(64, 1024)
    with on_standin() as count:
        compiled = fast(lambda x: x / x.abs().amax())  # Its partial results need a workspace.
        compiled(x)
        before = count("allocations"), count("synchronizations"), count("launches")
        compare_all([compiled(x)], [x / x.abs().amax()])
        assert (count("allocations"), count("synchronizations")) == before[:2]
        assert count("launches") == 2 * before[2] > 2
    assert load_standin().standin_last_stream() == STREAM


def test_nodes_on_other_devices_are_left_to_pytorch():
    with on_standin():
        report = qopt.explain(
            lambda x, y: (x + 1, y + 1), torch.ones(3), torch.ones(3).to("meta"), gpu=True
        )
    assert len(report.to_dict()["kernels"]) == 1
    assert "it has a tensor on meta" in report.to_dict()["fallbacks"][0]["reason"]


def test_cuda_tensors_need_the_option():
    with on_standin() as count:
        report = qopt.explain(lambda x: x + 1, torch.ones(3)).to_dict()
        assert count("launches") == 0
    assert report["fallbacks"][0]["reason"] == "CUDA tensors need the option gpu=True"


# ---- Modules ----


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.randn(1024))

    def forward(self, x):
        return x * self.gain / x.abs().amax()


@pytest.fixture
def saved(tmp_path):
    load_standin()
    model, x = Scaled(), torch.randn(64, 1024)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("m")},))
    qopt.compile(program, gpu="sm_80").save(tmp_path / "model.so")
    return qopt.compile(tmp_path / "model.so"), x, model(x).detach()


def test_a_library_takes_tensors_on_either_side(saved):
    module, x, expected = saved
    assert module.report.to_dict()["isa"] == "sm_80"
    np.testing.assert_array_equal(module(x.numpy()), expected.numpy())
    with on_standin() as count:
        compare_all([module(x), module(x.T.contiguous().T)], [expected] * 2)
        assert count("allocations") == 0


def launch(module, x, y, devices=(0, 0), workspace=None):
    """Through the C API, with the queue on GPU 0."""
    workspace = torch.empty(1024, dtype=torch.uint8) if workspace is None else workspace
    tensors = [_tensors.describe_dense(t, 2, n) for t, n in zip((x, y), devices, strict=True)]
    queue = gpu._pack_queue(0, 0, workspace.data_ptr(), workspace.nbytes)
    pointers = [ctypes.byref(tensor) for tensor in tensors]
    _native.runtime().qopt_entry_launch(module._code.entry, pointers[0], 1, pointers[1], 1, queue)


def test_bad_launches_are_refused(saved):
    module, x, expected = saved
    y = torch.empty_like(x)
    with on_standin() as count:
        for arguments, message in [
            ((x, y, (0, 1)), "output 0 .* is on GPU 1, but the call is on GPU 0"),
            ((x.view(-1)[1:1025].view(1, -1), y[:1]), "start at a multiple of 16 bytes"),
            ((x, x), "shares memory with an output"),
            ((x, y, (0, 0), y.view(torch.uint8)[0, :16]), "needs a workspace of .* but got 16"),
        ]:
            with pytest.raises(qopt.InvalidArgumentError, match=message):
                launch(module, *arguments)
        assert count("launches") == 0
        launch(module, x, y)
    compare_all([y], [expected])
    with pytest.raises(qopt.InvalidArgumentError, match="compiled for the CPU, not for a GPU"):
        launch(qopt.compile(export(torch.neg, [x])), x, y)


def test_mixed_devices_are_refused():
    load_standin()
    module = qopt.compile(export(torch.add, [torch.ones(3), torch.ones(3)]), gpu=True)
    with on_standin(), pytest.raises(qopt.InvalidArgumentError, match="on cpu and meta"):
        module(torch.ones(3), torch.ones(3, device="meta"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
def test_on_a_real_gpu():
    subprocess.run([sys.executable, "-m", "qopt", "check-gpu", "--no-timing"], check=True)


def test_the_checks_of_check_gpu_can_fail(monkeypatch):
    monkeypatch.setattr(results, "_on_both", lambda *_: ([torch.ones(4)], [torch.zeros(4)]))
    with pytest.raises(results.WrongResultError, match="50% of the bytes differ"):
        results.check_case(cases.CASES["NVFP4"], 1, "cpu")

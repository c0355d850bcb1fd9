"""A graph that eager runs gives eager's numbers: compiled, or else left to PyTorch."""

import copy
import logging
import resource
import subprocess
import sys

import pytest
import torch

import qopt
from qopt._program import Program
from torch_checks import assert_close, check, compare_all

# ---- Graphs that must not raise ----


def test_powers_in_place(fast):
    def model(x):
        y, z = x + 1, x + 2
        y **= 2
        return y, z.square_(), (x + 3).pow_(x)

    x = torch.arange(4.0)
    compare_all(fast(model)(x), model(x), assert_close)


@pytest.mark.parametrize("route", ["exported", "backend"])
def test_sums_in_narrow_integers(route, options):
    def model(x):
        return [x.sum(dtype=it) for it in (torch.int8, torch.uint8, torch.int16, torch.bool)]

    check(model, [torch.arange(-50, 300)], route, options)


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_batch_norm_in_training_mode_in_bf16(needs_gradients, fast):
    model, x = torch.nn.BatchNorm2d(3).bfloat16(), torch.randn(4, 3, 5, 5).bfloat16()
    eager = copy.deepcopy(model)
    with torch.set_grad_enabled(needs_gradients):
        actual, expected = fast(model, strict=False)(x), eager(x)
    if needs_gradients:
        actual.square().sum().backward()
    compare_all((actual, *model.buffers()), (expected, *eager.buffers()), assert_close)


def test_a_tensor_without_an_address(fast):
    function = fast(lambda x, y: x * 2 + y)
    for zeros in (torch.zeros(3, 4), torch._efficientzerotensor(3, 4)):
        compare_all(function(zeros, torch.ones(3, 4)), torch.ones(3, 4))


def test_a_tensor_whose_memory_was_freed(fast):
    function, x = fast(lambda x: x + 1), torch.ones(8)
    function(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(qopt.InvalidArgumentError, match="has no memory"):
        function(x)


@pytest.mark.parametrize("error", [qopt.UnsupportedError, qopt.Error])
def test_a_piece_that_fails_late_is_left_to_pytorch(error, fast, monkeypatch, caplog):
    def fail(*_):
        raise error("no kernel")

    def model(x, y, n):
        return y.add_(x[:n].sum()), x.max(0).values

    monkeypatch.setattr(Program, "finish", fail)
    function = fast(model, dynamic=True, strict=False)
    for n in (2, 3):
        x, y = torch.randn(5, 4), torch.ones(3)
        compare_all((function(x, y, n), y), (model(x, torch.ones(3), n), 1 + x[:n].sum().expand(3)))
    assert caplog.text.count("to PyTorch: no kernel") == 1
    assert {it["reason"] for it in qopt.explain(model, x, y, 2).to_dict()["fallbacks"]} == {
        "no kernel"
    }
    with pytest.raises(error, match="no kernel"):
        fast(lambda x: x + 1)(x)


# ---- Statuses of failures after import ----


def compile_text(tmp_path, text):
    (tmp_path / "graph.mlir").write_text(text)
    return qopt.compile(tmp_path / "graph.mlir")


def test_what_lowering_lacks_is_unsupported(tmp_path):
    text = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = math.atan %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    with pytest.raises(qopt.UnsupportedError, match=r"math\.atan"):
        compile_text(tmp_path, text)


def test_exhausted_memory_is_no_invalid_argument(tmp_path):
    (tmp_path / "graph.mlir").write_text("""
    func.func @f(%x: tensor<1x1000000xf32>) -> tensor<1x1000000xf32> {
      %w = "qopt.splat"() {value = 2.0} : () -> tensor<1000000x1000000xf32>
      %y = "qopt.matmul"(%x, %w)
          : (tensor<1x1000000xf32>, tensor<1000000x1000000xf32>) -> tensor<1x1000000xf32>
      return %y : tensor<1x1000000xf32>
    }""")
    finished = subprocess.run(
        [sys.executable, "-c", "import qopt; qopt.compile('graph.mlir')"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**35, 2**35)),
        capture_output=True,
        text=True,
    )
    assert "qopt._errors.Error: " in finished.stderr and "cannot allocate" in finished.stderr


# ---- Numbers ----


@pytest.mark.parametrize(
    ("shape", "axis"), [((2_000_000, 2), 0), ((2, 2_000_000), 1), ((3000, 2), 0), ((2_000_000,), 0)]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_long_sums_keep_their_bound(shape, axis, dynamic, fast):
    x = torch.full(shape, 0.1)
    error = fast(lambda x: x.sum(axis), dynamic=dynamic)(x).double() / x.double().sum(axis) - 1
    assert error.abs().max() < (8 + 4 * shape[axis] ** 0.5) * 2**-24


@pytest.mark.parametrize("route", ["exported", "backend"])
def test_bounds_that_a_double_cannot_hold(route, options):
    def model(x):
        bound = 2**53 + 1
        return x.clamp(max=bound), x.clamp(-bound, 5), x.clamp(min=0), x.clamp_min(bound), x > bound

    check(model, [torch.tensor([2**60 + 1, -(2**60) - 1, 2**53 + 1, 2**53 + 2])], route, options)


@pytest.mark.parametrize("size", [1e20, 1e-30, 3e38])
def test_a_deviation_whose_square_is_out_of_range(size, fast):
    x = torch.tensor([size, -size / 2])
    assert fast(lambda x: x.std())(x).item() == pytest.approx(size * 1.5 / 2**0.5, rel=1e-6, abs=0)


@pytest.mark.parametrize("route", ["exported", "backend"])
@pytest.mark.parametrize("default", [torch.bfloat16, torch.float64])
def test_the_default_dtype(default, route, options):
    x = torch.tensor([256, 257, 258, 2**24 + 1])
    torch.set_default_dtype(default)
    try:
        check(lambda x: (x > 256.5, x > 2**24 + 0.5, x * 0.3, x / 3), [x], route, options)
    finally:
        torch.set_default_dtype(torch.float32)


def test_uint4_has_a_byte_for_each_element(fast, monkeypatch):
    # pytest turns on Dynamo's log of graphs, which cannot print this dtype.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    x = torch.tensor([1, 2, 3, 4], dtype=torch.uint8).view(torch.uint4)
    assert fast(lambda x: x.view(torch.uint8) + 0, strict=False)(x).tolist() == [1, 2, 3, 4]

"""Compiled code sees a weight change, by whatever route."""

import ctypes

import pytest
import torch

import qopt
from qopt import _native
from qopt._torch import weights
from torch_checks import assert_close


@pytest.mark.parametrize("width", [32, 128])
def test_evaluating_between_fused_optimizer_steps(width, fast):
    model, x = torch.nn.Linear(width, width), torch.randn(4, width)
    function, optimizer = fast(model), torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    for _ in range(5):
        with torch.no_grad():
            assert_close(function(x), model(x))
        model(x).square().sum().backward()
        optimizer.step()


def test_a_fused_step_that_changes_one_element(fast):
    model, x = torch.nn.Linear(128, 128, bias=False), torch.ones(1, 128)
    function, optimizer = fast(model), torch.optim.SGD(model.parameters(), lr=1, fused=True)
    with torch.no_grad():
        function(x)
        model.weight.grad = torch.zeros(128, 128)
        model.weight.grad[0, 0] = 100
        optimizer.step()
        assert_close(function(x), model(x))


def test_batch_norm_after_an_eager_call_in_training_mode(fast):
    model, x = torch.nn.BatchNorm1d(300).eval(), torch.randn(8, 300) + 5
    function = fast(model)
    with torch.no_grad():
        function(x)
        model.train()(x)
        model.eval()
        assert_close(function(x), model(x))


@pytest.mark.parametrize("shape", [(1,), (100,), (300, 300)])
def test_a_write_before_a_graph_break_in_inference_mode(shape, fast):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("a", torch.zeros(shape))

        def forward(self, x):
            self.a.view(-1)[-1:].add_(1)
            torch._dynamo.graph_break()
            return x * self.a

    with torch.inference_mode():
        function = fast(Counter())
        assert [function(torch.ones(shape)).sum().item() for _ in range(3)] == [1, 2, 3]


def test_a_cache_that_a_batched_product_reads_in_inference_mode(fast):
    with torch.inference_mode():
        model, query = torch.nn.Module(), torch.ones(2, 1, 64)
        model.register_buffer("keys", torch.zeros(2, 100, 64))
        function = fast(lambda model, query: query @ model.keys.mT)
        for position in range(3):
            model.keys[:, position] = 1
            assert function(model, query).sum() == 128 * (position + 1)


@pytest.mark.parametrize("layout", ["dense", "transposed", "gaps", "mostly zeros"])
@pytest.mark.parametrize("write", ["neg_", "zero_", "numpy"])
def test_any_write_to_a_whole_matrix(layout, write, fast, compiled):
    model, x = torch.nn.Linear(96, 96, bias=False).requires_grad_(False), torch.randn(2, 96)
    model.weight.data = {
        "dense": torch.randn(96, 96),
        "transposed": torch.randn(96, 96).t(),
        "gaps": torch.randn(96, 4000)[:, 1000:1096],
        "mostly zeros": torch.zeros(96 * 96).index_fill_(0, torch.tensor(4321), 3).view(96, 96),
    }[layout]
    function = fast(model)
    function(x), function(x)
    assert len(compiled) == 1
    if write == "numpy":
        model.weight.numpy()[:] *= 2
    else:
        getattr(model.weight.data, write)()
    assert_close(function(x), model(x))


@pytest.mark.parametrize("shape", [(32, 32), (50_000,), (100_000,), (100, 100)])
def test_a_write_to_one_element_of_what_is_not_packed(shape, fast):
    model, x = torch.nn.Module(), torch.ones(shape)
    model.register_buffer("zeros", torch.zeros(shape))
    function = fast(lambda model, x: x * model.zeros.exp())
    function(model, x)
    model.zeros.data.view(-1)[777] = 2
    assert_close(function(model, x), model.zeros.exp())


def test_an_unseen_write_needs_the_cache_cleared(fast, compiled):
    model, x = torch.nn.Linear(128, 128).requires_grad_(False), torch.ones(1, 128)
    function = fast(model)
    function(x)
    model.weight.data[0, 0] = 100
    qopt.clear_weight_cache()
    assert_close(function(x), model(x))


def test_a_fingerprint_sees_every_bit_and_any_two_signs():
    data = torch.randn(19)
    table = weights.table([(data.data_ptr(), data.nbytes - 1)])
    seen = {_native.runtime().qopt_fingerprint(table)}
    memory = (ctypes.c_uint8 * data.nbytes).from_address(data.data_ptr())
    flips = [[(bit // 8, 1 << bit % 8)] for bit in range(8 * (data.nbytes - 1))]
    flips += [[(4 * i + 3, 128), (4 * k + 3, 128)] for i in range(18) for k in range(i)]
    for flip in flips:
        for _ in range(2):
            for byte, mask in flip:
                memory[byte] ^= mask
            seen.add(_native.runtime().qopt_fingerprint(table))
    assert len(seen) == len(flips) + 1


@pytest.mark.parametrize("count", [0, 255, 1001])
def test_a_fingerprint_of_many_spans_is_the_sum_of_theirs(count):
    rows, fingerprint = torch.randn(count, 9), _native.runtime().qopt_fingerprint
    spans = [(row.data_ptr(), row.nbytes) for row in rows]
    expected = sum(fingerprint(weights.table([span])) for span in spans) % 2**64
    try:
        for threads in (1, 2, 5):
            _native.runtime().qopt_set_threads(threads)
            assert fingerprint(weights.table(spans)) == expected
    finally:
        _native.runtime().qopt_set_threads(0)

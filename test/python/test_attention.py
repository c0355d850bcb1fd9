"""Attention, cache updates and cumsum, against eager PyTorch."""

import math

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators.
from torch.nn.functional import scaled_dot_product_attention as sdpa

import qopt
from torch_checks import assert_close, assert_same_bits, check, export
from torch_models import dq8, q8

ops = torch.ops.quantized_decomposed


def qkv(heads=4, key_heads=4, queries=19, keys=70, depth=24, dtype=torch.float32):
    """Strided as a model has them."""
    shapes = (queries, heads), (keys, key_heads), (keys, key_heads)
    return [torch.randn(2, *shape, depth).to(dtype).transpose(1, 2) for shape in shapes]


def near(actual, expected, what=""):
    tolerance = max(2e-5, 2 * torch.finfo(expected.dtype).eps)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def kernels(function, inputs, kind):
    report = qopt.explain(function, *inputs, strict=True).to_dict()
    return [kernel for kernel in report["kernels"] if kernel["kind"] == kind]


def rewrites(function, inputs):
    return {each["name"]: each for each in qopt.explain(function, *inputs).to_dict()["rewrites"]}


def visible(*shape):
    mask = torch.rand(shape) > 0.4
    mask[..., 0, :] &= shape[-2] == 1  # A query that sees nothing.
    return mask


def repeat_kv(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


FORMS = {
    "plain": lambda: (sdpa, qkv()),
    "causal": lambda: (lambda q, k, v: sdpa(q, k, v, is_causal=True, scale=0.3), qkv(queries=70)),
    "boolean": lambda: (lambda *x: sdpa(*x), [*qkv(), visible(19, 70)]),
    "padding": lambda: (lambda *x: sdpa(*x), [*qkv(), visible(2, 1, 1, 70)]),
    "additive": lambda: (lambda *x: sdpa(*x), [*qkv(), torch.randn(4, 19, 70)]),
    "grouped": lambda: (lambda *x: sdpa(*x, enable_gqa=True), qkv(key_heads=2, queries=1)),
    "repeated": lambda: (lambda q, k, v: sdpa(q, repeat_kv(k), repeat_kv(v)), qkv(key_heads=2)),
    "bf16": lambda: (lambda *x: sdpa(*x), [*qkv(dtype=torch.bfloat16), visible(19, 70)]),
    "f16": lambda: (lambda *x: sdpa(*x), qkv(dtype=torch.float16)),
    "three-axes": lambda: (lambda q, k, v: sdpa(q[0], k[0], v[0, ..., :5]), qkv()),
    "five-axes": lambda: (lambda q, k, v: sdpa(q[:, None], k[None], v[None]), qkv()),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("route", ["exported", "backend"])
def test_sdpa(form, route, options):
    function, inputs = FORMS[form]()
    check(lambda *x: function(*x), inputs, route, options, near)


def test_repeated_heads_and_a_boolean_mask_are_read_in_place():
    def function(q, k, v, mask):
        return sdpa(q, repeat_kv(k), repeat_kv(v), mask).transpose(1, 2)

    report = qopt.explain(function, *qkv(key_heads=2), visible(19, 70)).to_dict()
    assert [kernel["kind"] for kernel in report["kernels"]] == ["attention"]


def spelled(q, k, v, mask):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1) @ v


@pytest.mark.parametrize("route", ["exported", "backend"])
@pytest.mark.parametrize("is_boolean", [True, False])
def test_spelled_attention_is_raised(is_boolean, route, options):
    mask = visible(2, 1, 19, 70)  # Its first query gives NaN, or with a finite mask a plain mean.
    inputs = [*qkv(), mask if is_boolean else ~mask * torch.finfo().min]
    check(spelled, inputs, route, options, near)
    assert len(kernels(spelled, inputs, "attention")) == 1


def test_decomposed_sdpa_is_raised():
    inputs = [*qkv(), visible(19, 70)]
    program = export(lambda q, k, v, mask: sdpa(q, k, v, mask), inputs, "core")
    module = qopt.compile(program)
    near(module(*inputs), sdpa(*inputs))
    assert "attention" in [kernel["kind"] for kernel in module.report.to_dict()["kernels"]]


def test_rounded_scores_are_not_raised():
    inputs = [*qkv(dtype=torch.bfloat16), visible(2, 1, 1, 70)]
    assert "rounds the scores" in rewrites(spelled, inputs)["form-attention"]["reason"]
    check(spelled, inputs, "backend", {}, near)


def as_u8(x, scale):
    codes = ops.quantize_per_tensor(x, scale, 120, 0, 255, torch.uint8)
    return ops.dequantize_per_tensor(codes, scale, 120, 0, 255, torch.uint8)


def as_fp8(x, scale):
    return dq8(q8(x, scale), scale)


@pytest.mark.parametrize("through", [as_u8, as_fp8])
def test_attention_reads_codes(through, options):
    def function(q, k, v):
        return sdpa(through(q, 0.03), repeat_kv(through(k, 0.02)), repeat_kv(through(v, 0.04)))

    inputs = qkv(key_heads=2)
    check(function, inputs, "backend", options, near)
    assert {"read-key-codes", "read-value-codes", "share-key-heads"} <= {
        *rewrites(function, inputs)
    }


@pytest.mark.parametrize(("through", "dot"), [(as_u8, "u8"), (as_fp8, "e4m3")])
def test_quantized_weights_keep_their_rounding_and_multiply_codes(through, dot, options):
    def function(q, k, v, mask):
        scores = through(q, 0.03) @ through(k, 0.02).mT * 0.2 + mask
        return through(through(scores.softmax(-1), 1 / 135) @ through(v, 0.04), 0.01)

    def within_a_few_codes(actual, expected, what):
        assert (actual != expected).float().mean() < 0.01

    inputs = [*qkv(), torch.randn(2, 1, 1, 70)]
    check(function, inputs, "backend", options, within_a_few_codes)
    assert [k["impl"].split(".")[0] for k in kernels(function, inputs, "matmul")] == [dot, dot]


def test_dynamic_sizes():
    batch, queries, keys = torch.export.dims("batch", "queries", "keys")
    shapes = {0: batch, 2: queries}, {0: batch, 2: keys}, {0: batch, 2: keys}
    program = export(lambda q, k, v: sdpa(q, k, v, is_causal=True), qkv(), dynamic_shapes=(shapes,))
    module = qopt.compile(program)
    for inputs in qkv(queries=1, keys=200), qkv(queries=130, keys=1), qkv(queries=0):
        near(module(*inputs), sdpa(*inputs, is_causal=True))


def test_training_leaves_attention_to_pytorch():
    inputs = [x.requires_grad_() for x in qkv()]
    compiled = torch.compile(lambda *x: sdpa(*x).sum(), backend="qopt")
    expected = torch.autograd.grad(sdpa(*inputs).sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(compiled(*inputs), inputs), expected)


# ---- Caches ----


def by_index_copy(cache, at, rows):
    cache.index_copy_(1, at, rows)


def by_indexing(cache, at, rows):
    cache[:, at] = rows


def by_two_indices(cache, at, rows):
    cache[torch.arange(2)[:, None], at - 10] = rows


def by_slicing(cache, at, rows):
    cache[:, 2:7:2] = rows


def twice(cache, at, rows):
    cache.index_copy_(1, at, rows)
    cache[:, 0] = rows[:, 1]


def cache_inputs(at=(7, 2, 3)):
    return torch.randn(2, 10, 4), torch.tensor(at), torch.randn(2, 3, 4)


@pytest.mark.parametrize("update", [by_index_copy, by_indexing, by_two_indices, by_slicing, twice])
def test_cache_is_updated_in_place(update, options):
    def function(cache, at, rows):
        update(cache, at, rows)
        return cache * 2

    cache, *rest = cache_inputs()
    expected = cache.clone()
    compiled = torch.compile(function, backend="qopt", options={**options, "strict": True})
    assert_same_bits(compiled(cache, *rest), function(expected, *rest))
    assert_same_bits(cache, expected)
    copies = {kernel["impl"] for kernel in kernels(function, [cache, *rest], "copy")}
    assert "scatter, in place" in copies
    assert not copies & {"memcpy", "scatter, into a copy"}


def test_old_contents_that_are_still_needed_survive(options):
    def function(cache, at, rows):
        old = cache.clone()
        cache.index_copy_(1, at, old[:, 1:4])
        return old + cache, old.index_copy(1, at, rows)

    cache, *rest = cache_inputs()
    expected = cache.clone()
    results = torch.compile(function, backend="qopt", options=options)(cache, *rest)
    torch.testing.assert_close((results, cache), (function(expected, *rest), expected))


def test_writing_at_indices_that_are_apart(options):
    def function(x, at, values):
        return torch.ops.aten.index_put(x, [at % 2, None, at % 4], values)

    check(function, [*cache_inputs((0, 1, 2))[:2], torch.randn(10)], "exported", options)


@pytest.mark.parametrize("index", [10, -1])
def test_a_position_outside_the_cache_is_an_error(index, options):
    module = qopt.compile(export(by_index_copy, cache_inputs()), **options)
    cache, *rest = cache_inputs((0, index, 1))
    before = cache.clone()
    with pytest.raises(qopt.InvalidArgumentError, match=rf"index {index} is not in \[0, 10\)"):
        module(cache, *rest)
    assert_same_bits(cache, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32, torch.bool])
def test_cumsum(dtype, options):
    x = (torch.randn(3, 70, 70) * 9).to(dtype)
    check(lambda x: [x.cumsum(axis) for axis in range(3)], [x], "exported", options, assert_close)

"""Quantizers: their bytes, and what makes them values."""

import copy
import dataclasses
import gc
import pickle
import subprocess
import sys
import tracemalloc

import pytest
import torch
from torch._dynamo.testing import CompileCounter, EagerAndRecordGraphs

import qopt
import recipe_model as model
from qopt import _tensors, recipe
from qopt._torch import ops
from torch_checks import assert_close, assert_same_bits

KINDS = [
    qopt.Float8CurrentScalingQuantizer,
    qopt.Float8BlockQuantizer,
    qopt.MXFP8Quantizer,
    qopt.NVFP4Quantizer,
]
ROTATING = {"with_rht": True, "with_post_rht_amax": True}


def along(size, columnwise):
    return (size, 1) if columnwise else (1, size)


CASES = {
    "current": (qopt.Float8CurrentScalingQuantizer(), lambda x, _: model.fp8(x, (0, 0))),
    "current-e5m2-pow2": (
        qopt.Float8CurrentScalingQuantizer(model.E5M2, force_pow_2_scales=True, amax_epsilon=9.0),
        lambda x, _: model.fp8(x, (0, 0), model.E5M2, True, 9.0),
    ),
    "block-2d": (
        qopt.Float8BlockQuantizer(),
        lambda x, _: model.fp8(x, (128, 128), power_of_two=True),
    ),
    "block-1d": (
        qopt.Float8BlockQuantizer(block_scaling_dim=1, force_pow_2_scales=False),
        lambda x, c: model.fp8(x, along(128, c)),
    ),
    "mxfp8": (qopt.MXFP8Quantizer(), lambda x, c: model.mxfp8(x, along(32, c))),
    "mxfp8-2d": (
        qopt.MXFP8Quantizer(model.E5M2, with_2d_quantization=True),
        lambda x, _: model.mxfp8(x, (32, 32), model.E5M2),
    ),
    "nvfp4": (qopt.NVFP4Quantizer(), lambda x, c: model.nvfp4(x, along(16, c))),
    "nvfp4-2d": (
        qopt.NVFP4Quantizer(with_2d_quantization=True),
        lambda x, _: model.nvfp4(x, (16, 16)),
    ),
    "nvfp4-gradient": (
        qopt.NVFP4Quantizer(**ROTATING, stochastic_rounding=True, seed=7),
        lambda x, c: model.nvfp4(model.rotate(x) if c else x, along(16, c), (7, 0, c)),
    ),
}


def awkward(shape, dtype):
    """With zeros, numbers so small that scales overflow, and a NaN."""
    x = torch.randn(shape)
    x[1], x[2], x[:, 3] = 0, x[2] * 1e-38, 0
    x[4, 5] = torch.nan
    return x.to(dtype)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((128, 256), torch.bfloat16), ((150, 141), torch.float32)]
)
def test_bytes_match_the_model(name, shape, dtype):
    quantizer, expect = CASES[name]
    x = torch.randn(shape, dtype=dtype) if "gradient" in name else awkward(shape, dtype)
    both = quantizer(x)
    for columnwise, got in enumerate([both, both.columnwise]):
        expected = expect(x, columnwise)
        assert_same_bits(got.data, expected.data, "codes")
        assert_same_bits(got.scales, expected.scales, "scales")
        if not (columnwise and "gradient" in name):
            assert_same_bits(got.dequantize(torch.float32), expected.values, "values")


@pytest.mark.parametrize("name", ["current", "block-1d", "mxfp8", "nvfp4"])
def test_infinity_and_zeros(name):
    quantizer, expect = CASES[name]
    x = torch.zeros(3, 32)
    assert not quantizer(x).dequantize().any()
    x[0, :2] = torch.tensor([-torch.inf, 2])
    assert_same_bits(quantizer(x).data, expect(x, False).data)
    assert_same_bits(quantizer(x).scales, expect(x, False).scales)
    assert quantizer(x[:0]).dequantize().shape == (0, 32)


def test_known_bytes():
    row = torch.tensor([[1, -2, 3, 0.25, 0, 0.75] + [0] * 10])
    nvfp4 = qopt.NVFP4Quantizer()(row)
    assert nvfp4.scales.view(torch.uint8).item() == 0x7E
    assert nvfp4.data[0, :4].tolist() == [0xE4, 0x17, 0x30, 0]
    mx = qopt.MXFP8Quantizer()(torch.tensor([[448.0], [449], [1], [600]]))
    assert mx.scales.view(torch.uint8).flatten().tolist() == [127, 128, 119, 128]
    assert qopt.Float8BlockQuantizer()(row).scales.item() == 1 / 128


def test_the_transform_is_undone():
    x = torch.randn(2, 10, 8)
    rotated = qopt.NVFP4Quantizer(**ROTATING, rowwise=False)(x)
    assert rotated.data.shape == (32, 4)
    assert (rotated.dequantize() - x).norm() < 0.15 * x.norm()


def test_stochastic_rounding_is_unbiased_and_seeded():
    x = torch.tensor([6, 0.2, 1.1, 2.25, 4.5, -4.5, 3, 0]).repeat(4096, 2)
    quantizer = qopt.NVFP4Quantizer(stochastic_rounding=True, columnwise=False)
    torch.testing.assert_close(quantizer(x).dequantize().mean(0), x[0], atol=0.05, rtol=0)
    assert torch.equal(quantizer(x).data, quantizer(x).data)
    assert not torch.equal(quantizer(x).data, quantizer(x, step=torch.tensor(1)).data)
    assert not torch.equal(quantizer(x).data, dataclasses.replace(quantizer, seed=1)(x).data)


# ---- Values ----


def variants(value):
    """One for each field, which alone differs."""
    others = {
        "fp8_dtype": model.E5M2,
        "block_scaling_dim": 1,
        "bits": 4,
        "backward_override": "dequantized",
        "amax_compute_algo": "most_recent",
        "scaling_factor_compute_algo": max,
        "nvfp4_4over6": "all",
        "w_block_scaling_dim": 1,
    }
    for field in dataclasses.fields(value):
        old = getattr(value, field.name)
        if field.name in others:
            new = others[field.name]
        elif isinstance(old, recipe.Format):
            new = recipe.Format.E4M3 if old is recipe.Format.HYBRID else recipe.Format.HYBRID
        elif field.init:
            new = not old if isinstance(old, bool) else old + 1
        else:
            continue
        try:
            yield dataclasses.replace(value, **{field.name: new})
        except qopt.InvalidArgumentError:
            assert isinstance(value, recipe.Recipe)  # Some of their fields have one valid value.


@pytest.mark.parametrize(
    "kind", [*KINDS, qopt.Float8RowQuantizer, qopt.MXFP4Quantizer, qopt.IntQuantizer]
)
def test_each_field_counts_and_survives(kind):
    values = [kind(), *variants(kind())]
    assert len({*values}) == len({*map(hash, values)}) == len(values)
    for value in values:
        rebuilt = qopt.Quantizer.from_text(value.to_text())
        assert vars(rebuilt) == vars(value)
        assert rebuilt == value == pickle.loads(pickle.dumps(value)) == copy.deepcopy(value)
    assert all(
        kind() != other
        for other in (None, kind().to_text(), *(k() for k in KINDS if k is not kind))
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        kind().rowwise = False


@pytest.mark.parametrize(
    "kind",
    [
        recipe.Float8CurrentScaling,
        recipe.DelayedScaling,
        recipe.Float8BlockScaling,
        recipe.MXFP8BlockScaling,
        recipe.NVFP4BlockScaling,
    ],
)
def test_each_field_of_a_recipe_counts(kind):
    values = [kind(), *variants(kind())]
    assert len({*values, kind()}) == len(values) > 5


def test_text_and_hash_are_stable():
    text = "qopt.quantizer/1 format=e2m1 block=1x32 scale_format=e8m0 rule=mx_floor"
    assert qopt.MXFP4Quantizer().to_text() == text
    script = "import qopt; print(hash(qopt.MXFP4Quantizer()))"
    assert int(subprocess.check_output([sys.executable, "-c", script])) == hash(
        qopt.MXFP4Quantizer()
    )
    with pytest.raises(qopt.UnsupportedError, match="version 2"):
        qopt.Quantizer.from_text(text.replace("/1", "/2"))


def test_bad_fields_are_refused():
    with pytest.raises(
        qopt.InvalidArgumentError, match="with_amax_reduction must be a plain setting"
    ):
        qopt.NVFP4Quantizer(with_amax_reduction=object())
    with pytest.raises(TypeError, match="amax_reduction_group"):
        qopt.NVFP4Quantizer(amax_reduction_group=object())
    with pytest.raises(qopt.InvalidArgumentError, match="amax_min"):
        qopt.Float8BlockQuantizer(amax_epsilon=-1)
    with pytest.raises(qopt.InvalidArgumentError, match="fp8_dtype"):
        qopt.MXFP8Quantizer(torch.int8)
    with pytest.raises(qopt.InvalidArgumentError, match="float64"):
        qopt.MXFP8Quantizer()(torch.ones(3).double())


class Subclass(qopt.MXFP8Quantizer):
    pass


class Counting(qopt.Quantizer):
    def __init__(self):
        self.calls = torch.zeros(())

    def quantize(self, x, columnwise=False):
        self.calls.add_(1)
        return qopt.QuantizedTensor.plain(x * self.calls)


@pytest.mark.parametrize("kind", [Subclass, Counting])
def test_other_quantizers_have_identity(kind):
    one = kind()
    assert one == one != kind()
    assert not one.is_value
    with pytest.raises(qopt.UnsupportedError, match="has identity"):
        one.to_text()


def test_state_is_never_baked_in():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def function(x, quantizer):
        return x if quantizer.is_value else quantizer.quantize(x).dequantize()

    x, counting = torch.ones(1, 1), Counting()
    assert [
        function(x, each).item() for each in (counting, counting, Counting(), qopt.MXFP8Quantizer())
    ] == [1, 2, 1, 1]


@torch.library.custom_op("qopt_test::round_trip", mutates_args=())
def round_trip(x: torch.Tensor, quantizer: str) -> torch.Tensor:
    return qopt.Quantizer.from_text(quantizer)(x).dequantize()


round_trip.register_fake(lambda x, _: torch.empty_like(x))


@pytest.mark.parametrize("name", ["current-e5m2-pow2", "block-2d", "mxfp8", "nvfp4-gradient"])
def test_values_are_baked_into_graphs(name):
    quantizer, x = CASES[name][0], torch.randn(32, 48)

    def function(x, quantizer):
        return round_trip(x, quantizer.to_text()), quantizer(x).dequantize()

    recorder, expected = EagerAndRecordGraphs(), quantizer(x)
    for result in torch.compile(function, backend=recorder, fullgraph=True)(x, quantizer):
        assert_same_bits(result, expected.dequantize())
        assert not torch.equal(result, x)
    (graph,) = recorder.graphs
    assert len(graph.graph.find_nodes(op="placeholder")) == 1
    (call,) = graph.graph.find_nodes(
        op="call_function", target=torch.ops.qopt_test.round_trip.default
    )
    rebuilt = qopt.Quantizer.from_text(call.args[1])(x)
    assert_same_bits(rebuilt.data, expected.data)
    assert_same_bits(rebuilt.columnwise.data, expected.columnwise.data)

    strict = torch.compile(
        lambda x, q: q(x).columnwise.dequantize(),
        backend="qopt",
        fullgraph=True,
        options={"strict": True},
    )
    assert_close(strict(x, quantizer), expected.columnwise.dequantize())


def test_values_can_be_made_in_compiled_code():
    layer, x = qopt.Linear(32, 16), torch.randn(4, 32)

    def function(x):
        with qopt.autocast(recipe=recipe.NVFP4BlockScaling(seed=3)):
            y = layer(qopt.Float8BlockQuantizer(amax_epsilon=0.5)(x).dequantize())
        with qopt.autocast(recipe=recipe.DelayedScaling(margin=1)), torch.no_grad():
            return y + layer(x)

    assert torch.equal(torch.compile(function, backend="aot_eager", fullgraph=True)(x), function(x))


def test_equal_values_share_code_and_memory():
    counter, layer, x = CompileCounter(), qopt.Linear(32, 16), torch.randn(4, 32)

    @torch.compile(backend=counter, fullgraph=True)
    def function(quantizer):
        return layer(quantizer(x).dequantize())

    def run(count):
        for i in range(count):
            quantizer = qopt.MXFP8Quantizer(columnwise=False)
            with torch.no_grad(), qopt.autocast(recipe=recipe.MXFP8BlockScaling()):
                if i % 10 == 0:
                    function(quantizer)
        _tensors._describe_again.cache_clear()  # It is bounded, and keyed by address.
        gc.collect()
        sys._clear_type_cache()  # It keeps the names that torch looks up.
        return ops._compiled.cache_info().misses

    compilations = run(20)
    tracemalloc.start()
    run(100)
    before = tracemalloc.get_traced_memory()[0]
    assert run(10_000) == compilations
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert counter.frame_count == 1
    assert growth < 20_000

    with torch.no_grad(), qopt.autocast(recipe=recipe.MXFP8BlockScaling()):
        function(qopt.MXFP8Quantizer(model.E5M2, columnwise=False))
    assert counter.frame_count == 2

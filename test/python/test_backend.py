"""What torch.compile adds: partitioning, weights, dynamic sizes, layouts, gradients."""

import copy
import gc

import pytest
import torch

import qopt
from qopt._program import Program
from torch_checks import assert_close, assert_same_bits, compare_all
from torch_models import MODELS, mxfp8_log2


def linear():
    return torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.ReLU()).requires_grad_(False)


def agree(function, model, *inputs):
    compare_all(function(*inputs), model(*inputs), assert_close)


# ---- Partitioning ----


def mixed(x):
    values, order = (x * 2).t().cummin(0)
    return values.cummax(0)[0] + order, x + 1


def test_unsupported_operators_stay_with_pytorch(fast, options, caplog):
    x = torch.randn(5, 6)
    compare_all(fast(mixed, strict=False)(x), mixed(x))
    assert "aten.cummin.default, aten.cummax.default" in caplog.text
    report = qopt.explain(mixed, x, **options)
    assert [each["op"] for each in report.to_dict()["fallbacks"]] == [
        "aten.cummin.default",
        "aten.cummax.default",
    ]
    assert "aten.cummin.default: qopt has no such operator" in str(report)


def test_strict_names_every_unsupported_operator(fast):
    with pytest.raises(qopt.UnsupportedError, match=r"(?s)aten\.cummin.*aten\.cummax"):
        fast(mixed)(torch.randn(5, 6))


def test_unsupported_dtypes_and_data_dependent_sizes(fast):
    def model(x):
        kept = x[x > 0] * 2
        return kept + 1, (torch.complex(x, x) * 2).real + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        function = fast(model, strict=False)
        for x in torch.randn(2, 9):
            compare_all(function(x), model(x))


def test_random_numbers_keep_their_order(fast):
    def model(x):
        return torch.rand_like(x.cummin(0)[0] + 1) * 2, torch.rand(4) + x

    x, function = torch.randn(4), fast(model, strict=False)
    function(x)
    torch.manual_seed(1)
    actual = function(x)
    torch.manual_seed(1)
    compare_all(actual, model(x))


def test_an_operator_that_ignores_its_traced_strides(fast):
    @torch.library.custom_op("qopt_test::columns", mutates_args=())
    def columns(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    columns.register_fake(torch.empty_like)
    x = torch.randn(3, 5)
    assert_same_bits(fast(lambda x: columns(x) + 1, strict=False)(x), x + 1)


def test_autocast(fast):
    model, x = linear(), torch.randn(4, 16)
    with torch.autocast("cpu"):
        agree(fast(model), model, x)


@pytest.mark.parametrize("bad", [{"strikt": True}, {"cpu": "z80"}])
def test_bad_options(bad):
    with pytest.raises(qopt.InvalidArgumentError, match=r"strikt|z80"):
        torch.compile(lambda x: x + 1, backend="qopt", options=bad)(torch.ones(2))


def test_an_index_out_of_range_is_an_error(fast):
    function = fast(lambda x, i, j: x[i, j])
    with pytest.raises(qopt.Error, match="not in"):
        function(torch.ones(3, 3), torch.tensor([0, 0]), torch.tensor([1, 3]))


def test_explain_can_be_repeated(options):
    for _ in range(10):
        assert len(qopt.explain(mixed, torch.ones(2, 2), **options).to_dict()["fallbacks"]) == 2


# ---- Weights ----


@pytest.mark.parametrize("change", ["in place", "replaced", "data"])
def test_a_changed_weight_is_noticed(change, fast, compiled):
    model, x = linear(), torch.randn(4, 16)
    function = fast(model)
    for _ in range(8):
        agree(function, model, x)
        agree(function, model, x)
        new = torch.randn(24, 16)
        if change == "in place":
            model[0].weight.copy_(new)
        elif change == "replaced":
            model[0].weight = torch.nn.Parameter(new, requires_grad=False)
        else:
            model[0].weight.data = new
    assert len(compiled) == 4  # The last takes the weight as an argument.


def test_a_scale_is_guarded_by_value(fast):
    model, (x,) = MODELS["fp8_mlp_buffers"]()
    with torch.inference_mode():
        function = fast(model)
        agree(function, model, x)
        model[0].act_scale.numpy()[0] = 0.002
        agree(function, model, x)


def test_clearing_the_cache_compiles_again(fast, compiled):
    with torch.inference_mode():
        model, x = linear(), torch.randn(4, 16)
        function = fast(model)
        function(x)
        qopt.clear_weight_cache()
        agree(function, model, x)
    assert len(compiled) == 2


def test_one_graph_serves_many_layers_and_forgets_dead_ones(fast, compiled):
    layers, x = [linear() for _ in range(5)], torch.randn(4, 16)
    function = fast(lambda layer, x: layer(x))
    for index in [*range(5)] * 2:
        assert_close(function(layers[index], x), layers[index](x))
    assert len(compiled) == 5
    del layers[1:]
    gc.collect()
    assert [code() is not None for code in compiled] == [True, False, False, False, False]


@pytest.mark.parametrize("name", ["fp8_mlp", "int8_dynamic_int4"])
def test_attributes_and_subclasses_are_weights(name, fast, monkeypatch):
    model, (x,) = MODELS[name]()
    bound, read = [], Program.read_aten

    def recording(program, name, text, constants):
        bound.extend(constants.values())
        read(program, name, text, constants)

    monkeypatch.setattr(Program, "read_aten", recording)
    with torch.no_grad():
        fast(model)(x)
    assert {(32, 64), (32, 32)} <= {each.shape for each in bound if each.element_size() == 1}


class Counter(torch.nn.Module):
    def __init__(self, supported):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.supported = supported

    def forward(self, x):
        before = self.total * 2
        self.total += x if self.supported else x.cummin(0)[0]
        x.mul_(3)
        return before + x


@pytest.mark.parametrize("supported", [True, False])
def test_inputs_and_buffers_are_updated_in_place(supported, fast, compiled):
    model, eager = Counter(supported), Counter(supported)
    function = fast(model, strict=supported)
    for x in torch.randn(3, 4):
        mine, theirs = x.clone(), x.clone()
        compare_all((function(mine), mine, model.total), (eager(theirs), theirs, eager.total))
        assert mine._version > 0
    assert len(compiled) == 1


# ---- Sizes and layouts ----


def test_a_dynamic_batch_compiles_once(fast, compiled):
    function, x = fast(mxfp8_log2), torch.randn(5, 64)
    torch._dynamo.mark_dynamic(x, 0)
    for each in (x, torch.randn(32, 64), torch.randn(2, 64)):
        compare_all(function(each), mxfp8_log2(each))
    assert len(compiled) == 1


def test_only_sizes_that_must_be_static_are_fixed(fast, compiled):
    function = fast(mxfp8_log2, dynamic=True)
    for shape in [(5, 64), (32, 64), (7, 128), (3, 128), (9, 64)]:
        x = torch.randn(shape)
        compare_all(function(x), mxfp8_log2(x))
    assert len(compiled) == 2


def test_sizes_as_inputs_and_results(fast, compiled):
    def model(x, n):
        return x[-n:].sum(0) * n, x[x.shape[0] - 1] + x.mean(0), torch.arange(n), x.shape[0] * 2 + n

    function = fast(model, dynamic=True)
    for rows, n in [(7, 3), (9, 4)]:
        x = torch.randn(rows, 5)
        *actual, number = function(x, n)
        compare_all(actual, model(x, n)[:-1], assert_close)
        assert number == rows * 2 + n
    assert len(compiled) == 1


def test_a_float_that_changes(fast):
    function, x = fast(lambda x, s: x * s + 1), torch.randn(8)
    for s in (0.1, 0.2, 0.3):
        assert_same_bits(function(x, s), x * s + 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_strided_offset_and_empty_inputs(dynamic, fast):
    def model(x):
        return x * 2, x.amax(-1)

    function, base = fast(model, dynamic=dynamic), torch.randn(6, 10)
    for x in (base.t(), base[1:, 3:], base[::2, 1::3], base[0].expand(3, 10), base[:0]):
        actual, expected = function(x), model(x)
        compare_all(actual, expected)
        assert [each.stride() for each in actual] == [each.stride() for each in expected]


def test_results_have_the_strides_and_aliases_of_eager(fast):
    def model(x):
        y = x + 1
        return x.t(), y, y[1:], (x * 2).t(), (x * 3)[:, ::2], (x * 4)[:1].expand(3, 4), x.clone()

    x = torch.randn(3, 4)
    actual, expected = fast(model)(x), model(x)
    compare_all(actual, expected)
    assert [each.stride() for each in actual] == [each.stride() for each in expected]
    assert actual[0].data_ptr() == x.data_ptr() != actual[-1].data_ptr()
    assert actual[2].data_ptr() == actual[1][1:].data_ptr()


# ---- Gradients ----


@pytest.mark.parametrize("dynamic", [False, True])
def test_training(dynamic, fast, compiled):
    model = linear().requires_grad_()
    eager, function = copy.deepcopy(model), fast(model, dynamic=dynamic)
    for x in torch.randn(3, 4, 16):
        for run, owner in ((function, model), (eager, eager)):
            run(x).t().square().sum().backward()
            torch.optim.SGD(owner.parameters(), lr=0.01).step()
        compare_all([*model.parameters()], [*eager.parameters()], assert_close)
    assert len(compiled) == 2

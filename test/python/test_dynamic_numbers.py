"""Every assumption about a size or an integer is proved, guarded or checked at the call."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import qopt
from qopt._program import Options
from qopt._torch import exported
from torch_checks import compare_all, export


def test_a_start_that_turns_negative(fast):
    function, x = fast(lambda x, i: x[i:] + 1), torch.arange(10.0, 17)
    assert [function(x, i).tolist() for i in (2, 3, -3)][-1] == [15, 16, 17]


USES = {
    "slices": lambda x, i: (x[i:] + 1, x[:i] + 1, x[:, i::2] + 1, x[i:-1] + 1, x[1:i] + 1),
    "indices": lambda x, i: (x[i] + 1, x[:, i] + 1, x[-i] + 1, x.narrow(1, i, 2) + 1),
    "scatters": lambda x, i: (
        x.slice_scatter(x[i:] * 2, 0, i),
        (x + 1).slice_scatter(x[:i] * 2, 0, 0, i),
        (x + 1).select_scatter(x[0], 0, i),
    ),
    "padding": lambda x, i: (F.pad(x, (i, 1)), F.pad(x, (1, i, i, 0), value=3)),
    "arithmetic": lambda x, i: (
        x + i // 2,
        x * (i % 3),
        x - (7 - i) // 4,
        x.clamp(max=i),
        x.tril(i),
    ),
    "creation": lambda x, i: (torch.arange(i, 5), torch.full((i + 5,), i), x.new_ones(abs(i))),
}


@pytest.mark.parametrize("use", USES)
def test_integers_of_either_sign(use, fast):
    function, x = fast(USES[use], dynamic=True), torch.randn(7, 9)
    for i in (-3, -4, 2, 3, -2):
        compare_all(function(x, i), USES[use](x, i))


def test_negative_integers_stay_dynamic(fast, compiled):
    function, x = fast(lambda x, i: x[i:] * i, dynamic=True), torch.randn(9)
    for i in (-2, -3, -4, -5):
        compare_all(function(x, i), x[i:] * i)
    assert len(compiled) == 1


def test_a_dynamic_axis(fast):
    function, x = fast(lambda x, d: x.sum(d), dynamic=True), torch.ones(2, 3, 4, 5)
    for axis in (2, 3, -2):
        compare_all(function(x, axis), x.sum(axis))


def test_integers_past_64_bits(fast):
    def model(x, n):
        return x + n * n * n % 1000

    function, x = fast(model, dynamic=True), torch.zeros(3)
    for n in (7, 10**7 + 3, -(10**7) - 3, 2**70 + 1):
        compare_all(function(x, n), model(x, n))


@pytest.mark.parametrize("rows", [0, 2])
def test_sizes_whose_product_has_too_many_terms(rows, fast):
    def model(x, amounts):
        return F.pad(x, amounts, value=1)

    x, amounts = torch.zeros(rows, 3, 3), (1,) * 6
    compare_all(fast(model, dynamic=True)(x, amounts), model(x, amounts))


def test_more_dynamic_sizes_than_compiled_code_takes(fast):
    tensors = [torch.ones(2 + i) for i in range(65)]
    function = fast(
        lambda tensors: torch.cat([each.sum(0, True) for each in tensors]), dynamic=True
    )
    assert function(tensors).tolist() == [*range(2, 67)]


# ---- Exported programs ----


def both_routes(model, inputs, shapes, tmp_path, options, **keywords):
    program = export(model, inputs, dynamic_shapes=shapes, **keywords)
    torch.export.save(program, tmp_path / "model.pt2")
    live = exported.compile(program, None, Options(**options))
    return live, qopt.compile(tmp_path / "model.pt2", **options)


def test_squeezing_an_axis_that_turns_out_to_be_1(tmp_path, options):
    shapes = (({0: Dim("b", min=1)},),)
    live, saved = both_routes(
        lambda x: x.squeeze(0).sum(0), [torch.ones(4, 3)], shapes, tmp_path, options
    )
    assert live(torch.tensor([[1.0, 2, 3]])).tolist() == 6
    assert live(torch.ones(2, 3)).tolist() == saved(torch.ones(2, 3)).tolist() == [2, 2, 2]
    with pytest.raises(qopt.UnsupportedError, match=r"squeeze.*traced for sizes with s\d+ != 1"):
        saved(torch.ones(1, 3))


def test_changed_weights_do_not_reach_a_second_compilation(options):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).squeeze(0)

    model = Model(3, 3)
    program = export(model, [torch.ones(4, 3)], dynamic_shapes=({0: Dim("b", min=1)},))
    module = exported.compile(program, None, Options(**options))
    model.bias.data += 1
    with pytest.raises(qopt.UnsupportedError, match="traced for sizes"):
        module(torch.ones(1, 3))


def test_a_slice_that_turns_out_to_be_clamped(tmp_path, options):
    def model(x):
        return torch.ones_like(x)[:2].sum() + x[-2:].sum()

    live, saved = both_routes(model, [torch.ones(5)], (({0: Dim.AUTO},),), tmp_path, options)
    assert live(torch.ones(4)) == saved(torch.ones(4)) == 4
    assert live(torch.ones(1)) == 2
    with pytest.raises(qopt.UnsupportedError, match=r"slice.*traced for sizes with 2 <= s"):
        saved(torch.ones(1))


def test_the_range_of_a_dim(tmp_path, options):
    def model(x):
        return x.sum() / x[:10].size(0)

    for module in both_routes(
        model, [torch.ones(5)], (({0: Dim("n", min=3, max=9)},),), tmp_path, options
    ):
        assert module(torch.ones(9)) == 1
        for length, condition in ((12, "<= 9"), (2, ">= 3")):
            with pytest.raises(qopt.InvalidArgumentError, match=rf"size\(0\) {condition}"):
                module(torch.ones(length))


@pytest.mark.parametrize("as_assertions", [False, True])
def test_a_branch_that_tracing_took(as_assertions, tmp_path, options):
    def model(x, y):
        return x + 1 if x.shape[0] % 2 == 0 and x.shape[0] > y.shape[0] else x

    shapes, inputs = (({0: Dim.AUTO}, {0: Dim.AUTO}),), [torch.ones(6), torch.ones(4)]
    keywords = {"prefer_deferred_runtime_asserts_over_guards": as_assertions}
    for module in both_routes(model, inputs, shapes, tmp_path, options, **keywords):
        assert module(torch.ones(8), torch.ones(1)).tolist() == [2] * 8
        for lengths in ((7, 3), (4, 4)):
            with pytest.raises(qopt.InvalidArgumentError, match="exported only for inputs with"):
                module(*map(torch.ones, lengths))


def test_an_export_with_too_many_dynamic_sizes():
    inputs = [torch.ones(2 + i) for i in range(65)]
    shapes = (({0: Dim.DYNAMIC},) * 65,)
    program = export(lambda *tensors: [*map(torch.neg, tensors)], inputs, dynamic_shapes=shapes)
    with pytest.raises(qopt.UnsupportedError, match="limit of 64 dynamic sizes"):
        qopt.compile(program)

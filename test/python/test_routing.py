"""The operators that order, count and scatter, against eager."""

import pytest
import torch
import torch.nn.functional as F

import qopt
from torch_checks import assert_close, check, compare_all, export

INF, NAN = float("inf"), float("nan")


@pytest.fixture(params=["exported", "backend"])
def route(request):
    return request.param


def with_ties(dtype):
    torch.manual_seed(0)
    x = (torch.randn(3, 150) * 8).round()
    if dtype.is_floating_point:
        x[1, :8] = torch.tensor([0, -0.0, INF, -INF, NAN, -NAN, -0.0, 0])
    return x.to(dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int8], ids=str)
def test_sorting_is_stable_and_puts_nan_last(dtype, route, options):
    def model(x):
        return [
            x.sort(stable=True),
            x.sort(dim=0, descending=True, stable=True),
            x.argsort(dim=1, descending=True, stable=True),
            x[0, 0].sort(),
            *(x.roll(7, 1), x.roll((-4, 1), (0, 1)), x.roll(200)),
        ]

    check(model, [with_ties(dtype)], route, options)


def test_topk_takes_the_first_of_equal_elements(options):
    def model(x):
        return x.topk(8), x.topk(100, largest=False), x.topk(2, 0, sorted=False), x.topk(0)

    def by_sorting(x, k, dim=-1, largest=True):
        return [it.narrow(dim, 0, k) for it in x.sort(dim=dim, descending=largest, stable=True)]

    x = with_ties(torch.float32)
    expected = (
        by_sorting(x, 8),
        by_sorting(x, 100, -1, False),
        by_sorting(x, 2, 0),
        by_sorting(x, 0),
    )
    compare_all(qopt.compile(export(model, [x]), **options)(x), expected)


def test_scattering(route, options):
    def model(x, source, places, rows):
        unique = places.argsort(dim=1, stable=True)
        return [
            *(x.scatter(1, unique, source), x.scatter(1, places, 2.5)),
            *(x.scatter_add(1, places, source), x.long().scatter_add(0, places % 4, source.long())),
            x.scatter_reduce(1, places, source, "amax"),
            x.scatter_reduce(1, places, source, "amin", include_self=False),
            x.index_add(0, rows, source[:, :1].expand(3, 9)),
            x.index_add(1, rows, x[:, :3], alpha=2),
            x.index_put((rows,), x[:3], accumulate=True),
            x.clone().scatter_(1, unique, source),
        ]

    torch.manual_seed(0)
    inputs = torch.randn(4, 9), torch.randn(3, 7), torch.randint(9, (3, 6)), torch.tensor([2, 0, 2])
    check(model, inputs, route, options, assert_close)


def test_counting(route, options):
    def model(x, classes):
        return [
            *(x.histc(7, -3, 11), x.histc(10), x[0, :1].histc(3)),
            *(classes.float().histc(6, 0, 5), classes.float().histc(4, 0, 3)),
            *((x / x * x).histc(5, -30, 0), F.one_hot(classes, 6)),
        ]

    torch.manual_seed(0)
    check(model, [(torch.randn(3, 150) * 8).round(), torch.randint(6, (5, 8))], route, options)


def test_bincount_is_as_long_as_its_minlength(options):
    def model(x, weights):
        return x.bincount(minlength=6).cumsum(0), x.bincount(weights, minlength=5)

    x, weights = torch.tensor([4, 0, 4, 1]), torch.randn(4)
    module = qopt.compile(export(model, [x, weights]), **options)
    compare_all(module(x, weights), model(x, weights))
    with pytest.raises(qopt.InvalidArgumentError, match=r"index 5 is not in \[0, 5\)"):
        module(x + 1, weights)
    with pytest.raises(qopt.UnsupportedError, match="give a minlength"):
        qopt.compile(export(lambda x: x.bincount(), [x]), **options)


@pytest.mark.parametrize(
    "model",
    [
        lambda i: F.one_hot(i, 3),
        lambda i: torch.zeros(2, 3).scatter(1, i[None], 1.0),
        lambda i: torch.zeros(3).index_add(0, i, torch.ones(2)),
    ],
)
def test_an_index_out_of_range_is_an_error(model, options):
    module = qopt.compile(export(model, [torch.tensor([0, 1])]), **options)
    for bad in (3, -1):
        with pytest.raises(qopt.InvalidArgumentError, match=rf"index {bad} is not in \[0, 3\)"):
            module(torch.tensor([0, bad]))


def test_dynamic_lengths(options):
    def model(x):
        indices = x.topk(2).indices
        return x.sort(0), x.roll(-3, 0), torch.zeros_like(x).scatter(1, indices, 1)

    shapes = [({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)]
    module = qopt.compile(export(model, [torch.randn(5, 7)], dynamic_shapes=shapes), **options)
    for x in (torch.randn(2, 3), torch.randn(70, 9)):
        compare_all(module(x), model(x))

"""Every ordinary operator against eager. Each case is one graph with many results."""

import pytest
import torch
import torch.nn.functional as F

from torch_checks import assert_close, check

INF, NAN = float("inf"), float("nan")
FLOATS = [torch.float32, torch.bfloat16, torch.float16]
INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64]
aten = torch.ops.aten


@pytest.fixture(params=["exported", "backend"])
def route(request):
    return request.param


def floats(dtype, seed=0, specials=True):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(4, 64, generator=generator) * torch.tensor([[1e-3], [1], [7], [300]])
    if specials:
        x[1, seed * 10 :][:10] = torch.tensor([0, -0.0, INF, -INF, NAN, 0.5, 1.5, -2.5, 1e-40, 465])
    return x.to(dtype)


def integers(dtype):
    return torch.randint(-128, 128, (4, 64)).to(dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
def test_float_arithmetic(dtype, route, options):
    def model(x, y, scalar):
        return [
            *(x + y, x - y[0], x * y[:, :1], x / y, x.fmod(0.75), x.copysign(y[2])),
            *(x + 0.1, x - 3, 0.3 - x, x * 0.1, x * 0.5, x * 1, x / 0.7, x / 448, 2 / x),
            *(x * scalar, x / scalar, x + scalar, scalar * x, scalar / x, x + y.float()),
            *(x.maximum(y), x.minimum(y), torch.max(x, y), torch.min(x, y), x.add(y, alpha=2)),
            *(-x, x.abs(), x.sign(), x.floor(), x.ceil(), x.trunc(), x.round(), x.reciprocal()),
            *(x.square(), x**2, x**1, x**0, x.relu(), F.relu6(x), F.hardtanh(x, -0.3, 0.7)),
            *(x.clamp(-0.1, 0.3), x.clamp(min=1e-5), x.clamp_max(2), x.clamp(3, 1), x.clamp(min=y)),
            *(F.leaky_relu(x, 0.1), F.hardswish(x), F.hardsigmoid(x), x.nan_to_num(posinf=7)),
        ]

    check(model, [floats(dtype), floats(dtype, 1), torch.tensor(0.123)], route, options)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions(dtype, route, options):
    def model(x, y):
        positive = x.abs() + 0.01
        return [
            *(x.exp(), x.exp2(), x.expm1(), x.tanh(), x.erf(), x.sin(), x.cos(), 2**x),
            *(positive.log(), positive.log2(), positive.log1p(), positive.sqrt(), positive.rsqrt()),
            *(positive**p for p in (3, -1, -2, 0.5, -0.5, 1.7, y)),
            *(
                x.sigmoid(),
                F.silu(x),
                F.gelu(x),
                F.gelu(x, approximate="tanh"),
                F.softplus(x, 2, 1),
            ),
            *(x.remainder(0.75), x.sub(y, alpha=0.3), F.elu(x, 0.5), F.mish(x)),
        ]

    check(
        model, list(torch.randn(2, 4, 64).to(dtype).clone().unbind()), route, options, assert_close
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic(dtype, route, options):
    def model(x, y):
        divisor, amount = y | 1, y % 70
        return [
            *(x + y, x - y, x * y, x + 100, 7 - x, x * 3, x.add(y, alpha=3), x * 0.3, x / divisor),
            *(x // divisor, x % divisor, x.fmod(divisor), x.div(7, rounding_mode="trunc")),
            *(x & y, x | 5, x ^ y, ~x, x & 0x7F, x << 3, x >> 2, x << amount, x >> amount),
            *(-x, x.abs(), x.sign(), x**2, x.round(), x.maximum(y), x.clamp(3, 90), x.relu()),
            *(x.clamp(max=2.5), x + (y > 0), x + y.to(torch.int8), x > y, x == 5, x < 2.5),
        ]

    check(model, [integers(dtype), integers(dtype)], route, options)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_masks(dtype, route, options):
    def model(x, y):
        a, b = x > y, x <= 0.1
        return [
            *(a, b, x == y, x != y, x < y[0], x >= 1.5, x == x[0, 0], x.isnan(), x.isinf()),
            *(x.isfinite(), a & b, a | b, a ^ b, ~a, a + b, a * b, a > b, x.logical_not()),
            *(x.logical_and(y), x.logical_or(a), a.logical_xor(b), a.view(torch.uint8)),
            *(torch.where(a, x, y), torch.where(a, 0.1, y), torch.where(a[0], x, 3)),
            *(torch.where(b, 1, 2), x.masked_fill(b, -INF), x.tril(), x.triu(2), a.tril(-1)),
            aten.threshold_backward(y, x, 0),
        ]

    check(model, [floats(dtype), floats(dtype, 1)], route, options)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
def test_casts(dtype, route, options):
    narrow = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e8m0fnu]

    def model(x, small):
        return [
            *(x.to(to) for to in [*FLOATS, *narrow, torch.bool]),
            *(x.to(to).float() for to in narrow),
            *(small.to(to).to(dtype) for to in INTEGERS),
            *(small.view(torch.uint8), small.view(torch.int32), small.type_as(x)),
        ]

    check(model, [floats(dtype), (torch.rand(4, 64) * 100).to(dtype)], route, options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8], ids=str)
def test_extremes(dtype, route, options):
    def model(x):
        return [
            *(x.amax(), x.amax(-1), x.amin((0, 2), keepdim=True), x.max(), x.min()),
            *(*x.aminmax(dim=1), *x.max(1), *x.min(-1, keepdim=True)),
            *(x.argmax(), x.argmax(-1), x.argmin(0, keepdim=True)),
            *(x.any(), (x > 1).any(-1), (x > 0).all((0, 1)), (x > 1).sum(1)),
        ]

    x = floats(dtype) if dtype.is_floating_point else integers(dtype) // 16
    check(model, [x.reshape(4, 8, 8)], route, options)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("route", ["exported", "core", "backend"])
def test_sums_and_norms(dtype, route, options):
    def model(x, weight, bias):
        hidden = x.masked_fill(x[..., :1] > 0, -INF)
        return [
            *(x.abs().sum(), x.sum(1), x.sum((0, -1), True), x.sum(-1, dtype=torch.float32)),
            *(x.abs().mean(), x.mean(-1), x.var(-1), x.std(1, correction=0), *torch.var_mean(x, 0)),
            *(x.norm(dim=-1), x.norm(1), x.norm(INF, 1), F.normalize(x, dim=-1)),
            *(x.softmax(-1), x.softmax(1, torch.float32), x.log_softmax(-1)),
            aten._safe_softmax(hidden, -1),
            *(F.layer_norm(x, [32], weight, bias), F.layer_norm(x, [5, 32], eps=0.1)),
            *(F.rms_norm(x, [32], weight, 1e-6), F.rms_norm(x * 1e-3, [32])),
        ]

    inputs = [torch.randn(shape).to(dtype) for shape in ((3, 5, 32), (32,), (32,))]
    check(model, inputs, route, options, assert_close)


@pytest.mark.parametrize("route", ["exported", "core", "backend"])
def test_views(route, options):
    def model(x):
        def views(x):
            return [
                *(x.view(6, 8), x.reshape(-1), x.flatten(1), x.unflatten(-1, (2, 4)), x[None]),
                *(x[:1].squeeze(0), x.detach(), x.permute(2, 0, 1), x.transpose(0, -1), x[0].t()),
                *(x.mT.contiguous(), x[0].T, x[:, :1].expand(4, 2, 3, 8), x[1], x[..., -1]),
                *(
                    x[:, 1:],
                    x[..., 1:7:2],
                    x[..., -3:],
                    x[..., -99:99],
                    x[:, 5:],
                    x.narrow(2, 2, 3),
                ),
                *(*x.split(3, -1), *x.split([1, 2], 1), *x.chunk(2), *x.unbind(1)),
            ]

        return [view + 1 for view in views(x)]

    check(model, [torch.randn(2, 3, 8)], route, options)


@pytest.mark.parametrize("route", ["exported", "core", "backend"])
def test_assembly(route, options):
    def model(x, y):
        return [
            *(torch.cat([x, y, x[:0]]), torch.cat([x, y.half()], -1), torch.stack([x, y], 1)),
            *(torch.stack([x, y], -1), F.pad(x, (1, 2, 0, 1), value=3), F.pad(x, (-1, 2, 1, -2))),
            *(x.repeat(2, 1, 3), x.repeat_interleave(2, 1), x.repeat_interleave(3), x.flip(0, 1)),
            *(x.slice_scatter(y[:, :2], 1, 1, 3), x.select_scatter(y[0], 0, -1), x.clone()),
            *(x.diff(), x.diff(2, 0, prepend=y[:1], append=y), (x > y).diff(dim=0)),
            aten.select_backward(x, [3, 2, 4], 1, -1),
            aten.slice_backward(x, [3, 9], 1, 1, 9, 2),
            *(torch.zeros_like(x), torch.ones(3, dtype=torch.int8), x.new_full((2, 2), 0.1)),
            *(torch.full_like(x, 7, dtype=torch.uint8), torch.scalar_tensor(2.5), x.new_ones(2)),
            *(torch.arange(5), torch.arange(9, 0, -2).float(), torch.arange(0.5, 3, 0.25)),
            *(torch.tril_indices(6, 5, -1), torch.triu_indices(3, 4, 1)),
            torch.tensor([1.5, 2.5]) * x[:, :2],
        ]

    check(model, [torch.randn(3, 4), torch.randn(3, 4)], route, options)


def test_indexing(route, options):
    def model(x, i, j):
        masked = x.clone()
        masked[x > 0] = 2
        masked[x[:, 0, 0] > 0] = -1
        return [
            *(F.embedding(i, x[0]), x.index_select(2, i[0].int()), x[0].gather(1, i), masked),
            *(x[i], x[:, j], x[i, j], x[:, i, j], x[i, :, j]),
        ]

    inputs = [torch.randn(4, 5, 6), torch.randint(4, (2, 3)), torch.tensor([-1, 0, 2])]
    check(model, inputs, route, options)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_products(dtype, route, options):
    def model(x, w, bias):
        return [
            *(F.linear(x, w, bias), F.linear(x[0], w), F.linear(x[0, 0], w), x @ w.t(), x @ x.mT),
            *(w @ x.mT, w @ w[0], x[:, None] @ x.mT, w[0] @ w[0], torch.bmm(x, x.mT)),
            torch.addmm(bias, x[0], w.t(), beta=0.5, alpha=2),
            torch.baddbmm(bias[:3], x, x.mT, beta=0),
        ]

    inputs = [torch.randn(shape).to(dtype) for shape in ((2, 3, 16), (5, 16), (5,))]
    check(model, inputs, route, options, assert_close)


def test_integer_product(route, options):
    inputs = [integers(torch.int8), integers(torch.int8).t().contiguous()]
    check(lambda x, y: torch._int_mm(x, y), inputs, route, options)


def test_embedding_bags(route, options):
    def model(table, indices, offsets, weights):
        return [
            F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(indices, table, offsets, mode="mean", padding_idx=-1),
            F.embedding_bag(indices.view(3, 3), table, mode="sum"),
        ]

    inputs = [torch.randn(4, 8), torch.randint(4, (9,)), torch.tensor([0, 2, 2, 6]), torch.randn(9)]
    check(model, inputs, route, options, assert_close)


def test_in_place_operators(route, options):
    def model(x, y):
        z = x + 1
        flat = z.view(-1)
        z.mul_(y).clamp_(-1, 1)
        flat.sub_(0.25)
        bits = z.view(torch.int32)
        bits &= -256
        narrow = x.bfloat16()
        narrow += y
        return z.relu_(), narrow, torch.empty_like(x).copy_(y[0]), x.clone().fill_(3)

    check(model, [torch.randn(3, 4), torch.randn(3, 4)], route, options)


def test_writing_through_a_slice(options):
    def model(x):
        y = x + 1
        y[:, 1:3] = 0
        return y

    check(model, [torch.randn(3, 4)], "exported", options)

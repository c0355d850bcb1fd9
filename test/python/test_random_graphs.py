"""The reference evaluator against eager PyTorch, on random graphs of ops that must be bit-exact.

QOPT_RANDOM_GRAPHS sets how many there are.
"""

import math
import os
import random

import pytest
import torch

import qopt
from torch_checks import compare_all, export

FLOATS = [torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
LENGTHS = [1, 2, 3, 4, 7, 8, 16, 31, 32, 33]
EDGES = [0.0, -0.0, 0.5, 2.5, 448, 464, 465, 1e-40, 6e-8, 65520, 3e38, math.inf, math.nan]
SCALARS = [2, 3, -5, 0.1, 0.5, -1.5, 448.0, 1e-4]


def random_tensor(rng, shape):
    if rng.random() < 0.2:
        return torch.randint(-128, 128, shape).to(rng.choice(INTEGERS))
    edges = torch.tensor(EDGES)[torch.randint(len(EDGES), shape)] * torch.randn(shape).sign()
    numbers = torch.randn(shape) * rng.choice([1, 1, 100, 1e-3])
    is_edge = torch.rand(shape) < rng.choice([0, 0.02, 0.3])
    return torch.where(is_edge, edges, numbers).to(rng.choice(FLOATS))


def as_float(x):
    return x if x.is_floating_point() else x.float()


def no_minus_zero(x):
    """Which of two equal zeros an extremum returns depends on the CPU's vector width."""
    return x + 0


# Each step draws its parameters, and returns a function of two values whose shapes broadcast.


def arithmetic(rng, x):
    op, scalar = rng.choice([torch.add, torch.sub, torch.mul, torch.div]), rng.choice(SCALARS)
    return rng.choice([op, op, lambda x, y: op(x, scalar), lambda x, y: scalar / x])


def unary(rng, x):
    op = rng.choice([torch.neg, torch.abs, torch.floor, torch.ceil, torch.round, torch.trunc])
    return lambda x, y: op(x)


def choice(rng, x):
    test = rng.choice([torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge])
    extremum, scalar = rng.choice([torch.maximum, torch.minimum]), rng.choice(SCALARS)
    return rng.choice(
        [
            lambda x, y: torch.where(test(x, y), x, y),
            lambda x, y: torch.where(test(as_float(x), scalar), x, y),
            lambda x, y: no_minus_zero(extremum(x, y)),
            lambda x, y: as_float(x).clamp(-abs(scalar), abs(scalar)),
            lambda x, y: x.nan_to_num(),
        ]
    )


def bits(rng, x):
    dtype, amount = rng.choice(INTEGERS), rng.randrange(7)
    op = rng.choice([torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor, torch.mul])

    def whole(x):  # C leaves the conversion of other floats undefined.
        return (x.nan_to_num().clamp(0, 127) if x.is_floating_point() else x).to(dtype)

    return lambda x, y: op(whole(x) << amount, whole(y)) >> 1


def cast(rng, x):
    through, to = rng.choice(FLOATS + FP8), rng.choice(FLOATS)
    return lambda x, y: x.to(through).to(to)


def view(rng, x):
    axis, other, start = rng.randrange(x.dim()), rng.randrange(x.dim()), rng.randrange(2)
    return rng.choice(
        [
            lambda x, y: x.transpose(axis, other),
            lambda x, y: x.reshape(x.shape[::-1]),
            lambda x, y: x.narrow(axis, x.shape[axis] // 2, (x.shape[axis] + 1) // 2),
            lambda x, y: x[..., min(start, x.shape[-1] - 1) :: 2],
            lambda x, y: torch.cat([x, y.expand_as(x)], axis),
        ]
    )


def reduction(rng, x):
    op, axis = rng.choice([torch.amax, torch.amin]), rng.randrange(x.dim())
    return lambda x, y: no_minus_zero(op(x, axis, keepdim=True))


def quantization(rng, x):
    dtype, block = rng.choice([*FP8, torch.int8]), math.gcd(x.shape[-1], rng.choice([4, 16, 32]))
    top = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max

    def round_trip(x, y):
        blocks = as_float(x).unflatten(-1, (-1, block))
        scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-3) / top
        steps = blocks / scale if dtype.is_floating_point else (blocks / scale).nan_to_num().round()
        return (steps.clamp(-top, top).to(dtype).to(scale.dtype) * scale).flatten(-2)

    return round_trip


STEPS = [arithmetic] * 3 + [unary, choice, bits, cast, cast, view, view, reduction, quantization]


def stretches_to(y, x):
    return all(length in (1, target) for length, target in zip(y.shape, x.shape, strict=True))


def random_graph(seed):
    """A function that returns every value it computes, and its inputs."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice(LENGTHS) for _ in range(rng.randint(1, 3))]
    inputs = [random_tensor(rng, s) for s in (shape, shape, [rng.choice([1, n]) for n in shape])]
    values, steps = list(inputs), []
    for _ in range(10):
        first = rng.randrange(len(values))
        x = values[first]
        second = rng.choice([i for i, y in enumerate(values) if stretches_to(y, x)])
        steps.append((rng.choice(STEPS)(rng, x), first, second))
        values.append(steps[-1][0](x, values[second]))

    def model(*inputs):
        values = list(inputs)
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return values[len(inputs) :]

    return model, inputs


@pytest.mark.parametrize("seed", range(int(os.environ.get("QOPT_RANDOM_GRAPHS", "24"))))
def test_reference_matches_eager(seed):
    model, inputs = random_graph(seed)
    reference = qopt.compile(export(model, inputs), reference=True)
    compare_all(reference(*inputs), model(*inputs))

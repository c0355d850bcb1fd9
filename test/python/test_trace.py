"""qopt's own tracer for plain graphs, against AOTAutograd and eager."""

import copy
import logging

import pytest
import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch.nn import functional

import qopt
from qopt._torch import partition
from qopt._torch.breakdown import record
from qopt._torch.trace import trace
from torch_checks import assert_close, compare_all

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture(params=[torch.no_grad, torch.inference_mode])
def inference(request):
    with request.param():
        yield


def attention(x, y):
    heads = x.view(1, 4, 2, 4).transpose(1, 2)
    attended = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    return functional.linear(attended.transpose(1, 2).reshape(1, 4, 8), y).softmax(-1)


def several_results(x, y):
    first, second = x.chunk(2, 1)
    values, indices = (first * second).max(1)
    return values, indices, functional.layer_norm(y, (8,)), y.t()


def constants_and_dead_code(x, y):
    x.sort()
    return x + torch.tensor([2.0] * 8), torch.where(y > 0, y, torch.tensor(1.0).add_(1))


def questions(x, y):
    return x if x.is_meta or x.is_cuda or y.is_sparse or not y.is_cpu else x * y.T.T


def updates(x, y):
    before = x * 2
    x.index_copy_(0, torch.arange(2), y[2:])
    x += 1
    before.relu_()
    return before + x


def repeats(x, y):
    """Calls that look alike, and differ in one thing each."""
    counts = (x > 0).int()
    for _ in range(2):
        x = (x * y).add_(1)
    return (
        (x, x.max(1).values, counts + 1, counts + 1.0, counts + True),
        (1 / (y * 0.0), 1 / (y * -0.0)),
        (y - y, y - x, y.reshape(-1) * 2, y.t().contiguous().t().reshape(-1) * 2),
        (y[:2].as_strided((2, 2), (1, 1)) * 2, y[2:].as_strided((2, 2), (1, 1)) * 2),
    )


def calls(module):
    """In any order, and without the `detach` that follows each factory function."""
    nodes = (node for node in module.graph.nodes if node.op == "call_function")
    return sorted(
        (str(node.target), str(node.meta.get("val"))) for node in nodes if "detach" not in node.name
    )


def agrees_with_eager(function, *inputs):
    theirs = copy.deepcopy(inputs)
    results = torch.compile(function, backend="qopt", fullgraph=True)(*inputs)
    compare_all((results, inputs), (function(*theirs), theirs), assert_close)


@pytest.mark.parametrize(
    "function", [attention, several_results, constants_and_dead_code, questions, updates, repeats]
)
def test_plain_graphs_get_the_operators_of_aot_autograd(function, caplog):
    traced = []

    def both(source, examples):
        traced.append(trace(source, examples).module)
        keep = lambda module, _: traced.append(module) or module  # noqa: E731
        aot_module_simplified(source, examples, keep, keep_inference_input_mutations=True)
        return source

    with torch.inference_mode(False), torch.no_grad():
        torch.compile(function, backend=both)(torch.randn(4, 8), torch.randn(4, 8))
    assert calls(traced[0]) == calls(traced[1])
    with caplog.at_level(logging.DEBUG, "qopt"):
        agrees_with_eager(function, torch.randn(4, 8), torch.randn(4, 8))
    assert "AOTAutograd" not in caplog.text


@pytest.mark.parametrize("preset", ["da8w4", "fp8", "mxfp4", "nvfp4"])
def test_quantized_layers_are_plain(preset, caplog):
    with torch.inference_mode(False):
        model = qopt.quantize_(torch.nn.Sequential(torch.nn.Linear(64, 32)), preset)
    with caplog.at_level(logging.DEBUG, "qopt"):
        agrees_with_eager(model, torch.randn(4, 64))
    assert "compiling" in caplog.text
    assert "AOTAutograd" not in caplog.text


def test_a_repeated_call_runs_once_and_keeps_its_own_layer(monkeypatch):
    recorded, traced = [], []
    monkeypatch.setattr("qopt._torch.trace.record", lambda *a: recorded.append(a) or record(*a))
    layers = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(5)))

    def backend(source, examples):
        traced.append(trace(source, examples).module)
        return source

    torch.compile(lambda x: layers(x), backend=backend)(torch.randn(4, 8))
    products = traced[0].graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default)
    assert len(recorded) == 1
    assert len({[*node.meta["nn_module_stack"].values()][-1][0] for node in products}) == 5


def test_the_importer_is_asked_once_about_a_repeated_call(monkeypatch):
    asked, refusals = [], partition._refusals
    monkeypatch.setattr(partition, "_refusals", lambda *a: asked.append(a[0]) or refusals(*a))
    report = qopt.explain(lambda x: x.tanh().tanh().tanh().tanh(), torch.randn(4, 8))
    assert [len(piece.nodes) for piece in asked] == [1]
    assert report.to_dict()["fallbacks"] == []


@pytest.mark.parametrize("reader", range(3))
def test_only_the_copy_whose_use_is_unsupported_falls_back(reader):
    def pools(x):
        pooled = [functional.max_pool2d(x + i, 2, return_indices=True) for i in range(3)]
        return sum(values for values, _ in pooled), pooled[reader][1]

    x = torch.randn(1, 2, 4, 4)
    (fallback,) = qopt.explain(pools, x).to_dict()["fallbacks"]
    assert fallback["reason"] == "only its first result is supported"
    agrees_with_eager(pools, x)


def writes_through_a_view(x, y):
    x.t().add_(1)
    return x * y


def writes_under_a_view(x, y):
    row = x[0]
    x.add_(1)
    return row * y


def repeats_a_write_under_a_view(x, y):
    y.add_(1)
    return writes_under_a_view(x, y)


def returns_its_updated_input(x, y):
    return x.mul_(y)[1]


def narrows_in_place(x, y):
    return x.bfloat16().add_(y)


def changes_a_shape(x, y):
    return (x + y).unsqueeze_(0)


def changes_a_mode(x, y):
    with torch.autocast("cpu"):
        return x @ y.t()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (writes_through_a_view, "writes to shared memory"),
        (writes_under_a_view, "writes to shared memory"),
        (repeats_a_write_under_a_view, "writes to shared memory"),
        (returns_its_updated_input, "shares its memory"),
        (narrows_in_place, "converts its result"),
        (changes_a_shape, "no functional twin"),
        (changes_a_mode, "no plain tensor"),
    ],
)
def test_other_graphs_go_through_aot_autograd(function, reason, caplog):
    with caplog.at_level(logging.DEBUG, "qopt"):
        agrees_with_eager(function, torch.randn(4, 8), torch.randn(4, 8))
    assert reason in caplog.text


def test_an_update_reaches_an_input_that_overlaps():
    whole = torch.randn(6)
    agrees_with_eager(lambda x, y: x.add_(1) * y, whole[:4], whole[2:])

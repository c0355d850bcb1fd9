"""PyTorch's private names stay in one module, and qopt says when it goes without them."""

import ast
import functools
import logging
from pathlib import Path

import pytest
import torch
from torch import nn

import qopt
from qopt import backend
from qopt._torch import private

# What nn.Module asks its subclasses to override, and what belongs to named tuples.
PROTOCOLS = {"_apply", "_load_from_state_dict", "_save_to_state_dict", "_replace", "_asdict"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_private_names_are_in_one_module():
    trees = {path: ast.parse(path.read_text()) for path in Path(qopt.__file__).parent.rglob("*.py")}
    del trees[Path(private.__file__)]
    nodes = [(name, node) for name, tree in trees.items() for node in ast.walk(tree)]
    ours = PROTOCOLS.copy()
    for _, node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                ours.add(name)
            case ast.Attribute(attr=name, ctx=ast.Store()):
                ours.add(name)
    found = []
    for file, node in nodes:
        match node:
            case ast.ImportFrom(module=module) if module.split(".")[0] in ("torch", "functorch"):
                names = [*module.split("."), *(each.name for each in node.names)]
            case ast.Import() if node.names[0].name.startswith("torch"):
                names = node.names[0].name.split(".")
            case ast.Attribute(attr=name) if name not in ours:
                names = [name]
            case _:
                names = []
        found += [f"{file}:{node.lineno}: {name}" for name in names if is_private(name)]
    assert found == []


@pytest.fixture
def changed_pytorch(monkeypatch):
    def forget():
        for cached in (private.why_no_shortcuts, private.why_not_compile):
            cached.cache_clear()
        backend._warn_of_public_route.cache_clear()
        torch.compiler.reset()

    forget()
    yield monkeypatch
    monkeypatch.undo()
    forget()


@pytest.fixture(params=["a later version", "a missing name"])
def public_route(request, changed_pytorch, caplog):
    if request.param == "a later version":
        changed_pytorch.setattr(private, "NEWEST", (2, 10))
        expected = f"PyTorch {torch.__version__} is outside the tested range, 2.11 to 2.10"
    else:
        changed_pytorch.setitem(private._SHORTCUTS, "TracingContext", "torch._guards:Renamed")
        expected = "has no torch._guards.Renamed"
    for name in private._SHORTCUTS:
        changed_pytorch.setattr(private, name, None)
    changed_pytorch.setattr(private, "_find", None)
    yield
    warnings = [each.getMessage() for each in caplog.get_records("call") if each.name == "qopt"]
    assert sum(expected in each and "public route" in each for each in warnings) == 1


def test_this_pytorch_has_every_name():
    assert private.why_no_shortcuts() is None
    assert private.why_not_compile() is None
    assert all(getattr(private, name) for name in private._PLACES)


def test_the_public_route_compiles_weights_in(public_route):
    model = qopt.quantize_(nn.Sequential(nn.Linear(128, 64), nn.ReLU()), "int8")
    x = torch.randn(3, 128)
    assert "packed on each call" not in str(qopt.explain(model, x, strict=True))
    as_arguments = functools.partial(torch.func.functional_call, model)
    copies = {name: each.clone() for name, each in model.named_buffers()}
    assert "packed on each call" in str(qopt.explain(as_arguments, copies, x, strict=True))
    fast = torch.compile(model, backend="qopt", dynamic=True, options={"strict": True})
    with torch.no_grad():
        for rows in (3, 5):
            x = torch.randn(rows, 128)
            torch.testing.assert_close(fast(x), model(x))


def test_the_public_route_trains(public_route):
    model, x = nn.Sequential(nn.Linear(8, 4), nn.Tanh()), torch.randn(3, 8)
    fast = torch.compile(model, backend="qopt")
    ours, theirs = (torch.autograd.grad(f(x).sum(), model.parameters()) for f in (fast, model))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_the_public_route_notices_overlaps(public_route, needs_gradients, caplog):
    def update(a, b):
        a.add_(1)
        return a * b

    fast = torch.compile(update, backend="qopt")
    for second in (slice(4, 8), slice(1, 5)):
        results = []
        for function in (fast, update):
            memory = torch.arange(8.0, requires_grad=needs_gradients).clone()
            other = torch.arange(8.0, requires_grad=needs_gradients).clone()
            b = (other if second.start == 4 else memory)[second]
            results.append((function(memory[:4], b), memory))
        torch.testing.assert_close(*results)
    assert "qopt leaves a call to PyTorch" in caplog.text


def test_without_a_needed_name_pytorch_runs_the_graph(changed_pytorch, caplog):
    changed_pytorch.setitem(private._NEEDED_TO_COMPILE, "Max", "torch.utils._gone:Max")
    x = torch.randn(4)
    with caplog.at_level(logging.WARNING, "qopt"):
        assert torch.equal(torch.compile(lambda x: x + 1, backend="qopt")(x), x + 1)
    assert "has no torch.utils._gone.Max" in caplog.text
    with pytest.raises(qopt.UnsupportedError, match=r"strict is set, and PyTorch .* has no"):
        torch.compile(lambda x: x + 2, backend="qopt", options={"strict": True})(x)
    with pytest.raises(qopt.UnsupportedError, match=r"has no torch.utils._gone.Max"):
        qopt.compile(torch.export.export(nn.ReLU(), (x,)))

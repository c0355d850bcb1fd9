"""qopt.Linear under each recipe, and the regions that choose one."""

import concurrent.futures
import ctypes
import functools
import threading

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import qopt
import qopt.backend
import recipe_model as model
from autocast_support import RECIPES, compiled, step
from qopt import _native, recipe
from torch_checks import assert_close


def by_role(role):
    return {
        "input": qopt.MXFP8Quantizer(),
        "weight": qopt.Float8BlockQuantizer(),
        "grad_output": qopt.Float8CurrentScalingQuantizer(model.E5M2),
    }[role.tensor_type]


def modelled(name):
    """The `quantize` for model.linear."""
    mixed = {"input": "mxfp8", "weight": "block", "grad_output": "current"}
    return lambda role, *rest: model.values(mixed[role] if name == "custom" else name, role, *rest)


ALL = RECIPES | {"custom": recipe.CustomRecipe(qfactory=by_role)}


def check(results, layer, x, gradient, quantize):
    matrices = x.flatten(0, -2), layer.weight, gradient.flatten(0, -2)
    expected, wide = model.linear(*matrices, quantize), model.linear(*matrices, modelled("none"))
    bias = 0 if layer.bias is None else layer.bias.detach()
    for i, got in enumerate(results):
        assert_close(
            got.flatten(0, -2), (expected[i] + (bias if i == 0 else 0)).to(got.dtype), f"result {i}"
        )
        assert 0.01 < (expected[i] - wide[i]).norm() / wide[i].norm() < 0.3


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    ("backend", "dtype", "sizes"),
    [
        (None, torch.float32, (75, 133, 47)),
        (None, torch.bfloat16, (64, 256, 128)),
        ("qopt", torch.float32, (64, 256, 128)),
        ("qopt", torch.bfloat16, (5, 133, 47)),
        ("inductor", torch.float32, (75, 133, 47)),
    ],
)
def test_recipes_match_the_model(name, backend, dtype, sizes):
    m, k, n = sizes
    layer = qopt.Linear(k, n, dtype=dtype)
    x, gradient = torch.randn(2, m, k, dtype=dtype), torch.randn(2, m, n, dtype=dtype)

    def function(x):
        with qopt.autocast(enabled=True, recipe=ALL[name]):
            return layer(x)

    check(step(compiled(function, backend), layer, x, gradient), layer, x, gradient, modelled(name))
    assert_close(layer.bias.grad, gradient.sum((0, 1)))


@pytest.mark.parametrize("name", RECIPES)
def test_any_number_of_rows_from_one_graph(name):
    layer = qopt.Linear(48, 32, bias=False)
    fast = torch.compile(layer, backend="qopt", fullgraph=True, dynamic=True)
    fresh = layer.state_dict()
    for rows in (33, 50, 64):
        layer.load_state_dict(fresh)
        x, gradient = torch.randn(rows, 48), torch.randn(rows, 32)
        with torch.compiler.set_stance("default" if rows == 33 else "fail_on_recompile"):
            results = step(fast, layer, x, gradient, RECIPES[name])
        check(results, layer, x, gradient, modelled(name))


@pytest.mark.parametrize("name", RECIPES)
def test_all_three_products_run_on_the_fast_kernels(name):
    layer = qopt.Linear(256, 128)

    def function(x):
        with qopt.autocast(recipe=RECIPES[name]):
            return layer(x)

    reports = []
    backend = functools.partial(qopt.backend._compile, options={"strict": True}, reports=reports)
    step(
        torch.compile(function, backend=backend), layer, torch.randn(64, 256), torch.randn(64, 128)
    )
    kernels = [kernel for report in reports for kernel in report.to_dict()["kernels"]]
    impls = [kernel["impl"] for kernel in kernels if kernel["kind"] == "matmul"]
    assert len(impls) == 3
    assert all(impl.startswith(("e4m3.", "e2m1.")) and "dequantize" not in impl for impl in impls)


@pytest.mark.parametrize("override", ["high_precision", "dequantized"])
def test_backward_overrides(override):
    layer, x, gradient = qopt.Linear(64, 32), torch.randn(8, 64), torch.randn(8, 32)
    _, dx, dw = step(
        layer, layer, x, gradient, recipe.MXFP8BlockScaling(backward_override=override)
    )
    kept = modelled("mxfp8" if override == "dequantized" else "none")
    assert_close(dx, gradient @ kept("weight", layer.weight.detach(), False))
    assert_close(dw, gradient.T @ kept("input", x, False))


def test_one_rotated_operand_is_rotated_back():
    rotating = qopt.NVFP4Quantizer(with_rht=True, with_post_rht_amax=True)
    hybrid = qopt.HybridQuantizer(qopt.IdentityQuantizer(), rotating)
    custom = recipe.CustomRecipe(
        lambda role: hybrid if role.tensor_type == "input" else qopt.IdentityQuantizer()
    )
    layer, x, gradient = qopt.Linear(24, 8), torch.randn(21, 24), torch.randn(21, 8)
    y, _, dw = step(layer, layer, x, gradient, custom)
    assert_close(y, layer(x).detach())
    assert_close(dw, gradient.T @ rotating(x).columnwise.dequantize())


def test_each_step_draws_new_random_bits():
    layer, x, gradient = qopt.Linear(32, 32), torch.randn(16, 32), torch.randn(16, 32)
    fast = compiled(layer, "qopt")
    for number in (1, 2):
        results = step(fast, layer, x, gradient, RECIPES["nvfp4"])
        check(results, layer, x, gradient, functools.partial(model.values, "nvfp4", step=number))


def test_torch_autocast_sets_the_dtype():
    layer = qopt.Linear(32, 32)
    with torch.autocast("cpu"), qopt.autocast():
        y = layer(torch.randn(4, 32))
    y.sum().backward()
    assert (y.dtype, layer.weight.grad.dtype) == (torch.bfloat16, torch.float32)


def test_convert():
    net = nn.Sequential(nn.Linear(32, 32), nn.Sequential(nn.Linear(32, 32)), nn.Linear(32, 4))
    x, weight, keys = torch.randn(3, 32), net[0].weight, list(net.state_dict())
    wide, roles = net(x), []
    qopt.convert_(net, filter_fn=lambda layer, name: layer.out_features > 4)
    assert (net[0].weight is weight, list(net.state_dict()), type(net[2])) == (
        True,
        keys,
        nn.Linear,
    )
    assert torch.equal(net(x), wide)
    with qopt.autocast(
        recipe=recipe.CustomRecipe(lambda role: roles.append(role) or by_role(role))
    ):
        assert not torch.equal(net(x), wide)
        net(x)
    kinds = "input", "weight", "grad_output"
    assert roles == [
        recipe.QuantizerRole("linear", kind, name) for name in ("0", "1.0") for kind in kinds
    ]


# ---- Regions ----


def always(quantizer):
    return recipe.CustomRecipe(lambda role: quantizer)


@pytest.mark.parametrize("backend", [None, "qopt", "inductor"])
def test_nested_custom_recipes(backend):
    quantizers = qopt.MXFP8Quantizer(), qopt.NVFP4Quantizer(), qopt.Float8BlockQuantizer()
    outer, middle, inner = map(always, quantizers)
    layer = qopt.Linear(64, 32, bias=False)
    expected = [
        modelled("mxfp8"),
        lambda _, x, columnwise: model.nvfp4(x, (16, 1) if columnwise else (1, 16)).values,
        lambda _, x, columnwise: model.values("block", "weight", x, columnwise),
        modelled("none"),
    ]
    order = [0, 1, 2, 3, 1, 0]

    def function(x):
        x = x.unbind()
        with qopt.autocast(recipe=outer):
            y = [layer(x[0])]
            with qopt.autocast(recipe=middle):
                y.append(layer(x[1]))
                with qopt.autocast(recipe=inner):
                    y.append(layer(x[2]))
                    with qopt.autocast(enabled=False):
                        y.append(layer(x[3]))
                y.append(layer(x[4]))
            y.append(layer(x[5]))
        return torch.stack(y)

    x, gradient = torch.randn(6, 32, 64), torch.randn(6, 32, 32)
    y, dx, dw = step(compiled(function, backend), layer, x, gradient)
    parts = [
        model.linear(x[i], layer.weight, gradient[i], expected[k]) for i, k in enumerate(order)
    ]
    ys, dxs, dws = map(torch.stack, zip(*parts, strict=True))
    assert_close(y, ys)
    assert_close(dx, dxs)
    assert_close(dw, dws.sum(0))


def test_a_custom_recipe_made_in_compiled_code():
    layer, x = qopt.Linear(64, 32), torch.randn(8, 64)

    def function(factory):
        with qopt.autocast(recipe=recipe.CustomRecipe(factory)):
            y = layer(x)
        with qopt.autocast(recipe=recipe.CustomRecipe(lambda role: qopt.IntQuantizer())):
            return y + layer(x)

    fast = compiled(function, "aot_eager")
    for quantizer in qopt.MXFP8Quantizer(), qopt.MXFP4Quantizer():
        factory = always(quantizer).qfactory
        assert torch.equal(fast(factory), function(factory))


def test_a_compiled_layer_follows_its_callers_region():
    layer, x = qopt.Linear(64, 32), torch.randn(8, 64)
    counter = CompileCounterWithBackend("aot_eager")
    fast = torch.compile(layer, backend=counter, fullgraph=True)
    recipes = [
        recipe.Float8CurrentScaling(),
        recipe.Float8CurrentScaling(use_power_2_scales=True),
        always(qopt.MXFP4Quantizer()),
        always(qopt.IntQuantizer()),
    ]
    seen = set()
    for each in [*recipes, None] * 2:
        with qopt.autocast(enabled=each is not None, recipe=each):
            assert torch.equal(fast(x), layer(x))
            seen.add(layer(x).sum().item())
    assert len(seen) == counter.frame_count == 5


@pytest.mark.parametrize("backend", [None, "qopt"])
def test_defaults(backend):
    layer, x = qopt.Linear(64, 32), torch.randn(8, 64)

    def function(x):
        outside = qopt.autocast_state()
        with qopt.autocast(recipe=recipe.NVFP4BlockScaling()):
            with qopt.autocast():
                default = layer(x)
            with qopt.autocast(enabled=False):
                return outside.enabled, outside.recipe, default, layer(x)

    enabled, outside, default, disabled = compiled(function, backend)(x)
    assert (enabled, outside) == (False, None)
    assert_close(disabled, layer(x))
    with qopt.autocast(recipe=recipe.Float8CurrentScaling()):
        assert_close(default, layer(x))


def native_state():
    handle = ctypes.c_void_p()
    return _native.runtime().qopt_autocast_current(ctypes.byref(handle)), handle.value


@pytest.mark.parametrize("name", ALL)
def test_the_runtime_has_the_same_recipes(name):
    with qopt.autocast(recipe=ALL[name]):
        assert native_state() == (
            1,
            _native.created(_native.runtime().qopt_recipe_get, name.encode()).value,
        )
    assert native_state() == (0, None)


def test_a_module_follows_its_callers_recipe(tmp_path):
    layer, x = qopt.Linear(64, 32).requires_grad_(False), torch.randn(2, 4, 64)
    recipes = [RECIPES[name] for name in ("current", "block", "mxfp8", "nvfp4")]
    module = qopt.compile(
        torch.export.export(layer, (x,)), follow_autocast=["current", *recipes[1:]]
    )
    module.save(tmp_path / "layer.so")
    for function in module, qopt.compile(tmp_path / "layer.so"):
        for each in (*recipes, None):
            with qopt.autocast(enabled=each is not None, recipe=each):
                assert_close(function(x), layer(x))
    with (
        pytest.raises(qopt.UnsupportedError, match="not compiled for this recipe"),
        qopt.autocast(recipe=recipe.Float8CurrentScaling(use_power_2_scales=True)),
    ):
        module(x)


@pytest.mark.filterwarnings("ignore:calibrating=True recorded nothing")
def test_failures_restore_the_state():
    layer = qopt.Linear(8, 8)
    region = qopt.autocast(enabled=False, calibrating=True)
    with region:
        before = qopt.autocast_state(), native_state()
        with pytest.raises(qopt.InvalidArgumentError, match="active already"), region:
            pass
        with (
            pytest.raises(qopt.UnsupportedError, match="4over6"),
            qopt.autocast(recipe=recipe.NVFP4BlockScaling(nvfp4_4over6="all")),
        ):
            pass
        with (
            pytest.raises(qopt.InvalidArgumentError, match="gave None for 'input'"),
            qopt.autocast(recipe=always(None)),
        ):
            layer(torch.ones(8))
        assert (qopt.autocast_state(), native_state()) == before
    with region:
        assert native_state()[0] == 2
    assert native_state() == (0, None)
    assert recipe.MXFP8BlockScaling().support() == (True, "")
    assert "only linear layers" in recipe.MXFP8BlockScaling(fp8_dpa=True).support()[1]


def test_a_graph_break_inside_a_region():
    layer, x = qopt.Linear(64, 32), torch.randn(8, 64)

    def function(x):
        with qopt.autocast(recipe=RECIPES["delayed"]):
            y = layer(x)
            torch._dynamo.graph_break()
            return y + layer(x)

    fresh = layer.state_dict()
    expected = [function(x) for _ in range(2)]
    layer.load_state_dict(fresh)
    assert all(torch.equal(torch.compile(function, backend="aot_eager")(x), y) for y in expected)
    assert (qopt.autocast_state().enabled, native_state()) == (False, (0, None))


@pytest.mark.parametrize("backend", [None, "qopt"])
def test_threads_do_not_disturb_each_other(backend):
    layer, x = qopt.Linear(64, 32), torch.randn(8, 64)
    names, barrier = ["mxfp8", "nvfp4", "none"], threading.Barrier(3)
    function = compiled(layer, backend)

    @torch.no_grad()
    def run(name, barrier=None):
        with qopt.autocast(enabled=name in RECIPES, recipe=RECIPES.get(name)):
            if barrier:
                barrier.wait(60)
            return torch.stack([function(x) for _ in range(20)])

    expected = [*map(run, names)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert all(map(torch.equal, pool.map(run, names, [barrier] * 3), expected))
    assert len({each.sum().item() for each in expected}) == 3

"""Delayed scaling: its trajectory, its state, and its reduction among processes."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import qopt
import recipe_model as model
from autocast_support import compiled, step
from qopt import recipe
from torch_checks import assert_close, assert_same_bits

ROLES = "input", "weight", "grad_output"


def batches(count):
    for _ in range(count):
        yield torch.randn(8, 32) * torch.randn(()).exp(), torch.randn(8, 16) * torch.randn(()).exp()


def modelled(length, **settings):
    return {
        role: model.Delayed(model.E5M2 if role == "grad_output" else model.E4M3, length, **settings)
        for role in ROLES
    }


def expect(states, layer, x, gradient):
    return model.linear(x, layer.weight, gradient, lambda role, x, _: states[role].cast(x))


def end_step_and_compare(states, layer):
    for role, state in states.items():
        state.update()
        assert_same_bits(layer.scaling[role].scale, state.scale.view(()), role)
        assert layer.scaling[role].amax_history.tolist() == state.history


def follow(function, layer, states, count, region=None):
    for x, gradient in batches(count):
        for got, wanted in zip(
            step(function, layer, x, gradient, region),
            expect(states, layer, x, gradient),
            strict=True,
        ):
            assert_close(got, wanted)
        end_step_and_compare(states, layer)
        layer.weight.data.mul_(1.05)


@pytest.mark.parametrize(
    ("backend", "is_inside"), [(None, True), ("qopt", True), ("qopt", False), ("inductor", True)]
)
def test_fifty_steps_from_a_first_compiled_call(backend, is_inside):
    layer, delayed = (
        qopt.Linear(32, 16, bias=False),
        recipe.DelayedScaling(amax_history_len=5, margin=1),
    )

    def with_region(x):
        with qopt.autocast(recipe=delayed):
            return layer(x)

    function, states = compiled(with_region if is_inside else layer, backend), modelled(5, margin=1)
    follow(function, layer, states, 1, None if is_inside else delayed)
    with torch.compiler.set_stance("fail_on_recompile"):
        follow(function, layer, states, 49, None if is_inside else delayed)


@pytest.mark.parametrize(
    ("settings", "algorithm"),
    [
        ({"amax_history_len": 1}, max),
        ({"amax_history_len": 2000}, max),
        ({"amax_history_len": 3, "amax_compute_algo": "most_recent"}, lambda history: history[0]),
        (
            {"amax_history_len": 3, "amax_compute_algo": lambda h: 2 * h.amax(0)},
            lambda h: 2 * max(h),
        ),
    ],
)
def test_settings(settings, algorithm):
    layer, delayed = qopt.Linear(32, 16, bias=False), recipe.DelayedScaling(**settings)
    follow(
        compiled(layer, "qopt"),
        layer,
        modelled(delayed.amax_history_len, algorithm=algorithm),
        5,
        delayed,
    )


def test_a_custom_recipe_may_ask_for_it():
    layer = qopt.Linear(32, 16, bias=False)
    custom = recipe.CustomRecipe(lambda role: recipe.DelayedScaling(amax_history_len=4))
    follow(compiled(layer, "qopt"), layer, modelled(4), 6, custom)


def test_a_function_for_the_scale():
    layer = qopt.Linear(32, 16)
    with qopt.autocast(
        recipe=recipe.DelayedScaling(
            scaling_factor_compute_algo=lambda amax, scale, largest, _: amax + scale + largest
        )
    ):
        layer(torch.full((1, 32), 3.0))
    assert layer.scaling["input"].scale == 3 + 1 + 448


def test_other_settings_start_afresh():
    layer = qopt.Linear(32, 16, bias=False)
    for margin in (0, 2):
        follow(
            layer,
            layer,
            modelled(4, margin=margin),
            2,
            recipe.DelayedScaling(amax_history_len=4, margin=margin),
        )


@pytest.mark.parametrize(
    ("backend", "is_one_graph"), [(None, False), ("qopt", True), ("qopt", False)]
)
def test_two_calls_in_a_region_are_one_step(backend, is_one_graph):
    layer, states = qopt.Linear(32, 16, bias=False), modelled(3)
    once = layer if is_one_graph else compiled(layer, backend)

    def twice(x):
        return torch.stack([once(half) for half in x.unbind()])

    function = compiled(twice, backend) if is_one_graph else twice
    for _ in range(4):
        x, gradient = map(torch.stack, zip(*batches(2), strict=True))
        _, dx, _ = step(function, layer, x, gradient, recipe.DelayedScaling(amax_history_len=3))
        assert_close(
            dx, torch.stack([expect(states, layer, x[i], gradient[i])[1] for i in range(2)])
        )
        end_step_and_compare(states, layer)


def test_when_scales_move():
    layer, delayed, x = (
        qopt.Linear(32, 16),
        recipe.DelayedScaling(amax_history_len=2),
        torch.full((1, 32), 2.0),
    )
    state = layer.scaling["input"]
    with qopt.autocast(enabled=False, calibrating=True, recipe=delayed):
        assert torch.equal(
            layer(4 * x), torch.nn.functional.linear(4 * x, layer.weight, layer.bias)
        )
    with torch.inference_mode(), qopt.autocast(recipe=delayed):
        layer(x)
    assert (state.scale, state.amax_history.tolist()) == (1, [8, 0])

    with qopt.autocast(enabled=False), qopt.autocast(recipe=delayed):
        with qopt.autocast(recipe=delayed):
            layer(x)
        assert state.scale == 1
    assert state.scale == 448 / 8

    scales = []
    for value in (torch.inf, 1, 1):
        with qopt.autocast(recipe=delayed):
            layer(x * value)
        scales.append(state.scale.item())
    assert scales == [448 / 8, 448 / 8, 448 / 2]


def test_state_survives(tmp_path):
    layer, delayed, states = (
        qopt.Linear(32, 16, bias=False),
        recipe.DelayedScaling(amax_history_len=4),
        modelled(4),
    )
    follow(layer, layer, states, 6, delayed)
    torch.save(layer.state_dict(), tmp_path / "state.pt")
    loaded = qopt.Linear(32, 16, bias=False)
    loaded.load_state_dict(torch.load(tmp_path / "state.pt"))
    for other in loaded, copy.deepcopy(layer).bfloat16().float():
        follow(compiled(other, "qopt"), other, copy.deepcopy(states), 3, delayed)

    loaded.load_state_dict(torch.nn.Linear(32, 16, bias=False).state_dict())
    follow(loaded, loaded, modelled(4), 1, delayed)


def run_rank(rank, folder):
    distributed = torch.distributed
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    x, gradient = torch.full((8, 32), 2.0 + rank), torch.full((8, 16), 7.0 - 3 * rank)
    scales = []
    for backend, reduce_amax in (None, True), ("qopt", True), (None, False):
        layer, delayed = qopt.Linear(32, 16), recipe.DelayedScaling(reduce_amax=reduce_amax)
        function = torch.compile(layer, backend=backend, fullgraph=True) if backend else layer
        step(function, layer, x, gradient, delayed, amax_reduction_group=distributed.group.WORLD)
        scales.append([layer.scaling[role].scale.item() for role in ("input", "grad_output")])
    quantizer = qopt.NVFP4Quantizer(with_amax_reduction=True)
    torch.save(
        (scales, quantizer(x, amax_reduction_group=distributed.group.WORLD).amax),
        f"{folder}/{rank}.pt",
    )
    distributed.destroy_process_group()


def test_two_ranks_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, Path(__file__), str(i), tmp_path]) for i in range(2)]
    try:
        assert [rank.wait(180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{i}.pt") for i in range(2))
    shared = [(torch.tensor(448.0) / 3).item(), 57344 / 7]
    assert first[0][:2] == second[0][:2] == [shared, shared]
    assert (first[0][2], second[0][2]) == ([224, shared[1]], [shared[0], 57344 / 4])
    assert first[1] == second[1] == 3


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])

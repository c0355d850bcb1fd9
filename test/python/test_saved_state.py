"""A training layer's scales and step count outlive partial loads and distributed checkpoints."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as states

import qopt
from autocast_support import tiny_llama
from qopt import recipe
from torch_checks import compare_all

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def network():
    return qopt.convert_(nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)))


def trained(length=4):
    model = network()
    for each in recipe.NVFP4BlockScaling(), recipe.DelayedScaling(amax_history_len=length):
        with qopt.autocast(recipe=each):
            y = model(torch.randn(16, 32))
        y.sum().backward()
    return model


def assert_same_state(actual, expected):
    assert list(actual.state_dict()) == list(expected.state_dict())
    compare_all(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("length", [4, 1024, 2000])
@pytest.mark.parametrize("route", ["in place", "load_state_dict", "set_model_state_dict", "used"])
def test_distributed_checkpoints(route, length, tmp_path):
    saved, model = trained(length), trained(7) if route == "used" else network()
    assert len(saved.state_dict()) == 2 * 6
    dcp.save(saved.state_dict(), checkpoint_id=tmp_path)
    if route == "set_model_state_dict":
        wrapped = torch.compile(model)
        dcp.load(state := states.get_model_state_dict(wrapped), checkpoint_id=tmp_path)
        states.set_model_state_dict(wrapped, state)
    else:
        dcp.load(state := model.state_dict(), checkpoint_id=tmp_path)
        if route != "in place":
            model.load_state_dict(state)
    assert_same_state(model, saved)


def test_a_distributed_checkpoint_without_state_starts_it_afresh(tmp_path):
    wide, model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), trained()
    dcp.save({"model": wide}, checkpoint_id=tmp_path)
    dcp.load({"model": model}, checkpoint_id=tmp_path)
    assert_same_state(model, wide)


def test_loading_into_copies_warns(tmp_path):
    dcp.save(trained().state_dict(), checkpoint_id=tmp_path)
    with pytest.warns(UserWarning, match="that state is not loaded"):
        dcp.load(copy.deepcopy(network().state_dict()), checkpoint_id=tmp_path)


def test_a_partial_load_changes_only_what_it_names():
    saved, model = trained(), network()
    for key, value in reversed(saved.state_dict().items()):
        model.load_state_dict({key: value}, strict=False)
    assert_same_state(model, saved)
    part = saved.state_dict()
    for key in [key for key in part if key.startswith("0.")]:
        del part[key]
    model.load_state_dict(part, strict=False)
    assert_same_state(model, saved)


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_the_files_that_trainer_resumes_from(shard_size, tmp_path):
    from safetensors.torch import load_file

    saved, model = (qopt.convert_(tiny_llama()) for _ in range(2))
    ids = torch.randint(64, (2, 8))
    with qopt.autocast(recipe=recipe.DelayedScaling()):
        loss = saved(ids, labels=ids).loss
    loss.backward()
    saved.save_pretrained(tmp_path, max_shard_size=shard_size)
    for file in sorted(tmp_path.glob("*.safetensors"), reverse=True):
        assert not model.load_state_dict(load_file(file), strict=False).unexpected_keys
    assert_same_state(model, saved)

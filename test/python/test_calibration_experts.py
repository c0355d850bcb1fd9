"""Calibration, budgets and effects for mixtures of experts, against plain PyTorch."""

import copy

import pytest
import torch

import qopt
from experts_support import ARCHITECTURES, copy_values, mixture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def only_experts(_, name):
    return name.endswith("experts") and "shared" not in name


def divergence(wide, model, tokens):
    theirs, ours = (each(tokens).logits.log_softmax(-1) for each in (wide, model))
    return (theirs.exp() * (theirs - ours)).sum(-1).mean().item()


@pytest.mark.filterwarnings("ignore:qopt")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_calibrated_experts_do_less_harm_on_other_text(architecture):
    wide, tokens = mixture(architecture), torch.randint(16, (20, 64))
    harms = []
    for batches in (None, [tokens[4:]]):
        model = qopt.quantize_(copy.deepcopy(wide), "mxfp4", only_experts, calibration=batches)
        harms.append(divergence(wide, copy_values(model, copy.deepcopy(wide)), tokens[:4]))
    assert 0 < harms[1] < 0.6 * harms[0]


def test_an_expert_that_is_never_chosen_is_rounded_plainly_and_counted():
    wide = mixture("gpt_oss")
    wide.model.layers[0].mlp.router.bias[2] = -100
    with pytest.warns(UserWarning, match="2 with too few inputs"):
        model = qopt.quantize_(
            copy.deepcopy(wide), "da8w4", calibration=[torch.randint(96, (8, 64))]
        )
    assert model.qopt_calibration["not_calibrated"] == {
        f"model.layers.0.mlp.experts.{name}[2]": "too few inputs"
        for name in ("gate_up_proj", "down_proj")
    }
    ours, plain = (
        each.model.layers[0].mlp.experts.down_proj.weight_data
        for each in (model, qopt.quantize_(wide, "da8w4"))
    )
    assert list(map(torch.equal, ours, plain)) == [False, False, True, False]


def test_a_budget_reaches_experts():
    model = mixture("mixtral")
    model.model.layers[0].mlp.experts.down_proj *= 30
    qopt.quantize_(model, "da8w4", calibration=[torch.randint(96, (8, 64))], bits_per_weight=7.5)
    assert any("experts" in name for name in model.qopt_calibration["widened"])
    codes = [it for key, it in model.state_dict().items() if "weight_" in key]
    weights = sum(it.numel() * (1 + (it.dtype == torch.uint8)) for it in codes[::2])
    assert model.qopt_calibration["bits_per_weight"] == 8 * sum(it.nbytes for it in codes) / weights


@pytest.mark.filterwarnings("ignore:qopt")
@pytest.mark.parametrize("architecture", ["mixtral", "gpt_oss"])
def test_the_effects_of_experts_add_up_to_their_divergence(architecture):
    wide, tokens = mixture(architecture), torch.randint(96, (4, 64))
    model = qopt.quantize_(copy.deepcopy(wide), "da8w4", only_experts)
    report = qopt.error_report(model, tokens, original=wide).to_dict()
    assert "not_ranked_by_effect" not in report
    assert [each["role"] for each in report["tensors"]] == ["weight", "weight", "input", "input"]
    total = sum(each["effect"] for each in report["tensors"])
    assert total == pytest.approx(divergence(wide, model, tokens), rel=0.3)

"""Searched scales, calibration, budgets and effects, against plain PyTorch."""

import copy
import math

import pytest
import torch
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import qopt
from bench import plain
from checkpoint_support import tiny
from qopt._torch.calibration.wide_products import in_float32

FORMATS = "da8w4", "mxfp4", "nvfp4"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def correlated(rows, columns):
    generator = torch.Generator().manual_seed(1)
    mixing = torch.randn(columns, columns, generator=generator)
    return torch.randn(rows, columns) * torch.logspace(0, -2, columns) @ mixing


def decoded(wide, name, **keywords):
    layer = qopt.quantize_(nn.Sequential(copy.deepcopy(wide)), name, **keywords)[0]
    return plain.decode(layer, name, wide.in_features)


def q4_0(weight):
    groups = weight.view(-1, 32)
    scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    return ((groups / scales).round().clamp(-8, 7) * scales.half()).view(weight.shape)


def test_searched_scales_beat_q4_0_and_the_class_keeps_its_rule():
    wide = nn.Linear(256, 64)
    weight = wide.weight.normal_()
    assert (decoded(wide, "da8w4") - weight).norm() < 0.98 * (q4_0(weight) - weight).norm()
    by_class = qopt.quantize_(nn.Sequential(copy.deepcopy(wide)), qopt.IntQuantizer(4, 32))[0]
    expected = (weight.view(64, 8, 32).abs().amax(-1) / 7.5).bfloat16()
    assert torch.equal(by_class.weight_scales, expected)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
def test_any_size_of_weight_and_a_ragged_row(name, size):
    wide = nn.Linear(45, 3)
    wide.weight.normal_().mul_(size)[1] = 0
    for keywords in ({}, {"calibration": [torch.randn(200, 45)]}):
        error = decoded(wide, name, **keywords).double() - wide.weight
        assert error.norm() <= 0.2 * wide.weight.double().norm()


def test_a_nan_weight_stays_visible():
    wide = nn.Linear(64, 4)
    wide.weight[2, 5] = math.nan
    assert decoded(wide, "da8w4").isnan().any(1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("name", FORMATS)
def test_calibration_halves_the_error_on_other_inputs(name):
    wide, unseen = nn.Linear(320, 48), correlated(512, 320)
    weights = decoded(wide, name), decoded(wide, name, calibration=[correlated(4096, 320)])
    before, after = ((unseen @ (each - wide.weight).T).norm() for each in weights)
    assert after < 0.5 * before


def test_feedback_is_the_textbook_recurrence():
    from qopt._torch.calibration import rounding, statistics

    weight, x, moments = torch.randn(8, 160), correlated(1024, 160), statistics.Moments()
    moments.add(x)
    feedback = moments.feedback()
    ours = rounding.searched(weight, qopt.IntQuantizer(4, 32).to_text(), feedback)
    order, steps = feedback.order, ours.scales.double().repeat_interleave(32, 1)
    hessian = (x.T @ x).double()
    hessian += feedback.damping * hessian.diagonal().mean() * torch.eye(160)
    inverse, left = hessian[order][:, order].inverse(), weight[:, order].double()
    for i, step in enumerate(steps[:, order].T):
        rounded = (left[:, i] / step).round().clamp(-8, 7) * step
        left -= torch.outer(left[:, i] - rounded, inverse[i] / inverse[i, i])
        inverse = inverse - torch.outer(inverse[:, i], inverse[i]) / inverse[i, i]
    assert ((ours.dequantize()[:, order] - left).abs() > 1e-4).float().mean() < 0.01


class Gated(nn.Module):
    """Its blocks are no chain, and one layer is never called."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))

    def forward(self, x):
        return self.blocks[0](x) + self.blocks[1](x * 0) + self.blocks[2](x[:3]).sum()


def test_layers_without_statistics_are_rounded_plainly_and_counted():
    wide = Gated()
    with pytest.warns(UserWarning, match="2 with too few inputs"):
        model = qopt.quantize_(copy.deepcopy(wide), "da8w4", calibration=[correlated(64, 32)])
    assert model.qopt_calibration["not_calibrated"] == {
        "blocks.1": "singular statistics",
        "blocks.2": "too few inputs",
        "blocks.3": "too few inputs",
    }
    pairs = zip(model.blocks, qopt.quantize_(wide, "da8w4").blocks, strict=True)
    assert [torch.equal(a.weight_data, b.weight_data) for a, b in pairs] == [False, *[True] * 3]
    assert model.training


def llama(**settings):
    return tiny("llama", torch.float32, num_hidden_layers=3, **settings)


def divergence(wide, model, tokens):
    theirs, ours = (each(tokens).logits.log_softmax(-1) for each in (wide, model))
    return (theirs.exp() * (theirs - ours)).sum(-1).mean().item()


def codes(model):
    return [it for name, it in model.state_dict().items() if name.endswith("weight_data")]


def test_a_decoder_goes_block_by_block_and_ignores_padding():
    tokens, calls, models = torch.randint(96, (4, 64)), [], []
    mask = (torch.arange(64) < 48).long().expand(4, 64)
    for padding in (0, 1):
        models.append(llama())
        models[-1].model.layers[0].mlp.register_forward_hook(lambda *_: calls.append(1))
        batch = {"input_ids": tokens.where(mask == 1, padding), "attention_mask": mask}
        qopt.quantize_(models[-1], "da8w4", lambda *_: True, calibration=[batch])
    assert all(map(torch.equal, *map(codes, models)))
    assert len(calls) <= 2 * 4


def test_a_calibrated_checkpoint_is_an_ordinary_one(tmp_path):
    wide, tokens = llama(tie_word_embeddings=True), torch.randint(96, (9, 128))
    wide.save_pretrained(tmp_path / "wide")
    rows = tokens[1:].tolist()
    model = qopt.from_pretrained(tmp_path / "wide", quantize="da8w4", calibration=iter(rows))
    model.save_pretrained(tmp_path / "narrow")
    opened = qopt.from_pretrained(tmp_path / "narrow", strict=True)
    assert "i4.dot-" in str(qopt.explain(opened, tokens[:1]))
    uncalibrated = qopt.from_pretrained(tmp_path / "wide", quantize="da8w4").forward.eager
    assert divergence(wide, opened, tokens[:1]) < divergence(wide, uncalibrated, tokens[:1])


class Unequal(nn.Module):
    """Four equal layers, which the output weighs differently."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(4))

    def forward(self, x):
        return sum(gain * layer(x) for gain, layer in zip((1, 30, 3, 10), self.layers, strict=True))


@pytest.mark.parametrize(("name", "wider"), [("da8w4", "int8"), ("nvfp4", "fp8")])
def test_a_budget_goes_to_the_layers_that_matter(name, wider, caplog):
    with caplog.at_level("INFO", "qopt"):
        model = qopt.quantize_(
            Unequal(), name, calibration=[torch.randn(256, 64)], bits_per_weight=7
        )
    assert model.qopt_calibration["widened"] == {"layers.1": wider, "layers.3": wider}
    assert f"In {wider}, most harmful first: layers.1, layers.3" in caplog.text
    stored = sum(it.nbytes for key, it in model.state_dict().items() if "weight_" in key)
    assert model.qopt_calibration["bits_per_weight"] == 8 * stored / (4 * 64 * 64) <= 7


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("fp8", {"calibration": [torch.ones(1, 64)]}, "calibration is for weights in da8w4"),
        ("da8w4", {"calibration": []}, "calibration is empty"),
        ("da8w4", {"calibration": ["some text"]}, "batch 0: it is text"),
        ("da8w4", {"calibration": {"x": torch.ones(1, 64)}}, "not a dict"),
        ("da8w4", {"calibration": [torch.ones(1, 64), torch.ones(1, 5)]}, "calibration batch 1"),
        ("da8w4", {"bits_per_weight": 5}, "needs calibration"),
        ("da8w4", {"calibration": [torch.ones(1, 64)], "bits_per_weight": 4}, "takes 4.5"),
    ],
)
def test_a_refusal_leaves_the_model_wide(name, keywords, message):
    model = Unequal()
    with pytest.raises(qopt.InvalidArgumentError, match=message):
        qopt.quantize_(model, name, **keywords)
    assert {type(layer) for layer in model.layers} == {nn.Linear}
    assert not any(layer._forward_pre_hooks for layer in model.modules())


def test_the_report_ranks_by_the_noise_that_reaches_the_output():
    wide, x = Unequal(), torch.randn(256, 64)
    model = qopt.quantize_(copy.deepcopy(wide), "nvfp4")
    report = qopt.error_report(model, x, original=wide)
    tensors = report.to_dict()["tensors"]
    assert [each["layer"] for each in tensors] == [f"layers.{i}" for i in (1, 3, 2, 0)]
    for each in tensors:
        alone = qopt.quantize_(copy.deepcopy(wide), "nvfp4", lambda _, n, e=each: n == e["layer"])
        measured = (alone(x) - wide(x)).square().sum() / wide(x).square().sum()
        assert each["effect"] == pytest.approx(measured.item(), rel=0.5)
    assert "output noise" in str(report)
    assert "Effect: output noise" in report.to_html()
    exported = qopt.error_report(torch.export.export(model, (x,)), x, original=wide)
    assert "not by effect on the output: that needs gradients" in str(exported)


def test_a_decoders_effects_add_up_to_its_divergence():
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=2, n_head=2)
    config.tie_word_embeddings = False
    wide, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(96, (4, 64))
    model = qopt.quantize_(copy.deepcopy(wide), "da8w4")
    report = qopt.error_report(model, input_ids=tokens, original=wide).to_dict()
    assert report["effect_unit"] == "kl"
    assert "not_ranked_by_effect" not in report
    total = sum(each["effect"] for each in report["tensors"])
    assert total == pytest.approx(divergence(wide, model, tokens), rel=0.3)


@torch.enable_grad()
def test_slow_products_run_in_f32():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            if op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
                seen.append(arguments[0].dtype)
            return op(*arguments, **keywords or {})

    seen, layer, x = [], nn.Linear(64, 8).half(), torch.randn(4, 64).half().requires_grad_()
    with Recorder(), in_float32():
        y = layer(x)
        y.sum().backward()
    assert seen == [torch.float32] * 3 and x.grad.dtype == torch.float16
    torch.testing.assert_close(y, layer(x))

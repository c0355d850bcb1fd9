"""The error report, against figures worked out in PyTorch."""

import copy
import html.parser
import json

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators.
from torch import nn

import qopt
from tool_support import tool

ops = torch.ops.quantized_decomposed


class Static(nn.Linear):
    scale, is_quantized = 0.02, True

    def quantized(self, x):
        arguments = (self.scale, 3, -128, 127, torch.int8)
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *arguments), *arguments)

    def forward(self, x):
        return super().forward(self.quantized(x) if self.is_quantized else x)


def snr(signal, noisy):
    return (20 * torch.log10(signal.norm() / (signal - noisy).norm())).item()


def mlp(linear=nn.Linear):
    model = nn.Sequential()
    for name in ("first", "second", "third"):
        model.add_module(name, linear(128, 128))
        model.add_module(f"{name}_act", nn.Tanh())
    return model.requires_grad_(False), torch.randn(16, 128)


def test_figures():
    model, x = mlp(Static)
    report = qopt.error_report(model, x).to_dict()
    tensors = {tensor["layer"]: tensor for tensor in report["tensors"]}
    actual = ideal = x
    for name in ("first", "second", "third"):
        layer, found = model.get_submodule(name), tensors.pop(name)
        rounded, codes = layer.quantized(actual), (actual / layer.scale).round() + 3
        assert (found["role"], found["format"], found["elements"]) == ("input", "i8", x.numel())
        assert found["local_snr"] == pytest.approx(snr(actual, rounded), abs=0.02)
        assert found["accumulated_snr"] == pytest.approx(snr(ideal, rounded), abs=0.02)
        clipped = ((codes > 127) | (codes < -128)).float().mean().item()
        assert found["clipped"] == pytest.approx(clipped, abs=1e-3)
        assert found["flushed"] == pytest.approx((rounded == 0).float().mean().item(), abs=1e-3)
        actual, ideal = layer(actual).tanh(), nn.Linear.forward(layer, ideal).tanh()
    assert not tensors
    assert report["outputs"][0]["accumulated_snr"] == pytest.approx(snr(ideal, actual), abs=0.02)
    assert all(kernel["seconds"] > 0 for kernel in report["kernels"])


@pytest.mark.parametrize(("factor", "symptom"), [(0.05, "clipped"), (30, "flushed")])
def test_spoiled_activation_scale_ranks_first(factor, symptom):
    model, x = mlp(Static)
    model.second.scale *= factor
    report = qopt.error_report(model, x)
    worst = report.to_dict()["tensors"][0]
    assert worst["layer"] == "second"
    assert worst[symptom] > 0.3
    assert str(report).splitlines()[2].endswith("second")


@pytest.mark.parametrize("name", ["fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"])
def test_spoiled_weight_scale_ranks_first(name):
    original, x = mlp()
    model = qopt.quantize_(copy.deepcopy(original), name)
    scales = model.second.weight_scales
    scales.view(torch.uint8).sub_(8) if scales.element_size() == 1 else scales.mul_(2)
    report = qopt.error_report(model, x, original=original).to_dict()
    weights = [tensor for tensor in report["tensors"] if tensor["role"] == "weight"]
    assert report["tensors"][0] == weights[0]
    assert [weights[0]["layer"], len(weights)] == ["second", 3]
    for found in weights:
        pair = (each.get_submodule(found["layer"]).weight for each in (original, model))
        assert found["local_snr"] == pytest.approx(snr(*pair), abs=0.05)
    output = report["outputs"][0]["accumulated_snr"]
    assert output == pytest.approx(snr(original(x), model(x)), abs=0.1)


def test_weights_whose_scales_follow_the_product():
    from torchao import quantization

    original, x = mlp()
    model = copy.deepcopy(original)
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    tensors = qopt.error_report(model, x, original=original).to_dict()["tensors"]
    assert len(tensors) == 3
    for found in tensors:
        wide, narrow = (each.get_submodule(found["layer"]).weight for each in (original, model))
        assert found["local_snr"] == pytest.approx(snr(wide, narrow.dequantize()), abs=0.05)


def test_pt2e_tensors_take_the_names_of_their_layers():
    from torchao.quantization.pt2e import quantize_pt2e as flow
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    original = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3)).eval()
    x = torch.randn(1, 3, 12, 12)
    recipe = x86.X86InductorQuantizer()
    recipe.set_global(x86.get_default_x86_inductor_quantization_config())
    # In PyTorch 2.11, only a strict export records what the recipe looks for.
    program = torch.export.export(original, (x,), strict=torch.__version__ < "2.12")
    observed = flow.prepare_pt2e(program.module(), recipe)
    observed(x)
    tensors = qopt.error_report(flow.convert_pt2e(observed), x, original=original).to_dict()[
        "tensors"
    ]
    names = sorted((tensor["layer"], tensor["role"]) for tensor in tensors)
    assert names == [("0", "input"), ("0", "weight"), ("2", "input"), ("2", "weight")]
    assert all(tensor["local_snr"] > 30 for tensor in tensors)


def test_nan_ranks_first_and_a_float_model_has_nothing_to_rank():
    model, x = mlp(Static)
    model.second.bias[0] = torch.nan
    assert str(qopt.error_report(model, x)).splitlines()[2].split()[::6] == ["lost", "third"]
    assert qopt.error_report(*mlp()).to_dict()["tensors"] == []


def test_wrong_arguments():
    model, x = mlp(Static)
    with pytest.raises(qopt.InvalidArgumentError, match="128"):
        qopt.error_report(torch.export.export(model, (x,)), x[:, :5])
    with pytest.raises(qopt.InvalidArgumentError, match="original"):
        qopt.error_report(model, x, original={})
    assert "--errors needs a model" in tool("run", "model.so", "--errors", status=2)


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), set()
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.add(data)


def test_names_in_the_page_stay_text():
    name = "<img src=x onerror='y'>&amp\"<script>"
    model = nn.Sequential()
    model.add_module(name, Static(8, 8))
    page = Page(qopt.error_report(model, torch.randn(2, 8)).to_html())
    assert name in page.texts
    assert "svg" in page.tags
    assert not page.tags & {"img", "script", "link"}
    assert not page.attributes & {"src", "href", "onerror"}


def test_from_the_command_line(tmp_path):
    model, x = mlp(Static)
    model.third.scale *= 0.05
    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(model, (x,)), path)
    table = tool("run", path, "--errors", f"--report={tmp_path}/report.json")
    assert table.splitlines()[2].endswith("third")
    assert json.loads((tmp_path / "report.json").read_text())["tensors"][0]["layer"] == "third"
    tool("run", path, "--errors", f"--report={tmp_path}/report.html")
    assert "third" in Page((tmp_path / "report.html").read_text()).texts

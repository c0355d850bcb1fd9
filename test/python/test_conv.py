"""Convolution, pooling and batch norm against eager, and whole ResNets."""

import os

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators.
from torch import nn
from torch.nn import functional as F

import qopt
from tool_support import BUILD, skip_unless_cpu_has, tool
from torch_checks import ROUTES, assert_close, assert_same_bits, check, export
from torch_models import E4M3, dq8, q8

ops = torch.ops.quantized_decomposed

# Input shape, filters, size, and other arguments.
CONVS = {
    "stem": ((2, 3, 23, 19), 8, 7, {"stride": 2, "padding": 3}),
    "pointwise": ((1, 16, 7, 7), 80, 1, {}),
    "strided pointwise": ((2, 8, 7, 6), 16, 1, {"stride": 2}),
    "padded pointwise": ((1, 6, 5, 6), 4, 1, {"stride": 3, "padding": 2}),
    "many chunks": ((1, 132, 6, 5), 70, 3, {"padding": 1}),
    "tiles": ((2, 66, 15, 20), 70, 3, {"padding": 1}),
    "uneven": (
        (1, 5, 40, 41),
        7,
        (2, 3),
        {"stride": (1, 2), "dilation": (3, 2), "padding": (0, 4)},
    ),
    "one pixel": ((1, 8, 3, 3), 5, 3, {}),
    "1-d": ((2, 10, 31), 12, 5, {"stride": 2, "padding": 2, "dilation": 2}),
    "groups": ((1, 12, 6, 6), 18, 3, {"groups": 3, "padding": 1}),
    "depthwise": ((2, 16, 9, 9), 32, 3, {"groups": 16, "padding": 1, "stride": 2}),
}


def make_conv(name):
    shape, filters, size, arguments = CONVS[name]
    kind = nn.Conv1d if len(shape) == 3 else nn.Conv2d
    return kind(shape[1], filters, size, **arguments).requires_grad_(False), torch.randn(shape)


def fake_int8(x, scale=2.0**-5, zero=100, dtype=torch.uint8):
    arguments = (scale, zero, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *arguments), *arguments)


class Quantized(nn.Module):
    """Scales are powers of two, so that small integer sums are exact in eager too."""

    def __init__(self, conv, form):
        super().__init__()
        self.conv, self.form = conv, form
        filters = conv.out_channels
        self.scales = nn.Buffer(2.0 ** torch.randint(-9, -6, (filters,)))
        self.zeros = nn.Buffer(torch.randint(-5, 5, (filters,)) * (form == "asymmetric"))
        codes = torch.randint(-127, 128, conv.weight.shape, dtype=torch.int8)
        self.codes = nn.Buffer(codes.to(E4M3) if form == "fp8" else codes)

    def forward(self, x):
        if self.form == "fp8":
            x, weight = dq8(q8(x, 0.01), 0.01), dq8(self.codes, 0.003)
        else:
            x = fake_int8(x, zero=-9, dtype=torch.int8) if self.form == "i8" else fake_int8(x)
            arguments = (self.scales, self.zeros, 0, -128, 127, torch.int8)
            weight = ops.dequantize_per_channel(self.codes, *arguments)
        return self.conv._conv_forward(x, weight, None)


def launches(module, kind):
    return [kernel for kernel in module.report.to_dict()["kernels"] if kernel["kind"] == kind]


@pytest.mark.parametrize("name", CONVS)
def test_dense(name, options):
    conv, x = make_conv(name)
    check(conv, [x], "exported", options, assert_close)


@pytest.mark.parametrize("form", ["u8", "i8", "asymmetric", "fp8"])
@pytest.mark.parametrize("name", CONVS)
def test_quantized(name, form):
    conv, x = make_conv(name)
    model = Quantized(conv, form)
    module = qopt.compile(export(model, [x]))
    (assert_close if form == "fp8" else assert_same_bits)(module(x) + 0.0, model(x) + 0.0)
    convs = launches(module, "conv")
    assert len(convs) == (0 if name == "depthwise" else conv.groups)
    for kernel in convs:
        assert kernel["impl"].startswith("e4m3." if form == "fp8" else "i8.dot-i")
        has_tiles = form in ("u8", "i8") and name in ("many chunks", "tiles")
        regimes = ".direct|winograd" if has_tiles else ".direct"
        assert kernel["impl"].endswith(regimes) or form == "asymmetric"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_routes_and_formats(route, dtype, options):
    conv = nn.Conv2d(4, 6, (4, 3), padding="same" if route == "exported" else 1, dtype=dtype)
    x = torch.randn(2, 4, 9, 8, dtype=dtype).contiguous(memory_format=torch.channels_last)
    check(conv, [x], route, options, assert_close)


def test_weights_as_arguments_and_no_batch(options):
    inputs = [torch.randn(5, 8, 8), torch.randn(3, 5, 2, 2), torch.randn(3)]
    check(F.conv2d, inputs, "exported", options, assert_close)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="its export holds for few sizes of image")
def test_dynamic_batch_and_image():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1))
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    module = qopt.compile(export(model, [torch.randn(2, 3, 32, 40)], dynamic_shapes=[dynamic]))
    for shape in ((3, 3, 17, 30), (2, 3, 50, 21)):
        x = torch.randn(shape)
        assert_close(module(x), model(x).detach())


def test_nan_stays_in_its_windows():
    conv, x = make_conv("stem")
    model = Quantized(conv, "fp8")
    model.codes[3, 1, 3, 3] = x[0, 0, 0, 0] = torch.nan
    assert_close(qopt.compile(export(model, [x]))(x), model(x))


# The layer, and the shape of its input.
GENERAL_CONVS = {
    "upsampling": (lambda: nn.ConvTranspose1d(24, 20, 16, stride=8, padding=4), (2, 24, 9)),
    "uneven": (
        lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (2, 0), (1, 2), 2, dilation=(2, 1)),
        (2, 4, 5, 6),
    ),
    "volume": (
        lambda: nn.Conv3d(4, 18, (3, 2, 3), (2, 1, 1), (1, 0, 2), (1, 2, 1), 2),
        (2, 4, 6, 5, 4),
    ),
    "transposed volume": (lambda: nn.ConvTranspose3d(3, 5, 3, 2, 1, 1), (2, 3, 3, 4, 2)),
}


@pytest.mark.parametrize("name", GENERAL_CONVS)
@pytest.mark.parametrize("through", ["onednn", "conv"])
def test_transposed_and_three_dimensional(name, through):
    if through == "onednn" and not (BUILD / "lib/libqopt_onednn.so").exists():
        pytest.skip("this build has no oneDNN")
    make, shape = GENERAL_CONVS[name]
    model, x = nn.Sequential(nn.Tanh(), make(), nn.ReLU()).eval(), torch.randn(shape)
    program = torch.export.export(model, (x,), dynamic_shapes=[{2: torch.export.Dim.AUTO}])
    if name == "uneven":
        program = program.run_decompositions()
    module = qopt.compile(program, disable=["use-onednn"] * (through == "conv"))
    for each in (x, torch.cat([x, -x], 2)):
        torch.testing.assert_close(module(each), model(each), rtol=1e-5, atol=1e-5)
    impls = [k["impl"] for k in module.report.to_dict()["kernels"] if k["kind"] == "conv"]
    assert impls and all(impl.endswith(".onednn") == (through == "onednn") for impl in impls)


def test_pooling_indices_are_left_to_pytorch():
    pool, x = nn.MaxPool2d(2, return_indices=True), torch.randn(1, 2, 4, 4)
    with pytest.raises(qopt.Error, match="only its first result"):
        qopt.compile(export(pool, [x]))
    assert_same_bits(torch.compile(pool, backend="qopt")(x)[1], pool(x)[1])


def maxima(x):
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 2, ceil_mode=True),
        F.max_pool2d(x, (3, 2), (3, 1), 1, (1, 2), ceil_mode=True),
        F.max_pool2d(x, 4),
        F.max_pool1d(x[0], 3, 2, 1),
        F.adaptive_max_pool2d(x, (4, 5)),
    )


def averages(x):
    return (
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool2d(x, 5, 1, 2, divisor_override=3),
        F.avg_pool1d(x[0], 4),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (4, 5)),
        F.adaptive_avg_pool1d(x[0], 3),
    )


@pytest.mark.parametrize("route", ROUTES)
def test_pooling(route, options):
    x = torch.randn(2, 5, 11, 10)
    check(averages, [x], route, options, assert_close)
    x[0, 0, 3, 3] = torch.nan
    check(maxima, [x], route, options)


@pytest.mark.parametrize("scale", [0.03, -0.03])
def test_max_pool_runs_on_codes_if_the_scale_is_positive(scale):
    def pool(codes):
        return F.max_pool2d(dq8(codes, scale), 3, 2, 1)

    codes = torch.randn(1, 16, 9, 9).to(E4M3)
    module = qopt.compile(export(pool, [codes]))
    assert_same_bits(module(codes), pool(codes))
    notes = [r for r in module.report.to_dict()["rewrites"] if r["name"] == "pool-on-codes"]
    assert [note["applied"] for note in notes] == [scale > 0]


@pytest.mark.parametrize("route", ROUTES)
def test_batch_norm(route, options):
    norm = nn.BatchNorm2d(6).eval()
    for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
        tensor.uniform_(0.5, 2)
    check(norm, [torch.randn(2, 6, 5, 5)], route, options, assert_close)


# ---- Whole networks ----


def resnet(form):
    from torchao.quantization.pt2e import quantize_pt2e as flow
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1], num_labels=10)
    config.return_dict = False
    model, x = ResNetForImageClassification(config).eval(), torch.randn(2, 3, 32, 32)
    if form == "int8":
        recipe = x86.X86InductorQuantizer()
        recipe.set_global(x86.get_default_x86_inductor_quantization_config())
        observed = flow.prepare_pt2e(torch.export.export(model, (x,)).module(), recipe)
        observed(x)
        return flow.convert_pt2e(observed), x
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d):
            model.set_submodule(name, Quantized(layer, "fp8"))
    return model, x


@pytest.mark.parametrize("form", ["int8", "fp8"])
@torch.no_grad()
def test_resnet(form):
    model, x = resnet(form)
    (actual,) = torch.compile(model, backend="qopt", options={"strict": True})(x)
    (expected,) = model(x)
    assert (actual - expected).norm() < 0.02 * expected.norm()

    program = export(model, [x])
    module = qopt.compile(program)
    assert len(launches(module, "conv")) == 12
    # Outside the epilogues: the input's quantize, and pooling at both ends.
    assert len(launches(module, "fused") + launches(module, "copy")) <= 6


@pytest.fixture(scope="module", params=["int8", "fp8"])
def saved_resnet(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("resnet") / "resnet.pt2"
    with torch.no_grad():
        torch.manual_seed(0)
        model, x = resnet(request.param)
        torch.export.save(export(model, [x]), path)
    return path


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx2-vnni", "avx512-bf16"])
def test_resnet_against_the_evaluator(saved_resnet, isa):
    skip_unless_cpu_has(isa)
    tool("run", saved_resnet, "--check", env={**os.environ, "QOPT_MAX_ISA": isa})

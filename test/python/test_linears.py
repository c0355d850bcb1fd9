"""Quantized linears from PyTorch: which kernels run, and that they agree with eager."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchao import quantization as aoq
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

import qopt
from torch_checks import assert_close, compare_all, export
from torch_models import E4M3, MODELS, Fp8Linear, dq8, q8

FP4 = torch.float4_e2m1fn_x2


def launches(module):
    return [(k["kind"], k["impl"].split(".")[0]) for k in module.to_dict()["kernels"]]


def matmuls(report):
    return [impl for kind, impl in launches(report) if kind == "matmul"]


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith(("fp8", "int8"))])
@torch.no_grad()
def test_every_route_gives_the_same_kernels(name, tmp_path):
    model, inputs = MODELS[name]()
    torch.export.save(export(model, inputs, "functional"), tmp_path / "model.pt2")
    reports = [
        qopt.explain(model, *inputs),
        qopt.compile(export(model, inputs)).report,
        qopt.compile(export(model, inputs, "core")).report,
        qopt.compile(tmp_path / "model.pt2").report,
    ]
    for report in reports:
        assert launches(report) == launches(reports[0])
        assert not any("qopt.dequantize" in k["ops"] for k in report.to_dict()["kernels"])
        assert set(matmuls(report)) <= {
            "i4" if "int4" in name else "i8" if "int8" in name else "e4m3"
        }
    if name == "int8_dynamic_int4_qkv":
        assert [kind for kind, _ in launches(reports[0])] == ["fused", "matmul"]


class Emulated(nn.Module):
    """A linear whose weight and input go through functions that a subclass gives."""

    def __init__(self, decode, parts, activation=lambda x: x):
        super().__init__()
        self.decode, self.activation, self.count = decode, activation, len(parts)
        for index, part in enumerate(parts):
            self.register_buffer(f"part{index}", part)

    def forward(self, x):
        parts = [getattr(self, f"part{index}") for index in range(self.count)]
        return F.linear(self.activation(x), self.decode(*parts).to(x.dtype))


def mx(weight, element, activations=None):
    def decode(scales, codes, element=element):
        return to_dtype(codes, scales, element, 32, torch.bfloat16)

    def round_trip(x):
        return decode(*to_mx(x, activations, 32), activations) if activations else x

    return Emulated(decode, to_mx(weight, element, 32), round_trip)


def nvfp4(weight):
    tensor = NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=weight.abs().max().float() / 2688)

    def decode(codes, scales, factor):
        return NVFP4Tensor(codes, scales, 16, torch.bfloat16, factor).dequantize()

    return Emulated(decode, (tensor.qdata, tensor.scale, tensor.per_tensor_scale))


def fp8_tiles(weight):
    def spread(scales):
        return scales.repeat_interleave(128, 0).repeat_interleave(128, 1)

    def round_trip(x):
        scales = x.float().unflatten(-1, (-1, 128)).abs().amax(-1) / 448
        return dq8(q8(x, scales), scales).to(x.dtype)

    scales = weight.float().abs().reshape(-1, 128, 4, 128).amax((1, 3)) / 448
    return Emulated(dq8, ((weight / spread(scales)).to(E4M3), scales), round_trip)


def torchao(config):
    def build(weight):
        layer = nn.Linear(*weight.shape[::-1], bias=False, dtype=weight.dtype)
        layer.weight.data = weight
        aoq.quantize_(layer, config)
        return layer

    return build


def da8w4(granularity, mapping=aoq.MappingType.SYMMETRIC):
    return torchao(
        aoq.Int8DynamicActivationIntxWeightConfig(
            torch.int4, granularity, weight_mapping_type=mapping
        )
    )


# The layer's builder, the kernel's weight format, and the bits for each weight.
LAYERS = {
    "fp8-tiles": (fp8_tiles, "e4m3", 8),
    "mxfp8": (lambda w: mx(w, E4M3, E4M3), "e4m3", 8.25),
    "mxfp8-e5m2": (lambda w: mx(w, torch.float8_e5m2), "e5m2", 8.25),
    "mxfp6": (lambda w: mx(w, "fp6_e2m3", E4M3), "e2m3", 8.25),
    "mxfp4": (lambda w: mx(w, FP4), "e2m1", 4.25),
    "mxfp4-both": (lambda w: mx(w, FP4, FP4), "e2m1", 4.25),
    "nvfp4": (nvfp4, "e2m1", 4.5),
    "f16": (lambda w: Emulated(lambda w: w, [w.half()]), "f16", 16),
    "int8-weights": (torchao(aoq.Int8WeightOnlyConfig()), "i8", 8.0625),
    "int4-weights": (torchao(aoq.IntxWeightOnlyConfig(torch.int4, aoq.PerGroup(64))), "i4", 4.5),
    "da8w4": (da8w4(aoq.PerGroup(32)), "i4", 5),
    "da8w4-256-asymmetric": (da8w4(aoq.PerGroup(256), aoq.MappingType.ASYMMETRIC), "i4", 4.16),
    "da8w4-channels": (da8w4(aoq.PerAxis(0)), "i4", 4.07),
}


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_formats(name):
    build, kernel, bits = LAYERS[name]
    for dtype in (torch.float32,) if name == "f16" else (torch.bfloat16, torch.float32):
        if dtype == torch.float32 and name.startswith(("mx", "nv")):
            continue
        weight, x = torch.randn(256, 512, dtype=dtype), torch.randn(2, 35, 512, dtype=dtype)
        layer = build(weight)
        report = qopt.explain(layer, x)
        assert matmuls(report) == [kernel]
        assert "packed on each call" not in str(report)
        assert report.to_dict()["weight_bytes"] <= 1.05 * weight.numel() * bits / 8
        compiled = torch.compile(layer, backend="qopt", options={"strict": True})
        for rows in (x, x[0, :1]):
            assert_close(compiled(rows), layer(rows))
        torch.compiler.reset()


@torch.no_grad()
def test_the_epilogue_takes_bias_activation_residual_and_quantize():
    layer = Fp8Linear(nn.Linear(96, 77), 0.01, buffers=True)

    def block(x, residual):
        return q8(F.gelu(layer(x)) + residual, 0.02)

    args = torch.randn(3, 5, 96), torch.randn(3, 5, 77)
    module = qopt.compile(export(block, args))
    first, second = module.report.to_dict()["kernels"]
    assert first["ops"] == ["qopt.quantize"]
    assert {"math.erf", "arith.addf", "qopt.quantize"} <= set(second["ops"])
    differ = module(*args).view(torch.uint8) != block(*args).view(torch.uint8)
    assert differ.float().mean() < 2e-3


class LlamaLayer(nn.Module):
    """The linears of one, with something cheap in place of attention."""

    def __init__(self):
        super().__init__()
        widths = {"q": 128, "k": 40, "v": 88, "o": 128, "gate": 192, "up": 192}
        for name, width in widths.items():
            setattr(self, name, nn.Linear(128, width, bias=name in ("k", "up")))
        self.down = nn.Linear(192, 128, bias=False)

    def forward(self, x):
        h = F.rms_norm(x, (128,))
        x = x + self.o(self.q(h).softmax(-1) * torch.cat([self.k(h), self.v(h)], -1))
        h = F.rms_norm(x, (128,))
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def static_fp8(layer):
    for name, child in layer.named_children():
        setattr(layer, name, Fp8Linear(child, 0.02, buffers=True))


SCHEMES = {
    "da8w4": lambda layer: aoq.quantize_(
        layer, aoq.Int8DynamicActivationIntxWeightConfig(torch.int4, aoq.PerGroup(32))
    ),
    "int8": lambda layer: aoq.quantize_(layer, aoq.Int8DynamicActivationInt8WeightConfig()),
    "fp8": static_fp8,
    "dense": lambda layer: None,
}


@pytest.mark.parametrize("scheme", SCHEMES)
@torch.no_grad()
def test_siblings_merge_and_change_no_bit(scheme):
    layer = LlamaLayer().eval()
    SCHEMES[scheme](layer)
    rows = {"x": {0: torch.export.Dim("m")}}
    program = export(layer, [torch.randn(5, 128)], "functional", dynamic_shapes=rows)
    merged, apart = qopt.compile(program), qopt.compile(program, disable=["concat-linear"])
    assert (len(matmuls(merged.report)), len(matmuls(apart.report))) == (4, 7)
    gate_and_up = [k for k in merged.report.to_dict()["kernels"] if k["kind"] == "matmul"][2]
    assert "math.exp" in gate_and_up["ops"]
    for m in (1, 7, 130):
        x = torch.randn(m, 128)
        compare_all(merged(x), apart(x))
        assert (merged(x) - layer(x)).abs().median() < 1e-5


def test_an_unknown_rewrite_cannot_be_disabled():
    with pytest.raises(qopt.Error, match="no rewrite is named 'concat-linears'"):
        qopt.compile(export(*MODELS["fp8_mlp"]()), disable=["concat-linears"])


class Affine(nn.Module):
    def __init__(self, group, groups, code):
        super().__init__()
        self.group = group
        self.register_buffer("codes", torch.randint(-8, 8, (16, 96), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(16, groups))
        self.codes[3, 5] = code

    def forward(self, x):
        weight = torch.ops.torchao.dequantize_affine(
            self.codes, [1, self.group], self.scales, None, torch.int8, -8, 7, torch.float32
        )
        return F.linear(x, weight)


def test_codes_out_of_range_are_a_located_error():
    program = export(Affine(32, 3, 9), [torch.randn(2, 96)])
    with pytest.raises(qopt.Error, match=r"dequantize_affine.*code 9 .*\[3, 5\].*-8 to 7"):
        qopt.compile(program)

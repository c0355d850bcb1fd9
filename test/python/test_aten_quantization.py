"""The quantization operators and torchao's block formats, to the bit."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers quantized_decomposed.
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor, to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, nvfp4_quantize

from torch_checks import assert_close, check

ao, qd = torch.ops.torchao, torch.ops.quantized_decomposed
E4M3, E5M2, I8, U8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8
F32, BF16 = torch.float32, torch.bfloat16
each_float = pytest.mark.parametrize("dtype", [F32, BF16, torch.float16], ids=str)
each_route = pytest.mark.parametrize("route", ["exported", "backend"])


def activations(dtype):
    return (torch.randn(8, 64) * torch.logspace(-2, 1, 8)[:, None]).to(dtype)


@each_float
def test_per_tensor(dtype, options):
    def model(x, scale, zero):
        results = []
        # For 0.0137 and 0.3, the reciprocals in f32 and in f64 may differ.
        for s, z, low, high, to in [
            (0.05, 3, -128, 127, I8),
            (0.0137, 128, 0, 255, U8),
            (0.3, 0, -7, 7, I8),
            (1e-4, 5, -(2**20), 2**20, torch.int32),
            (0.05, 0, -448, 448, E4M3),
        ]:
            codes = qd.quantize_per_tensor(x, s, z, low, high, to)
            results += [
                codes,
                qd.dequantize_per_tensor(codes, s, z, low, high, to, out_dtype=dtype),
            ]
        for s, z in [
            (scale, zero),
            qd.choose_qparams.tensor(x, 0, 255, 2**-12, U8),
            qd.choose_qparams_symmetric.tensor(x, 0, 255, 2**-12, U8),
        ]:
            codes = qd.quantize_per_tensor.tensor(x, s, z, 0, 255, U8)
            results += [s + 0, z + 0, codes]
            results += [qd.dequantize_per_tensor.tensor(codes, s, z, 0, 255, U8)]
        return results

    scale = torch.tensor([0.0137], dtype=torch.float64)
    check(model, [activations(dtype), scale, torch.tensor([9])], "exported", options)


@each_float
@pytest.mark.parametrize("scales", [F32, torch.float64, BF16], ids=str)
def test_per_channel_token_and_group(dtype, scales, options):
    def model(x, s, z):
        limits, row_s, row_z = (-128, 127, I8), s[:, :1], z[:, :1]
        channel = qd.quantize_per_channel(x, s[:, 0], z[:, 0], 0, *limits)
        token = qd.quantize_per_token(x, row_s, row_z, *limits)
        group = qd.quantize_per_channel_group(x, s, z, -8, 7, I8, 32)
        return [
            *(channel, token, group, qd.quantize_per_token(x, row_s, row_z * 0.25, *limits)),
            qd.dequantize_per_channel(channel, s[:, 0], z[:, 0], 0, *limits),  # It wraps.
            qd.dequantize_per_channel(
                channel, s[:, 0], z[:, 0].long(), 0, *limits, out_dtype=dtype
            ),
            qd.dequantize_per_channel(channel, s[:, 0], None, 0, *limits),
            qd.dequantize_per_token(token, row_s, row_z.int(), *limits, dtype),
            qd.dequantize_per_channel_group(group, s, z, -8, 7, I8, 32, dtype),
        ]

    inputs = [activations(dtype), (torch.rand(8, 2) / 20 + 0.01).to(scales)]
    check(model, [*inputs, torch.randint(-8, 8, (8, 2), dtype=I8)], "exported", options)


@each_float
def test_choosing_per_token(dtype, options):
    def model(x):
        results = []
        for s, z in (
            qd.choose_qparams_per_token(x, I8),
            qd.choose_qparams_per_token_asymmetric(x, I8),
        ):
            codes = qd.quantize_per_token(x, s, z, -128, 127, I8)
            results += [codes, qd.dequantize_per_token(codes, s, z, -128, 127, I8, F32)]
        return results

    check(model, [activations(dtype)], "exported", options)


@each_float
@each_route
def test_affine(dtype, route, options):
    def model(x):
        results = []
        for mapping, block, to, low, high, scales, zeros in [
            ("ASYMMETRIC", [1, 64], I8, None, None, F32, I8),
            ("ASYMMETRIC", [2, 16], U8, 0, 15, None, torch.int32),
            ("SYMMETRIC", [1, 32], I8, -8, 7, BF16, I8),
            ("SYMMETRIC_NO_CLIPPING_ERR", [8, 1], U8, None, None, F32, torch.int32),
        ]:
            s, z = ao.choose_qparams_affine(x, mapping, block, to, low, high, None, scales, zeros)
            codes = ao.quantize_affine(x, block, s, z, to, low, high)
            results += [s, z, codes, ao.dequantize_affine(codes, block, s, z, to, low, high, dtype)]
        return results

    check(model, [activations(dtype)], route, options)


@each_float
@each_route
def test_float8(dtype, route, options):
    def model(x):
        results = []
        for block, to in [([8, 64], E4M3), ([1, 64], E5M2), ([8, 1], E4M3), ([4, 16], E4M3)]:
            s = ao.choose_scale_float8(x, block, to, F32, 1e-2, 5.0)
            codes = ao.quantize_affine_float8_non_decomposed(x, s, to)
            results += [s, codes, ao.dequantize_affine_float8_non_decomposed(codes, s, dtype)]
        return [*results, ao.choose_scale_float8(x, [1, 32], E4M3, torch.float8_e8m0fnu)]

    check(model, [activations(dtype)], route, options)


@each_route
def test_scaled_mm(route, options):
    def model(x, w, rows, columns, bias):
        return [
            torch._scaled_mm(x, w.t(), rows, columns, bias, out_dtype=F32),
            torch._scaled_mm(x, w.t(), rows[0, 0], columns[0, 0], out_dtype=BF16),
        ]

    inputs = [torch.randn(4, 32).to(E5M2), torch.randn(16, 32).to(E4M3)]
    inputs += [torch.rand(4, 1), torch.rand(1, 16), torch.randn(16)]
    check(model, inputs, route, options, assert_close)


def blocks(dtype):
    x = activations(dtype)
    x[0, :32] = 0
    x[1, 0], x[1, 32], x[2, 0] = float("nan"), float("inf"), 600
    x[3] *= 1e-38
    return x


@pytest.mark.parametrize(
    ("element", "dtype", "route"),
    [
        (E4M3, BF16, "backend"),
        (E4M3, F32, "core"),
        (E5M2, F32, "exported"),
        ("fp6_e2m3", BF16, "exported"),
        ("fp6_e3m2", F32, "exported"),
        (torch.float4_e2m1fn_x2, F32, "exported"),
        (torch.float4_e2m1fn_x2, BF16, "backend"),
    ],
    ids=str,
)
def test_mx(element, dtype, route, options):
    modes = list(ScaleCalculationMode)

    def model(x):
        results = [to_mx(x, element, 32, mode) for mode in modes]
        scales, codes = results[0]
        return results, to_dtype(codes, scales, element, 32, dtype)

    check(model, [blocks(dtype)], route, options)


@each_route
def test_nvfp4_and_tensor_subclasses(route, options):
    def model(x):
        tensor_scale = x.abs().max().float() / 2688
        return [
            nvfp4_quantize(x),
            nvfp4_quantize(x, 16, tensor_scale),
            NVFP4Tensor.to_nvfp4(x, per_tensor_scale=tensor_scale).dequantize(F32),
            MXTensor.to_mx(x, E4M3, 32).dequantize(BF16),
            to_mx(x, E4M3, 32, is_swizzled_scales=True),
        ]

    check(model, [activations(BF16)], route, options)

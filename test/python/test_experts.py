"""The experts op: its kernels, and the forms of PyTorch and transformers that become it."""

import copy
import ctypes
import io
import mmap
from importlib.metadata import version

import pytest
import torch
from packaging.version import Version
from torch import nn

import qopt
from experts_support import copy_values, mixture, products
from qopt._torch import record
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.experts.stacking import stack
from torch_checks import assert_close, assert_same_bits, check, compare_all, export

EXPERTS, OUTPUTS, INPUTS = 5, 136, 1184


def projection(format, outputs=OUTPUTS):
    """Each expert has weights of another size, and so scales and a tensor scale of its own."""
    weights, activations = record.FORMATS[format]
    wide = torch.randn(EXPERTS, outputs, INPUTS) * torch.logspace(-2, 0, EXPERTS)[:, None, None]
    matrices = [weights.quantize(it) for it in wide]
    layer = QuantizedProjection(
        stack(matrices), wide.dtype, activations.to_text() if activations else ""
    )
    return layer, torch.stack([it.dequantize() for it in matrices]), activations


def dynamic(layer, x, choices, *rest, **options):
    rows = {0: torch.export.Dim("rows")}
    program = export(layer, [x, choices, *rest], dynamic_shapes=[rows, rows, *[None] * len(rest)])
    return qopt.compile(program, **options)


@pytest.mark.parametrize("format", record.FORMATS)
def test_a_token_has_the_same_bits_alone_and_in_any_batch(format, options):
    layer, values, activations = projection(format)
    x, bias = (
        torch.randn(40 if options["reference"] else 500, INPUTS),
        torch.randn(EXPERTS, OUTPUTS),
    )
    x = x.bfloat16().float() if format == "nvfp4" else x
    choices = torch.tensor([[0, 1], [0, 4], [1, 0], [0, 0]])[torch.randint(4, (len(x),))]
    choices[7] = torch.tensor([2, 4])  # Expert 2 has one token, 3 has none, and 0 has them all.
    module = dynamic(layer, x, choices, bias, **options)
    y = module(x, choices, bias).view(len(x), 2, OUTPUTS)

    rounded = (activations.quantize(x).dequantize() if activations else x).double()
    each = torch.einsum("rk,enk->ren", rounded, values.double()) + bias
    expected = each.gather(1, choices[..., None].expand_as(y))
    torch.testing.assert_close(y.double(), expected, rtol=0, atol=2e-5 * expected.abs().max())
    for first, count in [(0, 1), (7, 1), (3, 2), (5, 3), (1, 9), (0, 0), (20, 130)]:
        part = slice(first, first + count)
        assert_same_bits(module(x[part], choices[part], bias), y[part].flatten(0, 1), part)
    assert_same_bits(layer(x, choices, bias), y.flatten(0, 1), "without packing")
    assert options["reference"] or len(products(module.report)) == 1


def test_unusual_rows_and_weights_change_no_other(options):
    layer, _, _ = projection("fp8")
    x, choices = torch.randn(9, INPUTS), torch.arange(9)[:, None] % 2
    expected = layer(x, choices)
    x[2, 5], layer.weight_scales[1, 70] = float("nan"), float("inf")
    y, is_spoilt = layer(x, choices), torch.zeros(9, OUTPUTS, dtype=torch.bool)
    is_spoilt[2], is_spoilt[1::2, 70] = True, True
    assert torch.equal(~y.isfinite(), is_spoilt)
    assert torch.equal(y[~is_spoilt], expected[~is_spoilt])


def test_an_expert_out_of_range_is_an_error():
    layer, _, _ = projection("fp8")
    for bad in (-1, EXPERTS):
        with pytest.raises(qopt.InvalidArgumentError, match=rf"expert {bad} is not in \[0, 5\)"):
            layer(torch.randn(2, INPUTS), torch.tensor([[0], [bad]]))


def test_an_expert_that_no_token_chose_is_not_read():
    layer, _, _ = projection("fp8", outputs=128)  # Each expert's codes then fill whole pages.
    x, choices = torch.randn(70, INPUTS), torch.tensor([[1, 3]] * 70)
    expected, codes = layer(x, choices), layer.weight_data
    mapped = torch.frombuffer(mmap.mmap(-1, codes.nbytes), dtype=codes.dtype).view(codes.shape)
    layer.weight_data = mapped.copy_(codes)
    if codes[0].nbytes % mmap.PAGESIZE:
        pytest.skip("the pages are larger than 4 KB")
    for expert in (0, 2, 4):
        address, size = ctypes.c_void_p(mapped[expert].data_ptr()), ctypes.c_size_t(codes[0].nbytes)
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
    assert_same_bits(layer(x, choices), expected)


# ---- PyTorch's grouped products ----


@pytest.mark.parametrize("route", ["exported", "backend"])
def test_grouped_mm(route, options):
    def model(x, weights, offsets):
        return [
            torch._grouped_mm(x, weights.mT, offsets),
            torch._grouped_mm(weights, x.T, offsets),
            torch._grouped_mm(weights, weights.mT),
        ]

    x, weights = torch.randn(24, 32).bfloat16(), torch.randn(4, 40, 32).bfloat16()
    check(model, [x, weights, torch.tensor([8, 8, 16, 24]).int()], route, options, assert_close)


def test_grouped_mm_checks_its_offsets_and_zeroes_the_rest(options):
    x, weights = torch.ones(6, 16).bfloat16(), torch.ones(2, 16, 16).bfloat16()
    program = export(lambda *inputs: torch._grouped_mm(*inputs), [x, weights, torch.ones(2).int()])
    module = qopt.compile(program, **options)
    assert module(x, weights, torch.tensor([1, 4]).int())[:, 0].tolist() == [16] * 4 + [0] * 2
    for offsets in ([4, 1], [2, 7]):
        with pytest.raises(qopt.InvalidArgumentError, match=r"is not in \[0, 7\)"):
            module(x, weights, torch.tensor(offsets).int())


def test_scaled_grouped_mm(options):
    """PyTorch has no kernel for it on a CPU."""

    def model(x, weights, x_scales, scales, offsets):
        return torch._scaled_grouped_mm(
            x, weights.mT, x_scales, scales, offsets, out_dtype=torch.bfloat16
        )

    x, weights = (torch.randn(size).to(torch.float8_e4m3fn) for size in [(32, 32), (2, 48, 32)])
    inputs = x, weights, torch.rand(32), torch.rand(2, 48), torch.tensor([16, 32]).int()
    module = qopt.compile(export(model, inputs), **options)
    rows, matrices = x.float() * inputs[2][:, None], weights.float() * inputs[3][..., None]
    assert_close(module(*inputs), (rows.view(2, 16, 32) @ matrices.mT).flatten(0, 1).bfloat16())
    assert options["reference"] or "e4m3.dot" in products(module.report)[0]


# ---- transformers' forms ----


def block(architecture, implementation, dtype):
    model = mixture(architecture, dtype)
    model.config._experts_implementation = implementation
    return model.model.layers[0].mlp


@pytest.mark.parametrize(
    ("architecture", "implementation", "dtype"),
    [
        ("qwen3_moe", "grouped_mm", torch.float32),
        ("qwen3_moe", "batched_mm", torch.float32),
        ("gpt_oss", "grouped_mm", torch.bfloat16),
        ("gpt_oss", "batched_mm", torch.bfloat16),
    ],
)
@torch.no_grad()
def test_the_forms_of_transformers_become_two_products(architecture, implementation, dtype):
    layer, x = block(architecture, implementation, dtype).experts, torch.randn(7, 128, dtype=dtype)
    inputs = x, torch.randint(4, (7, 2)), torch.rand(7, 2, dtype=dtype)
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 3
    module = qopt.compile(export(layer, inputs, dynamic_shapes=shapes))
    for report in (module.report, qopt.explain(layer, *inputs, strict=True)):
        kernels = report.to_dict()["kernels"]
        assert [it["kind"] for it in kernels if it["kind"] != "fused"] == ["matmul", "matmul"]
        gate_up = next(it for it in kernels if it["kind"] == "matmul")
        # gpt-oss indexes its biases by arithmetic of its own there, which keeps that kernel apart.
        is_apart = (architecture, implementation) == ("gpt_oss", "grouped_mm")
        is_old = Version(version("transformers")) < Version("5.27")
        assert len(kernels) <= 4 + (is_apart and is_old)
        assert is_apart or "math.exp" in gate_up["ops"]
        assert not any("on each call" in name for name in products(report))
    expected = layer(*inputs)
    tolerance = 8 * torch.finfo(dtype).eps * expected.abs().max()
    torch.testing.assert_close(module(*inputs), expected, rtol=0, atol=tolerance)
    with pytest.raises(qopt.InvalidArgumentError, match=r"4 is not in \[0, 4\)"):
        module(x, inputs[1].fill_(4), inputs[2])


@torch.no_grad()
def test_tied_and_nan_scores(fast):
    """Ties go to the first experts. A token whose scores are NaN spoils no other."""
    layer, x = block("qwen3_moe", "grouped_mm", torch.float32), torch.randn(1, 5, 128)
    layer.gate.weight.zero_()
    expected = layer.experts(x[0], torch.tensor([[0, 1]] * 5), torch.full((5, 2), 0.25))
    x[0, 3, 0] = expected[3] = float("nan")
    assert_close(fast(layer)(x)[0], expected)


# ---- quantize_ ----


def quantized_block(format="da8w4"):
    return qopt.quantize_(nn.Sequential(block("gpt_oss", "eager", torch.float32)), format)


@torch.no_grad()
def test_tokens_are_quantized_once_and_the_next_codes_in_the_epilogue():
    layer = qopt.quantize_(block("qwen3_moe", "eager", torch.bfloat16), "mxfp8").experts
    inputs = torch.randn(9, 128).bfloat16(), torch.randint(4, (9, 2)), torch.rand(9, 2)
    first, gate_up, down, total = qopt.explain(layer, *inputs, strict=True).to_dict()["kernels"]
    assert "qopt.quantize" in first["ops"] and "qopt.gather" not in first["ops"]
    assert {"qopt.experts", "math.exp", "qopt.quantize"} <= set(gate_up["ops"])
    assert down["ops"][0] == "qopt.experts" and "qopt.reduce" in total["ops"]


@torch.no_grad()
def test_copies_pickles_and_state_dicts():
    model, x, file = quantized_block("nvfp4"), torch.randn(1, 5, 128), io.BytesIO()
    torch.save(model, file)
    other = quantized_block("nvfp4")
    other[0].experts.down_proj.weight_data.zero_()
    other.load_state_dict(model.state_dict())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in (copy.deepcopy(model), loaded, other.bfloat16().float()):
        assert each[0].experts.down_proj.weight_data.dtype == torch.uint8
        torch.testing.assert_close(each(x), model(x), rtol=0, atol=0.02)
    with pytest.raises(
        qopt.InvalidArgumentError, match="has it in 'nvfp4', but the model in 'fp8'"
    ):
        quantized_block("fp8").load_state_dict(model.state_dict())


@torch.no_grad()
def test_a_state_dict_with_wide_experts_makes_them_wide_again():
    wide, model = nn.Sequential(block("gpt_oss", "eager", torch.float32)), quantized_block()
    with pytest.warns(UserWarning, match="wide again"):
        model.load_state_dict(wide.state_dict())
    x = torch.randn(1, 5, 128)
    compare_all(model(x), wide(x))


def test_gradients_reach_the_input():
    model, wide = quantized_block("mxfp4"), nn.Sequential(block("gpt_oss", "eager", torch.float32))
    x = torch.randn(1, 5, 128, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(it(x)[0].sum(), x) for it in (model, copy_values(model, wide))
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_filter_sees_the_experts_as_a_linear():
    model, seen = mixture("mixtral"), {}

    def only_attention(layer, name):
        seen[name] = layer.in_features, layer.weight.shape
        return "attn" in name

    with pytest.warns(UserWarning, match="mlp.experts' and 2 more: filter_fn declined it"):
        qopt.quantize_(model, "fp8", only_attention)
    assert seen["model.layers.0.mlp.experts"] == (128, (128, 128))

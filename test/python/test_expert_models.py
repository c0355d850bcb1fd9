"""Whole mixtures of experts, and their checkpoints."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import qopt
from checkpoint_support import TOKENS, edit
from experts_support import ARCHITECTURES, copy_values, mixture, products
from torch_checks import assert_close, check, export

pytestmark = pytest.mark.filterwarnings("ignore:qopt.quantize_ converted")
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def assert_logits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_an_architecture_compiles_exports_and_generates(architecture, tmp_path, fast):
    model = qopt.quantize_(mixture(architecture), "mxfp4")
    wide = copy_values(model, mixture(architecture))
    expected = wide(TOKENS, use_cache=False).logits
    assert_logits(fast(model)(TOKENS, use_cache=False).logits, expected)

    with (
        pytest.warns()
        if architecture in ("granitemoe", "gpt_oss", "llama4_text")
        else torch.no_grad()
    ):
        model.save_pretrained(tmp_path)
    loaded = qopt.from_pretrained(tmp_path, strict=True)  # It exports the model.
    first = loaded(TOKENS[:, :-1])
    assert_logits(first.logits, expected[:, :-1])
    assert_logits(loaded(TOKENS[:, -1:], cache=first.cache).logits, expected[:, -1:])
    names = products(qopt.explain(loaded, TOKENS))
    assert len(names) == 2 and all("e2m1" in it and "each call" not in it for it in names)


@pytest.mark.parametrize("route", ["exported", "backend"])
def test_a_rotation_in_complex_numbers(route, options):
    def model(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles) * 0.5
        return torch.view_as_real(torch.view_as_complex(x) * turns[1:, None, :]).flatten(2) + 1

    check(model, [torch.randn(3, 2, 8, 2), torch.randn(4, 8)], route, options, assert_close)


def test_complex_numbers_stay_with_pytorch_if_it_needs_any(fast):
    def turned(x):
        return torch.polar(x, x) * 2

    x = torch.randn(4)
    for model in (turned, lambda x: turned(x).abs(), lambda x: torch.view_as_real(turned(x))[:, 0]):
        torch.testing.assert_close(fast(model, strict=False)(x), model(x))
    with pytest.raises(qopt.UnsupportedError, match="complex"):
        qopt.compile(export(turned, [x]))


# ---- Checkpoints that the tests write ----


def e2m1_codes(*shape):
    codes = torch.randint(16, shape, dtype=torch.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, E2M1[codes.long()]


def modelopt_nvfp4(rows, columns):
    """Each matrix has a tensor scale of its own, even gate and up."""
    (packed, values), outer = e2m1_codes(rows, columns), torch.rand(()) / 20 + 0.01
    scales = (torch.rand(rows, columns // 16) + 0.5).to(torch.float8_e4m3fn)
    parts = {"weight": packed, "weight_scale": scales, "weight_scale_2": outer}
    parts["input_scale"] = torch.rand(()) / 100 + 0.01
    return parts, values * scales.float().repeat_interleave(16, 1) * outer


def fp8_blocks(rows, columns):
    """The 64 rows of gate end within a block, where those of up begin."""
    codes = torch.randn(rows, columns).to(torch.float8_e4m3fn)
    scales = torch.rand(-(-rows // 48), -(-columns // 32)) / 5
    values = codes.float() * scales.repeat_interleave(48, 0).repeat_interleave(32, 1)[:rows]
    return {"weight": codes, "weight_scale_inv": scales}, values


def gptq_reordered(rows, columns):
    """Gate and up have one order of their columns, since they have one input."""
    gptq_reordered.count = getattr(gptq_reordered, "count", 0) + 1
    seed = torch.Generator().manual_seed((gptq_reordered.count - 1) // 3)
    groups = torch.randperm(columns, generator=seed) // 32
    codes, zeros = torch.randint(16, (rows, columns)), torch.randint(16, (columns // 32, rows))
    scales = torch.rand(columns // 32, rows).half() / 40

    def words(codes):
        return (codes.unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()

    parts = {
        "qweight": words(codes).T,
        "qzeros": words(zeros),
        "scales": scales,
        "g_idx": groups.int(),
    }
    return parts, (codes - zeros[groups].T) * scales[groups].T.float()


FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [48, 32]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": "gptq_v2"}


def write(folder, architecture, settings, encode):
    """Quantizes only the experts. Gives the model of their values."""
    mixture(architecture).save_pretrained(folder / "wide")
    mixture(architecture).save_pretrained(folder)
    values = {}

    def change(config, tensors):
        config["quantization_config"] = settings
        for key in sorted(key for key in tensors if ".experts." in key):
            parts, values[key] = encode(*tensors.pop(key).shape)
            tensors |= {key.removesuffix("weight") + suffix: it for suffix, it in parts.items()}

    edit(folder, change)
    edit(folder / "wide", lambda _, tensors: tensors.update(values))
    return type(mixture(architecture)).from_pretrained(folder / "wide")


@pytest.mark.parametrize(
    ("architecture", "settings", "encode"),
    [
        ("mixtral", {"quant_method": "modelopt", "quant_algo": "NVFP4"}, modelopt_nvfp4),
        ("qwen3_moe", FP8_BLOCKS, fp8_blocks),
        ("qwen3_moe", GPTQ | {"desc_act": True, "sym": False}, gptq_reordered),
    ],
)
@torch.no_grad()
def test_experts_that_are_stored_one_by_one(architecture, settings, encode, tmp_path):
    wide = write(tmp_path, architecture, settings, encode).model.layers[0].mlp
    x = torch.randn(1, 9, 128)
    exact = qopt.from_pretrained(tmp_path, activations="none")
    assert_logits(exact.model.layers[0].mlp(x), wide(x))
    assert exact.model.layers[0].mlp.experts.gate_up_proj.weight_data.element_size() == 1
    rounded = qopt.from_pretrained(tmp_path).model.layers[0].mlp(x)
    assert F.cosine_similarity(rounded.flatten(), wide(x).flatten(), 0) > 0.97


@torch.no_grad()
def test_gpt_oss_is_read_where_it_is_mapped(tmp_path):
    wide = mixture("gpt_oss")
    wide.save_pretrained(tmp_path)

    def change(config, tensors):
        config["quantization_config"] = {"quant_method": "mxfp4"}
        for key in [key for key in tensors if key.endswith("_proj")]:
            experts, columns, rows = tensors.pop(key).shape
            packed, values = e2m1_codes(experts, rows, columns // 32, 32)
            exponents = torch.randint(120, 124, values.shape[:3], dtype=torch.uint8)
            tensors |= {f"{key}_blocks": packed, f"{key}_scales": exponents}
            values *= 2.0 ** (exponents[..., None] - 127.0)
            wide.get_parameter(key).copy_(values.flatten(2).mT)

    edit(tmp_path, change)
    model = qopt.from_pretrained(tmp_path, strict=True, disable=["pack-experts"])
    assert_logits(model(TOKENS).logits, wide(TOKENS).logits)
    assert all("packed on each call" in it for it in products(qopt.explain(model, TOKENS)))


def test_experts_are_saved_under_their_published_names(tmp_path):
    qopt.quantize_(mixture("mixtral"), "fp8").save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    codes = tensors["model.layers.0.block_sparse_moe.experts.3.w3.weight"]
    assert (codes.dtype, codes.shape) == (torch.float8_e4m3fn, (64, 128))


def test_a_missing_matrix_is_named(tmp_path):
    write(tmp_path, "qwen3_moe", FP8_BLOCKS, fp8_blocks)
    name = "model.layers.0.mlp.experts.2.up_proj.weight"
    edit(tmp_path, lambda _, tensors: [tensors.pop(name), tensors.pop(f"{name}_scale_inv")])
    with pytest.raises(qopt.InvalidArgumentError, match="its expert 2 is wide or missing"):
        qopt.from_pretrained(tmp_path)

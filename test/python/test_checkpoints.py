"""Published formats give their own libraries' weights and activations, or a named refusal."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import qopt
from checkpoint_support import (
    DOWN,
    TOKENS,
    assert_product,
    assert_weights,
    edit,
    inputs,
    tiny,
    write,
)
from qopt._torch.quantized import QuantizedTensor

E4M3 = torch.float8_e4m3fn
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def rounded_input(layer, x):
    given = getattr(layer, "input_given", None)
    return QuantizedTensor.of(x, layer._descriptors[1], False, given).dequantize(torch.float32)


# ---- compressed-tensors, with its library as the writer and the reference ----


@pytest.fixture(scope="module")
def ct():
    pytest.importorskip("compressed_tensors")
    import compressed_tensors.compressors
    import compressed_tensors.quantization.utils

    return compressed_tensors


def codec(ct, layout):
    return ct.compressors.BaseCompressor.get_value_from_registry(layout)


def write_compressed(ct, folder, preset, layout, activations=None):
    scheme = ct.quantization.preset_name_to_scheme(preset, ["Linear"])
    if activations:
        scheme.input_activations = ct.quantization.QuantizationArgs(**activations)
    weights, inputs = scheme.weights, scheme.input_activations

    def encode(weight):
        state = {"weight": weight}
        rows, columns = weights.block_structure or (1, weights.group_size or weight.shape[1])
        rows = len(weight) if weights.strategy == "tensor" else min(rows, len(weight))
        blocks = weight.view(-1, rows, weight.shape[1] // columns, columns)
        low, high = blocks.amin((1, 3)), blocks.amax((1, 3))
        if weights.strategy == "tensor":
            low, high = low.view(1), high.view(1)
        if layout.startswith("nvfp4"):
            state["weight_global_scale"] = (2688 / weight.abs().max().float()).view(1)
        state["weight_scale"], state["weight_zero_point"] = ct.quantization.utils.calculate_qparams(
            low, high, weights, state.get("weight_global_scale")
        )
        parts = codec(ct, layout).compress(state, scheme)
        values = codec(ct, layout).decompress(dict(parts), scheme)["weight"]
        if inputs and inputs.dynamic == "local":
            parts["input_global_scale"] = torch.tensor([97.3])
        elif inputs and not inputs.dynamic:
            parts["input_scale"] = torch.tensor([0.037], dtype=torch.bfloat16)
            parts |= {} if inputs.symmetric else {"input_zero_point": torch.tensor([-9]).char()}
        return parts, values

    groups = {"group_0": json.loads(scheme.model_dump_json())}
    settings = {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}
    settings |= {"ignore": ["lm_head"], "quantization_status": "compressed"}
    return write(folder, settings, encode), scheme


def library_input(ct, x, arguments, tensors):
    tensor_scale = tensors.get(f"{DOWN}.input_global_scale")
    scale, zero = tensors.get(f"{DOWN}.input_scale"), tensors.get(f"{DOWN}.input_zero_point")
    if arguments.dynamic:
        choose = ct.quantization.utils.compute_dynamic_scales_and_zp
        scale, zero = choose(x[None], arguments, None, tensor_scale)
    return ct.quantization.fake_quantize(
        x[None], scale, zero, arguments, global_scale=tensor_scale
    )[0]


def decoded_by_library(ct, folder):
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    scheme = ct.quantization.QuantizationConfig.model_validate(config).config_groups["group_0"]
    tensors, values = load_file(folder / "model.safetensors"), {}
    for name in [
        key.removesuffix(".weight_scale") for key in tensors if "proj.weight_scale" in key
    ]:
        parts = {k.removeprefix(f"{name}."): v for k, v in tensors.items() if k.startswith(name)}
        values[name] = codec(ct, scheme.format).decompress(parts, scheme)["weight"]
    return values


ASYMMETRIC = {"num_bits": 8, "type": "int", "symmetric": False}
COMPRESSED = [
    ("FP8", "float-quantized", None),
    ("FP8_DYNAMIC", "float-quantized", None),
    ("FP8_BLOCK", "float-quantized", None),
    ("W8A8", "int-quantized", None),
    ("W8A8", "int-quantized", ASYMMETRIC | {"strategy": "tensor"}),
    ("W8A8", "int-quantized", ASYMMETRIC | {"strategy": "token", "dynamic": True}),
    ("W4A8", "int-quantized", None),
    ("W4A16", "pack-quantized", None),
    ("W4A16_ASYM", "pack-quantized", None),
    ("W8A16", "pack-quantized", None),
    ("NVFP4", "nvfp4-pack-quantized", None),
    ("MXFP4", "mxfp4-pack-quantized", None),
    ("MXFP8", "mxfp8-quantized", None),
]


@pytest.mark.parametrize(("preset", "layout", "activations"), COMPRESSED, ids=str)
def test_compressed_tensors(ct, preset, layout, activations, tmp_path):
    values, scheme = write_compressed(ct, tmp_path, preset, layout, activations)
    model = qopt.from_pretrained(tmp_path)
    assert_weights(model, values)
    layer, x = model.get_submodule(DOWN), inputs(256)
    expected = x
    if scheme.input_activations:
        tensors = load_file(tmp_path / "model.safetensors")
        expected = library_input(ct, x, scheme.input_activations, tensors)
        assert torch.equal(rounded_input(layer, x).bfloat16(), expected.bfloat16())
    assert_product(layer, x, expected)

    model.save_pretrained(tmp_path)  # Over the files that it maps.
    assert_weights(model, decoded_by_library(ct, tmp_path))
    assert torch.equal(qopt.from_pretrained(tmp_path).get_submodule(DOWN)(x), layer(x))


def test_a_compiled_model_with_an_fp8_cache(ct, tmp_path):
    values, _ = write_compressed(ct, tmp_path, "W4A16_ASYM", "pack-quantized")
    scales = {"k": torch.tensor([0.004]), "v": torch.tensor([0.002])}  # Many values saturate.

    def add_cache(config, tensors):
        scheme = {"num_bits": 8, "type": "float", "strategy": "tensor"}
        config["quantization_config"]["kv_cache_scheme"] = scheme
        tensors.update({f"model.layers.0.self_attn.{k}_scale": it for k, it in scales.items()})

    class Fp8Cache(transformers.DynamicCache):
        def update(self, keys, values, *rest, **keywords):
            pairs = zip((keys, values), scales.values(), strict=True)
            rounded = [(x / s).clamp(-448, 448).to(E4M3).float() * s for x, s in pairs]
            return super().update(*rounded, *rest, **keywords)

    edit(tmp_path, add_cache)
    model = qopt.from_pretrained(tmp_path, dtype=torch.float32, strict=True)
    reference = tiny().float()
    reference.model.rotary_emb = model.model.rotary_emb
    for name in values:
        reference.get_submodule(name).weight.data = model.get_submodule(name).weight.clone()
    expected = reference(TOKENS, cache=Fp8Cache()).logits
    assert (model(TOKENS).logits - expected).norm() < 0.01 * expected.norm()
    assert (reference(TOKENS).logits - expected).norm() > 0.1 * expected.norm()

    report = qopt.explain(model, input_ids=TOKENS).to_dict()
    assert report["fallbacks"] == []
    assert any(kernel.get("impl", "").startswith("i4.dot-") for kernel in report["kernels"])
    assert report["weight_bytes"] < 1.1 * sum(it.nbytes for it in model.state_dict().values())
    unquantized = qopt.from_pretrained(tmp_path, activations="none")
    assert not hasattr(unquantized.model.layers[0].self_attn, "k_scale")


# ---- Formats that are packed here, one code at a time ----


def words(codes, bits, order=None):
    """Along the last axis, with the first code in the lowest bits."""
    count = 32 // bits
    groups = codes.long().unflatten(-1, (-1, count))
    return sum(
        groups[..., i] << bits * place for place, i in enumerate(order or range(count))
    ).int()


def unsigned_codes(weight, bits, is_shuffled=False):
    rows, columns = weight.shape
    groups = (torch.randperm(columns) if is_shuffled else torch.arange(columns)) // 32
    codes = torch.randint(2**bits, (rows, columns))
    zeros, scales = torch.randint(2**bits, (rows, columns // 32)), torch.rand(rows, columns // 32)
    scales = (scales / 2**bits).half()
    return codes, zeros, scales, groups, (codes - zeros[:, groups]) * scales.float()[:, groups]


@pytest.mark.parametrize(
    ("bits", "layout", "is_shuffled"), [(4, "gptq", True), (4, "gptq_v2", False), (8, "gptq", True)]
)
def test_gptq(bits, layout, is_shuffled, tmp_path):
    def encode(weight):
        codes, zeros, scales, groups, values = unsigned_codes(weight, bits, is_shuffled)
        zeros = (zeros - int(layout == "gptq")) % 2**bits
        parts = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T, bits)}
        return parts | {"scales": scales.T, "g_idx": groups.int()}, values

    settings = {"quant_method": "gptq", "bits": bits, "group_size": 32, "desc_act": is_shuffled}
    values = write(tmp_path, settings | {"checkpoint_format": layout}, encode, torch.float16)
    model, x = qopt.from_pretrained(tmp_path), inputs(256, torch.float16)
    assert_weights(model, values)
    assert_product(model.get_submodule(DOWN), x, x)
    if is_shuffled:
        with pytest.warns(UserWarning, match="has no reordered columns"):
            model.save_pretrained(tmp_path / "saved")
        assert_weights(qopt.from_pretrained(tmp_path / "saved"), values)


def test_awq(tmp_path):
    def encode(weight):
        codes, zeros, scales, _, values = unsigned_codes(weight, 4)
        packed = [words(each.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for each in (codes, zeros)]
        return {"qweight": packed[0], "qzeros": packed[1], "scales": scales.T}, values

    settings = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
    values = write(tmp_path, settings, encode, torch.float16)
    assert_weights(qopt.from_pretrained(tmp_path), values)
    layer = qopt.from_pretrained(tmp_path, activations="int8").get_submodule(DOWN)
    x = inputs(256, torch.float16)
    scale = (x.float().abs().amax(1, keepdim=True) / 127).clamp(min=1e-30)
    assert_product(layer, x, (x / scale).round() * scale)


def fp8_blocks(weight):
    """Blocks of 48 rows leave the last one short."""
    codes = (weight * 100).to(E4M3)
    scales = torch.rand(-(-len(weight) // 48), weight.shape[1] // 128) / 100
    spread = scales.repeat_interleave(48, 0)[: len(weight)].repeat_interleave(128, 1)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread


FP8_BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [48, 128]}


@pytest.mark.parametrize("scale_format", [None, "ue8m0"])
def test_fp8_blocks(scale_format, tmp_path):
    values = write(tmp_path, FP8_BLOCKS | {"scale_fmt": scale_format}, fp8_blocks)
    model, x = qopt.from_pretrained(tmp_path), inputs(256)
    assert_weights(model, values)
    blocks = x.float().view(-1, 2, 128)
    scale = blocks.abs().amax(2, keepdim=True).clamp(min=1e-4) / 448
    scale = scale.log2().ceil().exp2() if scale_format else scale
    expected = ((blocks / scale).clamp(-448, 448).to(E4M3).float() * scale).flatten(1)
    assert torch.equal(rounded_input(model.get_submodule(DOWN), x), expected)
    assert_product(model.get_submodule(DOWN), x, expected)


def test_modelopt_fp8(tmp_path):
    def encode(weight):
        codes, scale = (weight * 100).to(E4M3), torch.tensor(0.013)
        parts = {"weight": codes, "weight_scale": scale, "input_scale": torch.tensor(0.021)}
        return parts, codes.float() * scale

    values = write(tmp_path, None, encode)
    settings = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    model, x = qopt.from_pretrained(tmp_path), inputs(256)
    assert_weights(model, values)
    expected = (x.float() * (1 / torch.tensor(0.021))).clamp(-448, 448).to(E4M3).float() * 0.021
    assert torch.equal(rounded_input(model.get_submodule(DOWN), x), expected)
    assert model.model.layers[0].self_attn.k_scale == 1


def test_modelopt_nvfp4(tmp_path):
    def encode(weight):
        codes = torch.randint(16, weight.shape, dtype=torch.uint8)
        scales, outer = (torch.rand(len(weight), weight.shape[1] // 16) * 400).to(E4M3), 1e-4
        parts = {"weight": codes[:, ::2] + 16 * codes[:, 1::2], "weight_scale": scales}
        parts |= {"weight_scale_2": torch.tensor(outer), "input_scale": torch.tensor(0.011)}
        return parts, FP4[codes.long()] * (scales.float() * outer).repeat_interleave(16, 1)

    values = write(tmp_path, {"quant_method": "modelopt", "quant_algo": "NVFP4"}, encode)
    model, x = qopt.from_pretrained(tmp_path), inputs(256)
    assert_weights(model, values)
    blocks, outer = x.float().view(-1, 16, 16), torch.tensor(0.011)
    scale = (blocks.abs().amax(2, keepdim=True) / (6 * outer)).clamp(2**-9, 448)
    scale = scale.to(E4M3).float() * outer
    evens_first = FP4[[0, 2, 4, 6, 1, 3, 5, 7]]
    nearest = evens_first[((blocks / scale).abs()[..., None] - evens_first).abs().argmin(-1)]
    expected = (nearest * blocks.sign() * scale).flatten(1)
    assert torch.equal(rounded_input(model.get_submodule(DOWN), x), expected)
    assert_product(model.get_submodule(DOWN), x, expected)


# ---- torchao, with its library as the writer and the reference ----


def torchao_case(name):
    """Gives what makes a weight, and what rounds an input."""
    from torchao import quantization as q
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.quantization.quantize_ import workflows

    row = {"granularity": q.PerRow()}
    if name == "fp8":
        inputs = workflows.QuantizeTensorToFloat8Kwargs(**row)
        rounding = q.Float8Tensor.from_hp
        return lambda w: rounding(w, act_quant_kwargs=inputs), rounding
    if name == "int8":
        inputs = workflows.QuantizeTensorToInt8Kwargs(**row)
        make = q.Int8Tensor.from_hp
        return lambda w: make(w, **row, act_quant_kwargs=inputs), lambda x: make(x, **row)
    if name == "da8w4":
        make, kind = q.IntxUnpackedToInt8Tensor.from_hp, {"mapping_type": q.MappingType.ASYMMETRIC}
        inputs = {"activation_quantization": "int8_asym_per_token"}
        return (
            lambda w: make(w, (1, 32), torch.int4, **kind, **inputs),
            lambda x: make(x, (1, 256), torch.int8, **kind),
        )
    if name == "nvfp4":
        outer = {"per_tensor_scale": torch.tensor(2.0**-10), "is_swizzled_scales": True}
        return lambda w: NVFP4Tensor.to_nvfp4(w, **outer), None
    return lambda w: MXTensor.to_mx(w, E4M3, is_swizzled_scales=True), None


@pytest.mark.parametrize("name", ["fp8", "int8", "da8w4", "nvfp4", "mxfp8"])
def test_torchao(name, tmp_path):
    support = pytest.importorskip("torchao.prototype.safetensors.safetensors_support")
    make, rounding = torchao_case(name)
    tiny().save_pretrained(tmp_path)
    values = {}

    def change(config, tensors):
        config["quantization_config"] = {"quant_method": "torchao"}
        weights = {key: make(weight) for key, weight in tensors.items() if "_proj" in key}
        values.update({k.removesuffix(".weight"): w.dequantize() for k, w in weights.items()})
        flat, metadata = support.flatten_tensor_state_dict(tensors | weights)
        tensors.clear()
        tensors.update(flat)
        return metadata

    edit(tmp_path, change)
    model, x = qopt.from_pretrained(tmp_path), inputs(256)[6:]
    assert_weights(model, values)
    if rounding:
        ours = rounded_input(model.get_submodule(DOWN), x).bfloat16()
        assert torch.equal(ours, rounding(x).dequantize().bfloat16())


# ---- Saving ----


@pytest.mark.parametrize("name", ["fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"])
def test_saving_after_quantize(ct, name, tmp_path):
    def quantized():
        return qopt.quantize_(tiny(tie_word_embeddings=True), name)

    model = quantized()
    model.save_pretrained(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "config.json",
        "generation_config.json",
        "model.safetensors",
    ]
    opened = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = model(TOKENS).logits.float()
    assert (opened(TOKENS).logits - expected).norm() < 0.2 * expected.norm()

    again, x = quantized(), inputs(256)
    again.get_submodule(DOWN).weight_data.view(torch.uint8).zero_()
    with pytest.warns(UserWarning, match="wide again"):  # The embedding is.
        again.load_state_dict(load_file(tmp_path / "model.safetensors"))
    layers = [it.get_submodule(DOWN) for it in (model, again, qopt.from_pretrained(tmp_path))]
    tolerance = {"rtol": 2**-7 if name == "nvfp4" else 0, "atol": 0}
    for layer in layers[1:]:
        torch.testing.assert_close(layer(x), layers[0](x), **tolerance)
    for key, values in decoded_by_library(ct, tmp_path).items():
        ours = model.get_submodule(key).weight.clone()
        torch.testing.assert_close(values.bfloat16(), ours, **tolerance)


# ---- Files as they come, and refusals ----


def shard(folder):
    tensors = {key: it.clone() for key, it in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    places = {key: f"model-{i % 2 + 1:05}-of-00002.safetensors" for i, key in enumerate(tensors)}
    (folder / "blobs").mkdir()
    for i, file in enumerate(sorted({*places.values()})):
        save_file(
            {key: tensors[key] for key in tensors if places[key] == file}, folder / f"blobs/{i}"
        )
        (folder / file).symlink_to(f"blobs/{i}")
    index = json.dumps({"weight_map": places}, indent=1).replace("\n", "\r\n")
    (folder / "model.safetensors.index.json").write_text(index, encoding="utf-8-sig")


def test_shards_behind_links(tmp_path):
    values = write(tmp_path, FP8_BLOCKS, fp8_blocks)
    shard(tmp_path)
    assert_weights(qopt.from_pretrained(tmp_path), values)
    blob = tmp_path / "blobs/1"
    blob.write_bytes(blob.read_bytes()[:-100])
    with pytest.raises(qopt.FileError, match=r"00002-of-00002\.safetensors' is cut short"):
        qopt.from_pretrained(tmp_path)
    blob.unlink()
    with pytest.raises(qopt.FileError, match="lacks the shard 'model-00002-of-00002"):
        qopt.from_pretrained(tmp_path)


def setting(**changes):
    return lambda config, _: config["quantization_config"].update(changes)


def tensor(key, change):
    return lambda _, tensors: tensors.update({key: change(tensors.get(key))})


def without(key):
    return lambda _, tensors: tensors.pop(key)


SCALE = f"{DOWN}.weight_scale_inv"
REFUSALS = {
    "the quant_method is 'bitsandbytes'": setting(quant_method="bitsandbytes"),
    "transform_config": setting(quant_method="compressed-tensors", transform_config={"a": 1}),
    "sparsity_config": setting(
        quant_method="compressed-tensors", sparsity_config={"format": "2:4"}
    ),
    "layout 'marlin'": setting(quant_method="gptq", checkpoint_format="marlin"),
    "not 'gemv'": setting(quant_method="awq", bits=4, version="gemv"),
    "quantization_config lacks 'bits'": setting(quant_method="awq"),
    "quantization_config is malformed": setting(weight_block_size=128),
    "lacks 'model.layers.0.mlp.down_proj.input_scale'": setting(activation_scheme="static"),
    "lacks 'model.norm.weight'": without("model.norm.weight"),
    f"lacks '{DOWN}.weight'": without(f"{DOWN}.weight"),
    f"'{DOWN}.weight' holds codes": without(SCALE),
    f"has '{DOWN}.rotation'": tensor(f"{DOWN}.rotation", lambda _: torch.ones(2)),
    rf"'{SCALE}' is float32 \[2, 3\], but .* \[3, 2\]": tensor(SCALE, torch.t),
    r"down_proj.weight' in shape \[128, 256\]": lambda config, _: config.update(
        intermediate_size=64
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message, tmp_path):
    write(tmp_path, FP8_BLOCKS, fp8_blocks)
    edit(tmp_path, REFUSALS[message])
    with pytest.raises(qopt.Error, match=message):
        qopt.from_pretrained(tmp_path)


def test_wrong_arguments(tmp_path):
    write(tmp_path / "fp8", FP8_BLOCKS, fp8_blocks)
    (tmp_path / "Model.GGUF").write_bytes(b"GGUF")
    for name, keywords, message in [
        (tmp_path, {}, "is in GGUF"),
        (tmp_path / "Model.GGUF", {}, "is in GGUF"),
        (tmp_path / "absent", {}, "there is no folder"),
        (tmp_path / "fp8/config.json", {}, "give the checkpoint's folder"),
        (tmp_path / "fp8", {"quantize": "int8"}, "is quantized already"),
        (tmp_path / "fp8", {"quantize": "int3"}, "quantize is one of"),
        (tmp_path / "fp8", {"activations": "fp8"}, "activations is 'none' or 'int8'"),
        (tmp_path / "fp8", {"device_map": "cuda"}, "on the CPU"),
    ]:
        with pytest.raises(qopt.Error, match=message):
            qopt.from_pretrained(name, **keywords)

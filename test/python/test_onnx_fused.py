"""Attention, and the fused operators that ONNX Runtime's tools write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import qopt
from arrays import floats, integers
from onnx_support import build, check, check_each, node, run_specification, save


def seven_bits(*shape):
    """Without VNNI, ONNX Runtime's sums saturate on weights of 8 bits."""
    return integers(np.int8, *shape) // 2


def fused(op, inputs, outputs="y", **attributes):
    return node(f"com.microsoft.{op}", inputs, outputs, **attributes)


def kinds(kernels):
    return [kernel["kind"] for kernel in kernels]


# ---- Attention ----


@pytest.mark.parametrize(
    ("attributes", "outputs"),
    [
        ({"is_causal": 1}, "y keys values"),
        ({"left_window_size": 2, "right_window_size": 1, "scale": 0.5}, "y keys values"),
        ({"softcap": 2.0, "qk_matmul_output_mode": 3}, "y keys values weights"),
    ],
)
def test_standard_attention(tmp_path, attributes, outputs):
    inputs = {"q": floats(2, 3, 32), "k": floats(2, 3, 16), "v": floats(2, 3, 12)}
    inputs |= {"mask": floats(3, 7) > -1, "pk": floats(2, 2, 5, 8), "pv": floats(2, 2, 5, 6)}
    nodes = [
        node("Attention", " ".join(inputs), outputs, q_num_heads=4, kv_num_heads=2, **attributes)
    ]
    kernels = check(tmp_path, nodes, inputs, None, 1e-5, run_specification, opset=25)
    assert ("attention" in kinds(kernels)) == ("softcap" not in attributes)


def test_rotary_embeddings(tmp_path):
    nodes = [
        node("RotaryEmbedding", "x cos sin ids", "whole", num_heads=4),
        node(
            "RotaryEmbedding",
            "x cos sin ids",
            "part",
            num_heads=2,
            rotary_embedding_dim=8,
            interleaved=1,
        ),
        fused("RotaryEmbedding", "x ids cos sin", "theirs"),
        fused("RotaryEmbedding", "x offset cos sin", "later", interleaved=1),
    ]
    inputs = {
        "x": floats(2, 3, 32),
        "ids": np.array([[0, 1, 2], [9, 4, 4]]),
        "offset": np.array([5]),
    }
    constants = {"cos": floats(10, 4), "sin": floats(10, 4, seed=1)}
    check_each(tmp_path, nodes, inputs, constants, tolerance=1e-6, opset=23)


def test_attention_of_encoders(tmp_path):
    nodes = [
        fused("Attention", "x w b lengths", "by_length", num_heads=2),
        fused("Attention", "x w b flags _ extra", "by_flag", num_heads=2, mask_filter_value=-5.0),
        fused("Attention", "x w b _ past", "causal present", num_heads=2, unidirectional=1),
        fused("MultiHeadAttention", "x z z b flags extra", "several", num_heads=2, scale=0.3),
        fused("QAttention", "codes w8 b step step lengths zero", "quantized", num_heads=2),
    ]
    inputs = {"x": floats(2, 5, 16), "z": floats(2, 5, 16, seed=1), "past": floats(2, 2, 2, 3, 8)}
    inputs |= {"lengths": np.int32([5, 2]), "flags": np.int32([[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]])}
    inputs |= {"extra": floats(1, 2, 5, 5), "codes": integers(np.uint8, 2, 5, 16)}
    constants = {"w": floats(16, 48) / 4, "b": floats(48), "w8": seven_bits(16, 48)}
    constants |= {"step": np.float32(0.005), "zero": np.uint8(120)}
    assert (
        kinds(check_each(tmp_path, nodes, inputs, constants, tolerance=2e-5)).count("attention")
        == 5
    )


def decoder_inputs(count, past, lengths):
    inputs = {
        "q": floats(2, count, 64),
        "k": floats(2, count, 32),
        "v": floats(2, count, 32, seed=1),
    }
    inputs |= {"pk": floats(2, 2, past, 16), "pv": floats(2, 2, past, 16, seed=1)}
    return inputs | {"last": np.int32(lengths) - 1}


def grouped(inputs, **attributes):
    names = f"{inputs[0]} pk pv last total {inputs[1]}"
    return [
        fused(
            "GroupQueryAttention", names, "y keys values", num_heads=4, kv_num_heads=2, **attributes
        )
    ]


ANGLES = {"cos": floats(12, 8), "sin": floats(12, 8, seed=1)}


@pytest.mark.parametrize(
    ("count", "past", "lengths", "extras", "attributes"),
    [
        (5, 0, [5, 5], "cos sin", {"do_rotary": 1}),
        (1, 6, [7, 3], "cos sin", {"do_rotary": 1, "rotary_interleaved": 1}),
        (1, 6, [7, 7], "cos sin ids bias", {"do_rotary": 1, "local_window_size": 3}),
        (5, 0, [5, 5], "cos sin ids _ sink", {"do_rotary": 1, "softcap": 1.5}),
        (5, 0, [5, 3], "", {"smooth_softmax": 1}),
    ],
)
def test_group_query_attention(tmp_path, count, past, lengths, extras, attributes):
    inputs = decoder_inputs(count, past, lengths)
    constants = {"total": np.int32(count + past), "sink": floats(4), **ANGLES}
    constants |= {
        "ids": (np.arange(2 * count) * 3 + 2).reshape(2, count) % 12,
        "bias": floats(2, 1, count, count + past),
    }
    check(tmp_path, grouped(("q k v", extras), **attributes), inputs, constants, 2e-5)


def test_a_row_that_is_longer_than_its_cache_fails(tmp_path):
    inputs = decoder_inputs(1, 6, [7, 9])
    module = qopt.compile(
        save(build(grouped(("q k v", "")), inputs, {"total": np.int32(7)}), tmp_path)
    )
    with pytest.raises(qopt.Error, match=r"9 is not in \[0, 8\)"):
        module(*inputs.values())


def test_an_attribute_that_qopt_does_not_know_is_refused(tmp_path):
    model = build(
        grouped(("q k v", ""), later=1), decoder_inputs(1, 6, [7, 7]), {"total": np.int32(7)}
    )
    with pytest.raises(qopt.UnsupportedError, match="attribute 'later'"):
        qopt.compile(save(model, tmp_path))


# ---- Floats ----


def test_fused_norms_and_activations(tmp_path):
    nodes = [
        fused("SkipLayerNormalization", "x z g b b", "skip _ _ sum"),
        fused("SkipSimplifiedLayerNormalization", "x z g b", "rms _ _ total", epsilon=0.1),
        node("SimplifiedLayerNormalization", "x g", "simple"),
        fused("EmbedLayerNormalization", "ids flags table table table g b flags", "embedded count"),
        fused("BiasGelu", "x b", "exact"),
        fused("FastGelu", "x b", "fast"),
        fused("QuickGelu", "x", "quick"),
        fused("FusedMatMul", "x z", "product", transB=1, alpha=0.5),
        fused("FusedMatMul", "x x", "moved", transA=1, transBatchA=1, transBatchB=1),
        fused(
            "FusedGemm",
            "table table",
            "gemm",
            transB=1,
            activation="LeakyRelu",
            activation_alpha=0.3,
        ),
        fused("FusedConv", "x filters", "conv", activation="Clip", activation_params=[-1.0, 2.0]),
    ]
    inputs = {"x": floats(2, 3, 8), "z": floats(2, 3, 8, seed=1)}
    inputs |= {"ids": np.int32([[4, 0, 2], [1, 1, 3]]), "flags": np.int32([[1, 1, 0], [1, 0, 0]])}
    constants = {
        "g": floats(8),
        "b": floats(8, seed=1),
        "table": floats(5, 8),
        "filters": floats(2, 3, 3),
    }
    outputs = " ".join(name for each in nodes for name in each.output if name)
    check(tmp_path, nodes, inputs, constants, 1e-5, outputs=outputs)


# ---- Codes ----


def test_products_of_bytes(tmp_path):
    nodes = [
        fused("DynamicQuantizeMatMul", "x w steps zeros b", "dynamic"),
        fused("MatMulIntegerToFloat", "codes w step steps zero zeros b", "scaled"),
        fused("QGemm", "codes step zero w steps zeros c", "floats", alpha=0.5),
        fused("QGemm", "codes step zero w steps zeros c coarse zero", "requantized"),
    ]
    constants = {"w": seven_bits(40, 24), "steps": np.abs(floats(24)) / 99, "b": floats(24)}
    constants |= {
        "zeros": integers(np.int8, 24) // 9,
        "step": np.float32(0.02),
        "zero": np.uint8(120),
    }
    constants |= {"c": integers(np.int16, 24).astype(np.int32), "coarse": np.float32(0.3)}
    inputs = {"x": floats(5, 40), "codes": integers(np.uint8, 5, 40)}
    assert "matmul" in kinds(check_each(tmp_path, nodes, inputs, constants, tolerance=1e-5))


def test_qlinear_operators(tmp_path):
    given, both = "x step zero", "x step zero other low"
    nodes = [
        fused("QLinearSigmoid", f"{given} fine low", "sigmoid"),
        fused("QLinearLeakyRelu", both, "leaky", alpha=0.21),
        fused("QLinearSoftmax", f"{given} fine none", "softmax", opset=13),
        fused("QLinearGlobalAveragePool", both, "global", channels_last=1),
        fused("QLinearAveragePool", both, "average", kernel_shape=[3, 1]),
        fused("QLinearConcat", f"other low {given} x other low", "joined", axis=1),
        fused("QLinearWhere", f"mask {given} x fine low other low", "picked"),
    ]
    constants = {
        "step": np.float32(0.031),
        "other": np.float32(0.0217),
        "fine": np.float32(1 / 256),
    }
    constants |= {"zero": np.uint8(120), "low": np.uint8(90), "none": np.uint8(0)}
    check_each(
        tmp_path, nodes, {"x": integers(np.uint8, 2, 3, 5, 4), "mask": floats(4) > 0}, constants
    )


def test_gather_block_quantized(tmp_path):
    gather = "GatherBlockQuantized"
    nodes = [
        fused(gather, "bytes ids scales", "plain", block_size=16),
        fused(gather, "bytes ids scales zeros", "offset", block_size=16),
        fused(gather, "bytes ids few", "wide", block_size=16, bits=8),
        fused(gather, "nibbles ids scales", "signed", block_size=16),
        fused(gather, "nibbles ids scales", "columns", block_size=16, gather_axis=1),
    ]
    constants = {"bytes": integers(np.uint8, 7, 24), "scales": floats(7, 3), "few": floats(7, 2)}
    constants["zeros"] = integers(np.uint8, 7, 2)
    constants["nibbles"] = (integers(np.int8, 7, 48) >> 4).astype(ml_dtypes.int4)
    check_each(tmp_path, nodes, {"ids": np.array([[6, 0, -2]])}, constants, dynamic="nm")

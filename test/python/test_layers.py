"""Every way into, around and out of qopt's layers: none may be wrong in silence."""

import copy
import io
import json
import warnings

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.nn.utils import parametrizations, prune
from transformers.pytorch_utils import Conv1D

import qopt
from qopt import recipe
from tool_support import ROOT
from torch_checks import assert_close, assert_same_bits

FORMATS = "fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"
TOKENS = torch.tensor([[1, 7, 2, 0]])

pytestmark = pytest.mark.filterwarnings("error:qopt", "error:the state_dict")


def mlp():
    return nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8))


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=200, n_embd=64, n_head=4, n_layer=1, n_positions=16, initializer_range=0.1
    )
    return transformers.GPT2LMHeadModel(config).eval()


def tied_model(rows=8, embedding=nn.Embedding):
    model = nn.Sequential(embedding(rows, 32), Conv1D(32, 32), nn.Linear(32, rows, bias=False))
    model[2].weight = model[0].weight
    return model


def stored_bytes(model):
    return sum(each.nbytes for each in (*model.parameters(), *model.buffers()))


def strict(model):
    return torch.compile(model, backend="qopt", fullgraph=True, options={"strict": True})


# ---- Which layers are reached ----


@torch.no_grad()
def test_gpt2_is_quantized_and_its_tied_weight_stored_once():
    model = gpt2()
    wide, wide_bytes = model(TOKENS).logits, stored_bytes(model)
    qopt.quantize_(model, "int8", lambda layer, name: layer.in_features >= 64)
    assert stored_bytes(model) < 0.3 * wide_bytes
    assert sum(each.nbytes for each in model.state_dict().values()) < 0.31 * wide_bytes
    assert model.transformer.h[0].mlp.c_fc.weight.shape == (64, 256)
    logits = model(TOKENS).logits
    assert 0 < (logits - wide).norm() < 0.04 * wide.norm()
    assert (strict(model)(TOKENS, use_cache=False).logits - logits).norm() < 0.01 * wide.norm()
    model.tie_weights()
    assert_same_bits(model(TOKENS).logits, logits)


class ScaledEmbedding(nn.Embedding):
    def forward(self, tokens):
        return super().forward(tokens) * 3


@pytest.mark.parametrize("weights", [*FORMATS, qopt.Float8CurrentScalingQuantizer()], ids=str)
@torch.no_grad()
def test_a_tied_embedding_reads_the_codes_of_its_linear(weights):
    model = tied_model(300, ScaledEmbedding)
    model[0].weight.mul_(torch.arange(1, 301)[:, None])
    qopt.quantize_(model, weights)
    tokens = torch.tensor([[0, 299, 128], [127, 5, 5]])
    expected = model[2].weight[tokens] * 3
    assert model[0].weight_data is model[2].weight_data
    assert_same_bits(model[0](tokens), expected)
    assert_same_bits(strict(model[0])(tokens), expected)
    assert_same_bits(qopt.compile(torch.export.export(model[0], (tokens,)))(tokens), expected)
    with pytest.raises(IndexError):
        model[0](torch.tensor([300]))


@pytest.mark.parametrize("assign", [False, True])
def test_ties_survive_copying_and_loading(assign):
    model, other = (qopt.quantize_(tied_model(8, ScaledEmbedding), "nvfp4") for _ in range(2))
    saved = safetensors.torch.save(model.state_dict())
    other.load_state_dict(safetensors.torch.load(saved), assign=assign)
    moved = copy.deepcopy(model)._apply(torch.clone)
    torch.save(model, file := io.BytesIO())
    for each in (other, moved, torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert each[0].weight_data is each[2].weight_data is not model[2].weight_data
        assert_same_bits(each(TOKENS), model(TOKENS))
    assert "weight_data" in model[0].state_dict()  # A part of the model is whole too.


def test_tied_linears_share_their_codes():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    model[1].weight = model[0].weight
    qopt.quantize_(model, "fp8")
    assert model[0].weight_data is model[1].weight_data
    assert not torch.equal(model[0].bias, model[1].bias)


class ZeroBias(nn.Linear):
    def reset_parameters(self):
        super().reset_parameters()
        nn.init.zeros_(self.bias)


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("convert", [qopt.convert_, lambda m, **k: qopt.quantize_(m, "int8", **k)])
def test_what_stays_wide_is_named(convert):
    patched = nn.Linear(8, 8)
    patched.forward = patched.forward
    layers = {
        "plain": ZeroBias(8, 8),
        "doubling": Doubling(8, 16),
        "normed": parametrizations.orthogonal(nn.Linear(8, 8), use_trivialization=False),
        "patched": patched,
        "declined": nn.Linear(8, 8),
        "attention": nn.MultiheadAttention(8, 2),
    }
    model = nn.ModuleDict(layers)
    with pytest.warns(UserWarning, match="converted 1 linear layers, and left 90%") as caught:
        convert(model, filter_fn=lambda _, name: name != "declined")
    assert caught[0].filename == __file__
    for line in (
        "30% in 'attention': MultiheadAttention is not a linear layer",
        "20% in 'doubling': Doubling has methods of its own",
        "10% in 'attention.out_proj': nn.MultiheadAttention reads it without calling",
        "the layer is parametrized",
        "10% in 'patched': the layer's forward has been replaced",
        "10% in 'declined': filter_fn declined it",
    ):
        assert line in str(caught[0].message)
    assert isinstance(model["plain"], qopt.Linear | qopt.QuantizedLinear)
    with pytest.warns(UserWarning, match="converted 0 linear layers, and left 100%"):
        convert(mlp(), filter_fn=lambda *_: False)


def test_quantizing_again_says_that_it_does_nothing():
    with pytest.warns(UserWarning, match="quantized already keep their format"):
        qopt.quantize_(qopt.quantize_(mlp(), "int8"), "fp8")


def test_a_pruned_layer_is_refused_and_the_model_stays_whole():
    model, x = mlp(), torch.randn(2, 64)
    prune.l1_unstructured(model[3], "weight", 0.5)
    expected = model(x)
    with pytest.raises(qopt.InvalidArgumentError, match=r"cannot quantize '3'.*prune\.remove"):
        qopt.quantize_(model, "int8")
    assert_same_bits(model(x), expected)
    prune.remove(model[3], "weight")
    assert (qopt.quantize_(model, "int8")[3].weight == 0).sum() == 128


@pytest.mark.parametrize("is_compiled", [False, True])
def test_conv1d_trains_like_a_linear(is_compiled):
    layer, twin = Conv1D(32, 64), qopt.Linear(64, 32)
    twin.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
    weight, x = layer.weight, torch.randn(2, 16, 64)
    qopt.convert_(layer)
    assert layer.weight is weight and isinstance(layer, Conv1D)
    assert_close(layer(x), twin(x))
    with qopt.autocast(recipe=recipe.MXFP8BlockScaling()):
        y, expected = (strict(layer) if is_compiled else layer)(x), twin(x)
    (y.sum() + expected.sum()).backward()
    assert_close(y, expected)
    assert_close(weight.grad.T, twin.weight.grad)
    assert (y - layer(x)).norm() > 0.01 * y.norm()


def test_the_error_report_knows_that_conv1d_is_transposed():
    original = nn.Sequential(Conv1D(32, 32))
    model = qopt.quantize_(copy.deepcopy(original), "int8")
    tensors = qopt.error_report(model, torch.randn(4, 32), original=original).to_dict()["tensors"]
    assert [35 < each["local_snr"] < 55 for each in tensors if each["role"] == "weight"] == [True]


# ---- Calls that would go around a layer ----


def encoder():
    layer = nn.TransformerEncoderLayer(32, 2, 512, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 2).eval()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("convert", [qopt.convert_, lambda model: qopt.quantize_(model, "mxfp8")])
def test_the_encoders_fast_path_does_not_skip_the_layers(convert, is_padded):
    model, x = encoder(), torch.randn(2, 5, 32)
    is_real = torch.arange(5) < torch.tensor([[5], [3 if is_padded else 5]])
    mask = {"src_key_padding_mask": ~is_real} if is_padded else {}
    wide = model(x, **mask)[is_real]
    convert(model)
    with qopt.autocast(recipe=recipe.MXFP8BlockScaling()), torch.no_grad():
        evaluated, expected = model(x, **mask)[is_real], model.train()(x, **mask)[is_real]
    assert (evaluated - expected).norm() < 0.1 * (expected - wide).norm()


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_inputs(layout):
    layer, parts = qopt.quantize_(nn.Linear(32, 8), "int8"), [torch.randn(n, 32) for n in (3, 1)]
    results = layer(torch.nested.nested_tensor(parts, layout=layout)).unbind()
    for result, part in zip(results, parts, strict=True):
        assert_close(result, layer(part))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_torch_autocast_sets_the_dtype(is_compiled):
    layer, x = qopt.quantize_(nn.Linear(32, 8), "int8"), torch.randn(2, 32, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = (torch.compile(layer, backend="qopt", fullgraph=True) if is_compiled else layer)(x)
    assert_same_bits(y.detach(), copy.deepcopy(layer).bfloat16()(x.detach().bfloat16()))
    y.sum().backward()
    assert x.grad.dtype == torch.float32


@pytest.mark.parametrize(
    "statement",
    [
        "layer.weight.data += delta",
        "layer.weight += delta",
        "layer.weight.data = delta",
        "layer.weight = nn.Parameter(delta)",
        "layer.weight = None",
        "layer.weight[0] = 0",
        "layer.weight.detach().T[1].zero_()",
        "layer.weight.chunk(2)[0].copy_(delta[:4])",
        "nn.init.normal_(layer.weight)",
        "torch.add(delta, delta, out=layer.weight)",
        "torch.ops.aten.add_.Tensor(layer.weight, delta)",
        "torch._foreach_add_([layer.weight], [delta])",
        "nn.functional.relu(layer.weight, inplace=True)",
        "with torch.inference_mode(): layer.weight.mul_(2)",
    ],
)
def test_writing_a_quantized_weight_raises(statement):
    layer = qopt.quantize_(nn.Linear(32, 8), "int8")
    with pytest.raises(qopt.UnsupportedError, match="its weight cannot be changed"):
        exec(statement, {"torch": torch, "nn": nn, "layer": layer, "delta": torch.ones(8, 32)})


def test_reading_a_quantized_weight_gives_plain_tensors():
    weight = (layer := qopt.quantize_(nn.Linear(32, 8), "int8")).weight
    torch.save(weight, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    for each in (weight.clone(), weight * 1, copy.deepcopy(weight), loaded):
        assert type(each) is torch.Tensor
        assert torch.equal(each.add_(0), layer.weight_data * layer.weight_scales)
    assert torch.equal(torch.zeros(8, 32).add_(weight), weight)
    assert not weight.numpy().flags.writeable


# ---- Saving and loading ----


def without_records(state):
    """As qopt 0.1.0 saved it."""
    return {
        key: value for key, value in state.items() if value.dtype != torch.uint8 or value.ndim > 1
    }


@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize("saved", FORMATS)
def test_another_format_is_refused_and_nothing_changes(saved, has_records):
    state, x = qopt.quantize_(mlp(), saved).state_dict(), torch.randn(2, 64)
    state["0.weight"] = state["0.weight"] * 2
    for name in set(FORMATS) - {saved}:
        model = qopt.quantize_(mlp(), name)
        before = model(x)
        with pytest.raises(qopt.InvalidArgumentError, match=f"'1'.*'{saved}'.*model.*'{name}'"):
            model.load_state_dict(state if has_records else without_records(state), strict=False)
        assert_same_bits(model(x), before)


def test_the_record_tells_what_dtypes_cannot():
    def layer(*quantizers, inputs=64):
        return qopt.quantize_(nn.Linear(inputs, 8), *quantizers)

    state = layer(qopt.IntQuantizer(4, 32)).state_dict()
    with pytest.raises(RuntimeError, match=r"block=1x32.*block=1x48"):
        layer(qopt.IntQuantizer(4, 48)).load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"shape \[8, 64\], but the model \[8, 63\]"):
        layer(qopt.IntQuantizer(4, 32), inputs=63).load_state_dict(state)
    with pytest.warns(UserWarning, match=r"activations \[not quantized\].*goes on as 'da8w4'"):
        layer("da8w4").load_state_dict(state)


def test_bad_state_dicts():
    layer = qopt.quantize_(nn.Linear(32, 8), "int8")
    state = layer.state_dict()
    fields = json.loads(bytes(state["weight"].tolist()))
    newer = torch.tensor([*json.dumps(fields | {"qopt.layer": 2}).encode()], dtype=torch.uint8)
    for bad, message in [
        (state | {"weight": newer}, "version 2.*upgrade qopt"),
        (state | {"weight": state["weight"][:-3]}, "record of 'the layer' is damaged"),
        (state | {"weight_scales": state["weight_scales"].half()}, "weight_scales float16"),
        ({"weight_data": state["weight_data"]}, r"has weight_data int8 \[8, 32\], but"),
        (nn.Linear(32, 8).state_dict(), "has it wide"),
    ]:
        with pytest.raises(qopt.Error, match=message):
            layer.load_state_dict(bad, strict=False)
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        nn.Linear(32, 8).load_state_dict(state, strict=False)


def test_from_pretrained_gives_no_random_model(tmp_path):
    model = qopt.quantize_(gpt2(), "int8")
    model.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    other = qopt.quantize_(gpt2(), "int8")
    other.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert_same_bits(other(TOKENS).logits, model(TOKENS).logits)


# ---- What qopt 0.1.0 stored ----


@pytest.fixture
def stored():
    return torch.load(ROOT / "test/stored/Inputs/layers.pt", weights_only=False)


@pytest.mark.parametrize("name", FORMATS)
def test_stored_quantized_layers(name, stored):
    case, fresh = stored[name], qopt.quantize_(nn.Linear(32, 4), name)
    fresh.load_state_dict(case["state"])
    assert_close(fresh(case["x"]), case["y"])
    assert_close(case["model"](case["x"]), case["y"])
    assert_same_bits(case["model"].weight.clone(), fresh.weight.clone())
    case["model"].load_state_dict(fresh.state_dict())
    assert case["model"]._forward_pre_hooks  # Which keeps the encoder's fast path away.


def test_stored_wide_weights_give_the_model_that_was_saved(stored):
    case, model = stored["tied"], qopt.quantize_(tied_model(), "int8")
    with pytest.warns(UserWarning, match="those layers are wide again"):
        model.load_state_dict(case["state"])
    assert [type(layer) for layer in model] == [nn.Embedding, Conv1D, qopt.QuantizedLinear]
    assert_close(model(case["x"]), case["y"])
    assert_close(case["model"](case["x"]), case["y"])
    model[2].weight = model[0].weight  # As tie_weights does.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert type(qopt.quantize_(model, "int8")[1]) is qopt.QuantizedLinear


def test_stored_training_layers_and_quantizers(stored):
    case, fresh = stored["training"], qopt.Linear(32, 4)
    fresh.load_state_dict(case["state"])
    assert_close(case["model"](case["x"]), case["y"])
    assert_close(fresh.scaling["input"].scale, 448 / case["x"].abs().max())
    with qopt.autocast(recipe=recipe.DelayedScaling(amax_history_len=4)):
        assert_same_bits(fresh(case["x"]), case["model"](case["x"]))
    assert stored["quantizer"] == qopt.IntQuantizer(4, 32)


def test_only_layers_that_could_be_skipped_have_hooks():
    from autocast_support import tiny_llama

    for extra, has_hooks in (nn.Identity(), False), (encoder(), True):
        model = tiny_llama()
        model.extra = extra
        qopt.quantize_(model, "int8")
        assert any(each._forward_pre_hooks for each in model.modules()) == has_hooks

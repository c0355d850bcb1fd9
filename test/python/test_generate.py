"""A model from qopt.from_pretrained serves transformers' calls as the plain model does."""

import copy
import pickle
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers

import qopt
from checkpoint_support import SIZES, TOKENS, tiny
from qopt._program import Program
from tool_support import ROOT

CLOSE = {"rtol": 1e-3, "atol": 1e-3}


def word_tokenizer():
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(SIZES["vocab_size"])}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="w0")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """qopt's model, which has compiled, and the plain one. One layer has a sliding window."""
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    plain = tiny("qwen3", torch.float32, use_sliding_window=True, sliding_window=6, **layers)
    plain.save_pretrained(folder := tmp_path_factory.mktemp("model"))
    model = qopt.from_pretrained(folder, strict=True)
    model(TOKENS)
    return model, plain.requires_grad_(False)


@pytest.fixture
def ready(pair, monkeypatch):
    def refuse(*_):
        raise AssertionError("it compiles again")

    pair[0](TOKENS)  # An earlier test may have called qopt.clear_weight_cache().
    monkeypatch.setattr(Program, "finish", refuse)
    return pair


def padded(*lengths):
    torch.manual_seed(sum(lengths))
    mask = torch.arange(max(lengths)).flip(0) < torch.tensor(lengths)[:, None]
    return {"input_ids": torch.randint(1, 96, mask.shape) * mask, "attention_mask": mask.long()}


@pytest.mark.parametrize(
    ("lengths", "settings"),
    [
        ((1,), {"max_new_tokens": 1}),
        ((9,), {"max_new_tokens": 200}),
        ((130,), {"max_new_tokens": 3}),
        ((2, 11, 5), {"max_new_tokens": 12}),
        ((4, 7), {"max_new_tokens": 9, "do_sample": True, "top_k": 5, "num_return_sequences": 2}),
        ((3, 8), {"max_new_tokens": 9, "num_beams": 3}),
        ((8,), {"max_new_tokens": 4, "use_cache": False}),
        ((20,), {"max_new_tokens": 4, "prefill_chunk_size": 8}),
        ((40,), {"max_new_tokens": 30, "prompt_lookup_num_tokens": 3}),
    ],
    ids=str,
)
def test_every_request_runs_on_one_compilation(ready, lengths, settings):
    results = []
    for model in ready:
        inputs = padded(*lengths)
        results.append(model.generate(**inputs, **settings))
    assert torch.equal(*results)


def test_plain_calls(ready):
    for keywords in [
        {},
        {"labels": TOKENS},
        {"logits_to_keep": 3, "use_cache": False},
        {"logits_to_keep": torch.tensor([0, -1]), "position_ids": TOKENS},
        {"logits_to_keep": torch.arange(30) % 7},
    ]:
        ours, theirs = (model(TOKENS, **keywords) for model in ready)
        assert ours.keys() == theirs.keys()
        torch.testing.assert_close((ours.logits, ours.loss), (theirs.logits, theirs.loss), **CLOSE)
    assert isinstance(ready[0](TOKENS, return_dict=False), tuple)
    with pytest.raises(qopt.InvalidArgumentError, match="attention_mask has shape"):
        ready[0](TOKENS, torch.ones(1, 3))
    with pytest.raises(qopt.Error, match=r"index 1\d+ is not in \[0, 96\)"):
        ready[0](TOKENS + 1000)


def test_the_last_layer_ends_on_the_kept_tokens(ready):
    rewrites = qopt.explain(ready[0], TOKENS).to_dict()["rewrites"]
    assert [it["applied"] for it in rewrites if it["name"] == "pick-rows-first"] == [True]


def test_caches_pass_between_compiled_and_plain_calls(ready):
    model, plain = ready
    expected = plain(TOKENS).logits
    for first, second in [(model, plain), (plain, model), (model, model)]:
        with torch.inference_mode(first is second):
            cache = first(TOKENS[:, :8]).cache
        fork = copy.deepcopy(cache)
        second(TOKENS[:, :2], past_key_values=fork)
        torch.testing.assert_close(
            second(TOKENS[:, 8:], cache=cache).logits, expected[:, 8:], **CLOSE
        )


def test_pipeline_and_streaming(ready, capsys):
    tokenizer, settings = word_tokenizer(), {"max_new_tokens": 5, "do_sample": False}
    ours, theirs = (
        transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)(
            "w5 w6", **settings
        )
        for model in ready
    )
    assert ours == theirs
    capsys.readouterr()
    streamer = transformers.TextStreamer(tokenizer)
    ready[0].generate(torch.tensor([[5, 6]]), streamer=streamer, **settings)
    assert (
        capsys.readouterr().out.replace(" ", "")
        == theirs[0]["generated_text"].replace(" ", "") + "\n"
    )


def test_a_call_that_cannot_be_compiled_says_so(pair, tmp_path, caplog):
    with pytest.raises(qopt.UnsupportedError, match="it is given output_hidden_states"):
        pair[0](TOKENS, output_hidden_states=True)
    pair[1].save_pretrained(tmp_path)
    model, calls = qopt.from_pretrained(tmp_path), []
    assert len(model(TOKENS, output_hidden_states=True).hidden_states) == 3
    assert "one layer at a time, which is slow: it is given output_hidden_states" in caplog.text
    model.model.norm.register_forward_hook(lambda *_: calls.append(1))
    assert (
        qopt.explain(model, TOKENS).to_dict()["fallbacks"][0]["reason"] == "'model.norm' has a hook"
    )
    assert calls == [1]


def test_a_parameter_that_comes_to_need_gradients_is_seen(ready):
    model, _ = ready
    model.model.norm.requires_grad_(True)
    try:
        with pytest.raises(qopt.UnsupportedError, match="its parameters need gradients"):
            model(TOKENS)
        with torch.no_grad():
            assert not model(TOKENS).logits.requires_grad
    finally:
        model.model.norm.requires_grad_(False)


def test_copies_are_independent_and_changes_are_seen(pair):
    model, plain = pair
    before = model(TOKENS).logits
    ours, theirs = pickle.loads(pickle.dumps(copy.deepcopy(model))), copy.deepcopy(plain)
    assert torch.equal(ours(TOKENS).logits, before)
    for each in (ours, theirs):
        each.lm_head.weight.data.mul_(2)
    torch.testing.assert_close(ours(TOKENS).logits, theirs(TOKENS).logits, **CLOSE)
    assert torch.equal(model(TOKENS).logits, before)


def test_a_write_to_one_row_is_seen_after_clearing(tmp_path):
    tiny().save_pretrained(tmp_path)
    model = qopt.from_pretrained(tmp_path, strict=True)
    assert model(TOKENS).logits[..., 5].any()
    model.lm_head.weight.data[5] = 0
    qopt.clear_weight_cache()
    assert not model(TOKENS).logits[..., 5].any()


def test_an_encoder(tmp_path):
    torch.manual_seed(0)
    plain = transformers.BertModel(transformers.BertConfig(**SIZES)).eval()
    plain.save_pretrained(tmp_path)
    model = qopt.from_pretrained(tmp_path, strict=True)
    for lengths in [(1,), (4, 9, 2)]:
        ours, theirs = (each(**padded(*lengths)) for each in (model, plain))
        assert type(ours) is type(theirs)
        torch.testing.assert_close(dict(ours), dict(theirs), **CLOSE)


def test_quantizing_on_loading(tmp_path):
    plain = tiny(tie_word_embeddings=True)
    plain.save_pretrained(tmp_path)
    model = qopt.from_pretrained(tmp_path, quantize="da8w4", strict=True)
    assert model.lm_head.weight_data is model.model.embed_tokens.weight_data
    assert model.lm_head.weight_data.dtype == torch.int8
    kernels = [each.get("impl", "") for each in qopt.explain(model, TOKENS).to_dict()["kernels"]]
    assert [each[:2] for each in kernels if ".dot-i" in each] == ["i4"] * 4 + ["i8"]
    expected = plain(TOKENS).logits.float()
    assert (model(TOKENS).logits - expected).norm() < 0.5 * expected.norm()
    noise = qopt.error_report(model, input_ids=TOKENS, original=plain)
    assert "down_proj" in str(noise)


def test_a_format_that_only_qopt_reads(tmp_path):
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=1, n_head=2)
    model = qopt.quantize_(transformers.GPT2LMHeadModel(config).eval(), "nvfp4")
    with pytest.warns(UserWarning, match="has no Conv1D layers"):
        model.save_pretrained(tmp_path)
    opened = qopt.from_pretrained(tmp_path, strict=True)
    torch.testing.assert_close(opened(TOKENS).logits, model(TOKENS).logits, **CLOSE)


def test_the_command(tmp_path):
    pytest.importorskip("transformers", "5.27")
    plain = tiny(dtype=torch.float32)
    for each in (plain, word_tokenizer()):
        each.save_pretrained(tmp_path)
    command = [sys.executable, "-m", "qopt", "generate", tmp_path, "w5 w6", "--tokens", "4"]
    library = tmp_path / "model.so"
    text = subprocess.check_output([*command, "--save", library, "--context", "16"], text=True)
    expected = plain.generate(torch.tensor([[5, 6]]), max_new_tokens=4)[0, 2:].tolist()
    assert text.split() == [f"w{token}" for token in expected]
    cache = [torch.zeros(1, 2, 16, 32) for _ in range(2)]
    logits = qopt.compile(library)(torch.tensor([[5, 6]]), torch.tensor(0), *cache)
    assert logits.argmax() == expected[0]


def test_the_first_example_of_the_readme(tmp_path, capsys):
    for each in (tiny(), word_tokenizer()):
        each.save_pretrained(tmp_path)
    example = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    exec(example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tmp_path)), names)
    assert len(capsys.readouterr().out.split()) > 3
    assert "i4.dot-" in str(qopt.explain(names["model"], TOKENS))

"""What from_pretrained keeps on disk serves the next load, and never another model."""

import sys

import pytest
import torch

import qopt
from checkpoint_support import TOKENS, tiny
from qopt._models import decoder
from qopt._torch.calibration import rounding
from qopt._torch.checkpoints import kept


class CompilesError(Exception):
    pass


def refuse(*_):
    raise CompilesError


def load(folder, **keywords):
    return qopt.from_pretrained(folder / "model", quantize="da8w4", strict=True, **keywords)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder with a checkpoint and its cache, and the logits of the first load."""
    folder = tmp_path_factory.mktemp("kept")
    tiny().save_pretrained(folder / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QOPT_CACHE_DIR", str(folder / "cache"))
        patch.setattr(kept, "_SMALL_BYTES", 0)
        logits = load(folder)(TOKENS).logits
        patch.setattr(decoder, "compile_function", refuse)
        yield folder, logits


def test_the_next_load_neither_rounds_nor_compiles(first, monkeypatch):
    monkeypatch.setattr(rounding, "searched", refuse)
    model = load(first[0])
    assert torch.equal(model(TOKENS).logits, first[1])
    assert "i4.dot-" in str(qopt.explain(model, TOKENS))


def patch_a_function(model, patch):
    module = sys.modules[type(model).__module__]
    patch.setattr(module, "rotate_half", lambda x: x)


CHANGES = {
    "one code": lambda model, _: model.lm_head.weight_data.numpy().__setitem__((7, 7), 99),
    "one number": lambda model, _: model.model.norm.weight.data[3:4].fill_(5),
    "an attribute": lambda model, _: setattr(model.model.norm, "variance_epsilon", 1.0),
    "the configuration": lambda model, _: setattr(model.config, "_attn_implementation", "eager"),
    "a layer": lambda model, _: setattr(model.model.layers[0].mlp, "act_fn", torch.nn.ReLU()),
    "a function": patch_a_function,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_the_first_call_compiles(first, change, monkeypatch):
    model = load(first[0])
    CHANGES[change](model, monkeypatch)
    with pytest.raises(CompilesError):
        model(TOKENS)


def test_other_options_compile(first):
    with pytest.raises(CompilesError):
        load(first[0], disable=["concat-linear"])(TOKENS)


def test_the_size_is_bounded_and_damage_is_a_miss(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("QOPT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("QOPT_MODEL_CACHE_GB", "0.0025")

    def keep(key, count=250_000):
        (found,) = kept.Entry(key).tensors("x", lambda: [torch.full([count], float(key))])
        assert found.tolist() == [key] * count
        return sorted(tmp_path.rglob("*.safetensors"))

    assert [len(keep(key)) for key in (1, 2, 3)] == [1, 2, 2]
    for path in keep(3):
        path.write_bytes(path.read_bytes()[:1000])
    keep(3)
    assert len(keep(4, 1_000_000)) == 2
    assert "larger than QOPT_MODEL_CACHE_GB" in caplog.text
    monkeypatch.setenv("QOPT_MODEL_CACHE_GB", "lots")
    with pytest.raises(qopt.InvalidArgumentError, match="not 'lots'"):
        keep(5)

"""Whole models against eager."""

import pytest
import torch

import qopt
from torch_checks import ROUTES, assert_close, assert_same_bits, check
from torch_models import MODELS

EXACT = {"fp8_cat_dq_q", "mxfp8_quant", "torchao_to_mx", "int8_dynamic"}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", MODELS)
def test_quantized_model(name, route, options):
    check(*MODELS[name](), route, options, assert_same_bits if name in EXACT else assert_close)


def small_transformer(kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 4, "attn_implementation": "eager", "use_cache": False}
    if kind == "llama":
        config = transformers.LlamaConfig(num_key_value_heads=2, **sizes)
        return transformers.LlamaForCausalLM(config).eval()
    return transformers.BertModel(transformers.BertConfig(**sizes)).eval()


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask)[0]


@pytest.mark.parametrize("route", ["exported", "backend"])
@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_transformer(kind, route, options):
    tokens = torch.randint(50, (2, 7))
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    check(FirstOutput(small_transformer(kind)), [tokens, mask], route, options, assert_close)


def test_transformer_with_dynamic_batch_and_length(options):
    model, tokens = FirstOutput(small_transformer("llama")), torch.randint(50, (2, 7))
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (tokens, tokens * 0 + 1), dynamic_shapes=(axes, axes))
    other = torch.randint(50, (3, 5))
    actual = qopt.compile(program, **options)(other, torch.ones_like(other))
    assert_close(actual, model(other, torch.ones_like(other)).detach())

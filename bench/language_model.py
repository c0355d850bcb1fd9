"""The decoder that the whole-model suites share, in each contender's format."""

import copy
import functools
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torchao.quantization import Int8WeightOnlyConfig, quantize_

import qopt
from bench.spec import AbsentError
from examples.generate import MODEL

GROUP = 32


class PackedInt4Linear(nn.Module):
    """On the kernel that torchao's int4 weights call on a CPU."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        groups = linear.weight.float().unflatten(1, (-1, GROUP))
        low, high = groups.aminmax(dim=-1, keepdim=True)
        scales = ((high - low) / 15).clamp(min=1e-8)
        codes = ((groups - low) / scales).round().int().flatten(1)
        self.codes = nn.Buffer(torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1))
        affine = torch.cat([scales, low + 8 * scales], dim=-1)
        self.affine = nn.Buffer(affine.transpose(0, 1).contiguous().bfloat16())

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch._weight_int4pack_mm_for_cpu(
            x.flatten(0, -2), self.codes, GROUP, self.affine
        )
        return y.reshape(*x.shape[:-1], -1)


@functools.cache
def original(is_small: bool) -> Any:
    if is_small:
        torch.manual_seed(0)
        sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(
            "llama", vocab_size=512, num_hidden_layers=1, **sizes
        )
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    transformers.logging.disable_progress_bar()
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    except OSError as error:
        raise AbsentError(f"cannot load {MODEL}") from error


def in_format(name: str, is_small: bool) -> Any:
    """Every linear is quantized, the last one too. qopt's embedding reads that one's codes."""
    model = copy.deepcopy(original(is_small))
    if name == "torchao int8":
        model.lm_head.weight = nn.Parameter(model.lm_head.weight.clone())
        quantize_(model, Int8WeightOnlyConfig())
    elif name == "torchao int4":
        for path, layer in list(model.named_modules()):
            if isinstance(layer, nn.Linear):
                model.set_submodule(path, PackedInt4Linear(layer))
    elif name != "bf16":
        qopt.quantize_(model, name)
    return model


def text(count: int, is_small: bool) -> Tensor:
    """The first tokens of four chapters of the Python reference, which every Python carries."""
    if is_small:
        return torch.randint(512, (1, count), generator=torch.Generator().manual_seed(0))
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    chapters = "".join(topics[name] for name in ("objects", "execmodel", "types", "specialnames"))
    return torch.tensor([tokenizer.encode(chapters, verbose=False)[:count]])

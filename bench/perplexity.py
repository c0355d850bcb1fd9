"""python -m bench.perplexity [FORMAT...]: SmolLM2-135M on a fixed text.

Compiled by qopt, beside plain PyTorch on the dequantized weights.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from bench import language_model, plain, pytorch

FORMATS = ("bf16", "fp8", "int8", "mxfp8", "mxfp4", "nvfp4", "da8w4")
TOKENS = 1024
PASSAGES = 16  # On one alone, flipped codes move even PyTorch's figure by more than the tolerance.
TOLERANCE = 0.01


def loss(model: Any, passage: Tensor) -> Tensor:
    logits = model(passage[None, :-1], use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), passage[1:])


def perplexity(model: Any, passages: Tensor) -> float:
    return torch.stack([loss(model, passage) for passage in passages]).mean().exp().item()


@torch.no_grad()
def main() -> bool:
    text = language_model.text(PASSAGES * (TOKENS + 1), is_small=False)
    passages, agrees = text.view(PASSAGES, TOKENS + 1), True
    print("| format | PyTorch | qopt | difference |\n|---|---|---|---|")
    for name in sys.argv[1:] or FORMATS:
        torch.compiler.reset()
        model = language_model.in_format(name, is_small=False)
        eager = perplexity(plain.in_plain_pytorch(model, name), passages)
        compiled = perplexity(pytorch.compile_whole(model, "qopt", strict=True), passages)
        print(
            f"| {name} | {eager:.2f} | {compiled:.2f} | {compiled / eager - 1:+.2%} |", flush=True
        )
        agrees &= abs(compiled / eager - 1) <= TOLERANCE
    return agrees


if __name__ == "__main__":
    sys.exit(0 if main() else 1)

"""Generates text with a quantized language model, compiled whole.

    python examples/generate.py "What is a compiler?" --format da8w4 --save model.so

One compiled function serves the prompt and every later token. generate.c runs the saved library.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

import qopt

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """Reads `tokens` at the positions from `start` on, and gives the logits of the next token.

    `cache` has each layer's keys and values, which are updated in place.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, start: Tensor, *cache: Tensor) -> Any:
        past: Any = transformers.StaticCache(self.model.config, cache[0].shape[2])
        for layer, keys, values in zip(past.layers, cache[::2], cache[1::2], strict=True):
            layer.keys, layer.values, layer.cumulative_length = keys, values, start.clone()
            layer.batch_size, layer.device, layer.is_initialized = keys.shape[0], keys.device, True
        return self.model(tokens, past_key_values=past, logits_to_keep=1).logits[:, 0].float()


def empty_cache(model: Any, length: int, batch: int = 1) -> list[Tensor]:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    depth = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    shape = batch, heads, length, depth
    return [torch.zeros(shape, dtype=model.dtype) for _ in range(2 * config.num_hidden_layers)]


@torch.no_grad()
def compile_step(model: Any, cache: Sequence[Tensor], cpu: str = "native") -> qopt.Module:
    """For any number of tokens that fits the cache."""
    inputs = torch.zeros(cache[0].shape[0], 2, dtype=torch.int64), torch.tensor(0), *cache
    shapes = torch.export.ShapesCollection()
    shapes[inputs[0]] = {1: torch.export.Dim.DYNAMIC}
    return qopt.compile(torch.export.export(Step(model), inputs, dynamic_shapes=shapes), cpu=cpu)


def generate(step: Any, prompt: Sequence[int], cache: Sequence[Tensor]) -> Iterator[int]:
    """The likeliest token each time, until the cache is full."""
    tokens, start = list(prompt), 0
    while start + len(tokens) <= cache[0].shape[2]:
        logits = step(torch.tensor([tokens]), torch.tensor(start), *cache)
        tokens, start = [int(logits.numpy().argmax())], start + len(tokens)
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Generates text with a quantized model.")
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--format", default="fp8", help="as for qopt.quantize_ (default: fp8)")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--save", metavar="LIBRARY.so", help="also write the compiled model")
    parser.add_argument("--cpu", help="only save, for another CPU such as neoverse-v1")
    arguments = parser.parse_args()
    if arguments.cpu and not arguments.save:
        parser.error("--cpu needs --save")

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    text = arguments.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text)

    qopt.quantize_(model, arguments.format)
    cache = empty_cache(model, len(prompt) + arguments.tokens)
    step = compile_step(model, cache, arguments.cpu or "native")
    if arguments.save:
        step.save(arguments.save)
        print("The prompt's tokens:", *prompt, file=sys.stderr)
    if arguments.cpu:
        return

    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    times = [time.perf_counter()]
    for token in generate(step, prompt, cache):
        times.append(time.perf_counter())
        streamer.put(torch.tensor([token]))
        if token == tokenizer.eos_token_id or len(times) > arguments.tokens:
            break
    streamer.end()
    speed = (len(times) - 1) / (times[-1] - times[0])
    print(f"{len(times) - 1} tokens in {arguments.format}, {speed:.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()

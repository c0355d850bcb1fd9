"""`python -m qopt generate`."""

import argparse
import sys
import time
from typing import Any

import transformers

from qopt._errors import FileError, UnsupportedError
from qopt._models import from_pretrained
from qopt._models.decoder import Decoder
from qopt._program import Options


class _TimedStreamer(transformers.TextStreamer):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []
        """Of the prompt, then of each new token."""

    def put(self, value: Any) -> None:
        self.times.append(time.perf_counter())
        super().put(value)  # type: ignore[no-untyped-call]


def _encode(tokenizer: Any, prompt: str) -> Any:
    if not tokenizer.chat_template:
        return tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")


def generate(arguments: argparse.Namespace) -> int:
    name = arguments.model
    model = from_pretrained(name, quantize=arguments.quantize, activations=arguments.activations)
    if not model.can_generate():
        raise UnsupportedError(f"'{name}' is a {type(model).__name__}, which generates no text")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot load the tokenizer of '{name}': {error}") from error
    inputs = _encode(tokenizer, arguments.prompt)
    if not inputs["input_ids"].numel():
        raise UnsupportedError("the prompt has no tokens")
    if arguments.save:
        Decoder(model, Options()).library(arguments.context).save(arguments.save)
        print("The prompt's tokens:", *inputs["input_ids"][0].tolist(), file=sys.stderr)

    streamer = _TimedStreamer(tokenizer)
    model.generate(**inputs, max_new_tokens=arguments.tokens, streamer=streamer)
    if len(times := streamer.times[1:]) > 1:
        speed = (len(times) - 1) / (times[-1] - times[0])
        print(f"{len(times)} tokens, {speed:.0f} a second after the first", file=sys.stderr)
    return 0

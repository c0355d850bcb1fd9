"""python -m bench.generate: loading a checkpoint of a real model's shape, and `model.generate`.

Weights are random, so the figures are of speed alone. Each load is a new process, the first with an
empty cache. Speeds are medians, from the second.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers

import qopt
from bench import page, random_checkpoint, stored
from bench.peers import llama
from bench.spec import THREADS, AbsentError
from bench.table import commit
from examples.generate import compile_step, empty_cache

CASES: dict[str, tuple[str | None, dict[str, str]]] = {
    "da8w4": (None, {"quantize": "da8w4"}),
    "FP8": ("FP8", {}),
    "NVFP4": ("NVFP4", {}),
    "W4A16": ("W4A16", {}),
    "W4A16, int8 activations": ("W4A16", {"activations": "int8"}),
}
PROMPT, NEW_TOKENS, BATCH, BATCH_PROMPT = 512, 16, 8, 16

Speeds = dict[str, dict[str, float]]
"""Tokens a second, by stage and then by contender."""


class Clock:
    """A streamer, which gets the prompt and then each step's tokens."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: Any = None) -> None:
        self.times.append(time.perf_counter())

    end = put

    def speeds(self, batch: int, prompt: int) -> tuple[float, float]:
        """Of prefill and of decode."""
        steps = [b - a for a, b in zip(self.times, self.times[1 : NEW_TOKENS + 1], strict=False)]
        return batch * prompt / steps[0], batch / statistics.median(steps[1:])


def through_generate(model: Any, batch: int, prompt: int) -> tuple[float, float]:
    clock, tokens = Clock(), torch.randint(1000, (batch, prompt))
    model.generate(
        tokens, max_new_tokens=NEW_TOKENS, streamer=clock, pad_token_id=1000, eos_token_id=None
    )
    return clock.speeds(batch, prompt)


def through_library(step: Any, model: Any) -> tuple[float, float]:
    clock, cache = Clock(), empty_cache(model, PROMPT + NEW_TOKENS)
    tokens, start = torch.randint(1000, (1, PROMPT)), 0
    clock.put()
    for _ in range(NEW_TOKENS):
        logits = step(tokens, torch.tensor(start), *cache)
        tokens, start = torch.tensor([[logits.numpy().argmax()]]), start + tokens.shape[1]
        clock.put()
    return clock.speeds(1, PROMPT)


def measure_speeds(model: Any, has_library: bool, rounds: int) -> Speeds:
    runs: dict[str, Callable[[], tuple[float, float]]] = {
        "qopt": lambda: through_generate(model, 1, PROMPT)
    }
    if has_library:
        step = compile_step(model, empty_cache(model, PROMPT + NEW_TOKENS))
        runs["qopt export"] = lambda: through_library(step, model)
    samples = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    speeds = {
        stage: {name: statistics.median(each[name][i] for each in samples) for name in runs}
        for i, stage in enumerate(("prefill", "decode"))
    }
    batched = (through_generate(model, BATCH, BATCH_PROMPT)[1] for _ in range(rounds))
    return speeds | {f"decode, batch of {BATCH}": {"qopt": statistics.median(batched)}}


def load(folder: Path, case: str, rounds: int) -> tuple[float, float, Speeds]:
    """The seconds from the call to the fourth token, the peak of resident bytes, and the speeds."""
    transformers.logging.disable_progress_bar()
    start = time.perf_counter()
    model = qopt.from_pretrained(folder, strict=True, **CASES[case][1])
    model.generate(torch.arange(8)[None], max_new_tokens=4, pad_token_id=1000)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    speeds = measure_speeds(model, case == "da8w4", rounds) if rounds else {}
    return seconds, 1024 * usage.ru_maxrss, speeds


def write_gguf(folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    llama.write_llama(folder / "model.gguf", model, output_type="q8_0")


def llama_speeds(path: Path, rounds: int) -> dict[str, float]:
    read, tokens, samples = llama.reader(path, 2 * PROMPT), [*range(2 * PROMPT)], []
    for _ in range(rounds):
        clock = Clock()
        clock.put()
        for begin, end in [(0, PROMPT), *((i, i + 1) for i in range(PROMPT, PROMPT + NEW_TOKENS))]:
            read(tokens, begin, end)
            clock.put()
        samples.append(clock.speeds(1, PROMPT))
    medians = map(statistics.median, zip(*samples, strict=True))
    return dict(zip(("prefill", "decode"), medians, strict=True))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run(folder: Path, shape: str, case: str, rounds: int) -> tuple[stored.Row, Speeds]:
    os.environ["QOPT_CACHE_DIR"] = str(folder / "cache")
    in_new_process(random_checkpoint.write, folder, shape, CASES[case][0])
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    first, first_peak, _ = in_new_process(load, folder, case, 0)
    has_peer = case == "da8w4"
    try:
        if has_peer:
            in_new_process(write_gguf, folder)
    except AbsentError as error:
        print(f"llama.cpp is skipped: {error}")
        has_peer = False
    os.sync()  # Writing back would disturb the timings.
    again, peak, speeds = in_new_process(load, folder, case, rounds)
    if has_peer:
        for stage, speed in in_new_process(llama_speeds, folder / "model.gguf", rounds).items():
            speeds[stage]["llama.cpp"] = speed
    loading = {"Checkpoint": f"{size / 1e9:.1f} GB"}
    loading |= {"First load": f"{first:.0f} s", "Its peak": f"{first_peak / 1e9:.1f} GB"}
    return loading | {"Next load": f"{again:.1f} s", "Next peak": f"{peak / 1e9:.1f} GB"}, speeds


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.generate")
    add = parser.add_argument
    add("--shape", choices=random_checkpoint.SHAPES, default="Llama-3.2-1B")
    add("-k", "--case", action="append", choices=CASES, help="may be repeated; all by default")
    add("--rounds", type=int, default=3, help="samples of each speed (default: 3)")
    add("--store", metavar="MACHINE", help="publish the rows in docs/performance.md, as MACHINE's")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    place = {"M": "", "Machine": arguments.store, "Commit": commit()}
    for case in arguments.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            loading, speeds = run(Path(folder), arguments.shape, case, arguments.rounds)
        name = f"{arguments.shape} in {case}"
        rows = [
            {"Case": f"{name}: {stage}", **place}
            | {contender: f"{speed:.3g} tokens/s" for contender, speed in each.items()}
            for stage, each in speeds.items()
        ]
        print(name, loading, *rows, sep="\n  ", flush=True)
        if arguments.store:
            stored.store("loading", [{"Case": name, **place, **loading}])
            stored.store("generate", rows)
            page.write()


if __name__ == "__main__":
    main()

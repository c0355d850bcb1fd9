"""SmolLM2-135M with a static cache of 1,024: one token after 256 others, and a prompt of 512.

"qopt" is torch.compile, like the Inductor peers. "qopt export" is the module of
examples/generate.py, which takes any number of tokens.
"""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench import language_model, pytorch
from bench.peers import llama
from bench.peers.native import read_ceiling
from bench.spec import Contender, Deferred, Role, Row, Settings, Target
from examples.generate import Step, compile_step, empty_cache

# Of the largest logit. Thirty layers in bf16 magnify a last bit, the more so through 8-bit
# activations. llama.cpp quantizes the weights itself, so it is compared with the original model.
TOLERANCE, OWN_WEIGHTS_TOLERANCE = 0.2, 0.5
BYTES_PER_WEIGHT = {"da8w4": 0.5 + 4 / 32, "fp8": 1, "mxfp4": 0.5 + 1 / 32, "nvfp4": 0.5 + 1 / 16}
WEIGHTS = 134_479_872


@dataclass(frozen=True)
class Task:
    start: int
    count: int
    length: int
    is_small: bool

    def tokens(self) -> Tensor:
        return language_model.text(self.start + self.count, self.is_small)

    def inputs(self) -> list[Tensor]:
        model, tokens = language_model.original(self.is_small), self.tokens()
        cache = empty_cache(model, self.length)
        if self.start:
            Step(model)(tokens[:, : self.start], torch.tensor(0), *cache)
        return [tokens[:, self.start :].clone(), torch.tensor(self.start), *cache]


def workload(format_name: str, task: Task) -> pytorch.Workload:
    step, inputs = Step(language_model.in_format(format_name, task.is_small)), task.inputs()
    expected = step(*inputs)

    def check(logits: Tensor, role: Role) -> str:
        pytorch.check_tensors(logits, expected, TOLERANCE)
        return ""

    return pytorch.Workload(step, [task.inputs()], check)


@functools.cache
def llama_folder(is_small: bool) -> tempfile.TemporaryDirectory[str]:
    model, folder = language_model.original(is_small), tempfile.TemporaryDirectory()
    llama.write_llama(Path(folder.name, "model.gguf"), model)
    return folder


def llama_arguments(task: Task) -> tuple[Any, ...]:
    expected = Step(language_model.original(task.is_small))(*task.inputs())[0].numpy()
    path = Path(llama_folder(task.is_small).name, "model.gguf")
    return path, task.tokens()[0].tolist(), task.start, task.length, expected, OWN_WEIGHTS_TOLERANCE


def row(
    stage: str, format_name: str, task: Task, peers: list[str], ratio: float, settings: Settings
) -> Row:
    def exported(step: Any) -> Any:
        return compile_step(step.model, empty_cache(step.model, task.length))

    build = functools.partial(workload, format_name, task)
    others = [pytorch.inductor(functools.partial(workload, peer, task), peer) for peer in peers]
    targets = [Target(ratio, [peer.name for peer in others])] if others else []
    if format_name == "da8w4" and not settings.is_capped:
        prepare = Deferred(llama.prepare, functools.partial(llama_arguments, task))
        others.append(Contender("llama.cpp Q4_0", prepare, has_own_threads=True))
        targets.append(Target(1, [others[-1].name]))
    if task.count == 1:
        others.append(read_ceiling(WEIGHTS * BYTES_PER_WEIGHT[format_name], settings))
    own = pytorch.qopt(build), pytorch.contender("qopt export", Role.QOPT, build, exported)
    return Row(f"{stage} {format_name}", task.count, [*own, *others], targets)


def rows(settings: Settings) -> Iterator[Row]:
    if settings.is_capped:  # Inductor would take minutes to compile each model again.
        return
    length = settings.size(1024, 64)
    decode = Task(length // 4, 1, length, settings.is_small)
    prefill = Task(0, length // 2, length, settings.is_small)
    yield row("decode", "da8w4", decode, ["bf16", "torchao int8", "torchao int4"], 2, settings)
    yield row("decode", "fp8", decode, ["bf16"], 1.5, settings)
    yield row("decode", "mxfp4", decode, [], 0, settings)
    yield row("decode", "nvfp4", decode, [], 0, settings)
    yield row("prefill", "da8w4", prefill, ["bf16"], 1.3, settings)

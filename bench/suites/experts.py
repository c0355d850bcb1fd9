"""Mixtures of experts: Granite through `generate`, and the experts of one layer of gpt-oss-20b.

Granite reads a prompt of 512 tokens, and decodes after it.
"""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

import qopt
from bench import pytorch, quality
from bench.generate import NEW_TOKENS, Clock
from bench.peers import llama
from bench.peers.int4 import GROUP, pack_nibbles
from bench.peers.mixture import CHOICES, EXPERTS, Mixture, prepare_ggml
from bench.peers.native import READ, read_ceiling
from bench.spec import AbsentError, Contender, Deferred, Prepared, Role, Row, Settings, Target
from qopt._torch.checkpoints.experts import take_mxfp4
from qopt._torch.checkpoints.stored import NOT_QUANTIZED
from qopt._torch.experts.layer import install

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# Of the largest logit. Each contender quantizes the weights itself, and meets the original model.
TOLERANCE = 0.5
# Four bits with bf16 scales for attention and 8 experts, the output layer, and the cache of 512.
GRANITE_BYTES = 24 * (3 + 8 * 1.5) * 2**20 * (0.5 + 2 / GROUP) + 49155 * 1024 + 24 * 2**20


# ---- Granite ----


class Granite:
    """What its rows share."""

    def __init__(self, settings: Settings) -> None:
        transformers.logging.disable_progress_bar()
        self.folder = tempfile.TemporaryDirectory()
        self.name = self.folder.name if settings.is_small else GRANITE
        if settings.is_small:
            torch.manual_seed(0)
            sizes = {"hidden_size": 128, "intermediate_size": 64, "num_attention_heads": 2}
            config = transformers.AutoConfig.for_model(
                "granitemoe", vocab_size=512, num_hidden_layers=1, **sizes
            )
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(self.name)
        try:
            self.original = quality.wide(self.name)
        except OSError as error:
            raise AbsentError(f"cannot load {GRANITE}") from error
        self.prompt = (
            torch.randint(512, (1, 16))
            if settings.is_small
            else quality.passages(GRANITE, quality.TESTED)[0]
        )
        first = self.original(self.prompt, logits_to_keep=1)
        token = first.logits.argmax(-1)
        self.tokens = torch.cat([self.prompt, token], 1)
        second = self.original(token, cache=first.cache)
        self.logits = torch.cat([first.logits, second.logits], 1)[0].float()

    @functools.cached_property
    def model(self) -> Any:
        model = qopt.from_pretrained(self.name, quantize="da8w4", strict=True)
        pytorch.check_tensors(
            model(self.tokens, logits_to_keep=2).logits[0], self.logits, TOLERANCE
        )
        return model

    @functools.cached_property
    def gguf(self) -> Path:
        path = Path(self.folder.name, "model.gguf")
        llama.write_granite(path, self.original)
        return path


granite = functools.cache(Granite)


def prepare_generate(decodes: bool, settings: Settings) -> Prepared:
    model, prompt = granite(settings).model, granite(settings).prompt

    def sample() -> float:
        clock, count = Clock(), NEW_TOKENS if decodes else 1
        model.generate(prompt, max_new_tokens=count, streamer=clock, eos_token_id=None)
        prefill, *steps = np.diff(clock.times[: count + 1]).tolist()
        return float(statistics.median(steps) if decodes else prefill)

    return Prepared(sample)


def llama_arguments(decodes: bool, settings: Settings) -> tuple[Any, ...]:
    shared = granite(settings)
    length, expected = shared.prompt.shape[1], shared.logits[int(decodes)].numpy()
    tokens = shared.tokens[0, : length + decodes].tolist()
    return shared.gguf, tokens, length if decodes else 0, 2 * length, expected, TOLERANCE


def granite_row(decodes: bool, settings: Settings) -> Row:
    own = Contender("qopt", functools.partial(prepare_generate, decodes, settings), Role.QOPT)
    prepare = Deferred(llama.prepare, functools.partial(llama_arguments, decodes, settings))
    peer = Contender("llama.cpp Q4_0", prepare, has_own_threads=True)
    if not decodes:
        return Row("granite prefill", settings.size(512, 16), [own, peer], [Target(4, [peer.name])])
    target = Target(1.6, [peer.name], Target(0.8, [READ]))
    return Row("granite decode", 1, [own, peer, read_ceiling(GRANITE_BYTES, settings)], [target])


# ---- gpt-oss ----


@functools.cache
def gpt_oss_experts(width: int) -> nn.Module:
    """As its checkpoint holds them: the rows of gate and up take turns."""
    sizes: Any = {"hidden_size": width, "intermediate_size": width, "num_local_experts": EXPERTS}
    with torch.device("meta"):
        layer: Any = GptOssExperts(transformers.GptOssConfig(**sizes))
    mixture, tensors = Mixture(0, width), dict[str, Tensor]()

    def in_turn(parts: Any) -> Tensor:
        return torch.from_numpy(np.stack(parts, 1)).flatten(0, 1)

    for key, names in {"gate_up_proj": ("gate", "up"), "down_proj": ("down",)}.items():
        blocks, scales = [], []
        for expert in range(EXPERTS):
            codes, exponents = zip(*(mixture.matrix(name, expert) for name in names), strict=True)
            blocks.append(in_turn([*map(pack_nibbles, codes)]))
            scales.append(in_turn(exponents))
        tensors[f"experts.{key}_blocks"] = torch.stack(blocks)
        tensors[f"experts.{key}_scales"] = torch.stack(scales)
        bias = in_turn([mixture.bias(name).T for name in names]).T.contiguous()
        setattr(layer, f"{key}_bias", nn.Parameter(bias.bfloat16()))
    found = take_mxfp4(tensors, torch.bfloat16, NOT_QUANTIZED)
    install(layer, "", {key.removeprefix("experts."): it for key, it in found.items()})
    return layer  # type: ignore[no-any-return]


def gpt_oss_workload(mixture: Mixture) -> pytorch.Workload:
    def check(output: Tensor, _: Role) -> str:
        mixture.check(output.float().numpy())
        return ""

    inputs = [
        [torch.tensor(x).bfloat16(), torch.tensor(choices), torch.tensor(weights).bfloat16()]
        for x, choices, weights in mixture.inputs()
    ]
    return pytorch.Workload(gpt_oss_experts(mixture.width), inputs, check)


def gpt_oss_row(m: int, settings: Settings) -> Row:
    mixture = Mixture(m, settings.size(2880, 64))
    contenders = [pytorch.qopt(functools.partial(gpt_oss_workload, mixture))]
    if not settings.is_capped:
        prepare = functools.partial(prepare_ggml, mixture)
        contenders.append(Contender("ggml", prepare, has_own_threads=True))
    if m == 1:
        size = CHOICES * 3 * mixture.width**2 * (0.5 + 1 / GROUP)
        contenders.append(read_ceiling(size, settings))
    return Row("gpt-oss layer", m, contenders)


def rows(settings: Settings) -> Iterator[Row]:
    if not settings.is_capped:
        yield from (granite_row(decodes, settings) for decodes in (True, False))
    yield from (gpt_oss_row(m, settings) for m in (1, 32, 512))

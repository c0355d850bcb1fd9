"""python -m bench.quality: what 4-bit weights cost a language model, and what wins it back.

Models run through qopt's kernels, with activations quantized, on chapters of the Python reference.
Calibration reads other chapters.
"""

import argparse
import copy
import functools
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

import qopt
from bench import page, stored
from bench.peers import llama
from bench.table import commit
from examples.generate import MODEL
from qopt._torch.calibration.wide_products import in_float32

TESTED = "objects", "execmodel", "types", "specialnames"
CALIBRATING = "compound", "import", "formatstrings", "debugger"
PASSAGES, TOKENS = 16, 512
BUDGET, DRAWS = 5.5, 5
LLAMA_TYPES = {"llama.cpp Q4_0": "q4_0", "llama.cpp Q8_0": "q8_0"}
RULES: dict[str, Callable[[Tensor], Tensor]] = {
    "da8w4, amax / 7.5": lambda largest: largest.abs() / 7.5,
    "da8w4, Q4_0's rule": lambda largest: largest / -8,
}
CASES = [
    *("bf16", "int8", "fp8", "mxfp8", *RULES),
    *(each + how for each in ("da8w4", "mxfp4", "nvfp4") for how in ("", ", calibrated")),
    *LLAMA_TYPES,
]

Predictor = Callable[[Tensor], Tensor]
"""From a passage, the logarithm of each next token's chance at each position."""


def passages(name: str, chapters: Sequence[str]) -> Tensor:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer.encode("".join(topics[each] for each in chapters), verbose=False)
    return torch.tensor(tokens[: PASSAGES * TOKENS]).view(PASSAGES, 1, TOKENS)


def wide(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)


def log_chances(model: Any, passage: Tensor) -> Tensor:
    """One layer at a time, which has the same kernels and needs no compiling."""
    with in_float32():
        logits: Tensor = type(model).forward(model, passage, use_cache=False).logits
    return logits[0].float().log_softmax(-1)


def perplexity(model: nn.Module | Predictor, text: Tensor) -> float:
    predict = functools.partial(log_chances, model) if isinstance(model, nn.Module) else model
    losses = [nn.functional.nll_loss(predict(it)[:-1], it[0, 1:]) for it in text]
    return torch.stack(losses).mean().exp().item()


def write_gguf(folder: Path, name: str, layer_type: str) -> Path:
    """The output layer and the embedding have 8 bits, as they have in qopt."""
    llama.write_llama(folder / "model.gguf", wide(name), "q8_0", layer_type)
    return folder / "model.gguf"


def in_llama_cpp(name: str, layer_type: str) -> Predictor:
    with tempfile.TemporaryDirectory() as folder:
        read = llama.reader(write_gguf(Path(folder), name, layer_type), TOKENS, has_all_logits=True)
    shape = TOKENS, transformers.AutoConfig.from_pretrained(name).vocab_size

    def predict(passage: Tensor) -> Tensor:
        logits = np.ctypeslib.as_array(read(passage[0].tolist(), 0, TOKENS), shape)
        return torch.from_numpy(logits).log_softmax(-1)

    return predict


def by_rule(name: str, rule: Callable[[Tensor], Tensor]) -> Any:
    """`rule` gives a group's scale from its largest weight. The layers are those of da8w4."""
    model, source = qopt.from_pretrained(name, quantize="da8w4"), wide(name).state_dict()
    for key, codes in model.named_buffers():
        if not key.endswith("_data") or codes.dtype != torch.uint8:
            continue
        layer = key.rpartition(".")[0]
        weight = source[layer if layer in source else f"{layer}.weight"]  # Experts have no suffix.
        groups = weight.float().unflatten(-1, (-1, 32))
        scales = model.get_buffer(key.removesuffix("data") + "scales")
        scales.copy_(rule(groups.gather(-1, groups.abs().argmax(-1, keepdim=True))).view_as(scales))
        steps = groups / scales.view(*groups.shape[:-1], 1)
        nibbles = (steps.nan_to_num() + 8.5).clamp(0, 15).to(torch.uint8) ^ 8
        codes.copy_((nibbles[..., ::2] | nibbles[..., 1::2] << 4).view_as(codes))
    return model


def contender(name: str, case: str) -> Any:
    if case in LLAMA_TYPES:
        return in_llama_cpp(name, LLAMA_TYPES[case])
    if case in RULES:
        return by_rule(name, RULES[case])
    if case == "bf16":
        return wide(name)
    preset, _, is_calibrated = case.partition(", ")
    batches = passages(name, CALIBRATING) if is_calibrated else None
    return qopt.from_pretrained(name, quantize=preset, calibration=batches)


def compare_formats(arguments: argparse.Namespace) -> None:
    text = passages(arguments.model, TESTED)
    for case in arguments.case or CASES:
        start, model = time.perf_counter(), contender(arguments.model, case)
        seconds, found = time.perf_counter() - start, perplexity(model, text)
        print(f"{case}: {found:.2f}, and made in {seconds:.0f} s", flush=True)
        if arguments.store:
            label = f"{arguments.model.rpartition('/')[2]}: {case}"
            place = {"Case": label, "M": "", "Machine": arguments.store, "Commit": commit()}
            stored.store("quality", [place | {"Perplexity": f"{found:.2f}"}])
            page.write()


def compare_budgets(arguments: argparse.Namespace) -> None:
    """Each draw widens random layers for as long as they fit. The rest are calibrated alike."""
    text, batches = passages(arguments.model, TESTED), passages(arguments.model, CALIBRATING)
    chosen = qopt.quantize_(
        wide(arguments.model), "da8w4", calibration=batches, bits_per_weight=BUDGET
    )
    print(f"qopt's choice: {perplexity(chosen, text):.2f}", flush=True)
    narrow = qopt.quantize_(wide(arguments.model), "da8w4", calibration=batches)
    widest: Any = qopt.quantize_(wide(arguments.model), "int8")

    def size(model: nn.Module) -> int:
        return sum(it.nbytes for it in model.buffers())

    names = [name for name, it in narrow.named_modules() if isinstance(it, qopt.QuantizedLinear)]
    for draw in range(DRAWS):
        model: Any = copy.deepcopy(narrow)
        for name in random.Random(draw).sample(names, len(names)):
            layer = widest.get_submodule(name)
            if size(model) + size(layer) - size(model.get_submodule(name)) <= size(chosen):
                if name == "lm_head" and model.config.tie_word_embeddings:
                    model.set_input_embeddings(widest.get_input_embeddings())
                model.set_submodule(name, layer)
        print(f"draw {draw}: {perplexity(model, text):.2f}", flush=True)


def rank_correlation(a: Sequence[float], b: Sequence[float]) -> float:
    return torch.tensor([a, b]).argsort().argsort().float().corrcoef()[0, 1].item()


def compare_rankings(arguments: argparse.Namespace) -> None:
    """The truth for a layer is the divergence of a model in which it alone is quantized."""
    passage, original = passages(arguments.model, TESTED)[0, :, :256], wide(arguments.model).float()
    original.lm_head.weight = nn.Parameter(original.lm_head.weight.clone())
    model: Any = qopt.quantize_(copy.deepcopy(original), "da8w4")
    rows = qopt.error_report(model, passage, original=original).to_dict()["tensors"]
    rows = [row for row in rows if row["role"] == "weight"]
    expected, measured = log_chances(original, passage), []
    for row in rows:
        layer = original.get_submodule(row["layer"])
        kept, layer.weight.data = (
            layer.weight.data,
            model.get_submodule(row["layer"]).weight.clone(),
        )
        found = log_chances(original, passage)
        measured.append((expected.exp() * (expected - found)).sum(-1).mean().item())
        layer.weight.data = kept
    for label, sign, field in ("effect", 1, "effect"), ("local dB", -1, "local_snr"):
        found_ranks = rank_correlation([sign * row[field] for row in rows], measured)
        print(f"rank correlation of {label} over {len(rows)} layers: {found_ranks:.2f}")


def main() -> None:
    checks = {"formats": compare_formats, "budget": compare_budgets, "ranking": compare_rankings}
    parser = argparse.ArgumentParser("python -m bench.quality")
    parser.add_argument("check", choices=checks)
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("-k", "--case", action="append", choices=CASES, help="all by default")
    parser.add_argument("--store", metavar="MACHINE", help="publish the formats' perplexities")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        checks[arguments.check](arguments)


if __name__ == "__main__":
    main()

"""python -m bench.quality: what 4-bit weights cost a language model, and what wins it back.

Models run through qopt's kernels, with activations quantized, on chapters of the Python reference.
Calibration reads other chapters.
"""

import argparse
import copy
import random
import time
from collections.abc import Iterator, Sequence
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import qopt
from bench import stored
from bench.table import commit
from examples.generate import MODEL

TESTED = "objects", "execmodel", "types", "specialnames"
CALIBRATING = "compound", "import", "formatstrings", "debugger"
PASSAGES, TOKENS = 16, 512
FOUR_BITS = "da8w4", "mxfp4", "nvfp4"
BUDGET, DRAWS = 5.5, 5


def passages(name: str, chapters: Sequence[str]) -> Tensor:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer.encode("".join(topics[each] for each in chapters), verbose=False)
    return torch.tensor(tokens[: PASSAGES * TOKENS]).view(PASSAGES, 1, TOKENS)


def wide(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)


def log_chances(model: Any, passage: Tensor) -> Tensor:
    """One layer at a time, which has the same kernels and needs no compiling."""
    logits: Tensor = type(model).forward(model, passage, use_cache=False).logits
    return logits[0].float().log_softmax(-1)


def perplexity(model: Any, text: Tensor) -> float:
    losses = [nn.functional.nll_loss(log_chances(model, it)[:-1], it[0, 1:]) for it in text]
    return torch.stack(losses).mean().exp().item()


def in_q4_0(name: str) -> Any:
    """ggml's rule, in the layers of da8w4. Its scales are f16, which takes the same room."""
    model, source = qopt.from_pretrained(name, quantize="da8w4"), wide(name).state_dict()
    for key, codes in model.named_buffers():
        if not key.endswith("_data") or codes.dtype != torch.uint8:
            continue
        path, _, field = key.rpartition(".")
        weight = source[f"{path}.{field.removesuffix('_data')}"]
        groups = weight.float().unflatten(-1, (-1, 32))
        scales = groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8
        nibbles = ((groups / scales).nan_to_num() + 8.5).clamp(max=15).to(torch.uint8) ^ 8
        codes.copy_((nibbles[..., ::2] | nibbles[..., 1::2] << 4).view_as(codes))
        ours = model.get_buffer(key.removesuffix("data") + "scales")
        ours.copy_(scales.view_as(ours))  # An eighth of a bf16 is exact in bf16 too.
    return model


def contenders(name: str, formats: Sequence[str]) -> Iterator[tuple[str, Any]]:
    yield "bf16", wide(name)
    yield "da8w4 with Q4_0's weights", in_q4_0(name)
    for each in formats:
        yield each, qopt.from_pretrained(name, quantize=each)
        if each in FOUR_BITS:
            start, batches = time.perf_counter(), passages(name, CALIBRATING)
            model = qopt.from_pretrained(name, quantize=each, calibration=batches)
            print(f"calibrating {each} took {time.perf_counter() - start:.0f} s")
            yield f"{each}, calibrated", model


def compare_formats(arguments: argparse.Namespace) -> None:
    text, rows = passages(arguments.model, TESTED), []
    for label, model in contenders(arguments.model, arguments.format or FOUR_BITS):
        found = perplexity(model, text)
        print(f"{label}: {found:.2f}", flush=True)
        case = f"{arguments.model.rpartition('/')[2]}: {label}"
        place = {"Case": case, "M": "", "Machine": arguments.store, "Commit": commit()}
        rows.append(place | {"Perplexity": f"{found:.2f}"})
    if arguments.store:
        stored.store("quality", rows)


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
    parser.add_argument("--format", action="append", help="may be repeated; by default, 4 bits")
    parser.add_argument("--store", metavar="MACHINE", help="publish the formats' perplexities")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        checks[arguments.check](arguments)


if __name__ == "__main__":
    main()

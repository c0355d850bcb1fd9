"""Runs PyTorch's OpInfo samples of every operator that qopt converts, in place too, against eager.

The operators are those in the tables of import/aten. A trial is one operator, variant and dtype,
with its samples in a few graphs.
"""

import argparse
import random
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import campaign
import differential
import torch
from campaign import Outcome
from differential import Tolerance
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = ("float32", "bfloat16", "float16", "float64", "int64", "int32", "int8", "uint8", "bool")
SAMPLES_PER_GRAPH = 12
SAMPLES_PER_REPEAT = 48  # Pooling has thousands, which run in full only in float32.

# OpInfos that are not named after the ATen operator that they test.
OTHER_NAMES = """
    __getitem__ __radd__ __rand__ __rdiv__ __rmatmul__ __rmod__ __rmul__ __ror__ __rpow__ __rsub__
    __rxor__ T bfloat16 bool byte char double float half int long short norm normalize
    vector_norm _safe_softmax.default _scaled_dot_product_flash_attention_for_cpu
"""
UNINITIALIZED = re.compile(r"(new_)?empty.*")
RANDOM = {"nn.functional.dropout"}


class Trial(NamedTuple):
    info: Any
    dtype: torch.dtype
    is_in_place: bool
    is_dynamic: bool

    def __str__(self) -> str:
        name = self.info.full_name + "_" * self.is_in_place
        return f"{name} in {self.dtype}{', dynamic' * self.is_dynamic}"


def listed_names() -> set[str]:
    sources = (Path(__file__).parents[2] / "import/aten").glob("*.c")
    names = {name for path in sources for name in re.findall(r'\{"aten\.(\w+)"', path.read_text())}
    return names | {*OTHER_NAMES.split()}


def all_trials() -> list[Trial]:
    """Each operator also runs with dynamic sizes and integers, in its first dtype."""
    names, trials = listed_names(), []
    for info in op_db:
        spellings = {info.name, info.aten_name, *(alias.name for alias in info.aliases)}
        short = {
            re.sub(r"^(nn\.functional|torch\.ops\.aten|torch|linalg)\.", "", it or "")
            for it in spellings
        }
        if not short & names:
            continue
        dtypes = [
            it for name in DTYPES if (it := getattr(torch, name)) in info.supported_dtypes("cpu")
        ]
        for is_in_place in (False, True)[: 1 + bool(info.inplace_variant)]:
            trials += [Trial(info, dtype, is_in_place, False) for dtype in dtypes]
            trials += [Trial(info, dtype, is_in_place, True) for dtype in dtypes[:1]]
    return trials


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and offset."""
    if tensor.layout != torch.strided:
        return tensor.clone()
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *layout)


def _caller(trial: Trial) -> Callable[..., Any]:
    operator = trial.info.inplace_variant if trial.is_in_place else trial.info.op
    if trial.info.name in RANDOM:
        operator = torch.nn.functional.dropout
    is_uninitialized = bool(UNINITIALIZED.fullmatch(trial.info.name))

    def call(samples: list[Any]) -> list[Any]:
        results = [operator(first, *args, **kwargs) for first, args, kwargs in samples]
        return (
            [it.zero_() if 0 not in it.stride() else it.shape for it in results]
            if is_uninitialized
            else results
        )

    return call


def _tolerance(trial: Trial) -> Callable[[torch.dtype], Tolerance]:
    def of(dtype: torch.dtype) -> Tolerance:
        formats = [it for it in (dtype, trial.dtype) if it.is_floating_point or it.is_complex]
        step = max((torch.finfo(it).eps for it in formats), default=0)
        # Eager's own sums in 16 bits round more than once.
        return Tolerance(step * (2 if step > 1e-4 else 16), step)

    return of


def _leaves_ties_open(trial: Trial, sample: Any) -> bool:
    """PyTorch may give the indices of equal elements in any order."""
    orders = trial.info.name in ("argsort", "sort", "topk") and not sample.kwargs.get("stable")
    return orders and len(sample.input.unique()) < sample.input.numel()


def _draws(trial: Trial, sample: Any) -> bool:
    """A traced dropout draws other random numbers than an eager one."""
    options = sample.kwargs
    return (
        trial.info.name in RANDOM
        and options.get("training", True)
        and 0 < options.get("p", 0.5) < 1
    )


def _samples(trial: Trial) -> list[Any]:
    """Those that eager accepts."""
    torch.manual_seed(0)
    call, kept = _caller(trial), []
    for sample in trial.info.sample_inputs("cpu", trial.dtype):
        arguments = sample.input, tuple(sample.args), sample.kwargs
        try:
            call([tree_map_only(torch.Tensor, _copy, arguments)])
        except Exception:
            continue
        if not _leaves_ties_open(trial, sample) and not _draws(trial, sample):
            kept.append(arguments)
    return kept


def _compare(trial: Trial, samples: list[Any]) -> Outcome:
    def scenario(compile: differential.Compiler) -> Iterator[Any]:
        copies = tree_map_only(torch.Tensor, _copy, samples)
        torch.manual_seed(0)
        with torch.no_grad():
            results = compile(_caller(trial))(copies)
        yield results, [it for it in tree_leaves(copies) if isinstance(it, torch.Tensor)]

    outcome = differential.compare(scenario, _tolerance(trial), trial.is_dynamic)
    if outcome.kind.startswith("right"):
        return outcome
    if len(samples) == 1:
        shown = tree_map_only(torch.Tensor, lambda it: f"{it.dtype} {list(it.shape)}", samples[0])
        return outcome._replace(problem=outcome.problem and f"{shown}\n{outcome.problem}")
    # One sample that PyTorch cannot compile must not hide the others.
    half = len(samples) // 2
    parts = _worst([_compare(trial, samples[:half]), _compare(trial, samples[half:])])
    return parts if parts.problem or not outcome.problem else outcome


def _worst(outcomes: list[Outcome]) -> Outcome:
    order = ["right", "right without compiled code", "invalid in eager"]
    return min(
        outcomes,
        key=lambda it: -2 if it.problem else -1 if it.note else order.index(it.kind),
        default=Outcome(order[-1]),
    )


def run(trial: Trial, most_samples: int | None, seed: int) -> Outcome:
    samples = _samples(trial)
    if not most_samples and (trial.is_dynamic or trial.dtype != torch.float32):
        most_samples = SAMPLES_PER_REPEAT
    if most_samples and len(samples) > most_samples:
        samples = random.Random(seed).sample(samples, most_samples)
    size = 1 if trial.is_dynamic and len(samples) < 4 else SAMPLES_PER_GRAPH
    return _worst([_compare(trial, samples[i : i + size]) for i in range(0, len(samples), size)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--match", default="", help="a regular expression, such as '^clamp_ in .*int64'"
    )
    parser.add_argument("--count", type=int, help="run this many trials, chosen by the seed")
    parser.add_argument("--samples", type=int, help="run at most this many samples of each")
    parser.add_argument("--skip", type=int, default=0, help="go on after this many trials")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="also show PyTorch's own faults")
    arguments = parser.parse_args()

    differential.prepare()
    trials = [trial for trial in all_trials() if re.search(arguments.match, str(trial))]
    trials = trials[arguments.skip :]
    if not trials:
        parser.error(f"no trial matches '{arguments.match}'")
    if arguments.count:
        trials = random.Random(arguments.seed).sample(trials, min(arguments.count, len(trials)))
    print(
        f"{len(trials)} trials of {len({it.info.full_name for it in trials})} OpInfos", flush=True
    )
    return campaign.run(
        lambda i: run(trials[i], arguments.samples, arguments.seed),
        range(len(trials)),
        lambda i: str(trials[i]),
        arguments.verbose,
    )


if __name__ == "__main__":
    sys.exit(main())

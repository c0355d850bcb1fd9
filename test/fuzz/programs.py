"""Runs random PyTorch programs through torch.compile with qopt, and compares them with eager."""

import argparse
import random
import sys
from typing import Any

import campaign
import differential
import program_text
import torch
from campaign import Outcome
from differential import Tolerance


def describe(seed: int) -> str:
    program = program_text.write(seed)
    return f"--seed {seed} --count 1, with dynamic={program.dynamic}\n{program.text}"


def run(seed: int) -> Outcome:
    torch.set_default_dtype(torch.float32)
    program, scope = program_text.write(seed), dict[str, Any](__name__="program")
    exec(program_text.PRELUDE + program.text, scope)

    def tolerance(dtype: torch.dtype) -> Tolerance:
        step = torch.finfo(dtype).eps if program.rounds and dtype.is_floating_point else 0
        return Tolerance(step * (1 if step > 1e-4 else 16), step * 16 if step < 1e-4 else 0)

    return differential.compare(scope["scenario"], tolerance, program.dynamic)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(2**31), help="of the first program"
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    parser.add_argument("--verbose", action="store_true", help="also show PyTorch's own faults")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    differential.prepare()
    if arguments.show:
        print(program_text.PRELUDE, *(f"# {describe(seed)}" for seed in seeds), sep="\n\n")
        return 0
    print(f"seeds {seeds.start} to {seeds.stop - 1}", flush=True)
    return campaign.run(run, seeds, describe, arguments.verbose)


if __name__ == "__main__":
    sys.exit(main())

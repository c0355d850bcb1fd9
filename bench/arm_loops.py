"""python -m bench.arm_loops [BUILD]: llvm-mca's estimate for the matmuls' inner loops on Arm.

It updates docs/performance.md. BUILD is the folder that `tools/dev test-arm` makes.
The estimate assumes that all data is in L1.
"""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import page, stored
from bench.spec import BUILD
from bench.table import commit

WIDE, NARROW = ("neoverse-v1", "neoverse-v2"), ("neoverse-n1",)
PEAKS = {"neoverse-v1": 4, "neoverse-v2": 4, "neoverse-n1": 2}  # Of these instructions in a cycle.
DOT_PRODUCTS = {"smmla": 2, "bfmmla": 2, "sdot": 1, "fmla": 1}  # The work of one, in plain ones.
ITERATIONS = 200


@dataclass(frozen=True)
class Case:
    """The loop of a kernel's `multiply` with `count` of `instruction`, which is a whole tile's."""

    name: str
    kernel: str
    instruction: str
    count: int
    cpus: tuple[str, ...]


CASES = [
    Case("int8", "i8_neon_i8mm", "smmla", 96, WIDE),
    Case("da8w4", "i8_neon_i8mm", "smmla", 48, WIDE),
    Case("FP8", "bf16_neon_i8mm", "bfmmla", 96, WIDE),
    Case("int8", "i8_neon_dotprod", "sdot", 24, NARROW),
    Case("da8w4", "i8_neon_dotprod", "sdot", 96, NARROW),
    Case("FP8", "f32_neon", "fmla", 24, NARROW),
]


def assembly(build: Path, kernel: str) -> list[str]:
    """The function `multiply`, as the build compiles it."""
    commands = json.loads((build / "compile_commands.json").read_text())
    (entry,) = (e for e in commands if f"QOPT_KERNEL=qopt_kernel_{kernel} " in e["command"])
    command = [*shlex.split(entry["command"].replace(" -c ", " -S ")), "-g0", "-o", "-"]
    text = subprocess.check_output(command, cwd=entry["directory"], text=True)
    return text[text.index("\nmultiply:") :].partition(".Lfunc_end")[0].splitlines()


def loops(lines: list[str]) -> list[list[str]]:
    """The lines from each label to a branch back to it. Rare paths lie outside them."""
    labels = {line.split(":")[0]: i for i, line in enumerate(lines) if line.startswith(".LBB")}
    return [
        lines[labels[target] : i + 1]
        for i, line in enumerate(lines)
        if line.startswith("\t") and labels.get(target := line.split()[-1], i) < i
    ]


def inner_loop(lines: list[str], case: Case) -> list[str]:
    """The shortest is the one whose rows have no scale for each segment."""
    wanted = f"\t{case.instruction}\t"
    found = [loop for loop in loops(lines) if sum(wanted in line for line in loop) == case.count]
    return min(found, key=len)


def spills(loop: list[str]) -> int:
    return sum(bool(re.search(r"Spill|Reload", line)) for line in loop)


def cycles(loop: list[str], cpu: str) -> float:
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    build = Path(sys.argv[1]) if len(sys.argv) > 1 else BUILD / "aarch64"
    kernels = {kernel: assembly(build, kernel) for kernel in {case.kernel for case in CASES}}
    rows = []
    for case in CASES:
        loop = inner_loop(kernels[case.kernel], case)
        for cpu in case.cpus:
            share = case.count / cycles(loop, cpu) / PEAKS[cpu]
            rows.append(
                {"Case": case.name, "M": "", "Machine": f"{cpu}, estimated", "Commit": commit()}
                | {"Instruction": case.instruction, "Of its peak": f"{share:.0%}"}
                | {"Of the dot product's peak": f"{share * DOT_PRODUCTS[case.instruction]:.0%}"}
                | {"Spills": str(spills(loop))}
            )
    stored.store("arm-loops", rows)
    page.write()
    print(page.table("arm-loops"), end="")


if __name__ == "__main__":
    main()

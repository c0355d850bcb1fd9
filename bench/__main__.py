"""The command line. It loads no library that reads a cap before the caps are set."""

import argparse
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
from pathlib import Path

from bench import page, stored
from bench.measure import Bench
from bench.spec import THREADS, Row, Settings
from bench.table import describe_machine, format_table, rows_to_store

SUITES = [
    module.name.replace("_", "-")
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("suites"))])
]

# QOPT_MAX_ISA's levels, as oneDNN and PyTorch spell them.
CAPS = {
    "portable": ("SSE41", "default"),
    "avx2": ("AVX2", "avx2"),
    "avx2-vnni": ("AVX2_VNNI", "avx2"),
    "avx512": ("AVX512_CORE", "avx512"),
    "avx512-vnni": ("AVX512_CORE_VNNI", "avx512"),
    "avx512-bf16": ("AVX512_CORE_BF16", "avx512"),
    "neon": ("ADVANCED_SIMD", "default"),
    "neon-dotprod": ("ADVANCED_SIMD", "default"),
    "neon-i8mm": ("ADVANCED_SIMD", "default"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench", description="Times qopt beside its peers.")
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default")
    add("-k", "--case", action="append", help="run only this case; may be repeated")
    add("-m", type=int, action="append", help="run only the rows with this M; may be repeated")
    add(
        "--isa",
        action="append",
        choices=["native", *CAPS],
        help="cap every contender; may be repeated (default: native, then avx2 if unfiltered)",
    )
    add("--only-qopt", action="store_true", help="leave out the peers, but not the ceilings")
    add("--rounds", type=int, default=9, help="samples of each contender (default: 9)")
    add("--small", action="store_true", help="tiny sizes, which only test the benchmark itself")
    add("--store", metavar="MACHINE", help="publish the rows in docs/performance.md, as MACHINE's")
    arguments = parser.parse_args()
    if arguments.store and (arguments.small or arguments.only_qopt):
        parser.error("--store publishes whole rows at their full size")
    for name in arguments.suites:
        if name not in SUITES:
            parser.error(f"no suite is named '{name}'; choose from {', '.join(SUITES)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.isa:
        is_filtered = arguments.case or arguments.m or arguments.only_qopt
        arguments.isa = (
            ["native"] if is_filtered or platform.machine() != "x86_64" else ["native", "avx2"]
        )
    return arguments


def select_rows(suite: str, settings: Settings, arguments: argparse.Namespace) -> list[Row]:
    module = importlib.import_module(f"bench.suites.{suite.replace('-', '_')}")
    return [
        row
        for row in module.rows(settings)
        if (not arguments.case or row.case in arguments.case)
        and (not arguments.m or row.m in arguments.m)
    ]


def run(isa: str, arguments: argparse.Namespace) -> bool:
    """Returns whether every row ran and was right. A missed target is not a failure."""
    os.environ["QOPT_CACHE_DIR"] = ""  # Compile times are from an empty cache.
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Its pool would start up during a timing.
    if isa != "native":
        onednn, aten = CAPS[isa]
        os.environ.update(QOPT_MAX_ISA=isa, ONEDNN_MAX_CPU_ISA=onednn, ATEN_CPU_CAPABILITY=aten)
    settings = Settings(is_capped=isa != "native", is_small=arguments.small)
    suites = {name: select_rows(name, settings, arguments) for name in arguments.suites or SUITES}
    if not any(suites.values()):
        print(f"no row matches for --isa {isa}", file=sys.stderr)
        return not (arguments.case or arguments.m)

    print(f"{describe_machine(settings)}\n", flush=True)
    succeeded = True
    with Bench(arguments.rounds, arguments.only_qopt) as bench:
        for name, rows in suites.items():
            if results := [bench.measure(row) for row in rows]:
                print(f"### {name}, {isa}\n\n{format_table(results, settings)}\n", flush=True)
                succeeded &= not any(result.has_failed for result in results)
                if arguments.store and succeeded:
                    machine = arguments.store + (f", {isa}" if settings.is_capped else "")
                    stored.store(name, rows_to_store(results, machine))
                    page.write()
    return succeeded


def main() -> bool:
    arguments = parse_arguments()
    isa = os.environ.get("QOPT_BENCH_ISA")
    if isa or len(arguments.isa) == 1:
        return run(isa or arguments.isa[0], arguments)
    command = [sys.executable, "-m", "bench", *sys.argv[1:]]
    codes = [
        subprocess.call(command, env={**os.environ, "QOPT_BENCH_ISA": level})
        for level in arguments.isa
    ]
    return not any(codes)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)

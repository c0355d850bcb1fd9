"""Results as Markdown."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from bench.measure import Result
from bench.spec import THREADS, Role, Settings, Target


def describe_machine(settings: Settings) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ("torch", "torchao", "onnxruntime", "llama_cpp_python")
    versions = [f"{p} {d.version}" for p in packages for d in metadata.distributions(name=p)]
    text = f"{cpu[1] if cpu else 'Unknown CPU'}, {THREADS} threads; {', '.join(versions)}."
    return text + (" Tiny sizes: these times mean nothing." if settings.is_small else "")


def format_seconds(seconds: float) -> str:
    for unit, scale in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}×"


def speedup(result: Result, against: Iterable[str]) -> tuple[float, str] | None:
    """qopt's speed relative to the fastest of `against`, and that one's name."""
    own = result.seconds.get(result.row.contenders[0].name)
    times = [(result.seconds[name], name) for name in against if name in result.seconds]
    return (min(times)[0] / own, min(times)[1]) if own and times else None


def judge(result: Result, target: Target) -> tuple[bool | None, str]:
    """Whether the target is met, or None if nothing to compare with ran, and the figures."""
    is_met, figures = None, []
    if found := speedup(result, target.against):
        ratio, name = found
        is_met = ratio >= target.ratio
        absent = [peer for peer in target.against if peer not in result.seconds]
        without = f", without {' and '.join(absent)}" if absent else ""
        figures.append(f"{format_ratio(ratio)} {name} (≥ {target.ratio:g}{without})")
    if target.otherwise:
        is_other_met, other = judge(result, target.otherwise)
        is_met = is_other_met or is_met
        figures += [other] if other else []
    return is_met, " or ".join(figures)


def format_verdicts(result: Result, settings: Settings) -> str:
    """Targets hold for the whole CPU. Other rows are compared with their fastest peer."""
    if result.row.targets and not settings.is_capped:
        words = {True: ": met", False: ": **missed**", None: ""}
        verdicts = [judge(result, target) for target in result.row.targets]
        return "; ".join(figures + words[is_met] for is_met, figures in verdicts if figures)
    others = result.row.contenders[1:]
    found = speedup(result, (c.name for c in others if c.role is not Role.CEILING))
    found = found or speedup(result, (c.name for c in others))
    return f"{format_ratio(found[0])} {found[1]}" if found else ""


def format_cell(result: Result, name: str) -> str:
    if name in result.seconds:
        return format_seconds(result.seconds[name])
    return "**failed**" if name in result.failed else "skipped" if name in result.skipped else ""


def format_notes(results: Sequence[Result]) -> list[str]:
    places = defaultdict(list)
    for result in results:
        place = result.row.case + (f" {result.row.m}" if result.row.m else "")
        kinds = {"": result.notes, " skipped": result.skipped, " failed": result.failed}
        for kind, notes in kinds.items():
            for name, note in notes.items():
                places[f"{name}{kind}: {note}"].append(place)
    return [
        f"- {note}" + (f" ({', '.join(where)})" if len(where) < len(results) else "")
        for note, where in sorted(places.items())
    ]


def column_titles(results: Sequence[Result]) -> dict[str, str]:
    """The title of each contender that has a cell, in the order of the columns."""
    roles = {c.name: c.role for r in results for c in r.row.contenders if format_cell(r, c.name)}
    names = sorted(roles, key=lambda name: roles[name].value)
    return {name: f"ceiling: {name}" if roles[name] is Role.CEILING else name for name in names}


def commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


def rows_to_store(results: Sequence[Result], machine: str) -> list[dict[str, str]]:
    return [
        {"Case": r.row.case, "M": str(r.row.m or ""), "Machine": machine, "Commit": commit()}
        | {title: format_cell(r, name) for name, title in column_titles([r]).items()}
        for r in results
    ]


def format_table(results: Sequence[Result], settings: Settings) -> str:
    names = column_titles(results)
    cells = [["case", "M", *names.values(), "qopt's speed (target)"]]
    for result in results:
        times = [format_cell(result, name) for name in names]
        row = result.row
        cells.append([row.case, str(row.m or ""), *times, format_verdicts(result, settings)])
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    widths[-1] = len(cells[0][-1])
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]
    return "\n".join([*lines, "", *format_notes(results)]).rstrip()

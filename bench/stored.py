"""The published results: one CSV file for each workload, in bench/results.

A file starts with the line `# qopt results 1`. Its columns are Case, M, Machine and Commit, and
then one for each contender, whose cells carry their units. Commit is the one that was measured.
"""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(__file__).with_name("results")
HEADING = "# qopt results 1\n"
KEYS = ("Case", "M", "Machine")
SECONDS = {"µs": 1e-6, "ms": 1e-3, "s": 1}

Row = dict[str, str]


def read(name: str) -> list[Row]:
    path = FOLDER / f"{name}.csv"
    with path.open(encoding="utf-8-sig") as file:
        if file.readline() != HEADING:
            raise ValueError(f"{path}: the first line must be '{HEADING.strip()}'")
        rows = list(csv.DictReader(file, restval=""))
    for row in rows:
        if None in row or "M" not in row or not all(map(row.get, ("Case", "Machine", "Commit"))):
            raise ValueError(f"{path}: {row} has too many cells, or lacks Case, Machine or Commit")
    return rows


def store(name: str, new_rows: Iterable[Row]) -> None:
    """Each row replaces the one with its case, M and machine, since a row is from one run."""
    path = FOLDER / f"{name}.csv"
    every = [*(read(name) if path.exists() else ()), *new_rows]
    rows = {tuple(row[key] for key in KEYS): row for row in every}.values()
    with path.open("w", encoding="utf-8") as file:
        file.write(HEADING)
        titles = list(dict.fromkeys(title for row in every for title in row))
        writer = csv.DictWriter(file, titles, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def cost(cell: str) -> float | None:
    """The seconds of a time such as `1.5 ms`, or the inverse of a rate such as `40 tokens/s`."""
    found = re.fullmatch(r"([\d.]+) (µs|ms|s|\S+/s)", cell)
    if not found:
        return None
    return float(found[1]) * SECONDS[found[2]] if found[2] in SECONDS else 1 / float(found[1])


def speedup(row: Row) -> tuple[float, str] | None:
    """The speed of the column `qopt` against the fastest peer, and that peer's name.

    Every column of times or rates is a peer, unless its title starts with `qopt` or `ceiling`.
    """
    own = cost(row.get("qopt", ""))
    peers = [
        (seconds, title)
        for title, cell in row.items()
        if not title.startswith(("qopt", "ceiling")) and (seconds := cost(cell))
    ]
    return (min(peers)[0] / own, min(peers)[1]) if own and peers else None

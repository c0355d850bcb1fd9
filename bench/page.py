"""python -m bench.page: writes the tables of docs/performance.md from the stored results.

The page asks for the table of bench/results/NAME.csv with a line `<!-- results: NAME -->`.
"""

import re
from pathlib import Path

from bench import stored
from bench.table import format_ratio

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PLACE = re.compile(r"^<!-- results: (\S+) -->\n(?:\n?(?:\|.*\n)+)?", re.MULTILINE)
TIE = 1.1  # Runs on these machines differ by about this factor.


def verdict(row: stored.Row) -> str:
    found = stored.speedup(row)
    if not found:
        return ""
    ratio, peer = found
    return f"tie with {peer}" if 1 / TIE < ratio < TIE else f"{format_ratio(ratio)} {peer}"


def table(name: str) -> str:
    """Rows of one case stand together. Columns that no row fills are left out."""
    rows = [row | {"qopt's speed": verdict(row)} for row in stored.read(name)]
    cases = list(dict.fromkeys((row["Case"], row["M"]) for row in rows))
    rows.sort(key=lambda row: cases.index((row["Case"], row["M"])))
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    lines = [titles, ["---"] * len(titles), *([row[title] for title in titles] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_tables(page: str) -> str:
    return PLACE.sub(lambda found: f"<!-- results: {found[1]} -->\n\n{table(found[1])}", page)


def write() -> None:
    PAGE.write_text(with_tables(PAGE.read_text()))


if __name__ == "__main__":
    write()

"""python -m bench.chart: draws docs/performance.svg from the tables of docs/performance.md."""

import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
NOT_PEERS = ("qopt", "M", "Read", "Dense", "Tracing")
AHEAD, BEHIND = "#2563c4", "#c8650f"


def speedups(section: str) -> Iterator[tuple[str, float]]:
    """Of each row that has a peer, against the fastest. An empty first cell repeats the last."""
    for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        titles, _, *rows = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        case = ""
        for row in rows if "qopt" in titles else ():
            case, cells = row[0] or case, dict(zip(titles[1:], row[1:], strict=True))
            times = {title: float(cell.replace(",", "")) for title, cell in cells.items() if cell}
            peers = [title for title in times if title.split(",")[0] not in NOT_PEERS]
            if peers:
                fastest = min(peers, key=times.__getitem__)
                yield f"{case}, M = {cells['M']}: {fastest}", times[fastest] / times["qopt"]


def main() -> None:
    machines = re.findall(r"(?ms)^## (On .*?)\n(.*?)(?=^## |\Z)", PAGE.read_text())
    bars = [list(speedups(section)) for _, section in machines]
    figure = Figure((15, 0.19 * max(map(len, bars)) + 1), layout="constrained")
    grid = figure.add_gridspec(len(bars) - 1, 2, height_ratios=[*map(len, bars[1:])])
    places = [grid[:, 0], *(grid[row, 1] for row in range(grid.nrows))]
    for (machine, _), rows, place in zip(machines, bars, places, strict=True):
        axes = figure.add_subplot(place, title=machine, xscale="log")
        labels, ratios = zip(*rows, strict=True)
        colors = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
        drawn = axes.barh(range(len(rows)), [r - 1 for r in ratios], left=1, color=colors)
        axes.bar_label(drawn, [f"{ratio:.3g}×" for ratio in ratios], padding=2, fontsize=8)
        axes.set_yticks(range(len(rows)), labels, fontsize=8)
        axes.set_xticks([0.5, 1, 2, 5, 10, 50], ["0.5", "1", "2", "5", "10", "50"])
        axes.set(xlim=(0.25, 100), ylim=(len(rows), -1))
        axes.set_xlabel("qopt's speed, as a multiple of the fastest peer's")
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "qopt"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

"""python -m bench.chart: draws docs/performance.svg from one machine's stored results."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench import stored
from bench.page import PAGE, PLACE, TIE
from bench.table import format_ratio

MACHINE = "Zen 5"
AHEAD, TIED, BEHIND = "#2563c4", "#8a8f98", "#c8650f"


def main() -> None:
    bars = [
        (f"{name}: {row['Case']} {row['M']}".strip() + f", against {found[1]}", found[0])
        for name in PLACE.findall(PAGE.read_text())
        for row in stored.read(name)
        if row["Machine"] == MACHINE and (found := stored.speedup(row))
    ]
    labels, ratios = zip(*bars, strict=True)
    figure = Figure((9, 0.19 * len(bars) + 1), layout="constrained")
    axes = figure.add_subplot(title=f"On {MACHINE}", xscale="log")
    colors = [AHEAD if r >= TIE else TIED if r > 1 / TIE else BEHIND for r in ratios]
    drawn = axes.barh(range(len(bars)), [r - 1 for r in ratios], left=1, color=colors)
    axes.bar_label(drawn, list(map(format_ratio, ratios)), padding=2, fontsize=8)
    axes.set_yticks(range(len(bars)), labels, fontsize=8)
    axes.set_xticks([0.5, 1, 2, 5, 10, 50], ["0.5", "1", "2", "5", "10", "50"])
    axes.set(xlim=(0.25, 100), ylim=(len(bars), -1))
    axes.set_xlabel("qopt's speed, as a multiple of the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "qopt"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

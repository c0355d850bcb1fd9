"""python -m bench.chart: draws the charts of docs/performance.md from the stored results."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench import stored
from bench.page import PAGE, PLACE, TIE
from bench.table import format_ratio

MACHINE, TRADEOFF_MACHINE, MODEL = "Zen 5", "Zen 3", "SmolLM2-135M-Instruct"
AHEAD, TIED, BEHIND = "#2563c4", "#8a8f98", "#c8650f"


def save(figure: Figure, path: Path) -> None:
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "qopt"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def speedups() -> Figure:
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
    return figure


def tradeoff() -> Figure:
    """Calibration changes no kernel, so both points of a format have one speed."""
    rows = (row for row in stored.read("quality") if row["Case"].startswith(MODEL))
    quality = {row["Case"].split(": ")[1]: float(row["Perplexity"]) for row in rows}
    figure = Figure((7, 4.5), layout="constrained")
    axes = figure.add_subplot(title=f"{MODEL} on two cores of a {TRADEOFF_MACHINE}")
    axes.axhline(quality["bf16"], color=TIED, linestyle=":", label="unquantized")
    for row in stored.read("tradeoff"):
        case, speed = row["Case"], float(row["Decode"].split()[0])
        if row["Machine"] != TRADEOFF_MACHINE:
            continue
        color = BEHIND if case.startswith("llama.cpp") else AHEAD
        if calibrated := quality.get(f"{case}, calibrated"):
            axes.plot([speed, speed], [quality[case], calibrated], color=color, linewidth=0.8)
            axes.plot(speed, calibrated, "o", color=color, label="calibrated")
        axes.plot(speed, quality[case], "o", color=color, markerfacecolor="white")
        offset = (5, -7) if case == "fp8" else (5, 3)  # It lies next to mxfp8.
        axes.annotate(case, (speed, quality[case]), offset, textcoords="offset points", fontsize=8)
    handles = {line.get_label(): line for line in axes.lines}
    axes.legend(handles=[handles["unquantized"], handles["calibrated"]], frameon=False)
    axes.set(xlabel="Tokens a second", ylabel="Perplexity, where less is better", xmargin=0.15)
    return figure


def main() -> None:
    save(speedups(), PAGE.with_suffix(".svg"))
    save(tradeoff(), PAGE.with_name("quality.svg"))


if __name__ == "__main__":
    main()

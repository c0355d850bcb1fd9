"""Trains a small network under each recipe, and plots its loss beside bf16's.

python examples/train_recipes.py [--steps N] [--output losses.png]
"""

import argparse
import statistics

import torch
from matplotlib.figure import Figure
from torch import nn

import qopt
from qopt import recipe

WIDTH, BATCH = 128, 256


def fp4_weights(role: recipe.QuantizerRole) -> qopt.Quantizer:
    if role.tensor_type == "weight":
        return qopt.NVFP4Quantizer(with_2d_quantization=True)
    return qopt.MXFP8Quantizer()


RECIPES = {
    "bf16": None,
    "current scaling": recipe.Float8CurrentScaling(),
    "delayed scaling": recipe.DelayedScaling(amax_history_len=16),
    "block scaling": recipe.Float8BlockScaling(),
    "MXFP8": recipe.MXFP8BlockScaling(),
    "NVFP4": recipe.NVFP4BlockScaling(),
    "custom: NVFP4 weights, MXFP8 otherwise": recipe.CustomRecipe(fp4_weights),
}


def train(chosen: recipe.Recipe | None, steps: int) -> list[float]:
    """The task is to tell which class a fixed random network gives each input."""
    torch.manual_seed(0)
    teacher = nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, 16))
    model = nn.Sequential(
        nn.Linear(WIDTH, 2 * WIDTH),
        nn.ReLU(),
        nn.Linear(2 * WIDTH, WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, 16),
    )
    qopt.convert_(model)
    fast = torch.compile(model, backend="qopt", fullgraph=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    losses = []
    for _ in range(steps):
        x = torch.randn(BATCH, WIDTH)
        with (
            torch.autocast("cpu", torch.bfloat16),
            qopt.autocast(chosen is not None, recipe=chosen),
        ):
            logits = fast(x)
        loss = nn.functional.cross_entropy(logits.float(), teacher(x).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--output", default="losses.png")
    arguments = parser.parse_args()

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="loss, mean of the last 20 steps", yscale="log")
    for name, chosen in RECIPES.items():
        losses = train(chosen, arguments.steps)
        smooth = [statistics.mean(losses[max(0, i - 19) : i + 1]) for i in range(len(losses))]
        print(f"{name:40} {losses[0]:.3f} -> {smooth[-1]:.3f}", flush=True)
        if chosen is None:
            axes.plot(smooth, "k--", label=name, zorder=3)
        else:
            axes.plot(smooth, label=name)
    axes.legend()
    figure.savefig(arguments.output, dpi=120)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()

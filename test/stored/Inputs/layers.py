"""Made layers.pt with qopt 0.1.0 (3a3362d). That file must never be made again."""

import sys

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

import qopt

FORMATS = "fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"


def tied_model() -> nn.Sequential:
    """That version quantized the last layer alone."""
    model = nn.Sequential(nn.Embedding(8, 32), Conv1D(32, 32), nn.Linear(32, 8, bias=False))
    model[2].weight = model[0].weight
    return model


def main() -> None:
    torch.manual_seed(0)
    x, tokens = torch.randn(3, 32), torch.tensor([1, 7, 2])
    cases = {name: (qopt.quantize_(nn.Linear(32, 4), name), x) for name in FORMATS}
    cases["tied"] = qopt.quantize_(tied_model(), "int8"), tokens
    cases["training"] = (layer := qopt.Linear(32, 4)), x
    with qopt.autocast(recipe=qopt.recipe.DelayedScaling(amax_history_len=4)):
        layer(x).sum().backward()
    layer.zero_grad()
    stored = {
        name: {"model": model, "state": model.state_dict(), "x": given, "y": model(given).detach()}
        for name, (model, given) in cases.items()
    }
    torch.save(stored | {"quantizer": qopt.IntQuantizer(4, 32)}, sys.argv[1])


if __name__ == "__main__":
    main()

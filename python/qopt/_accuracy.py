"""The error report: which quantized tensors lose accuracy."""

import json
import os
import sys
from typing import Any

from qopt import _module
from qopt._errors import InvalidArgumentError
from qopt._program import Options, split_keywords
from qopt._report import Report


def _weights_by_layer(model: Any) -> dict[str, Any]:
    """Each with its outputs first, as an nn.Linear has them."""
    from qopt._torch.experts.layer import wide_experts, wide_weights
    from qopt._torch.selection import is_conv1d

    transposed = {name for name, layer in model.named_modules() if is_conv1d(layer)}
    weights = {
        name.removesuffix(".weight"): weight.detach()
        for name, weight in model.state_dict().items()
        if name.endswith(".weight") and weight.is_floating_point()
    }
    for name, layer in wide_experts(model).items():
        weights |= {f"{name}.{key}".lstrip("."): w for key, w in wide_weights(layer).items()}
    return {name: (w.T if name in transposed else w).contiguous() for name, w in weights.items()}


def error_report(
    model: Any, *inputs: Any, original: Any = None, entry: str | None = None, **options: Any
) -> Report:
    """Runs `model` on `inputs`, and ranks its quantized tensors, worst first.

    The tensors of a torch.nn.Module are ranked by their effect on its output, and others by their
    own noise. `model` is a torch.nn.Module that torch.export can trace, or anything that
    `qopt.compile` compiles. Weights that it holds as codes are measured only against an `original`:
    the torch.nn.Module from before it was quantized. The options are `cpu` and `disable`, and other
    keywords are inputs of a torch.nn.Module.
    """
    torch = sys.modules.get("torch")
    if original is not None and not (torch and isinstance(original, torch.nn.Module)):
        raise InvalidArgumentError("the original must be a torch.nn.Module")
    if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(".so"):
        raise InvalidArgumentError(f"an error report needs a model, but {model} is compiled")
    source, arguments = model, inputs
    keywords: dict[str, Any] = {}
    if torch and isinstance(model, torch.nn.Module):
        keywords, options = split_keywords(model, options)
        if hasattr(getattr(model, "config", None), "use_cache"):  # No cache can be exported.
            keywords["use_cache"] = False
        with torch.no_grad():
            source = torch.export.export(model, inputs, keywords)
        inputs += tuple(each for each in keywords.values() if isinstance(each, torch.Tensor))
    originals = {} if original is None else _weights_by_layer(original)
    program, _borrowed = _module.read(source, Options.parse(options))
    report = program.measure_error(entry, inputs, originals).to_dict()
    if source is model:
        report["not_ranked_by_effect"] = "that needs gradients, and so a torch.nn.Module"
    elif report["tensors"]:
        from qopt._torch.calibration import batches, ranking

        ranking.rank(report, model, batches.Batch(arguments, keywords), originals)
    return Report(json.dumps(report))

"""Reads what `save_pretrained` writes where no published format can say it: the state_dict."""

import torch

from qopt._torch import ops, record
from qopt._torch.checkpoints.stored import Activations, Adapter, Source, StoredLinear


def _read(source: Source) -> StoredLinear:
    weights, activations, (rows, columns) = record.read(
        source.take("weight", [torch.uint8], [None]), source.name
    )
    specs = ops.parts_of(weights, False, rows, columns)
    third = next(filter(source.has, record.THIRD_KEYS), record.THIRD_KEYS[0])
    parts = [
        source.take(suffix, [spec.dtype], spec.shape)  # type: ignore[arg-type]
        for suffix, spec in zip((*record.CODE_KEYS[:2], third), specs, strict=False)
    ]
    linear = StoredLinear(weights, parts, (rows, columns))
    given = None
    if source.has("input_given"):
        given = source.take("input_given", [torch.float32], [None])
    if source.has("input_order"):
        linear.input_order = source.take("input_order", [torch.int64], [columns])
    linear.activations = lambda: Activations(activations, given)
    return linear


ADAPTER = Adapter(("weight_data",), _read)

"""The format record in a quantized layer's state_dict, and the checks before one is loaded.

The record is JSON in a uint8 vector, so that every kind of checkpoint can hold it. Its key is
`weight`: a wide layer then fails on its shape, even where missing keys are allowed.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qopt import _descriptors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import ops
from qopt._torch import quantizers as q
from qopt._torch.quantized import Quantizer

VERSION = 1
CODE_KEYS = "weight_data", "weight_scales", "weight_amax"
PUBLISHED_KEYS = "weight_zero_points", "weight_tensor_scale", "input_given", "input_order"
"""What the layers of published checkpoints may have besides."""
THIRD_KEYS = "weight_amax", "weight_zero_points", "weight_tensor_scale"
"""A weight has at most one of these."""

WIDE_AGAIN = (
    "the state_dict has wide weights for some layers, so those layers are wide again; call "
    "qopt.quantize_ to quantize them"
)

# For the weights, then for the activations.
FORMATS: dict[str, tuple[Quantizer, Quantizer | None]] = {
    "fp8": (q.Float8RowQuantizer(), q.Float8RowQuantizer()),
    "fp8-block": (
        q.Float8BlockQuantizer(force_pow_2_scales=False),
        q.Float8BlockQuantizer(force_pow_2_scales=False, block_scaling_dim=1),
    ),
    "mxfp8": (q.MXFP8Quantizer(), q.MXFP8Quantizer()),
    "mxfp4": (q.MXFP4Quantizer(), None),
    "nvfp4": (q.NVFP4Quantizer(), None),
    "int8": (q.IntQuantizer(), q.IntQuantizer()),
    "da8w4": (q.IntQuantizer(4, 32), q.IntQuantizer()),
}


class LoadError(InvalidArgumentError, RuntimeError):
    """Callers of `load_state_dict` expect a RuntimeError."""


class Record(NamedTuple):
    weights: str
    activations: str
    """Like `weights`, a descriptor; empty if activations are not quantized."""
    shape: tuple[int, ...]

    def to_tensor(self) -> Tensor:
        text = json.dumps({"qopt.layer": VERSION, **self._asdict()})
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).clone()

    def __str__(self) -> str:
        for name, quantizers in FORMATS.items():
            if self[:2] == tuple(each.to_text() if each else "" for each in quantizers):
                return f"'{name}'"
        return f"[{self.weights}] with activations [{self.activations or 'not quantized'}]"


def read(tensor: Tensor, layer: str) -> Record:
    try:
        fields = json.loads(bytes(tensor.tolist()))
        if fields["qopt.layer"] > VERSION:
            raise UnsupportedError(
                f"'{layer}' has a format record of version {fields['qopt.layer']}, but this qopt "
                f"reads up to {VERSION}; upgrade qopt"
            )
        weights = _descriptors.canonical(fields["weights"])
        activations = fields["activations"] and _descriptors.canonical(fields["activations"])
        return Record(weights, activations, tuple(fields["shape"]))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise LoadError(f"the format record of '{layer}' is damaged") from error


def _meaning(record: Record) -> tuple[Any, ...]:
    """What decides the values that codes and scales stand for, however they were chosen."""
    fields = _descriptors.read(record.weights)
    has_amax = fields.get("rule") == "two_level"
    names = "format", "block", "scale_format", "tensor_scale"
    return *map(fields.get, names), "zero_point" in fields, has_amax


def _layout(tensors: Mapping[str, Any]) -> str:
    parts = (f"{key} {tensors[key].dtype} {list(tensors[key].shape)}" for key in tensors)
    return ", ".join(parts).replace("torch.", "") or "no codes"


def _guess_format(tensors: Mapping[str, Any], shape: tuple[int, ...]) -> str:
    """Without a record, the named formats whose tensors would look like these."""
    found = [(each.dtype, tuple(each.shape)) for each in tensors.values()]
    names = [
        f"'{name}'"
        for name, (weights, _) in FORMATS.items()
        if found == ops.parts_of(weights.to_text(), False, *shape[-2:])
    ]
    return f"{' or '.join(names)} ({_layout(tensors)})" if names else _layout(tensors)


def is_wide(state: Mapping[str, Any], prefix: str) -> bool:
    """Whether the state_dict has an ordinary weight for this layer."""
    return getattr(state.get(prefix + "weight"), "ndim", None) == 2


def check(
    state: Mapping[str, Any], prefix: str, ours: Record, codes: Mapping[str, Tensor]
) -> Record | None:
    """Refuses codes that the layer would misread. Gives the state_dict's record, if it has one."""
    layer = prefix.removesuffix(".") or "the layer"
    found = {
        key: state[prefix + key] for key in (*CODE_KEYS, *PUBLISHED_KEYS) if prefix + key in state
    }
    theirs = read(state[prefix + "weight"], layer) if prefix + "weight" in state else None
    if theirs and _meaning(theirs) != _meaning(ours):
        raise LoadError(
            f"cannot load '{layer}': the state_dict has it in {theirs}, but the model in {ours}"
        )
    if theirs and theirs.shape != ours.shape:
        raise LoadError(
            f"cannot load '{layer}': the state_dict has a weight of shape {list(theirs.shape)}, "
            f"but the model {list(ours.shape)}"
        )
    if found and _layout(found) != _layout(codes):
        raise LoadError(
            f"cannot load '{layer}': the state_dict has {_guess_format(found, ours.shape)}, "
            f"but the model {ours} ({_layout(codes)})"
        )
    return theirs

"""Experts in checkpoints: a linear for each matrix, or gpt-oss's stacks in MXFP4."""

import collections
import functools
import logging
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt import _descriptors
from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import ops, record
from qopt._torch.checkpoints import kept
from qopt._torch.checkpoints.layers import PublishedLinear
from qopt._torch.checkpoints.stored import Activations, Source, StoredLinear
from qopt._torch.experts import stacking
from qopt._torch.experts.projection import QuantizedProjection
from qopt._torch.quantized import QuantizedTensor
from qopt._torch.quantizers import MXFP4Quantizer

Linears = dict[str, tuple[StoredLinear, Activations]]

_log = logging.getLogger("qopt")
_MATRIX = re.compile(r"(.*\bexperts)\.(\d+)\.(\w+)")
_ROLES = {"gate_proj": 0, "w1": 0, "up_proj": 1, "w3": 1, "down_proj": 2, "w2": 2}
_BLOCKS = re.compile(r"(.*\bexperts)\.(\w+)_blocks")


# ---- A linear for each matrix ----


def _widest(name: str, inputs: Sequence[Activations]) -> Activations:
    """A token is quantized once, so static scales that differ give way to the widest."""
    if len({each.descriptor for each in inputs}) > 1:
        raise UnsupportedError("its experts quantize their inputs in different ways")
    if inputs[0].given is None:
        return inputs[0]
    numbers = torch.stack([each.given.reshape(-1) for each in inputs if each.given is not None])
    if (numbers != numbers[0]).any():
        if numbers.shape[1] > 1:
            raise UnsupportedError("its experts' inputs have different static zero points")
        _log.info("the experts of '%s' share the widest of their input scales", name)
    divides = _descriptors.read(inputs[0].descriptor).get("tensor_scale") == "divides"
    return Activations(inputs[0].descriptor, numbers.amin(0) if divides else numbers.amax(0))


def _input_orders(experts: Sequence[Sequence[StoredLinear]]) -> Tensor | None:
    if all(it.input_order is None for expert in experts for it in expert):
        return None
    plain = torch.arange(experts[0][0].shape[1])
    orders = [[plain if it.input_order is None else it.input_order for it in e] for e in experts]
    if not all(torch.equal(expert[0], expert[-1]) for expert in orders):
        raise UnsupportedError("an expert's gate and up order their columns differently")
    return torch.stack([expert[0] for expert in orders])


def _projection(
    name: str, matrices: Sequence[Sequence[Any]], dtype: torch.dtype, entry: kept.Entry
) -> QuantizedProjection:
    """`matrices` has each expert's linears, with their activations."""
    linears = [[linear for linear, _ in expert] for expert in matrices]
    tensors = [
        [QuantizedTensor.from_parts(it.parts, it.descriptor, it.shape, dtype) for it in expert]
        for expert in linears
    ]
    try:
        stack = stacking.stack(tensors, functools.partial(entry.tensors, name))
        inputs = _widest(name, [inputs for expert in matrices for _, inputs in expert])
        order = _input_orders(linears)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot make one product of '{name}': {error}") from None
    return QuantizedProjection(stack, dtype, inputs.descriptor, inputs.given, order)


def stack_linears(
    linears: Linears, dtype: torch.dtype, entry: kept.Entry
) -> dict[str, QuantizedProjection]:
    """Takes the experts' matrices out of `linears`. Gives them by the name of their stack."""
    layers: dict[str, dict[tuple[int, int], Any]] = collections.defaultdict(dict)
    for match in filter(None, map(_MATRIX.fullmatch, list(linears))):
        if match[3] not in _ROLES:
            raise UnsupportedError(f"qopt does not know what '{match[0]}' is to its expert")
        layers[match[1]][int(match[2]), _ROLES[match[3]]] = linears.pop(match[0])
    projections = {}
    while layers:  # The matrices of each layer are freed once they are copied.
        name, found = layers.popitem()
        count, has_gate = max(found)[0] + 1, any(role == 0 for _, role in found)
        for expert in range(count):
            if any((expert, role) not in found for role in range(not has_gate, 3)):
                raise InvalidArgumentError(
                    f"'{name}' is quantized, but a matrix of its expert {expert} is wide or missing"
                )
        first = {"gate_up_proj": (0, 1)} if has_gate else {"up_proj": (1,)}
        for key, roles in (first | {"down_proj": (2,)}).items():
            matrices = [[found[expert, role] for role in roles] for expert in range(count)]
            projections[f"{name}.{key}"] = _projection(f"{name}.{key}", matrices, dtype, entry)
    return projections


def _row_range(matrix: QuantizedTensor, index: int, count: int) -> QuantizedTensor:
    fields, rows = _descriptors.read(matrix.descriptor), matrix.shape[0] // count
    height, width = map(int, fields["block"].split("x"))
    if count > 1 and height and rows % height:
        raise UnsupportedError("blocks that span an expert's gate and up")
    parts = [
        part.chunk(count)[index] if part.dim() and (place == 0 or height) else part
        for place, part in enumerate(matrix.parts())
    ]
    is_whole = (height, width) == (rows, 0) and rows > 1
    descriptor = _descriptors.write(fields | {"block": "0x0"}) if is_whole else matrix.descriptor
    return QuantizedTensor.from_parts(parts, descriptor, (rows, matrix.shape[1]), matrix.dtype)


def as_linears(
    experts: str, projection: QuantizedProjection, names: Sequence[str]
) -> dict[str, PublishedLinear]:
    """The reverse, for saving. `names` are those of the matrices of one expert."""
    stack, linears = projection.stack(), {}
    for expert in range(stack.shape[0]):
        ranges = stack.matrices(expert, projection._dtype)
        for index, name in enumerate(names):
            share = len(names) // len(ranges)
            weight = _row_range(ranges[index // share], index % share, share)
            linear = linears[f"{experts}.{expert}.{name}"] = object.__new__(PublishedLinear)
            nn.Module.__init__(linear)
            linear.out_features, linear.in_features = weight.shape
            linear._descriptors = weight.descriptor, projection._descriptors[1]
            linear._dtype = projection._dtype
            parts = weight.data, weight.scales, weight.amax, weight.zero_points, weight.tensor_scale
            more = projection.input_given, projection.input_order
            keys = *record.CODE_KEYS, *record.PUBLISHED_KEYS
            for key, part in zip(keys, (*parts, *more), strict=True):
                linear.register_buffer(key, part)
    return linears


def published_names(model_type: str) -> dict[str, list[str]]:
    """For each projection, the names of an expert's matrices in that model's checkpoints. Empty if
    those hold stacks."""
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    names = {}
    for conversion in get_checkpoint_conversion_mapping(model_type) or ():
        sources = [re.search(r"experts\W+\*\W+(\w+)", it) for it in conversion.source_patterns]
        if all(sources):
            target = re.findall(r"\w+", conversion.target_patterns[0])[-1]
            names[target] = [match[1] for match in sources if match]
    return names


# ---- Stacks ----


def take_mxfp4(
    tensors: dict[str, Tensor], dtype: torch.dtype, inputs: Activations
) -> dict[str, QuantizedProjection]:
    """The codes stay where they are mapped."""
    projections = {}
    for match in filter(None, map(_BLOCKS.fullmatch, list(tensors))):
        source = Source(match[1], tensors, dtype)
        codes = source.take(f"{match[2]}_blocks", [torch.uint8], [None, None, None, 16])
        scales = source.take(f"{match[2]}_scales", [torch.uint8], codes.shape[:3])
        parts = [codes.flatten(2), scales.view(torch.float8_e8m0fnu)]
        shape = codes.shape[0], codes.shape[1], 32 * codes.shape[2]
        stack = stacking.Stack(MXFP4Quantizer().to_text(), parts, shape)
        projections[f"{match[1]}.{match[2]}"] = QuantizedProjection(stack, dtype, inputs.descriptor)
    return projections


def take_own(
    tensors: dict[str, Tensor], dtype: torch.dtype, override: Activations | None
) -> dict[str, QuantizedProjection]:
    """As a state_dict has them."""
    projections = {}
    for key in [
        key for key, it in tensors.items() if key.endswith(".weight_data") and it.dim() == 3
    ]:
        source = Source(key.removesuffix(".weight_data"), tensors, dtype)
        weights, inputs, shape = record.read(
            source.take("weight", [torch.uint8], [None]), source.name
        )
        if len(shape) != 3:
            raise record.LoadError(f"the format record of '{source.name}' is damaged")
        third = next(filter(source.has, record.THIRD_KEYS), record.THIRD_KEYS[0])
        specs = ops.parts_of(weights, False, *shape[1:])
        parts = [
            source.take(suffix, [spec.dtype], [shape[0], *(spec.shape or [None])])
            for suffix, spec in zip((*record.CODE_KEYS[:2], third), specs, strict=False)
        ]
        given = order = None
        if source.has("input_given") and not override:
            given = source.take("input_given", [torch.float32], [None])
        if source.has("input_order"):
            order = source.take("input_order", [torch.int64], shape[::2])
        stack = stacking.Stack(weights, parts, (shape[0], shape[1], shape[2]))
        inputs = override.descriptor if override else inputs
        projections[source.name] = QuantizedProjection(stack, dtype, inputs, given, order)
    return projections

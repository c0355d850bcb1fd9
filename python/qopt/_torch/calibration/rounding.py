"""Rounds one matrix to 4 bits with searched scales. calibration/rounding.c does the arithmetic."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from qopt import _descriptors, _native
from qopt._torch.calibration.statistics import Feedback
from qopt._torch.checkpoints.stored import SCALE_FORMATS, join_nibbles
from qopt._torch.quantized import QuantizedTensor

_KINDS = ("i4", "bf16", "amax"), ("e2m1", "e8m0", "mx_floor"), ("e2m1", "e4m3", "two_level")
_SCALE_DTYPES = {name: dtype for dtype, name in SCALE_FORMATS.items()}
_NVFP4_RANGE = 6 * 448
_PIECE_WEIGHTS = 1 << 22
_PANEL = 128
"""Errors go to the columns of their own panel one by one, and to later ones in one product."""


def can_search(descriptor: str) -> bool:
    """Whether it is int4, MXFP4 or NVFP4, in blocks along rows."""
    fields = _descriptors.read(descriptor)
    rows, columns = map(int, fields["block"].split("x"))
    kind = fields["format"], fields.get("scale_format"), fields.get("rule")
    return kind in _KINDS and rows == 1 and 0 < columns <= _native.LONGEST_SEARCHED_BLOCK


def _on_rows(
    function: Callable[..., None], grid: _native.Grid, *arrays: Tensor | int | None
) -> None:
    """Shares out the rows of dense matrices, the weights first. Others are passed as they are."""
    matrices = [it for it in arrays if isinstance(it, Tensor)]
    (rows, columns), threads = matrices[0].shape, torch.get_num_threads()
    count = -(-rows // threads)

    def call(first: int) -> None:
        pointers = (it[first].data_ptr() if isinstance(it, Tensor) else it for it in arrays)
        function(ctypes.byref(grid), min(count, rows - first), columns, *pointers)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(call, range(0, rows, count)))


def _with_feedback(grid: _native.Grid, matrix: Tensor, scales: Tensor, by: Feedback) -> Tensor:
    """The codes, one to a byte."""
    weights, steps = matrix[:, by.order], scales[:, by.order // grid.block]
    steps *= grid.tensor_scale
    errors, codes = torch.empty_like(weights), torch.empty_like(weights, dtype=torch.uint8)
    for first in range(0, weights.shape[1], _PANEL):
        panel = slice(first, first + _PANEL)
        carried = errors[:, :first] @ by.shares[:first, panel]
        rounded = torch.empty_like(carried, dtype=torch.uint8)
        shares = by.shares[panel, panel].contiguous()
        given = weights[:, panel].contiguous(), steps[:, panel].contiguous(), shares.data_ptr()
        _on_rows(_native.compiler().qopt_rounding_with_feedback, grid, *given, carried, rounded)
        errors[:, panel], codes[:, panel] = carried, rounded
    return codes[:, by.order.argsort()]


@torch.no_grad()
def searched(matrix: Tensor, descriptor: str, feedback: Feedback | None = None) -> QuantizedTensor:
    """Stores what `descriptor` does. Its own rule serves a matrix that is empty or not finite."""
    amax = torch.stack(matrix.aminmax()).abs().max().float() if matrix.numel() else None
    if amax is None or not amax.isfinite():
        return QuantizedTensor.of(matrix.contiguous(), descriptor, False)
    fields, (rows, columns), source = _descriptors.read(descriptor), matrix.shape, matrix.cpu()
    has_amax = fields["rule"] == "two_level"
    grid = _native.Grid(
        _native.runtime().qopt_format_from_name(fields["format"].encode()),
        _native.runtime().qopt_format_from_name(fields["scale_format"].encode()),
        int(fields["block"].split("x")[1]),
        (amax / _NVFP4_RANGE).item() if has_amax else 1,
    )
    scales = source.new_empty(rows, -(-columns // grid.block), dtype=torch.float32)
    codes = source.new_zeros(rows, (columns + 1) // 2, dtype=torch.uint8)
    library, importance = _native.compiler(), feedback.importance.data_ptr() if feedback else None
    count = max(_PIECE_WEIGHTS // columns, 1)
    for piece in (slice(first, first + count) for first in range(0, rows, count)):
        weights = source[piece].float().contiguous()
        _on_rows(library.qopt_rounding_choose_scales, grid, weights, importance, scales[piece])
        if feedback:
            unpacked = _with_feedback(grid, weights, scales[piece], feedback)
        else:
            unpacked = torch.empty_like(weights, dtype=torch.uint8)
            _on_rows(library.qopt_rounding_to_nearest, grid, weights, scales[piece], unpacked)
        codes[piece] = join_nibbles(torch.nn.functional.pad(unpacked, (0, columns % 2)))
    parts = [codes, scales.to(_SCALE_DTYPES[fields["scale_format"]]), *[amax][:has_amax]]
    on_device = [part.to(matrix.device) for part in parts]
    return QuantizedTensor.from_parts(on_device, descriptor, (rows, columns), matrix.dtype)

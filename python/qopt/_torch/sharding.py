"""How qopt's operators work on DTensors. Each rank runs the operator on its own shard.

Codes and scales are sharded as their matrix is, so a shard must hold whole blocks. A scale that
spans a sharded axis is that of the whole axis. A number for the whole tensor is a plain tensor that
all ranks agree on, and any other plain tensor counts as replicated.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt import _descriptors
from qopt._errors import UnsupportedError
from qopt._torch import ops, private
from qopt._torch.quantized import QuantizedTensor

_Axes = tuple[int | None, ...]
"""For each dimension of a mesh, the axis of a matrix that it splits."""
_STEPS_PER_RANK = 1 << 20


class CutBlockError(UnsupportedError):
    """A shard would end inside a block."""


@contextlib.contextmanager
def naming(layer: str) -> Iterator[None]:
    """Says in which layer a block would be cut."""
    try:
        yield
    except CutBlockError as error:
        raise CutBlockError(f"in '{layer}', {error}" if layer else str(error)) from None


@functools.cache
def _api() -> Any:
    """Some builds of PyTorch lack it."""
    import torch.distributed.tensor

    return torch.distributed.tensor


def is_distributed(tensor: Any) -> bool:
    return torch.distributed.is_available() and isinstance(tensor, _api().DTensor)


def is_tensor_parallel(model: nn.Module, layer: nn.Module) -> bool:
    """Whether the layer's weight is a DTensor that it multiplies by, and not one of FSDP's."""
    if not is_distributed(layer.weight):
        return False
    from torch.distributed.fsdp import FSDPModule

    has_fsdp = any(isinstance(each, FSDPModule) for each in model.modules())
    return bool(private.forward_hooks(layer)) and not has_fsdp


def _axes_of(tensor: Any, mesh: Any) -> _Axes:
    """A partial sum or a strided shard counts as replicated, and is made so when it is read."""
    if not is_distributed(tensor):
        return (None,) * mesh.ndim  # type: ignore[no-any-return]
    return tuple(each.dim if type(each) is _api().Shard else None for each in tensor.placements)


def _placements(axes: _Axes) -> tuple[Any, ...]:
    return tuple(_api().Replicate() if axis is None else _api().Shard(axis) for axis in axes)


def _joined(local: Tensor, mesh: Any, placements: Sequence[Any], shape: Sequence[Any]) -> Any:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return _api().DTensor.from_local(
        local, mesh, placements, run_check=False, shape=torch.Size(shape), stride=strides
    )


def _settled(tensor: Any, placements: Sequence[Any]) -> Tensor:
    local: Any = tensor.redistribute(placements=placements).to_local()
    return local.wait() if hasattr(local, "wait") else local  # type: ignore[no-any-return]


def shard_of(tensor: Any, mesh: Any, axes: _Axes) -> Tensor:
    """This rank's part of `tensor` when it is split along `axes`."""
    whole, wanted = _placements((None,) * mesh.ndim), _placements(axes)
    local, given = tensor, whole
    if is_distributed(tensor):
        local, given = private.local_tensor(tensor), tuple(tensor.placements)
    if given == wanted:
        return local  # type: ignore[no-any-return]
    if local.element_size() == 1:  # gloo has no FP8.
        moved = _settled(_joined(local.view(torch.uint8), mesh, given, tensor.shape), wanted)
        return moved.view(local.dtype)
    return _settled(_joined(local, mesh, given, tensor.shape), wanted)


def reduced(local: Tensor, mesh: Any, dims: Sequence[bool], kind: str) -> Tensor:
    """The "sum" or the "max" of `local` over the chosen dimensions of the mesh."""
    whole = _placements((None,) * mesh.ndim)
    for dim in filter(dims.__getitem__, range(mesh.ndim)):
        partial = *whole[:dim], _api().Partial(kind), *whole[dim + 1 :]
        local = _settled(_joined(local, mesh, partial, local.shape), whole)
    return local


def _local_length(length: Any, mesh: Any, axes: _Axes, axis: int) -> Any:
    for dim in (dim for dim, each in enumerate(axes) if each == axis):
        share = (length + mesh.size(dim) - 1) // mesh.size(dim)
        length = max(0, min(share, length - share * mesh.get_local_rank(dim)))
    return length


@dataclasses.dataclass
class Copy:
    """The shape of one quantized copy of a matrix. Without a quantizer it is the matrix itself."""

    quantizer: str
    is_columnwise: bool
    shape: tuple[Any, ...]

    def __post_init__(self) -> None:
        self.fields = _descriptors.read(self.quantizer) if self.quantizer else {"block": "1x1"}
        block = [int(size) for size in self.fields["block"].split("x")]
        self.block = block[:: -1 if self.is_columnwise else 1]

    def check(self, mesh: Any, axes: _Axes) -> None:
        """Refuses to cut a block, a run of rotated rows, or a byte that holds two codes."""
        is_rotated = self.is_columnwise and "hadamard" in self.fields
        is_packed = self.fields.get("format") in ("e2m1", "i4", "u4")
        runs = _descriptors.HADAMARD_SIZE if is_rotated else 1, 2 if is_packed else 1
        for axis, noun in enumerate(("rows", "columns")):
            unit, length = math.lcm(self.block[axis] or 1, runs[axis]), self.shape[axis]
            sizes = [mesh.size(dim) for dim, each in enumerate(axes) if each == axis]
            ranks = math.prod(sizes)
            share = (length + ranks - 1) // ranks
            # Ragged shards of ragged shards would not line up with those of their scales.
            if ranks > 1 and unit > 1 and (share % unit or (len(sizes) > 1 and length % ranks)):
                raise CutBlockError(
                    f"sharding the {length} {noun} of a {self.shape[0]} × {self.shape[1]} matrix "
                    f"over {ranks} ranks would cut the blocks of {unit} {noun} that "
                    f"[{self.quantizer}] makes. Give each rank a multiple of {unit}"
                )

    def _axes_of_parts(self, axes: _Axes) -> list[_Axes]:
        if not self.quantizer:
            return [axes]
        grid = tuple(None if axis is None or not self.block[axis] else axis for axis in axes)
        others = ops.parts_of(self.quantizer, self.is_columnwise, 1, 1)[1:]
        return [axes, *(grid if part.shape else (None,) * len(axes) for part in others)]

    def split(self, parts: Sequence[Tensor], mesh: Any, axes: _Axes) -> list[Tensor]:
        """This rank's codes and scales."""
        self.check(mesh, axes)
        pairs = zip(parts, self._axes_of_parts(axes), strict=True)
        return [shard_of(part, mesh, each) for part, each in pairs]

    def join(self, parts: Sequence[Tensor], mesh: Any, axes: _Axes) -> list[Tensor]:
        """The inverse of `split`."""
        specs = ops.parts_of(self.quantizer, self.is_columnwise, *self.shape)
        return [
            _joined(part, mesh, _placements(each), spec.shape) if spec.shape else part
            for part, each, spec in zip(parts, self._axes_of_parts(axes), specs, strict=True)
        ]

    def distribute(self, parts: Sequence[Tensor], mesh: Any, axes: _Axes) -> list[Tensor]:
        """DTensors that hold no more than this rank's share of parts that every rank has."""
        return self.join([shard.clone() for shard in self.split(parts, mesh, axes)], mesh, axes)


def quantized_whole(matrix: Any, quantize: Callable[[Tensor], QuantizedTensor]) -> QuantizedTensor:
    """For a way to quantize that has no rule: every rank does all of it, and keeps its share."""
    if not is_distributed(matrix):
        return quantize(matrix)
    whole, mesh = quantize(matrix.full_tensor()), matrix.device_mesh
    copy = Copy(whole.descriptor, False, whole.shape)
    parts = copy.distribute(whole.parts(), mesh, _axes_of(matrix, mesh))
    return QuantizedTensor.from_parts(parts, whole.descriptor, whole.shape, whole.dtype)


def with_given_amax(quantizer: str) -> str:
    """The descriptor of the same codes, for which the tensor's amax is an operand."""
    return _descriptors.write(_descriptors.read(quantizer) | {"reduce_amax": True})


def has_tensor_amax(copy: Copy) -> bool:
    rule = copy.fields.get("rule")
    return rule == "two_level" or (rule == "encode" and copy.block == [0, 0])


# ---- The rules ----


def _amax(x: Any, quantizer: str, columnwise: bool) -> Tensor:
    mesh, axes = x.device_mesh, _axes_of(x, x.device_mesh)
    Copy(quantizer, columnwise, tuple(x.shape)).check(mesh, axes)
    amax = ops.amax(shard_of(x, mesh, axes), quantizer, columnwise)
    return reduced(amax, mesh, [axis is not None for axis in axes], "max")


def _extremes(local: Tensor, copy: Copy, mesh: Any, axes: _Axes, axis: int) -> Tensor:
    """The least and the largest number that each rank has in each line along `axis`."""
    if "skip_nan" in copy.fields:
        local = local.masked_fill(local.isnan(), 0)
    ours = torch.cat([local.amin(axis, keepdim=True), local.amax(axis, keepdim=True)], axis)
    spanning = tuple(each if each == axis else None for each in axes)
    gathered = _api().DTensor.from_local(ours, mesh, _placements(spanning), run_check=False)
    return shard_of(gathered, mesh, (None,) * mesh.ndim)


def _quantize(
    x: Any, quantizer: str, columnwise: bool, given: Tensor | None, step: Tensor | None
) -> list[Tensor]:
    mesh, copy = x.device_mesh, Copy(quantizer, columnwise, tuple(x.shape))
    axes = _axes_of(x, mesh)
    copy.check(mesh, axes)
    local, is_split = shard_of(x, mesh, axes), [axis is not None for axis in axes]
    if given is not None:
        given = shard_of(given, mesh, (None,) * mesh.ndim)
    elif has_tensor_amax(copy) and any(is_split):
        given = reduced(ops.amax(local, quantizer, columnwise), mesh, is_split, "max")
        quantizer = with_given_amax(quantizer)
    if "stochastic" in copy.fields:  # Each shard draws its own bits, and replicas draw the same.
        step = local.new_zeros((), dtype=torch.int64) if step is None else step
        place = 0
        for dim in filter(is_split.__getitem__, range(mesh.ndim)):
            place = place * mesh.size(dim) + mesh.get_local_rank(dim)
        step = step + place * _STEPS_PER_RANK

    # Any rule finds the scale of a whole line from a shard with all ranks' extremes before it.
    shape = local.shape
    is_fixed = "rule" not in copy.fields or (given is not None and copy.block == [0, 0])
    spanned = [axis for axis in (0, 1) if axis in axes and not copy.block[axis] and not is_fixed]
    for axis in spanned:
        local = torch.cat([_extremes(local, copy, mesh, axes, axis), local], axis)
    codes, *others = ops.quantize(local, quantizer, columnwise, given, step)
    for axis in spanned:
        length = ops.parts_of(quantizer, columnwise, *shape)[0].shape[axis]
        codes = codes.narrow(axis, codes.shape[axis] - length, length).contiguous()
    return copy.join([codes, *others], mesh, axes)


def _mesh_of(*tensors: Any) -> Any:
    meshes = [each.device_mesh for each in tensors if is_distributed(each)]
    if any(mesh != meshes[0] for mesh in meshes):
        raise UnsupportedError("the operands of a quantized product are on different device meshes")
    return meshes[0]


def _dequantize(parts: Sequence[Tensor], quantizer: str, columnwise: bool, columns: Any) -> Any:
    mesh, copy = _mesh_of(*parts), Copy(quantizer, columnwise, (parts[0].shape[0], columns))
    axes = _axes_of(parts[0], mesh)
    width = _local_length(columns, mesh, axes, 1)
    values = ops.dequantize(copy.split(parts, mesh, axes), quantizer, columnwise, width)
    return _joined(values, mesh, _placements(axes), copy.shape)


def _plan(a: int | None, b: int | None, summed: tuple[int, int]) -> tuple[int | None, ...]:
    """What one dimension of the mesh is to split in the operands, and then splits in the result.

    The right operand stays where it is, since that is the weight.
    """
    if b == summed[1] or (b is None and a == summed[0]):
        return *summed, None
    return (a, None, None if a is None else 0) if b is None else (None, b, 1)


def _matmul(
    a: Sequence[Tensor],
    a_quantizer: str,
    a_columns: Any,
    b: Sequence[Tensor],
    b_quantizer: str,
    b_columns: Any,
    gemm: str,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Any:
    mesh = _mesh_of(*a, *b, bias)
    left = Copy(a_quantizer, gemm == "wgrad", (a[0].shape[0], a_columns))
    right = Copy(b_quantizer, gemm != "fprop", (b[0].shape[0], b_columns))
    summed = int(not left.is_columnwise), int(not right.is_columnwise)
    pairs = zip(_axes_of(a[0], mesh), _axes_of(b[0], mesh), strict=True)
    a_axes, b_axes, axes = zip(*(_plan(*pair, summed) for pair in pairs), strict=True)
    is_partial = [axis == summed[0] for axis in a_axes]
    if gemm == "wgrad":  # If only one operand is rotated, its runs must still line up.
        rows = tuple(0 if each else None for each in is_partial)
        Copy(a_quantizer, True, right.shape).check(mesh, rows)
        Copy(b_quantizer, True, left.shape).check(mesh, rows)
    operands = (
        *(left.split(a, mesh, a_axes), a_quantizer, _local_length(a_columns, mesh, a_axes, 1)),
        *(right.split(b, mesh, b_axes), b_quantizer, _local_length(b_columns, mesh, b_axes, 1)),
    )
    if bias is not None:
        bias = shard_of(bias, mesh, tuple(0 if axis == 1 else None for axis in axes))
    shape = left.shape[1 - summed[0]], right.shape[1 - summed[1]]
    placements = [*_placements(axes)]

    if not any(is_partial):
        result = ops.matmul(*operands, gemm, bias, dtype)
    elif dtype == torch.float32 and bias is None:  # The caller may want only a part of the sum.
        result = ops.matmul(*operands, gemm, None, dtype)
        for dim in filter(is_partial.__getitem__, range(mesh.ndim)):
            placements[dim] = _api().Partial()
    else:  # As in one process, the whole sum is in f32 and is rounded once.
        result = reduced(ops.matmul(*operands, gemm, None, torch.float32), mesh, is_partial, "sum")
        result = (result if bias is None else result + bias.float()).to(dtype)
    return _joined(result, mesh, placements, shape)


def _register(op: Any, rule: Callable[..., Any]) -> None:
    def dispatch(_: type, __: Any, ___: Any, args: Any, kwargs: Any) -> Any:
        return rule(*args, **kwargs)

    torch.library.register_torch_dispatch(op, _api().DTensor, dispatch)


if torch.distributed.is_available():
    _register(ops.amax, _amax)
    _register(ops.quantize, _quantize)
    _register(ops.dequantize, _dequantize)
    _register(ops.matmul, _matmul)

"""What torch.distributed needs in order to shard quantized layers, and to gather codes."""

from typing import Any

from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, parallel

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._torch import private, record, sharding
from qopt._torch.gathered import Gatherer
from qopt._torch.inference import QuantizedLayer, QuantizedLinear
from qopt._torch.linear import Linear
from qopt._torch.selection import Filter
from qopt.recipe import Recipe

__all__ = ["ColwiseParallel", "RowwiseParallel", "gather_codes_"]


def _shard_codes(layer: QuantizedLayer, mesh: DeviceMesh, axis: int) -> None:
    """Every rank has the whole layer, and keeps its share of the weight's rows or columns."""
    if not isinstance(layer, QuantizedLinear):
        raise UnsupportedError(f"qopt cannot shard a {type(layer).__name__}")
    if sharding.is_distributed(layer.weight_data):
        raise InvalidArgumentError(f"{layer} is sharded already")
    if axis == 1 and getattr(layer, "input_order", None) is not None:
        raise UnsupportedError(f"{layer} has reordered columns, so it has no shards of inputs")
    weight, activations = (
        sharding.Copy(each, False, layer._shape()) for each in layer._descriptors
    )
    with sharding.naming(str(layer)):
        parts = weight.distribute(layer._weight().parts(), mesh, (axis,))
        if axis == 1:
            activations.check(mesh, (axis,))
    keys = [key for key in (*record.CODE_KEYS[:2], *record.THIRD_KEYS) if key in layer._codes()]
    buffers = private.buffers_of(layer)
    buffers.update(zip(keys, parts, strict=True))
    if layer.bias is not None:
        placement = Shard(0) if axis == 0 else Replicate()
        buffers["bias"] = distribute_tensor(layer.bias, mesh, [placement], src_data_rank=None)


def _parallelize(style: Any, layer: QuantizedLayer, mesh: DeviceMesh, axis: int) -> nn.Module:
    def before(_: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
        x = inputs[0]
        if not isinstance(x, DTensor):
            x = DTensor.from_local(x, mesh, style.input_layouts, run_check=False)
        return x.redistribute(placements=[Shard(-1) if axis else Replicate()])

    def after(_: nn.Module, __: Any, y: DTensor) -> Tensor:
        y = y.redistribute(placements=style.output_layouts)
        return y.to_local() if style.use_local_output else y

    _shard_codes(layer, mesh, axis)
    layer.register_forward_pre_hook(before)
    layer.register_forward_hook(after)
    return layer


class ColwiseParallel(parallel.ColwiseParallel):
    """PyTorch's style, which here also takes a layer that is quantized already."""

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        if isinstance(module, QuantizedLayer):
            return _parallelize(self, module, device_mesh, 0)
        return super()._apply(module, device_mesh)


class RowwiseParallel(parallel.RowwiseParallel):
    """PyTorch's style, which here also takes a layer that is quantized already."""

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        if isinstance(module, QuantizedLayer):
            return _parallelize(self, module, device_mesh, 1)
        return super()._apply(module, device_mesh)


def gather_codes_(model: nn.Module, recipe: Recipe, filter_fn: Filter | None = None) -> nn.Module:
    """Has FSDP2 gather the codes of each `qopt.Linear` for which `filter_fn(layer, name)` holds.

    Call it after `fully_shard` and any `to_empty`, and before the model's first call. From then on
    the model runs only under `recipe`. A weight that several layers share is still gathered wide.
    """
    if not isinstance(recipe, Recipe):
        raise InvalidArgumentError(f"expected one of qopt.recipe's, got {type(recipe).__name__}")
    holders = [id(each) for _, each in model.named_parameters(remove_duplicate=False)]
    roots = [each for each in model.modules() if isinstance(each, FSDPModule)]
    if any(each.is_meta for each in model.parameters()) or any(map(private.has_fsdp_run, roots)):
        raise InvalidArgumentError(
            "call gather_codes_ once the weights have memory, and before the model's first call"
        )
    sharded = {layer for root in roots for layer in root.modules()}
    gatherers = [
        Gatherer(layer, recipe)
        for name, layer in model.named_modules()
        if isinstance(layer, Linear)
        and layer in sharded
        and isinstance(layer.weight, DTensor)
        and holders.count(id(layer.weight)) == 1
        and (filter_fn is None or filter_fn(layer, name))
    ]
    if not gatherers:
        raise InvalidArgumentError(
            "gather_codes_ found no layer to act on; call qopt.convert_ and fully_shard first"
        )
    for gatherer in gatherers:
        gatherer.install()
    return model

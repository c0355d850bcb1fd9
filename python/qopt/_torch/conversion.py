"""`qopt.quantize_` and `qopt.convert_`, which change a model's linear layers in place.

Each layer gets a new class and stays the same object, so hooks and other references stay good.
"""

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import private, progress, record, sharding
from qopt._torch.calibration.jobs import Job
from qopt._torch.calibration.request import Request
from qopt._torch.checkpoints import kept, saving
from qopt._torch.experts import quantizing as experts
from qopt._torch.inference import QuantizedLayer, QuantizedLinear, quantized_embedding_class
from qopt._torch.layer import drop_needless_hooks
from qopt._torch.linear import AutocastLayer, Linear
from qopt._torch.quantized import WIDE_DTYPES, QuantizedTensor, Quantizer
from qopt._torch.selection import Filter, Selection, is_conv1d, matrix_of
from qopt._torch.training import RecipeLayer
from qopt._torch.training_experts import convert_experts, is_experts


def _takes_experts(filter_fn: Filter, layer: Any, name: str) -> bool:
    """Filters are written for nn.Linear, so the experts get the sizes of their last product."""
    sizes = layer.down_proj.shape[1:]
    inputs, outputs = sizes if getattr(layer, "is_transposed", True) else sizes[::-1]
    vars(layer).update(in_features=inputs, out_features=outputs)
    return filter_fn(layer, name)


def convert_(model: nn.Module, *, filter_fn: Filter | None = None) -> nn.Module:
    """Makes each linear layer for which `filter_fn(layer, name)` holds obey autocast, in place.

    It warns if a large part of the weights is out of its reach.
    """
    selection = Selection(model, filter_fn)
    for name, layer in selection.layers.items():
        if isinstance(layer, AutocastLayer):
            continue
        if is_conv1d(layer):
            from qopt._torch.conv1d import Conv1D

            layer.__class__ = Conv1D
        else:
            layer.__class__ = Linear
        layer._set_up_linear(name)
    for name, layer in model.named_modules():
        if not is_experts(layer) or isinstance(layer, RecipeLayer):
            continue
        if "forward" in vars(layer):
            selection.reasons[name] = "the layer's forward has been replaced"
        elif filter_fn is None or _takes_experts(filter_fn, layer, name):
            convert_experts(layer, name)
            selection.layers[name] = layer
        else:
            selection.reasons[name] = "filter_fn declined it"
    layers = [layer for layer in model.modules() if isinstance(layer, RecipeLayer)]
    selection.report("convert_", [weight for layer in layers for weight in layer.parameters()])
    return model


def _check_layers(model: nn.Module, selection: Selection) -> None:
    for name, layer in list(selection.layers.items()):
        if not {"weight", "bias"} <= private.parameters_of(layer).keys():
            raise InvalidArgumentError(
                f"cannot quantize '{name}', because a hook computes its weight or bias, as pruning "
                "does. Make that permanent first, as with torch.nn.utils.prune.remove"
            )
        weight = layer.weight
        is_subclass = type(weight).__torch_dispatch__ is not Tensor.__torch_dispatch__
        if is_subclass and not sharding.is_tensor_parallel(model, layer):
            selection.leave_out(name, f"its weight is a {type(weight).__name__}")
        elif weight.dtype not in WIDE_DTYPES or weight.is_meta:
            raise InvalidArgumentError(
                f"cannot quantize '{name}', which is {weight.dtype} on {weight.device}"
            )


def _tied_groups(model: nn.Module, selection: Selection) -> list[list[Any]]:
    """The layers to quantize, by the matrix that they hold. Embeddings go where they are tied."""

    def identity(layer: Any) -> tuple[Any, ...]:
        if sharding.is_distributed(layer.weight):  # It has no address.
            return (id(layer.weight),)
        matrix = matrix_of(layer)
        return matrix.device, matrix.data_ptr(), matrix.dtype, matrix.shape, matrix.stride()

    groups: dict[Any, list[Any]] = {}
    for layer in selection.layers.values():
        groups.setdefault(identity(layer), []).append(layer)
    for name, layer in model.named_modules():
        weight = private.parameters_of(layer).get("weight")
        is_plain = type(weight) is nn.Parameter and weight.dim() == 2
        if not is_plain or name in selection.layers or identity(layer) not in groups:
            continue
        if isinstance(layer, nn.Embedding) and layer.max_norm is None:
            groups[identity(layer)].append(layer)
        else:
            selection.reasons[name] = "it is tied to a quantized layer, but needs a wide copy"
    return list(groups.values())


def replace_weight(layer: Any, weight: QuantizedTensor, descriptors: tuple[str, str]) -> None:
    wide_class, is_transposed = type(layer), is_conv1d(layer)
    del layer.weight
    for key, part in zip(record.CODE_KEYS, (weight.data, weight.scales, weight.amax), strict=True):
        layer.register_buffer(key, part)
    layer._dtype, layer._is_transposed = weight.dtype, is_transposed
    layer._wide_class = None if wide_class in (nn.Linear, Linear) else wide_class
    if isinstance(layer, nn.Embedding):
        _finish_embedding(layer, descriptors[0])
        return
    bias = None if layer.bias is None else layer.bias.detach()
    del layer.bias
    layer.register_buffer("bias", bias)
    layer.__class__, layer._descriptors = QuantizedLinear, descriptors
    layer._add_hook()


def _finish_embedding(layer: Any, descriptor: str) -> None:
    layer.__class__ = quantized_embedding_class(layer.__class__)
    layer._descriptors = descriptor, ""
    layer._note_blocks()


def _tied_prefixes(model: nn.Module, prefix: str) -> Iterator[tuple[str, str]]:
    """Pairs the prefix of each layer that shares codes with that of their first linear."""
    layers = [
        (f"{prefix}{name}." if name else prefix, layer)
        for name, layer in model.named_modules()
        if isinstance(layer, QuantizedLayer)
    ]
    holders: dict[int, str] = {}
    for own, layer in sorted(layers, key=lambda pair: isinstance(pair[1], nn.Embedding)):
        if (holder := holders.setdefault(id(layer.weight_data), own)) != own:
            yield own, holder


def _after_saving(model: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    """Drops the second name of tied codes, which safetensors would refuse. Pickles name this."""
    for own, holder in _tied_prefixes(model, prefix):
        for key in record.CODE_KEYS:
            if holder + key in state:
                state.pop(own + key, None)


def _before_loading(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Gives tied codes both names again, and refuses before anything has changed. Pickles name
    this."""
    saving.read_back(model, state, prefix)
    for own, holder in _tied_prefixes(model, prefix):
        for key in record.CODE_KEYS:
            if holder + key in state and not record.is_wide(state, own):
                state.setdefault(own + key, state[holder + key])
    for name, layer in model.named_modules():
        if isinstance(layer, QuantizedLayer):
            layer._check_state(state, f"{prefix}{name}." if name else prefix)


def take_over_saving(model: nn.Module) -> None:
    """Prepares a model that has quantized layers for being saved and loaded."""
    if _after_saving not in private.state_dict_hooks(model):
        model.register_state_dict_post_hook(_after_saving)
        model.register_load_state_dict_pre_hook(_before_loading)
    transformers = sys.modules.get("transformers.modeling_utils")
    if transformers and isinstance(model, transformers.PreTrainedModel):
        vars(model)["save_pretrained"] = functools.partial(saving.save_pretrained, model)


def _install(job: Job, weight: QuantizedTensor) -> None:
    wide = job.matrix()
    for layer in job.layers:
        replace_weight(layer, weight, job.descriptors)
    if wide.is_cpu:
        kept.page_out([wide])


def round_plainly(job: Job, entry: kept.Entry) -> None:
    descriptor, matrix = job.descriptors[0], job.matrix()
    parts = entry.tensors(f"{job.name} {descriptor}", lambda: job.rounded().parts())
    _install(job, QuantizedTensor.from_parts(parts, descriptor, (*matrix.shape,), matrix.dtype))


def quantize_layers(
    model: nn.Module, filter_fn: Filter | None, request: Request, entry: kept.Entry
) -> Selection:
    """Does the work of `quantize_`. Uncalibrated codes come from `entry` if it has them."""
    selection = Selection(model, filter_fn)
    _check_layers(model, selection)
    weights = (layer.weight for layer in selection.layers.values())
    if request.batches and any(map(sharding.is_distributed, weights)):
        raise InvalidArgumentError("calibrate a model first, and then shard it with qopt.parallel")
    mixtures = experts.select(model, filter_fn, selection)
    names = {layer: name for name, layer in selection.layers.items()}
    jobs = [
        Job(names[group[0]], group, request.descriptors, request.is_searched)
        for group in _tied_groups(model, selection)
    ]
    if jobs or mixtures:
        take_over_saving(model)
    stacks, installer = experts.jobs(mixtures, request), experts.Installer(model)

    def install(job: Any, codes: Any) -> None:
        (_install if isinstance(job, Job) else installer.add)(job, codes)

    if request.batches and (jobs or stacks):
        request.calibrate(model, [*jobs, *stacks], install)
    else:
        for job in progress.each(jobs, "quantizing"):
            with sharding.naming(job.name):
                round_plainly(job, entry)
        for each in progress.each(stacks, "quantizing experts"):
            installer.add(each, experts.rounded_plainly(each, entry))
    selection.layers |= mixtures
    drop_needless_hooks(model)
    return selection


def quantize_(
    model: nn.Module,
    weights: str | Quantizer,
    activations: Quantizer | Filter | None = None,
    filter_fn: Filter | None = None,
    *,
    calibration: Iterable[Any] | None = None,
    bits_per_weight: float | None = None,
) -> nn.Module:
    """Quantizes each linear layer for which `filter_fn(layer, name)` holds, in place.

    `weights` names a format, or is a quantizer; then `activations` may give one for the inputs.
    `filter_fn` may also come third. An embedding that is tied to a quantized layer reads that
    layer's codes. transformers' experts are quantized too, and the filter is shown the first of
    them as a linear layer. It warns if a large part of the weights stays wide.

    `calibration` has sample inputs, by which 4-bit weights are rounded with much less harm. With
    it, `bits_per_weight` is a size up to which the layers that matter most get 8 bits.
    """
    if callable(activations) and not isinstance(activations, Quantizer | type) and not filter_fn:
        activations, filter_fn = None, activations
    request = Request(weights, activations, calibration, bits_per_weight)
    quantize_layers(model, filter_fn, request, kept.Entry()).report("quantize_")
    return model

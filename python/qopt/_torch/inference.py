"""`qopt.quantize_`: linear layers that keep only their quantized weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import quantizers as q
from qopt._torch.linear import Filter, Linear, linear_layers
from qopt._torch.quantized import WIDE_DTYPES, QuantizedTensor, Quantizer, as_input, product

# For the weights, then for the activations.
_FORMATS: dict[str, Callable[[], tuple[Quantizer, Quantizer | None]]] = {
    "fp8": lambda: (q.Float8RowQuantizer(), q.Float8RowQuantizer()),
    "fp8-block": lambda: (
        q.Float8BlockQuantizer(force_pow_2_scales=False),
        q.Float8BlockQuantizer(force_pow_2_scales=False, block_scaling_dim=1),
    ),
    "mxfp8": lambda: (q.MXFP8Quantizer(), q.MXFP8Quantizer()),
    "mxfp4": lambda: (q.MXFP4Quantizer(), None),
    "nvfp4": lambda: (q.NVFP4Quantizer(), None),
    "int8": lambda: (q.IntQuantizer(), q.IntQuantizer()),
    "da8w4": lambda: (q.IntQuantizer(4, 32), q.IntQuantizer()),
}


class _StraightThrough(torch.autograd.Function):
    """The input's gradient is that of a linear with the dequantized weight."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "QuantizedLinear") -> Tensor:
        ctx.layer = layer
        return layer._multiply(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ ctx.layer._weight().dequantize(gradient.dtype), None


class QuantizedLinear(nn.Module):
    """What `quantize_` turns a linear layer into. All its tensors are plain buffers."""

    in_features: int
    out_features: int
    weight_data: Tensor
    weight_scales: Tensor
    weight_amax: Tensor | None
    bias: Tensor | None
    _descriptors: tuple[str, str]
    """Of the weight and the activations; empty if those are not quantized."""
    _dtype: torch.dtype

    @property
    def weight(self) -> Tensor:
        """Dequantized anew each time, for code that reads a linear's weight itself."""
        return self._weight().dequantize()

    def _weight(self) -> QuantizedTensor:
        shape = self.out_features, self.in_features
        parts = self.weight_data, self.weight_scales, self.weight_amax
        return QuantizedTensor(*parts, self._descriptors[0], shape, self._dtype)

    def _multiply(self, x: Tensor) -> Tensor:
        descriptor = self._descriptors[1]
        a = QuantizedTensor.of(x, descriptor, False) if descriptor else QuantizedTensor.plain(x)
        return product("fprop", a, self._weight(), x.dtype, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        matrix = as_input(x, self.in_features)
        if torch.is_grad_enabled() and x.requires_grad:
            y: Tensor = _StraightThrough.apply(matrix, self)
        else:
            y = self._multiply(matrix)
        return y.view(*x.shape[:-1], self.out_features)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Converting the model's dtype must not convert codes and scales."""
        self._dtype = fn(torch.empty(0, dtype=self._dtype)).dtype

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return converted if tensor is self.bias or converted.dtype == tensor.dtype else tensor

        return nn.Module._apply(self, convert, recurse)

    def extra_repr(self) -> str:
        weight, activations = (text and Quantizer.from_text(text) for text in self._descriptors)
        sizes = f"{self.in_features}, {self.out_features}"
        return f"{sizes}, weight={weight}, activations={activations or None}"


def _descriptor(quantizer: Quantizer | None) -> str:
    if quantizer is None or isinstance(quantizer, q.IdentityQuantizer):
        return ""
    if not isinstance(quantizer, Quantizer):
        raise InvalidArgumentError(
            f"expected a quantizer or one of {', '.join(_FORMATS)}, got {quantizer!r}"
        )
    return quantizer.to_text()


def quantize_(
    model: nn.Module,
    weights: str | Quantizer,
    activations: Quantizer | None = None,
    *,
    filter_fn: Filter | None = None,
) -> nn.Module:
    """Quantizes each `nn.Linear` for which `filter_fn(layer, name)` holds, in place.

    `weights` names a format, or is a quantizer; then `activations` may give one for the inputs.
    """
    if isinstance(weights, str) and weights in _FORMATS:
        if activations is not None:
            raise InvalidArgumentError(f"'{weights}' already says how to quantize activations")
        weights, activations = _FORMATS[weights]()
    descriptors = _descriptor(weights), _descriptor(activations)  # type: ignore[arg-type]
    if not descriptors[0]:
        raise InvalidArgumentError("the weights need a quantizer")
    layers = linear_layers(model, (nn.Linear, Linear), filter_fn)
    for name, layer in layers.items():
        if layer.weight.dtype not in WIDE_DTYPES or not layer.weight.is_cpu:
            raise InvalidArgumentError(
                f"cannot quantize '{name}', which is {layer.weight.dtype} on {layer.weight.device}"
            )
    for layer in layers.values():
        weight = QuantizedTensor.of(layer.weight.detach(), descriptors[0], False)
        bias = None if layer.bias is None else layer.bias.detach()
        del layer.weight, layer.bias
        layer.__class__ = QuantizedLinear  # So hooks, and other references to the layer, stay good.
        layer._descriptors, layer._dtype = descriptors, weight.dtype
        layer.register_buffer("weight_data", weight.data)
        layer.register_buffer("weight_scales", weight.scales)
        layer.register_buffer("weight_amax", weight.amax)
        layer.register_buffer("bias", bias)
    return model

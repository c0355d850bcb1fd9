"""One projection of all the experts of a layer, with only its quantized weights."""

from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch import ops, record
from qopt._torch.experts.stacking import Stack
from qopt._torch.inference import QuantizedLayer, described
from qopt._torch.layer import under_torch_autocast
from qopt._torch.quantized import QuantizedTensor, as_input


class _StraightThrough(torch.autograd.Function):
    """The input's gradient is that of a product with the dequantized weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, choices: Tensor, bias: Tensor | None, layer: Any) -> Any:
        ctx.layer = layer
        ctx.save_for_backward(choices)
        return layer._multiply(x, choices, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (choices,), stack = ctx.saved_tensors, ctx.layer.stack()
        each = gradient.new_empty(len(gradient), stack.shape[2])
        for expert in choices.unique().tolist():
            rows = choices.reshape(-1) == expert
            each[rows] = gradient[rows] @ stack.values(expert, gradient.dtype)
        return each.view(*choices.shape, stack.shape[2]).sum(1), None, None, None


_straight_through: Any = torch.compiler.disable(_StraightThrough.apply)


class QuantizedProjection(QuantizedLayer):
    """Multiplies each row by each matrix that it chooses."""

    weight_zero_points: Tensor | None
    weight_tensor_scale: Tensor | None
    input_given: Tensor | None
    input_order: Tensor | None

    def __init__(
        self,
        stack: Stack,
        dtype: torch.dtype,
        activations: str = "",
        input_given: Tensor | None = None,
        input_order: Tensor | None = None,
    ) -> None:
        """`activations` is a descriptor, or empty. `input_given` is its static scale, which serves
        all experts. `input_order` has, for each expert and column, the input that it meets."""
        nn.Module.__init__(self)
        self._descriptors, self._dtype = (stack.descriptor, activations), dtype
        self._sizes = stack.shape
        named = QuantizedTensor.from_parts(stack.parts, stack.descriptor, stack.shape, dtype)
        parts = named.data, named.scales, named.amax, named.zero_points, named.tensor_scale
        keys = *record.CODE_KEYS, *record.PUBLISHED_KEYS
        for key, part in zip(keys, (*parts, input_given, input_order), strict=True):
            self.register_buffer(key, part)

    def _shape(self) -> Any:
        return self._sizes

    def stack(self) -> Stack:
        thirds = self.weight_amax, self.weight_zero_points, self.weight_tensor_scale
        parts = [self.weight_data, self.weight_scales, *(it for it in thirds if it is not None)]
        return Stack(self._descriptors[0], parts, self._sizes)

    def _values(self, dtype: torch.dtype) -> Tensor:
        """[experts, outputs, inputs], even if the wide weight was the transpose of that."""
        stack = self.stack()
        values = torch.stack([stack.values(expert, dtype) for expert in range(stack.shape[0])])
        if self.input_order is None:
            return values
        return values.gather(2, self.input_order.argsort()[:, None].expand_as(values))

    def _codes(self) -> dict[str, Tensor]:
        keys = *record.CODE_KEYS, *record.PUBLISHED_KEYS
        return {key: part for key in keys if (part := getattr(self, key)) is not None}

    def _multiply(self, x: Tensor, choices: Tensor, bias: Tensor | None) -> Tensor:
        weights, activations = self._descriptors
        a = QuantizedTensor.plain(x)
        if activations:
            a = QuantizedTensor.of(x, activations, False, self.input_given)
        operands = a.parts(), activations, self.stack().parts, weights, self._sizes[2]
        result: Tensor = ops.experts(*operands, choices, bias, x.dtype)
        return result

    def forward(self, x: Tensor, choices: Tensor, bias: Tensor | None = None) -> Tensor:
        """[rows, inputs] with [rows, k] choices gives [rows * k, outputs]."""
        x, bias = under_torch_autocast(as_input(x, self._sizes[2]), bias)
        if self.input_order is not None:
            x, choices = x.repeat_interleave(choices.shape[1], 0), choices.reshape(-1, 1)
            x = x.gather(1, nn.functional.embedding(choices[:, 0], self.input_order))
        if torch.is_grad_enabled() and x.requires_grad:
            result: Tensor = _straight_through(x, choices, bias, self)
            return result
        return self._multiply(x, choices, bias)

    def extra_repr(self) -> str:
        weight, activations = map(described, self._descriptors)
        sizes = f"{self._sizes[0]} experts, {self._sizes[2]}, {self._sizes[1]}"
        return f"{sizes}, weight={weight}, activations={activations or None}"

"""Layers that keep only their quantized weights. `qopt.quantize_` makes them."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from qopt import _descriptors
from qopt._errors import UnsupportedError
from qopt._torch import ops, private, record, sharding
from qopt._torch.calibration import rounding
from qopt._torch.layer import AlwaysCalled, each_sequence, under_torch_autocast
from qopt._torch.quantized import QuantizedTensor, Quantizer, as_input
from qopt._torch.readonly import CANNOT_WRITE, ReadOnlyWeight


class QuantizedLayer(nn.Module):
    """A layer whose weight is a matrix of codes. All its tensors are plain buffers.

    Layers whose weights were tied hold the same buffers.
    """

    weight_data: Tensor
    weight_scales: Tensor
    weight_amax: Tensor | None
    _descriptors: tuple[str, str]
    """Of the weight and the activations; empty if those are not quantized."""
    _dtype: torch.dtype
    _is_transposed = False
    """Whether the wide layer stored its weight as [inputs, outputs]."""
    _wide_class: type[nn.Module] | None = None
    """What the layer was, if qopt 0.1.0 left that class wide, and so saved a wide weight for it."""

    def _shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def _weight(self) -> QuantizedTensor:
        parts = self.weight_data, self.weight_scales, self.weight_amax
        return QuantizedTensor(*parts, self._descriptors[0], self._shape(), self._dtype)

    def _values(self, dtype: torch.dtype) -> Tensor:
        return self._weight().dequantize(dtype)

    @property
    def weight(self) -> Tensor:
        """Dequantized anew each time, for code that reads a layer's weight itself."""
        values = self._values(self._dtype)
        values = values.T if self._is_transposed else values
        if torch.compiler.is_compiling() or sharding.is_distributed(values):
            return values
        return ReadOnlyWeight.of(values)

    def __setattr__(self, name: str, value: Any) -> None:
        """Tying a weight again changes nothing, and so it is the one assignment that is allowed."""
        if name != "weight":
            super().__setattr__(name, value)
        elif not self._has_weight(value):
            raise UnsupportedError(CANNOT_WRITE)

    def _has_weight(self, value: Any) -> bool:
        ours = self.weight
        if not isinstance(value, Tensor) or value.shape != ours.shape:
            return False
        if isinstance(value, ReadOnlyWeight):
            return torch.equal(value, ours)
        # A wide layer may still hold its source.
        matrix, descriptor = (value.T if self._is_transposed else value), self._descriptors[0]
        rounded = [QuantizedTensor.of(matrix.detach(), descriptor, False)]
        if rounding.can_search(descriptor):
            rounded.append(rounding.searched(matrix, descriptor))
        values = self._values(ours.dtype)
        return any(torch.equal(each.dequantize(ours.dtype), values) for each in rounded)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Converting the model's dtype must not convert codes and scales, nor moving untie them."""
        self._dtype = fn(self.weight_data.new_empty(0, dtype=self._dtype)).dtype
        codes = self._codes().values()

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            if not any(tensor is each for each in codes):
                return converted
            if converted.dtype != tensor.dtype:
                converted = tensor.to(converted.device)
            if converted is tensor or converted.is_meta or tensor.is_meta:
                return converted
            tensor.data = converted
            return tensor

        return nn.Module._apply(self, convert, recurse)

    def _codes(self) -> dict[str, Tensor]:
        return {key: part for key in record.CODE_KEYS if (part := getattr(self, key)) is not None}

    def _record(self) -> record.Record:
        return record.Record(*self._descriptors, self._shape())

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = self._record().to_tensor()

    def _check_state(self, state: Mapping[str, Any], prefix: str) -> record.Record | None:
        """Raises unless the layer can load its part of `state`. Gives the record that is there."""
        if not record.is_wide(state, prefix):
            return record.check(state, prefix, self._record(), self._codes())
        shape = self._shape()[:: -1 if self._is_transposed else 1]
        if self._wide_class is None or state[prefix + "weight"].shape != shape:
            raise record.LoadError(
                f"cannot load '{prefix}weight': the state_dict has it wide, in shape "
                f"{list(state[prefix + 'weight'].shape)}, but the model has {list(shape)} in "
                f"{self._record()}; load wide weights before qopt.quantize_"
            )
        return None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        theirs = self._check_state(state_dict, prefix)
        if record.is_wide(state_dict, prefix):
            warnings.warn(record.WIDE_AGAIN, stacklevel=2)
            self._make_wide(state_dict[prefix + "weight"].shape)
            self._load_from_state_dict(state_dict, prefix, *rest)
            return
        if theirs and theirs != self._record():
            warnings.warn(
                f"the state_dict was quantized as {theirs}. Its weights load as they are, but the "
                f"model goes on as {self._record()}",
                stacklevel=2,
            )
        state_dict.pop(prefix + "weight", None)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _make_wide(self, shape: torch.Size) -> None:
        """Turns the layer back into what it was, with a weight that is still to be loaded."""
        weight = self.weight_data.new_empty(shape, dtype=self._dtype)
        buffers, settings = private.buffers_of(self), vars(self)
        self.__class__ = self._wide_class  # type: ignore[assignment]
        for name in ("_descriptors", "_dtype", "_is_transposed", "_wide_class"):
            del settings[name]
        for key in record.CODE_KEYS:
            del buffers[key]
        self.register_parameter("weight", nn.Parameter(weight))
        if "bias" in buffers:
            bias = buffers.pop("bias")
            self.register_parameter("bias", None if bias is None else nn.Parameter(bias))


def described(descriptor: str) -> str:
    """As a quantizer class, if one stands for it."""
    try:
        return descriptor and str(Quantizer.from_text(descriptor))
    except UnsupportedError:
        return f"[{descriptor}]"


class _StraightThrough(torch.autograd.Function):
    """The input's gradient is that of a linear with the dequantized weight."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, layer: "QuantizedLinear") -> Tensor:
        ctx.layer = layer
        return layer._multiply(x, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ ctx.layer._values(gradient.dtype), None, None


class QuantizedLinear(QuantizedLayer, AlwaysCalled):
    """What `quantize_` turns a linear layer into."""

    in_features: int
    out_features: int
    bias: Tensor | None

    def _shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self._product(x, None, bias)

    def _product(self, x: Tensor, given: Tensor | None, bias: Tensor | None) -> Tensor:
        """`given` holds a checkpoint's static scale for `x`, with any zero point.

        It calls the operators directly, because Dynamo is slow to trace each QuantizedTensor.
        """
        weight, activations = self._descriptors
        rows = ops.quantize(x, activations, False, given, None) if activations else [x]
        a, b = (rows, activations, x.shape[1]), (self._weight().parts(), weight, self.in_features)
        y: Tensor = ops.matmul(*a, *b, "fprop", bias, x.dtype)
        return y

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:
            return each_sequence(self.forward, x)
        matrix, bias = under_torch_autocast(as_input(x, self.in_features), self.bias)
        if torch.is_grad_enabled() and x.requires_grad:
            y: Tensor = _StraightThrough.apply(matrix, bias, self)
        else:
            y = self._multiply(matrix, bias)
        return y.view(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        weight, activations = map(described, self._descriptors)
        sizes = f"{self.in_features}, {self.out_features}"
        return f"{sizes}, weight={weight}, activations={activations or None}"


class QuantizedEmbedding(QuantizedLayer, nn.Embedding):  # type: ignore[override]
    """An embedding that reads its rows from the codes of the linear layer that it is tied to."""

    _row_descriptor: str
    """The weight's, with blocks that are one row high."""
    _block_rows: int

    def _shape(self) -> tuple[int, int]:
        return self.num_embeddings, self.embedding_dim

    def _note_blocks(self) -> None:
        fields = _descriptors.read(self._descriptors[0])
        rows, columns = map(int, fields["block"].split("x"))
        self._block_rows = rows or self.num_embeddings
        self._row_descriptor = _descriptors.write(fields | {"block": f"1x{columns}"})

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1)
        blocks = rows if self._block_rows == 1 else rows // self._block_rows
        codes = nn.functional.embedding(rows, self.weight_data)
        scales = nn.functional.embedding(blocks, self.weight_scales)
        shape = *input.shape, self.embedding_dim
        parts = codes, scales, self.weight_amax
        return QuantizedTensor(*parts, self._row_descriptor, shape, self._dtype).dequantize()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, weight={described(self._descriptors[0])}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new_embedding, (self._wide_class,), nn.Module.__getstate__(self)


@functools.cache
def quantized_embedding_class(wide: type) -> type[QuantizedEmbedding]:
    """A subclass keeps its own `forward`, such as Gemma's, which scales what its base looks up."""
    if wide is nn.Embedding:
        return QuantizedEmbedding
    return type(f"Quantized{wide.__name__}", (wide, QuantizedEmbedding), {})


def _new_embedding(wide: type) -> QuantizedEmbedding:
    """Pickles name this function."""
    return object.__new__(quantized_embedding_class(wide))

"""The layers that published checkpoints need beyond those of `quantize_`."""

from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch import private, record
from qopt._torch.inference import QuantizedLinear
from qopt._torch.quantized import QuantizedTensor


class PublishedLinear(QuantizedLinear):
    """May also have zero points, a tensor scale, static input scales, and reordered columns."""

    weight_zero_points: Tensor | None
    weight_tensor_scale: Tensor | None
    input_given: Tensor | None
    input_order: Tensor | None

    def _weight(self) -> QuantizedTensor:
        weight = QuantizedLinear._weight(self)
        weight.zero_points, weight.tensor_scale = self.weight_zero_points, self.weight_tensor_scale
        return weight

    def _values(self, dtype: torch.dtype) -> Tensor:
        values = self._weight().dequantize(dtype)
        return values if self.input_order is None else values[:, self.input_order.argsort()]

    def _codes(self) -> dict[str, Tensor]:
        more = {key: getattr(self, key) for key in record.PUBLISHED_KEYS}
        return super()._codes() | {key: part for key, part in more.items() if part is not None}

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.input_order is not None:
            x = x.index_select(1, self.input_order)
        return self._product(x, self.input_given, bias)


def _through_fp8(x: Tensor, scale: Tensor) -> Tensor:
    codes = (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    return (codes.to(scale.dtype) * scale).to(x.dtype)


class _RoundingCache:
    """Stands in for the cache in one call of an attention layer."""

    def __init__(self, cache: Any, attention: Any) -> None:
        self._cache, self._attention = cache, attention

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def update(self, keys: Tensor, values: Tensor, *rest: Any, **keywords: Any) -> Any:
        keys = _through_fp8(keys, self._attention.k_scale)
        values = _through_fp8(values, self._attention.v_scale)
        if self._cache is None:
            return keys, values
        return self._cache.update(keys, values, *rest, **keywords)


def _before_attention(attention: nn.Module, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Pickles name this function."""
    return arguments, keywords | {"cache": _RoundingCache(keywords["cache"], attention)}


def round_cache(attention: nn.Module, key_scale: Tensor, value_scale: Tensor) -> None:
    """Has keys and values rounded to FP8 as they enter the cache, which holds their values."""
    attention.register_buffer("k_scale", key_scale)
    attention.register_buffer("v_scale", value_scale)
    attention.register_forward_pre_hook(_before_attention, with_kwargs=True)


def rounds_cache(layer: nn.Module) -> bool:
    return _before_attention in private.forward_pre_hooks(layer).values()

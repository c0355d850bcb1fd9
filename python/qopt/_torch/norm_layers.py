"""Transformer Engine's layers with a norm in front. They are plain compositions, which fuse when
they are compiled."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from qopt._errors import InvalidArgumentError
from qopt._torch.linear import InitMethod, Linear

_Activation = Callable[[Tensor], Tensor]


def _quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def _squared_relu(x: Tensor) -> Tensor:
    return x.relu().square()


_gelu = functools.partial(functional.gelu, approximate="tanh")
_PLAIN: dict[str, _Activation] = {
    "gelu": _gelu,
    "qgelu": _quick_gelu,
    "relu": functional.relu,
    "srelu": _squared_relu,
    "silu": functional.silu,
}
_GATED = dict(zip(("geglu", "qgeglu", "reglu", "sreglu", "swiglu"), _PLAIN.values(), strict=True))


class _Normalizing(nn.Module):
    """The norm, under Transformer Engine's names for its parameters."""

    layer_norm_bias: Tensor | None
    _aliases: tuple[tuple[str, str], ...]
    """Transformer Engine's key for each parameter of the linear layers, and the key here."""

    def __init__(
        self,
        size: int,
        eps: float,
        normalization: str,
        zero_centered_gamma: bool,
        return_layernorm_output: bool,
        **placement: Any,
    ) -> None:
        super().__init__()
        if normalization not in ("LayerNorm", "RMSNorm"):
            raise InvalidArgumentError(
                f"normalization is 'LayerNorm' or 'RMSNorm', not {normalization!r}"
            )
        self.eps, self.normalization = eps, normalization
        self.zero_centered_gamma = zero_centered_gamma
        self.return_layernorm_output = return_layernorm_output
        self.layer_norm_weight = nn.Parameter(torch.empty(size, **placement))
        bias = nn.Parameter(torch.empty(size, **placement))
        self.register_parameter("layer_norm_bias", bias if normalization == "LayerNorm" else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Those of the norm. Each linear layer resets its own."""
        nn.init.constant_(self.layer_norm_weight, 0 if self.zero_centered_gamma else 1)
        if self.layer_norm_bias is not None:
            nn.init.zeros_(self.layer_norm_bias)

    def _normalize(self, x: Tensor) -> Tensor:
        """In f32, so that adding 1 to a zero-centred weight loses nothing."""
        weight = self.layer_norm_weight.float()
        weight = weight + 1 if self.zero_centered_gamma else weight
        if self.layer_norm_bias is None:
            return functional.rms_norm(x.float(), weight.shape, weight, self.eps).to(x.dtype)
        bias = self.layer_norm_bias.float()
        return functional.layer_norm(x.float(), weight.shape, weight, bias, self.eps).to(x.dtype)

    def _project(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inp: Tensor, is_first_microbatch: bool | None = None) -> Any:
        normalized = self._normalize(inp)
        y = self._project(normalized)
        return (y, normalized) if self.return_layernorm_output else y

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for theirs, ours in self._aliases:
            if prefix + theirs in state_dict:
                state_dict[prefix + ours] = state_dict.pop(prefix + theirs)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class LayerNormLinear(_Normalizing):
    """A "LayerNorm" or an "RMSNorm", then the `qopt.Linear` that is its `linear`."""

    _aliases = ("weight", "linear.weight"), ("bias", "linear.bias")
    weight = property(lambda self: self.linear.weight)
    bias = property(lambda self: self.linear.bias)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        *,
        init_method: InitMethod | None = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        params_dtype: torch.dtype | None = None,
        return_layernorm_output: bool = False,
        zero_centered_gamma: bool = False,
        device: Any = None,
        name: str = "",
    ) -> None:
        placement = {"device": device, "dtype": params_dtype}
        norm = eps, normalization, zero_centered_gamma, return_layernorm_output
        super().__init__(in_features, *norm, **placement)
        self.in_features, self.out_features = in_features, out_features
        self.linear = Linear(
            in_features, out_features, bias, init_method=init_method, name=name, **placement
        )

    def _project(self, x: Tensor) -> Tensor:
        return self.linear(x)  # type: ignore[no-any-return]


class LayerNormMLP(_Normalizing):
    """A norm, `fc1`, an activation and `fc2`. A gated activation takes fc1's first half as its
    gate, and multiplies by the second."""

    _aliases = tuple((f"fc{i}_{key}", f"fc{i}.{key}") for i in (1, 2) for key in ("weight", "bias"))
    fc1_weight = property(lambda self: self.fc1.weight)
    fc1_bias = property(lambda self: self.fc1.bias)
    fc2_weight = property(lambda self: self.fc2.weight)
    fc2_bias = property(lambda self: self.fc2.bias)

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        *,
        init_method: InitMethod | None = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        activation: str = "gelu",
        output_layer_init_method: InitMethod | None = None,
        params_dtype: torch.dtype | None = None,
        return_layernorm_output: bool = False,
        zero_centered_gamma: bool = False,
        device: Any = None,
        name: str = "",
    ) -> None:
        if activation not in _PLAIN | _GATED:
            known = ", ".join(_PLAIN | _GATED)
            raise InvalidArgumentError(f"activation is one of {known}, not {activation!r}")
        placement = {"device": device, "dtype": params_dtype}
        norm = eps, normalization, zero_centered_gamma, return_layernorm_output
        super().__init__(hidden_size, *norm, **placement)
        self.activation = activation
        width = ffn_hidden_size * (2 if activation in _GATED else 1)
        linear: Any = functools.partial(Linear, bias=bias, **placement)
        prefix = name and f"{name}."
        self.fc1 = linear(hidden_size, width, init_method=init_method, name=f"{prefix}fc1")
        self.fc2 = linear(
            ffn_hidden_size, hidden_size, init_method=output_layer_init_method, name=f"{prefix}fc2"
        )

    def _project(self, x: Tensor) -> Tensor:
        if self.activation in _GATED:
            gate, up = self.fc1(x).chunk(2, -1)
            hidden = _GATED[self.activation](gate) * up
        else:
            hidden = _PLAIN[self.activation](self.fc1(x))
        return self.fc2(hidden)  # type: ignore[no-any-return]

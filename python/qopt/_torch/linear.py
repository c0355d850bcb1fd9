"""A linear layer that obeys autocast, forward and backward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch.layer import AlwaysCalled, each_sequence, under_torch_autocast
from qopt._torch.quantized import as_input
from qopt._torch.sharding import CutBlockError
from qopt._torch.training import Factories, RecipeLayer

_Factories = Factories  # Pickles from qopt 0.1.0 name it.
InitMethod = Callable[[Tensor], Any]


class AutocastLayer(RecipeLayer, AlwaysCalled):
    """Comes before a linear layer's class, and takes over its calls inside `qopt.autocast`."""

    in_features: int
    out_features: int
    weight: Tensor
    bias: Any

    def _matrix(self) -> Tensor:
        """The weight as [outputs, inputs]."""
        return self.weight

    def _set_up_linear(self, name: str) -> None:
        self._add_hook()
        self._set_up(name)

    def forward(self, input: Tensor, is_first_microbatch: bool | None = None) -> Tensor:
        """`is_first_microbatch` has no effect: each call quantizes the weight as it then is."""
        region = self._region()
        if input.is_nested and (region.enabled or region.calibrating):
            return each_sequence(self.forward, input)
        if region.enabled:
            x = as_input(input, self.in_features)
            try:
                y = self._quantized(region, *under_torch_autocast(x, self._matrix(), self.bias))
            except CutBlockError as error:
                raise CutBlockError(f"in '{self.name or self}', {error}") from None
            return y.view(*input.shape[:-1], self.out_features)
        if region.calibrating:
            self._calibrate(region, input, self._matrix())
        result: Tensor = super().forward(input)
        return result


class Linear(AutocastLayer, nn.Linear):
    """An `nn.Linear` whose three products are quantized inside `qopt.autocast`.

    `scaling` holds delayed scaling's state for "input", "weight" and "grad_output". With an
    `init_method`, which fills the weight in place, the bias starts at 0.
    """

    init_method: InitMethod | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        params_dtype: torch.dtype | None = None,
        init_method: InitMethod | None = None,
        name: str = "",
    ) -> None:
        vars(self)["init_method"] = init_method
        super().__init__(in_features, out_features, bias, device, dtype or params_dtype)
        self._set_up_linear(name)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.init_method is None:
            super().reset_parameters()
            return
        self.init_method(self.weight)
        if self.bias is not None:
            self.bias.zero_()

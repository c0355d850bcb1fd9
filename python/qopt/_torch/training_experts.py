"""transformers' experts, obeying autocast. Each matrix of each expert has scales of its own."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._errors import InvalidArgumentError
from qopt._torch import private
from qopt._torch.autocast import AutocastState
from qopt._torch.layer import under_torch_autocast
from qopt._torch.training import RecipeLayer


def is_dense(layer: nn.Module) -> bool:
    """Llama 4's experts each get an equal share of the rows, which are already weighted."""
    return any(each.__name__ == "Llama4TextExperts" for each in type(layer).__mro__)


def is_experts(layer: nn.Module) -> bool:
    """Whether it has stacked weights, which transformers' shared implementations can run."""
    down = private.parameters_of(layer).get("down_proj")
    is_known = {"has_gate", "has_bias", "is_transposed"} <= vars(layer).keys() or is_dense(layer)
    return is_known and down is not None and down.dim() == 3


class AutocastExperts(RecipeLayer):
    """Comes before the experts' own class, and takes over its calls inside `qopt.autocast`."""

    down_proj: Tensor

    def _weight_key(self) -> str:
        return "down_proj"

    def _first_projection(self) -> str:
        return "gate_up_proj" if getattr(self, "has_gate", True) else "up_proj"

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        region = self._region()
        if not region.enabled and not region.calibrating:
            return super().forward(*arguments, **keywords)
        if is_dense(self):
            return self._dense(region, *arguments, **keywords)
        return self._routed(region, *arguments, **keywords)

    def _project(
        self, region: AutocastState, projection: str, x: Tensor, counts: Sequence[int]
    ) -> Tensor:
        """Each expert's rows follow those of the one before. An expert without rows still takes
        part, so that all ranks reduce the same amaxes."""
        weights = getattr(self, projection)
        weights = weights.mT if getattr(self, "is_transposed", True) else weights
        has_bias = getattr(self, "has_bias", False)
        biases = getattr(self, f"{projection}_bias").unbind() if has_bias else [None] * len(counts)
        results = []
        for i, operands in enumerate(zip(x.split(counts), weights.unbind(), biases, strict=True)):
            (rows, weight, bias), part = under_torch_autocast(*operands), f"{projection}_{i}_"
            if region.enabled:
                results.append(self._quantized(region, rows, weight, bias, part))
            else:
                self._calibrate(region, rows, weight, part)
                results.append(nn.functional.linear(rows, weight, bias))
        return torch.cat(results)

    def _dense(self: Any, region: AutocastState, hidden_states: Tensor) -> Tensor:
        x, experts = hidden_states.reshape(-1, self.hidden_size), len(self.down_proj)
        counts = [len(x) // experts] * experts
        gate, up = self._project(region, "gate_up_proj", x, counts).chunk(2, -1)
        y: Tensor = self._project(region, "down_proj", up * self.act_fn(gate), counts)
        return y

    # How many rows an expert gets depends on the router's values.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _routed(
        self: Any,
        region: AutocastState,
        hidden_states: Tensor,
        top_k_index: Tensor,
        top_k_weights: Tensor,
    ) -> Tensor:
        experts, order = top_k_index.reshape(-1).sort(stable=True)
        if len(experts) and not 0 <= experts[0] <= experts[-1] < len(self.down_proj):
            raise InvalidArgumentError(
                f"'{self.name}' has {len(self.down_proj)} experts, but its router chose indices "
                f"from {experts[0]} to {experts[-1]}"
            )
        counts = experts.bincount(minlength=len(self.down_proj)).tolist()
        # Rows are only ever permuted, so that the gradients' sums have one order.
        x = hidden_states.repeat_interleave(top_k_index.shape[-1], 0).index_select(0, order)
        x = private.activate_experts(
            self, self._project(region, self._first_projection(), x, counts)
        )
        y: Tensor = private.finish_experts(
            self, self._project(region, "down_proj", x, counts), experts
        )
        y = y.index_select(0, order.argsort()).view(*top_k_index.shape, y.shape[-1])
        return (y * top_k_weights.unsqueeze(-1)).sum(-2).to(hidden_states.dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new_experts, (type(self).__bases__[1],), nn.Module.__getstate__(self)


@functools.cache
def _obeying(wide: type) -> type[AutocastExperts]:
    return type(wide.__name__, (AutocastExperts, wide), {"__module__": __name__})


def _new_experts(wide: type) -> AutocastExperts:
    """Pickles name this function."""
    return object.__new__(_obeying(wide))


def convert_experts(layer: Any, name: str) -> None:
    layer.__class__ = _obeying(layer.__class__)
    projections = layer._first_projection(), "down_proj"
    experts = range(len(layer.down_proj))
    layer._set_up(name, (f"{projection}_{i}_" for projection in projections for i in experts))

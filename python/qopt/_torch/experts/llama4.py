"""Llama 4's mixture. It is apart from the others because it imports that model."""

from typing import Any

from torch import Tensor
from transformers.models.llama4.modeling_llama4 import Llama4TextMoe

from qopt._torch.experts.layer import QuantizedExperts


class RoutedLlama4Moe(Llama4TextMoe):
    """The original runs every expert on every token, which it multiplies by 0 for most of them."""

    def forward(self: Any, hidden_states: Tensor) -> Any:
        if not isinstance(self.experts, QuantizedExperts):
            return Llama4TextMoe.forward(self, hidden_states)
        x = hidden_states.reshape(-1, self.hidden_dim)
        scores, logits = self.router(x)
        weights, choices = scores.topk(self.top_k)
        routed = (x[:, None] * weights[..., None]).flatten(0, 1)
        y = self.experts.outputs(routed, choices.reshape(-1, 1))
        return self.shared_expert(x) + y.view(*choices.shape, self.hidden_dim).sum(1), logits

"""A causal language model as one compiled function, for prompts and later tokens alike."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicCache, StaticLayer
from transformers.modeling_outputs import CausalLMOutputWithPast

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._models import cache as caches
from qopt._models import libraries
from qopt._models.tracing import Example, compile_function
from qopt._module import Module
from qopt._program import Options
from qopt._torch import private
from qopt._torch.checkpoints.kept import Entry

_INPUTS = {
    "attention_mask",
    "cache",
    "input_ids",
    "labels",
    "logits_to_keep",
    "position_ids",
    "use_cache",
}


class _Step(nn.Module):
    """Reads `tokens` into the cache from `start` on, and gives the logits after those in `kept`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Tensor | None,
        start: Tensor,
        kept: Tensor,
        *store: Tensor,
    ) -> Any:
        # This bound lets pick-rows-first end the last layer on the kept tokens alone.
        private.require(kept.shape[0] <= tokens.shape[1])
        layers: list[Any] = [StaticLayer(keys.shape[2]) for keys in store[::2]]
        for layer, keys, values in zip(layers, store[::2], store[1::2], strict=True):
            layer.keys, layer.values, layer.cumulative_length = keys, values, start.clone()
            layer.batch_size, layer.device, layer.is_initialized = keys.shape[0], keys.device, True
        forward = type(self.model).forward
        names = inspect.signature(forward).parameters
        optional = {"position_ids": positions, "logits_to_keep": kept}
        logits = forward(
            self.model,
            tokens,
            attention_mask=mask,
            cache=Cache(layers),
            use_cache=True,
            return_dict=True,
            **{name: value for name, value in optional.items() if name in names},
        ).logits
        return logits if "logits_to_keep" in names else logits[:, kept]


class _LibraryStep(_Step):
    """What examples/generate.c calls: no padding, and the last logits in f32."""

    def forward(self, tokens: Tensor, start: Tensor, *store: Tensor) -> Any:  # type: ignore[override]
        steps = torch.arange(tokens.shape[1])
        logits = super().forward(tokens, (steps + start)[None], None, start, steps[-1:], *store)
        return logits[:, 0].float()


def _layouts(config: Any) -> list[caches.Layout]:
    if getattr(config, "kv_lora_rank", None):  # DeepSeek caches what keys and values are made from.
        return [(1, config.kv_lora_rank), (1, config.qk_rope_head_dim)] * config.num_hidden_layers
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return [(heads, depth)] * (2 * config.num_hidden_layers)


class Decoder:
    def __init__(self, model: Any, options: Options, entry: Entry | None = None) -> None:
        self._model, self._options, self._dtype = model, options, model.dtype
        self._entry = entry or Entry()
        self._config = model.config.get_text_config(decoder=True)
        if not caches.is_plain(DynamicCache(config=self._config)):
            raise UnsupportedError("its cache holds more than keys and values")
        self._layouts = _layouts(self._config)
        self._module: Module | None = None

    def obstacle(self, inputs: Mapping[str, Any]) -> str | None:
        """Why the compiled function cannot serve this call."""
        for name in sorted(inputs.keys() - _INPUTS):
            return f"it is given {name}"
        for name in ("input_ids", "attention_mask", "position_ids"):
            if name in inputs and (inputs[name].dim() != 2 or not inputs[name].numel()):
                return f"{name} is empty or not a matrix"
        if getattr(inputs.get("logits_to_keep"), "ndim", 1) != 1:
            return "logits_to_keep is not a number or a vector"
        if "cache" in inputs and not caches.is_plain(inputs["cache"]):
            return "its cache is not a plain DynamicCache"
        # Without these, transformers takes positions that start again for packed sequences.
        has_context = "attention_mask" in inputs or "cache" in inputs
        if (
            "position_ids" in inputs
            and not has_context
            and (inputs["position_ids"].diff() != 1).any()
        ):
            return "its position_ids may mark packed sequences"
        return None if "input_ids" in inputs else "it is given no input_ids"

    def _compile(self) -> Module:
        batch, length, capacity, kept = 3, 5, 7 * 64, 2
        rows = {0: "batch", 1: "length"}
        store = caches.empty(self._layouts, batch, capacity, self._dtype)
        examples: list[Example] = [
            (torch.zeros(batch, length, dtype=torch.int64), rows),
            (torch.zeros(batch, length, dtype=torch.int64), rows),
            (torch.ones(batch, capacity, dtype=torch.bool), {0: "batch", 1: "capacity"}),
            (torch.tensor(0), {}),
            (torch.arange(kept), {0: "kept"}),
            *((tensor, {0: "batch", 2: "capacity"}) for tensor in store),
        ]
        return compile_function(_Step(self._model), examples, self._options)

    def module(self, inputs: Mapping[str, Any]) -> Module:
        if self._module is None:
            settings = self._entry, self._model, self._options
            self._module = libraries.load_or_compile(*settings, self._compile)
        return self._module

    def library(self, context: int) -> Module:
        """For one sequence, with a cache of `context` positions."""
        store = caches.empty(self._layouts, 1, context, self._dtype)
        examples: list[Example] = [
            (torch.zeros(1, 2, dtype=torch.int64), {1: "length"}),
            (torch.tensor(0), {}),
            *((tensor, {}) for tensor in store),
        ]
        return compile_function(_LibraryStep(self._model), examples, self._options)

    def run(self, module: Module, inputs: Mapping[str, Any]) -> Any:
        tokens, cache = inputs["input_ids"].long(), inputs.get("cache")
        keeps_cache = cache is not None or inputs.get("use_cache", self._config.use_cache)
        cache = DynamicCache(config=self._config) if cache is None else cache
        (batch, length), start = tokens.shape, cache.get_seq_length()
        store = caches.reserve(cache, self._layouts, batch, length, self._dtype)

        mask = torch.zeros(batch, store[0].shape[2], dtype=torch.bool)
        given = inputs.get("attention_mask")
        if given is not None and (len(given) != batch or given.shape[1] < start + length):
            raise InvalidArgumentError(
                f"attention_mask has shape {list(given.shape)}, but there are {batch} sequences "
                f"of {start + length} tokens"
            )
        mask[:, : start + length] = True if given is None else given[:, : start + length]
        steps, keep = torch.arange(length), inputs.get("logits_to_keep", 0)
        positions = inputs["position_ids"] if "position_ids" in inputs else steps + start
        positions = positions.long().expand(batch, length)
        kept, order = steps[-keep:] if isinstance(keep, int) else steps[keep], None
        if len(kept) > length:  # _Step keeps at most `length` tokens, so repeats are made here.
            kept, order = steps, kept
        logits = module(tokens, positions, mask, torch.tensor(start), kept, *store)
        logits = logits if order is None else logits[:, order]
        caches.publish(cache, store, start + length)

        loss = None
        if "labels" in inputs:
            size = self._config.vocab_size
            loss = self._model.loss_function(
                logits=logits, labels=inputs["labels"], vocab_size=size
            )
        return CausalLMOutputWithPast(
            loss=loss, logits=logits, cache=cache if keeps_cache else None
        )

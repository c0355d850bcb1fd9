"""The `forward` of a model from `from_pretrained`. It runs compiled, or says why it does not."""

import inspect
import json
import logging
import threading
import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._models.decoder import Decoder
from qopt._models.encoder import Encoder
from qopt._models.watch import Watch, foreign_hook
from qopt._module import Module
from qopt._program import Options
from qopt._report import Report
from qopt._torch import segment
from qopt._torch.checkpoints import kept

_log = logging.getLogger("qopt")
_SWITCHES = "output_attentions", "output_hidden_states", "output_router_logits"


class CompiledForward:
    """Copies and pickles of it hold no code, and compile at their own first call."""

    def __init__(self, model: Any, options: Options, entry: kept.Entry) -> None:
        self.__setstate__({"model": model, "options": options})
        self._entry = entry

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self._model, "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._model, self._options = state["model"], state["options"]
        self.eager = types.MethodType(type(self._model).forward, self._model)
        self.__signature__ = inspect.signature(self.eager)  # `generate` reads it.
        self.__code__ = self.eager.__code__  # torch.export does.
        self._entry = kept.Entry()
        self._lock = threading.RLock()
        self._watch: Watch | None = None
        self._runner: Decoder | Encoder | None = None
        self._failure: str | None = None
        """Why the model as it is cannot be compiled."""
        self._warned: set[str] = set()
        segment.holders.add(self)

    def clear(self) -> None:
        with self._lock:
            self._watch = None

    def _inputs(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """By name, without those that ask for nothing."""
        given = self.__signature__.bind_partial(*arguments).arguments | dict(keywords)
        if "past_key_values" in given:
            given["cache"] = given.pop("past_key_values")
        for name in _SWITCHES:
            if given.get(name) is None:
                given[name] = getattr(self._model.config, name, None)
            given[name] = given[name] or None
        given.pop("return_dict", None)
        return {name: value for name, value in given.items() if value is not None}

    def _obstacle(self, runner: Decoder | Encoder, inputs: Mapping[str, Any]) -> str | None:
        if self._model.training:
            return "the model is in training mode"
        if self._watch and self._watch.needs_gradients():
            return "its parameters need gradients"
        if torch.is_autocast_enabled("cpu"):
            return "torch.autocast is on"
        return runner.obstacle(inputs)

    def _start_anew(self) -> None:
        self._watch = self._runner = self._failure = None  # Frees the old code first.
        self._watch = Watch(self._model)
        if name := foreign_hook(self._model):
            raise UnsupportedError(f"'{name}' has a hook")
        if self._model.device.type != "cpu":
            raise UnsupportedError(f"it is on {self._model.device}")
        if self._model.can_generate():
            self._runner = Decoder(self._model, self._options, self._entry)
        else:
            self._runner = Encoder(self._model, self._options)
        self._entry = kept.Entry()  # A model that changes after a call would fill the cache.

    def _prepare(self, inputs: Mapping[str, Any]) -> tuple[Decoder | Encoder, Module] | str:
        """What serves this call, or the reason why nothing does."""
        with self._lock:
            try:
                if self._watch is None or not self._watch.holds():
                    self._start_anew()
                if self._runner is None or self._failure:
                    return str(self._failure)
                runner = self._runner
                return self._obstacle(runner, inputs) or (runner, runner.module(inputs))
            except UnsupportedError as error:
                self._failure = str(error)
                return self._failure

    def _call(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Any, Module | str]:
        """The result, with the code that ran or the reason why none did."""
        inputs = self._inputs(arguments, keywords)
        prepared = self._prepare(inputs)
        if isinstance(prepared, str):
            if self._options.strict:
                raise UnsupportedError(
                    f"strict is set, and the call cannot be compiled: {prepared}"
                )
            if prepared not in self._warned:
                self._warned.add(prepared)
                _log.warning("qopt runs the model one layer at a time, which is slow: %s", prepared)
            return self.eager(*arguments, **keywords), prepared
        runner, module = prepared
        output, asked = runner.run(module, inputs), keywords.get("return_dict")
        is_dict = self._model.config.return_dict if asked is None else asked
        return (output if is_dict else output.to_tuple()), module

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or _is_traced(*arguments, *keywords.values()):
            return self.eager(*arguments, **keywords)
        return self._call(arguments, keywords)[0]

    def explain(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Report:
        """See qopt.explain."""
        if Options.parse(options) != Options(strict=bool(options.get("strict"))):
            raise InvalidArgumentError("give this model's options to qopt.from_pretrained")
        with torch.no_grad():
            ran = self._call(arguments, keywords)[1]
        if isinstance(ran, Module):
            return ran.report
        if options.get("strict"):
            raise UnsupportedError(f"strict is set, and the call cannot be compiled: {ran}")
        fallback = {"op": "the whole graph", "node": "", "reason": ran}
        return Report(json.dumps({"fallbacks": [fallback]}))


def _is_traced(*values: Any) -> bool:
    """torch.export calls with a subclass of Tensor. Its flag would hold for other threads too."""
    return any(isinstance(it, torch.Tensor) and type(it) is not torch.Tensor for it in values)

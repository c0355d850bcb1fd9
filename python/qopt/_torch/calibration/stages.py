"""Runs a model one block at a time, so that only one block's statistics are ever held.

The model's own code still prepares each block's masks and positions. The blocks before it are
replaced by one that gives back the latest saved output, and the call ends right after it.
"""

import contextlib
import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch import private
from qopt._torch.calibration.batches import Batch, blamed, replaced_forward


class _StageEndError(Exception):
    """Carries a block's output out of the model."""


def _end_stage(_block: nn.Module, _arguments: Any, output: Any) -> None:
    raise _StageEndError(output)


def _first_tensor(*values: Any) -> Tensor | None:
    return next((it for it in private.tree_leaves(values) if isinstance(it, Tensor)), None)


def _run_stage(
    model: nn.Module, blocks: Sequence[nn.Module], stage: int, batch: Batch, saved: Any
) -> Any:
    """Gives the output of block `stage`. The stage after the last block runs all the rest."""
    saved = private.tree_map(lambda it: it.clone() if isinstance(it, Tensor) else it, saved)
    with contextlib.ExitStack() as stack:
        for block in blocks[:stage]:
            stack.enter_context(replaced_forward(block, lambda *_, **__: saved))
        for block in blocks[stage : stage + 1]:
            stack.enter_context(block.register_forward_hook(_end_stage))
        try:
            batch.run(model)
        except _StageEndError as end:
            return end.args[0]
    return None


def _is_chain(model: nn.Module, blocks: Sequence[nn.Module], batch: Batch) -> bool:
    """Whether each block runs once, and needs nothing of the earlier ones but the last output."""
    called: list[nn.Module] = []
    outputs: list[Any] = []

    def note(block: nn.Module, arguments: Any, keywords: Any, output: Any) -> None:
        if not outputs or _first_tensor(arguments, keywords) is _first_tensor(outputs[-1]):
            called.append(block)
        outputs[:] = *outputs[-1:], output

    with contextlib.ExitStack() as stack, blamed(0):
        for block in blocks:
            stack.enter_context(block.register_forward_hook(note, with_kwargs=True))
        batch.run(model)
    if called != list(blocks):
        return False
    try:
        again = _run_stage(model, blocks, len(blocks) - 1, batch, outputs[0])
        torch.testing.assert_close(_first_tensor(again), _first_tensor(outputs[1]), equal_nan=True)
    except Exception:  # Whatever the model's own code raises.
        return False
    return True


class Stages:
    """One for each block, and a last one for the layers outside them."""

    def __init__(
        self, model: nn.Module, layers: Collection[nn.Module], batches: Sequence[Batch]
    ) -> None:
        self._model, self._batches = model, batches
        self._saved: list[Any] = [None] * len(batches)
        lists = [it for it in model.modules() if isinstance(it, nn.ModuleList | nn.Sequential)]
        wanted = set(layers)
        candidates = (list(each) for each in lists if len(each) > 1)
        blocks: list[nn.Module] = max(
            candidates, key=lambda it: len(wanted & {*nn.ModuleList(it).modules()}), default=[]
        )
        self._blocks = blocks if blocks and _is_chain(model, blocks, batches[0]) else []
        places = {layer: i for i, block in enumerate(self._blocks) for layer in block.modules()}
        self.stage_of = {layer: places.get(layer, len(self._blocks)) for layer in layers}

    def run(self, stage: int, observers: dict[nn.Module, Any]) -> None:
        """Calls `observer(batch, layer, arguments, keywords)` before each call of its layer.

        Stages must run in order.
        """
        for i, batch in enumerate(self._batches):
            with contextlib.ExitStack() as stack, blamed(i):
                for layer, observer in observers.items():
                    hook = functools.partial(observer, batch)
                    stack.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
                self._saved[i] = _run_stage(self._model, self._blocks, stage, batch, self._saved[i])

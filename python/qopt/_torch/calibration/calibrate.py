"""Rounds a model's matrices block by block, each by the inputs that it sees."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qopt._torch import progress
from qopt._torch.calibration import rounding
from qopt._torch.calibration.batches import Batch, evaluating
from qopt._torch.calibration.jobs import Job
from qopt._torch.calibration.stages import Stages
from qopt._torch.calibration.statistics import Feedback, Moments
from qopt._torch.quantized import QuantizedTensor

_TIED_DAMPING = 1.0
"""An embedding needs each weight to be near its own value, not only its products."""

Install = Callable[[Job, QuantizedTensor], None]


class _Inputs:
    """The moments of each job's inputs. Layers that read the same tensor share them."""

    def __init__(self) -> None:
        self.moments: dict[Job, Moments] = {}
        self._latest: tuple[Tensor, Moments] | None = None

    def observe(self, job: Job, batch: Batch, _: nn.Module, arguments: Any, keywords: Any) -> None:
        x = [*arguments, *keywords.values()][0]
        shared = self._latest[1] if self._latest and self._latest[0] is x else None
        moments = self.moments.setdefault(job, shared or Moments())
        if moments is not shared:
            moments.add(batch.real_rows(x))
            self._latest = x, moments


def _round_stage(jobs: Sequence[Job], inputs: _Inputs, install: Install) -> dict[str, str]:
    reasons = {}
    groups: dict[tuple[Moments, bool], list[Job]] = collections.defaultdict(list)
    for job in jobs:
        is_tied = any(isinstance(layer, nn.Embedding) for layer in job.layers)
        groups[inputs.moments.pop(job, Moments()), is_tied].append(job)
    while groups:
        (moments, is_tied), members = groups.popitem()
        feedback = moments.feedback(_TIED_DAMPING if is_tied else 0)
        for job in members:
            install(job, job.rounded(feedback if isinstance(feedback, Feedback) else None))
            if isinstance(feedback, str):
                reasons[job.name] = feedback
    return reasons


@torch.no_grad()
def calibrate(
    model: nn.Module, jobs: Sequence[Job], batches: Sequence[Batch], install: Install
) -> dict[str, str]:
    """Installs every job. Gives the reason for each 4-bit matrix that got plain rounding.

    Statistics come from the wide model, since each block's output is saved before it is rounded.
    """
    reasons: dict[str, str] = {}
    with evaluating(model):
        stages = Stages(model, [layer for job in jobs for layer in job.layers], batches)
        # A matrix that several blocks share is needed wide until the last of them has run.
        last = {job: max(map(stages.stage_of.__getitem__, job.layers)) for job in jobs}
        narrow = [job for job in jobs if rounding.can_search(job.descriptors[0])]
        for stage in progress.each(range(len(stages)), "calibrating"):
            inputs, due = _Inputs(), [job for job in narrow if last[job] == stage]
            observers = {
                layer: functools.partial(inputs.observe, job)
                for job in due
                for layer in job.layers
                if not isinstance(layer, nn.Embedding)
            }
            if observers or any(last[job] > stage for job in narrow):
                stages.run(stage, observers)
            reasons |= _round_stage(due, inputs, install)
    for job in jobs:
        if job not in narrow:
            install(job, job.rounded())
    return reasons

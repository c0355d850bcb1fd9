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
from qopt._torch.calibration.mixtures import AnyJob, Routes, StackJob
from qopt._torch.calibration.stages import Stages
from qopt._torch.calibration.statistics import Feedback, Moments

_TIED_DAMPING = 1.0
"""An embedding needs each weight to be near its own value, not only its products."""

Install = Callable[[Any, Any], None]
"""Takes a Job and a QuantizedTensor, or a StackJob and a Stack."""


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


def _calibrate_stage(
    stages: Stages, stage: int, due: Sequence[AnyJob], install: Install
) -> dict[str, str]:
    inputs, jobs = _Inputs(), [job for job in due if isinstance(job, Job)]
    stacks = [job for job in due if isinstance(job, StackJob)]
    routes = {job.layers[0]: Routes() for job in stacks}
    observers: dict[nn.Module, Any] = {layer: each.observe for layer, each in routes.items()}
    for job in jobs:
        linears = (layer for layer in job.layers if not isinstance(layer, nn.Embedding))
        observers |= dict.fromkeys(linears, functools.partial(inputs.observe, job))
    stages.run(stage, observers)
    reasons = _round_stage(jobs, inputs, install)
    for each in stacks:
        codes, more = each.calibrated(routes[each.layers[0]])
        install(each, codes)
        reasons |= more
    return reasons


@torch.no_grad()
def calibrate(
    model: nn.Module, jobs: Sequence[AnyJob], batches: Sequence[Batch], install: Install
) -> dict[str, str]:
    """Installs every job. Gives the reason for each 4-bit matrix that got plain rounding.

    Statistics come from the wide model, since each block's output is saved before it is rounded.
    """
    reasons: dict[str, str] = {}
    with evaluating(model):
        stages = Stages(model, [layer for job in jobs for layer in job.layers], batches)
        # A matrix that several blocks share is needed wide until the last of them has run.
        last = {
            job: max(map(stages.stage_of.__getitem__, job.layers))
            for job in jobs
            if rounding.can_search(job.descriptors[0])
        }
        for stage in progress.each(range(max(last.values(), default=-1) + 1), "calibrating"):
            due = [job for job, own in last.items() if own == stage]
            reasons |= _calibrate_stage(stages, stage, due, install)
    for job in jobs:
        if job not in last:
            install(job, job.rounded())
    return reasons

"""A matrix that is to be quantized, with the layers that hold it."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from qopt._torch import sharding
from qopt._torch.calibration import rounding
from qopt._torch.calibration.statistics import Feedback
from qopt._torch.quantized import QuantizedTensor
from qopt._torch.selection import matrix_of


@dataclasses.dataclass(eq=False)
class Job:
    name: str
    layers: list[Any]
    descriptors: tuple[str, str]
    """Of the weight and the activations."""
    is_searched: bool = False
    """Whether scales are searched even without calibration."""

    def matrix(self) -> Tensor:
        return matrix_of(self.layers[0])

    @torch.no_grad()
    def rounded(self, feedback: Feedback | None = None) -> QuantizedTensor:
        descriptor = self.descriptors[0]
        if (feedback or self.is_searched) and rounding.can_search(descriptor):
            search = functools.partial(rounding.searched, descriptor=descriptor, feedback=feedback)
            return sharding.quantized_whole(self.matrix(), search)
        return QuantizedTensor.of(self.matrix().contiguous(), descriptor, False)

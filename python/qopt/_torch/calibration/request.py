"""The arguments of `quantize_`, checked, and the account of what calibration did with them."""

import collections
import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

from torch import nn

from qopt import _descriptors
from qopt._errors import InvalidArgumentError
from qopt._torch import progress, record
from qopt._torch.calibration import batches, calibrate, rounding
from qopt._torch.calibration.budget import Budget
from qopt._torch.calibration.mixtures import AnyJob
from qopt._torch.quantized import Quantizer
from qopt._torch.quantizers import IdentityQuantizer

_log = logging.getLogger("qopt")


def _descriptor(quantizer: Any) -> str:
    if quantizer is None or isinstance(quantizer, IdentityQuantizer):
        return ""
    if not isinstance(quantizer, Quantizer):
        raise InvalidArgumentError(
            f"expected a quantizer or one of {', '.join(record.FORMATS)}, got {quantizer!r}"
        )
    return quantizer.to_text()


class Request:
    def __init__(
        self, weights: Any, activations: Any, calibration: Any, bits_per_weight: Any
    ) -> None:
        self.is_searched = isinstance(weights, str) and weights == "da8w4"
        if isinstance(weights, str) and weights in record.FORMATS:
            if activations is not None:
                raise InvalidArgumentError(f"'{weights}' already says how to quantize activations")
            weights, activations = record.FORMATS[weights]
        self.descriptors = _descriptor(weights), _descriptor(activations)
        if not self.descriptors[0]:
            raise InvalidArgumentError("the weights need a quantizer")
        if calibration is not None and not rounding.can_search(self.descriptors[0]):
            raise InvalidArgumentError(
                "calibration is for weights in da8w4, mxfp4, nvfp4, or int4 in groups of up to 256"
            )
        is_number = isinstance(bits_per_weight, int | float) and math.isfinite(bits_per_weight)
        if bits_per_weight is not None and not is_number:
            raise InvalidArgumentError(f"bits_per_weight is a number, not {bits_per_weight!r}")
        if is_number and calibration is None:
            raise InvalidArgumentError("bits_per_weight needs calibration, to weigh the layers by")
        self._bits_per_weight = bits_per_weight
        self.batches = [] if calibration is None else batches.read(calibration)

    def _wider(self) -> str:
        """The name of the 8-bit format whose weights suit the same activations."""
        return "int8" if _descriptors.read(self.descriptors[0])["format"] == "i4" else "fp8"

    def calibrate(
        self, model: nn.Module, jobs: Sequence[AnyJob], install: calibrate.Install
    ) -> None:
        """Leaves its account in `model.qopt_calibration`."""
        wider = record.FORMATS[self._wider()][0].to_text()
        budget = Budget(model, jobs, wider, self._bits_per_weight)
        widened = budget.spend(self.batches) if self._bits_per_weight else []
        reasons = calibrate.calibrate(model, jobs, self.batches, install)
        vars(model)["qopt_calibration"] = {
            "bits_per_weight": budget.bits_per_weight,
            "widened": {job.name: self._wider() for job in widened},
            "not_calibrated": reasons,
        }
        text = f"qopt calibrated the model at {budget.bits_per_weight:.2f} bits a weight"
        if widened:
            names = ", ".join(job.name for job in widened)
            text += f". In {self._wider()}, most harmful first: {names}"
        _log.info("%s", text)
        progress.say(text)
        if reasons:
            counts = collections.Counter(reasons.values())
            causes = " and ".join(f"{count} with {reason}" for reason, count in counts.items())
            warnings.warn(
                f"qopt rounded some matrices without calibration: {causes}, such as "
                f"'{next(iter(reasons))}'. The model's qopt_calibration lists them",
                stacklevel=4,
            )

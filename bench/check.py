"""A time counts only if the result that came with it is right."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.spec import WrongResultError


def check_close(actual: NDArray[Any], expected: NDArray[Any], tolerance: float) -> None:
    """No element may be off by more than `tolerance` times the largest one."""
    if actual.shape != expected.shape:
        raise WrongResultError(f"the shape is {actual.shape}, not {expected.shape}")
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise WrongResultError(f"off by {error:.2g} of the largest value; {tolerance:g} is allowed")

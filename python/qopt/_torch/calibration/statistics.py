"""What calibration learns about a layer's inputs, and how that steers rounding."""

import dataclasses

import torch
from torch import Tensor

FEWEST_ROWS = 32
_DAMPING = 0.01


@dataclasses.dataclass
class Feedback:
    importance: Tensor
    """Each input's mean square, as a share of the largest."""
    order: Tensor
    """The columns by falling importance."""
    shares: Tensor
    """In that order, how much of column i's error the later column j makes up for."""
    damping: float


class Moments:
    """The sum of each input row's product with itself."""

    def __init__(self) -> None:
        self.rows = 0
        self._sum: Tensor | None = None

    def add(self, x: Tensor) -> None:
        x = x.float()
        if self._sum is None:
            self._sum = x.new_zeros(x.shape[1], x.shape[1])
        self._sum.addmm_(x.T, x)
        self.rows += len(x)

    def feedback(self, least_damping: float = 0) -> Feedback | str:
        """Or the reason why these inputs can give none.

        Damping adds a share of the mean square to each input's. It stands for the directions that
        the sample missed, so it grows where there are few rows for each column.
        """
        if self._sum is None or self.rows < FEWEST_ROWS:
            return "too few inputs"
        squares = self._sum.diagonal()
        mean = squares.mean()
        if not (mean.isfinite() and mean > 0):
            return "singular statistics"
        damping = max(
            least_damping,
            _DAMPING * (1 + 10 * len(squares) / self.rows),
        )
        importance = squares / mean + damping
        rising = importance.argsort(stable=True)
        damped = self._sum[rising[:, None], rising].div_(mean)
        damped.diagonal().add_(damping)
        # Reversed, the lower factor is the upper R for which R @ R.T is the damped matrix.
        lower, failure = torch.linalg.cholesky_ex(damped)
        del damped
        if failure:
            return "singular statistics"
        shares = lower.div_(lower.diagonal().clone()).flip(0, 1)
        return Feedback(
            (importance / importance.max()).cpu(), rising.flip(0).cpu(), shares.cpu(), damping
        )

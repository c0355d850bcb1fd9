"""The 4-bit linear that every peer is given, in NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.check import check_close

GROUP = 32
TOLERANCE = 0.03  # Each peer rounds the activations in its own way.


def pack_nibbles(codes: NDArray[Any]) -> NDArray[np.uint8]:
    """Along the last axis, with the even index in the low nibble."""
    nibbles = codes.astype(np.uint8) & 15
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).astype(np.uint8)


@dataclass(frozen=True)
class Int4Linear:
    m: int
    width: int
    layers: int

    def input(self) -> NDArray[np.float32]:
        return np.random.default_rng(0).standard_normal((self.m, self.width), np.float32)

    def weight(self) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        """Codes [N, K] in [-8, 7], and scales [N, K / GROUP]."""
        random = np.random.default_rng(1)
        codes = random.integers(-8, 8, (self.width, self.width), np.int8)
        scales = random.uniform(0.005, 0.01, (self.width, self.width // GROUP))
        return codes, scales.astype(np.float32)

    def dense_weight(self) -> NDArray[np.float32]:
        codes, scales = self.weight()
        return (codes * scales.repeat(GROUP, axis=1)).astype(np.float32)

    def check(self, output: NDArray[Any], weight: NDArray[np.float32] | None = None) -> None:
        weight = self.dense_weight() if weight is None else weight
        check_close(output[-8:], self.input()[-8:] @ weight.T, TOLERANCE)

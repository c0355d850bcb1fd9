"""The ceilings, and oneDNN as a peer. They share PyTorch's threads."""

import ctypes
import functools
import mmap
import weakref
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bench.check import check_close
from bench.peers.int4 import GROUP, Int4Linear, pack_nibbles
from bench.peers.library import load
from bench.spec import BUILD, COLD_BYTES, AbsentError, Contender, Prepared, Role, Settings, timed

READ = "read"
SIGNATURES = {
    "bench_read": "v:pl",
    "bench_matmul_create": "p:lllssp",
    "bench_matmul_destroy": "v:p",
    "bench_matmul_implementation": "s:p",
    "bench_matmul_run": "b:p",
}


@functools.cache
def library() -> ctypes.CDLL:
    return load(BUILD / "bench" / "libqopt_bench.so", SIGNATURES)


@functools.cache
def cold_memory(size: int) -> NDArray[np.uint8]:
    return np.ones(size, np.uint8)  # NumPy asks for huge pages.


def read_ceiling(size: float, settings: Settings) -> Contender:
    """The time that `size` bytes take to arrive from memory."""

    def prepare() -> Prepared:
        memory = cold_memory(settings.size(2 * COLD_BYTES, 1 << 20))
        read = functools.partial(library().bench_read, memory.ctypes.data, memory.nbytes)
        return timed(read, memory.nbytes / size)

    return Contender(READ, prepare, Role.CEILING)


class Matmul:
    """oneDNN's `x @ weight`, with the weight left in the cache. `types` are oneDNN's names."""

    def __init__(
        self, x: NDArray[Any], weight: NDArray[Any], scales: NDArray[np.float32], types: str
    ) -> None:
        (m, k), n = x.shape, scales.shape[1]
        self.output = np.zeros((m, n), np.float32)
        self.arrays = x, weight, scales, self.output
        buffers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in self.arrays))
        names = (name.encode() for name in types.split(" × "))
        self.op = library().bench_matmul_create(m, n, k, *names, buffers)
        if self.op:
            weakref.finalize(self, library().bench_matmul_destroy, self.op)
            self.implementation = library().bench_matmul_implementation(self.op).decode()
        if not self.op or "ref" in self.implementation:
            raise AbsentError(f"no optimised {types} matmul on this CPU")

    def __call__(self) -> NDArray[np.float32]:
        if not library().bench_matmul_run(self.op):
            raise RuntimeError("oneDNN's matmul failed")
        return self.output


DENSE_TYPES: dict[str, tuple[str, Any, Any]] = {
    "f32": ("f32 × f32", np.float32, np.float32),
    "bf16": ("bf16 × bf16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    "int8": ("u8 × s8", np.uint8, np.int8),
}


def prepare_dense(kind: str, m: int, n: int, k: int, units: float) -> Prepared:
    names, input_type, weight_type = DENSE_TYPES[kind]
    random = np.random.default_rng(0)
    x = random.integers(0, 8, (m, k), np.int8)
    weight = random.integers(-8, 8, (k, n), np.int8)
    unused_scales = np.ones((k // GROUP, n), np.float32)
    matmul = Matmul(x.astype(input_type), weight.astype(weight_type), unused_scales, names)
    check_close(matmul()[:1], x[:1].astype(np.float32) @ weight.astype(np.float32), 0)
    return timed(matmul, units, f"{names}, {matmul.implementation}")


def dense_ceiling(kind: str, m: int, width: int, weights: int | None = None) -> Contender:
    """oneDNN's rate on one square weight, scaled to a row with so many `weights`."""

    def prepare() -> Prepared:
        shape = m, width, width, width * width / (weights or width * width)
        try:
            return prepare_dense(kind, *shape)
        except AbsentError:
            return prepare_dense("f32", *shape)

    return Contender("dense oneDNN", prepare, Role.CEILING)


def linear_ceilings(
    kind: str, m: int, width: int, weight_bytes: float, settings: Settings
) -> list[Contender]:
    """Memory bounds a linear with few rows, and arithmetic one with many."""
    read = [read_ceiling(weight_bytes, settings)] if m < 128 else []
    return read + ([dense_ceiling(kind, m, width)] if m > 1 else [])


def prepare_u8_s4(linear: Int4Linear) -> Prepared:
    """At its best: it is spared quantizing the activations, and reading weights from memory."""
    x = np.random.default_rng(0).integers(0, 256, (linear.m, linear.width), np.uint8)
    codes, scales = linear.weight()
    # On NumPy's huge pages, its strided reads would collide in the cache.
    packed = np.frombuffer(mmap.mmap(-1, codes.size // 2), np.uint8)
    packed[:] = pack_nibbles(codes.T).ravel()
    matmul = Matmul(x, packed, scales.T.copy(), "u8 × s4")
    check_close(matmul()[-8:], x[-8:] @ linear.dense_weight().T, 1e-3)
    return timed(matmul, note=f"weights in the cache, {matmul.implementation}")

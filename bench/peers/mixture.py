"""The experts of one gpt-oss layer in MXFP4, in NumPy and as llama.cpp has ggml run them."""

import contextlib
import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.check import check_close
from bench.peers.ggml import TYPES, InitParameters, buffer_types, start
from bench.peers.int4 import GROUP, TOLERANCE
from bench.spec import Prepared, timed

Array = NDArray[np.float32]
EXPERTS, CHOICES = 32, 4
ALPHA, LIMIT = 1.702, 7.0
PROJECTIONS = "gate", "up", "down"
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
_I32 = 26


@dataclass(frozen=True)
class Mixture:
    m: int
    width: int

    def matrix(self, name: str, expert: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Codes [N, K / GROUP, GROUP], and their scales' exponents [N, K / GROUP]."""
        random = np.random.default_rng([PROJECTIONS.index(name), expert])
        shape = self.width, self.width // GROUP
        codes = np.frombuffer(random.bytes(self.width**2), np.uint8) & np.uint8(15)
        return codes.reshape(*shape, GROUP), random.integers(118, 121, shape, np.uint8)

    def bias(self, name: str) -> Array:
        random = np.random.default_rng(PROJECTIONS.index(name))
        return random.normal(0, 0.1, (EXPERTS, self.width)).astype(np.float32)

    def inputs(self) -> list[tuple[Array, NDArray[Any], Array]]:
        """Tokens, choices and their weights. A token's calls meet all experts in turn, so that
        none stays in the cache."""
        random = np.random.default_rng(0)
        x = random.standard_normal((self.m, self.width), np.float32)
        orders = random.random((self.m, EXPERTS)).argsort()
        weights = random.dirichlet(np.ones(CHOICES), self.m).astype(np.float32)
        return [(x, it.copy(), weights) for it in np.split(orders, EXPERTS // CHOICES, axis=1)]

    def _project(self, name: str, expert: int, x: Array) -> Any:
        codes, exponents = self.matrix(name, expert)
        values = np.ldexp(_E2M1[codes], exponents[..., None].astype(np.int32) - 127)
        return values.reshape(self.width, self.width) @ x + self.bias(name)[expert]

    def check(self, output: Array) -> None:
        """Of the last token of the first inputs."""
        x, choices, weights = (it[-1] for it in self.inputs()[0])
        expected = np.zeros_like(x)
        for expert, weight in zip(choices, weights, strict=True):
            gate = self._project("gate", expert, x).clip(max=LIMIT)
            up = self._project("up", expert, x).clip(-LIMIT, LIMIT)
            hidden = (up + 1) * gate / (1 + np.exp(-ALPHA * gate))
            expected += weight * self._project("down", expert, hidden)
        check_close(output[-1], expected, TOLERANCE)


class _Graph:
    """The weights are in a buffer of the given type."""

    def __init__(self, mixture: Mixture, buffer_type: int) -> None:
        ggml, _ = start()
        cleanup = contextlib.ExitStack()
        weakref.finalize(self, cleanup.close)
        own, rest = (ggml.ggml_init(InitParameters(1 << 22, None, True)) for _ in range(2))
        m, width, f32 = mixture.m, mixture.width, TYPES["f32"]
        x = ggml.ggml_new_tensor_3d(rest, f32, width, 1, m)
        choices = ggml.ggml_new_tensor_2d(rest, _I32, CHOICES, m)
        shares = ggml.ggml_new_tensor_3d(rest, f32, 1, CHOICES, m)
        self.inputs = x, choices, shares
        self.weights, self.biases = dict[str, int](), dict[str, int]()

        def project(name: str, rows: int) -> int:
            self.weights[name] = ggml.ggml_new_tensor_3d(own, TYPES["mxfp4"], width, width, EXPERTS)
            self.biases[name] = ggml.ggml_new_tensor_2d(rest, f32, width, EXPERTS)
            self.product = ggml.ggml_mul_mat_id(rest, self.weights[name], rows, choices)
            return int(ggml.ggml_add_id(rest, self.product, self.biases[name], choices))

        hidden = ggml.ggml_swiglu_oai(rest, project("gate", x), project("up", x), ALPHA, LIMIT)
        each, row = ggml.ggml_mul(rest, project("down", hidden), shares), 4 * width
        self.output, *others = (
            ggml.ggml_view_2d(rest, each, width, m, CHOICES * row, i * row) for i in range(CHOICES)
        )
        for other in others:
            self.output = ggml.ggml_add(rest, self.output, other)
        self.graph = ggml.ggml_new_graph(rest)
        ggml.ggml_build_forward_expand(self.graph, self.output)
        for context, kind in ((own, buffer_type), (rest, ggml.ggml_backend_cpu_buffer_type())):
            cleanup.callback(ggml.ggml_free, context)
            buffer = ggml.ggml_backend_alloc_ctx_tensors_from_buft(context, kind)
            cleanup.callback(ggml.ggml_backend_buffer_free, buffer)

    def __call__(self, x: Array, choices: NDArray[Any], shares: Array) -> None:
        ggml, backend = start()
        for tensor, array in zip(self.inputs, (x, choices.astype(np.int32), shares), strict=True):
            _fill(tensor, array)
        if ggml.ggml_backend_graph_compute(backend, self.graph) != 0:
            raise RuntimeError("ggml failed to run the graph")


def _fill(tensor: int, array: NDArray[Any]) -> None:
    start()[0].ggml_backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)


def _blocks(codes: NDArray[np.uint8], exponents: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A block starts with its exponent, and has its second half in the high nibbles."""
    pairs = codes[..., : GROUP // 2] | codes[..., GROUP // 2 :] << 4
    return np.concatenate([exponents[..., None], pairs], -1)


def prepare_ggml(mixture: Mixture) -> Prepared:
    ggml, backend = start()
    for buffer_type in buffer_types():
        graph = _Graph(mixture, buffer_type)
        if ggml.ggml_backend_supports_op(backend, graph.product):
            break
    for name in PROJECTIONS:
        blocks = [_blocks(*mixture.matrix(name, expert)) for expert in range(EXPERTS)]
        _fill(graph.weights[name], np.stack(blocks))
        _fill(graph.biases[name], mixture.bias(name))

    graph(*mixture.inputs()[0])
    output = np.empty((mixture.m, mixture.width), np.float32)
    ggml.ggml_backend_tensor_get(graph.output, output.ctypes.data, 0, output.nbytes)
    mixture.check(output)
    inputs, layout = itertools.cycle(mixture.inputs()), ggml.ggml_backend_buft_name(buffer_type)
    return timed(lambda: graph(*next(inputs)), note=f"mxfp4 in a {layout.decode()} buffer")

"""ggml's matmul, as llama.cpp sets it up: on repacked weights wherever the format has them."""

import contextlib
import ctypes
import functools
import importlib.util
import weakref
from pathlib import Path

import numpy as np

from bench.peers.int4 import Int4Linear
from bench.peers.library import load
from bench.spec import THREADS, AbsentError, Prepared, timed

TYPES = {"f32": 0, "q4_0": 2, "q8_0": 8, "mxfp4": 39, "nvfp4": 40}
SIGNATURES = {
    "ggml_free": "v:p",
    "ggml_new_tensor_2d": "p:pill",
    "ggml_new_tensor_3d": "p:pilll",
    "ggml_view_2d": "p:ppllll",
    "ggml_add": "p:ppp",
    "ggml_add_id": "p:pppp",
    "ggml_mul": "p:ppp",
    "ggml_mul_mat": "p:ppp",
    "ggml_mul_mat_id": "p:pppp",
    "ggml_swiglu_oai": "p:pppff",
    "ggml_new_graph": "p:p",
    "ggml_build_forward_expand": "v:pp",
    "ggml_row_size": "l:il",
    "ggml_quantize_chunk": "l:ipplllp",
    "ggml_log_set": "v:pp",
    "ggml_backend_cpu_init": "p:",
    "ggml_backend_cpu_reg": "p:",
    "ggml_backend_cpu_buffer_type": "p:",
    "ggml_backend_cpu_set_n_threads": "v:pi",
    "ggml_backend_get_device": "p:p",
    "ggml_backend_reg_get_proc_address": "p:ps",
    "ggml_backend_buft_name": "s:p",
    "ggml_backend_alloc_ctx_tensors_from_buft": "p:pp",
    "ggml_backend_buffer_free": "v:p",
    "ggml_backend_supports_op": "b:pp",
    "ggml_backend_tensor_set": "v:ppll",
    "ggml_backend_tensor_get": "v:ppll",
    "ggml_backend_graph_compute": "i:pp",
    **{f"dequantize_row_{name}": "v:ppl" for name in TYPES if name != "f32"},
}
IGNORE_LOG = ctypes.CFUNCTYPE(None)(lambda: None)


class InitParameters(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


@functools.cache
def start() -> tuple[ctypes.CDLL, int]:
    """The library and its CPU backend."""
    package = importlib.util.find_spec("llama_cpp")
    if not package or not package.origin:
        raise AbsentError("llama-cpp-python is not installed")
    ggml = load(Path(package.origin).parent / "lib" / "libggml-cpu.so", SIGNATURES)
    ggml.ggml_init.restype = ctypes.c_void_p
    ggml.ggml_log_set(IGNORE_LOG, None)
    backend = ggml.ggml_backend_cpu_init()
    ggml.ggml_backend_cpu_set_n_threads(backend, THREADS)
    return ggml, backend


def buffer_types() -> list[int]:
    """Those that repack, best first, then the plain one."""
    ggml, backend = start()
    name = b"ggml_backend_dev_get_extra_bufts"
    address = ggml.ggml_backend_reg_get_proc_address(ggml.ggml_backend_cpu_reg(), name)
    list_extras = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p)(address)
    extras, found = list_extras(ggml.ggml_backend_get_device(backend)), list[int]()
    while extras[len(found)]:
        found.append(extras[len(found)])
    return [*found, ggml.ggml_backend_cpu_buffer_type()]


class Graph:
    """One matmul for each layer, with the weights in a buffer of the given type."""

    def __init__(self, linear: Int4Linear, weight_type: int, buffer_type: int) -> None:
        ggml, _ = start()
        cleanup = contextlib.ExitStack()
        weakref.finalize(self, cleanup.close)
        weights, rest = (ggml.ggml_init(InitParameters(1 << 22, None, True)) for _ in range(2))
        self.x = ggml.ggml_new_tensor_2d(rest, TYPES["f32"], linear.width, linear.m)
        self.weights = [
            ggml.ggml_new_tensor_2d(weights, weight_type, linear.width, linear.width)
            for _ in range(linear.layers)
        ]
        self.outputs = [ggml.ggml_mul_mat(rest, weight, self.x) for weight in self.weights]
        self.graph = ggml.ggml_new_graph(rest)
        for output in self.outputs:
            ggml.ggml_build_forward_expand(self.graph, output)
        for context, kind in ((weights, buffer_type), (rest, ggml.ggml_backend_cpu_buffer_type())):
            cleanup.callback(ggml.ggml_free, context)
            buffer = ggml.ggml_backend_alloc_ctx_tensors_from_buft(context, kind)
            cleanup.callback(ggml.ggml_backend_buffer_free, buffer)

    def __call__(self) -> None:
        ggml, backend = start()
        if ggml.ggml_backend_graph_compute(backend, self.graph) != 0:
            raise RuntimeError("ggml failed to run the graph")


def prepare(linear: Int4Linear, format_name: str) -> Prepared:
    ggml, backend = start()
    width, weight_type = linear.width, TYPES[format_name]
    for buffer_type in buffer_types():
        graph = Graph(linear, weight_type, buffer_type)
        if ggml.ggml_backend_supports_op(backend, graph.outputs[0]):
            break

    dense, x = linear.dense_weight(), linear.input()
    blocks = np.empty(width * ggml.ggml_row_size(weight_type, width), np.uint8)
    source, target = dense.ctypes.data, blocks.ctypes.data
    ggml.ggml_quantize_chunk(weight_type, source, target, 0, width, width, None)
    getattr(ggml, f"dequantize_row_{format_name}")(target, source, dense.size)
    for weight in graph.weights:
        ggml.ggml_backend_tensor_set(weight, target, 0, blocks.nbytes)
    ggml.ggml_backend_tensor_set(graph.x, x.ctypes.data, 0, x.nbytes)

    graph()
    output = np.empty_like(x)
    ggml.ggml_backend_tensor_get(graph.outputs[0], output.ctypes.data, 0, output.nbytes)
    linear.check(output, dense)
    layout = ggml.ggml_backend_buft_name(buffer_type).decode()
    return timed(graph, linear.layers, f"{format_name} in a {layout} buffer")

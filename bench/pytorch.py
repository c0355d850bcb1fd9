"""Contenders that run a PyTorch model: eagerly, or through a torch.compile backend."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from bench.check import check_close
from bench.spec import Contender, Prepared, Role, timed

torch.set_grad_enabled(False)

Model = Callable[..., Any]


@dataclass(frozen=True)
class Workload:
    model: Model
    inputs: Sequence[Sequence[Tensor]]  # Calls cycle through these argument lists.
    check: Callable[[Any, Role], str]  # Of the first call's result. Raises, or returns a note.
    units: int = 1


def contender(
    name: str,
    role: Role,
    build: Callable[[], Workload],
    wrap: Callable[[Model], Model],
    freezing: bool = False,
) -> Contender:
    def prepare() -> Prepared:
        work = build()
        model = wrap(work.model)
        with inductor_config.patch(freezing=freezing):
            model(*work.inputs[0])
        note = work.check(model(*work.inputs[0]), role)
        inputs = itertools.cycle(work.inputs)
        return timed(lambda: model(*next(inputs)), work.units, note)

    return Contender(name, prepare, role)


def eager(build: Callable[[], Workload], name: str = "eager") -> Contender:
    return contender(name, Role.PEER, build, lambda model: model)


def compile_whole(model: Model, backend: str, **options: Any) -> Model:
    return torch.compile(model, backend=backend, options=options, fullgraph=True, dynamic=False)


def qopt(build: Callable[[], Workload], name: str = "qopt", **options: Any) -> Contender:
    wrap = functools.partial(compile_whole, backend="qopt", strict=True, **options)
    return contender(name, Role.QOPT, build, wrap)


def inductor(build: Callable[[], Workload], variant: str = "", x86: bool = False) -> Contender:
    """With frozen weights, and with torchao's fusions if `x86`."""

    def wrap(model: Model) -> Model:
        if x86:  # Importing the quantizer registers them.
            import torchao.quantization.pt2e.quantizer.x86_inductor_quantizer  # noqa: F401
        return compile_whole(model, "inductor")

    return contender(f"Inductor {variant}".strip(), Role.PEER, build, wrap, freezing=True)


def check_tensors(actual: Any, expected: Any, tolerance: float) -> None:
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        check_close(got.float().numpy(), wanted.float().numpy(), tolerance)


# ---- Weight-bound work: many layers in one graph, as in a real model ----


class Layers(nn.Module):
    """Each layer has an input of its own, so that no two merge and each can be checked alone."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> list[Any]:
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


def vary(layer: nn.Module, shift: int) -> nn.Module:
    """A copy whose rows are rotated: other weights, without quantizing again."""
    layer = copy.deepcopy(layer)
    for tensor in itertools.chain(layer.parameters(), layer.buffers()):
        parts = [tensor]
        if is_traceable_wrapper_subclass(tensor):
            parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        for part in parts:
            if part.dim() > 0:
                part.copy_(torch.cat([part[shift % len(part) :], part[: shift % len(part)]]))
    return layer


@functools.lru_cache(maxsize=4)
def distinct_layers(build: Callable[[int], nn.Module], width: int, count: int) -> Layers:
    torch.manual_seed(0)
    first = build(width).eval()
    return Layers([first, *(vary(first, shift) for shift in range(1, count))])


def layer_workload(
    build: Callable[[int], nn.Module],
    width: int,
    count: int,
    m: int,
    dtype: torch.dtype = torch.float32,
    tolerance: float = 1e-4,
) -> Callable[[], Workload]:
    """`count` layers on [m, width] inputs. Peers may round otherwise than eager; qopt may not."""

    def create() -> Workload:
        model = distinct_layers(build, width, count)
        torch.manual_seed(1)
        inputs = [torch.randn(m, width).to(dtype) for _ in range(count)]

        def check(outputs: list[Any], role: Role) -> str:
            for i in {0, count - 1}:
                allowed = tolerance if role is Role.QOPT else max(tolerance, 0.03)
                check_tensors(outputs[i], model.layers[i](inputs[i]), allowed)
            return ""

        return Workload(model, [inputs], check, count)

    return create


BF16_TOLERANCE = 2.0**-6  # Eager rounds each dequantized weight to bf16, and then the result.


def random_linear(inputs: int, outputs: int, dtype: torch.dtype = torch.float32) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False, dtype=dtype)

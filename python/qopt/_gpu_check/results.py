"""Checks of a GPU's results against those of qopt on the CPU. Each says what it compared."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qopt import recipe
from qopt._errors import Error
from qopt._gpu_check.cases import CASES, Case, Chain, differing_share
from qopt._torch import public as qopt
from qopt.backend import backend

_CPU = torch.device("cpu")
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)

QUANTIZERS = (
    qopt.Float8CurrentScalingQuantizer(),
    qopt.Float8BlockQuantizer(),
    qopt.Float8BlockQuantizer(torch.float8_e5m2, block_scaling_dim=1, force_pow_2_scales=False),
    qopt.MXFP8Quantizer(),
    qopt.MXFP8Quantizer(with_2d_quantization=True),
    qopt.NVFP4Quantizer(with_2d_quantization=True),
    qopt.NVFP4Quantizer(stochastic_rounding=True),
    qopt.Float8RowQuantizer(),
    qopt.MXFP4Quantizer(),
    qopt.IntQuantizer(),
    qopt.IntQuantizer(4, 32),
)
RECIPES: dict[str, Callable[[], Any]] = {
    "current scaling": recipe.Float8CurrentScaling,
    "delayed scaling": recipe.DelayedScaling,
    "block scaling": recipe.Float8BlockScaling,
    "MXFP8": recipe.MXFP8BlockScaling,
    "NVFP4": recipe.NVFP4BlockScaling,
    "custom": lambda: recipe.CustomRecipe(qfactory=_row_quantizer),
}


class WrongResultError(Error):
    pass


def _row_quantizer(role: object) -> qopt.Quantizer:
    return qopt.Float8RowQuantizer()


def compiled(function: Callable[..., Any], dynamic: bool = False, **options: Any) -> Any:
    return torch.compile(
        function, backend=backend, dynamic=dynamic, options={"gpu": True, **options}
    )


def _expect_equal(ours: Sequence[Tensor], theirs: Sequence[Tensor], may_differ: float = 0) -> str:
    share = differing_share(ours, theirs)
    if share > may_differ:
        raise WrongResultError(f"{100 * share:.2g}% of the bytes differ from the CPU's")
    return f"{100 * share:.2g}% of the bytes differ" if share else "the same bits"


def _expect_close(ours: Sequence[Tensor], theirs: Sequence[Tensor], limit: float) -> str:
    pairs = [
        (a.detach().cpu().double(), b.detach().double()) for a, b in zip(ours, theirs, strict=True)
    ]
    errors = [float((a - b).norm() / b.norm()) for a, b in pairs]
    if not all(error <= limit for error in errors):
        raise WrongResultError(f"the relative errors are {errors}, and may be {limit}")
    return f"within {max(errors):.1e}"


def _on_both(
    chain: Chain, inputs: Sequence[Tensor], device: torch.device
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The GPU's results, then the CPU's."""
    fast = compiled(chain, strict=True)
    return fast(*(each.to(device) for each in inputs)), fast(*inputs)


def check_case(case: Case, rows: int, device: torch.device) -> str:
    inputs = case.inputs(rows, 8192, _CPU)
    return _expect_equal(*_on_both(case.chain, inputs, device), case.may_differ)


def check_casts(device: torch.device) -> str:
    """Every 16-bit float to each narrower format, and every byte of those back."""

    def casts(bits: Tensor) -> list[Tensor]:
        sources = bits.view(torch.bfloat16), bits.view(torch.float16)
        narrow = *_FP8, torch.float8_e4m3fnuz, torch.float8_e8m0fnu
        dtypes = *narrow, torch.bfloat16, torch.float16, torch.int8, torch.int64
        codes = bits.to(torch.uint8)
        return [
            *(x.float().to(dtype) for x in sources for dtype in dtypes),
            *(codes.view(dtype).float() for dtype in narrow),
            *(sources[0] * sources[0].flip(0)[i] for i in (1, 0x4080, 0x3FFF, 0x7F00)),
        ]

    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    return _expect_equal(*_on_both(casts, [bits], device))


def check_functions(device: torch.device) -> str:
    def functions(x: Tensor, indices: Tensor) -> list[Tensor]:
        unary = torch.exp, torch.tanh, torch.erf, torch.sin, torch.cos, torch.expm1
        return [
            *(function(each) for function in unary for each in (x, x.double())),
            *(x.abs().log1p(), x.abs().log2(), x.abs() ** x, x % 0.3),
            *(x.softmax(0), x.softmax(1), x.sum(0), x.sum(), x.T.flatten().amax(), x[indices]),
            functional.layer_norm(x, x.shape[1:]),
        ]

    inputs = torch.randn(1100, 77) + 0.5, torch.randint(1100, (9,))
    return _expect_close(*_on_both(functions, inputs, device), 1e-6)


def _both_copies(quantizer: qopt.Quantizer, x: Tensor) -> list[Tensor]:
    rowwise: Any = quantizer(x)
    return [*rowwise.parts(), *rowwise.columnwise.parts(), rowwise.dequantize()]


def check_quantizer(quantizer: qopt.Quantizer, device: torch.device) -> str:
    """Eagerly on whole and ragged blocks, whose code takes any number of rows, and compiled."""
    for shape in ((256, 512), (77, 200)):
        x = torch.randn(shape, dtype=torch.bfloat16)
        x[3], x[5, 7], x[9, 11] = 0, torch.nan, 1e-39
        _expect_equal(_both_copies(quantizer, x.to(device)), _both_copies(quantizer, x))
    x = torch.randn(256, 512)
    return _expect_equal(*_on_both(functools.partial(_both_copies, quantizer), [x], device))


def check_layouts(device: torch.device) -> str:
    """Dynamic sizes, views that start anywhere, updates in place, and swizzled scales."""
    quantizer = qopt.MXFP8Quantizer(columnwise=False)

    def chain(x: Tensor, total: Tensor) -> list[Tensor]:
        total.add_(x)
        return quantizer(x * 3).parts()

    def swizzled(x: Tensor) -> list[Tensor]:
        codes, scales = quantizer(x).parts()
        tiles = scales.view(torch.uint8).view(-1, 4, 32, x.shape[1] // 128, 4)
        return [codes, tiles.permute(0, 3, 2, 1, 4).flatten()]

    fast = compiled(chain, dynamic=True)
    for rows, start in ((5, 0), (130, 1)):
        memory, outcomes = torch.randn(2, rows * 96 + 8, dtype=torch.bfloat16), []
        for place in (device, _CPU):
            x, total = (it.to(place, copy=True)[start:][: rows * 96] for it in memory)
            outcomes.append([*fast(x.view(rows, 96), total.view(rows, 96)), total])
        _expect_equal(outcomes[0], outcomes[1])
    return _expect_equal(*_on_both(swizzled, [torch.randn(256, 512)], device))


def _step(layer: Any, x: Tensor, chosen: Any, is_compiled: bool) -> list[Tensor]:
    def forward(x: Tensor) -> Any:
        with qopt.autocast(recipe=chosen):
            return layer(x)

    gradient = torch.linspace(-1, 2, 128 * 256).view(128, 256).sin()
    x = x.clone().requires_grad_()
    y = (compiled(forward) if is_compiled else forward)(x)
    y.backward(gradient.to(y))
    return [y, x.grad, layer.weight.grad]  # type: ignore[list-item]


def check_recipe(make_recipe: Callable[[], Any], is_compiled: bool, device: torch.device) -> str:
    """Two steps of a linear layer. A GPU's FP8 products keep fewer bits of their sums than f32."""
    on_cpu, chosen = qopt.Linear(512, 256), make_recipe()
    on_gpu = copy.deepcopy(on_cpu).to(device)
    for _ in range(2):
        x = torch.randn(128, 512)
        ours = _step(on_gpu, x.to(device), chosen, is_compiled)
        verdict = _expect_close(ours, _step(on_cpu, x, chosen, False), 2e-3)
    return verdict


def check_quantized_layers(device: torch.device) -> str:
    for name in ("fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"):
        on_cpu = torch.nn.Linear(256, 128, bias=name != "fp8", dtype=torch.bfloat16)
        on_gpu = qopt.quantize_(copy.deepcopy(on_cpu).to(device), name)
        x = torch.randn(20, 256, dtype=torch.bfloat16)
        _expect_close([on_gpu(x.to(device))], [qopt.quantize_(on_cpu, name)(x)], 4e-3)
    return "every format of quantize_ agrees"


def check_capture(device: torch.device) -> str:
    """A CUDA graph captures a call on a stream of its own, and replays it on other values."""
    case = CASES["NVFP4"]
    fast, (x,) = compiled(case.chain), case.inputs(64, 8192, device)
    fast(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = [*fast(x), *case.chain(x)]
    x.normal_()
    graph.replay()
    return _expect_equal(captured, [*case.chain(x.cpu())] * 2)


def checks(device: torch.device) -> Iterator[tuple[str, Callable[[], str]]]:
    for name, case in CASES.items():
        for rows in (1, 320):
            yield f"{name}, M = {rows}", functools.partial(check_case, case, rows, device)
    yield "casts of every 16-bit input", functools.partial(check_casts, device)
    yield "functions and reductions", functools.partial(check_functions, device)
    for quantizer in QUANTIZERS:
        fields = dict(word.split("=") for word in quantizer.to_text().split()[1:])
        name = f"{type(quantizer).__name__}, {fields['format']} in blocks of {fields['block']}"
        yield name, functools.partial(check_quantizer, quantizer, device)
    yield "sizes and layouts", functools.partial(check_layouts, device)
    for name, make_recipe in RECIPES.items():
        for is_compiled in (False, True):
            check = functools.partial(check_recipe, make_recipe, is_compiled, device)
            yield f"training with {name}, {'compiled' if is_compiled else 'eager'}", check
    yield "quantized layers", functools.partial(check_quantized_layers, device)
    yield "CUDA graphs", functools.partial(check_capture, device)

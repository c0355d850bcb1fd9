"""Block quantization and its producers: one kernel, with eager's bits."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

import qopt
from torch_checks import compare_all, export
from torch_models import E4M3, MODELS, mxfp8_log2

K = 8192


def kernels(report):
    return [kernel["kind"] for kernel in report.to_dict()["kernels"]]


def applied(report):
    return {r["name"] for r in report.to_dict()["rewrites"] if r["applied"]}


def share_of_different_bytes(actual, expected):
    a, b = (torch.cat([t.view(torch.uint8).flatten() for t in ts]) for ts in (actual, expected))
    return (a != b).float().mean().item()


def awkward(dtype, rows=64):
    """Blocks of every magnitude, some with zeros, subnormals, Inf, NaN or almost a power of two."""
    info = torch.finfo(dtype)
    exponents = torch.randint(
        *((-26, 14) if dtype == torch.float16 else (-140, 126)), (rows * 8, 1)
    )
    x = (torch.randn(rows * 8, 32, dtype=torch.float64).clamp(-1, 1) * 2.0**exponents).to(dtype)
    x[::2, 3] = (2.0 ** (exponents[::2, 0] + 1.0) * (1 - info.eps / 2)).to(dtype)
    x[1], x[3], x[5] = 0, -0.0, info.smallest_normal / 4
    x[7, 5], x[9, 0], x[11, 31], x[13, 2] = torch.inf, -torch.inf, torch.nan, info.max
    return x.reshape(rows, 256)


@pytest.mark.parametrize("name", ["mxfp8_quant", "rmsnorm_mxfp8_quant"])
@torch.no_grad()
def test_one_kernel_at_every_batch_size(name, tmp_path):
    model, example = MODELS[name]()

    def inputs(m):
        return [torch.randn((m, K)[-t.dim() :]).bfloat16() for t in example]

    def saved(m, **keywords):
        torch.export.save(export(model, inputs(m), **keywords), tmp_path / "model.pt2")
        module = qopt.compile(tmp_path / "model.pt2")
        assert kernels(module.report) == ["fused"]
        return module

    rows = ({0: torch.export.Dim("m")}, None)[: len(example)]
    any_size = saved(5, dynamic_shapes=(rows,))
    for m in (1, 2, 4, 8, 32, 64):
        args = inputs(m)
        assert kernels(qopt.explain(model, *args)) == ["fused"]
        backend = torch.compile(model, backend="qopt", dynamic=False, options={"strict": True})
        for compiled in (backend, saved(m), any_size):
            limit = 5e-4 if name.startswith("rmsnorm") else 0
            assert share_of_different_bytes(compiled(*args), model(*args)) <= limit
        torch.compiler.reset()

    args = inputs(5)
    torch._dynamo.mark_dynamic(args[0], 0)
    assert kernels(qopt.explain(model, *args)) == ["fused"]


def fp8_groups(x):
    groups = x.float().unflatten(-1, (-1, 128))
    scale = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (groups / scale).clamp(-448, 448).to(E4M3).flatten(-2), scale


def int8_tokens(x):
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-5) / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8), scale


def mx(element, mode):
    return lambda x: to_mx(x, element, 32, ScaleCalculationMode[mode])


IDIOMS = {
    "vllm": (mxfp8_log2, "raise-floor-log2-scale"),
    "groups": (fp8_groups, "raise-amax-scale"),
    "tokens": (int8_tokens, "raise-amax-scale"),
    "mx-floor": (mx(E4M3, "FLOOR"), "raise-mx-floor-scale"),
    "mx-ceil": (mx("fp6_e3m2", "CEIL"), "raise-mx-ceil-scale"),
    "mx-even": (mx(torch.float4_e2m1fn_x2, "EVEN"), "raise-mx-even-scale"),
    "mx-rceil": (mx(torch.float8_e5m2, "RCEIL"), "raise-ceil-log2-scale"),
    "nvfp4": (nvfp4_quantize, "raise-encoder"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", IDIOMS)
def test_idioms_are_raised_and_bit_identical(name, dtype):
    function, rewrite = IDIOMS[name]
    x = awkward(dtype)
    if dtype == torch.float16 and name.startswith(("mx", "nv")):  # torchao refuses f16.
        x = x.float()
    program = export(function, [x])
    module = qopt.compile(program)
    assert kernels(module.report) == ["fused"]
    assert {rewrite, "raise-quantize"} <= applied(module.report)
    actual, expected = module(x), program.module()(x)
    if name == "nvfp4":
        # A NaN element times its NaN scale keeps either payload, which torchao's FP4 code shows.
        for codes in (actual[1], expected[1]):
            codes[x.isnan().unflatten(-1, (-1, 2)).any(-1)] = 0
    compare_all(actual, expected)


def add_rmsnorm(x, y):
    total = x + y
    return (*mxfp8_log2(F.rms_norm(total, (512,), y[0], 1e-6)), total)


PRODUCERS = {
    "add-rmsnorm": add_rmsnorm,
    "layernorm": lambda x, y: fp8_groups(F.layer_norm(x, (512,), y[0], y[1])),
    "silu-gate": lambda x, y: fp8_groups(F.silu(x) * y),
    "gelu-gate": lambda x, y: mxfp8_log2(F.gelu(x.float(), approximate="tanh").bfloat16() * y),
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_producers_fuse(name):
    args = [torch.randn(300, 512).bfloat16() for _ in range(2)]
    module = qopt.compile(export(PRODUCERS[name], args))
    assert kernels(module.report) == ["fused"]
    assert share_of_different_bytes(module(*args), PRODUCERS[name](*args)) < 5e-4


def test_any_thread_count_gives_the_same_bits():
    def total(x, gain):
        return (F.rms_norm(x, (K,), gain)).sum(), x.sum(0)

    args = torch.randn(67, K), torch.randn(K)
    module, threads = qopt.compile(export(total, args)), torch.get_num_threads()
    results = []
    for count in (1, 2, 3):
        torch.set_num_threads(count)
        results.append(module(*args))
    torch.set_num_threads(threads)
    compare_all(results[1], results[0])
    compare_all(results[2], results[0])


def test_offsets_past_32_bits():
    rows, stride = 61_682, 34_816
    x = torch.empty(rows * stride, dtype=torch.bfloat16).as_strided((rows, 64), (stride, 1))
    x[-1] = torch.randn(64)
    codes, scales = torch.compile(mxfp8_log2, backend="qopt", options={"strict": True})(x)
    compare_all((codes[-1], scales[-1]), mxfp8_log2(x[-1]))


MEASURE_MEMORY = """
import resource, sys, ml_dtypes, numpy as np, qopt
module, gain = qopt.compile(sys.argv[1]), np.ones(8192, ml_dtypes.bfloat16)
module(np.ones((64, 8192), ml_dtypes.bfloat16), gain)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
x = np.ones((8192, 8192), ml_dtypes.bfloat16)
tensors = x.nbytes + sum(t.nbytes for t in module(x, gain))
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 - tensors)
"""


def test_memory_beyond_inputs_and_outputs_does_not_grow(tmp_path):
    model, _ = MODELS["rmsnorm_mxfp8_quant"]()
    args = torch.randn(4, K).bfloat16(), torch.randn(K).bfloat16()
    program = export(model, args, dynamic_shapes=(({0: torch.export.Dim("m")}, None),))
    torch.export.save(program, tmp_path / "model.pt2")
    extra = subprocess.check_output([sys.executable, "-c", MEASURE_MEMORY, tmp_path / "model.pt2"])
    assert int(extra) < 6 << 20  # The smallest intermediate, the f32 scales, would be 8 MB.

"""Generated casts and functions against ml_dtypes and f64, for each instruction set and GPU."""

import platform

import ml_dtypes
import numpy as np
import pytest

import qopt
from gpu_support import load_standin

LEVELS = {"portable": "sse2", "avx2": "avx2", "avx512": "avx512vl", "avx512-bf16": "avx512_bf16"}
if platform.machine() == "aarch64":
    LEVELS = {"neon": "asimd"}
GPUS = ["sm_80", "sm_90", "sm_100"]  # Without casts, with those for FP8, and with FP4's too.
FORMATS = {
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
}
ALL_BF16 = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
ALL_F16 = np.arange(1 << 16, dtype=np.uint16).view(np.float16)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["reference", *LEVELS, *GPUS])
def build(request, tmp_path):
    """Compiles a function of one vector. The VNNI levels generate the same code as these."""
    level = request.param
    with open("/proc/cpuinfo") as cpu:
        if level in LEVELS and LEVELS[level] not in cpu.read().split():
            pytest.skip(f"this CPU lacks {level}")

    def compile_text(source, lines, results):
        types = ", ".join(["tensor<?xf32>"] * len(results))
        path = tmp_path / "model.mlir"
        path.write_text(
            f"func.func @main(%x: tensor<?x{source}>) -> ({types}) {{\n"
            + "\n".join(lines)
            + f"\nreturn {', '.join(results)} : {types}\n}}"
        )
        if level == "reference":
            return qopt.compile(path, reference=True)
        if level in GPUS:
            load_standin()
        module = qopt.compile(path, **{"gpu" if level in GPUS else "cpu": level})
        assert all(k["impl"].endswith(level) for k in module.report.to_dict()["kernels"])
        return module

    return compile_text


def cast(result, operand, source, target, attributes=""):
    types = f"(tensor<?x{source}>) -> tensor<?x{target}>"
    return f'{result} = "qopt.cast"({operand}) {attributes} : {types}'


def around_boundaries():
    """Each value of each format, each midpoint and overflow threshold, and their neighbours."""
    points = []
    for dtype in FORMATS.values():
        codes = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}")
        values = np.unique(np.abs(codes.view(dtype).astype(np.float64)))
        values = values[np.isfinite(values)]
        values = np.append(values, 2 * values[-1] - values[-2])
        points += [values, (values[1:] + values[:-1]) / 2]
    bits = np.concatenate(points).astype(np.float32).view(np.uint32)
    near = np.concatenate([bits - 1, bits, bits + 1, np.array([0x7FFFFFFF], np.uint32)])
    return np.concatenate([near, near ^ 0x80000000]).view(np.float32)


def assert_same(actual, expected, inputs, what):
    same = (actual.view(np.uint32) == expected.view(np.uint32)) | (
        np.isnan(actual) & np.isnan(expected)
    )
    assert same.all(), f"{what}: {inputs[~same][:3]} gave {actual[~same][:3]}"


@pytest.mark.parametrize("source", ["f32", "bf16", "f16"])
def test_casts(source, build):
    x = {"f32": around_boundaries(), "bf16": ALL_BF16, "f16": ALL_F16}[source]
    cases = [(name, mode) for name in FORMATS if name != source for mode in ("", "{saturate}")]
    lines = []
    for i, (name, mode) in enumerate(cases):
        lines += [cast(f"%n{i}", "%x", source, name, mode), cast(f"%y{i}", f"%n{i}", name, "f32")]
    results = build(source, lines, [f"%y{i}" for i in range(len(cases))])(x)

    wide = x.astype(np.float32)
    for (name, mode), actual in zip(cases, results, strict=True):
        top = np.float32(ml_dtypes.finfo(FORMATS[name]).max)
        expected = (wide.clip(-top, top) if mode else wide).astype(FORMATS[name]).astype(np.float32)
        if not name.startswith(("f8", "bf16", "f16")):  # These have no NaN; ONNX says the maximum.
            expected[np.isnan(wide)] = top
        assert_same(actual, expected, x, f"{name} {mode}")


def test_e8m0(build):
    import torch

    x = around_boundaries()
    lines = [cast("%n", "%x", "f32", "f8E8M0FNU"), cast("%y", "%n", "f8E8M0FNU", "f32")]
    expected = torch.from_numpy(x).to(torch.float8_e8m0fnu).float().numpy()
    expected[(abs(x) > 2.0**-127) & (abs(x) < 2.0**-126)] = 2.0**-126  # See numerics.md.
    assert_same(build("f32", lines, ["%y"])(x), expected, x, "e8m0")


def test_functions_are_within_two_ulp(build):
    import torch

    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 1 << 32, 100_000, dtype=np.uint32).view(np.float32)
    moderate = [rng.uniform(-limit, limit, 100_000) for limit in (1.5, 5, 160)]
    x = np.concatenate([any_bits, *moderate, [0, -0.0, np.inf, -np.inf, 1]]).astype(np.float32)
    names = ["exp", "exp2", "log", "log2", "tanh", "erf", "sin"]
    lines = [f"%{name} = math.{name} %x : tensor<?xf32>" for name in names]
    for name, actual in zip(names, build("f32", lines, [f"%{n}" for n in names])(x), strict=True):
        exact = getattr(torch, name)(torch.from_numpy(x).double()).numpy()
        rounded = exact.astype(np.float32)
        special = ~np.isfinite(rounded)
        assert_same(actual[special], rounded[special], x[special], name)
        ulps = np.abs(actual - exact)[~special] / np.spacing(np.abs(rounded[~special]))
        assert ulps.max() <= 2, f"{name}({x[~special][ulps.argmax()]})"


def test_whole_logarithms_and_powers_are_exact(build):
    """log2 rounds up to an integer for as many as 44 floats below a power of two."""
    powers = np.arange(1, 255, dtype=np.int64) << 23
    x = (powers[:, None] + np.arange(-128, 129)).astype(np.uint32).view(np.float32).ravel()
    lines = [
        "%log = math.log2 %x : tensor<?xf32>",
        "%floor = math.floor %log : tensor<?xf32>",
        "%ceil = math.ceil %log : tensor<?xf32>",
        "%power = math.exp2 %floor : tensor<?xf32>",
    ]
    floor, ceil, power = build("f32", lines, ["%floor", "%ceil", "%power"])(x)
    logarithm = np.log2(x.astype(np.float64)).astype(np.float32)
    assert_same(floor, np.floor(logarithm), x, "floor")
    assert_same(ceil, np.ceil(logarithm), x, "ceil")
    assert_same(power, np.ldexp(np.float32(1), floor.astype(np.int32)), x, "exp2")

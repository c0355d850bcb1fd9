"""Libraries for Arm, compiled here and run under QEMU, as `tools/dev test-arm` does."""

import json
import os
import shutil

import ml_dtypes
import numpy as np
import pytest

import qopt
from tool_support import BUILD, run, skip_unless_cpu_has, tool

ARM = BUILD / "aarch64/bin"
CPUS = {"armv8-a": "neon", "neoverse-n1": "neon-dotprod", "neoverse-v1": "neon-i8mm"}
FLOATS = [
    "f8E4M3FN",
    "f8E5M2",
    "f8E4M3FNUZ",
    "f8E5M2FNUZ",
    "f8E8M0FNU",
    "f6E2M3FN",
    "f6E3M2FN",
    "f4E2M1FN",
    "bf16",
    "f16",
]
INTEGERS = ["i1", "i4", "ui4", "i8", "ui8", "i32", "i64"]
EVERY_16_BITS = np.arange((1 << 16) + 3).astype(np.uint16)  # The last three make a tail.


def write_model(folder, source, lines, results):
    """A function of the vector %x, whose results are f32."""
    types = ", ".join(["tensor<{n}xf32>"] * len(results))
    text = "\n".join(
        [
            f"func.func @main(%x: tensor<{{n}}x{source}>) -> ({types}) {{",
            *lines,
            f"return {', '.join(results)} : {types}\n}}",
        ]
    )
    (folder / "model.mlir").write_text(text.replace("{n}", str(len(EVERY_16_BITS))))
    return folder / "model.mlir"


def cast(result, operand, source, target, attributes=""):
    types = f"(tensor<{{n}}x{source}>) -> tensor<{{n}}x{target}>"
    return f'{result} = "qopt.cast"({operand}) {attributes} : {types}'


def call(level, library, inputs, like, **options):
    """The results, which are like the arrays `like`. The runtime must have chosen `level`."""
    files = [library.with_name(f"buffer{i}") for i in range(len(inputs) + len(like))]
    for file, array in zip(files, [*inputs, *map(np.zeros_like, like)], strict=True):
        file.write_bytes(array.tobytes())
    printed = run(ARM / "emulate", level, ARM / "call", library, *files, **options)
    if options.get("status"):
        return printed
    assert printed == level
    outputs = zip(files[len(inputs) :], like, strict=True)
    return [np.fromfile(file, y.dtype).reshape(y.shape) for file, y in outputs]


def assert_same_bits(actual, expected, names):
    for got, wanted, name in zip(actual, expected, names, strict=True):
        same = (got.view(np.uint32) == wanted.view(np.uint32)) | (np.isnan(got) & np.isnan(wanted))
        assert same.all(), f"{name}: inputs {EVERY_16_BITS[~same][:3]} gave {got[~same][:3]}"


@pytest.mark.parametrize("source", ["bf16", "f16"])
def test_casts_of_every_16_bit_input(source, tmp_path):
    x = EVERY_16_BITS.view(ml_dtypes.bfloat16 if source == "bf16" else np.float16)
    cases = [(name, mode) for name in FLOATS if name != source for mode in ("", "{saturate}")]
    cases += [(name, "") for name in INTEGERS]
    lines = []
    for i, (name, mode) in enumerate(cases):
        lines += [cast(f"%n{i}", "%x", source, name, mode), cast(f"%y{i}", f"%n{i}", name, "f32")]
    model = write_model(tmp_path, source, lines, [f"%y{i}" for i in range(len(cases))])
    expected = qopt.compile(model, reference=True)(x)
    tool("compile", model, "--cpu=armv8-a", "-o", tmp_path / "model.so")
    for level in CPUS.values():
        assert_same_bits(call(level, tmp_path / "model.so", [x], expected), expected, cases)


def test_functions_have_the_bits_of_x86(tmp_path):
    """The contract allows 2 ulp, but both CPUs evaluate one polynomial with fused products."""
    skip_unless_cpu_has("avx2")
    names = [
        "exp",
        "exp2",
        "log",
        "log2",
        "tanh",
        "erf",
        "sin",
        "cos",
        "sqrt",
        "rsqrt",
        "floor",
        "ceil",
        "roundeven",
    ]
    lines = [cast("%w", "%x", "f16", "f32")]
    lines += [f"%{name} = math.{name} %w : tensor<{{n}}xf32>" for name in names]
    model = write_model(tmp_path, "f16", lines, [f"%{name}" for name in names])
    x = EVERY_16_BITS.view(np.float16)
    expected = qopt.compile(model, cpu="avx2")(x)
    qopt.compile(model, cpu="armv8-a").save(tmp_path / "model.so")
    assert_same_bits(call("neon", tmp_path / "model.so", [x], expected), expected, names)


X = np.arange(8 * 96, dtype=np.int8).reshape(8, 96)
W = (np.arange(96 * 70) * 7).astype(np.int8).reshape(96, 70)
PRODUCT = f"""
func.func @main(%x: tensor<8x96xi8>) -> tensor<8x70xf32> {{
  %w8 = arith.constant dense<"0x{W.tobytes().hex()}"> : tensor<96x70xi8>
  %a = "qopt.cast"(%x) : (tensor<8x96xi8>) -> tensor<8x96xf32>
  %w = "qopt.cast"(%w8) : (tensor<96x70xi8>) -> tensor<96x70xf32>
  %y = "qopt.matmul"(%a, %w) : (tensor<8x96xf32>, tensor<96x70xf32>) -> tensor<8x70xf32>
  return %y : tensor<8x70xf32>
}}
"""
Y = X.astype(np.float32) @ W.astype(np.float32)


@pytest.fixture
def product(tmp_path):
    (tmp_path / "product.mlir").write_text(PRODUCT)
    return tmp_path / "product.mlir"


@pytest.mark.parametrize(("cpu", "level"), CPUS.items())
def test_a_library_runs_on_the_cpu_that_it_names(product, cpu, level):
    library, report = product.with_suffix(".so"), product.with_suffix(".json")
    tool("compile", product, f"--cpu={cpu}", "-o", library, f"--report={report}")
    (kernel,) = json.loads(report.read_text())["kernels"]
    assert kernel["impl"] == f"i8.dot-{'i16' if level == 'neon' else 'i8'}.{level}.tile"
    np.testing.assert_array_equal(call(level, library, [X], [Y])[0], Y)


def test_an_object_links_with_its_weights(product):
    code, library = product.with_suffix(".o"), product.with_suffix(".so")
    tool("compile", product, "--cpu=neon", "--emit=object", "-o", code)
    run("ld.lld-22", "-shared", code, "-o", library)
    np.testing.assert_array_equal(call("neon-i8mm", library, [X], [Y])[0], Y)


def test_the_wrong_cpu_gets_a_message(product):
    library = product.with_suffix(".so")
    module = qopt.compile(product, cpu="neoverse-v2")
    assert "neon-i8mm" in str(module.report)
    module.save(library)
    assert "--cpu=neon-dotprod" in call("neon-dotprod", library, [X], [Y], status=1)
    assert "is for AArch64, and this CPU is x86-64" in tool("run", library, status=1)
    assert "neon, which this CPU lacks" in tool("run", product, "--cpu=neon", "--check", status=1)
    with pytest.raises(qopt.Error, match="neon-i8mm, which this CPU lacks"):
        module(X)
    capped = os.environ | {"QOPT_MAX_ISA": "neon"}
    assert "neon is not a level of x86-64" in tool("run", product, status=2, env=capped)

    tool("compile", product, "--cpu=x86-64", "-o", library)
    assert "is for x86-64, and this CPU is AArch64" in call("neon", library, [X], [Y], status=1)


def test_a_missing_cross_linker_is_named(product, tmp_path):
    (tmp_path / "ld").symlink_to(shutil.which("ld.lld-22"))
    arguments = product, "--cpu=neon", "-o", tmp_path / "product.so"
    printed = tool("compile", *arguments, status=1, env={"PATH": str(tmp_path)})
    assert "aarch64-linux-gnu-ld or ld.lld" in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ld", "product.mlir"]

"""qopt-import: compiled upstream IR gives what stock MLIR, or else NumPy, gives for it."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qopt
from arrays import assert_same, floats, integers
from mlir_runner import run_upstream, tensor_type

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
SPECIALS = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, np.inf, -np.inf, np.nan, 3e38]


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compiled(text, *inputs):
    Path("model.mlir").write_text(text)
    module = qopt.compile("model.mlir")
    outputs = module(*inputs)
    return module, outputs if isinstance(outputs, tuple) else (outputs,)


def check(text, *inputs, tolerance=0):
    """Returns the kinds of the kernels that ran."""
    module, outputs = compiled(text, *inputs)
    assert_same(outputs, run_upstream(Path("model.mlir"), inputs, outputs), tolerance)
    return [kernel["kind"] for kernel in module.report.to_dict()["kernels"]]


def check_ops(ops, result, *inputs):
    """Each op reads %x, %y and %z. `T` is their type, and `R` the result's."""
    types = ", ".join([result] * len(ops))
    arguments = ", ".join(f"%{name}: T" for name in "xyz"[: len(inputs)])
    body = "\n".join(f"%r{i} = {op}" for i, op in enumerate(ops))
    returned = ", ".join(f"%r{i}" for i in range(len(ops)))
    text = f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {returned} : {types}\n}}"
    check(text.replace("R", result).replace("T", tensor_type(inputs[0])), *inputs)


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_unsigned_and_rounding_integer_ops(dtype):
    x, y = integers(dtype, 200), integers(dtype, 200, seed=1) >> np.arange(200, dtype=np.uint8) % 7
    y = np.where((y == 0) | (y == -1), 3, y).astype(dtype)
    shifts = (np.arange(200) % np.iinfo(dtype).bits).astype(dtype)
    names = ["divui", "remui", "maxui", "minui", "ceildivsi", "floordivsi"]
    ops = [f"arith.{name} %x, %y : T" for name in names]
    check_ops([*ops, "arith.shrui %x, %z : T"], "T", x, y, shifts)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_integer_casts(dtype):
    x = integers(dtype, 100)
    check_ops(["arith.extui %x : T to R", "arith.extsi %x : T to R"], "tensor<100xi64>", x)
    check_ops(["arith.uitofp %x : T to R", "arith.sitofp %x : T to R"], "tensor<100xf32>", x)


def test_float_ops():
    x, y = (grid.ravel().astype(np.float32) for grid in np.meshgrid(SPECIALS, SPECIALS))
    check_ops(["math.round %x : T"], "T", x)
    y = np.where((x == 0) & (y == 0), 1, y)  # Either zero would be right.
    check_ops(["arith.maxnumf %x, %y : T", "arith.minnumf %x, %y : T"], "T", x, y)
    check_ops(["arith.fptoui %x : T to R"], "tensor<99xi32>", np.abs(floats(99)) % 4 * 1e9)


def test_fma_rounds_once():
    x, y = floats(500), floats(500, seed=1)
    z = np.where(np.arange(500) % 2, -x * y, floats(500, seed=2))
    # The exact sum is just below a tie, but rounds to the tie in f64.
    x[0], y[0], z[0] = 2**-12 * (1 + 2**-23), 2**-12 * (1 - 2**-23), 1 + 2**-23
    check_ops(["math.fma %x, %y, %z : T"], "T", x, y, z)


RMS_NORM = """
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func private @squares(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : tensor<?x?xf32>
  %empty = tensor.empty(%m) : tensor<?xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %sum = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x?xf32>) outs(%init : tensor<?xf32>) {
  ^bb0(%a: f32, %total: f32):
    %square = arith.mulf %a, %a : f32
    %next = arith.addf %square, %total : f32
    linalg.yield %next : f32
  } -> tensor<?xf32>
  return %sum : tensor<?xf32>
}
func.func @main(%x: tensor<?x?xf32>, %w: tensor<?xf32>) -> tensor<?x?xf32> {
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c1 : tensor<?x?xf32>
  %count = arith.index_cast %n : index to i64
  %sum = call @squares(%x) : (tensor<?x?xf32>) -> tensor<?xf32>
  %y = linalg.generic {indexing_maps = [#all, #row, affine_map<(i, j) -> (j)>, #all],
                       iterator_types = ["parallel", "parallel"]}
      ins(%x, %sum, %w : tensor<?x?xf32>, tensor<?xf32>, tensor<?xf32>)
      outs(%x : tensor<?x?xf32>) {
  ^bb0(%a: f32, %s: f32, %g: f32, %out: f32):
    %length = arith.sitofp %count : i64 to f32
    %mean = arith.divf %s, %length : f32
    %scale = math.rsqrt %mean : f32
    %unit = arith.mulf %a, %scale : f32
    %scaled = arith.mulf %unit, %g : f32
    linalg.yield %scaled : f32
  } -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
"""


def test_generics_with_independent_sizes():
    assert check(RMS_NORM, floats(5, 37), floats(37), tolerance=1e-6)[-1] == "fused"


def test_sizes_that_must_agree_are_checked():
    with pytest.raises(qopt.Error, match="arg1"):
        compiled(RMS_NORM, floats(5, 37), floats(36))


def named_op(op, *inputs, attributes=""):
    """The last input is the initial value."""
    types = [tensor_type(x) for x in inputs]
    names = [f"%x{i}" for i in range(len(inputs))]
    ins = f"ins({', '.join(names[:-1])} : {', '.join(types[:-1])})"
    result = attributes or f"-> {types[-1]}"
    return f"""func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))})
        -> {types[-1]} {{
      %y = linalg.{op} {ins} outs({names[-1]} : {types[-1]}) {result}
      return %y : {types[-1]}
    }}"""


def maps(*subscripts):
    each = ", ".join(f"affine_map<(m, n, k, b) -> ({', '.join(s)})>" for s in subscripts)
    return f"indexing_maps = [{each}]"


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("matmul", [(5, 33), (33, 7), (5, 7)]),
        ("batch_matmul", [(2, 5, 33), (2, 33, 7), (2, 5, 7)]),
        ("matvec", [(5, 33), (33,), (5,)]),
        ("vecmat", [(33,), (33, 7), (7,)]),
        ("batch_reduce_matmul", [(2, 5, 33), (2, 33, 7), (5, 7)]),
        (f"contract {maps('kbm', 'nkb', 'nmb')}", [(33, 2, 5), (7, 33, 2), (7, 5, 2)]),
    ],
)
def test_products_run_as_matmuls(op, shapes):
    inputs = [floats(*shape) for shape in shapes]
    assert "matmul" in check(named_op(op, *inputs), *inputs, tolerance=1e-5)


def test_integer_products_are_exact():
    inputs = [integers(np.int8, 5, 70), integers(np.int8, 70, 9), integers(np.int32, 5, 9)]
    assert "matmul" in check(named_op("matmul", *inputs), *inputs)
    with_zero_points = named_op("quantized_matmul", *inputs).replace(
        "%x1 : tensor<5x70xi8>, tensor<70x9xi8>)",
        "%x1, %p, %q : tensor<5x70xi8>, tensor<70x9xi8>, i32, i32)",
    )
    constants = "%p = arith.constant 7 : i32\n%q = arith.constant -20 : i32\n%y ="
    assert "matmul" in check(with_zero_points.replace("%y =", constants), *inputs)
    wide = [integers(np.int32, *x.shape) for x in inputs]
    assert "matmul" not in check(named_op("matmul", *wide), *wide)


@pytest.mark.parametrize(
    ("op", "attributes", "shapes"),
    [
        ("add", "", [(3, 5), (3, 5), (3, 5)]),
        ("elementwise kind=#linalg.elementwise_kind<abs>", "", [(3, 5), (3, 5)]),
        ("map {arith.subf}", " ", [(3, 5), (3, 5), (3, 5)]),
        ("transpose", "permutation = [2, 0, 1]", [(2, 3, 5), (5, 2, 3)]),
        ("broadcast", "dimensions = [0, 2]", [(3,), (2, 3, 5)]),
        ("reduce {arith.maximumf}", "dimensions = [0, 2]", [(2, 3, 5), (3,)]),
    ],
)
def test_named_ops(op, attributes, shapes):
    inputs = [floats(*shape, seed=i) for i, shape in enumerate(shapes)]
    check(named_op(op, *inputs, attributes=attributes), *inputs)


def test_tensor_ops():
    text = """
    func.func @main(%x: tensor<?x6xf32>, %y: tensor<?x6xf32>) -> (tensor<?xf32>, tensor<?x9xf32>) {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %one = arith.constant 1.0 : f32
      %both = tensor.concat dim(0) %x, %y : (tensor<?x6xf32>, tensor<?x6xf32>) -> tensor<?x6xf32>
      %padded = tensor.pad %both low[1, 2] high[0, 1] {
      ^bb0(%i: index, %j: index):
        tensor.yield %one : f32
      } : tensor<?x6xf32> to tensor<?x9xf32>
      %m = tensor.dim %x, %c0 : tensor<?x6xf32>
      %half = arith.divui %m, %c2 : index
      %pairs = tensor.expand_shape %x [[0, 1], [2]] output_shape [%half, 2, 6]
          : tensor<?x6xf32> into tensor<?x2x6xf32>
      %odd = tensor.extract_slice %pairs[0, 1, 1] [%half, 1, 3] [1, 1, 2]
          : tensor<?x2x6xf32> to tensor<?x3xf32>
      %flat = tensor.collapse_shape %odd [[0, 1]] : tensor<?x3xf32> into tensor<?xf32>
      return %flat, %padded : tensor<?xf32>, tensor<?x9xf32>
    }"""
    check(text, floats(4, 6), floats(3, 6))


def test_embedding_lookup():
    text = """
    func.func @main(%table: tensor<11x5xf32>, %ids: tensor<7xi64>) -> tensor<7x5xf32> {
      %empty = tensor.empty() : tensor<7x5xf32>
      %y = linalg.generic {
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}
          ins(%ids : tensor<7xi64>) outs(%empty : tensor<7x5xf32>) {
      ^bb0(%id: i64, %out: f32):
        %row = arith.index_cast %id : i64 to index
        %column = linalg.index 1 : index
        %x = tensor.extract %table[%row, %column] : tensor<11x5xf32>
        linalg.yield %x : f32
      } -> tensor<7x5xf32>
      return %y : tensor<7x5xf32>
    }"""
    check(text, floats(11, 5), np.array([3, 0, 10, 3, 7, 1, 9]))


# Stock MLIR's lowering of quant.qcast truncates, which the dialect allows; qopt rounds.
@pytest.mark.parametrize(
    ("parameters", "scales", "zero_points"),
    [
        ("f32, 0.01:100", [[0.01]], [[100]]),
        ("f32:0, {0.01:100, 0.02:3}", [[0.01], [0.02]], [[100], [3]]),
        (
            "f32:{0:1, 1:2}, {{0.01:100, 0.5:200}, {0.02:3, 0.03:9}}",
            [[0.01, 0.01, 0.5, 0.5], [0.02, 0.02, 0.03, 0.03]],
            [[100, 100, 200, 200], [3, 3, 9, 9]],
        ),
    ],
)
def test_quant_casts(parameters, scales, zero_points):
    text = f"""
    !codes = tensor<2x4x!quant.uniform<u8<2:210>:{parameters}>>
    func.func @main(%x: tensor<2x4xf32>, %q: !codes) -> (!codes, tensor<2x4xf32>) {{
      %codes = quant.qcast %x : tensor<2x4xf32> to !codes
      %y = quant.dcast %q : !codes to tensor<2x4xf32>
      return %codes, %y : !codes, tensor<2x4xf32>
    }}"""
    x, q = floats(2, 4) * 2, integers(np.uint8, 2, 4)
    scales, zero_points = np.float32(scales), np.float32(zero_points)
    codes = np.clip(np.rint(x / scales + zero_points), 2, 210).astype(np.uint8)
    assert_same(compiled(text, x, q)[1], [codes, (q - zero_points) * scales])


@pytest.mark.parametrize(
    ("storage", "expressed", "dtype", "x", "codes"),
    [
        ("i16", "f16, 1.0", np.float16, [40000, -40000, 2.5], [32767, -32768, 2]),
        ("u16", "f16, 0.5:4", np.float16, [60000, -9, 1], [65535, 0, 6]),
        ("i16", "bf16, 1.0", ml_dtypes.bfloat16, [1e9, -np.inf, 300], [32767, -32768, 300]),
        ("i32", "f32, 1.0", np.float32, [3e9, -3e9, 2**31], [2**31 - 1, -(2**31), 2**31 - 1]),
    ],
)
def test_qcast_saturates_where_the_float_cannot_hold_the_largest_code(
    storage, expressed, dtype, x, codes
):
    wide = f"tensor<3x{expressed.split(',')[0]}>"
    text = f"""
    !codes = tensor<3x!quant.uniform<{storage}:{expressed}>>
    func.func @main(%x: {wide}) -> !codes {{
      %codes = quant.qcast %x : {wide} to !codes
      return %codes : !codes
    }}"""
    assert compiled(text, np.array(x, dtype))[1][0].tolist() == codes


def test_scaling_casts_feed_a_block_scaled_matmul():
    text = """
    #all = affine_map<(i, j) -> (i, j)>
    !scales = tensor<8x2xf32>
    func.func @main(%x: tensor<8x64xf32>, %s: !scales, %w: tensor<64x8xf32>,
                    %c: tensor<8x8xf32>) -> tensor<8x8xf32> {
      %y = linalg.generic {indexing_maps = [#all, affine_map<(i, j) -> (i, j floordiv 32)>, #all],
                           iterator_types = ["parallel", "parallel"]}
          ins(%x, %s : tensor<8x64xf32>, !scales) outs(%x : tensor<8x64xf32>) {
      ^bb0(%a: f32, %scale: f32, %out: f32):
        %code = arith.scaling_truncf %a, %scale : f32, f32 to f8E4M3FN
        %back = arith.scaling_extf %code, %scale : f8E4M3FN, f32 to f32
        linalg.yield %back : f32
      } -> tensor<8x64xf32>
      %z = linalg.matmul ins(%y, %w : tensor<8x64xf32>, tensor<64x8xf32>)
          outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
      return %z : tensor<8x8xf32>
    }"""
    x, s, w, c = floats(8, 64), np.abs(floats(8, 2)) + 0.1, floats(64, 8), floats(8, 8)
    powers = np.exp2(np.floor(np.log2(s))).repeat(32, axis=1)
    y = (x / powers).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * powers
    assert_same(compiled(text, x, s, w, c)[1], [y @ w + c], 1e-5)

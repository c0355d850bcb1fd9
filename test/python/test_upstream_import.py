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


# ---- As torch-mlir writes them ----


def test_a_widened_integer_product_reaches_a_kernel():
    x, w, zero = integers(np.int8, 2, 5, 40), integers(np.int8, 40, 24), integers(np.int8, 24)
    text = f"""
    #all = affine_map<(b, m, k) -> (b, m, k)>
    func.func @main(%x: tensor<?x5x40xi8>, %zero: tensor<24xi8>) -> (tensor<?x5x24xi64>) {{
      %w = arith.constant dense<"0x{w.tobytes().hex()}"> : tensor<40x24xi8>
      %c0 = arith.constant 0 : index
      %c131 = arith.constant 131 : i32
      %none = arith.constant 0 : i64
      %batch = tensor.dim %x, %c0 : tensor<?x5x40xi8>
      %e0 = tensor.empty(%batch) : tensor<?x5x40xi32>
      %a = linalg.generic {{indexing_maps = [#all, #all],
                           iterator_types = ["parallel", "parallel", "parallel"]}}
          ins(%x : tensor<?x5x40xi8>) outs(%e0 : tensor<?x5x40xi32>) {{
      ^bb0(%in: i8, %out: i32):
        %wide = arith.extui %in : i8 to i32
        %centred = arith.subi %wide, %c131 : i32
        linalg.yield %centred : i32
      }} -> tensor<?x5x40xi32>
      %e1 = tensor.empty(%batch) : tensor<?x40x24xi32>
      %b = linalg.generic {{indexing_maps = [affine_map<(b, k, n) -> (k, n)>,
                                            affine_map<(b, k, n) -> (n)>, #all],
                           iterator_types = ["parallel", "parallel", "parallel"]}}
          ins(%w, %zero : tensor<40x24xi8>, tensor<24xi8>) outs(%e1 : tensor<?x40x24xi32>) {{
      ^bb0(%in: i8, %z: i8, %out: i32):
        %wide = arith.extsi %in : i8 to i32
        %wide_z = arith.extsi %z : i8 to i32
        %centred = arith.subi %wide, %wide_z : i32
        linalg.yield %centred : i32
      }} -> tensor<?x40x24xi32>
      %e2 = tensor.empty(%batch) : tensor<?x5x24xi64>
      %zeros = linalg.fill ins(%none : i64) outs(%e2 : tensor<?x5x24xi64>) -> tensor<?x5x24xi64>
      %y = linalg.batch_matmul ins(%a, %b : tensor<?x5x40xi32>, tensor<?x40x24xi32>)
          outs(%zeros : tensor<?x5x24xi64>) -> tensor<?x5x24xi64>
      return %y : tensor<?x5x24xi64>
    }}"""
    assert check(text, x, zero).count("matmul") == 1
    module, _ = compiled(text.replace("constant 131", "constant 7000000"), x, zero)
    assert "no matmul kernel multiplies i64" in str(module.report)


def test_heads_that_were_merged_with_the_batch_are_not_copied():
    text = """
    func.func @main(%x: tensor<2x5x3x8xi8>, %y: tensor<2x8x3x7xi8>) -> (tensor<6x5x7xi32>) {
      %e0 = tensor.empty() : tensor<2x3x5x8xi8>
      %e1 = tensor.empty() : tensor<2x3x8x7xi8>
      %xt = linalg.transpose ins(%x : tensor<2x5x3x8xi8>) outs(%e0 : tensor<2x3x5x8xi8>)
          permutation = [0, 2, 1, 3]
      %yt = linalg.transpose ins(%y : tensor<2x8x3x7xi8>) outs(%e1 : tensor<2x3x8x7xi8>)
          permutation = [0, 2, 1, 3]
      %a = tensor.collapse_shape %xt [[0, 1], [2], [3]] : tensor<2x3x5x8xi8> into tensor<6x5x8xi8>
      %b = tensor.collapse_shape %yt [[0, 1], [2], [3]] : tensor<2x3x8x7xi8> into tensor<6x8x7xi8>
      %zero = arith.constant ZERO : i32
      %none = arith.constant dense<0> : tensor<6x5x7xi32>
      %r = linalg.quantized_batch_matmul
          ins(%a, %b, %zero, %zero : tensor<6x5x8xi8>, tensor<6x8x7xi8>, i32, i32)
          outs(%none : tensor<6x5x7xi32>) -> tensor<6x5x7xi32>
      return %r : tensor<6x5x7xi32>
    }"""
    inputs = integers(np.int8, 2, 5, 3, 8), integers(np.int8, 2, 8, 3, 7)
    assert check(text.replace("ZERO", "0"), *inputs) == ["matmul"]
    assert "matmul" in check(text.replace("ZERO", "-3"), *inputs)


MAXIMUM = """
func.func @main(%x: tensor<3x7xf32>) -> (tensor<3xRESULT>) {
  %low = arith.constant dense<0xFF800000> : tensor<3xf32>
  %first = arith.constant dense<0> : tensor<3xi64>
  %r:2 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                                          affine_map<(i, j) -> (i)>],
                         iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<3x7xf32>) outs(%low, %first : tensor<3xf32>, tensor<3xi64>) {
  ^bb0(%in: f32, %peak: f32, %place: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %higher = arith.maximumf %in, %peak : f32
    %rises = arith.cmpf ogt, %in, %peak : f32
    %found = arith.select %rises, %here, %place : i64
    linalg.yield %higher, %found : f32, i64
  } -> (tensor<3xf32>, tensor<3xi64>)
  return %r#INDEX : tensor<3xRESULT>
}"""


def test_a_generic_with_a_result_that_is_not_used():
    check(MAXIMUM.replace("RESULT", "f32").replace("INDEX", "0"), floats(3, 7))
    with pytest.raises(qopt.Error, match=r"could not import linalg\.generic: its reduction is not"):
        compiled(MAXIMUM.replace("RESULT", "i64").replace("INDEX", "1"), floats(3, 7))


def test_assertions_are_checked_by_each_call():
    text = """
    func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %always = arith.cmpi sge, %n, %c0 : index
      cf.assert %always, "negative"
      %several = arith.cmpi sgt, %n, %c1 : index
      cf.assert %several, "needs two elements"
      %kept = arith.minsi %n, %c8 : index
      %front = tensor.extract_slice %x[0] [%kept] [1] : tensor<?xf32> to tensor<?xf32>
      %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%front : tensor<?xf32>) {
      ^bb0(%in: f32):
        %fine = arith.cmpf one, %in, %zero : f32
        cf.assert %fine, "zero"
        %negated = arith.negf %in : f32
        linalg.yield %negated : f32
      } -> tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    module, outputs = compiled(text, floats(5))
    assert_same(outputs, [-floats(5)])
    failures = {"needs two": floats(1), "compiled for sizes": floats(9), "not in": 0 * floats(3)}
    for message, x in failures.items():
        with pytest.raises(qopt.Error, match=message):
            module(x)


@pytest.mark.parametrize(
    ("op", "image", "filters", "result", "kind"),
    [
        ("conv_2d_nchw_fchw", (2, 3, 9, 8), (4, 3, 3, 2), (2, 4, 4, 3), "conv"),
        ("conv_2d_nhwc_hwcf_q", (2, 9, 8, 3), (3, 2, 3, 4), (2, 4, 3, 4), "matmul"),
        ("conv_2d_ngchw_gfchw", (1, 2, 3, 9, 8), (2, 4, 3, 3, 2), (1, 2, 4, 4, 3), "conv"),
        ("depthwise_conv_2d_nhwc_hwcm", (1, 9, 8, 3), (3, 2, 3, 2), (1, 4, 3, 3, 2), "fused"),
        ("conv_3d_ncdhw_fcdhw", (1, 2, 5, 9, 8), (3, 2, 1, 3, 2), (1, 3, 3, 3, 3), "conv"),
        ("pooling_nchw_max", (2, 3, 9, 8), (3, 2), (2, 3, 4, 3), "fused"),
        ("pooling_nhwc_sum", (2, 9, 8, 3), (3, 2), (2, 4, 3, 3), "fused"),
    ],
)
def test_convolutions_and_pools(op, image, filters, result, kind):
    is_quantized, rank = op.endswith("_q"), 3 if "3d" in op else 2
    inputs = [floats(*shape) for shape in (image, filters, result)]
    if is_quantized:
        inputs = [
            integers(np.int8, *image),
            integers(np.int8, *filters),
            integers(np.int16, *result).astype(np.int32),
        ]
    x, w, y = map(tensor_type, inputs)
    operands = f"%x, %w, %a, %b : {x}, {w}, i32, i32" if is_quantized else f"%x, %w : {x}, {w}"
    text = f"""
    func.func @main(%x: {x}, %w: {w}, %y: {y}) -> ({y}) {{
      %a = arith.constant 300 : i32
      %b = arith.constant -7 : i32
      %r = linalg.{op} {{strides = dense<2> : vector<{rank}xi64>,
                         dilations = dense<{[1, 1, 2][-rank:]}> : vector<{rank}xi64>}}
          ins({operands}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    assert kind in check(text, *inputs, tolerance=0 if is_quantized else 1e-5)


def test_a_strided_slice_is_inserted():
    text = """
    func.func @main(%x: tensor<2x3xf32>, %y: tensor<4x9xf32>) -> (tensor<4x9xf32>) {
      %r = tensor.insert_slice %x into %y[1, 2] [2, 3] [1, 3] : tensor<2x3xf32> into tensor<4x9xf32>
      return %r : tensor<4x9xf32>
    }"""
    check(text, floats(2, 3), floats(4, 9))


def test_bools_in_hex_with_a_byte_for_each():
    mask = floats(3, 7) > 0
    text = f"""
    func.func @main(%x: tensor<3x7xi1>) -> tensor<3x7xi1> {{
      %mask = arith.constant dense<"0x{mask.tobytes().hex()}"> : tensor<3x7xi1>
      %y = arith.xori %x, %mask : tensor<3x7xi1>
      return %y : tensor<3x7xi1>
    }}"""
    assert_same(compiled(text, np.ones_like(mask))[1], [~mask])

// Matrix products: of floats, of integers, and of weights in a few bits.
#include "dialect/constant.h"
#include "dialect/formulas.h"
#include "dialect/quantized.h"
#include "import/onnx/operators.h"

#include <float.h>

/// The operands of numpy.matmul as qopt.matmul takes them, and the shape of the result.
typedef struct factors {
  MlirValue lhs, rhs;
  qopt_shape shape;
} factors;

static MlirValue with_batch(onnx_node *n, MlirValue x, qopt_shape batch) {
  qopt_shape shape = qopt_shape_of(x);
  onnx_append_axis(n, &batch, shape.dims[shape.rank - 2]);
  onnx_append_axis(n, &batch, shape.dims[shape.rank - 1]);
  return qopt_broadcast_to(n->b, x, batch);
}

static factors line_up(onnx_node *n, MlirValue lhs, MlirValue rhs) {
  int lhs_rank = qopt_shape_of(lhs).rank, rhs_rank = qopt_shape_of(rhs).rank;
  if (lhs_rank == 0 || rhs_rank == 0)
    onnx_reject(n, "its operands need at least one axis");
  if (lhs_rank == 1)
    lhs = qopt_reshape(n->b, lhs, (qopt_shape){2, {1, qopt_count_of(lhs)}});
  if (rhs_rank == 1)
    rhs = qopt_reshape(n->b, rhs, (qopt_shape){2, {qopt_count_of(rhs), 1}});
  qopt_shape left = qopt_shape_of(lhs), right = qopt_shape_of(rhs);
  left.rank -= 2;
  right.rank -= 2;
  onnx_equate(n, left.dims[left.rank + 1], right.dims[right.rank]);
  factors f = {lhs, rhs, onnx_joint_shape(n, left, right)};
  if (right.rank > 0) {
    f.lhs = with_batch(n, lhs, f.shape);
    f.rhs = with_batch(n, rhs, f.shape);
  }
  if (lhs_rank > 1)
    onnx_append_axis(n, &f.shape, left.dims[left.rank]);
  if (rhs_rank > 1)
    onnx_append_axis(n, &f.shape, right.dims[right.rank + 1]);
  return f;
}

// ---- Floats ----

static MlirValue float_product(onnx_node *n, MlirValue lhs, MlirValue rhs) {
  qopt_format format = qopt_format_of(lhs);
  if (format != qopt_format_of(rhs) ||
      (format != QOPT_F32 && format != QOPT_BF16 && format != QOPT_F16))
    onnx_refuse(n, "only products of f32, bf16 or f16 are supported, not of %s and %s",
                qopt_format_name(format), qopt_format_name(qopt_format_of(rhs)));
  factors f = line_up(n, lhs, rhs);
  return qopt_reshape(n->b, qopt_matmul_op(n->b, f.lhs, f.rhs), f.shape);
}

static MlirValue matmul(onnx_node *n) {
  MlirValue lhs = onnx_input(n, 0);
  return onnx_narrow(n, float_product(n, lhs, onnx_input(n, 1)));
}

static MlirValue times(onnx_node *n, MlirValue x, double factor) {
  return factor == 1 ? x : qopt_binary_with(n->b, QOPT_OP_MULF, x, factor);
}

static MlirValue plus_input(onnx_node *n, MlirValue sum, int index, double factor) {
  if (!onnx_has_input(n, index) || factor == 0)
    return sum;
  MlirValue bias = times(n, qopt_cast(n->b, onnx_input(n, index), QOPT_F32), factor);
  return qopt_binary(n->b, QOPT_OP_ADDF, sum, onnx_broadcast(n, bias, qopt_shape_of(sum)));
}

static MlirValue matrix(onnx_node *n, int index, const char *is_transposed) {
  MlirValue x = onnx_input(n, index);
  if (qopt_shape_of(x).rank != 2)
    onnx_reject(n, "input %d must be a matrix", index);
  return onnx_int(n, is_transposed, 0) ? qopt_transpose_matrix(n->b, x) : x;
}

static MlirValue gemm(onnx_node *n) {
  MlirValue lhs = matrix(n, 0, "transA"), product = float_product(n, lhs, matrix(n, 1, "transB"));
  return onnx_narrow(
      n, plus_input(n, times(n, product, onnx_real(n, "alpha", 1)), 2, onnx_real(n, "beta", 1)));
}

// ---- Integers ----

/// A scale or zero point, shaped to broadcast over the product. Null if it is left out.
static MlirValue parameter(onnx_node *n, const factors *f, int index, bool is_for_rows) {
  MlirValue x = onnx_optional(n, index);
  if (!qopt_present(x) || qopt_count_of(x) == 1)
    return qopt_present(x) ? qopt_reshape(n->b, x, (qopt_shape){0}) : x;
  if (is_for_rows && qopt_shape_of(x).rank == 1)
    x = qopt_reshape(n->b, x, (qopt_shape){2, {qopt_count_of(x), 1}});
  qopt_shape line = qopt_shape_of(is_for_rows ? f->lhs : f->rhs);
  line.dims[line.rank - (is_for_rows ? 1 : 2)] = 1;
  return onnx_broadcast(n, x, line);
}

static MlirValue integer_product(onnx_node *n, const factors *f, int lhs_zero, int rhs_zero) {
  for (int side = 0; side < 2; side++) {
    qopt_format format = qopt_format_of(side ? f->rhs : f->lhs);
    if (format != QOPT_I8 && format != QOPT_U8)
      onnx_reject(n, "its operands must be 8-bit integers, not %s", qopt_format_name(format));
  }
  MlirValue zero = parameter(n, f, lhs_zero, true);
  return qopt_integer_matmul(n->b, f->lhs, zero, f->rhs, parameter(n, f, rhs_zero, false));
}

static MlirValue matmul_integer(onnx_node *n) {
  MlirValue lhs = onnx_input(n, 0);
  factors f = line_up(n, lhs, onnx_input(n, 1));
  return qopt_reshape(n->b, integer_product(n, &f, 2, 3), f.shape);
}

static MlirValue scale_input(onnx_node *n, const factors *f, int index) {
  onnx_wide_input(n, index);
  return parameter(n, f, index, index == 1);
}

/// The sums are scaled by one factor, computed in the scales' type. The result's zero point is
/// added after rounding, as QuantizeLinear and ONNX Runtime do it.
static MlirValue qlinear_matmul(onnx_node *n) {
  MlirValue lhs = onnx_input(n, 0);
  factors f = line_up(n, lhs, onnx_input(n, 3));
  MlirValue sums = qopt_format_is_float(qopt_format_of(lhs))
                       ? qopt_matmul_op(n->b, f.lhs, f.rhs)
                       : qopt_cast(n->b, integer_product(n, &f, 2, 5), QOPT_F32);
  MlirValue factor = scale_input(n, &f, 1);
  factor = onnx_binary(n, QOPT_OP_MULF, factor, scale_input(n, &f, 4));
  factor = onnx_binary(n, QOPT_OP_DIVF, factor, onnx_reshape(n, onnx_input(n, 6), (qopt_shape){0}));
  sums = onnx_binary(n, QOPT_OP_MULF, sums, qopt_cast(n->b, factor, QOPT_F32));

  MlirValue zero = onnx_reshape(n, onnx_input(n, 7), (qopt_shape){0});
  bool is_float = qopt_format_is_float(qopt_format_of(zero));
  qopt_quantized q = {QOPT_NO_VALUE, qopt_splat(n->b, QOPT_F32, (qopt_shape){0}, 1),
                      is_float ? QOPT_NO_VALUE : zero,
                      qopt_quantizer_for(qopt_format_of(zero), qopt_whole_tensor(f.shape.rank))};
  q.quantizer.saturate |= is_float;
  return qopt_quantize(n->b, qopt_reshape(n->b, sums, f.shape), q);
}

// ---- Weights in a few bits ----

/// The first `count` codes of each of the rows that the bytes of `packed` hold.
static MlirValue unpack(onnx_node *n, MlirValue packed, int64_t bits, qopt_dim rows,
                        qopt_dim count) {
  qopt_builder *b = n->b;
  qopt_dim bytes = qopt_dim_exact_div(qopt_count_of(packed), rows);
  if (qopt_format_of(packed) != QOPT_U8 || bytes >= QOPT_DIM_INVALID || bytes * 8 / bits < count)
    onnx_reject(n, "it needs %s rows of bytes with %s codes in each", qopt_print_dim(rows).text,
                qopt_print_dim(count).text);
  qopt_shape shape = {2, {rows, bytes * 8 / bits}};
  MlirOperation constant = qopt_produced_by(packed, QOPT_OP_CONSTANT);
  const void *data = qopt_present(constant) ? qopt_constant_data(b->context, constant) : NULL;
  MlirValue codes = qopt_reshape(b, packed, (qopt_shape){2, {rows, bytes}});
  if (bits == 4) {
    codes =
        data ? qopt_constant(b, QOPT_U4, shape, data, "codes") : qopt_bitcast(b, codes, QOPT_U4);
  } else if (bits == 2) {
    MlirValue places = qopt_cast(b, qopt_iota(b, shape, 1), QOPT_I32);
    MlirValue shifts =
        qopt_binary_with(b, QOPT_OP_MULI, qopt_binary_with(b, QOPT_OP_ANDI, places, 3), bits);
    codes = qopt_broadcast_blocks(b, qopt_cast(b, codes, QOPT_I32), shape,
                                  qopt_block_along(2, 1, 4, 1));
    codes = qopt_binary_with(b, QOPT_OP_ANDI, qopt_binary(b, QOPT_OP_SHRSI, codes, shifts), 3);
    codes = qopt_cast(b, codes, QOPT_U4);
  }
  return qopt_slice(b, codes, 1, 0, count, 1);
}

static MlirValue nbits_weights(onnx_node *n, qopt_shape shape, int64_t block_size) {
  qopt_builder *b = n->b;
  int64_t bits = onnx_int(n, "bits", 4);
  if ((bits != 2 && bits != 4 && bits != 8) || onnx_has_input(n, 4))
    onnx_refuse(n, "it must have 2, 4 or 8 bits, and no g_idx");
  qopt_block block = qopt_block_along(2, 1, block_size, 1);
  qopt_shape grid = qopt_blocks_in(shape, block);
  qopt_quantized q = {unpack(n, onnx_input(n, 1), bits, shape.dims[0], shape.dims[1])};
  q.quantizer = qopt_quantizer_for(qopt_format_of(q.codes), block);
  q.scale = onnx_reshape(n, onnx_narrow(n, onnx_input(n, 2)), grid);
  MlirValue zero = onnx_optional(n, 3);
  if (qopt_present(zero) && qopt_format_is_float(qopt_format_of(zero))) {
    zero = qopt_broadcast_blocks(b, onnx_reshape(n, onnx_narrow(n, zero), grid), shape, block);
    MlirValue steps = qopt_binary(b, QOPT_OP_SUBF, onnx_narrow(n, q.codes), zero);
    return qopt_binary(b, QOPT_OP_MULF, steps, qopt_broadcast_blocks(b, q.scale, shape, block));
  }
  q.zero_point = qopt_present(zero) ? unpack(n, zero, bits, grid.dims[0], grid.dims[1])
                                    : qopt_splat_int(b, q.quantizer.format, grid, 1 << (bits - 1));
  return qopt_dequantize(b, q, qopt_format_of(q.scale));
}

/// What accuracy_level 4 allows: each block of the activations becomes int8, scaled by its amax.
static MlirValue through_int8(qopt_builder *b, MlirValue x, int64_t block_size) {
  int rank = qopt_shape_of(x).rank;
  qopt_quantized q = {
      .quantizer = qopt_quantizer_for(QOPT_I8, qopt_block_along(rank, rank - 1, block_size, 1))};
  q.quantizer.rule = QOPT_RULE_AMAX;
  q.quantizer.divisor = INT8_MAX;
  q.quantizer.scale_min = FLT_MIN;
  q.quantizer.apply = QOPT_RECIPROCAL;
  MlirValue wide = qopt_cast(b, x, QOPT_F32);
  q.scale = qopt_scale(b, wide, QOPT_NO_VALUE, q.quantizer);
  q.codes = qopt_quantize(b, wide, q);
  return qopt_cast(b, qopt_dequantize(b, q, QOPT_F32), qopt_format_of(x));
}

static MlirValue matmul_nbits(onnx_node *n) {
  enum { INT8_ACCURACY = 4 };
  onnx_wide_input(n, 0);
  MlirValue x = onnx_input(n, 0);
  int64_t block_size = onnx_int(n, "block_size", 0);
  qopt_shape shape =
      onnx_shape(n, (onnx_list){2, (qopt_dim[]){onnx_int(n, "N", 0), onnx_int(n, "K", 0)}});
  if (block_size < 1 || block_size > QOPT_MAX_ELEMENTS || qopt_shape_count(shape) == 0 ||
      qopt_shape_of(x).rank == 0)
    onnx_reject(n, "it needs a positive K, N and block_size, and an input with an axis");
  MlirValue weights = qopt_transpose_matrix(n->b, nbits_weights(n, shape, block_size));
  if (onnx_int(n, "accuracy_level", 0) == INT8_ACCURACY)
    x = through_int8(n->b, x, block_size);
  return onnx_narrow(n, plus_input(n, float_product(n, x, weights), 5, 1));
}

const onnx_operator onnx_products[] = {
    {"Gemm", gemm},
    {"MatMul", matmul},
    {"MatMulInteger", matmul_integer},
    {"QLinearMatMul", qlinear_matmul},
    {"com.microsoft.MatMulNBits", matmul_nbits},
    {NULL},
};

// Matrix products of floats and of integers.
#include "dialect/formulas.h"
#include "dialect/quantized.h"
#include "import/onnx/operators.h"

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

MlirValue onnx_float_product(onnx_node *n, MlirValue lhs, MlirValue rhs) {
  qopt_format format = qopt_format_of(lhs);
  if (format != qopt_format_of(rhs) ||
      (format != QOPT_F32 && format != QOPT_BF16 && format != QOPT_F16))
    onnx_refuse(n, "only products of f32, bf16 or f16 are supported, not of %s and %s",
                qopt_format_name(format), qopt_format_name(qopt_format_of(rhs)));
  factors f = line_up(n, lhs, rhs);
  return qopt_reshape(n->b, qopt_matmul_op(n->b, f.lhs, f.rhs), f.shape);
}

/// No matmul kernel has these formats, so it is a sum of products, and the report says so.
static MlirValue wide_product(onnx_node *n, MlirValue lhs, MlirValue rhs) {
  qopt_builder *b = n->b;
  factors f = line_up(n, lhs, rhs);
  qopt_shape terms = qopt_shape_of(f.lhs), left = terms, right = qopt_shape_of(f.rhs);
  onnx_append_axis(n, &terms, qopt_last_dim(right));
  onnx_append_axis(n, &left, 1);
  onnx_append_axis(n, &right, qopt_last_dim(right));
  right.dims[right.rank - 2] = right.dims[right.rank - 3];
  right.dims[right.rank - 3] = 1;
  MlirValue products = qopt_binary_broadcast(
      b, qopt_format_of(lhs) == QOPT_F64 ? QOPT_OP_MULF : QOPT_OP_MULI,
      qopt_broadcast_to(b, qopt_reshape(b, f.lhs, left), terms), qopt_reshape(b, f.rhs, right));
  qopt_block line = qopt_block_along(terms.rank, terms.rank - 2, QOPT_WHOLE_AXIS, 1);
  return qopt_reshape(b, qopt_reduce(b, QOPT_SUM, products, line), f.shape);
}

/// The bytes that `x` was cast from, or null.
static MlirValue bytes_behind(MlirValue x) {
  MlirOperation cast = qopt_produced_by(x, QOPT_OP_CAST);
  qopt_format from = qopt_present(cast) ? qopt_format_of(qopt_operand(cast, 0)) : QOPT_FORMAT_NONE;
  return from == QOPT_I8 || from == QOPT_U8 ? qopt_operand(cast, 0) : QOPT_NO_VALUE;
}

static MlirValue matmul(onnx_node *n) {
  MlirValue lhs = onnx_input(n, 0), rhs = onnx_input(n, 1);
  qopt_format format = qopt_format_of(lhs);
  if (format != qopt_format_of(rhs) ||
      (format != QOPT_I32 && format != QOPT_I64 && format != QOPT_F64))
    return onnx_narrow(n, onnx_float_product(n, lhs, rhs));
  if (format != QOPT_I32 || !qopt_present(bytes_behind(lhs)) || !qopt_present(bytes_behind(rhs)))
    return wide_product(n, lhs, rhs);
  factors f = line_up(n, bytes_behind(lhs), bytes_behind(rhs));
  return qopt_reshape(n->b, qopt_matmul_op(n->b, f.lhs, f.rhs), f.shape);
}

static MlirValue times(onnx_node *n, MlirValue x, double factor) {
  return factor == 1 ? x : qopt_binary_with(n->b, QOPT_OP_MULF, x, factor);
}

MlirValue onnx_plus_input(onnx_node *n, MlirValue sum, int index, double factor) {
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

/// From opset 29 on, its first input may have any rank.
static MlirValue gemm(onnx_node *n) {
  MlirValue lhs = n->model->opset < 29 ? matrix(n, 0, "transA") : onnx_input(n, 0);
  if (n->model->opset >= 29 && qopt_shape_of(lhs).rank > 1 && onnx_int(n, "transA", 0))
    lhs = qopt_transpose_matrix(n->b, lhs);
  MlirValue product = onnx_float_product(n, lhs, matrix(n, 1, "transB"));
  product = times(n, product, onnx_real(n, "alpha", 1));
  product = onnx_plus_input(n, product, 2, onnx_real(n, "beta", 1));
  return onnx_narrow(n, onnx_fused_activation(n, product));
}

/// An operand of FusedMatMul, whose first axis may belong just before its last.
static MlirValue fused_operand(onnx_node *n, int index, const char *moves_first,
                               const char *is_transposed) {
  MlirValue x = onnx_input(n, index);
  qopt_permutation order = {qopt_shape_of(x).rank};
  if (order.rank < 2)
    return x;
  for (int axis = 0; axis < order.rank; axis++)
    order.from[axis] = axis == order.rank - 1 ? axis : (axis + 1) % (order.rank - 1);
  x = onnx_int(n, moves_first, 0) ? qopt_transpose(n->b, x, order) : x;
  return onnx_int(n, is_transposed, 0) ? qopt_transpose_matrix(n->b, x) : x;
}

static MlirValue fused_matmul(onnx_node *n) {
  MlirValue lhs = fused_operand(n, 0, "transBatchA", "transA");
  MlirValue product = onnx_float_product(n, lhs, fused_operand(n, 1, "transBatchB", "transB"));
  return onnx_narrow(n, times(n, product, onnx_real(n, "alpha", 1)));
}

// ---- Integers ----

/// A scale or zero point, shaped to broadcast over the product. Null if it is left out.
static MlirValue parameter(onnx_node *n, const factors *f, MlirValue x, bool is_for_rows) {
  if (!qopt_present(x) || qopt_count_of(x) == 1)
    return qopt_present(x) ? qopt_reshape(n->b, x, (qopt_shape){0}) : x;
  if (is_for_rows && qopt_shape_of(x).rank == 1)
    x = qopt_reshape(n->b, x, (qopt_shape){2, {qopt_count_of(x), 1}});
  qopt_shape line = qopt_shape_of(is_for_rows ? f->lhs : f->rhs);
  line.dims[line.rank - (is_for_rows ? 1 : 2)] = 1;
  return onnx_broadcast(n, x, line);
}

static MlirValue integer_product(onnx_node *n, const factors *f, MlirValue lhs_zero,
                                 MlirValue rhs_zero) {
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
  MlirValue sums = integer_product(n, &f, onnx_optional(n, 2), onnx_optional(n, 3));
  return qopt_reshape(n->b, sums, f.shape);
}

static MlirValue joint_scale(onnx_node *n, const factors *f, MlirValue lhs, MlirValue rhs) {
  lhs = parameter(n, f, qopt_cast(n->b, lhs, QOPT_F32), true);
  return onnx_binary(n, QOPT_OP_MULF, lhs, parameter(n, f, qopt_cast(n->b, rhs, QOPT_F32), false));
}

MlirValue onnx_scaled_product(onnx_node *n, qopt_quantized lhs, qopt_quantized rhs) {
  factors f = line_up(n, lhs.codes, rhs.codes);
  MlirValue sums =
      qopt_cast(n->b, integer_product(n, &f, lhs.zero_point, rhs.zero_point), QOPT_F32);
  sums = onnx_binary(n, QOPT_OP_MULF, sums, joint_scale(n, &f, lhs.scale, rhs.scale));
  return qopt_reshape(n->b, sums, f.shape);
}

qopt_quantized onnx_quantized_input(onnx_node *n, int codes, int scale, int zero_point) {
  return (qopt_quantized){onnx_input(n, codes), onnx_input(n, scale), onnx_optional(n, zero_point)};
}

static MlirValue dynamic_quantize_matmul(onnx_node *n) {
  qopt_quantized lhs = onnx_quantize_by_range(n, onnx_wide_input(n, 0));
  MlirValue product = onnx_scaled_product(n, lhs, onnx_quantized_input(n, 1, 2, 3));
  return onnx_narrow(n, onnx_plus_input(n, product, 4, 1));
}

static MlirValue matmul_integer_to_float(onnx_node *n) {
  qopt_quantized lhs = onnx_quantized_input(n, 0, 2, 4);
  MlirValue product = onnx_scaled_product(n, lhs, onnx_quantized_input(n, 1, 3, 5));
  return qopt_cast(n->b, onnx_plus_input(n, product, 6, 1), qopt_format_of(lhs.scale));
}

/// Rounds sums that have been scaled to codes, and adds the zero point that is input `index`.
static MlirValue to_codes(onnx_node *n, MlirValue sums, int index) {
  MlirValue zero = onnx_reshape(n, onnx_input(n, index), (qopt_shape){0});
  bool is_float = qopt_format_is_float(qopt_format_of(zero));
  qopt_block whole = qopt_whole_tensor(qopt_shape_of(sums).rank);
  qopt_quantized q = {QOPT_NO_VALUE, qopt_splat(n->b, QOPT_F32, (qopt_shape){0}, 1),
                      is_float ? QOPT_NO_VALUE : zero,
                      qopt_quantizer_for(qopt_format_of(zero), whole)};
  q.quantizer.saturate |= is_float;
  return qopt_quantize(n->b, sums, q);
}

/// The bias is added to the integer sums. Without a scale for it, the result is a float.
static MlirValue qgemm(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue lhs = matrix(n, 0, "transA");
  factors f = line_up(n, lhs, matrix(n, 3, "transB"));
  MlirValue sums = integer_product(n, &f, onnx_optional(n, 2), onnx_optional(n, 5));
  if (onnx_has_input(n, 6))
    sums = onnx_binary(n, QOPT_OP_ADDI, sums, onnx_broadcast(n, onnx_input(n, 6), f.shape));
  MlirValue scale = times(n, onnx_wide_input(n, 1), onnx_real(n, "alpha", 1));
  scale = joint_scale(n, &f, scale, onnx_input(n, 4));
  if (onnx_has_input(n, 7))
    scale = onnx_binary(n, QOPT_OP_DIVF, scale, onnx_reshape(n, onnx_input(n, 7), (qopt_shape){0}));
  sums = onnx_binary(n, QOPT_OP_MULF, qopt_cast(b, sums, QOPT_F32), scale);
  return onnx_has_input(n, 7) ? to_codes(n, sums, 8) : sums;
}

static MlirValue scale_input(onnx_node *n, const factors *f, int index) {
  onnx_wide_input(n, index);
  return parameter(n, f, onnx_input(n, index), index == 1);
}

/// The sums are scaled by one factor, computed in the scales' type. The result's zero point is
/// added after rounding, as QuantizeLinear and ONNX Runtime do it.
static MlirValue qlinear_matmul(onnx_node *n) {
  MlirValue lhs = onnx_input(n, 0);
  factors f = line_up(n, lhs, onnx_input(n, 3));
  MlirValue sums =
      qopt_format_is_float(qopt_format_of(lhs))
          ? qopt_matmul_op(n->b, f.lhs, f.rhs)
          : qopt_cast(n->b, integer_product(n, &f, onnx_optional(n, 2), onnx_optional(n, 5)),
                      QOPT_F32);
  MlirValue factor = scale_input(n, &f, 1);
  factor = onnx_binary(n, QOPT_OP_MULF, factor, scale_input(n, &f, 4));
  factor = onnx_binary(n, QOPT_OP_DIVF, factor, onnx_reshape(n, onnx_input(n, 6), (qopt_shape){0}));
  sums = onnx_binary(n, QOPT_OP_MULF, sums, qopt_cast(n->b, factor, QOPT_F32));
  return to_codes(n, qopt_reshape(n->b, sums, f.shape), 7);
}

const onnx_operator onnx_products[] = {
    {"Gemm", gemm},
    {"MatMul", matmul},
    {"MatMulInteger", matmul_integer},
    {"QLinearMatMul", qlinear_matmul},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.FusedGemm", gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", qgemm},
    {NULL},
};

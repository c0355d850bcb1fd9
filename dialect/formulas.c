#include "dialect/formulas.h"

#include "dialect/constant.h"

MlirValue qopt_binary_broadcast(qopt_builder *b, qopt_op_kind kind, MlirValue x, MlirValue y) {
  return qopt_binary(b, kind, x, qopt_broadcast_to(b, y, qopt_shape_of(x)));
}

MlirValue qopt_softmax(qopt_builder *b, MlirValue x, qopt_block block) {
  MlirValue shifted = qopt_binary_broadcast(b, QOPT_OP_SUBF, x, qopt_reduce(b, QOPT_MAX, x, block));
  MlirValue weights = qopt_unary(b, QOPT_OP_EXP, shifted);
  return qopt_binary_broadcast(b, QOPT_OP_DIVF, weights, qopt_reduce(b, QOPT_SUM, weights, block));
}

MlirValue qopt_take(qopt_builder *b, MlirValue x, int axis, MlirValue indices) {
  qopt_shape shape = qopt_shape_of(x);
  shape.dims[axis] = qopt_count_of(indices);
  qopt_block slice = qopt_block_along(shape.rank, axis, 1, QOPT_WHOLE_AXIS);
  return qopt_gather(b, x, qopt_broadcast_blocks(b, indices, shape, slice), axis);
}

MlirValue qopt_taken_indices(MlirOperation gather) {
  MlirValue indices = qopt_operand(gather, 1);
  if (qopt_present(qopt_produced_by(indices, QOPT_OP_BROADCAST)))
    indices = qopt_operand(qopt_producer(indices), 0);
  qopt_shape shape = qopt_shape_of(indices);
  int axis = qopt_axis_of(gather);
  bool is_vector = shape.dims[axis] == qopt_shape_of(qopt_result(gather)).dims[axis] &&
                   qopt_shape_span(shape, 0, axis) == 1 &&
                   qopt_shape_span(shape, axis + 1, shape.rank) == 1;
  return is_vector ? qopt_skip_reshapes(indices) : QOPT_NO_VALUE;
}

MlirValue qopt_pad(qopt_builder *b, MlirValue x, int axis, qopt_dim before, qopt_dim after,
                   MlirValue value) {
  qopt_shape front = qopt_shape_of(x), back = front;
  front.dims[axis] = before;
  back.dims[axis] = after;
  MlirValue parts[3];
  int count = 0;
  if (before != 0)
    parts[count++] = qopt_broadcast_to(b, value, front);
  parts[count++] = x;
  if (after != 0)
    parts[count++] = qopt_broadcast_to(b, value, back);
  return qopt_concat(b, parts, count, axis);
}

static bool is_zero(MlirValue zero_point) {
  return !qopt_present(zero_point) || qopt_is_splat_of(zero_point, 0);
}

/// The sums of `codes` along the axis that is `from_end` places from its end.
static MlirValue sums(qopt_builder *b, MlirValue codes, int from_end) {
  int rank = qopt_shape_of(codes).rank;
  return qopt_reduce(b, QOPT_SUM, qopt_cast(b, codes, QOPT_I32),
                     qopt_block_along(rank, rank - from_end, QOPT_WHOLE_AXIS, 1));
}

static MlirValue product_as(qopt_builder *b, MlirValue like, MlirValue x, MlirValue y) {
  x = qopt_broadcast_to(b, qopt_cast(b, x, QOPT_I32), qopt_shape_of(like));
  return qopt_binary_broadcast(b, QOPT_OP_MULI, x, qopt_cast(b, y, QOPT_I32));
}

MlirValue qopt_integer_matmul(qopt_builder *b, MlirValue lhs, MlirValue lhs_zero, MlirValue rhs,
                              MlirValue rhs_zero) {
  MlirValue y = qopt_matmul_op(b, lhs, rhs);
  if (!is_zero(lhs_zero))
    y = qopt_binary(b, QOPT_OP_SUBI, y, product_as(b, y, lhs_zero, sums(b, rhs, 2)));
  if (!is_zero(rhs_zero))
    y = qopt_binary(b, QOPT_OP_SUBI, y, product_as(b, y, rhs_zero, sums(b, lhs, 1)));
  if (is_zero(lhs_zero) || is_zero(rhs_zero))
    return y;
  MlirValue k = qopt_splat_dim(b, QOPT_I32, (qopt_shape){0}, qopt_last_dim(qopt_shape_of(lhs)));
  return qopt_binary(b, QOPT_OP_ADDI, y, product_as(b, y, product_as(b, y, lhs_zero, rhs_zero), k));
}

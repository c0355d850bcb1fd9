// Checks on values, elementwise ops, views and reductions.
#include "dialect/verify_ops.h"

#include <math.h>

bool qopt_expect_shape(MlirOperation op, const char *what, MlirValue value, qopt_shape expected) {
  qopt_shape found = qopt_shape_of(value);
  return qopt_shape_equal(found, expected) ||
         qopt_op_error(op, "%s has shape %s, expected %s", what, qopt_print_shape(found).text,
                       qopt_print_shape(expected).text);
}

bool qopt_expect_block(MlirOperation op, qopt_block block, qopt_shape shape) {
  if (block.rank != shape.rank)
    return qopt_op_error(op, "needs a block with one size for each of the %d axes of %s",
                         shape.rank, qopt_print_shape(shape).text);
  for (int axis = 0; axis < block.rank; axis++)
    if (block.size[axis] < 0 || block.size[axis] > QOPT_MAX_ELEMENTS)
      return qopt_op_error(op, "has a block size out of range on axis %d", axis);
  return true;
}

bool qopt_expect_axis(MlirOperation op, qopt_shape shape) {
  int axis = qopt_axis_of(op);
  return (axis >= 0 && axis < shape.rank) ||
         qopt_op_error(op, "has an axis outside the shape %s", qopt_print_shape(shape).text);
}

static bool verify_splat(MlirOperation op, qopt_format format) {
  MlirAttribute value = qopt_attr(op, "value");
  if (qopt_is_number_attr(value))
    return true;
  qopt_dim size = qopt_as_dim(value);
  if (qopt_dim_is_static(size))
    return qopt_op_error(op, "needs a value that is a number or a dynamic size");
  return format == QOPT_I64 || qopt_op_error(op, "of a dynamic size must give i64");
}

static bool verify_bitcast(MlirOperation op, MlirValue source, MlirValue result) {
  qopt_format from = qopt_format_of(source), to = qopt_format_of(result);
  qopt_shape shape = qopt_shape_of(source);
  if (from == QOPT_BOOL || to == QOPT_BOOL)
    return qopt_op_error(op, "cannot reinterpret booleans");
  int64_t from_size = (int64_t)qopt_format_bytes(from, 2), to_size = qopt_format_bytes(to, 2);
  if (from_size != to_size) {
    qopt_dim length = qopt_dim_exact_div(qopt_dim_mul(qopt_last_dim(shape), from_size), to_size);
    if (shape.rank == 0 || length == QOPT_DIM_INVALID)
      return qopt_op_error(op, "needs a last axis that makes a whole number of %s",
                           qopt_format_name(to));
    shape.dims[shape.rank - 1] = length;
  }
  return qopt_expect_shape(op, "result", result, shape);
}

static bool verify_clamp(MlirOperation op, qopt_format format) {
  if (!qopt_format_is_arithmetic(format) || format == QOPT_BOOL)
    return qopt_op_error(op, "cannot compute in %s; cast first", qopt_format_name(format));
  for (const char *const *name = (const char *[]){"min", "max", NULL}; *name; name++) {
    double bound = qopt_real_of(op, *name, qopt_has_attr(op, *name) ? NAN : 0);
    if (!qopt_is_number_attr(qopt_attr(op, *name)) && qopt_has_attr(op, *name))
      return qopt_op_error(op, "needs a number as '%s'", *name);
    if (qopt_format_decode(format, qopt_format_encode(format, bound, false)) != bound)
      return qopt_op_error(op, "has a '%s' that %s cannot hold", *name, qopt_format_name(format));
  }
  return true;
}

/// An op of arith or math. MLIR has checked all but the names of the sizes.
static bool verify_arithmetic(MlirOperation op, qopt_shape shape) {
  for (int i = 0; i < qopt_num_operands(op); i++)
    if (!qopt_expect_shape(op, "operand", qopt_operand(op, i), shape))
      return false;
  qopt_format format = qopt_format_of(qopt_operand(op, 0));
  return qopt_format_is_arithmetic(format) ||
         qopt_op_error(op, "cannot compute in %s; cast first", qopt_format_name(format));
}

static bool verify_transpose(MlirOperation op, qopt_shape from) {
  qopt_permutation permutation = qopt_permutation_of(op);
  qopt_shape to = from;
  unsigned seen = 0;
  for (int axis = 0; permutation.rank == from.rank && axis < from.rank; axis++) {
    if (permutation.from[axis] >= 0 && permutation.from[axis] < from.rank) {
      seen |= 1U << permutation.from[axis];
      to.dims[axis] = from.dims[permutation.from[axis]];
    }
  }
  if (permutation.rank != from.rank || seen != (1U << from.rank) - 1)
    return qopt_op_error(op, "needs a permutation of %d axes", from.rank);
  return qopt_expect_shape(op, "result", qopt_result(op), to);
}

/// `value` must have `shape` on every axis but `axis`.
static bool expect_other_axes(MlirOperation op, const char *what, MlirValue value, qopt_shape shape,
                              int axis) {
  qopt_shape found = qopt_shape_of(value);
  if (found.rank == shape.rank)
    shape.dims[axis] = found.dims[axis];
  return qopt_expect_shape(op, what, value, shape);
}

static bool verify_slice(MlirOperation op, qopt_shape from, qopt_shape to) {
  int axis = qopt_axis_of(op);
  if (!qopt_expect_axis(op, from) || !expect_other_axes(op, "result", qopt_result(op), from, axis))
    return false;
  qopt_dim start = qopt_as_dim(qopt_attr(op, "start"));
  int64_t step = qopt_int_of(op, "step", qopt_has_attr(op, "step") ? 0 : 1);
  if (start < 0 || start == QOPT_DIM_INVALID || step < 1 || step > QOPT_MAX_ELEMENTS)
    return qopt_op_error(op, "needs a start of 0 or more and a step of 1 or more");
  // Bounds that depend on dynamic sizes are checked at run time.
  qopt_dim last = qopt_dim_add(start, qopt_dim_mul(qopt_dim_sub(to.dims[axis], 1), step));
  qopt_dim room = qopt_dim_sub(from.dims[axis], last);
  return to.dims[axis] == 0 || (room > 0 && room != QOPT_DIM_INVALID) ||
         qopt_op_error(op, "reads element %s of an axis of length %s", qopt_print_dim(last).text,
                       qopt_print_dim(from.dims[axis]).text);
}

static bool verify_concat(MlirOperation op, qopt_shape shape) {
  int axis = qopt_axis_of(op);
  if (!qopt_expect_axis(op, shape))
    return false;
  shape.dims[axis] = 0;
  for (int i = 0; i < qopt_num_operands(op); i++) {
    if (!expect_other_axes(op, "operand", qopt_operand(op, i), shape, axis))
      return false;
    shape.dims[axis] =
        qopt_dim_add(shape.dims[axis], qopt_shape_of(qopt_operand(op, i)).dims[axis]);
  }
  return qopt_expect_shape(op, "result", qopt_result(op), shape);
}

static bool verify_strided(MlirOperation op, qopt_shape shape) {
  MlirAttribute strides = qopt_attr(op, "strides");
  bool valid = mlirArrayAttrGetNumElements(strides) == shape.rank;
  for (int axis = 0; valid && axis < shape.rank; axis++)
    valid = qopt_as_dim(mlirArrayAttrGetElement(strides, axis)) != QOPT_DIM_INVALID;
  if (!valid)
    return qopt_op_error(op, "needs one stride for each axis");
  return mlirValueIsABlockArgument(qopt_operand(op, 0)) ||
         qopt_op_error(op, "applies only to an argument");
}

static bool verify_gather(MlirOperation op, qopt_shape from) {
  MlirValue indices = qopt_operand(op, 1);
  if (qopt_format_of(indices) != QOPT_I32 && qopt_format_of(indices) != QOPT_I64)
    return qopt_op_error(op, "needs i32 or i64 indices");
  return qopt_expect_axis(op, from) &&
         expect_other_axes(op, "indices", indices, from, qopt_axis_of(op)) &&
         qopt_expect_shape(op, "result", qopt_result(op), qopt_shape_of(indices));
}

static bool verify_reduce(MlirOperation op, qopt_format format, qopt_shape from) {
  qopt_reduce_kind kind = qopt_reduce_kind_of(op);
  if (kind == QOPT_REDUCE_UNKNOWN)
    return qopt_op_error(op, "needs a kind of sum, max, min or absmax");
  bool is_float = qopt_format_is_float(format);
  if (!qopt_format_is_arithmetic(format) || (kind == QOPT_ABSMAX && !is_float) ||
      (kind == QOPT_SUM && qopt_format_bits(format) < 32))
    return qopt_op_error(op, "cannot take the %s of %s; cast first", qopt_reduce_kind_name(kind),
                         qopt_format_name(format));
  qopt_block block = qopt_block_of(op);
  return qopt_expect_block(op, block, from) &&
         qopt_expect_shape(op, "result", qopt_result(op), qopt_blocks_in(from, block));
}

bool qopt_verify_math_op(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  MlirValue result = qopt_result(op), source = qopt_operand(op, 0);
  qopt_format format = qopt_format_of(result);
  qopt_shape to = qopt_shape_of(result), from = qopt_present(source) ? qopt_shape_of(source) : to;
  qopt_op_class op_class = qopt_op_describe(kind)->op_class;
  if ((op_class == QOPT_CLASS_VIEW || op_class == QOPT_CLASS_REDUCTION) &&
      qopt_format_of(source) != format)
    return qopt_op_error(op, "cannot change the format");

  switch (kind) {
  case QOPT_OP_CONSTANT:
    return true;
  case QOPT_OP_SPLAT:
    return verify_splat(op, format);
  case QOPT_OP_IOTA:
    return format == QOPT_I64 ? qopt_expect_axis(op, to) : qopt_op_error(op, "must give i64");
  case QOPT_OP_CAST:
    return qopt_expect_shape(op, "result", result, from);
  case QOPT_OP_BITCAST:
    return verify_bitcast(op, source, result);
  case QOPT_OP_CLAMP:
    return verify_clamp(op, format);
  case QOPT_OP_RESHAPE:
    return qopt_shape_count(from) == qopt_shape_count(to) ||
           qopt_op_error(op, "cannot turn %s into %s", qopt_print_shape(from).text,
                         qopt_print_shape(to).text);
  case QOPT_OP_BROADCAST:
    return qopt_expect_block(op, qopt_block_of(op), to) &&
           qopt_expect_shape(op, "source", source, qopt_blocks_in(to, qopt_block_of(op)));
  case QOPT_OP_TRANSPOSE:
    return verify_transpose(op, from);
  case QOPT_OP_SLICE:
    return verify_slice(op, from, to);
  case QOPT_OP_STRIDED:
    return verify_strided(op, to);
  case QOPT_OP_CONCAT:
    return verify_concat(op, to);
  case QOPT_OP_GATHER:
    return verify_gather(op, from);
  case QOPT_OP_REDUCE:
    return verify_reduce(op, format, from);
  default:
    return verify_arithmetic(op, to);
  }
}

// Checks on the ops that carry a quantizer, and on products.
#include "dialect/library.h"
#include "dialect/verify_ops.h"
#include "dialect/window.h"

#include <math.h>

static bool is_arithmetic_float(qopt_format format) {
  return qopt_format_is_float(format) && qopt_format_is_arithmetic(format);
}

static bool expect_computes_in(MlirOperation op, qopt_format format) {
  return is_arithmetic_float(format) ||
         qopt_op_error(op, "computes in f16, bf16, f32 or f64, not %s", qopt_format_name(format));
}

static bool read_quantizer(MlirOperation op, qopt_role role, qopt_shape shape,
                           qopt_quantizer *quantizer) {
  const char *name = qopt_quantizer_attr_name(op, role);
  qopt_label problem;
  if (!qopt_quantizer_from_attr(qopt_attr(op, name), quantizer, &problem))
    return qopt_op_error(op, "attribute '%s' %s", name, problem.text);
  if (!qopt_format_is_float(quantizer->scale_format))
    return qopt_op_error(op, "needs scales in a float format");
  qopt_quantizer plain = qopt_quantizer_of_one_copy(*quantizer);
  for (const qopt_quantizer_field *field = qopt_quantizer_fields(); field->name; field++)
    if (!qopt_quantizer_field_equal(field, quantizer, &plain))
      return qopt_op_error(op, "cannot have the field '%s', which only a recipe's quantizers take",
                           field->name);
  double min, max;
  qopt_quantizer_code_range(quantizer, &min, &max);
  bool narrows = isfinite(quantizer->code_min) || isfinite(quantizer->code_max);
  if (narrows && (qopt_format_is_float(quantizer->format) || min > max || min != floor(min) ||
                  max != floor(max)))
    return qopt_op_error(op, "has a code range that is not a range of whole %s codes",
                         qopt_format_name(quantizer->format));
  return qopt_expect_block(op, quantizer->block, shape);
}

static bool expect_format(MlirOperation op, const char *what, MlirValue value, qopt_format format) {
  return qopt_format_of(value) == format ||
         qopt_op_error(op, "has %s in %s, but its quantizer says %s", what,
                       qopt_format_name(qopt_format_of(value)), qopt_format_name(format));
}

/// `computes_in` is the format that the scale must fit, or none.
static bool verify_codes(MlirOperation op, qopt_role role, qopt_format computes_in) {
  qopt_quantized q = qopt_quantized_of(op, role);
  if (!qopt_present(q.scale))
    return !qopt_present(q.zero_point) || qopt_op_error(op, "has a zero point without a scale");
  qopt_shape shape = qopt_shape_of(q.codes);
  if (!read_quantizer(op, role, shape, &q.quantizer))
    return false;
  qopt_shape grid = qopt_blocks_in(shape, q.quantizer.block);
  if (!expect_format(op, "codes", q.codes, q.quantizer.format) ||
      !expect_format(op, "scales", q.scale, q.quantizer.scale_format) ||
      !qopt_expect_shape(op, "scale", q.scale, grid))
    return false;
  if (q.quantizer.format == QOPT_BOOL)
    return qopt_op_error(op, "cannot have boolean codes");
  if (computes_in && !qopt_format_contains(computes_in, q.quantizer.scale_format))
    return qopt_op_error(op, "computes in %s, which cannot hold %s scales",
                         qopt_format_name(computes_in), qopt_format_name(q.quantizer.scale_format));
  if (qopt_present(q.zero_point) != (q.quantizer.zero_point != QOPT_NO_ZERO_POINT))
    return qopt_op_error(op, "needs a zero point exactly if its quantizer has one");
  if (!qopt_present(q.zero_point))
    return true;
  if (qopt_format_is_float(q.quantizer.format) ||
      qopt_format_is_float(qopt_format_of(q.zero_point)))
    return qopt_op_error(op, "can have a zero point only if it and the codes are integers");
  return qopt_expect_shape(op, "zero point", q.zero_point, grid);
}

static bool verify_scale(MlirOperation op) {
  MlirValue source = qopt_operand(op, 0), tensor_scale = qopt_operand(op, 1);
  qopt_format format = qopt_format_of(source);
  qopt_quantizer quantizer;
  if (!expect_computes_in(op, format) ||
      !read_quantizer(op, QOPT_ROLE_FIRST, qopt_shape_of(source), &quantizer))
    return false;
  if (quantizer.rule == QOPT_RULE_GIVEN)
    return qopt_op_error(op, "needs a quantizer with a rule");
  bool is_linear = quantizer.rule == QOPT_RULE_AMAX || quantizer.rule == QOPT_RULE_RANGE;
  if (qopt_rule_encodes(quantizer.rule) && format == QOPT_F64)
    return qopt_op_error(op, "has a rule that computes in f32, which cannot hold its source");
  if (!is_linear && !qopt_rule_encodes(quantizer.rule) && format != QOPT_F32)
    return qopt_op_error(op, "has a power-of-two rule, which needs an f32 source");
  bool has_two_levels = quantizer.rule == QOPT_RULE_TWO_LEVEL;
  if (has_two_levels && (!qopt_present(tensor_scale) || qopt_format_of(tensor_scale) != QOPT_F32 ||
                         qopt_shape_of(tensor_scale).rank))
    return qopt_op_error(op, "has the two_level rule, which needs a tensor scale as an f32 scalar");
  if (!has_two_levels && qopt_present(tensor_scale) &&
      (!is_linear || qopt_format_of(tensor_scale) != format || qopt_shape_of(tensor_scale).rank))
    return qopt_op_error(op, "takes a tensor scale only under the amax and range rules, as a "
                             "scalar in the source's format");
  return expect_format(op, "scales", qopt_result(op), quantizer.scale_format) &&
         qopt_expect_shape(op, "result", qopt_result(op),
                           qopt_blocks_in(qopt_shape_of(source), quantizer.block));
}

bool qopt_expect_product(MlirOperation op, MlirValue lhs, MlirValue rhs, int k_from_end) {
  qopt_shape left = qopt_shape_of(lhs), right = qopt_shape_of(rhs);
  if (left.rank < 1 || (right.rank != 2 && (right.rank != left.rank || right.rank < 2)))
    return qopt_op_error(op, "cannot multiply %s by %s", qopt_print_shape(left).text,
                         qopt_print_shape(right).text);
  qopt_shape expected = right.rank == 2 ? right : left, result = left;
  qopt_dim n = right.dims[right.rank - (3 - k_from_end)];
  expected.dims[right.rank - k_from_end] = qopt_last_dim(left);
  expected.dims[right.rank - (3 - k_from_end)] = n;
  result.dims[result.rank - 1] = n;
  return qopt_expect_shape(op, "right operand", rhs, expected) &&
         qopt_expect_shape(op, "result", qopt_result(op), result);
}

static bool expect_kernel_formats(MlirOperation op, qopt_quantized q, bool is_table) {
  qopt_format scale = qopt_present(q.scale) ? qopt_format_of(q.scale) : QOPT_F32;
  qopt_format zero_point = qopt_present(q.zero_point) ? qopt_format_of(q.zero_point) : QOPT_I32;
  if (scale != (is_table ? QOPT_F32 : qopt_kernel_scale_format(scale)))
    return qopt_op_error(op, "cannot take %s scales; cast them to f32", qopt_format_name(scale));
  return zero_point == (is_table ? QOPT_I32 : qopt_kernel_zero_point_format(zero_point)) ||
         qopt_op_error(op, "cannot take %s zero points; cast them to i32",
                       qopt_format_name(zero_point));
}

static bool verify_factors(MlirOperation op, qopt_quantized a, qopt_quantized b) {
  bool is_exact = !qopt_present(a.scale) && !qopt_present(b.scale);
  for (int side = 0; side < 2; side++) {
    qopt_format format = qopt_format_of(side ? b.codes : a.codes);
    bool is_float = qopt_format_is_float(format);
    if (format == QOPT_BOOL || qopt_format_bits(format) > (is_float ? 32 : 8))
      return qopt_op_error(op, "cannot multiply %s", qopt_format_name(format));
    is_exact &= !is_float;
  }
  qopt_format format = qopt_format_of(qopt_result(op));
  if (format != QOPT_F32 && (format != QOPT_I32 || !is_exact))
    return qopt_op_error(op, "gives f32, or i32 for integers without scales");
  return expect_kernel_formats(op, a, false) && expect_kernel_formats(op, b, false);
}

static bool verify_product(MlirOperation op, qopt_quantized a, qopt_quantized b, int k_from_end) {
  return verify_factors(op, a, b) && qopt_expect_product(op, a.codes, b.codes, k_from_end);
}

static bool verify_window(MlirOperation op, qopt_dim channels, qopt_format format) {
  qopt_shape shape = qopt_shape_of(qopt_operand(op, 0));
  const char *problem = qopt_window_problem(qopt_window_of(op), shape);
  if (problem)
    return qopt_op_error(op, "is invalid: %s", problem);
  if (qopt_format_of(qopt_result(op)) != format)
    return qopt_op_error(op, "gives %s", qopt_format_name(format));
  shape = qopt_window_shape(qopt_window_of(op), shape);
  shape.dims[shape.rank - 1] = channels;
  return qopt_expect_shape(op, "result", qopt_result(op), shape);
}

bool qopt_verify_matmul(MlirOperation op) {
  return verify_product(op, (qopt_quantized){qopt_operand(op, 0)},
                        (qopt_quantized){qopt_operand(op, 1)}, 2);
}

bool qopt_verify_linear(MlirOperation op) {
  return verify_product(op, qopt_quantized_of(op, QOPT_ROLE_FIRST),
                        qopt_quantized_of(op, QOPT_ROLE_SECOND), 1) &&
         verify_codes(op, QOPT_ROLE_FIRST, QOPT_F32) &&
         verify_codes(op, QOPT_ROLE_SECOND, QOPT_F32);
}

bool qopt_verify_factors(MlirOperation op) {
  return verify_factors(op, qopt_quantized_of(op, QOPT_ROLE_FIRST),
                        qopt_quantized_of(op, QOPT_ROLE_SECOND)) &&
         verify_codes(op, QOPT_ROLE_FIRST, QOPT_F32) &&
         verify_codes(op, QOPT_ROLE_SECOND, QOPT_F32);
}

bool qopt_verify_conv(MlirOperation op) {
  qopt_quantized input = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  qopt_quantized weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  qopt_shape shape = qopt_shape_of(input.codes);
  qopt_dim filters = qopt_shape_of(weight.codes).dims[0], channels = qopt_last_dim(shape);
  int64_t groups = qopt_int_of(op, "groups", 1);
  if (!verify_window(op, filters, QOPT_F32))
    return false;
  if (!qopt_dim_is_static(filters) || !qopt_dim_is_static(channels) || !filters || !channels ||
      groups < 1 || filters % groups || channels % groups)
    return qopt_op_error(op, "needs static channels, which its groups divide");
  shape.dims[0] = filters;
  for (int axis = 1; axis < shape.rank; axis++)
    shape.dims[axis] =
        axis + 1 < shape.rank ? qopt_window_of(op).axes[axis - 1].size : channels / groups;
  return qopt_expect_shape(op, "weight", weight.codes, shape) && qopt_verify_factors(op);
}

static bool verify_pool(MlirOperation op) {
  qopt_format format = qopt_format_of(qopt_operand(op, 0));
  qopt_reduce_kind kind = qopt_reduce_kind_of(op);
  if (kind == QOPT_SUM ? format != QOPT_F32 && format != QOPT_F64
                       : kind != QOPT_MAX || !qopt_format_contains(QOPT_F64, format))
    return qopt_op_error(op, "takes the max of what f64 holds, or the sum of f32 or f64");
  return verify_window(op, qopt_last_dim(qopt_shape_of(qopt_operand(op, 0))), format);
}

bool qopt_verify_embedding_bag(MlirOperation op) {
  qopt_bag_operands bag = qopt_bag_operands_of(op);
  qopt_shape table = qopt_shape_of(bag.table.codes), indices = qopt_shape_of(bag.indices);
  if (table.rank != 2 || indices.rank != 1 || qopt_shape_of(bag.offsets).rank != 1)
    return qopt_op_error(op, "needs a 2-D table, and 1-D indices and offsets");
  qopt_format format = qopt_format_of(bag.indices);
  if ((format != QOPT_I32 && format != QOPT_I64) || qopt_format_of(bag.offsets) != format)
    return qopt_op_error(op, "needs indices and offsets both in i32 or both in i64");
  if (qopt_format_of(qopt_result(op)) != QOPT_F32 ||
      (qopt_present(bag.weights) && qopt_format_of(bag.weights) != QOPT_F32))
    return qopt_op_error(op, "has its weights and its result in f32");
  qopt_shape result = {
      2, {qopt_dim_sub(qopt_count_of(bag.offsets), bag.has_last_offset), table.dims[1]}};
  return verify_codes(op, QOPT_ROLE_FIRST, QOPT_F32) &&
         expect_kernel_formats(op, bag.table, true) &&
         (!qopt_present(bag.weights) || qopt_expect_shape(op, "weights", bag.weights, indices)) &&
         qopt_expect_shape(op, "result", qopt_result(op), result);
}

bool qopt_verify_quantized_op(MlirOperation op) {
  MlirValue source = qopt_operand(op, 0), result = qopt_result(op);
  qopt_format computes_in;
  switch (qopt_kind(op)) {
  case QOPT_OP_SCALE:
    return verify_scale(op);
  case QOPT_OP_POOL:
    return verify_pool(op);
  case QOPT_OP_REQUANTIZE:
    computes_in = qopt_format_from_name(qopt_string_of(op, "through"));
    if (expect_computes_in(op, computes_in) && verify_codes(op, QOPT_ROLE_SECOND, computes_in))
      break;
    return false;
  default:
    computes_in = qopt_format_of(qopt_kind(op) == QOPT_OP_QUANTIZE ? source : result);
  }
  return expect_computes_in(op, computes_in) &&
         qopt_expect_shape(op, "result", result, qopt_shape_of(source)) &&
         verify_codes(op, QOPT_ROLE_FIRST, computes_in);
}

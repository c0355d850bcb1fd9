#include "passes/match.h"

#include "dialect/constant.h"

MlirValue qopt_widened_from(MlirValue value) {
  MlirOperation cast = qopt_produced_by(value, QOPT_OP_CAST);
  if (!qopt_present(cast))
    return QOPT_NO_VALUE;
  qopt_format from = qopt_format_of(qopt_operand(cast, 0));
  bool changes_inf =
      qopt_has_attr(cast, "saturate") && qopt_format_describe(from)->specials == QOPT_SPECIALS_IEEE;
  return qopt_format_contains(qopt_format_of(value), from) && !changes_inf ? qopt_operand(cast, 0)
                                                                           : QOPT_NO_VALUE;
}

bool qopt_is_spread(MlirValue value) {
  double number;
  return qopt_present(qopt_produced_by(value, QOPT_OP_BROADCAST)) ||
         qopt_match_splat(value, &number);
}

qopt_block qopt_spread_block(MlirValue value) {
  MlirOperation broadcast = qopt_produced_by(value, QOPT_OP_BROADCAST);
  qopt_shape shape = qopt_shape_of(value);
  return qopt_block_canonical(
      qopt_present(broadcast) ? qopt_block_of(broadcast) : qopt_whole_tensor(shape.rank), shape);
}

MlirValue qopt_spread_source(qopt_builder *b, MlirValue value, qopt_block block) {
  MlirOperation op = qopt_producer(qopt_skip_reshapes(value));
  if (qopt_kind(op) == QOPT_OP_BROADCAST)
    return qopt_operand(op, 0);
  return qopt_build_like(b, op, NULL, qopt_blocks_in(qopt_shape_of(value), block));
}

MlirOperation qopt_dequantize_behind(MlirValue value) {
  MlirOperation cast = qopt_produced_by(value, QOPT_OP_CAST);
  if (qopt_present(cast) && !qopt_has_attr(cast, "saturate") &&
      qopt_format_is_float(qopt_format_of(value)) &&
      qopt_format_is_arithmetic(qopt_format_of(value)))
    value = qopt_operand(cast, 0);
  return qopt_produced_by(value, QOPT_OP_DEQUANTIZE);
}

MlirValue qopt_dequantize_like(qopt_builder *b, MlirValue value, qopt_quantized codes) {
  qopt_format format = qopt_format_of(qopt_result(qopt_dequantize_behind(value)));
  return qopt_cast(b, qopt_dequantize(b, codes, format), qopt_format_of(value));
}

const void *qopt_known_data(qopt_context *context, MlirValue value) {
  MlirOperation constant = qopt_produced_by(qopt_skip_reshapes(value), QOPT_OP_CONSTANT);
  return qopt_present(constant) ? qopt_constant_data(context, constant) : NULL;
}

bool qopt_known_element(qopt_context *context, MlirValue value, int64_t index, double *number) {
  const void *data = qopt_known_data(context, value);
  if (data)
    *number = qopt_format_load(qopt_format_of(value), data, index);
  return data || qopt_match_splat(value, number);
}

/// `budget` bounds the search, which would otherwise revisit shared values.
static bool is_constant_within(MlirValue value, int *budget) {
  MlirOperation op = qopt_producer(value);
  qopt_op_class op_class = qopt_op_describe(qopt_kind(op))->op_class;
  if (--*budget < 0 || op_class == QOPT_CLASS_OTHER || op_class == QOPT_CLASS_LIBRARY ||
      !qopt_is_static_op(op))
    return false;
  for (int i = 0; i < qopt_num_operands(op); i++)
    if (!is_constant_within(qopt_operand(op, i), budget))
      return false;
  return true;
}

bool qopt_is_constant_expression(MlirValue value) {
  return is_constant_within(value, &(int){1000});
}

bool qopt_is_static_op(MlirOperation op) {
  MlirAttribute size = qopt_attr(op, qopt_kind(op) == QOPT_OP_SLICE ? "start" : "value");
  return qopt_has_static_shape(qopt_result(op)) && !qopt_as_string(size, NULL);
}

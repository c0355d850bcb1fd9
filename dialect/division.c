#include "dialect/division.h"

#include "dialect/quantized.h"

#include <math.h>

static MlirValue with_scalar(qopt_builder *b, qopt_op_kind kind, MlirValue x, MlirValue scalar) {
  x = qopt_cast(b, x, QOPT_F32);
  return qopt_binary(b, kind, x, qopt_broadcast_to(b, scalar, qopt_shape_of(x)));
}

MlirValue qopt_with_tensor_scale(qopt_builder *b, MlirValue x, const qopt_copy *copy) {
  bool divides = copy->quantizer.tensor_scale == QOPT_TENSOR_SCALE_DIVIDES;
  return with_scalar(b, divides ? QOPT_OP_DIVF : QOPT_OP_MULF, x, copy->tensor_scale);
}

static MlirValue by_rule(qopt_builder *b, const qopt_copy *copy, MlirValue x, qopt_quantizer q) {
  qopt_quantizer first = q;
  if (copy->quantizer.tensor_scale == QOPT_TENSOR_SCALE_MULTIPLIES) {
    first.divisor = 1;
    return qopt_scale(b, x, qopt_binary_with(b, QOPT_OP_MULF, copy->tensor_scale, q.divisor),
                      first);
  }
  if (!copy->quantizer.tensor_scale && !copy->quantizer.even_format)
    return qopt_scale(b, x, QOPT_NO_VALUE, q);

  first.scale_format = QOPT_F32;
  first.scale_min = 0;
  first.scale_max = INFINITY;
  first.format = copy->quantizer.even_format ? copy->quantizer.even_format : q.format;
  MlirValue scales = qopt_scale(b, x, QOPT_NO_VALUE, first);
  double shift =
      logb(qopt_format_describe(first.format)->max) - logb(qopt_format_describe(q.format)->max);
  scales = copy->quantizer.tensor_scale ? with_scalar(b, QOPT_OP_MULF, scales, copy->tensor_scale)
                                        : qopt_binary_with(b, QOPT_OP_MULF, scales, exp2(shift));
  return qopt_cast(b, qopt_clamp(b, scales, q.scale_min, q.scale_max), q.scale_format);
}

static MlirValue without_zeros(qopt_builder *b, MlirValue scales, double replacement) {
  MlirValue wide = qopt_cast(b, scales, QOPT_F32);
  MlirValue is_zero = qopt_compare(b, QOPT_CMPF_EQ, wide, qopt_splat_like(b, wide, 0));
  wide = qopt_select(b, is_zero, qopt_splat_like(b, wide, replacement), wide);
  return qopt_cast(b, wide, qopt_format_of(scales));
}

/// The code that stands for 0 if the lowest code stands for the block's lowest number.
static MlirValue zero_points_of(qopt_builder *b, MlirValue x, MlirValue scales, qopt_quantizer q) {
  double min, max;
  qopt_quantizer_code_range(&q, &min, &max);
  MlirValue low = qopt_clamp(b, qopt_reduce(b, QOPT_MIN, x, q.block), -INFINITY, 0);
  MlirValue steps = qopt_binary(b, QOPT_OP_DIVF, low, qopt_cast(b, scales, qopt_format_of(x)));
  if (q.zero_point == QOPT_AFTER_ROUNDING)
    steps = qopt_unary(b, QOPT_OP_ROUNDEVEN, steps);
  MlirValue zero = qopt_binary(b, QOPT_OP_SUBF, qopt_splat_like(b, steps, min), steps);
  return qopt_cast(b, qopt_unary(b, QOPT_OP_ROUNDEVEN, qopt_clamp(b, zero, min, max)), QOPT_I8);
}

void qopt_copy_by_division(qopt_builder *b, qopt_copy *copy, MlirValue source, MlirValue given) {
  const qopt_quantizer *descriptor = &copy->quantizer;
  qopt_quantizer q = qopt_quantizer_of_one_copy(*descriptor);
  q.block = qopt_copy_block(copy);
  MlirValue wide = qopt_cast(b, source, QOPT_F32);
  if (q.rule == QOPT_RULE_GIVEN) {
    given = qopt_reshape(b, given, (qopt_shape){2, {1, qopt_count_of(given)}});
    copy->scales = qopt_slice(b, given, 1, 0, 1, 1);
    if (q.zero_point)
      copy->zero_points = qopt_cast(b, qopt_slice(b, given, 1, 1, 1, 1), QOPT_I8);
  } else {
    MlirValue measured = descriptor->in_source ? source : wide;
    if (descriptor->tensor_scale)
      copy->tensor_scale = qopt_reshape(b, given, (qopt_shape){0});
    copy->scales = by_rule(b, copy, measured, q);
    if (descriptor->zero_scale != 0)
      copy->scales = without_zeros(b, copy->scales, descriptor->zero_scale);
    if (q.zero_point)
      copy->zero_points = zero_points_of(b, measured, copy->scales, q);
  }
  MlirValue divisors =
      descriptor->tensor_scale ? qopt_with_tensor_scale(b, copy->scales, copy) : copy->scales;
  MlirValue x = descriptor->in_source == QOPT_ALL_STEPS ? source : wide;
  if (descriptor->in_source == QOPT_ALL_STEPS)
    divisors = qopt_cast(b, divisors, qopt_format_of(x));
  copy->codes = qopt_quantize(b, x, (qopt_quantized){.scale = divisors, copy->zero_points, q});
}

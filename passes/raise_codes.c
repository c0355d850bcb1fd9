// The native functions of raise_codes.pdll.
#include "dialect/constant.h"
#include "passes/match.h"

#include <math.h>
#include <string.h>

extern const char qopt_raise_codes_pdl[];

static bool is_code_format(qopt_format format) {
  return qopt_format_bits(format) <= 8 && format != QOPT_BOOL && format != QOPT_E8M0 &&
         format != QOPT_FORMAT_NONE;
}

static bool is_scaling(MlirValue value) {
  MlirOperation op = qopt_producer(value);
  return (qopt_kind(op) == QOPT_OP_DIVF || qopt_kind(op) == QOPT_OP_MULF) &&
         qopt_is_spread(qopt_operand(op, 1));
}

static bool is_splat(MlirValue value) {
  return qopt_match_splat(value, &(double){0});
}

/// The integers that a spread zero point was cast from; null for a splat, or if there are none.
static MlirValue integers_of(MlirValue zero_point) {
  MlirOperation broadcast = qopt_produced_by(zero_point, QOPT_OP_BROADCAST);
  MlirOperation cast =
      qopt_present(broadcast)
          ? qopt_produced_by(qopt_skip_reshapes(qopt_operand(broadcast, 0)), QOPT_OP_CAST)
          : broadcast;
  return qopt_present(cast) && !qopt_format_is_float(qopt_format_of(qopt_operand(cast, 0)))
             ? qopt_operand(cast, 0)
             : QOPT_NO_VALUE;
}

static MlirValue reciprocal_of(MlirOperation quantize) {
  MlirOperation divide =
      qopt_produced_by(qopt_skip_reshapes(qopt_operand(quantize, 1)), QOPT_OP_DIVF);
  return qopt_present(divide) && qopt_is_splat_of(qopt_operand(divide, 0), 1)
             ? qopt_operand(divide, 1)
             : QOPT_NO_VALUE;
}

// ---- Constraints ----

static bool is_scaled(qopt_match *m) {
  return is_scaling(qopt_value_arg(m, 0));
}

static bool is_float_code(qopt_match *m) {
  qopt_format format = qopt_format_of(qopt_value_arg(m, 0));
  return is_code_format(format) && qopt_format_is_float(format);
}

static bool is_decoded(qopt_match *m) {
  MlirValue codes = qopt_widened_from(qopt_value_arg(m, 0));
  return qopt_present(codes) && is_code_format(qopt_format_of(codes));
}

static bool bounds_codes(qopt_match *m) {
  MlirOperation clamp = qopt_op_arg(m, 0), cast = qopt_op_arg(m, 1);
  if (qopt_kind(clamp) != QOPT_OP_CLAMP || qopt_kind(cast) != QOPT_OP_CAST)
    return false;
  qopt_format format = qopt_format_of(qopt_result(cast));
  const qopt_format_info *info = qopt_format_describe(format);
  double min = qopt_real_of(clamp, "min", -INFINITY), max = qopt_real_of(clamp, "max", INFINITY);
  return is_code_format(format) && !info->is_float && info->min <= min && min <= max &&
         max <= info->max && min == floor(min) && max == floor(max);
}

static bool zero_point_fits(qopt_match *m) {
  MlirValue zero_point = qopt_value_arg(m, 0), scaled = qopt_value_arg(m, 1);
  if (!is_scaling(scaled))
    return false;
  // Only integer codes have a zero point.
  MlirOperation shifted = qopt_produced_by(qopt_operand(qopt_producer(scaled), 0), QOPT_OP_SUBF);
  MlirValue codes =
      qopt_present(shifted) ? qopt_widened_from(qopt_operand(shifted, 0)) : QOPT_NO_VALUE;
  if (qopt_present(codes) && qopt_format_is_float(qopt_format_of(codes)))
    return false;
  double number;
  if (qopt_match_splat(zero_point, &number))
    return number == floor(number) && fabs(number) <= 1 << 16;
  MlirValue scale = qopt_operand(qopt_producer(scaled), 1);
  return qopt_present(integers_of(zero_point)) &&
         (is_splat(scale) ||
          qopt_block_equal(qopt_spread_block(scale), qopt_spread_block(zero_point)));
}

static bool multiplies_by_reciprocal(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  return qopt_kind(op) == QOPT_OP_QUANTIZE && qopt_present(reciprocal_of(op)) &&
         qopt_quantizer_of(op).apply == QOPT_MULTIPLY &&
         qopt_format_of(qopt_operand(op, 1)) == qopt_format_of(qopt_operand(op, 0));
}

static bool is_column_sum(qopt_match *m) {
  MlirOperation sum = qopt_op_arg(m, 0);
  if (qopt_kind(sum) != QOPT_OP_REDUCE)
    return false;
  qopt_shape weights = qopt_shape_of(qopt_operand(sum, 0));
  return weights.rank == 2 && qopt_format_of(qopt_result(sum)) == QOPT_I32 &&
         qopt_shape_equal(qopt_shape_of(qopt_result(sum)), (qopt_shape){2, {1, weights.dims[1]}});
}

// ---- Rewrites ----

static MlirValue matmul(qopt_match *m) {
  return qopt_matmul_op(&m->b, qopt_value_arg(m, 0), qopt_value_arg(m, 1));
}

/// `zero_point` may be null.
static qopt_quantized parameters(qopt_builder *b, qopt_format format, MlirValue scale,
                                 MlirValue zero_point) {
  bool has_blocks = qopt_present(zero_point) && !is_splat(zero_point);
  qopt_block block = qopt_spread_block(has_blocks ? zero_point : scale);
  qopt_quantized q = {.scale = qopt_spread_source(b, scale, block),
                      .quantizer = qopt_quantizer_for(format, block)};
  double number;
  if (has_blocks)
    q.zero_point = integers_of(zero_point);
  else if (qopt_match_splat(zero_point, &number))
    q.zero_point = qopt_splat(b, QOPT_I32, qopt_shape_of(q.scale), number);
  return q;
}

static MlirValue build_quantize(qopt_builder *b, MlirValue scaled, MlirValue zero_point,
                                qopt_zero_point_use when, MlirOperation cast) {
  MlirOperation scaling = qopt_producer(scaled);
  qopt_quantized q =
      parameters(b, qopt_format_of(qopt_result(cast)), qopt_operand(scaling, 1), zero_point);
  q.quantizer.apply = qopt_kind(scaling) == QOPT_OP_DIVF ? QOPT_DIVIDE : QOPT_MULTIPLY;
  q.quantizer.zero_point = when;
  if (qopt_format_is_float(q.quantizer.format)) {
    q.quantizer.saturate = qopt_has_attr(cast, "saturate");
    q.quantizer.wrap_nan = qopt_has_attr(cast, "wrap_nan");
  } else {
    MlirOperation clamp = qopt_producer(qopt_operand(cast, 0));
    if (qopt_kind(clamp) != QOPT_OP_CLAMP)
      clamp = qopt_producer(qopt_operand(clamp, 0));
    q.quantizer.code_min = qopt_real_of(clamp, "min", 0);
    q.quantizer.code_max = qopt_real_of(clamp, "max", 0);
  }
  return qopt_quantize(b, qopt_operand(scaling, 0), q);
}

static MlirValue quantize(qopt_match *m) {
  return build_quantize(&m->b, qopt_value_arg(m, 0), QOPT_NO_VALUE, QOPT_NO_ZERO_POINT,
                        qopt_op_arg(m, 1));
}

static MlirValue quantize_affine(qopt_match *m) {
  bool is_after = strcmp(qopt_as_string(qopt_attr_arg(m, 2), ""), "after") == 0;
  return build_quantize(&m->b, qopt_value_arg(m, 0), qopt_value_arg(m, 1),
                        is_after ? QOPT_AFTER_ROUNDING : QOPT_BEFORE_ROUNDING, qopt_op_arg(m, 3));
}

static MlirValue build_dequantize(qopt_match *m, MlirValue zero_point) {
  MlirValue decoded = qopt_value_arg(m, 0), codes = qopt_widened_from(decoded);
  qopt_quantized q = parameters(&m->b, qopt_format_of(codes), qopt_value_arg(m, 1), zero_point);
  q.codes = codes;
  return qopt_dequantize(&m->b, q, qopt_format_of(decoded));
}

static MlirValue dequantize(qopt_match *m) {
  return build_dequantize(m, QOPT_NO_VALUE);
}

static MlirValue dequantize_affine(qopt_match *m) {
  return build_dequantize(m, qopt_value_arg(m, 2));
}

static MlirValue with_reciprocal(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  qopt_quantized q = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  q.scale = reciprocal_of(op);
  q.quantizer.apply = QOPT_RECIPROCAL;
  return qopt_quantize(&m->b, qopt_operand(op, 0), q);
}

const qopt_patterns qopt_raise_code_patterns = {
    qopt_raise_codes_pdl,
    (const qopt_native[]){{"IsScaled", is_scaled},
                          {"IsFloatCode", is_float_code},
                          {"IsDecoded", is_decoded},
                          {"BoundsCodes", bounds_codes},
                          {"ZeroPointFits", zero_point_fits},
                          {"MultipliesByReciprocal", multiplies_by_reciprocal},
                          {"IsColumnSum", is_column_sum},
                          {"Matmul", .rewrite = matmul},
                          {"Quantize", .rewrite = quantize},
                          {"QuantizeAffine", .rewrite = quantize_affine},
                          {"Dequantize", .rewrite = dequantize},
                          {"DequantizeAffine", .rewrite = dequantize_affine},
                          {"WithReciprocal", .rewrite = with_reciprocal},
                          {NULL}}};

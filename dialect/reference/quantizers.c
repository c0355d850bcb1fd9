// Scale rules, quantization and dequantization: the definitions that the passes must keep.
#include "dialect/quantized.h"
#include "dialect/reference/evaluation.h"
#include "runtime/status.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/// 2^exponent within E8M0's range; above it, Inf.
static double e8m0_power(double exponent) {
  return exponent > 127 ? INFINITY : exp2(fmax(exponent, -127));
}

/// What the exponent field of an f32 says: -127 for subnormals, 128 for Inf.
static double exponent_field(double x) {
  return x < FLT_MIN ? -127 : fmin(logb(x), 128);
}

static bool has_fraction_bits(double x) {
  return qopt_format_encode(QOPT_F32, x, false) & 0x7FFFFF;
}

static double power_of_two_scale(const qopt_quantizer *q, double amax) {
  const qopt_format_info *element = qopt_format_describe(q->format);
  double top = logb(element->max);
  switch (q->rule) {
  case QOPT_RULE_FLOOR_LOG2:
    return e8m0_power(fmin(floorf((float)log2(amax)), 127));
  case QOPT_RULE_CEIL_LOG2:
    return e8m0_power(
        fmin(ceilf((float)log2(qopt_round_to(QOPT_F32, amax / (float)q->divisor))), 127));
  case QOPT_RULE_MX_FLOOR:
    return e8m0_power(exponent_field(amax) - top);
  case QOPT_RULE_MX_CEIL:
    return e8m0_power(exponent_field(amax) + has_fraction_bits(amax) - top);
  case QOPT_RULE_MX_EVEN: {
    double half_step = exp2(fmax(exponent_field(amax), -126) - element->mantissa_bits - 1);
    return e8m0_power(exponent_field(amax + half_step) - top);
  }
  default: {
    double ratio = (float)amax * (float)(1 / element->max);
    return e8m0_power(ratio == exp2(logb(ratio)) ? logb(ratio) : logb(ratio) + 1);
  }
  }
}

static float encode_scale(const qopt_quantizer *q, qopt_format source, float amax) {
  if (amax == 0 || !isfinite(amax))
    return 1;
  float scale = (float)q->divisor / amax;
  if (isinf(scale))
    scale = q->overflow_to_source ? (float)qopt_format_describe(source)->max : FLT_MAX;
  if (q->power_of_two)
    scale = scale < FLT_MIN ? 0 : exp2f(logbf(scale));
  return scale;
}

/// The rules that compute in f32 whatever the source.
static double encoding_scale_of_block(const qopt_quantizer *q, qopt_format source, double amax,
                                      const qopt_array *tensor_scale) {
  float raised = (float)qopt_clamp_number(amax, (float)q->amax_min, INFINITY);
  float scale = q->rule == QOPT_RULE_ENCODE
                    ? encode_scale(q, source, raised)
                    : raised * ((float)qopt_array_get(tensor_scale, 0) * (float)(1 / q->divisor));
  return qopt_clamp_number(scale, q->scale_min ? (float)q->scale_min : -INFINITY,
                           (float)q->scale_max);
}

static double scale_of_block(const qopt_quantizer *q, qopt_format in, double lo, double hi,
                             const qopt_array *tensor_scale) {
  if (qopt_rule_encodes(q->rule))
    return encoding_scale_of_block(q, in, isnan(hi) ? hi : fabs(fmax(hi, -lo)), tensor_scale);
  if (isnan(hi))
    return hi;
  double scale = q->rule == QOPT_RULE_RANGE ? qopt_round_to(in, hi - lo) : fabs(fmax(hi, -lo));
  scale = qopt_clamp_number(scale, qopt_round_to(in, q->amax_min), INFINITY);
  if (q->rule == QOPT_RULE_AMAX || q->rule == QOPT_RULE_RANGE)
    scale = qopt_round_to(in, scale / qopt_round_to(in, q->divisor));
  else
    scale = power_of_two_scale(q, scale);
  if (tensor_scale)
    scale = qopt_round_to(in, scale / qopt_array_get(tensor_scale, 0));
  return qopt_clamp_number(scale, q->scale_min ? qopt_round_to(in, q->scale_min) : -INFINITY,
                           qopt_round_to(in, q->scale_max));
}

static qopt_status evaluate_scale(const qopt_evaluation *e) {
  const qopt_array *source = &e->operands[0];
  qopt_quantizer q = qopt_quantizer_of(e->op);
  struct {
    double lo, hi; ///< Both include 0. `hi` is NaN if any element is.
  } *ranges = calloc(e->result->count, sizeof *ranges);
  if (!ranges)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  for (int64_t i = 0; i < source->count; i++) {
    int64_t at = qopt_block_index(source->shape, q.block, i);
    double x = qopt_array_get(source, i);
    if (q.skip_nan && isnan(x))
      continue;
    ranges[at].lo = x < ranges[at].lo ? x : ranges[at].lo;
    ranges[at].hi = isnan(x) ? fabs(x) : x > ranges[at].hi ? x : ranges[at].hi;
  }
  const qopt_array *tensor_scale = qopt_array_of(e, qopt_operand(e->op, 1));
  for (int64_t i = 0; i < e->result->count; i++)
    qopt_array_set(e->result, i,
                   scale_of_block(&q, source->format, ranges[i].lo, ranges[i].hi, tensor_scale));
  free(ranges);
  return QOPT_OK;
}

/// A quantizer with the arrays of its parameters, computing in the format `in`.
typedef struct converter {
  qopt_quantizer q;
  qopt_format in;
  qopt_shape shape;
  const qopt_array *scale, *zero_point;
} converter;

static converter converter_for(const qopt_evaluation *e, qopt_role role, qopt_format in) {
  qopt_quantized q = qopt_quantized_of(e->op, role);
  return (converter){q.quantizer, in, e->result->shape, qopt_array_of(e, q.scale),
                     qopt_array_of(e, q.zero_point)};
}

double qopt_dequantize_number(const qopt_quantizer *q, qopt_format in, double code, double scale,
                              double zero_point) {
  double x = qopt_round_to(in, code);
  if (q->zero_point != QOPT_NO_ZERO_POINT)
    x = qopt_round_to(in, x - qopt_round_to(in, zero_point));
  return qopt_round_to(in, x * scale);
}

uint64_t qopt_quantize_number(const qopt_quantizer *q, qopt_format in, double x, double scale,
                              double zero_point) {
  if (q->apply == QOPT_RECIPROCAL)
    scale = qopt_round_to(in, 1 / scale);
  x = qopt_round_to(in, q->apply == QOPT_DIVIDE ? x / scale : x * scale);
  if (qopt_format_is_float(q->format))
    return qopt_encode_number(q->format, x, q->saturate, q->wrap_nan);

  if (q->zero_point == QOPT_AFTER_ROUNDING)
    x = nearbyint(x);
  if (q->zero_point != QOPT_NO_ZERO_POINT)
    x = qopt_round_to(in, x + qopt_round_to(in, zero_point));
  double min, max;
  qopt_quantizer_code_range(q, &min, &max);
  x = qopt_clamp_number(nearbyint(x), qopt_round_to(in, min), qopt_round_to(in, max));
  return qopt_format_encode(q->format, x, false);
}

static double dequantize(const converter *c, int64_t index, double code) {
  int64_t block = qopt_block_index(c->shape, c->q.block, index);
  return qopt_dequantize_number(&c->q, c->in, code, qopt_array_get(c->scale, block),
                                c->zero_point ? qopt_array_get(c->zero_point, block) : 0);
}

static uint64_t quantize(const converter *c, int64_t index, double x) {
  int64_t block = qopt_block_index(c->shape, c->q.block, index);
  return qopt_quantize_number(&c->q, c->in, x, qopt_array_get(c->scale, block),
                              c->zero_point ? qopt_array_get(c->zero_point, block) : 0);
}

qopt_status qopt_evaluate_quantizer(const qopt_evaluation *e) {
  if (e->kind == QOPT_OP_SCALE)
    return evaluate_scale(e);
  qopt_array *result = e->result;
  bool requantizes = e->kind == QOPT_OP_REQUANTIZE;
  qopt_format in = requantizes ? qopt_format_from_name(qopt_string_of(e->op, "through"))
                   : e->kind == QOPT_OP_QUANTIZE ? e->operands[0].format
                                                 : result->format;
  converter from = converter_for(e, QOPT_ROLE_FIRST, in);
  converter to = requantizes ? converter_for(e, QOPT_ROLE_SECOND, in) : from;
  for (int64_t i = 0; i < result->count; i++) {
    double x = qopt_array_get(&e->operands[0], i);
    if (e->kind != QOPT_OP_QUANTIZE)
      x = dequantize(&from, i, x);
    if (e->kind == QOPT_OP_DEQUANTIZE)
      qopt_array_set(result, i, x);
    else
      qopt_code_store(result->format, result->data, i, quantize(&to, i, x));
  }
  return QOPT_OK;
}

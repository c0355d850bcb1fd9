// qopt-expand-quantizers: each quantizer op becomes its cheapest exact formula, which fusion then
// treats like any other. dialect/reference/quantizers.c has the definitions.
#include "dialect/constant.h"
#include "dialect/kernel.h"
#include "dialect/quantized.h"
#include "passes/cleanup.h"
#include "passes/passes.h"
#include "passes/windows.h"

#include <float.h>
#include <math.h>

enum { MANTISSA_BITS = 23, MANTISSA_MASK = (1 << MANTISSA_BITS) - 1 };

// ---- Power-of-two rules, on the bits of an f32 amax ----

static MlirValue exponent_field(qopt_builder *b, MlirValue bits) {
  return qopt_binary_with(b, QOPT_OP_SHRSI, bits, MANTISSA_BITS);
}

/// The same once `addend` has had its chance to carry into the exponent.
static MlirValue exponent_after(qopt_builder *b, MlirValue bits, int addend) {
  return exponent_field(b, qopt_binary_with(b, QOPT_OP_ADDI, bits, addend));
}

static MlirValue bits_of(qopt_builder *b, MlirValue x) {
  // Clamping NaN down to Inf keeps additions from carrying into the sign.
  return qopt_clamp(b, qopt_bitcast(b, qopt_unary(b, QOPT_OP_ABSF, x), QOPT_I32), -INFINITY,
                    0x7F800000);
}

/// A logarithm rounded to f32 reaches the next integer slightly before its argument reaches the
/// next power of two. That cannot happen to a number with 16 bits, whose exponent then says all.
static MlirValue floor_log2_byte(qopt_builder *b, MlirValue amax, MlirValue source,
                                 double amax_min) {
  MlirOperation widening = qopt_produced_by(source, QOPT_OP_CAST);
  bool is_short =
      qopt_present(widening) && qopt_format_bits(qopt_format_of(qopt_operand(widening, 0))) <= 16;
  if (is_short &&
      amax_min == qopt_format_decode(QOPT_BF16, qopt_format_encode(QOPT_BF16, amax_min, false)))
    return exponent_field(b, bits_of(b, amax));
  MlirValue exponent = qopt_unary(b, QOPT_OP_FLOOR, qopt_unary(b, QOPT_OP_LOG2, amax));
  return qopt_cast(b, qopt_binary_with(b, QOPT_OP_ADDF, qopt_clamp(b, exponent, -127, 127), 127),
                   QOPT_I32);
}

static MlirValue round_up_byte(qopt_builder *b, MlirValue ratio) {
  MlirValue bits = bits_of(b, ratio);
  MlirValue is_tiny =
      qopt_compare(b, QOPT_CMPI_LE, bits, qopt_splat_like(b, bits, 1 << (MANTISSA_BITS - 1)));
  return qopt_select(b, is_tiny, qopt_splat_like(b, bits, 0),
                     exponent_after(b, bits, MANTISSA_MASK));
}

/// The E8M0 byte, in i32, for an amax that is not NaN. 255 stands for overflow.
static MlirValue scale_byte(qopt_builder *b, const qopt_quantizer *q, MlirValue amax,
                            MlirValue source) {
  const qopt_format_info *element = qopt_format_describe(q->format);
  int addend = q->rule == QOPT_RULE_MX_CEIL   ? MANTISSA_MASK
               : q->rule == QOPT_RULE_MX_EVEN ? 1 << (MANTISSA_BITS - 1 - element->mantissa_bits)
                                              : 0;
  switch (q->rule) {
  case QOPT_RULE_FLOOR_LOG2:
    return qopt_clamp(b, floor_log2_byte(b, amax, source, q->amax_min), -INFINITY, 254);
  case QOPT_RULE_CEIL_LOG2: {
    MlirValue ratio = qopt_binary_with(b, QOPT_OP_DIVF, amax, q->divisor);
    MlirValue exponent = qopt_unary(b, QOPT_OP_CEIL, qopt_unary(b, QOPT_OP_LOG2, ratio));
    return qopt_cast(b, qopt_binary_with(b, QOPT_OP_ADDF, qopt_clamp(b, exponent, -127, 127), 127),
                     QOPT_I32);
  }
  case QOPT_RULE_MX_RCEIL:
    return round_up_byte(b, qopt_binary_with(b, QOPT_OP_MULF, amax, 1 / element->max));
  default: {
    MlirValue exponent = exponent_after(b, bits_of(b, amax), addend);
    return qopt_clamp(b, qopt_binary_with(b, QOPT_OP_SUBI, exponent, logb(element->max)), 0,
                      INFINITY);
  }
  }
}

static MlirValue power_of_two_scale(qopt_builder *b, const qopt_quantizer *q, MlirValue amax,
                                    MlirValue source) {
  MlirValue bits = qopt_binary_with(b, QOPT_OP_SHLI, scale_byte(b, q, amax, source), MANTISSA_BITS);
  bits = qopt_clamp(b, bits, 1 << (MANTISSA_BITS - 1), INFINITY); // Byte 0 is the subnormal 2^-127.
  return qopt_select(b, qopt_compare(b, QOPT_CMPF_UNORDERED, amax, amax), amax,
                     qopt_bitcast(b, bits, QOPT_F32));
}

// ---- Rules that give a factor to multiply by ----

static MlirValue is_finite(qopt_builder *b, MlirValue magnitude) {
  return qopt_compare(b, QOPT_CMPF_LT, magnitude, qopt_splat_like(b, magnitude, INFINITY));
}

static MlirValue encode_scale(qopt_builder *b, const qopt_quantizer *q, MlirValue amax,
                              qopt_format source) {
  MlirValue scale = qopt_binary(b, QOPT_OP_DIVF, qopt_splat_like(b, amax, q->divisor), amax);
  double largest = q->overflow_to_source ? qopt_format_describe(source)->max : FLT_MAX;
  scale = qopt_select(b, is_finite(b, scale), scale, qopt_splat_like(b, scale, largest));
  if (q->power_of_two)
    scale = qopt_bitcast(
        b, qopt_binary_with(b, QOPT_OP_ANDI, qopt_bitcast(b, scale, QOPT_I32), ~MANTISSA_MASK),
        QOPT_F32);
  MlirValue is_usable =
      qopt_binary(b, QOPT_OP_ANDI, is_finite(b, amax),
                  qopt_compare(b, QOPT_CMPF_GT, amax, qopt_splat_like(b, amax, 0)));
  return qopt_select(b, is_usable, scale, qopt_splat_like(b, scale, 1));
}

// ---- The ops ----

static MlirValue expand_scale(qopt_builder *b, MlirOperation op) {
  qopt_quantizer q = qopt_quantizer_of(op);
  MlirValue x = qopt_operand(op, 0), tensor_scale = qopt_operand(op, 1), scale;
  MlirValue source = x;
  if (qopt_rule_encodes(q.rule))
    x = qopt_cast(b, x, QOPT_F32);
  if (q.skip_nan)
    x = qopt_select(b, qopt_compare(b, QOPT_CMPF_UNORDERED, x, x), qopt_splat_like(b, x, 0), x);
  if (q.rule == QOPT_RULE_RANGE)
    scale = qopt_binary(b, QOPT_OP_SUBF,
                        qopt_clamp(b, qopt_reduce(b, QOPT_MAX, x, q.block), 0, INFINITY),
                        qopt_clamp(b, qopt_reduce(b, QOPT_MIN, x, q.block), -INFINITY, 0));
  else
    scale = qopt_reduce(b, QOPT_ABSMAX, x, q.block);
  scale = qopt_clamp(b, scale, q.amax_min ? q.amax_min : -INFINITY, INFINITY);

  if (q.rule == QOPT_RULE_ENCODE)
    scale = encode_scale(b, &q, scale, qopt_format_of(source));
  else if (q.rule == QOPT_RULE_TWO_LEVEL)
    tensor_scale = qopt_binary_with(b, QOPT_OP_MULF, tensor_scale, 1 / q.divisor);
  else if (q.rule != QOPT_RULE_AMAX && q.rule != QOPT_RULE_RANGE)
    scale = power_of_two_scale(b, &q, scale, source);
  else if (q.divisor != 1)
    scale = qopt_binary_with(b, QOPT_OP_DIVF, scale, q.divisor);
  if (qopt_present(tensor_scale))
    scale = qopt_binary(b, q.rule == QOPT_RULE_TWO_LEVEL ? QOPT_OP_MULF : QOPT_OP_DIVF, scale,
                        qopt_broadcast_to(b, tensor_scale, qopt_shape_of(scale)));
  return qopt_cast(b, qopt_clamp(b, scale, q.scale_min ? q.scale_min : -INFINITY, q.scale_max),
                   q.scale_format);
}

/// Whether each scale is NaN, or a power of two whose reciprocal `format` holds too.
static bool has_exact_reciprocal(MlirValue scale, qopt_format format) {
  double number;
  if (qopt_match_splat(scale, &number))
    return isfinite(number) && fabs(number) == exp2(logb(number)) &&
           qopt_format_decode(format, qopt_format_encode(format, 1 / number, false)) == 1 / number;
  MlirOperation rule = qopt_produced_by(qopt_skip_reshapes(scale), QOPT_OP_SCALE);
  qopt_quantizer q = qopt_present(rule) ? qopt_quantizer_of(rule) : qopt_quantizer_defaults();
  bool is_rule = q.rule == QOPT_RULE_FLOOR_LOG2 && q.scale_min == 0 && isinf(q.scale_max);
  return format == QOPT_F32 && (is_rule || qopt_format_of(scale) == QOPT_E8M0);
}

/// A scale or zero point, converted once and then spread over its block.
static MlirValue spread(qopt_builder *b, const qopt_quantized *q, MlirValue parameter,
                        MlirValue like) {
  double number;
  if (qopt_match_splat(parameter, &number))
    return qopt_splat_like(b, like, number);
  return qopt_broadcast_blocks(b, qopt_cast(b, parameter, qopt_format_of(like)),
                               qopt_shape_of(like), q->quantizer.block);
}

static MlirValue expand_dequantize(qopt_builder *b, qopt_quantized q, qopt_format format) {
  MlirValue x = qopt_cast(b, q.codes, format);
  if (qopt_present(q.zero_point))
    x = qopt_binary(b, QOPT_OP_SUBF, x, spread(b, &q, q.zero_point, x));
  return qopt_binary(b, QOPT_OP_MULF, x, spread(b, &q, q.scale, x));
}

static MlirValue apply_scale(qopt_builder *b, MlirValue x, const qopt_quantized *q) {
  qopt_format format = qopt_format_of(x);
  qopt_scale_use use = q->quantizer.apply;
  if (use == QOPT_DIVIDE && !has_exact_reciprocal(q->scale, format))
    return qopt_binary(b, QOPT_OP_DIVF, x, spread(b, q, q->scale, x));
  double number;
  MlirValue factor = q->scale;
  if (use != QOPT_MULTIPLY && qopt_match_splat(factor, &number)) {
    factor = qopt_splat(b, format, qopt_shape_of(factor), 1 / number);
  } else if (use != QOPT_MULTIPLY) {
    factor = qopt_cast(b, factor, format);
    factor = qopt_binary(b, QOPT_OP_DIVF, qopt_splat_like(b, factor, 1), factor);
  }
  return qopt_binary(b, QOPT_OP_MULF, x, spread(b, q, factor, x));
}

static MlirValue expand_quantize(qopt_builder *b, MlirValue x, qopt_quantized q) {
  const qopt_quantizer *quantizer = &q.quantizer;
  x = apply_scale(b, x, &q);
  if (qopt_format_is_float(quantizer->format))
    return qopt_cast_with(b, x, quantizer->format, quantizer->saturate, quantizer->wrap_nan);
  double min, max;
  qopt_quantizer_code_range(quantizer, &min, &max);
  // Rounding commutes with a clamp to whole numbers, and next to the cast it costs nothing.
  const bool rounds_first =
      qopt_present(q.zero_point) && quantizer->zero_point != QOPT_BEFORE_ROUNDING;
  if (rounds_first)
    x = qopt_unary(b, QOPT_OP_ROUNDEVEN, x);
  if (qopt_present(q.zero_point))
    x = qopt_binary(b, QOPT_OP_ADDF, x, spread(b, &q, q.zero_point, x));
  x = qopt_clamp(b, x, min, max);
  return qopt_cast(b, rounds_first ? x : qopt_unary(b, QOPT_OP_ROUNDEVEN, x), quantizer->format);
}

static MlirValue expand(qopt_builder *b, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_POOL)
    return qopt_expand_pool(b, op);
  if (kind == QOPT_OP_SCALE)
    return expand_scale(b, op);
  qopt_quantized first = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  if (kind == QOPT_OP_QUANTIZE)
    return expand_quantize(b, qopt_operand(op, 0), first);
  if (kind == QOPT_OP_DEQUANTIZE)
    return expand_dequantize(b, first, qopt_format_of(qopt_result(op)));
  MlirValue wide =
      expand_dequantize(b, first, qopt_format_from_name(qopt_string_of(op, "through")));
  return expand_quantize(b, wide, qopt_quantized_of(op, QOPT_ROLE_SECOND));
}

bool qopt_pass_expand_quantizers(qopt_context *context, MlirOperation module) {
  QOPT_EACH_GRAPH(function, module) {
    // Users first, so that a quantize can still see which rule made its scale.
    MlirOperation *ops = qopt_list_ops(qopt_body(function));
    for (ptrdiff_t i = arrlen(ops) - 1; i >= 0; i--) {
      if (qopt_class(ops[i]) != QOPT_CLASS_QUANTIZER)
        continue;
      qopt_builder b = qopt_builder_before(context, ops[i]);
      b.loc = qopt_expansion_location(ops[i]);
      qopt_replace_op(ops[i], expand(&b, ops[i]));
    }
    arrfree(ops);
    qopt_merge_equal_ops(qopt_body(function));
    qopt_remove_dead_ops(qopt_body(function));
  }
  return true;
}

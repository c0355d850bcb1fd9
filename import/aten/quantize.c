// The quantize and dequantize operators of torchao and of quantized_decomposed.
//
// Each becomes one qopt op where that has the same bits, and otherwise its own formula.
#include "dialect/constant.h"
#include "dialect/quantized.h"
#include "import/aten/operators.h"

#include <math.h>

/// Scales and zero points, reshaped to the grid of their blocks.
typedef struct parameters {
  qopt_block block;
  MlirValue scale;
  MlirValue zero_point;    ///< Null if there is none, or if it is known to be zero.
  qopt_format zero_format; ///< Even of a zero, which still takes part in promotion.
} parameters;

static parameters on_grid(aten_node *n, qopt_block block, MlirValue scale, MlirValue zero_point) {
  block = qopt_block_canonical(block, n->shape);
  qopt_shape grid = qopt_blocks_in(n->shape, block);
  parameters p = {block, aten_reshape(n, scale, grid), .zero_format = QOPT_BOOL};
  if (!qopt_present(zero_point))
    return p;
  p.zero_format = qopt_format_of(zero_point);
  if (!qopt_is_splat_of(zero_point, 0))
    p.zero_point = aten_reshape(n, zero_point, grid);
  return p;
}

static MlirValue per_element(aten_node *n, const parameters *p, MlirValue grid) {
  return qopt_broadcast_blocks(n->b, grid, n->shape, p->block);
}

static MlirValue source(aten_node *n) {
  return aten_reshape(n, aten_self(n), n->shape);
}

/// The f32 numbers that an f64 tensor is known to hold, or else the tensor itself.
static MlirValue narrowed(aten_node *n, MlirValue x) {
  MlirValue from = qopt_skip_reshapes(x);
  double number;
  if (qopt_format_of(x) != QOPT_F64)
    return x;
  if (qopt_match_splat(x, &number) && (float)number == number)
    return qopt_splat(n->b, QOPT_F32, qopt_shape_of(x), number);
  MlirOperation cast = qopt_produced_by(from, QOPT_OP_CAST);
  if (qopt_present(cast) && qopt_format_of(qopt_operand(cast, 0)) == QOPT_F32)
    return qopt_reshape(n->b, qopt_operand(cast, 0), qopt_shape_of(x));
  return x;
}

// ---- Where each family keeps its parameters ----

typedef enum granularity { PER_TENSOR, PER_CHANNEL, PER_TOKEN, PER_GROUP } granularity;

static parameters decomposed_parameters(aten_node *n) {
  int rank = n->shape.rank;
  if (n->variant == PER_TENSOR) {
    aten_operand scale = aten_argument(n, "scale"), zero = aten_argument(n, "zero_point");
    MlirValue s = qopt_present(scale.tensor) ? scale.tensor
                                             : aten_expand(n, scale, QOPT_F64, (qopt_shape){0});
    MlirValue z =
        qopt_present(zero.tensor) ? zero.tensor : aten_expand(n, zero, QOPT_I32, (qopt_shape){0});
    return on_grid(n, qopt_whole_tensor(rank), s, z);
  }
  qopt_block block = qopt_block_along(rank, rank - 1, QOPT_WHOLE_AXIS, 1);
  if (n->variant == PER_CHANNEL) {
    block = qopt_block_along(rank, aten_axis(n, "axis", 0, rank), 1, QOPT_WHOLE_AXIS);
  } else if (n->variant == PER_GROUP) {
    int64_t size = aten_int(n, "group_size", 128);
    qopt_dim length = qopt_last_dim(n->shape);
    if (size < 1 || size > QOPT_MAX_ELEMENTS || (size < length && !qopt_dim_divides(size, length)))
      aten_refuse(n, "its groups do not divide the last axis of %s",
                  qopt_print_shape(n->shape).text);
    block = qopt_block_along(rank, rank - 1, size, 1);
  }
  MlirValue scales = aten_value(n, "scales");
  return on_grid(n, block, scales, aten_optional(n, "zero_points"));
}

static parameters affine_parameters(aten_node *n) {
  MlirValue scale = aten_value(n, "scale"), zero_point = aten_optional(n, "zero_point");
  return on_grid(n, aten_block(n, "block_size", n->shape), scale, zero_point);
}

/// The scale broadcasts if it can, and otherwise each of its entries covers an equal block.
static parameters float8_parameters(aten_node *n, qopt_format *format) {
  MlirValue scale = aten_value(n, "scale");
  qopt_shape grid = qopt_shape_of(scale);
  qopt_block block = qopt_whole_tensor(n->shape.rank);
  for (int back = 1; back <= grid.rank && back <= block.rank; back++) {
    qopt_dim count = grid.dims[grid.rank - back], length = n->shape.dims[block.rank - back];
    qopt_dim size = count == 1        ? QOPT_WHOLE_AXIS
                    : count == length ? 1
                                      : qopt_dim_exact_div(length, count);
    if (size >= QOPT_DIM_INVALID)
      aten_refuse(n, "scales of shape %s do not cut %s into equal blocks",
                  qopt_print_shape(grid).text, qopt_print_shape(n->shape).text);
    block.size[block.rank - back] = size;
  }
  *format = grid.rank > 0 && qopt_format_of(scale) == QOPT_F64 ? QOPT_F64 : QOPT_F32;
  if (!qopt_format_is_float(qopt_format_of(scale)) ||
      !qopt_format_contains(*format, qopt_format_of(scale)))
    scale = aten_cast(n, scale, *format);
  return on_grid(n, block, scale, QOPT_NO_VALUE);
}

// ---- Quantize ----

static qopt_quantized described(aten_node *n, const parameters *p, MlirValue codes) {
  qopt_format format = qopt_present(codes) ? qopt_format_of(codes) : n->format;
  return (qopt_quantized){codes, p->scale, p->zero_point, qopt_quantizer_for(format, p->block)};
}

static bool is_exact_in(qopt_format format, double number) {
  return qopt_format_decode(format, qopt_format_encode(format, number, false)) == number;
}

/// clamp(round(x * r) + z) or clamp(round(x * r + z)), where r is the scale or its reciprocal.
static MlirValue quantize_to_integers(aten_node *n, MlirValue x, parameters p, qopt_scale_use apply,
                                      qopt_zero_point_use order) {
  const qopt_format_info *codes = qopt_format_describe(n->format);
  qopt_format format = aten_promote(n, qopt_format_of(x), qopt_format_of(p.scale));
  if (!qopt_format_is_float(qopt_format_of(p.scale)))
    aten_refuse(n, "its scales are not floats");
  if (apply == QOPT_RECIPROCAL && format != qopt_format_of(p.scale)) {
    p.scale = aten_reciprocal(n, p.scale); // It is rounded to the scale's own format.
    apply = QOPT_MULTIPLY;
  }
  x = aten_cast(n, x, format);
  aten_operand min = aten_argument_or(n, "quant_min", aten_of_real(codes->min));
  aten_operand max = aten_argument_or(n, "quant_max", aten_of_real(codes->max));
  double low, high;
  bool is_fixed = aten_is_uniform(min, &low) && aten_is_uniform(max, &high);

  if (is_fixed && !codes->is_float && codes->bits <= 16 && codes->bits >= 8 && low < high &&
      is_exact_in(format, low) && is_exact_in(format, high) &&
      !(qopt_present(p.zero_point) && qopt_format_is_float(p.zero_format))) {
    qopt_quantized as = described(n, &p, QOPT_NO_VALUE);
    as.quantizer.apply = apply;
    as.quantizer.zero_point = order;
    as.quantizer.code_min = low;
    as.quantizer.code_max = high;
    return qopt_quantize(n->b, x, as);
  }

  MlirValue factor = apply == QOPT_RECIPROCAL ? aten_reciprocal(n, p.scale) : p.scale;
  MlirValue y = aten_binary(n, ATEN_MUL, x, per_element(n, &p, factor));
  if (order == QOPT_AFTER_ROUNDING)
    y = qopt_unary(n->b, QOPT_OP_ROUNDEVEN, y);
  y = qopt_present(p.zero_point) ? aten_binary(n, ATEN_ADD, y, per_element(n, &p, p.zero_point))
                                 : aten_binary_with(n, ATEN_ADD, y, 0); // Makes -0 positive.
  if (order == QOPT_BEFORE_ROUNDING)
    y = qopt_unary(n->b, QOPT_OP_ROUNDEVEN, y);
  if (is_fixed)
    return aten_clamp(n, y, low, high);
  y = aten_binary_in(n, ATEN_MAXIMUM, aten_of(y), min, qopt_format_of(y));
  return aten_binary_in(n, ATEN_MINIMUM, aten_of(y), max, qopt_format_of(y));
}

/// Eager takes the reciprocal in f64 and rounds it to f32. For a scale that f32 holds, that is the
/// reciprocal in f32; for another it usually is.
static MlirValue quantize_per_tensor(aten_node *n) {
  MlirValue x = aten_cast(n, source(n), QOPT_F32);
  parameters p = decomposed_parameters(n);
  qopt_scale_use apply = QOPT_RECIPROCAL;
  double scale;
  p.scale = narrowed(n, p.scale);
  if (qopt_match_splat(p.scale, &scale)) {
    apply = (float)(1 / scale) == 1.0F / (float)scale ? QOPT_RECIPROCAL : QOPT_MULTIPLY;
    p.scale = qopt_splat(n->b, QOPT_F32, qopt_shape_of(p.scale),
                         apply == QOPT_RECIPROCAL ? scale : 1 / scale);
  } else if (qopt_format_of(p.scale) == QOPT_F64) {
    apply = QOPT_MULTIPLY;
    p.scale = aten_reciprocal(n, p.scale);
  }
  p.scale = aten_cast(n, p.scale, QOPT_F32);
  return quantize_to_integers(n, x, p, apply, QOPT_AFTER_ROUNDING);
}

static MlirValue quantize_decomposed(aten_node *n) {
  bool is_per_channel = n->variant == PER_CHANNEL;
  MlirValue x = is_per_channel ? aten_widen(n, source(n)) : source(n);
  return quantize_to_integers(n, x, decomposed_parameters(n), QOPT_RECIPROCAL,
                              is_per_channel ? QOPT_AFTER_ROUNDING : QOPT_BEFORE_ROUNDING);
}

static MlirValue quantize_affine(aten_node *n) {
  MlirValue x = source(n);
  return quantize_to_integers(n, x, affine_parameters(n), QOPT_RECIPROCAL, QOPT_AFTER_ROUNDING);
}

static MlirValue quantize_float8(aten_node *n) {
  qopt_format format;
  MlirValue x = aten_cast(n, source(n), QOPT_F32);
  parameters p = float8_parameters(n, &format);
  return qopt_quantize(n->b, aten_cast(n, x, format), described(n, &p, QOPT_NO_VALUE));
}

// ---- Dequantize ----

typedef struct range {
  double min, max;
} range;

static range scan(aten_node *n, MlirOperation constant, range limits) {
  const void *data = qopt_constant_data(n->b->context, constant);
  qopt_format format = qopt_format_of(qopt_result(constant));
  range seen = {limits.max, limits.min};
  for (int64_t i = 0, count = qopt_count_of(qopt_result(constant)); data && i < count; i++) {
    double value = qopt_format_load(format, data, i);
    seen = (range){value < seen.min ? value : seen.min, value > seen.max ? value : seen.max};
  }
  return data ? seen : limits;
}

/// Bounds on an integer tensor's elements. Looking through a constant is `thorough`.
static range range_of(aten_node *n, MlirValue x, bool thorough) {
  const qopt_format_info *info = qopt_format_describe(qopt_format_of(x));
  range limits = {info->min, info->max}, found = limits;
  MlirOperation op = qopt_producer(qopt_skip_reshapes(x));
  qopt_op_kind kind = qopt_kind(op);
  if (qopt_match_splat(x, &found.min)) {
    found.max = found.min;
  } else if (kind == QOPT_OP_CONSTANT && thorough) {
    found = scan(n, op, limits);
  } else if (kind == QOPT_OP_CAST || kind == QOPT_OP_TRANSPOSE) {
    found = range_of(n, qopt_operand(op, 0), thorough);
  } else if (kind == QOPT_OP_CLAMP) {
    found = (range){qopt_real_of(op, "min", info->min), qopt_real_of(op, "max", info->max)};
  } else if (kind == QOPT_OP_QUANTIZE) {
    qopt_quantizer quantizer = qopt_quantizer_of(op);
    qopt_quantizer_code_range(&quantizer, &found.min, &found.max);
  }
  return found.min >= limits.min && found.max <= limits.max ? found : limits;
}

/// Whether `format` holds every integer in the range.
static bool holds(qopt_format format, range r) {
  const qopt_format_info *info = qopt_format_describe(format);
  if (info->is_float)
    return fmax(-r.min, r.max) <= ldexp(1, info->mantissa_bits + 1);
  return r.min >= info->min && r.max <= info->max;
}

/// Whether codes - zero_point neither rounds nor wraps in `format`.
static bool subtracts_exactly(aten_node *n, MlirValue codes, MlirValue zero_point,
                              qopt_format format) {
  if (!qopt_present(zero_point))
    return qopt_format_contains(format, qopt_format_of(codes));
  if (qopt_format_is_float(qopt_format_of(codes)))
    return false;
  if (qopt_format_bits(qopt_format_of(codes)) <= 16 && format == QOPT_I64)
    return true; // Short of a zero point near 2^63.
  range zero = range_of(n, zero_point, true);
  for (int thorough = 0; thorough < 2; thorough++) {
    range code = range_of(n, codes, thorough);
    if (holds(format, code) && holds(format, zero) &&
        holds(format, (range){code.min - zero.max, code.max - zero.min}))
      return true;
  }
  return false;
}

/// (codes - z) * s, where eager subtracts in `difference` and multiplies in `product`.
static MlirValue dequantize(aten_node *n, MlirValue codes, parameters p, qopt_format difference,
                            qopt_format product) {
  if (!qopt_format_is_float(product) || !qopt_format_is_float(qopt_format_of(p.scale)))
    aten_refuse(n, "its scales are not floats");
  // A product of two f32 numbers is exact in f64, so rounding it gives the product in f32.
  MlirValue scale = narrowed(n, p.scale);
  if (product == QOPT_F64 && n->format != QOPT_F64 && qopt_format_of(scale) != QOPT_F64 &&
      !qopt_format_is_float(p.zero_format) && subtracts_exactly(n, codes, p.zero_point, QOPT_F32)) {
    p.scale = scale;
    product = QOPT_F32;
  }
  bool is_integer = !qopt_present(p.zero_point) || !qopt_format_is_float(p.zero_format);
  bool fits = is_integer && (difference == product ||
                             (subtracts_exactly(n, codes, p.zero_point, difference) &&
                              (qopt_format_bits(product) >= 32 || !qopt_present(p.zero_point) ||
                               subtracts_exactly(n, codes, p.zero_point, product))));
  if (fits && qopt_format_bits(qopt_format_of(codes)) <= 32)
    return qopt_dequantize(n->b, described(n, &p, codes), product);

  MlirValue centered = aten_cast(n, codes, difference);
  if (qopt_present(p.zero_point))
    centered = aten_binary_in(n, ATEN_SUB, aten_of(centered),
                              aten_of(per_element(n, &p, p.zero_point)), difference);
  return aten_binary_in(n, ATEN_MUL, aten_of(centered), aten_of(per_element(n, &p, p.scale)),
                        product);
}

/// The scale is a Python float here, so even a 16-bit result is multiplied in f32.
static MlirValue dequantize_per_tensor(aten_node *n) {
  MlirValue codes = source(n);
  parameters p = decomposed_parameters(n);
  qopt_format product = aten_math_format(n->format);
  double scale;
  p.scale = qopt_match_splat(p.scale, &scale)
                ? qopt_splat(n->b, product, qopt_shape_of(p.scale), scale)
                : aten_cast(n, narrowed(n, p.scale), product);
  return dequantize(n, codes, p, n->format, product);
}

static MlirValue dequantize_decomposed(aten_node *n) {
  MlirValue codes = source(n);
  parameters p = decomposed_parameters(n);
  qopt_format difference = aten_promote(n, qopt_format_of(codes), p.zero_format);
  return dequantize(n, codes, p, difference, aten_promote(n, difference, qopt_format_of(p.scale)));
}

/// Stored codes outside the range that the graph states for them are a damaged model.
static void check_code_range(aten_node *n, MlirValue codes) {
  MlirOperation constant = qopt_produced_by(qopt_skip_reshapes(codes), QOPT_OP_CONSTANT);
  qopt_format format = qopt_format_of(codes);
  if (!qopt_present(constant) || (format != QOPT_I8 && format != QOPT_U8))
    return;
  int64_t min = aten_int(n, "quant_min", INT8_MIN), max = aten_int(n, "quant_max", UINT8_MAX);
  const uint8_t *bytes = qopt_constant_data(n->b->context, constant);
  int64_t count = bytes ? qopt_count_of(codes) : 0, width = qopt_last_dim(n->shape);
  for (int64_t i = 0; i < count; i++) {
    int code = format == QOPT_I8 ? (int8_t)bytes[i] : bytes[i];
    if (code < min || code > max)
      aten_reject(n, "the code %d at [%lld, %lld] is outside the range %lld to %lld", code,
                  (long long)(i / width), (long long)(i % width), (long long)min, (long long)max);
  }
}

static MlirValue dequantize_affine(aten_node *n) {
  MlirValue codes = source(n);
  check_code_range(n, codes);
  parameters p = affine_parameters(n);
  return dequantize(n, codes, p, n->format, aten_promote(n, n->format, qopt_format_of(p.scale)));
}

static MlirValue dequantize_float8(aten_node *n) {
  qopt_format product;
  MlirValue codes = source(n);
  parameters p = float8_parameters(n, &product);
  return dequantize(n, codes, p, QOPT_F32, product);
}

const aten_operator aten_quantizers[] = {
    {"torchao.quantize_affine_float8_non_decomposed", "default", quantize_float8},
    {"torchao.dequantize_affine_float8_non_decomposed", "default", dequantize_float8},
    {"torchao.quantize_affine", "default", quantize_affine},
    {"torchao.dequantize_affine", "default", dequantize_affine},
    {"quantized_decomposed.quantize_per_tensor", "default tensor tensor2", quantize_per_tensor},
    {"quantized_decomposed.dequantize_per_tensor", "default tensor tensor2", dequantize_per_tensor},
    {"quantized_decomposed.quantize_per_channel", "default", quantize_decomposed, PER_CHANNEL},
    {"quantized_decomposed.dequantize_per_channel", "default", dequantize_decomposed, PER_CHANNEL},
    {"quantized_decomposed.quantize_per_token", "default", quantize_decomposed, PER_TOKEN},
    {"quantized_decomposed.dequantize_per_token", "default", dequantize_decomposed, PER_TOKEN},
    {"quantized_decomposed.quantize_per_channel_group", "default", quantize_decomposed, PER_GROUP},
    {"quantized_decomposed.dequantize_per_channel_group", "default", dequantize_decomposed,
     PER_GROUP},
    {NULL},
};

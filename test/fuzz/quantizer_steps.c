// Steps that quantize and dequantize: as ops, and as the arithmetic that the patterns raise.
// The arithmetic is often slightly off the known formula, so that a pattern must decline.
#include "test/fuzz/generator.h"

#include <math.h>

qopt_format any_code_format(generator *g) {
  if (one_in(g, 5))
    return ONE_OF(g, qopt_format, QOPT_E4M3FNUZ, QOPT_E5M2FNUZ, QOPT_E2M3, QOPT_E3M2);
  return ONE_OF(g, qopt_format, QOPT_E4M3, QOPT_E4M3, QOPT_E5M2, QOPT_E2M1, QOPT_I8, QOPT_I8,
                QOPT_U8, QOPT_I4, QOPT_U4);
}

static qopt_format any_scale_format(generator *g, qopt_format computes_in) {
  qopt_format format = ONE_OF(g, qopt_format, QOPT_F32, QOPT_F32, QOPT_F32, QOPT_BF16, QOPT_F16,
                              QOPT_E8M0, QOPT_E4M3);
  return qopt_format_contains(computes_in, format) ? format : computes_in;
}

static MlirValue spread(generator *g, MlirValue parameter, MlirValue like, qopt_block block) {
  return qopt_broadcast_blocks(g->b, qopt_cast(g->b, parameter, qopt_format_of(like)),
                               qopt_shape_of(like), block);
}

/// Given scales, and perhaps zero points, with any way of applying them.
static qopt_quantized new_parameters(generator *g, qopt_format format, qopt_shape shape,
                                     qopt_block block, qopt_format computes_in) {
  qopt_shape grid = qopt_blocks_in(shape, block);
  qopt_quantized q = {.quantizer = qopt_quantizer_for(format, block)};
  q.scale = new_data(g, any_scale_format(g, computes_in), grid, (contents){SCALES});
  q.quantizer.apply = one_in(g, 2) ? QOPT_DIVIDE : (qopt_scale_use)below(g, 3);
  if (qopt_format_is_float(format)) {
    q.quantizer.saturate = !one_in(g, 3);
    return q;
  }
  if (one_in(g, 2)) {
    q.zero_point = new_data(g, one_in(g, 2) ? format : QOPT_I32, grid, (contents){ZERO_POINTS});
    q.quantizer.zero_point = one_in(g, 2) ? QOPT_AFTER_ROUNDING : QOPT_BEFORE_ROUNDING;
  }
  if (one_in(g, 4))
    q.quantizer.code_min = qopt_format_describe(format)->min + 1;
  if (one_in(g, 8))
    q.quantizer.code_max = 6;
  return q;
}

qopt_quantized new_codes(generator *g, qopt_format format, qopt_shape shape, qopt_block block,
                         qopt_format computes_in) {
  qopt_quantized q = new_parameters(g, format, shape, block, computes_in);
  q.codes = (one_in(g, 2) ? new_constant : new_argument)(g, format, shape, (contents){NUMBERS});
  return q;
}

// ---- Scales ----

static MlirValue scale_by_rule(generator *g, MlirValue x, qopt_quantizer q) {
  qopt_format format = qopt_format_of(x);
  q = qopt_quantizer_for(q.format, q.block);
  q.rule = (qopt_scale_rule)(1 + below(g, QOPT_RULE_TWO_LEVEL));
  bool is_power = q.rule > QOPT_RULE_RANGE && !qopt_rule_encodes(q.rule);
  if (is_power ? format != QOPT_F32 || !qopt_format_is_float(q.format) : format == QOPT_F64)
    q.rule = QOPT_RULE_AMAX;
  q.scale_format = is_power && format == QOPT_F32 ? QOPT_E8M0 : any_scale_format(g, format);
  q.divisor = one_in(g, 4) ? 1 : qopt_format_describe(q.format)->max;
  q.amax_min = one_in(g, 3) ? 1e-4 : 0;
  q.scale_min = one_in(g, 3) ? 0x1p-6 : 0;
  q.scale_max = one_in(g, 4) ? 448 : INFINITY;
  q.skip_nan = one_in(g, 4);
  q.power_of_two = q.rule == QOPT_RULE_ENCODE && one_in(g, 2);
  q.overflow_to_source = q.rule == QOPT_RULE_ENCODE && one_in(g, 2);
  MlirValue tensor_scale = QOPT_NO_VALUE;
  if (q.rule == QOPT_RULE_TWO_LEVEL || (q.rule <= QOPT_RULE_RANGE && one_in(g, 4)))
    tensor_scale = new_data(g, q.rule == QOPT_RULE_TWO_LEVEL ? QOPT_F32 : format, (qopt_shape){0},
                            (contents){SCALES});
  return qopt_scale(g->b, x, tensor_scale, q);
}

static MlirValue spelled_amax(generator *g, MlirValue x, qopt_block block, bool is_range) {
  qopt_builder *b = g->b;
  if (!is_range && !one_in(g, 4))
    return qopt_reduce(b, QOPT_MAX, qopt_unary(b, QOPT_OP_ABSF, x), block);
  MlirValue lo = qopt_binary_with(b, QOPT_OP_MINIMUMF, qopt_reduce(b, QOPT_MIN, x, block), 0);
  MlirValue hi = qopt_binary_with(b, QOPT_OP_MAXIMUMF, qopt_reduce(b, QOPT_MAX, x, block), 0);
  return is_range ? qopt_binary(b, QOPT_OP_SUBF, hi, lo)
                  : qopt_binary(b, QOPT_OP_MAXIMUMF, qopt_unary(b, QOPT_OP_NEGF, lo), hi);
}

static MlirValue spelled_linear_scale(generator *g, MlirValue amax, qopt_format codes) {
  qopt_builder *b = g->b;
  qopt_format format = qopt_format_of(amax);
  MlirValue scale = qopt_binary_with(b, QOPT_OP_DIVF, amax, qopt_format_describe(codes)->max);
  if (one_in(g, 4)) {
    MlirValue second_level = new_data(g, format, (qopt_shape){0}, (contents){SCALES});
    scale = qopt_binary(b, QOPT_OP_DIVF, scale,
                        qopt_broadcast_to(b, second_level, qopt_shape_of(scale)));
  }
  if (one_in(g, 2))
    scale =
        qopt_clamp(b, scale, ONE_OF(g, double, 0x1p-6, 1e-5, -1), one_in(g, 2) ? 448 : INFINITY);
  return qopt_cast_with(b, scale, any_scale_format(g, format), one_in(g, 4), false);
}

/// clamp(floor(log2 amax) + 127, 0, 254), as a byte or as the power of two that it stands for.
static MlirValue spelled_floor_log2(generator *g, MlirValue amax) {
  qopt_builder *b = g->b;
  MlirValue exponent = qopt_unary(b, QOPT_OP_FLOOR, qopt_unary(b, QOPT_OP_LOG2, amax));
  MlirValue byte = qopt_clamp(b, qopt_binary_with(b, QOPT_OP_ADDF, exponent, 127), 0, 254);
  if (one_in(g, 2))
    return qopt_bitcast(b, qopt_cast(b, byte, QOPT_U8), QOPT_E8M0);
  return qopt_unary(b, QOPT_OP_EXP2, qopt_binary_with(b, QOPT_OP_SUBF, byte, 127));
}

static MlirValue nan_byte_or(qopt_builder *b, MlirValue x, MlirValue byte) {
  MlirValue is_nan = qopt_compare(b, QOPT_CMPF_NE, x, x);
  return qopt_bitcast(b, qopt_select(b, is_nan, qopt_splat_like(b, byte, 255), byte), QOPT_E8M0);
}

/// torchao's FLOOR, CEIL and EVEN.
static MlirValue spelled_mx_byte(generator *g, MlirValue amax, qopt_format codes) {
  qopt_builder *b = g->b;
  const qopt_format_info *info = qopt_format_describe(codes);
  int64_t mode = below(g, 3);
  if (mode == 2) {
    MlirValue carried = qopt_binary_with(b, QOPT_OP_ADDI, qopt_bitcast(b, amax, QOPT_I32),
                                         1 << (22 - info->mantissa_bits));
    MlirValue power =
        qopt_bitcast(b, qopt_binary_with(b, QOPT_OP_ANDI, carried, -0x1p23), QOPT_F32);
    amax = qopt_select(b, qopt_compare(b, QOPT_CMPF_NE, amax, amax), qopt_splat_like(b, amax, NAN),
                       power);
  }
  MlirValue bits = qopt_bitcast(b, amax, QOPT_I32);
  MlirValue field =
      qopt_binary_with(b, QOPT_OP_ANDI, qopt_binary_with(b, QOPT_OP_SHRSI, bits, 23), 255);
  MlirValue exponent = qopt_binary_with(b, QOPT_OP_SUBI, field, 127);
  if (mode == 1) {
    MlirValue fraction = qopt_binary_with(b, QOPT_OP_ANDI, bits, 0x7FFFFF);
    MlirValue is_above = qopt_compare(b, QOPT_CMPI_GT, fraction, qopt_splat_like(b, bits, 0));
    exponent = qopt_binary(b, QOPT_OP_ADDI, exponent, qopt_cast(b, is_above, QOPT_I32));
  }
  exponent = qopt_clamp(b, qopt_binary_with(b, QOPT_OP_SUBI, exponent, logb(info->max)), -127, 128);
  return nan_byte_or(b, amax,
                     qopt_cast(b, qopt_binary_with(b, QOPT_OP_ADDI, exponent, 127), QOPT_U8));
}

/// torchao's RCEIL.
static MlirValue spelled_ceil_log2(qopt_builder *b, MlirValue amax, qopt_format codes) {
  MlirValue ratio = qopt_binary_with(b, QOPT_OP_DIVF, amax, qopt_format_describe(codes)->max);
  MlirValue exponent =
      qopt_clamp(b, qopt_unary(b, QOPT_OP_CEIL, qopt_unary(b, QOPT_OP_LOG2, ratio)), -127, 127);
  MlirValue byte = qopt_cast(b, qopt_binary_with(b, QOPT_OP_ADDF, exponent, 127), QOPT_U8);
  MlirValue is_inf = qopt_compare(b, QOPT_CMPF_EQ, qopt_unary(b, QOPT_OP_ABSF, ratio),
                                  qopt_splat_like(b, ratio, INFINITY));
  return nan_byte_or(b, ratio, qopt_select(b, is_inf, qopt_splat_like(b, byte, 254), byte));
}

static MlirValue spelled_scale(generator *g, MlirValue x, qopt_quantizer q) {
  int64_t formula = qopt_format_of(x) == QOPT_F32 ? below(g, 6) : 0;
  MlirValue amax = spelled_amax(g, x, q.block, formula < 3 && one_in(g, 4));
  if (one_in(g, 3))
    amax = qopt_clamp(g->b, amax, 1e-4, INFINITY);
  return formula < 3    ? spelled_linear_scale(g, amax, q.format)
         : formula == 3 ? spelled_floor_log2(g, amax)
         : formula == 4 ? spelled_mx_byte(g, amax, q.format)
                        : spelled_ceil_log2(g->b, amax, q.format);
}

// ---- Codes ----

static MlirValue spelled_quantize(generator *g, MlirValue x, qopt_quantized q) {
  qopt_builder *b = g->b;
  const qopt_quantizer *how = &q.quantizer;
  MlirValue scale = qopt_cast(b, q.scale, qopt_format_of(x));
  if (how->apply == QOPT_RECIPROCAL)
    scale = qopt_binary(b, QOPT_OP_DIVF, qopt_splat_like(b, scale, 1), scale);
  x = qopt_binary(b, how->apply == QOPT_DIVIDE ? QOPT_OP_DIVF : QOPT_OP_MULF, x,
                  spread(g, scale, x, how->block));
  double min, max;
  qopt_quantizer_code_range(how, &min, &max);
  if (qopt_format_is_float(how->format))
    return qopt_cast(b, how->saturate ? qopt_clamp(b, x, min, max) : x, how->format);

  max += one_in(g, 12) ? 0.5 : 0;
  if (!qopt_present(q.zero_point) && one_in(g, 2))
    return qopt_cast(b, qopt_unary(b, QOPT_OP_ROUNDEVEN, qopt_clamp(b, x, min, max)), how->format);
  if (how->zero_point != QOPT_BEFORE_ROUNDING)
    x = qopt_unary(b, QOPT_OP_ROUNDEVEN, x);
  if (qopt_present(q.zero_point))
    x = qopt_binary(b, QOPT_OP_ADDF, x, spread(g, q.zero_point, x, how->block));
  if (how->zero_point == QOPT_BEFORE_ROUNDING)
    x = qopt_unary(b, QOPT_OP_ROUNDEVEN, x);
  return qopt_cast(b, qopt_clamp(b, x, min, max), how->format);
}

static MlirValue quantize_as(generator *g, MlirValue x, qopt_quantized q) {
  bool holds_scale = qopt_format_contains(qopt_format_of(x), qopt_format_of(q.scale));
  return !holds_scale || one_in(g, 2) ? spelled_quantize(g, x, q) : qopt_quantize(g->b, x, q);
}

qopt_quantized quantized(generator *g, MlirValue x) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_format format = any_code_format(g);
  qopt_quantized q = new_parameters(g, format, shape, any_block(g, shape), qopt_format_of(x));
  if (!one_in(g, 3))
    q.scale = (one_in(g, 2) ? scale_by_rule : spelled_scale)(g, x, q.quantizer);
  q.codes = quantize_as(g, x, q);
  return q;
}

MlirValue dequantized(generator *g, qopt_quantized q, qopt_format format) {
  qopt_builder *b = g->b;
  if (qopt_format_contains(format, qopt_format_of(q.scale)) && one_in(g, 2))
    return qopt_dequantize(b, q, format);
  MlirValue x = qopt_cast(b, q.codes, format);
  if (qopt_present(q.zero_point))
    x = qopt_binary(b, QOPT_OP_SUBF, x, spread(g, q.zero_point, x, q.quantizer.block));
  return qopt_binary(b, QOPT_OP_MULF, x, spread(g, q.scale, x, q.quantizer.block));
}

// ---- Steps ----

static MlirValue quantize(generator *g) {
  MlirValue x = pick_float(g);
  if (one_in(g, 3))
    x = qopt_cast(g->b, x, QOPT_F32);
  qopt_quantized q = quantized(g, x);
  if (one_in(g, 2))
    offer(g, q.scale);
  return one_in(g, 3) ? dequantized(g, q, any_float(g)) : q.codes;
}

static qopt_quantized given_codes(generator *g, qopt_format computes_in) {
  qopt_shape shape = qopt_shape_of(pick(g));
  qopt_format format = any_code_format(g);
  return new_codes(g, format, shape, any_block(g, shape), computes_in);
}

static MlirValue dequantize(generator *g) {
  qopt_format format = any_float(g);
  MlirValue x = dequantized(g, given_codes(g, format), format);
  return one_in(g, 2) ? any_view_of(g, x) : x;
}

static MlirValue requantize(generator *g) {
  qopt_format through = any_float(g), format = any_code_format(g);
  qopt_quantized from = given_codes(g, through);
  qopt_shape shape = qopt_shape_of(from.codes);
  qopt_quantized to = new_parameters(g, format, shape, any_block(g, shape), through);
  return qopt_requantize(g->b, from, through, to);
}

/// What may lie between a dequantize and a quantize that the folds see through.
static MlirValue on_the_way(generator *g, MlirValue x, qopt_quantized q) {
  qopt_shape shape = qopt_shape_of(x);
  bool has_one_scale = qopt_block_equal(q.quantizer.block, qopt_whole_tensor(shape.rank));
  switch (below(g, has_one_scale ? 8 : 5)) {
  case 0:
    return x;
  case 1:
    return qopt_cast(g->b, x, any_float(g));
  case 2:
    return qopt_clamp(g->b, x, 0, one_in(g, 4) ? 6 : INFINITY);
  case 3:
  case 4:
    q.codes = new_argument(g, q.quantizer.format, shape, (contents){NUMBERS});
    MlirValue y = dequantized(g, q, qopt_format_of(x));
    if (has_one_scale && shape.rank > 0 && one_in(g, 2))
      return qopt_concat(g->b, (MlirValue[]){x, y}, 2, (int)below(g, shape.rank));
    return qopt_binary(g->b, QOPT_OP_MAXIMUMF, x, y);
  case 5:
    return qopt_reduce(g->b, QOPT_MAX, x, any_block(g, shape));
  default:
    return any_view_of(g, x);
  }
}

static MlirValue round_trip(generator *g) {
  qopt_format format = any_float(g), codes = any_code_format(g);
  qopt_shape shape = qopt_shape_of(pick(g));
  qopt_block block = one_in(g, 2) ? qopt_whole_tensor(shape.rank) : any_block(g, shape);
  qopt_quantized q = new_codes(g, codes, shape, block, format);
  MlirValue x = on_the_way(g, dequantized(g, q, format), q);
  if (qopt_shape_of(x).rank != shape.rank)
    q.quantizer.block = qopt_whole_tensor(qopt_shape_of(x).rank);
  if (one_in(g, 5))
    q = new_parameters(g, codes, qopt_shape_of(x), q.quantizer.block, qopt_format_of(x));
  return quantize_as(g, x, q);
}

static MlirValue bytes_with(qopt_builder *b, qopt_op_kind kind, MlirValue bytes, double number) {
  return qopt_cast(b, qopt_binary_with(b, kind, qopt_cast(b, bytes, QOPT_I32), number), QOPT_U8);
}

/// codes[::2] | codes[1::2] << 4
static MlirValue pack_nibbles(generator *g) {
  qopt_builder *b = g->b;
  MlirValue codes = qopt_cast(b, pick_float_of_rank(g, 1), one_in(g, 4) ? QOPT_U8 : QOPT_U4);
  codes = qopt_cast(b, codes, QOPT_U8);
  qopt_shape shape = qopt_shape_of(codes);
  int axis = one_in(g, 4) ? 0 : shape.rank - 1;
  qopt_dim pairs = qopt_dim_floor_div(shape.dims[axis], 2);
  MlirValue low = qopt_cast(b, qopt_slice(b, codes, axis, 0, pairs, 2), QOPT_I32);
  MlirValue high = bytes_with(b, QOPT_OP_SHLI, qopt_slice(b, codes, axis, 1, pairs, 2), 4);
  return qopt_cast(b, qopt_binary(b, QOPT_OP_ORI, low, qopt_cast(b, high, QOPT_I32)), QOPT_U8);
}

/// stack([bytes & 15, bytes >> 4], dim=-1)
static MlirValue unpack_nibbles(generator *g) {
  qopt_builder *b = g->b;
  MlirValue bytes = qopt_cast(b, pick(g), QOPT_U8);
  qopt_shape shape = qopt_shape_of(bytes);
  shape.dims[shape.rank++] = 1;
  MlirValue low = qopt_reshape(b, bytes_with(b, QOPT_OP_ANDI, bytes, 15), shape);
  MlirValue high = qopt_reshape(b, bytes_with(b, QOPT_OP_SHRSI, bytes, 4), shape);
  return shape.rank > 5
             ? bytes
             : qopt_concat(b, (MlirValue[]){low, high}, 2, one_in(g, 4) ? 0 : shape.rank - 1);
}

const step quantizer_steps[] = {{quantize, 16},  {dequantize, 4},   {requantize, 1},
                                {round_trip, 8}, {pack_nibbles, 1}, {unpack_nibbles, 1},
                                {NULL, 0}};

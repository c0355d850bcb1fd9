#include "passes/error_probes.h"

#include "dialect/experts.h"
#include "dialect/window.h"
#include "passes/match.h"

#include <math.h>
#include <string.h>

typedef struct prober {
  qopt_builder b;
  /// stb_ds map. The ideal of codes is in f32, and keeps the fraction that rounding drops.
  struct {
    const void *key;
    MlirValue value;
  } *ideals;
  qopt_original_fn original;
  void *user;
  qopt_error_probe *probes;
  MlirValue *statistics;
} prober;

static MlirValue ideal_of(prober *p, MlirValue value) {
  return hmgeti(p->ideals, value.ptr) < 0 ? value : hmget(p->ideals, value.ptr);
}

static bool is_unrounded(prober *p, MlirValue value) {
  return qopt_format_of(ideal_of(p, value)) != qopt_format_of(value);
}

static MlirValue wide(prober *p, MlirValue value) {
  return qopt_cast(&p->b, value, QOPT_F32);
}

// ---- Between values and codes, without rounding ----

static MlirValue spread(prober *p, const qopt_quantized *q, MlirValue parameter) {
  return qopt_broadcast_blocks(&p->b, wide(p, parameter), qopt_shape_of(q->codes),
                               q->quantizer.block);
}

static MlirValue equals_zero(qopt_builder *b, MlirValue x) {
  return qopt_compare(b, QOPT_CMPF_EQ, x, qopt_splat_like(b, x, 0));
}

static MlirValue encode(prober *p, MlirValue x, qopt_quantized q) {
  qopt_builder *b = &p->b;
  x = wide(p, x);
  if (qopt_present(q.scale)) {
    MlirValue scale = spread(p, &q, q.scale);
    x = qopt_select(
        b, equals_zero(b, scale), scale,
        qopt_binary(b, q.quantizer.apply == QOPT_MULTIPLY ? QOPT_OP_MULF : QOPT_OP_DIVF, x, scale));
  }
  return qopt_present(q.zero_point) ? qopt_binary(b, QOPT_OP_ADDF, x, spread(p, &q, q.zero_point))
                                    : x;
}

static MlirValue decode(prober *p, qopt_quantized q, qopt_op_kind by_scale) {
  MlirValue x = wide(p, q.codes);
  if (qopt_present(q.zero_point))
    x = qopt_binary(&p->b, QOPT_OP_SUBF, x, spread(p, &q, q.zero_point));
  return qopt_present(q.scale) ? qopt_binary(&p->b, by_scale, x, spread(p, &q, q.scale)) : x;
}

static qopt_quantized idealized(prober *p, qopt_quantized q) {
  return (qopt_quantized){ideal_of(p, q.codes), ideal_of(p, q.scale), ideal_of(p, q.zero_point),
                          q.quantizer};
}

// ---- Statistics ----

static MlirValue total(qopt_builder *b, MlirValue x) {
  x = qopt_cast(b, x, QOPT_F64);
  x = qopt_reduce(b, QOPT_SUM, qopt_binary(b, QOPT_OP_MULF, x, x),
                  qopt_whole_tensor(qopt_shape_of(x).rank));
  return qopt_reshape(b, x, (qopt_shape){1, {1}});
}

/// Equal infinities, such as a mask's, make no noise and are no signal.
static void compare(qopt_builder *b, MlirValue x, MlirValue actual, MlirValue *sums) {
  MlirValue zero = qopt_splat_like(b, x, 0), is_same = qopt_compare(b, QOPT_CMPF_EQ, x, actual);
  MlirValue is_infinite = qopt_compare(b, QOPT_CMPF_EQ, qopt_unary(b, QOPT_OP_ABSF, x),
                                       qopt_splat_like(b, x, INFINITY));
  sums[0] = total(b, qopt_select(b, is_infinite, zero, x));
  sums[1] = total(b, qopt_select(b, is_same, zero, qopt_binary(b, QOPT_OP_SUBF, x, actual)));
}

/// Codes are clipped if they lie more than half a step beyond the last.
static MlirValue count_clipped(qopt_builder *b, MlirValue codes, const qopt_quantizer *quantizer) {
  const qopt_format_info *info = qopt_format_describe(quantizer->format);
  double min = info->min, max = info->max;
  if (!info->is_float)
    qopt_quantizer_code_range(quantizer, &min, &max);
  double slack = (info->is_float ? ldexp(1, ilogb(max) - info->mantissa_bits) : 1) * 0.501;
  return total(
      b, qopt_compare(b, QOPT_CMPF_NE, codes, qopt_clamp(b, codes, min - slack, max + slack)));
}

/// `actual` is what `x` became. `clipped` may be null.
static void add_probe(prober *p, qopt_error_probe probe, MlirValue x, MlirValue ideal,
                      MlirValue actual, MlirValue clipped) {
  qopt_builder *b = &p->b;
  qopt_shape one = {1, {1}};
  MlirValue sums[QOPT_STATISTICS];
  x = wide(p, x);
  sums[QOPT_ELEMENTS] = qopt_cast(b, qopt_splat_dim(b, QOPT_I64, one, qopt_count_of(x)), QOPT_F64);
  compare(b, x, actual, &sums[QOPT_SIGNAL]);
  compare(b, wide(p, ideal), actual, &sums[QOPT_IDEAL_SIGNAL]);
  sums[QOPT_CLIPPED] = qopt_present(clipped) ? clipped : qopt_splat(b, QOPT_F64, one, -1);
  sums[QOPT_FLUSHED] =
      total(b, qopt_binary(b, QOPT_OP_ANDI, equals_zero(b, actual),
                           qopt_compare(b, QOPT_CMPF_NE, x, qopt_splat_like(b, x, 0))));
  arrput(p->probes, probe);
  arrput(p->statistics, qopt_concat(b, sums, QOPT_STATISTICS, 0));
}

// ---- Names ----

enum { MAX_STEPS = 8 };

static qopt_label location_of(MlirOperation op) {
  return qopt_print_location(mlirOperationGetLocation(op));
}

static qopt_label name_of(MlirOperation op) {
  MlirLocation location = mlirOperationGetLocation(op);
  return mlirLocationIsAName(location)
             ? qopt_labelf("%s", mlirIdentifierStr(mlirLocationNameGetName(location)).data)
             : location_of(op);
}

/// "layers.0.q_proj/mm" is in the layer "layers.0.q_proj".
static qopt_label layer_of(MlirOperation op) {
  qopt_label name = name_of(op);
  char *slash = strrchr(name.text, '/');
  if (slash && slash > name.text && mlirLocationIsAName(mlirOperationGetLocation(op)))
    *slash = '\0';
  return name;
}

static bool multiplies(MlirOperation op) {
  return qopt_is_product(op) || qopt_kind(op) == QOPT_OP_MATMUL;
}

/// The earliest product that reads the codes, however they are dequantized and viewed.
static MlirOperation find_reader(MlirValue value, int depth, bool *is_input) {
  MlirOperation earliest = QOPT_NO_OP;
  QOPT_EACH_USE(use, value) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    qopt_op_kind kind = qopt_kind(user);
    bool as_input = mlirOpOperandGetOperandNumber(use) == 0;
    bool passes = as_input && (qopt_class(user) == QOPT_CLASS_VIEW || kind == QOPT_OP_CAST ||
                               kind == QOPT_OP_DEQUANTIZE || kind == QOPT_OP_MULF);
    if (!multiplies(user))
      user =
          passes && depth > 0 ? find_reader(qopt_result(user), depth - 1, &as_input) : QOPT_NO_OP;
    if (qopt_present(user) &&
        (!qopt_present(earliest) || mlirOperationIsBeforeInBlock(user, earliest))) {
      earliest = user;
      *is_input = as_input;
    }
  }
  return earliest;
}

/// The nearest op, going back along first operands, that is in a layer.
static MlirOperation find_maker(MlirOperation op) {
  MlirOperation maker = op;
  for (int step = 0; step < MAX_STEPS && qopt_present(maker); step++) {
    if (strcmp(layer_of(maker).text, name_of(maker).text) != 0)
      return maker;
    maker = qopt_producer(qopt_operand(maker, 0));
  }
  return op;
}

/// Flows that insert quantizers afterwards put them in no layer, so a neighbour's counts.
static qopt_error_probe describe(MlirOperation op) {
  bool is_input = false, is_weight = qopt_is_constant_expression(qopt_operand(op, 0));
  MlirOperation reader = find_reader(qopt_result(op), MAX_STEPS, &is_input);
  MlirOperation named = qopt_present(reader) ? reader : find_maker(op);
  return (qopt_error_probe){layer_of(named), location_of(op),
                            is_weight  ? "weight"
                            : is_input ? "input"
                                       : "activation",
                            qopt_format_of(qopt_result(op))};
}

// ---- Ideals ----

static bool is_narrow_float(qopt_format format) {
  return qopt_format_is_float(format) && qopt_format_bits(format) <= 8 && format != QOPT_E8M0;
}

/// A cast to a narrow float counts, as a quantize whose scale has been applied already.
static bool quantizes(MlirOperation op) {
  return qopt_kind(op) == QOPT_OP_QUANTIZE ||
         (qopt_kind(op) == QOPT_OP_CAST && is_narrow_float(qopt_format_of(qopt_result(op))) &&
          qopt_format_bits(qopt_format_of(qopt_operand(op, 0))) > 8);
}

static MlirValue probe_quantize(prober *p, MlirOperation op, qopt_error_probe probe) {
  MlirValue x = qopt_operand(op, 0), codes = qopt_result(op);
  qopt_quantized q = {codes, .quantizer = qopt_quantizer_for(probe.format, qopt_whole_tensor(0))};
  if (qopt_kind(op) == QOPT_OP_QUANTIZE)
    q = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  MlirValue actual = decode(p, q, q.quantizer.apply == QOPT_MULTIPLY ? QOPT_OP_DIVF : QOPT_OP_MULF);
  // Without a scale of its own, its ideal is in the units of another.
  add_probe(p, probe, x, qopt_present(q.scale) ? ideal_of(p, x) : x, actual,
            count_clipped(&p->b, encode(p, x, q), &q.quantizer));
  return encode(p, ideal_of(p, x), idealized(p, q));
}

/// The narrowest format that constant `value` is computed from.
static qopt_format stored_format(MlirValue value) {
  qopt_format format = qopt_format_of(value);
  MlirOperation op = qopt_producer(value);
  if (!qopt_present(op) || qopt_num_operands(op) == 0)
    return format;
  qopt_format inner = stored_format(qopt_operand(op, 0));
  return qopt_format_bits(inner) < qopt_format_bits(format) ? inner : format;
}

/// Whether the values of a weight are bare codes, or have only the first of NVFP4's two scales.
static bool lacks_scale(MlirValue value) {
  MlirOperation op = qopt_producer(value);
  if (qopt_kind(op) == QOPT_OP_DEQUANTIZE)
    return qopt_quantizer_of(op).scale_format == QOPT_E4M3;
  return qopt_kind(op) != QOPT_OP_MULF &&
         (qopt_num_operands(op) == 0 || lacks_scale(qopt_operand(op, 0)));
}

/// That scale is the last constant which multiplies the matmul's result, as a whole or by column.
static bool find_late_scale(qopt_builder *b, MlirOperation matmul, qopt_quantized *weight) {
  qopt_dim columns = qopt_last_dim(qopt_shape_of(weight->codes));
  for (MlirOperation op = qopt_only_user(qopt_result(matmul)); qopt_present(op);
       op = qopt_only_user(qopt_result(op))) {
    qopt_op_kind kind = qopt_kind(op);
    if (kind != QOPT_OP_MULF && kind != QOPT_OP_CAST && kind != QOPT_OP_RESHAPE)
      break;
    if (kind != QOPT_OP_MULF || !qopt_is_spread(qopt_operand(op, 1)))
      continue;
    MlirValue factor = qopt_operand(op, 1);
    factor = qopt_spread_source(b, factor, qopt_spread_block(factor));
    qopt_dim count = qopt_count_of(factor);
    if (qopt_is_constant_expression(factor) && (count == 1 || count == columns)) {
      weight->scale = factor;
      weight->quantizer.block = qopt_block_along(2, 1, count == 1 ? QOPT_WHOLE_AXIS : 1, 0);
    }
  }
  return qopt_present(weight->scale);
}

/// The ideal of a product's quantized weight; null unless its original is known.
static MlirValue probe_weight(prober *p, MlirOperation op, qopt_quantized weight) {
  qopt_builder *b = &p->b;
  if (!qopt_is_constant_expression(weight.codes))
    return QOPT_NO_VALUE;
  qopt_error_probe probe = {layer_of(op), location_of(op), "weight", stored_format(weight.codes)};
  MlirValue original = qopt_format_bits(probe.format) <= 8
                           ? p->original(p->user, b, probe.layer.text)
                           : QOPT_NO_VALUE;
  if (!qopt_present(original) || qopt_shape_of(original).rank < 2)
    return QOPT_NO_VALUE;
  bool is_matmul = qopt_kind(op) == QOPT_OP_MATMUL;
  if (qopt_kind(op) != QOPT_OP_EXPERTS)
    original = is_matmul
                   ? qopt_transpose_matrix(b, original)
                   : qopt_transpose(b, original, qopt_channels_last(qopt_shape_of(original).rank));
  bool is_scaled_late = !qopt_present(weight.scale) && lacks_scale(weight.codes);
  if (!qopt_shape_equal(qopt_shape_of(original), qopt_shape_of(weight.codes)) ||
      (is_scaled_late &&
       (!is_matmul || qopt_shape_of(original).rank != 2 || !find_late_scale(b, op, &weight))))
    return QOPT_NO_VALUE;
  add_probe(p, probe, original, original, decode(p, weight, QOPT_OP_MULF), QOPT_NO_VALUE);
  return is_scaled_late ? encode(p, original, weight) : wide(p, original);
}

static MlirValue ideal_product(prober *p, MlirOperation op) {
  qopt_quantized input = {qopt_operand(op, 0)}, weight = {qopt_operand(op, 1)};
  if (qopt_is_product(op)) {
    input = qopt_quantized_of(op, QOPT_ROLE_FIRST);
    weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  }
  MlirValue w = probe_weight(p, op, weight);
  if (!qopt_present(w) && hmgeti(p->ideals, input.codes.ptr) < 0 &&
      hmgeti(p->ideals, weight.codes.ptr) < 0)
    return QOPT_NO_VALUE;
  MlirValue x = decode(p, idealized(p, input), QOPT_OP_MULF);
  w = qopt_present(w) ? w : decode(p, idealized(p, weight), QOPT_OP_MULF);
  if (qopt_kind(op) == QOPT_OP_CONV)
    return qopt_conv_op(&p->b, (qopt_quantized){x}, (qopt_quantized){w}, qopt_window_of(op),
                        qopt_int_of(op, "groups", 1));
  if (qopt_kind(op) == QOPT_OP_EXPERTS)
    return qopt_experts_like(&p->b, op, (qopt_quantized){x}, (qopt_quantized){w});
  return qopt_kind(op) == QOPT_OP_MATMUL
             ? qopt_matmul_op(&p->b, x, w)
             : qopt_linear(&p->b, (qopt_quantized){x}, (qopt_quantized){w}, QOPT_F32);
}

/// For an op that needs real codes, such as one that packs them. Their rounding then stays.
static MlirValue rounded_ideal(prober *p, MlirValue value) {
  const qopt_format_info *info = qopt_format_describe(qopt_format_of(value));
  MlirValue x = ideal_of(p, value);
  if (!is_unrounded(p, value))
    return x;
  x = qopt_clamp(&p->b, info->is_float ? x : qopt_unary(&p->b, QOPT_OP_ROUNDEVEN, x), info->min,
                 info->max);
  return qopt_cast(&p->b, x, qopt_format_of(value));
}

static MlirValue ideal_result(prober *p, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_format format = qopt_format_of(qopt_result(op));
  bool is_touched = false, has_unrounded = false;
  for (int i = 0; i < qopt_num_operands(op); i++) {
    is_touched |= hmgeti(p->ideals, qopt_operand(op, i).ptr) >= 0;
    has_unrounded |= is_unrounded(p, qopt_operand(op, i));
  }
  if (!is_touched)
    return QOPT_NO_VALUE;
  if (kind == QOPT_OP_DEQUANTIZE)
    return qopt_cast(&p->b,
                     decode(p, idealized(p, qopt_quantized_of(op, QOPT_ROLE_FIRST)), QOPT_OP_MULF),
                     format);
  if (kind == QOPT_OP_CAST && has_unrounded && format != QOPT_BOOL)
    return qopt_cast(&p->b, ideal_of(p, qopt_operand(op, 0)),
                     qopt_format_is_float(format) && qopt_format_bits(format) > 8 ? format
                                                                                  : QOPT_F32);

  bool moves_codes = qopt_class(op) == QOPT_CLASS_VIEW && has_unrounded && kind != QOPT_OP_GATHER;
  MlirValue *operands = NULL;
  for (int i = 0; i < qopt_num_operands(op); i++)
    arrput(operands, moves_codes ? wide(p, ideal_of(p, qopt_operand(op, i)))
                                 : rounded_ideal(p, qopt_operand(op, i)));
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  MlirValue ideal = qopt_build_like(&p->b, op, operands, shape);
  if (moves_codes)
    mlirValueSetType(ideal, qopt_tensor_type(p->b.mlir, QOPT_F32, shape));
  arrfree(operands);
  return ideal;
}

qopt_error_probe *qopt_add_error_probes(qopt_context *context, MlirOperation function,
                                        qopt_original_fn original, void *user) {
  MlirOperation end = mlirBlockGetTerminator(qopt_body(function));
  MlirOperation *ops = qopt_list_ops(qopt_body(function));
  prober p = {qopt_builder_before(context, end), .original = original, .user = user};
  for (ptrdiff_t i = 0; i < arrlen(ops); i++) {
    MlirOperation op = ops[i];
    if (qopt_op_describe(qopt_kind(op))->op_class == QOPT_CLASS_OTHER)
      continue;
    MlirValue ideal = quantizes(op)    ? probe_quantize(&p, op, describe(op))
                      : multiplies(op) ? ideal_product(&p, op)
                                       : ideal_result(&p, op);
    if (qopt_present(ideal))
      hmput(p.ideals, qopt_result(op).ptr, ideal);
  }
  for (int i = 0; i < qopt_num_operands(end); i++) {
    MlirValue x = qopt_operand(end, i);
    if (qopt_format_is_float(qopt_format_of(x)) && !is_unrounded(&p, x) &&
        qopt_result_updates(function, i) < 0)
      add_probe(
          &p, (qopt_error_probe){qopt_result_name(function, i), {""}, "output", qopt_format_of(x)},
          x, ideal_of(&p, x), wide(&p, x), QOPT_NO_VALUE);
  }
  qopt_function_append_results(context, function, p.statistics, (int)arrlen(p.statistics));
  arrfree(p.statistics);
  hmfree(p.ideals);
  arrfree(ops);
  return p.probes;
}

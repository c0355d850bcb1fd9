// The native functions of fold.pdll.
#include "dialect/constant.h"
#include "dialect/reference.h"
#include "dialect/window.h"
#include "passes/sink.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char qopt_fold_pdl[];

enum { MAX_CASTS = 4, MAX_CHECKED_SCALES = 1 << 14 };

/// dequantize -> casts -> quantize, with what it takes to record a refusal.
typedef struct round_trip {
  qopt_context *context;
  const char *name;
  MlirOperation quantize;
  qopt_quantized from, to;
  int num_formats;
  qopt_format formats[MAX_CASTS + 1]; ///< That the value passes through, last first.
} round_trip;

#define DECLINE(trip, ...)                                                                         \
  qopt_note_declined((trip)->context, (trip)->name, (trip)->quantize, __VA_ARGS__)

static MlirOperation dequantize_behind_casts(MlirValue value, round_trip *trip) {
  for (int casts = 0; casts <= MAX_CASTS; casts++) {
    MlirOperation op = qopt_producer(value);
    qopt_format format = qopt_format_of(value);
    trip->formats[trip->num_formats++] = format;
    if (qopt_kind(op) != QOPT_OP_CAST || qopt_has_attr(op, "saturate") ||
        !qopt_format_is_float(format) || !qopt_format_is_arithmetic(format))
      return qopt_produced_by(value, QOPT_OP_DEQUANTIZE);
    value = qopt_operand(op, 0);
  }
  return QOPT_NO_OP;
}

/// Whether `value` is what the quantize reads, directly or through the op that the rewrite is
/// about.
static bool is_in_place(const char *name, MlirValue value, MlirOperation quantize) {
  MlirValue source = qopt_operand(quantize, 0);
  MlirOperation between = qopt_producer(source);
  if (strcmp(name, "cancel-round-trip") == 0)
    return qopt_same(source, value);
  if (strcmp(name, "relu-on-codes") == 0)
    return qopt_kind(between) == QOPT_OP_CLAMP && qopt_real_of(between, "min", 1) == 0 &&
           !qopt_has_attr(between, "max");
  return qopt_kind(between) == QOPT_OP_MAXIMUMF ||
         (qopt_kind(between) == QOPT_OP_REDUCE && qopt_reduce_kind_of(between) == QOPT_MAX);
}

static bool find_round_trip(qopt_match *m, round_trip *trip) {
  *trip = (round_trip){m->b.context, qopt_as_string(qopt_attr_arg(m, 2), ""), qopt_op_arg(m, 1)};
  MlirValue value = qopt_value_arg(m, 0);
  if (qopt_kind(trip->quantize) != QOPT_OP_QUANTIZE ||
      !is_in_place(trip->name, value, trip->quantize))
    return false;
  MlirOperation dequantize = dequantize_behind_casts(value, trip);
  if (!qopt_present(dequantize))
    return false;
  trip->from = qopt_quantized_of(dequantize, QOPT_ROLE_FIRST);
  trip->to = qopt_quantized_of(trip->quantize, QOPT_ROLE_FIRST);
  return true;
}

/// The fewest digits, and at least two, that tell an f32 from its neighbours: 1.09e-4.
static qopt_label print_scale(double scale) {
  qopt_label text;
  for (int digits = 1; digits < 17; digits++) {
    text = qopt_labelf("%.*e", digits, scale);
    if ((float)strtod(text.text, NULL) == (float)scale)
      break;
  }
  char *exponent = strchr(text.text, 'e');
  return exponent ? qopt_labelf("%.*se%ld", (int)(exponent - text.text), text.text,
                                strtol(exponent + 1, NULL, 10))
                  : text;
}

/// Element `index`, where no zero point at all counts as 0.
static bool known_parameter(const round_trip *trip, MlirValue value, int64_t index,
                            double *number) {
  *number = 0;
  return !qopt_present(value) || qopt_known_element(trip->context, value, index, number);
}

/// Whether the codes can be Inf, which a saturating quantize would not give back.
static bool may_be_infinite(MlirValue codes) {
  MlirOperation op = qopt_producer(codes);
  if (qopt_class(op) != QOPT_CLASS_VIEW)
    return qopt_kind(op) != QOPT_OP_QUANTIZE || !qopt_quantizer_of(op).saturate;
  for (int i = 0; i < (qopt_kind(op) == QOPT_OP_CONCAT ? qopt_num_operands(op) : 1); i++)
    if (may_be_infinite(qopt_operand(op, i)))
      return true;
  return false;
}

/// Sends every code that can occur around the trip, on the reference evaluator.
static bool every_code_returns(const round_trip *trip, double from_scale, double to_scale,
                               double zero_point) {
  qopt_format format = trip->from.quantizer.format;
  double min = -INFINITY, max = INFINITY;
  MlirOperation maker = qopt_produced_by(qopt_skip_reshapes(trip->from.codes), QOPT_OP_QUANTIZE);
  if (qopt_present(maker) && !qopt_format_is_float(format)) {
    qopt_quantizer made_by = qopt_quantizer_of(maker);
    qopt_quantizer_code_range(&made_by, &min, &max);
  }
  for (uint64_t code = 0; code < UINT64_C(1) << qopt_format_bits(format); code++) {
    double value = qopt_format_decode(format, code);
    if (((value < min || value > max) && value != 0) ||
        (isinf(value) && !may_be_infinite(trip->from.codes)))
      continue;
    double x = qopt_dequantize_number(&trip->from.quantizer, trip->formats[trip->num_formats - 1],
                                      value, from_scale, zero_point);
    for (int i = trip->num_formats - 2; i >= 0; i--)
      x = qopt_format_decode(trip->formats[i], qopt_format_encode(trip->formats[i], x, false));
    uint64_t back =
        qopt_quantize_number(&trip->to.quantizer, trip->formats[0], x, to_scale, zero_point);
    if (back != code && !(isnan(value) && isnan(qopt_format_decode(format, back))))
      return DECLINE(trip, "the code %g would come back as %g", value,
                     qopt_format_decode(format, back));
  }
  return true;
}

static bool known_trip_is_exact(const round_trip *trip, int64_t count) {
  double checked[2] = {NAN, NAN};
  for (int64_t i = 0; i < count; i++) {
    double from = 0, to = 0, from_zero = 0, to_zero = 0;
    known_parameter(trip, trip->from.scale, i, &from);
    known_parameter(trip, trip->to.scale, i, &to);
    known_parameter(trip, trip->from.zero_point, i, &from_zero);
    known_parameter(trip, trip->to.zero_point, i, &to_zero);
    // A multiplier stands for its reciprocal, so there only the codes can tell.
    if (from != to && trip->to.quantizer.apply != QOPT_MULTIPLY)
      return DECLINE(trip, "scales differ: %s and %s", print_scale(from).text,
                     print_scale(to).text);
    if (from_zero != to_zero)
      return DECLINE(trip, "zero points differ: %g and %g", from_zero, to_zero);
    if ((from != checked[0] || from_zero != checked[1] || from != to) &&
        !every_code_returns(trip, from, to, from_zero))
      return false;
    checked[0] = from;
    checked[1] = from_zero;
  }
  return true;
}

static bool is_same_value(MlirValue a, MlirValue b) {
  return qopt_same(qopt_skip_reshapes(a), qopt_skip_reshapes(b));
}

/// Any normal scale does, if the largest code times it is finite: docs/numerics.md.
static bool run_time_trip_is_exact(const round_trip *trip) {
  if (!is_same_value(trip->from.scale, trip->to.scale) || trip->to.quantizer.apply == QOPT_MULTIPLY)
    return DECLINE(trip, "the scales are not known to be equal");
  if (!is_same_value(trip->from.zero_point, trip->to.zero_point))
    return DECLINE(trip, "the zero points are not known to be equal");
  for (int i = 0; i < trip->num_formats; i++)
    if (!qopt_format_contains(trip->formats[i], QOPT_F32))
      return DECLINE(trip, "the scale is not known, and some would lose codes in %s",
                     qopt_format_name(trip->formats[i]));
  return every_code_returns(trip, 1, 1, 0);
}

static bool round_trip_is_exact(qopt_match *m) {
  round_trip trip;
  if (!find_round_trip(m, &trip))
    return false;
  qopt_format format = trip.from.quantizer.format;
  if (format != trip.to.quantizer.format)
    return DECLINE(&trip, "formats differ: %s and %s", qopt_format_name(format),
                   qopt_format_name(trip.to.quantizer.format));
  if (qopt_format_bits(format) > 8)
    return DECLINE(&trip, "%s has too many codes to check", qopt_format_name(format));
  // After a reduction the shapes differ, but the scales are still one to one.
  bool keeps_shape = qopt_shape_equal(qopt_shape_of(trip.from.codes), qopt_shape_of(trip.to.codes));
  if (keeps_shape ? !qopt_block_equal(trip.from.quantizer.block, trip.to.quantizer.block)
                  : !qopt_shape_equal(qopt_shape_of(trip.from.scale), qopt_shape_of(trip.to.scale)))
    return DECLINE(&trip, "the scales cover different blocks");

  MlirValue parameters[] = {trip.from.scale, trip.to.scale, trip.from.zero_point,
                            trip.to.zero_point};
  qopt_dim count = qopt_count_of(trip.from.scale);
  bool is_known = count > 0, is_uniform = true;
  for (int i = 0; i < 4 && is_known; i++) {
    is_known = known_parameter(&trip, parameters[i], 0, &(double){0});
    is_uniform &= !qopt_present(parameters[i]) || qopt_match_splat(parameters[i], &(double){0});
  }
  if (is_known && !is_uniform && count > MAX_CHECKED_SCALES)
    return DECLINE(&trip, "there are too many scales to check");
  return is_known ? known_trip_is_exact(&trip, is_uniform ? 1 : count)
                  : run_time_trip_is_exact(&trip);
}

static bool has_positive_scale(qopt_match *m) {
  round_trip trip;
  if (!find_round_trip(m, &trip))
    return false;
  double scale = 1;
  int64_t count = qopt_match_splat(trip.from.scale, &scale) ? 1 : qopt_count_of(trip.from.scale);
  for (int64_t i = 0; i < count; i++) {
    if (!qopt_known_element(trip.context, trip.from.scale, i, &scale))
      return DECLINE(&trip, "the scale's sign is not known");
    if (!(scale > 0))
      return DECLINE(&trip, "the scale %s is not positive", print_scale(scale).text);
  }
  return true;
}

static bool has_one_scale_per_block_of(qopt_match *m) {
  MlirOperation dequantize = dequantize_behind_casts(qopt_value_arg(m, 0), &(round_trip){0}),
                reduce = qopt_op_arg(m, 1);
  if (!qopt_present(dequantize) || qopt_kind(reduce) != QOPT_OP_REDUCE)
    return false;
  qopt_block scales = qopt_quantizer_of(dequantize).block, reduced = qopt_block_of(reduce);
  qopt_shape grid = qopt_shape_of(qopt_operand(dequantize, 1));
  for (int axis = 0; axis < scales.rank; axis++)
    if (grid.dims[axis] != 1 && (reduced.size[axis] != 1 || scales.size[axis] != 1))
      return false;
  return true;
}

static bool is_relu(qopt_match *m) {
  return !qopt_has_attr(qopt_op_arg(m, 0), "max");
}

static const char *why_not_pool_codes(qopt_context *context, qopt_quantized q, qopt_window window) {
  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis axis = window.axes[i];
    if (qopt_shape_of(q.scale).dims[i + 1] != 1)
      return "a window may cover several scales";
    if ((axis.before || axis.after) &&
        (axis.dilation > 1 || axis.before >= axis.size || axis.after >= axis.size))
      return "a window may cover nothing but padding";
  }
  double scale;
  for (int64_t i = 0; i < qopt_count_of(q.scale); i++)
    if (!qopt_has_static_shape(q.scale) || !qopt_known_element(context, q.scale, i, &scale) ||
        !(scale > 0) || isinf(scale))
      return "the scale is not known to be positive and finite";
  int bits = qopt_format_bits(q.quantizer.format);
  return bits == 8 || bits == 16 ? NULL : "only codes of 8 or 16 bits are pooled";
}

static bool can_pool_codes(qopt_match *m) {
  MlirOperation pool = qopt_op_arg(m, 0);
  if (qopt_kind(pool) != QOPT_OP_POOL || qopt_reduce_kind_of(pool) != QOPT_MAX ||
      !qopt_present(qopt_dequantize_behind(qopt_operand(pool, 0))))
    return false;
  const char *reason = why_not_pool_codes(
      m->b.context,
      qopt_quantized_of(qopt_dequantize_behind(qopt_operand(pool, 0)), QOPT_ROLE_FIRST),
      qopt_window_of(pool));
  return !reason || qopt_note_declined(m->b.context, "pool-on-codes", pool, "%s", reason);
}

static bool rises_through(qopt_match *m) {
  MlirOperation concat = qopt_op_arg(m, 0), quantize = qopt_op_arg(m, 1);
  if (qopt_kind(concat) != QOPT_OP_CONCAT || qopt_kind(quantize) != QOPT_OP_QUANTIZE)
    return false;
  qopt_quantized q = qopt_quantized_of(quantize, QOPT_ROLE_FIRST);
  int axis = qopt_axis_of(concat);
  bool all_dequantized = true, on_blocks = true;
  qopt_dim start = 0;
  for (int i = 0; i < qopt_num_operands(concat); i++) {
    all_dequantized &= qopt_present(qopt_dequantize_behind(qopt_operand(concat, i)));
    on_blocks &= qopt_can_slice_parameters(&q, axis, start, 1);
    start = qopt_dim_add(start, qopt_shape_of(qopt_operand(concat, i)).dims[axis]);
  }
  if (!all_dequantized && !qopt_present(qopt_only_user(qopt_result(concat))))
    return false;
  return on_blocks || qopt_note_declined(m->b.context, "hoist-quantize", quantize,
                                         "a block spans two parts of the concat");
}

// ---- Rewrites ----

static qopt_quantized codes_behind(MlirValue dequantized) {
  return qopt_quantized_of(dequantize_behind_casts(dequantized, &(round_trip){0}), QOPT_ROLE_FIRST);
}

static MlirValue codes_of(qopt_match *m) {
  return codes_behind(qopt_value_arg(m, 0)).codes;
}

static MlirValue requantize(qopt_match *m) {
  MlirOperation dequantize = qopt_op_arg(m, 0);
  return qopt_requantize(&m->b, qopt_quantized_of(dequantize, QOPT_ROLE_FIRST),
                         qopt_format_of(qopt_result(dequantize)),
                         qopt_quantized_of(qopt_op_arg(m, 1), QOPT_ROLE_FIRST));
}

static MlirValue quantize_before_transpose(qopt_match *m) {
  MlirOperation transpose = qopt_op_arg(m, 0);
  qopt_quantized q = qopt_quantized_of(qopt_op_arg(m, 1), QOPT_ROLE_FIRST);
  qopt_transpose_parameters(&m->b, &q, qopt_invert_permutation(qopt_permutation_of(transpose)));
  return qopt_transpose(&m->b, qopt_quantize(&m->b, qopt_operand(transpose, 0), q),
                        qopt_permutation_of(transpose));
}

static MlirValue quantize_each_part(qopt_match *m) {
  MlirOperation concat = qopt_op_arg(m, 0);
  int axis = qopt_axis_of(concat);
  MlirValue *parts = NULL;
  qopt_dim start = 0;
  for (int i = 0; i < qopt_num_operands(concat); i++) {
    qopt_quantized q = qopt_quantized_of(qopt_op_arg(m, 1), QOPT_ROLE_FIRST);
    qopt_dim length = qopt_shape_of(qopt_operand(concat, i)).dims[axis];
    qopt_slice_parameters(&m->b, &q, axis, start, length, 1);
    arrput(parts, qopt_quantize(&m->b, qopt_operand(concat, i), q));
    start = qopt_dim_add(start, length);
  }
  MlirValue joined = qopt_concat(&m->b, parts, (int)arrlen(parts), axis);
  arrfree(parts);
  return joined;
}

/// The maximum of no elements is -Inf, which must become the code that `to` would make of it.
static MlirValue reduce_codes(qopt_builder *b, MlirValue codes, MlirOperation reduce,
                              qopt_quantizer to) {
  MlirValue largest = qopt_reduce(b, QOPT_MAX, codes, qopt_block_of(reduce));
  if (qopt_dim_at_most(1, qopt_count_of(codes)))
    return qopt_cast(b, largest, to.format);
  if (qopt_format_is_float(to.format))
    return qopt_cast_with(b, largest, to.format, to.saturate, false);
  double min, max;
  qopt_quantizer_code_range(&to, &min, &max);
  return qopt_cast(b, qopt_clamp(b, largest, min, INFINITY), to.format);
}

/// Codes have no arithmetic of their own, so they are compared as the numbers that they are.
static MlirValue on_codes(qopt_match *m) {
  qopt_builder *b = &m->b;
  MlirOperation op = qopt_op_arg(m, 0);
  qopt_quantized q = codes_behind(qopt_operand(op, 0));
  bool is_float = qopt_format_is_float(q.quantizer.format);
  qopt_format wide = is_float ? QOPT_F32 : QOPT_I32;
  MlirValue x = qopt_cast(b, q.codes, wide);
  if (qopt_kind(op) == QOPT_OP_REDUCE)
    return reduce_codes(b, x, op, qopt_quantizer_of(qopt_op_arg(m, 1)));
  if (qopt_kind(op) == QOPT_OP_MAXIMUMF)
    x = qopt_binary(b, is_float ? QOPT_OP_MAXIMUMF : QOPT_OP_MAXSI, x,
                    qopt_cast(b, codes_behind(qopt_operand(op, 1)).codes, wide));
  else if (qopt_present(q.zero_point)) // Which might lie above every code.
    x = qopt_clamp(b,
                   qopt_binary(b, QOPT_OP_MAXSI, x,
                               qopt_broadcast_blocks(b, qopt_cast(b, q.zero_point, wide),
                                                     qopt_shape_of(x), q.quantizer.block)),
                   -INFINITY, qopt_format_describe(q.quantizer.format)->max);
  else
    x = qopt_clamp(b, x, 0, INFINITY);
  return qopt_cast(b, x, q.quantizer.format);
}

static MlirValue dequantize_after_pool(qopt_match *m) {
  MlirOperation pool = qopt_op_arg(m, 0);
  MlirValue source = qopt_operand(pool, 0);
  qopt_quantized q = qopt_quantized_of(qopt_dequantize_behind(source), QOPT_ROLE_FIRST);
  qopt_window window = qopt_window_of(pool);
  q.codes = qopt_pool(&m->b, QOPT_MAX, q.codes, window);
  for (int i = 0; i < window.rank; i++)
    q.quantizer.block.size[i + 1] = QOPT_WHOLE_AXIS;
  return qopt_dequantize_like(&m->b, source, q);
}

const qopt_patterns qopt_fold_patterns = {
    qopt_fold_pdl,
    (const qopt_native[]){{"RoundTripIsExact", round_trip_is_exact},
                          {"HasPositiveScale", has_positive_scale},
                          {"HasOneScalePerBlockOf", has_one_scale_per_block_of},
                          {"IsRelu", is_relu},
                          {"CanPoolCodes", can_pool_codes},
                          {"DequantizeAfterPool", .rewrite = dequantize_after_pool},
                          {"RisesThrough", rises_through},
                          {"CodesOf", .rewrite = codes_of},
                          {"Requantize", .rewrite = requantize},
                          {"QuantizeBeforeTranspose", .rewrite = quantize_before_transpose},
                          {"QuantizeEachPart", .rewrite = quantize_each_part},
                          {"OnCodes", .rewrite = on_codes},
                          {NULL}}};

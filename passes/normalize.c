// The native functions of normalize.pdll and common.pdll, and the rules about constants.
#include "dialect/constant.h"
#include "dialect/quantized.h"
#include "dialect/reference/evaluation.h"
#include "passes/match.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char qopt_normalize_pdl[];

// ---- Constraints ----

static bool has_format(qopt_match *m) {
  return qopt_format_of(qopt_value_arg(m, 0)) ==
         qopt_format_from_name(qopt_as_string(qopt_attr_arg(m, 1), ""));
}

static bool has_one_user(qopt_match *m) {
  return qopt_present(qopt_only_user(qopt_value_arg(m, 0)));
}

static bool is_spread(qopt_match *m) {
  return qopt_is_spread(qopt_value_arg(m, 0));
}

static bool has_no_empty_block(qopt_match *m) {
  MlirOperation reduce = qopt_op_arg(m, 0);
  qopt_shape shape = qopt_shape_of(qopt_operand(reduce, 0));
  for (int axis = 0; axis < shape.rank; axis++)
    if (!qopt_dim_at_most(1, qopt_block_length(qopt_block_of(reduce), shape, axis)))
      return false;
  return true;
}

static bool keeps_every_value(qopt_match *m) {
  MlirOperation cast = qopt_op_arg(m, 0);
  return qopt_kind(cast) == QOPT_OP_CAST && qopt_present(qopt_widened_from(qopt_result(cast)));
}

static bool merges_into(qopt_match *m) {
  MlirOperation second = qopt_op_arg(m, 1);
  if (!keeps_every_value(m) || qopt_kind(second) != QOPT_OP_CAST)
    return false;
  qopt_format from = qopt_format_of(qopt_operand(qopt_op_arg(m, 0), 0)),
              to = qopt_format_of(qopt_result(second));
  // Saturation changes Inf even on the way back to the same format.
  return from != to || !qopt_has_attr(second, "saturate") ||
         qopt_format_describe(to)->specials != QOPT_SPECIALS_IEEE;
}

static bool is_nonzero_number(qopt_match *m) {
  double number;
  return qopt_match_splat(qopt_value_arg(m, 0), &number) && number != 0 && !isnan(number);
}

static bool is_extremum(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  MlirOperation user =
      qopt_kind(op) == QOPT_OP_REDUCE ? qopt_only_user(qopt_result(op)) : QOPT_NO_OP;
  return qopt_kind(user) == QOPT_OP_CAST && qopt_reduce_kind_of(op) != QOPT_SUM &&
         qopt_format_is_float(qopt_format_of(qopt_result(op)));
}

static bool clamps_to_format_of(qopt_match *m) {
  MlirOperation clamp = qopt_op_arg(m, 0), cast = qopt_op_arg(m, 1);
  if (qopt_kind(clamp) != QOPT_OP_CLAMP || qopt_kind(cast) != QOPT_OP_CAST)
    return false;
  const qopt_format_info *to = qopt_format_describe(qopt_format_of(qopt_result(cast)));
  return to->is_float && to->is_signed && to->bits <= 8 &&
         qopt_real_of(clamp, "min", 0) == to->min && qopt_real_of(clamp, "max", 0) == to->max;
}

static bool is_reread_as_itself(qopt_match *m) {
  MlirOperation bitcast = qopt_op_arg(m, 1);
  return qopt_kind(bitcast) == QOPT_OP_BITCAST &&
         !qopt_type_problem(mlirValueGetType(qopt_value_arg(m, 0))) &&
         qopt_format_bytes(qopt_format_of(qopt_value_arg(m, 0)), 2) ==
             qopt_format_bytes(qopt_format_of(qopt_result(bitcast)), 2);
}

static MlirValue narrow_scale(MlirOperation op) {
  MlirValue narrow = qopt_widened_from(qopt_skip_reshapes(qopt_operand(op, 1)));
  return qopt_present(narrow) && qopt_format_is_float(qopt_format_of(narrow)) ? narrow
                                                                              : QOPT_NO_VALUE;
}

static bool has_widened_scale(qopt_match *m) {
  return qopt_present(narrow_scale(qopt_op_arg(m, 0)));
}

static bool has_zero_point_of_zero(qopt_match *m) {
  return qopt_is_splat_of(qopt_operand(qopt_op_arg(m, 0), 2), 0);
}

// ---- Rewrites ----

static MlirValue cast_as(qopt_match *m, bool saturate) {
  MlirOperation cast = qopt_op_arg(m, 1);
  return qopt_cast_with(&m->b, qopt_value_arg(m, 0), qopt_format_of(qopt_result(cast)),
                        saturate || qopt_has_attr(cast, "saturate"),
                        qopt_has_attr(cast, "wrap_nan"));
}

static MlirValue cast_like(qopt_match *m) {
  return cast_as(m, false);
}

static MlirValue saturating_cast_like(qopt_match *m) {
  return cast_as(m, true);
}

static MlirValue reread_like(qopt_match *m) {
  MlirValue result = qopt_result(qopt_op_arg(m, 1));
  return qopt_reshape(&m->b, qopt_bitcast(&m->b, qopt_value_arg(m, 0), qopt_format_of(result)),
                      qopt_shape_of(result));
}

static MlirValue clamp_by(qopt_match *m) {
  MlirOperation extremum = qopt_op_arg(m, 1);
  double bound = 0;
  qopt_match_splat(qopt_operand(extremum, 1), &bound);
  bool is_floor = qopt_kind(extremum) == QOPT_OP_MAXIMUMF;
  return qopt_clamp(&m->b, qopt_value_arg(m, 0), is_floor ? bound : -INFINITY,
                    is_floor ? INFINITY : bound);
}

static MlirValue reduce_like(qopt_match *m) {
  qopt_reduce_kind kind = qopt_reduce_kind_named(qopt_as_string(qopt_attr_arg(m, 2), ""));
  return qopt_reduce(&m->b, kind, qopt_value_arg(m, 0), qopt_block_of(qopt_op_arg(m, 1)));
}

static MlirValue with_plain_operands(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  qopt_quantized q = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  if (qopt_present(narrow_scale(op)))
    q.scale = narrow_scale(op);
  if (qopt_is_splat_of(q.zero_point, 0))
    q.zero_point = QOPT_NO_VALUE;
  return qopt_kind(op) == QOPT_OP_QUANTIZE
             ? qopt_quantize(&m->b, qopt_operand(op, 0), q)
             : qopt_dequantize(&m->b, q, qopt_format_of(qopt_result(op)));
}

// ---- Constants ----

static MlirValue splat_of_code(qopt_builder *b, MlirValue like, uint64_t code) {
  qopt_format format = qopt_format_of(like);
  return qopt_format_is_float(format)
             ? qopt_splat(b, format, qopt_shape_of(like), qopt_format_decode(format, code))
             : qopt_splat_int(b, format, qopt_shape_of(like), qopt_format_decode_int(format, code));
}

/// Whether the splat's attribute is the f64 or i64 that the builder would give it.
static bool is_canonical_splat(MlirOperation splat) {
  MlirAttribute value = qopt_attr(splat, "value");
  if (!qopt_is_number_attr(value))
    return true;
  qopt_format format = qopt_format_of(qopt_result(splat));
  if (qopt_type_format(mlirAttributeGetType(value)) !=
      (qopt_format_is_float(format) ? QOPT_F64 : QOPT_I64))
    return false;
  double given = qopt_as_real(value, 0);
  return isnan(given) || qopt_format_decode(format, qopt_splat_code(splat)) == given;
}

static MlirValue spell_as_splat(qopt_builder *b, MlirOperation op) {
  MlirValue result = qopt_result(op);
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_SPLAT && !is_canonical_splat(op))
    return splat_of_code(b, result, qopt_splat_code(op));
  if (kind != QOPT_OP_CONSTANT || qopt_count_of(result) == 0)
    return QOPT_NO_VALUE;
  MlirAttribute value = qopt_attr(op, "value");
  if (!mlirAttributeIsADenseElements(value) || !mlirDenseElementsAttrIsSplat(value))
    return QOPT_NO_VALUE;
  return splat_of_code(
      b, result,
      qopt_format_of(result) == QOPT_BOOL
          ? (uint64_t)mlirDenseElementsAttrGetBoolValue(value, 0)
          : qopt_code_load(qopt_format_of(result), mlirDenseElementsAttrGetRawData(value), 0));
}

/// An elementwise op or a view of splats is a splat.
static MlirValue fold_splats(qopt_builder *b, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_op_class op_class = qopt_class(op);
  if ((op_class != QOPT_CLASS_ELEMENTWISE && op_class != QOPT_CLASS_VIEW) || kind == QOPT_OP_GATHER)
    return QOPT_NO_VALUE;
  uint64_t codes[3] = {0};
  for (int i = 0; i < qopt_num_operands(op); i++) {
    MlirOperation splat = qopt_produced_by(qopt_operand(op, i), QOPT_OP_SPLAT);
    if (!qopt_present(splat) || !qopt_is_number_attr(qopt_attr(splat, "value")) ||
        (kind == QOPT_OP_CONCAT && i > 0 && qopt_splat_code(splat) != codes[0]))
      return QOPT_NO_VALUE;
    codes[kind == QOPT_OP_CONCAT ? 0 : i] = qopt_splat_code(splat);
  }
  uint64_t code = op_class == QOPT_CLASS_VIEW || kind == QOPT_OP_BITCAST
                      ? codes[0]
                      : qopt_evaluate_element(op, codes);
  // A splat cannot keep a NaN's payload, which a later bitcast would show.
  qopt_format format = qopt_format_of(qopt_result(op));
  if (kind == QOPT_OP_BITCAST && isnan(qopt_format_decode(format, code)))
    return QOPT_NO_VALUE;
  return splat_of_code(b, qopt_result(op), code);
}

/// In a commutative op, a splat or broadcast goes on the right.
static MlirValue order_operands(qopt_builder *b, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  bool commutes = kind == QOPT_OP_ADDF || kind == QOPT_OP_MULF || kind == QOPT_OP_MAXIMUMF ||
                  kind == QOPT_OP_MINIMUMF || kind == QOPT_OP_ADDI || kind == QOPT_OP_MULI ||
                  (kind >= QOPT_OP_ANDI && kind <= QOPT_OP_XORI);
  if (!commutes || !qopt_is_spread(qopt_operand(op, 0)) || qopt_is_spread(qopt_operand(op, 1)))
    return QOPT_NO_VALUE;
  return qopt_binary(b, kind, qopt_operand(op, 1), qopt_operand(op, 0));
}

const qopt_patterns qopt_normalize_patterns = {
    qopt_normalize_pdl,
    (const qopt_native[]){{"HasFormat", has_format},
                          {"HasOneUser", has_one_user},
                          {"HasNoEmptyBlock", has_no_empty_block},
                          {"IsSpread", is_spread},
                          {"KeepsEveryValue", keeps_every_value},
                          {"MergesInto", merges_into},
                          {"IsNonzeroNumber", is_nonzero_number},
                          {"IsExtremum", is_extremum},
                          {"ClampsToFormatOf", clamps_to_format_of},
                          {"IsRereadAsItself", is_reread_as_itself},
                          {"HasWidenedScale", has_widened_scale},
                          {"HasZeroPointOfZero", has_zero_point_of_zero},
                          {"CastLike", .rewrite = cast_like},
                          {"SaturatingCastLike", .rewrite = saturating_cast_like},
                          {"RereadLike", .rewrite = reread_like},
                          {"ClampBy", .rewrite = clamp_by},
                          {"ReduceLike", .rewrite = reduce_like},
                          {"WithPlainOperands", .rewrite = with_plain_operands},
                          {NULL}},
    (const qopt_rule[]){{"spell-as-splat", spell_as_splat},
                        {"fold-splats", fold_splats},
                        {"order-operands", order_operands},
                        {NULL}},
    .is_routine = true};

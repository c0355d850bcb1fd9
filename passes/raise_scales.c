// The native functions of raise_scales.pdll.
#include "dialect/constant.h"
#include "passes/match.h"
#include "runtime/status.h"

#include <math.h>
#include <string.h>

extern const char qopt_raise_scales_pdl[];

static const qopt_format element_formats[] = {QOPT_E4M3, QOPT_E5M2, QOPT_E4M3FNUZ, QOPT_E2M1,
                                              QOPT_E3M2, QOPT_I8,   QOPT_I4,       QOPT_E2M3,
                                              QOPT_U8,   QOPT_U4};

/// The absmax behind `amax`, or null. `*floor` gets the least that it is clamped to.
static MlirOperation find_amax(MlirValue amax, double *floor) {
  MlirOperation clamp = qopt_produced_by(amax, QOPT_OP_CLAMP);
  *floor = 0;
  if (qopt_present(clamp) && !qopt_has_attr(clamp, "max")) {
    *floor = fmax(qopt_real_of(clamp, "min", 0), 0);
    amax = qopt_operand(clamp, 0);
  }
  MlirOperation reduce = qopt_produced_by(amax, QOPT_OP_REDUCE);
  return qopt_present(reduce) && qopt_reduce_kind_of(reduce) == QOPT_ABSMAX ? reduce : QOPT_NO_OP;
}

static qopt_format format_for_divisor(double divisor) {
  for (int i = 0; i < QOPT_COUNT(element_formats); i++) {
    const qopt_format_info *info = qopt_format_describe(element_formats[i]);
    if (divisor == info->max || (!info->is_float && divisor == (info->max - info->min) / 2))
      return element_formats[i];
  }
  return QOPT_FORMAT_NONE;
}

static qopt_format mx_format(MlirAttribute top, MlirAttribute addend) {
  for (int i = 0; i < QOPT_COUNT(element_formats); i++) {
    const qopt_format_info *info = qopt_format_describe(element_formats[i]);
    int64_t added = qopt_as_int(addend, -1);
    if (info->is_float && ilogb(info->max) == qopt_as_int(top, -1) &&
        (added == 0 || added == 1 << (22 - info->mantissa_bits)))
      return element_formats[i];
  }
  return QOPT_FORMAT_NONE;
}

// ---- Constraints ----

static bool is_amax(qopt_match *m) {
  return qopt_present(find_amax(qopt_value_arg(m, 0), &(double){0}));
}

static bool names_a_format(qopt_match *m) {
  return format_for_divisor(qopt_as_real(qopt_attr_arg(m, 0), 0));
}

static bool describes_mx_format(qopt_match *m) {
  return mx_format(qopt_attr_arg(m, 0), qopt_attr_arg(m, 1));
}

/// The steps come in this order: a tensor scale, a clamp, a cast.
static bool can_take(MlirOperation scale, qopt_op_kind step) {
  if (qopt_kind(scale) != QOPT_OP_SCALE)
    return false;
  qopt_quantizer q = qopt_quantizer_of(scale);
  bool is_uncast = q.scale_format == qopt_format_of(qopt_operand(scale, 0));
  bool is_unclamped = q.scale_min == 0 && q.scale_max == INFINITY;
  return (q.rule == QOPT_RULE_AMAX || q.rule == QOPT_RULE_RANGE) && is_uncast &&
         (step == QOPT_OP_CAST || is_unclamped) &&
         (step != QOPT_OP_DIVF || qopt_num_operands(scale) == 1);
}

static bool is_plain_amax_scale(qopt_match *m) {
  MlirOperation scale = qopt_op_arg(m, 0);
  return can_take(scale, QOPT_OP_DIVF) && qopt_quantizer_of(scale).rule == QOPT_RULE_AMAX &&
         qopt_format_of(qopt_result(scale)) == QOPT_F32;
}

static bool can_absorb(qopt_match *m) {
  MlirOperation scale = qopt_op_arg(m, 0), next = qopt_op_arg(m, 1);
  if (!can_take(scale, qopt_kind(next)) || !qopt_same(qopt_only_user(qopt_result(scale)), next))
    return false;
  if (qopt_kind(next) == QOPT_OP_DIVF) {
    MlirValue divisor = qopt_operand(next, 1);
    return qopt_is_spread(divisor) &&
           qopt_shape_count(qopt_blocks_in(qopt_shape_of(divisor), qopt_spread_block(divisor))) ==
               1;
  }
  if (qopt_kind(next) == QOPT_OP_CLAMP) // A bound of zero stands for none.
    return qopt_real_of(next, "min", 1) > 0;
  const qopt_format_info *to = qopt_format_describe(qopt_format_of(qopt_result(next)));
  return to->is_float && to->bits <= 16 && to->specials != QOPT_SPECIALS_NONE &&
         (!qopt_has_attr(next, "saturate") || (qopt_quantizer_of(scale).scale_max <= to->max &&
                                               qopt_quantizer_of(scale).scale_min > 0));
}

// ---- Rewrites ----

static MlirValue scale_of_reduce(qopt_builder *b, MlirOperation reduce, qopt_quantizer q) {
  q.block = qopt_block_of(reduce);
  return qopt_scale(b, qopt_operand(reduce, 0), QOPT_NO_VALUE, q);
}

static MlirValue scale_of_amax(qopt_builder *b, MlirValue amax, qopt_quantizer q) {
  MlirOperation reduce = find_amax(amax, &q.amax_min);
  return scale_of_reduce(b, reduce, q);
}

static qopt_quantizer with_rule(qopt_scale_rule rule, qopt_format format,
                                qopt_format scale_format) {
  qopt_quantizer q = qopt_quantizer_for(format, (qopt_block){0});
  q.rule = rule;
  q.scale_format = scale_format;
  return q;
}

static qopt_quantizer dividing(qopt_scale_rule rule, MlirAttribute divisor, MlirValue like) {
  qopt_quantizer q =
      with_rule(rule, format_for_divisor(qopt_as_real(divisor, 0)), qopt_format_of(like));
  q.divisor = qopt_as_real(divisor, 0);
  return q;
}

static MlirValue amax_scale(qopt_match *m) {
  MlirValue amax = qopt_value_arg(m, 0);
  return scale_of_amax(&m->b, amax, dividing(QOPT_RULE_AMAX, qopt_attr_arg(m, 1), amax));
}

static MlirValue range_scale(qopt_match *m) {
  MlirOperation reduce = qopt_op_arg(m, 0);
  return scale_of_reduce(&m->b, reduce,
                         dividing(QOPT_RULE_RANGE, qopt_attr_arg(m, 1), qopt_result(reduce)));
}

static MlirValue absorb(qopt_match *m) {
  MlirOperation scale = qopt_op_arg(m, 0), next = qopt_op_arg(m, 1);
  qopt_quantizer q = qopt_quantizer_of(scale);
  MlirValue tensor_scale = qopt_operand(scale, 1);
  if (qopt_kind(next) == QOPT_OP_DIVF)
    tensor_scale =
        qopt_spread_source(&m->b, qopt_operand(next, 1), qopt_whole_tensor(q.block.rank));
  q.scale_min = qopt_real_of(next, "min", q.scale_min);
  q.scale_max = qopt_real_of(next, "max", q.scale_max);
  q.scale_format = qopt_format_of(qopt_result(next));
  return qopt_scale(&m->b, qopt_operand(scale, 0), tensor_scale, q);
}

static MlirValue floor_log2_scale(qopt_match *m) {
  return scale_of_amax(&m->b, qopt_value_arg(m, 0),
                       with_rule(QOPT_RULE_FLOOR_LOG2, QOPT_E4M3, QOPT_F32));
}

static MlirValue byte_or_zero(qopt_match *m) {
  qopt_builder *b = &m->b;
  MlirValue scale = qopt_value_arg(m, 0);
  MlirValue byte = qopt_bitcast(b, qopt_cast(b, scale, QOPT_E8M0), QOPT_U8);
  return qopt_select(b, qopt_compare(b, QOPT_CMPF_UNORDERED, scale, scale),
                     qopt_splat_like(b, byte, 0), byte);
}

static MlirValue mx_byte(qopt_match *m) {
  const char *name = qopt_as_string(qopt_attr_arg(m, 1), "");
  qopt_scale_rule rule = strcmp(name, "mx_floor") == 0  ? QOPT_RULE_MX_FLOOR
                         : strcmp(name, "mx_ceil") == 0 ? QOPT_RULE_MX_CEIL
                                                        : QOPT_RULE_MX_EVEN;
  qopt_quantizer q =
      with_rule(rule, mx_format(qopt_attr_arg(m, 2), qopt_attr_arg(m, 3)), QOPT_E8M0);
  return qopt_bitcast(&m->b, scale_of_amax(&m->b, qopt_value_arg(m, 0), q), QOPT_U8);
}

static MlirValue ceil_log2_byte(qopt_match *m) {
  MlirOperation ratio = qopt_op_arg(m, 0);
  qopt_quantizer q = qopt_quantizer_of(ratio);
  q.rule = QOPT_RULE_CEIL_LOG2;
  q.scale_format = QOPT_E8M0;
  return qopt_bitcast(&m->b, qopt_scale(&m->b, qopt_operand(ratio, 0), QOPT_NO_VALUE, q), QOPT_U8);
}

const qopt_patterns qopt_raise_scale_patterns = {
    qopt_raise_scales_pdl, (const qopt_native[]){{"IsAmax", is_amax},
                                                 {"NamesAFormat", names_a_format},
                                                 {"CanAbsorb", can_absorb},
                                                 {"IsPlainAmaxScale", is_plain_amax_scale},
                                                 {"DescribesMxFormat", describes_mx_format},
                                                 {"AmaxScale", .rewrite = amax_scale},
                                                 {"RangeScale", .rewrite = range_scale},
                                                 {"Absorb", .rewrite = absorb},
                                                 {"FloorLog2Scale", .rewrite = floor_log2_scale},
                                                 {"ByteOrZero", .rewrite = byte_or_zero},
                                                 {"MxByte", .rewrite = mx_byte},
                                                 {"CeilLog2Byte", .rewrite = ceil_log2_byte},
                                                 {NULL}}};

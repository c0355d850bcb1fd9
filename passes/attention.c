// The native functions of attention.pdll that refine an attention op.
#include "passes/attention.h"

#include "dialect/access.h"
#include "dialect/attention.h"
#include "dialect/constant.h"

#include <math.h>

extern const char qopt_attention_pdl[];

static bool matched_operands(const qopt_match *m, qopt_attention_operands *operands) {
  bool is_attention = qopt_kind(qopt_op_arg(m, 0)) == QOPT_OP_ATTENTION;
  *operands =
      is_attention ? qopt_attention_operands_of(qopt_op_arg(m, 0)) : (qopt_attention_operands){0};
  return is_attention;
}

// ---- Grouped queries ----

/// How many times in a row each head is a copy of one matrix.
static qopt_dim copies_of_heads(MlirValue value) {
  qopt_shape shape = qopt_shape_of(value);
  MlirOperation broadcast = qopt_produced_by(qopt_skip_reshapes(value), QOPT_OP_BROADCAST);
  if (!qopt_present(broadcast))
    return 1;
  qopt_index_map map = qopt_view_map(broadcast);
  if (map.count < 2 || map.count > 3)
    return 1;
  struct qopt_map_axis copies = map.axes[map.count - 2], matrix = map.axes[map.count - 1];
  bool repeats = copies.stride == 0 && matrix.stride == 1 && matrix.block == 1 &&
                 map.axes[0].block == 1 && matrix.length == qopt_shape_span(shape, 2, 4) &&
                 qopt_dim_divides(copies.length, shape.dims[1]);
  return repeats ? copies.length : 1;
}

static bool has_repeated_heads(qopt_match *m) {
  qopt_attention_operands a;
  return matched_operands(m, &a) && copies_of_heads(a.key.codes) != 1 &&
         copies_of_heads(a.key.codes) == copies_of_heads(a.value.codes);
}

static MlirValue without_copies(qopt_builder *b, MlirValue value) {
  qopt_shape shape = qopt_shape_of(value);
  shape.dims[1] = qopt_dim_exact_div(shape.dims[1], copies_of_heads(value));
  return qopt_reshape(b, qopt_operand(qopt_producer(qopt_skip_reshapes(value)), 0), shape);
}

static MlirValue with_shared_heads(qopt_match *m) {
  qopt_attention_operands a = qopt_attention_operands_of(qopt_op_arg(m, 0));
  a.key.codes = without_copies(&m->b, a.key.codes);
  a.value.codes = without_copies(&m->b, a.value.codes);
  return qopt_attention(&m->b, a);
}

// ---- Through views ----

static bool is_plain_view(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  return kind == QOPT_OP_RESHAPE || kind == QOPT_OP_BROADCAST || kind == QOPT_OP_TRANSPOSE ||
         kind == QOPT_OP_SLICE;
}

static MlirValue behind_views(MlirValue value) {
  while (is_plain_view(qopt_producer(value)))
    value = qopt_operand(qopt_producer(value), 0);
  return value;
}

/// Applies to `source` the views that lead to `value`.
static MlirValue view_like(qopt_builder *b, MlirValue value, MlirValue source) {
  MlirOperation op = qopt_producer(value);
  if (!is_plain_view(op))
    return source;
  MlirValue operand = view_like(b, qopt_operand(op, 0), source);
  MlirValue view = qopt_build_like(b, op, &operand, qopt_shape_of(value));
  mlirValueSetType(view, qopt_tensor_type(b->mlir, qopt_format_of(source), qopt_shape_of(value)));
  return view;
}

// ---- Masks ----

static bool is_number(MlirValue value, double expected) {
  double number;
  return qopt_match_splat(value, &number) && number == expected;
}

static bool has_mask_of_zero_and_infinity(qopt_match *m) {
  qopt_attention_operands a;
  MlirOperation select =
      matched_operands(m, &a) ? qopt_produced_by(behind_views(a.mask), QOPT_OP_SELECT) : QOPT_NO_OP;
  return qopt_present(select) && is_number(qopt_operand(select, 1), 0) &&
         is_number(qopt_operand(select, 2), -INFINITY);
}

static MlirValue with_boolean_mask(qopt_match *m) {
  qopt_attention_operands a = qopt_attention_operands_of(qopt_op_arg(m, 0));
  a.mask = view_like(&m->b, a.mask, qopt_operand(qopt_producer(behind_views(a.mask)), 0));
  return qopt_attention(&m->b, a);
}

// ---- Codes ----

static qopt_attention_input *input_in_role(const qopt_match *m, qopt_attention_operands *a) {
  return qopt_as_int(qopt_attr_arg(m, 1), 0) ? &a->value : &a->key;
}

static bool can_attend_to_codes(qopt_match *m) {
  qopt_attention_operands a;
  if (!matched_operands(m, &a))
    return false;
  const qopt_attention_input *input = input_in_role(m, &a);
  MlirValue source = behind_views(input->codes), narrow = qopt_widened_from(source);
  MlirOperation dequantize = qopt_dequantize_behind(source);
  if (!qopt_present(dequantize))
    return qopt_present(narrow) && !qopt_present(input->scale) &&
           qopt_attention_reads_codes(qopt_format_of(narrow));
  qopt_quantized q = qopt_quantized_of(dequantize, QOPT_ROLE_FIRST);
  return (qopt_attention_reads_codes(qopt_format_of(q.codes)) && qopt_count_of(q.scale) == 1) ||
         qopt_note_declined(m->b.context, input == &a.key ? "read-key-codes" : "read-value-codes",
                            qopt_op_arg(m, 0),
                            "attention reads 8-bit codes with one scale, not %s with %s",
                            qopt_format_name(qopt_format_of(q.codes)),
                            qopt_print_dim(qopt_count_of(q.scale)).text);
}

static MlirValue one_f32(qopt_builder *b, MlirValue value) {
  return qopt_present(value) ? qopt_reshape(b, qopt_cast(b, value, QOPT_F32), (qopt_shape){0})
                             : value;
}

static MlirValue attending_to_codes(qopt_match *m) {
  qopt_builder *b = &m->b;
  qopt_attention_operands a = qopt_attention_operands_of(qopt_op_arg(m, 0));
  qopt_attention_input *input = input_in_role(m, &a);
  MlirValue source = behind_views(input->codes);
  MlirOperation dequantize = qopt_dequantize_behind(source);
  qopt_quantized q = qopt_present(dequantize) ? qopt_quantized_of(dequantize, QOPT_ROLE_FIRST)
                                              : (qopt_quantized){qopt_widened_from(source)};
  *input = (qopt_attention_input){view_like(b, input->codes, q.codes), one_f32(b, q.scale),
                                  one_f32(b, q.zero_point)};
  return qopt_attention(b, a);
}

const qopt_patterns qopt_attention_patterns = {
    qopt_attention_pdl,
    (const qopt_native[]){{"WeighsBySoftmax", qopt_weighs_by_softmax},
                          {"HasRepeatedHeads", has_repeated_heads},
                          {"HasMaskOfZeroAndInfinity", has_mask_of_zero_and_infinity},
                          {"CanAttendToCodes", can_attend_to_codes},
                          {"Attention", .rewrite = qopt_raised_attention},
                          {"WithSharedHeads", .rewrite = with_shared_heads},
                          {"WithBooleanMask", .rewrite = with_boolean_mask},
                          {"AttendingToCodes", .rewrite = attending_to_codes},
                          {NULL}}};

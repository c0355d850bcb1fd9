// The native functions of linears.pdll.
#include "dialect/access.h"
#include "dialect/constant.h"
#include "dialect/experts.h"
#include "dialect/library.h"
#include "dialect/window.h"
#include "passes/match.h"

extern const char qopt_linears_pdl[];

/// Both operands of a product, so that one can be picked by its role.
typedef struct product {
  qopt_quantized operands[2];
  qopt_format format;
  MlirOperation op;
} product;

static product product_of(MlirOperation linear) {
  return (product){
      {qopt_quantized_of(linear, QOPT_ROLE_FIRST), qopt_quantized_of(linear, QOPT_ROLE_SECOND)},
      qopt_format_of(qopt_result(linear)),
      linear};
}

static MlirValue build(qopt_builder *b, product p) {
  if (qopt_kind(p.op) == QOPT_OP_CONV)
    return qopt_conv_op(b, p.operands[0], p.operands[1], qopt_window_of(p.op),
                        qopt_int_of(p.op, "groups", 1));
  if (qopt_kind(p.op) == QOPT_OP_EXPERTS)
    return qopt_experts_like(b, p.op, p.operands[0], p.operands[1]);
  return qopt_linear(b, p.operands[0], p.operands[1], p.format);
}

static int role_of(const qopt_match *m) {
  return (int)qopt_as_int(qopt_attr_arg(m, 1), 0);
}

// ---- From a matmul ----

/// A right operand that is one matrix for the whole batch needs no batch.
static MlirValue without_batch(qopt_builder *b, MlirValue rhs) {
  qopt_shape shape = qopt_shape_of(rhs),
             matrix = {2, {shape.dims[shape.rank - 2], qopt_last_dim(shape)}};
  MlirValue source = qopt_skip_reshapes(rhs);
  if (qopt_shape_span(shape, 0, shape.rank - 2) == 1)
    return qopt_reshape(b, rhs, matrix);
  MlirOperation broadcast = qopt_produced_by(source, QOPT_OP_BROADCAST);
  if (!qopt_present(broadcast))
    return rhs;
  qopt_index_map map = qopt_view_map(broadcast);
  bool repeats_matrix = map.count == 2 && map.axes[0].stride == 0 && map.axes[1].block == 1 &&
                        map.axes[1].length == qopt_shape_count(matrix);
  return repeats_matrix ? qopt_reshape(b, qopt_operand(broadcast, 0), matrix) : rhs;
}

static MlirValue linear(qopt_match *m) {
  MlirValue lhs = qopt_value_arg(m, 0),
            weight = qopt_transpose_matrix(&m->b, without_batch(&m->b, qopt_value_arg(m, 1)));
  return qopt_linear(&m->b, (qopt_quantized){lhs}, (qopt_quantized){weight},
                     qopt_type_format(mlirPDLValueAsType(m->arguments[2])));
}

// ---- Reading codes ----

/// The narrow tensor behind a widening cast, through reshapes and transposes. With `b`, it is
/// built.
static MlirValue narrow_view(qopt_builder *b, MlirValue value) {
  MlirOperation op = qopt_producer(value);
  if (qopt_kind(op) != QOPT_OP_RESHAPE && qopt_kind(op) != QOPT_OP_TRANSPOSE) {
    MlirValue narrow = qopt_widened_from(value);
    qopt_format format = qopt_present(narrow) ? qopt_format_of(narrow) : QOPT_BOOL;
    bool is_readable = format != QOPT_BOOL && format != QOPT_E8M0 &&
                       (qopt_format_is_float(format) || qopt_format_bits(format) <= 8);
    return is_readable ? narrow : QOPT_NO_VALUE;
  }
  MlirValue narrow = narrow_view(b, qopt_operand(op, 0));
  if (!b || !qopt_present(narrow))
    return narrow;
  return qopt_kind(op) == QOPT_OP_RESHAPE ? qopt_reshape(b, narrow, qopt_shape_of(value))
                                          : qopt_transpose(b, narrow, qopt_permutation_of(op));
}

/// An image is padded with its zero point, which must therefore be one of its codes.
static bool can_be_padded(qopt_context *context, qopt_quantized image) {
  if (!qopt_present(image.zero_point))
    return true;
  qopt_format format = qopt_format_of(image.codes);
  const qopt_format_info *codes = qopt_format_describe(format);
  double zero;
  return qopt_known_element(context, image.zero_point, 0, &zero)
             ? zero >= codes->min && zero <= codes->max
             : qopt_format_contains(format, qopt_format_of(image.zero_point));
}

static bool has_kernel(qopt_context *context, product p, qopt_label *problem) {
  if (qopt_kind(p.op) == QOPT_OP_LINEAR)
    return qopt_describe_linear(p.operands[0], p.operands[1], p.format, &(qopt_matmul){0}, problem);
  if (qopt_kind(p.op) == QOPT_OP_EXPERTS)
    return qopt_describe_experts(p.operands[0], p.operands[1], &(qopt_matmul){0}, problem);
  *problem = qopt_labelf("the zero point may not be a code that the input can be padded with");
  return can_be_padded(context, p.operands[0]) &&
         qopt_describe_conv(p.op, p.operands[0], p.operands[1], &(qopt_conv){0}, problem);
}

/// Whether each matrix of the product would start on a byte, if its codes had 4 bits.
static bool can_read_nibbles(product p) {
  qopt_shape weight = qopt_shape_of(p.operands[1].codes);
  return weight.rank == 2 ||
         (qopt_kind(p.op) == QOPT_OP_EXPERTS && qopt_dim_divides(2, qopt_shape_span(weight, 1, 3)));
}

static bool is_linear_or_experts(MlirOperation op) {
  return qopt_kind(op) == QOPT_OP_LINEAR || qopt_kind(op) == QOPT_OP_EXPERTS;
}

static bool can_read_codes(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  if (!qopt_is_product(op))
    return false;
  product p = product_of(op);
  qopt_quantized *operand = &p.operands[role_of(m)];
  MlirOperation dequantize = qopt_dequantize_behind(operand->codes);
  if (qopt_present(operand->scale) || !qopt_present(dequantize))
    return !qopt_present(operand->scale) && qopt_present(narrow_view(NULL, operand->codes)) &&
           (can_read_nibbles(p) ||
            qopt_format_bits(qopt_format_of(narrow_view(NULL, operand->codes))) > 4);
  *operand = qopt_quantized_of(dequantize, QOPT_ROLE_FIRST);
  qopt_label problem;
  return has_kernel(m->b.context, p, &problem) ||
         qopt_note_declined(m->b.context, role_of(m) ? "read-weight-codes" : "read-input-codes", op,
                            "%s", problem.text);
}

static MlirValue reading_codes(qopt_match *m) {
  qopt_builder *b = &m->b;
  product p = product_of(qopt_op_arg(m, 0));
  qopt_quantized *operand = &p.operands[role_of(m)];
  MlirOperation dequantize = qopt_dequantize_behind(operand->codes);
  if (!qopt_present(dequantize)) {
    operand->codes = narrow_view(b, operand->codes);
    return build(b, p);
  }
  *operand = qopt_quantized_of(dequantize, QOPT_ROLE_FIRST);
  operand->scale =
      qopt_cast(b, operand->scale, qopt_kernel_scale_format(qopt_format_of(operand->scale)));
  if (qopt_present(operand->zero_point))
    operand->zero_point = qopt_cast(
        b, operand->zero_point, qopt_kernel_zero_point_format(qopt_format_of(operand->zero_point)));
  return build(b, p);
}

// ---- Tensor scales ----

static bool is_one_number(MlirValue value) {
  return qopt_is_spread(value) &&
         qopt_shape_count(qopt_blocks_in(qopt_shape_of(value), qopt_spread_block(value))) == 1;
}

/// Splits `value` as x * factor, through views and float casts. With `b`, x is built.
static bool split_factor(qopt_builder *b, MlirValue value, MlirValue *x, MlirValue *factor) {
  MlirOperation op = qopt_producer(value);
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_MULF && is_one_number(qopt_operand(op, 1))) {
    *x = qopt_operand(op, 0);
    *factor = qopt_operand(op, 1);
    return true;
  }
  // The pattern for dequantize takes e4m3 * number for one.
  if (kind == QOPT_OP_DEQUANTIZE && qopt_format_of(qopt_operand(op, 0)) == QOPT_E4M3 &&
      qopt_count_of(qopt_operand(op, 1)) == 1) {
    *x = qopt_operand(op, 0);
    *factor = qopt_operand(op, 1);
    return true;
  }
  bool passes = kind == QOPT_OP_RESHAPE || kind == QOPT_OP_TRANSPOSE ||
                (kind == QOPT_OP_CAST && qopt_format_is_float(qopt_format_of(value)) &&
                 qopt_format_bits(qopt_format_of(value)) >= 16 && !qopt_has_attr(op, "saturate"));
  if (!passes || !split_factor(b, qopt_operand(op, 0), x, factor))
    return false;
  if (b && kind != QOPT_OP_CAST)
    *x = kind == QOPT_OP_RESHAPE ? qopt_reshape(b, *x, qopt_shape_of(value))
                                 : qopt_transpose(b, *x, qopt_permutation_of(op));
  return true;
}

static bool has_tensor_factor(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  if (!is_linear_or_experts(op))
    return false;
  qopt_quantized operand = qopt_quantized_of(op, role_of(m));
  MlirValue x, factor;
  if (!qopt_present(operand.scale))
    return split_factor(NULL, operand.codes, &x, &factor) &&
           qopt_present(qopt_dequantize_behind(x)) && qopt_format_bits(qopt_format_of(x)) <= 32;
  if (!split_factor(NULL, operand.scale, &x, &factor))
    return false;
  MlirValue narrow = qopt_widened_from(x);
  return qopt_format_of(qopt_present(narrow) ? narrow : x) == QOPT_E4M3;
}

static MlirValue factor_after(qopt_match *m) {
  qopt_builder *b = &m->b;
  product p = product_of(qopt_op_arg(m, 0));
  qopt_quantized *operand = &p.operands[role_of(m)];
  MlirValue factor = QOPT_NO_VALUE;
  if (!qopt_present(operand->scale)) {
    split_factor(b, operand->codes, &operand->codes, &factor);
  } else {
    split_factor(b, operand->scale, &operand->scale, &factor);
    operand->scale = qopt_cast(b, operand->scale, QOPT_E4M3);
  }
  if (qopt_is_spread(factor))
    factor = qopt_spread_source(b, factor, qopt_whole_tensor(qopt_shape_of(factor).rank));
  MlirValue result = build(b, p);
  factor = qopt_cast(b, qopt_reshape(b, factor, (qopt_shape){0}), QOPT_F32);
  return qopt_binary(b, QOPT_OP_MULF, result, qopt_broadcast_to(b, factor, qopt_shape_of(result)));
}

// ---- Four-bit weights ----

static qopt_format nibble_format(qopt_format format) {
  return format == QOPT_I8 ? QOPT_I4 : format == QOPT_U8 ? QOPT_U4 : QOPT_FORMAT_NONE;
}

static bool has_four_bit_weights(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  if (!is_linear_or_experts(op))
    return false;
  qopt_quantized weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  qopt_format format = qopt_format_of(weight.codes);
  MlirValue base = qopt_layout_of(weight.codes).base;
  const uint8_t *bytes =
      nibble_format(format) && can_read_nibbles(product_of(op)) && qopt_present(weight.scale)
          ? qopt_known_data(m->b.context, base)
          : NULL;
  uint8_t offset = format == QOPT_I8 ? 8 : 0, seen = 0;
  for (int64_t i = 0, count = bytes ? qopt_count_of(base) : 0; i < count && seen < 16; i++)
    seen |= (uint8_t)(bytes[i] + offset);
  return bytes && seen < 16;
}

static MlirValue with_nibbles(qopt_match *m) {
  product p = product_of(qopt_op_arg(m, 0));
  MlirValue *codes = &p.operands[1].codes;
  *codes = qopt_cast(&m->b, *codes, nibble_format(qopt_format_of(*codes)));
  return build(&m->b, p);
}

// ---- Embedding bags ----

static bool can_read_table(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  if (qopt_kind(op) != QOPT_OP_EMBEDDING_BAG)
    return false;
  qopt_bag_operands operands = qopt_bag_operands_of(op);
  MlirOperation dequantize = qopt_dequantize_behind(operands.table.codes);
  MlirValue narrow = qopt_widened_from(operands.table.codes);
  if (qopt_present(operands.table.scale) || (!qopt_present(dequantize) && !qopt_present(narrow)))
    return false;
  operands.table = qopt_present(dequantize)
                       ? qopt_quantized_of(dequantize, QOPT_ROLE_FIRST)
                       : (qopt_quantized){narrow, .quantizer.block = qopt_whole_tensor(2)};
  qopt_bag bag;
  qopt_label problem;
  return qopt_describe_bag(&operands, &bag, &problem) ||
         qopt_note_declined(m->b.context, "read-table-codes", op, "%s", problem.text);
}

static MlirValue reading_table(qopt_match *m) {
  qopt_builder *b = &m->b;
  qopt_bag_operands operands = qopt_bag_operands_of(qopt_op_arg(m, 0));
  qopt_quantized *table = &operands.table;
  MlirOperation dequantize = qopt_dequantize_behind(table->codes);
  if (!qopt_present(dequantize)) {
    table->codes = qopt_widened_from(table->codes);
    return qopt_embedding_bag(b, operands);
  }
  *table = qopt_quantized_of(dequantize, QOPT_ROLE_FIRST);
  table->scale = qopt_cast(b, table->scale, QOPT_F32);
  if (qopt_present(table->zero_point))
    table->zero_point = qopt_cast(b, table->zero_point, QOPT_I32);
  return qopt_embedding_bag(b, operands);
}

const qopt_patterns qopt_linear_patterns = {
    qopt_linears_pdl, (const qopt_native[]){{"CanReadCodes", can_read_codes},
                                            {"HasTensorFactor", has_tensor_factor},
                                            {"HasFourBitWeights", has_four_bit_weights},
                                            {"CanReadTable", can_read_table},
                                            {"Linear", .rewrite = linear},
                                            {"ReadingCodes", .rewrite = reading_codes},
                                            {"FactorAfter", .rewrite = factor_after},
                                            {"WithNibbles", .rewrite = with_nibbles},
                                            {"ReadingTable", .rewrite = reading_table},
                                            {NULL}}};

// qopt-audit: puts into the report each product that will be slow, although no rewrite has nearly
// matched there and so none has said why. It changes nothing.
#include "dialect/quantized.h"
#include "passes/match.h"
#include "passes/passes.h"

/// How many ops may lie between a weight and the product that reads it.
enum { MAX_DEPTH = 12 };

/// The largest constant that `value` is computed from, element by element, or null. Scales
/// and zero points are smaller than `elements`, also after a few bits are unpacked from each byte.
static MlirValue stored_weight(MlirValue value, qopt_dim elements, int depth) {
  enum { MOST_CODES_IN_A_WORD = 16 };
  MlirOperation op = qopt_producer(value);
  if (!qopt_present(op) || depth > MAX_DEPTH || qopt_class(op) == QOPT_CLASS_LIBRARY ||
      qopt_class(op) == QOPT_CLASS_REDUCTION)
    return QOPT_NO_VALUE;
  if (qopt_kind(op) == QOPT_OP_CONSTANT)
    return qopt_count_of(value) >= elements / MOST_CODES_IN_A_WORD ? value : QOPT_NO_VALUE;
  if (qopt_kind(op) == QOPT_OP_BROADCAST && !qopt_has_static_shape(value))
    elements = qopt_count_of(qopt_operand(op, 0));
  MlirValue found = QOPT_NO_VALUE;
  for (int i = 0; i < qopt_num_operands(op) && i < 2; i++) {
    MlirValue other = stored_weight(qopt_operand(op, i), elements, depth + 1);
    if (!qopt_present(found) ||
        (qopt_present(other) && qopt_count_of(other) > qopt_count_of(found)))
      found = other;
  }
  return found;
}

// ---- Weights that are widened ----

/// `rewrite` would have had the product read that operand as codes.
static void audit_weight(qopt_context *context, MlirOperation product, MlirValue weight,
                         const char *rewrite) {
  MlirValue stored =
      qopt_is_constant_expression(weight) || qopt_kind(qopt_producer(weight)) == QOPT_OP_BROADCAST
          ? stored_weight(weight, qopt_count_of(weight), 0)
          : QOPT_NO_VALUE;
  if (!qopt_present(stored) || qopt_has_declined(context, rewrite, product))
    return;
  qopt_format from = qopt_format_of(stored), to = qopt_format_of(weight);
  bool is_unpacked = qopt_has_static_shape(weight) &&
                     qopt_count_of(stored) < qopt_count_of(weight) && !qopt_format_is_float(from) &&
                     qopt_format_is_float(to);
  if (qopt_format_bits(from) >= qopt_format_bits(to) && !is_unpacked)
    return;
  qopt_note_declined(context, "keep-weights-narrow", product,
                     "its weights are widened from %s to %s, because %s", qopt_format_name(from),
                     qopt_format_name(to),
                     qopt_kind(product) == QOPT_OP_GENERAL_CONV
                         ? "a transposed or 3-D convolution takes only f32"
                         : "no kernel reads them as codes in the way that the graph decodes them");
}

// ---- Products that are spelled as sums ----

/// A bit for each axis along which `value` only repeats.
static unsigned repeating_axes(MlirValue value) {
  while (qopt_kind(qopt_producer(value)) == QOPT_OP_CAST)
    value = qopt_operand(qopt_producer(value), 0);
  if (!qopt_is_spread(value))
    return 0;
  qopt_shape shape = qopt_shape_of(value), grid = qopt_blocks_in(shape, qopt_spread_block(value));
  unsigned axes = 0;
  for (int axis = 0; axis < shape.rank; axis++)
    axes |= (unsigned)(grid.dims[axis] == 1 && shape.dims[axis] != 1) << axis;
  return axes;
}

static bool is_weight(MlirValue value) {
  return qopt_has_static_shape(value) && qopt_is_constant_expression(value);
}

/// A sum of x * y is a matrix product if each of them repeats along an axis that the other does
/// not. With one row, only the row repeats, and the other operand is a weight. In a format
/// that no kernel multiplies, a real matmul is spelled so too, and then any such sum counts.
static void audit_sum(qopt_context *context, MlirOperation sum) {
  MlirValue terms = qopt_skip_reshapes(qopt_operand(sum, 0));
  while (qopt_kind(qopt_producer(terms)) == QOPT_OP_CAST)
    terms = qopt_skip_reshapes(qopt_operand(qopt_producer(terms), 0));
  MlirOperation product = qopt_producer(terms);
  qopt_block block;
  if ((qopt_kind(product) != QOPT_OP_MULF && qopt_kind(product) != QOPT_OP_MULI) ||
      !qopt_block_reshape(qopt_block_of(sum), qopt_shape_of(qopt_operand(sum, 0)),
                          qopt_shape_of(terms), &block))
    return;
  MlirValue x = qopt_operand(product, 0), y = qopt_operand(product, 1);
  unsigned rows = repeating_axes(y), columns = repeating_axes(x), summed = 0;
  for (int axis = 0; axis < block.rank; axis++)
    summed |= (unsigned)(qopt_block_length(block, qopt_shape_of(terms), axis) != 1) << axis;
  bool has_rows = rows & ~columns, has_columns = columns & ~rows;
  if (!summed || qopt_is_constant_expression(terms) || (rows | columns) & summed ||
      !(has_rows || has_columns))
    return;
  qopt_format format = qopt_format_of(terms);
  if (format == QOPT_F64 || !qopt_format_is_float(format))
    qopt_note_declined(context, "form-linear", sum,
                       "no matmul kernel multiplies %s, so it runs as a sum of products",
                       qopt_format_name(format));
  else if ((has_rows && (has_columns || is_weight(x))) || (has_columns && is_weight(y)))
    qopt_note_declined(
        context, "form-linear", sum,
        "the graph spells this matrix product as a sum of products, and it runs as one");
}

bool qopt_pass_audit(qopt_context *context, MlirOperation module) {
  QOPT_EACH_GRAPH(function, module) {
    QOPT_EACH_OP(op, qopt_body(function)) {
      if (qopt_is_product(op)) {
        MlirValue left = qopt_quantized_of(op, QOPT_ROLE_FIRST).codes;
        if (is_weight(left))
          audit_weight(context, op, left, "read-input-codes");
        audit_weight(context, op, qopt_quantized_of(op, QOPT_ROLE_SECOND).codes,
                     "read-weight-codes");
      } else if (qopt_kind(op) == QOPT_OP_GENERAL_CONV) {
        audit_weight(context, op, qopt_operand(op, 1), "read-weight-codes");
      } else if (qopt_kind(op) == QOPT_OP_REDUCE && qopt_reduce_kind_of(op) == QOPT_SUM) {
        audit_sum(context, op);
      }
    }
  }
  return true;
}

#include "passes/rows.h"

#include "dialect/quantized.h"

enum { MAX_DEPTH = 400 };

enum { NO_OPERAND = 0, FIRST = 1, SECOND = 2, EVERY_OPERAND = (1 << QOPT_MAX_ROW_OPERANDS) - 1 };

/// `parameters` has the bits of the scales and zero points.
static int through_blocks(qopt_block block, int axis, int parameters) {
  return block.size[axis] == 1                 ? FIRST | parameters
         : block.size[axis] == QOPT_WHOLE_AXIS ? FIRST
                                               : QOPT_MIXES_ROWS;
}

/// A reduce or a broadcast keeps rows apart if each element of `coarse` has a full block of `fine`.
static int through_full_blocks(MlirOperation op, int axis, MlirValue fine, MlirValue coarse) {
  qopt_dim covered = qopt_dim_mul(qopt_block_of(op).size[axis], qopt_shape_of(coarse).dims[axis]);
  return covered == qopt_shape_of(fine).dims[axis] ? FIRST : QOPT_MIXES_ROWS;
}

static int through_input(MlirOperation product, int axis) {
  qopt_quantized input = qopt_quantized_of(product, QOPT_ROLE_FIRST);
  if (axis == qopt_shape_of(input.codes).rank - 1)
    return QOPT_MIXES_ROWS;
  int parameters = qopt_present(input.zero_point) ? SECOND | SECOND << 1 : SECOND;
  return qopt_present(input.scale) ? through_blocks(input.quantizer.block, axis, parameters)
                                   : FIRST;
}

int qopt_row_operands(MlirOperation op, int axis) {
  if (!qopt_present(op) || qopt_num_operands(op) > QOPT_MAX_ROW_OPERANDS)
    return QOPT_MIXES_ROWS;
  switch (qopt_kind(op)) {
  case QOPT_OP_SPLAT:
    return NO_OPERAND;
  case QOPT_OP_RESHAPE:
    return FIRST;
  case QOPT_OP_BITCAST:
    return axis < qopt_shape_of(qopt_result(op)).rank - 1 ? FIRST : QOPT_MIXES_ROWS;
  case QOPT_OP_IOTA:
  case QOPT_OP_SLICE:
  case QOPT_OP_CONCAT:
  case QOPT_OP_ARGSORT:
    return qopt_axis_of(op) != axis ? EVERY_OPERAND : QOPT_MIXES_ROWS;
  case QOPT_OP_GATHER:
    return qopt_axis_of(op) != axis ? EVERY_OPERAND : SECOND;
  case QOPT_OP_BROADCAST:
    return qopt_block_of(op).size[axis] == QOPT_WHOLE_AXIS
               ? NO_OPERAND
               : through_full_blocks(op, axis, qopt_result(op), qopt_operand(op, 0));
  case QOPT_OP_REDUCE:
    return through_full_blocks(op, axis, qopt_operand(op, 0), qopt_result(op));
  case QOPT_OP_SCALE:
    return qopt_quantizer_of(op).block.size[axis] == 1 ? FIRST : QOPT_MIXES_ROWS;
  case QOPT_OP_QUANTIZE:
  case QOPT_OP_DEQUANTIZE:
    return through_blocks(qopt_quantizer_of(op).block, axis, EVERY_OPERAND);
  case QOPT_OP_LINEAR:
    return qopt_shape_of(qopt_quantized_of(op, QOPT_ROLE_SECOND).codes).rank == 2
               ? through_input(op, axis)
               : QOPT_MIXES_ROWS;
  case QOPT_OP_EXPERTS: // QOPT_MIXES_ROWS has every bit already.
    return through_input(op, axis) | 1 << (qopt_num_operands(op) - 1);
  default:
    return qopt_class(op) == QOPT_CLASS_ELEMENTWISE ? EVERY_OPERAND : QOPT_MIXES_ROWS;
  }
}

/// An stb_ds map from each value that has been visited to its change, which is null until it is
/// built.
typedef struct visited {
  const void *key;
  MlirValue value;
} visited;

static bool visit(qopt_builder *b, qopt_row_change *change, visited **seen, MlirValue *value,
                  int depth) {
  MlirValue old = *value, operands[QOPT_MAX_ROW_OPERANDS];
  if (hmgeti(*seen, old.ptr) >= 0) {
    *value = hmget(*seen, old.ptr);
    return true;
  }
  qopt_shape shape = qopt_shape_of(old);
  if (shape.rank == 0 || !qopt_dim_divides(change->rows, shape.dims[0]) || depth > MAX_DEPTH)
    return false;
  if (!change->start(change, b, old, value)) {
    MlirOperation op = qopt_producer(old);
    int followed = qopt_row_operands(op, 0);
    if (followed == QOPT_MIXES_ROWS)
      return false;
    for (int i = 0; i < qopt_num_operands(op); i++) {
      operands[i] = qopt_operand(op, i);
      if ((followed >> i & 1) && !visit(b, change, seen, &operands[i], depth + 1))
        return false;
    }
    change->meets_experts |= qopt_kind(op) == QOPT_OP_EXPERTS;
    if (b) {
      shape.dims[0] =
          qopt_dim_mul(qopt_dim_exact_div(shape.dims[0], change->rows), change->new_rows);
      *value = qopt_build_like(b, op, operands, shape);
    }
  }
  hmput(*seen, old.ptr, *value);
  return true;
}

bool qopt_can_change_rows(qopt_row_change *change, MlirValue value) {
  visited *seen = NULL;
  bool can = change->rows != 0 && visit(NULL, change, &seen, &value, 0);
  hmfree(seen);
  return can;
}

MlirValue qopt_change_rows(qopt_builder *b, qopt_row_change *change, MlirValue value) {
  visited *seen = NULL;
  visit(b, change, &seen, &value, 0);
  hmfree(seen);
  return value;
}

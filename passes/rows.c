#include "passes/rows.h"

#include "dialect/experts.h"

enum { MAX_DEPTH = 400, MAX_OPERANDS = 8 };

/// Which operands' rows an op's rows are computed from, as a bit for each.
enum {
  NO_OPERAND = 0,
  FIRST = 1,
  SECOND = 2,
  EVERY_OPERAND = (1 << MAX_OPERANDS) - 1,
  MIXES_ROWS = -1
};

/// `parameters` has the bits of the scales and zero points.
static int through_blocks(qopt_block block, int parameters) {
  return block.size[0] == 1                 ? FIRST | parameters
         : block.size[0] == QOPT_WHOLE_AXIS ? FIRST
                                            : MIXES_ROWS;
}

static int row_operands(MlirOperation op) {
  switch (qopt_kind(op)) {
  case QOPT_OP_SPLAT:
    return NO_OPERAND;
  case QOPT_OP_RESHAPE:
    return FIRST;
  case QOPT_OP_BITCAST:
    return qopt_shape_of(qopt_result(op)).rank > 1 ? FIRST : MIXES_ROWS;
  case QOPT_OP_IOTA:
  case QOPT_OP_SLICE:
  case QOPT_OP_CONCAT:
    return qopt_axis_of(op) > 0 ? EVERY_OPERAND : MIXES_ROWS;
  case QOPT_OP_GATHER:
    return qopt_axis_of(op) > 0 ? EVERY_OPERAND : SECOND;
  case QOPT_OP_BROADCAST:
    return qopt_block_of(op).size[0] == QOPT_WHOLE_AXIS ? NO_OPERAND
           : qopt_block_of(op).size[0] == 1             ? FIRST
                                                        : MIXES_ROWS;
  case QOPT_OP_REDUCE:
    return qopt_block_of(op).size[0] == 1 ? FIRST : MIXES_ROWS;
  case QOPT_OP_SCALE:
    return qopt_quantizer_of(op).block.size[0] == 1 ? FIRST : MIXES_ROWS;
  case QOPT_OP_QUANTIZE:
  case QOPT_OP_DEQUANTIZE:
    return through_blocks(qopt_quantizer_of(op).block, EVERY_OPERAND);
  case QOPT_OP_EXPERTS:
    return qopt_present(qopt_experts_operands_of(op).input.scale)
               ? MIXES_ROWS
               : FIRST | 1 << (qopt_num_operands(op) - 1);
  default:
    return qopt_class(op) == QOPT_CLASS_ELEMENTWISE ? EVERY_OPERAND : MIXES_ROWS;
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
  MlirValue old = *value, operands[MAX_OPERANDS];
  if (hmgeti(*seen, old.ptr) >= 0) {
    *value = hmget(*seen, old.ptr);
    return true;
  }
  qopt_shape shape = qopt_shape_of(old);
  if (shape.rank == 0 || !qopt_dim_divides(change->rows, shape.dims[0]) || depth > MAX_DEPTH)
    return false;
  if (!change->start(change, b, old, value)) {
    MlirOperation op = qopt_producer(old);
    int followed = row_operands(op);
    if (followed == MIXES_ROWS || qopt_num_operands(op) > MAX_OPERANDS)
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

// Normalising views. These rules apply to whole classes of ops, which PDLL cannot name.
//
// Reshapes sink towards the results, and blocks are restated for the shape above them. So the
// usual view as [..., K / 32, 32] vanishes, and a formula reads the same wherever it had reshapes.
#include "dialect/constant.h"
#include "passes/match.h"

static MlirValue merge_reshapes(qopt_builder *b, MlirOperation op) {
  MlirValue source = qopt_skip_reshapes(qopt_result(op));
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  if (qopt_same(source, qopt_operand(op, 0)) && !qopt_shape_equal(qopt_shape_of(source), shape))
    return QOPT_NO_VALUE;
  return qopt_reshape(b, source, shape);
}

static MlirValue merge_transposes(qopt_builder *b, MlirOperation op, MlirOperation inner) {
  qopt_permutation both = qopt_permutation_of(op), first = qopt_permutation_of(inner);
  for (int axis = 0; axis < both.rank; axis++)
    both.from[axis] = first.from[both.from[axis]];
  return qopt_transpose(b, qopt_operand(inner, 0), both);
}

static MlirValue merge_broadcasts(qopt_builder *b, MlirOperation op, MlirOperation inner) {
  qopt_block both = qopt_block_of(op), first = qopt_block_of(inner);
  for (int axis = 0; axis < both.rank; axis++)
    both.size[axis] = qopt_dim_mul(both.size[axis], first.size[axis]);
  return qopt_broadcast_blocks(b, qopt_operand(inner, 0), qopt_shape_of(qopt_result(op)), both);
}

static MlirValue drop_empty_parts(qopt_builder *b, MlirOperation concat) {
  MlirValue *parts = NULL, result = QOPT_NO_VALUE;
  int axis = qopt_axis_of(concat);
  for (int i = 0; i < qopt_num_operands(concat); i++)
    if (qopt_shape_of(qopt_operand(concat, i)).dims[axis] != 0)
      arrput(parts, qopt_operand(concat, i));
  if (parts && (arrlen(parts) < qopt_num_operands(concat) || arrlen(parts) == 1))
    result = qopt_concat(b, parts, (int)arrlen(parts), axis);
  arrfree(parts);
  return result;
}

static MlirValue merge_views(qopt_builder *b, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  MlirValue source = qopt_operand(op, 0);
  MlirOperation inner = qopt_produced_by(source, kind);
  if (kind == QOPT_OP_RESHAPE)
    return merge_reshapes(b, op);
  if (kind == QOPT_OP_CONCAT)
    return drop_empty_parts(b, op);
  if (kind == QOPT_OP_TRANSPOSE && qopt_present(inner))
    return merge_transposes(b, op, inner);
  if (kind == QOPT_OP_BROADCAST && qopt_present(inner))
    return merge_broadcasts(b, op, inner);
  bool does_nothing = (kind == QOPT_OP_BROADCAST || kind == QOPT_OP_BITCAST ||
                       (kind == QOPT_OP_CAST && !qopt_has_attr(op, "saturate"))) &&
                      mlirTypeEqual(mlirValueGetType(source), mlirValueGetType(qopt_result(op)));
  return does_nothing ? source : QOPT_NO_VALUE;
}

// ---- Sinking reshapes ----

static MlirValue reshaped_from(MlirValue value) {
  MlirOperation reshape = qopt_produced_by(value, QOPT_OP_RESHAPE);
  return qopt_present(reshape) ? qopt_operand(reshape, 0) : QOPT_NO_VALUE;
}

/// Whether `value` can be had in `shape` with no reshape, and if `b` is given, builds it.
static bool restate(qopt_builder *b, MlirValue *value, qopt_shape shape) {
  MlirOperation op = qopt_producer(*value);
  qopt_block block;
  switch (qopt_kind(op)) {
  case QOPT_OP_RESHAPE:
    *value = qopt_operand(op, 0);
    return qopt_shape_equal(qopt_shape_of(*value), shape);
  case QOPT_OP_SPLAT:
    *value = b ? qopt_build_like(b, op, NULL, shape) : *value;
    return true;
  case QOPT_OP_BROADCAST:
    if (!qopt_block_reshape(qopt_block_of(op), qopt_shape_of(*value), shape, &block))
      return false;
    *value = b ? qopt_broadcast_blocks(b, qopt_operand(op, 0), shape, block) : *value;
    return true;
  default:
    return false;
  }
}

static MlirValue compute_before_reshape(qopt_builder *b, MlirOperation op) {
  MlirValue operands[3], source = QOPT_NO_VALUE;
  int count = qopt_num_operands(op);
  for (int i = 0; i < count && !qopt_present(source); i++)
    source = reshaped_from(qopt_operand(op, i));
  if (!qopt_present(source))
    return source;
  qopt_shape shape = qopt_shape_of(source);
  for (int building = 0; building < 2; building++) {
    for (int i = 0; i < count; i++) {
      operands[i] = qopt_operand(op, i);
      if (!restate(building ? b : NULL, &operands[i], shape))
        return QOPT_NO_VALUE;
    }
  }
  return qopt_build_like(b, op, operands, shape);
}

/// For the ops that cut their first operand into blocks.
static MlirValue cut_before_reshape(qopt_builder *b, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  MlirValue source = reshaped_from(qopt_operand(op, 0));
  if (!qopt_present(source) ||
      (kind != QOPT_OP_REDUCE && kind != QOPT_OP_SCALE && kind != QOPT_OP_QUANTIZE))
    return QOPT_NO_VALUE;
  qopt_quantized q = kind == QOPT_OP_REDUCE ? (qopt_quantized){.quantizer.block = qopt_block_of(op)}
                                            : qopt_quantized_of(op, QOPT_ROLE_FIRST);
  if (!qopt_block_reshape(q.quantizer.block, qopt_shape_of(qopt_operand(op, 0)),
                          qopt_shape_of(source), &q.quantizer.block))
    return QOPT_NO_VALUE;
  if (kind == QOPT_OP_REDUCE)
    return qopt_reduce(b, qopt_reduce_kind_of(op), source, q.quantizer.block);
  return kind == QOPT_OP_SCALE ? qopt_scale(b, source, q.scale, q.quantizer)
                               : qopt_quantize(b, source, q);
}

static MlirValue sink_reshape(qopt_builder *b, MlirOperation op) {
  MlirValue earlier = qopt_class(op) == QOPT_CLASS_ELEMENTWISE ? compute_before_reshape(b, op)
                                                               : cut_before_reshape(b, op);
  return qopt_present(earlier) ? qopt_reshape(b, earlier, qopt_shape_of(qopt_result(op))) : earlier;
}

/// An elementwise op on broadcasts of one block is computed once for each block.
static MlirValue sink_broadcast(qopt_builder *b, MlirOperation op) {
  if (qopt_class(op) != QOPT_CLASS_ELEMENTWISE)
    return QOPT_NO_VALUE;
  qopt_block block = {.rank = -1};
  for (int i = 0; i < qopt_num_operands(op); i++) {
    MlirValue operand = qopt_operand(op, i);
    qopt_op_kind kind = qopt_kind(qopt_producer(operand));
    if (kind == QOPT_OP_SPLAT)
      continue;
    if (kind != QOPT_OP_BROADCAST ||
        (block.rank >= 0 && !qopt_block_equal(block, qopt_spread_block(operand))))
      return QOPT_NO_VALUE;
    block = qopt_spread_block(operand);
  }
  if (block.rank < 0)
    return QOPT_NO_VALUE;
  MlirValue operands[3];
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  for (int i = 0; i < qopt_num_operands(op); i++)
    operands[i] = qopt_spread_source(b, qopt_operand(op, i), block);
  return qopt_broadcast_blocks(b, qopt_build_like(b, op, operands, qopt_blocks_in(shape, block)),
                               shape, block);
}

const qopt_patterns qopt_view_patterns = {
    .rules = (const qopt_rule[]){{"merge-views", merge_views},
                                 {"sink-reshape", sink_reshape},
                                 {"sink-broadcast", sink_broadcast},
                                 {NULL}},
    .is_routine = true};

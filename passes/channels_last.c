// qopt-channels-last: what follows a conv or pool moves above the transpose that puts its channels
// first, until that meets the next layer's transpose and both vanish.
//
//   transpose(relu(transpose(conv) + bias))  =>  relu(conv + bias)
#include "dialect/convolution.h"
#include "passes/cleanup.h"
#include "passes/passes.h"
#include "passes/sink.h"
#include "passes/windows.h"
#include "runtime/onednn/bridge.h"

#include <string.h>

/// A channels-first value, and the channels-last one that it is a transpose of.
typedef struct twin {
  const void *key;
  MlirValue value;
} twin;

static bool transposes_by(MlirOperation op, qopt_permutation permutation) {
  return qopt_kind(op) == QOPT_OP_TRANSPOSE &&
         memcmp(qopt_permutation_of(op).from, permutation.from, sizeof permutation.from) == 0;
}

static qopt_block moved_block(qopt_block block) {
  qopt_block moved = block;
  for (int axis = 0; axis < block.rank; axis++)
    moved.size[axis] = block.size[qopt_channels_last(block.rank).from[axis]];
  return moved;
}

static MlirValue twin_of(qopt_builder *b, twin *twins, MlirValue value) {
  MlirOperation op = qopt_producer(value);
  qopt_shape shape = qopt_channels_last_shape(qopt_shape_of(value));
  if (hmgeti(twins, value.ptr) >= 0)
    return hmget(twins, value.ptr);
  if (qopt_kind(op) == QOPT_OP_SPLAT)
    return qopt_build_like(b, op, NULL, shape);
  if (qopt_kind(op) == QOPT_OP_BROADCAST)
    return qopt_broadcast_blocks(b, twin_of(b, twins, qopt_operand(op, 0)), shape,
                                 moved_block(qopt_block_of(op)));
  return qopt_transpose(b, value, qopt_channels_last(shape.rank));
}

static MlirValue move_quantizer(qopt_builder *b, twin *twins, MlirOperation op) {
  MlirValue x = twin_of(b, twins, qopt_operand(op, 0));
  qopt_quantized q = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  if (qopt_kind(op) == QOPT_OP_SCALE) {
    q.quantizer.block = moved_block(q.quantizer.block);
    return qopt_scale(b, x, q.scale, q.quantizer);
  }
  qopt_transpose_parameters(b, &q, qopt_channels_last(q.quantizer.block.rank));
  q.codes = x;
  return qopt_kind(op) == QOPT_OP_QUANTIZE ? qopt_quantize(b, x, q)
                                           : qopt_dequantize(b, q, qopt_format_of(qopt_result(op)));
}

/// The same op on channels-last operands; null if it is not one that moves.
static MlirValue move(qopt_builder *b, twin *twins, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  int axis = qopt_axis_of(op);
  axis = axis < 0 ? 0 : axis;
  int moved_axis = (int)qopt_invert_permutation(qopt_channels_last(shape.rank)).from[axis];
  switch (kind) {
  case QOPT_OP_SCALE:
  case QOPT_OP_QUANTIZE:
  case QOPT_OP_DEQUANTIZE:
    return hmgeti(twins, qopt_operand(op, 0).ptr) < 0 ? QOPT_NO_VALUE
                                                      : move_quantizer(b, twins, op);
  case QOPT_OP_BROADCAST:
    return twin_of(b, twins, qopt_result(op));
  case QOPT_OP_REDUCE:
    return qopt_reduce(b, qopt_reduce_kind_of(op), twin_of(b, twins, qopt_operand(op, 0)),
                       moved_block(qopt_block_of(op)));
  case QOPT_OP_SLICE:
    return qopt_slice(b, twin_of(b, twins, qopt_operand(op, 0)), moved_axis,
                      qopt_as_dim(qopt_attr(op, "start")), shape.dims[axis],
                      qopt_int_of(op, "step", 1));
  default:
    if (kind != QOPT_OP_CONCAT && qopt_class(op) != QOPT_CLASS_ELEMENTWISE)
      return QOPT_NO_VALUE;
  }
  MlirValue *operands = NULL;
  for (int i = 0; i < qopt_num_operands(op); i++)
    arrput(operands, twin_of(b, twins, qopt_operand(op, i)));
  MlirValue moved = kind == QOPT_OP_CONCAT
                        ? qopt_concat(b, operands, (int)arrlen(operands), moved_axis)
                        : qopt_build_like(b, op, operands, qopt_channels_last_shape(shape));
  arrfree(operands);
  return moved;
}

static bool reads_twin(twin *twins, MlirOperation op) {
  for (int i = 0; twins && i < qopt_num_operands(op); i++)
    if (hmgeti(twins, qopt_operand(op, i).ptr) >= 0)
      return true;
  return false;
}

static void move_ops(qopt_context *context, MlirBlock body) {
  twin *twins = NULL;
  QOPT_EACH_OP(op, body) {
    if (qopt_class(op) == QOPT_CLASS_OTHER)
      continue;
    MlirValue source = qopt_operand(op, 0);
    qopt_permutation to_last = qopt_channels_last(qopt_shape_of(qopt_result(op)).rank);
    qopt_permutation to_first = qopt_invert_permutation(to_last);
    qopt_builder b = qopt_builder_before(context, op);
    if (qopt_slides(qopt_producer(source)) && transposes_by(op, to_first)) {
      hmput(twins, qopt_result(op).ptr, source);
    } else if (reads_twin(twins, op) && transposes_by(op, to_last)) {
      qopt_replace_op(op, hmget(twins, source.ptr));
    } else if (reads_twin(twins, op)) {
      MlirValue moved = move(&b, twins, op);
      if (!qopt_present(moved))
        continue;
      MlirValue back = qopt_transpose(&b, moved, to_first);
      qopt_replace_op(op, back);
      hmput(twins, back.ptr, moved);
    }
  }
  hmfree(twins);
}

/// Notes why not, unless the user has turned it off.
static bool can_use_onednn(qopt_context *context, MlirOperation conv) {
  const qopt_onednn_bridge *bridge;
  if (!qopt_rewrite_is_enabled(context, "use-onednn"))
    return false;
  qopt_isa own;
  if (qopt_isa_current(&own) != QOPT_OK || !qopt_isa_includes(own, context->target->isa))
    return qopt_note_declined(context, "use-onednn", conv,
                              "it runs as ordinary convolutions, since the target may lack oneDNN");
  if (qopt_host_of(context->target)->architecture != QOPT_OWN_ARCHITECTURE)
    return qopt_note_declined(context, "use-onednn", conv,
                              "it runs as ordinary convolutions: the code is for another "
                              "architecture, which may lack oneDNN");
  if (qopt_onednn_load(&bridge) != QOPT_OK)
    return qopt_note_declined(context, "use-onednn", conv, "it runs as ordinary convolutions: %s",
                              qopt_last_error());
  qopt_note_applied(context, "use-onednn", conv);
  return true;
}

static void split_groups(qopt_context *context, MlirOperation conv) {
  qopt_builder b = qopt_builder_before(context, conv);
  if (qopt_last_dim(qopt_shape_of(qopt_quantized_of(conv, QOPT_ROLE_SECOND).codes)) == 1)
    qopt_note_declined(
        context, "form-linear", conv,
        "a depthwise convolution has no matrix to multiply, so it runs as fused sums in f32");
  qopt_replace_op(conv, qopt_expand_groups(&b, conv));
}

bool qopt_pass_channels_last(qopt_context *context, MlirOperation module) {
  QOPT_EACH_GRAPH(function, module) {
    move_ops(context, qopt_body(function));
    QOPT_EACH_OP(op, qopt_body(function)) {
      qopt_builder b = qopt_builder_before(context, op);
      if (qopt_kind(op) == QOPT_OP_GENERAL_CONV && !can_use_onednn(context, op))
        qopt_replace_op(op, qopt_expand_general_conv(&b, op));
    }
    QOPT_EACH_OP(op, qopt_body(function))
      if (qopt_kind(op) == QOPT_OP_CONV && qopt_int_of(op, "groups", 1) > 1)
        split_groups(context, op);
    qopt_remove_dead_ops(qopt_body(function));
  }
  return true;
}

// The native functions of sink.pdll.
#include "passes/sink.h"

extern const char qopt_sink_pdl[];

void qopt_transpose_parameters(qopt_builder *b, qopt_quantized *q, qopt_permutation permutation) {
  qopt_block from = q->quantizer.block;
  for (int axis = 0; axis < from.rank; axis++)
    q->quantizer.block.size[axis] = from.size[permutation.from[axis]];
  q->scale = qopt_transpose(b, q->scale, permutation);
  if (qopt_present(q->zero_point))
    q->zero_point = qopt_transpose(b, q->zero_point, permutation);
}

bool qopt_can_slice_parameters(const qopt_quantized *q, int axis, qopt_dim start, int64_t step) {
  int64_t size = q->quantizer.block.size[axis];
  return size <= 1 || (step == 1 && qopt_dim_divides(size, start));
}

void qopt_slice_parameters(qopt_builder *b, qopt_quantized *q, int axis, qopt_dim start,
                           qopt_dim length, int64_t step) {
  int64_t size = q->quantizer.block.size[axis];
  if (size == QOPT_WHOLE_AXIS)
    return;
  start = qopt_dim_floor_div(start, size);
  length = qopt_dim_ceil_div(length, size);
  q->scale = qopt_slice(b, q->scale, axis, start, length, step);
  if (qopt_present(q->zero_point))
    q->zero_point = qopt_slice(b, q->zero_point, axis, start, length, step);
}

static bool sinks_through(qopt_match *m) {
  MlirOperation view = qopt_op_arg(m, 0);
  MlirOperation dequantize = qopt_dequantize_behind(qopt_operand(view, 0));
  if (!qopt_present(dequantize))
    return false;
  qopt_quantized q = qopt_quantized_of(dequantize, QOPT_ROLE_FIRST);
  if (qopt_kind(view) == QOPT_OP_SLICE)
    return qopt_can_slice_parameters(&q, qopt_axis_of(view), qopt_as_dim(qopt_attr(view, "start")),
                                     qopt_int_of(view, "step", 1)) ||
           qopt_note_declined(m->b.context, "sink-dequantize", view,
                              "the slice cuts through blocks that share a scale");
  return qopt_kind(view) == QOPT_OP_TRANSPOSE ||
         qopt_block_reshape(q.quantizer.block, qopt_shape_of(q.codes),
                            qopt_shape_of(qopt_result(view)), &q.quantizer.block) ||
         qopt_note_declined(m->b.context, "sink-dequantize", view,
                            "the scales do not form blocks of the shape %s",
                            qopt_print_shape(qopt_shape_of(qopt_result(view))).text);
}

static MlirValue dequantize_after(qopt_match *m) {
  qopt_builder *b = &m->b;
  MlirOperation view = qopt_op_arg(m, 0);
  MlirValue source = qopt_operand(view, 0);
  qopt_quantized q = qopt_quantized_of(qopt_dequantize_behind(source), QOPT_ROLE_FIRST);
  qopt_shape shape = qopt_shape_of(qopt_result(view));
  int axis = qopt_axis_of(view);
  if (qopt_kind(view) == QOPT_OP_RESHAPE) {
    qopt_block_reshape(q.quantizer.block, qopt_shape_of(source), shape, &q.quantizer.block);
    q.codes = qopt_reshape(b, q.codes, shape);
  } else if (qopt_kind(view) == QOPT_OP_TRANSPOSE) {
    qopt_transpose_parameters(b, &q, qopt_permutation_of(view));
    q.codes = qopt_transpose(b, q.codes, qopt_permutation_of(view));
  } else {
    qopt_dim start = qopt_as_dim(qopt_attr(view, "start"));
    qopt_slice_parameters(b, &q, axis, start, shape.dims[axis], qopt_int_of(view, "step", 1));
    q.codes = qopt_slice(b, q.codes, axis, start, shape.dims[axis], qopt_int_of(view, "step", 1));
  }
  return qopt_dequantize_like(b, source, q);
}

const qopt_patterns qopt_sink_patterns = {
    qopt_sink_pdl, (const qopt_native[]){{"SinksThrough", sinks_through},
                                         {"DequantizeAfter", .rewrite = dequantize_after},
                                         {NULL}}};

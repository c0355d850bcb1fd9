// Views: each finds, for an element of the result, the element of the source.
#include "dialect/reference/evaluation.h"
#include "runtime/status.h"

#include <string.h>

int64_t qopt_block_index(qopt_shape shape, qopt_block block, int64_t index) {
  int64_t found = 0, stride = 1;
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    int64_t length = shape.dims[axis], size = block.size[axis];
    if (size != QOPT_WHOLE_AXIS) {
      found += index % length / size * stride;
      stride *= (length + size - 1) / size;
    }
    index /= length;
  }
  return found;
}

static void copy_element(qopt_array *to, int64_t index, const qopt_array *from, int64_t source) {
  qopt_code_store(to->format, to->data, index, qopt_code_load(from->format, from->data, source));
}

static void copy_run(qopt_array *to, int64_t index, const qopt_array *from, int64_t source,
                     int64_t count) {
  if (qopt_format_bits(to->format) > 4 || (index | source | count) % 2 == 0)
    memcpy((char *)to->data + qopt_format_bytes(to->format, index),
           (const char *)from->data + qopt_format_bytes(to->format, source),
           qopt_format_bytes(to->format, count));
  else
    for (int64_t i = 0; i < count; i++)
      copy_element(to, index + i, from, source + i);
}

static int64_t stride_of(qopt_shape shape, int axis) {
  return qopt_shape_span(shape, axis + 1, shape.rank);
}

static void copy_strided(qopt_array *result, const qopt_array *source, int64_t offset,
                         const int64_t *strides) {
  for (int64_t i = 0; i < result->count; i++) {
    int64_t from = offset, rest = i;
    for (int axis = result->shape.rank - 1; axis >= 0; axis--) {
      from += rest % result->shape.dims[axis] * strides[axis];
      rest /= result->shape.dims[axis];
    }
    copy_element(result, i, source, from);
  }
}

static qopt_status slice(const qopt_evaluation *e) {
  qopt_shape from = e->operands[0].shape;
  int axis = qopt_axis_of(e->op);
  int64_t start = qopt_evaluate_dim(e->evaluator, qopt_as_dim(qopt_attr(e->op, "start")));
  int64_t step = qopt_int_of(e->op, "step", 1);
  int64_t last = start + (e->result->shape.dims[axis] - 1) * step;
  if (start < 0 || last >= from.dims[axis])
    return qopt_fail_range("index", start < 0 ? start : last, from.dims[axis]);
  int64_t strides[QOPT_MAX_RANK] = {0};
  for (int i = 0; i < from.rank; i++)
    strides[i] = stride_of(from, i) * (i == axis ? step : 1);
  copy_strided(e->result, e->operands, start * stride_of(from, axis), strides);
  return QOPT_OK;
}

static void concat(const qopt_evaluation *e) {
  int axis = qopt_axis_of(e->op);
  int64_t total = qopt_shape_span(e->result->shape, axis, e->result->shape.rank), offset = 0;
  for (int k = 0; k < qopt_num_operands(e->op); k++) {
    const qopt_array *part = &e->operands[k];
    int64_t run = qopt_shape_span(part->shape, axis, part->shape.rank);
    for (int64_t i = 0; i < part->count; i += run)
      copy_run(e->result, i / run * total + offset, part, i, run);
    offset += run;
  }
}

static qopt_status gather(const qopt_evaluation *e) {
  const qopt_array *source = &e->operands[0];
  int axis = qopt_axis_of(e->op);
  int64_t inner = stride_of(source->shape, axis), length = source->shape.dims[axis];
  for (int64_t i = 0; i < e->result->count; i++) {
    int64_t index = qopt_array_get_int(&e->operands[1], i);
    if (index < 0 || index >= length)
      return qopt_fail_range("index", index, length);
    int64_t outer = i / inner / e->result->shape.dims[axis];
    copy_element(e->result, i, source, (outer * length + index) * inner + i % inner);
  }
  return QOPT_OK;
}

qopt_status qopt_evaluate_view(const qopt_evaluation *e) {
  qopt_array *result = e->result;
  const qopt_array *source = &e->operands[0];
  int64_t strides[QOPT_MAX_RANK] = {0};
  switch (e->kind) {
  case QOPT_OP_SLICE:
    return slice(e);
  case QOPT_OP_GATHER:
    return gather(e);
  case QOPT_OP_CONCAT:
    concat(e);
    break;
  case QOPT_OP_BROADCAST: {
    qopt_block block = qopt_block_of(e->op);
    for (int64_t i = 0; i < result->count; i++)
      copy_element(result, i, source, qopt_block_index(result->shape, block, i));
    break;
  }
  case QOPT_OP_TRANSPOSE:
    for (int axis = 0; axis < result->shape.rank; axis++)
      strides[axis] = stride_of(source->shape, (int)qopt_permutation_of(e->op).from[axis]);
    copy_strided(result, source, 0, strides);
    break;
  case QOPT_OP_STRIDED:
    for (int axis = 0; axis < result->shape.rank; axis++)
      strides[axis] = qopt_evaluate_dim(
          e->evaluator, qopt_as_dim(mlirArrayAttrGetElement(qopt_attr(e->op, "strides"), axis)));
    copy_strided(result, source, 0, strides);
    break;
  default:
    memcpy(result->data, source->data, qopt_format_bytes(result->format, result->count));
  }
  return QOPT_OK;
}

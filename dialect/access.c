#include "dialect/access.h"

#include "dialect/kernel.h"

static void push_axis(qopt_index_map *map, qopt_dim length, qopt_dim stride, int64_t block) {
  if (length == 1)
    return;
  struct qopt_map_axis *outer = map->count ? &map->axes[map->count - 1] : NULL;
  if (outer && outer->block == 1 && block == 1 && outer->stride == qopt_dim_mul(stride, length))
    *outer = (struct qopt_map_axis){qopt_dim_mul(outer->length, length), stride, 1};
  else
    map->axes[map->count++] = (struct qopt_map_axis){length, stride, block};
}

qopt_index_map qopt_strided_map(qopt_shape shape, const qopt_dim *strides, qopt_dim offset) {
  qopt_index_map map = {.offset = offset};
  for (int axis = 0; axis < shape.rank; axis++)
    push_axis(&map, shape.dims[axis], strides[axis], 1);
  return map;
}

qopt_layout qopt_dense_layout(MlirValue value) {
  qopt_layout layout = {value, qopt_shape_of(value)};
  for (int axis = 0; axis < layout.shape.rank; axis++)
    layout.strides[axis] = qopt_shape_span(layout.shape, axis + 1, layout.shape.rank);
  return layout;
}

qopt_dim qopt_layout_stride(const qopt_layout *layout, int begin, int end) {
  qopt_index_map map = {0};
  for (int axis = begin; axis < end; axis++)
    push_axis(&map, layout->shape.dims[axis], layout->strides[axis], 1);
  return map.count == 0 ? 1 : map.count == 1 ? map.axes[0].stride : QOPT_DIM_INVALID;
}

/// Spreads the layout's runs of evenly spaced elements over the axes of `shape`.
static bool reshape_layout(qopt_layout *layout, qopt_shape shape) {
  qopt_index_map runs = qopt_strided_map(layout->shape, layout->strides, 0);
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    layout->strides[axis] = 1;
    if (shape.dims[axis] == 1)
      continue;
    struct qopt_map_axis *run = runs.count ? &runs.axes[runs.count - 1] : NULL;
    if (!run || !qopt_dim_divides(shape.dims[axis], run->length))
      return false;
    layout->strides[axis] = run->stride;
    run->stride = qopt_dim_mul(run->stride, shape.dims[axis]);
    run->length = qopt_dim_exact_div(run->length, shape.dims[axis]);
    runs.count -= run->length == 1;
  }
  return true;
}

/// Turns the layout of a view's source into that of its result, if strides can say it.
static bool apply_view(MlirOperation op, qopt_layout *layout) {
  qopt_layout from = *layout;
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  int along = qopt_axis_of(op);
  switch (qopt_kind(op)) {
  case QOPT_OP_RESHAPE:
    if (!reshape_layout(layout, shape))
      return false;
    break;
  case QOPT_OP_SLICE:
    layout->offset = qopt_dim_add(
        from.offset, qopt_dim_mul(qopt_as_dim(qopt_attr(op, "start")), from.strides[along]));
    layout->strides[along] = qopt_dim_mul(from.strides[along], qopt_int_of(op, "step", 1));
    break;
  case QOPT_OP_TRANSPOSE:
    for (int axis = 0; axis < shape.rank; axis++)
      layout->strides[axis] = from.strides[qopt_permutation_of(op).from[axis]];
    break;
  case QOPT_OP_STRIDED:
    for (int axis = 0; axis < shape.rank; axis++)
      layout->strides[axis] = qopt_as_dim(mlirArrayAttrGetElement(qopt_attr(op, "strides"), axis));
    break;
  case QOPT_OP_BROADCAST:
    for (int axis = 0; axis < shape.rank; axis++) {
      if (from.shape.dims[axis] == 1)
        layout->strides[axis] = 0;
      else if (from.shape.dims[axis] != shape.dims[axis])
        return false;
    }
    break;
  default:
    return false;
  }
  layout->shape = shape;
  return true;
}

qopt_layout qopt_layout_of(MlirValue value) {
  MlirOperation op = qopt_producer(value);
  qopt_op_kind kind = qopt_kind(op);
  if (qopt_class(op) == QOPT_CLASS_VIEW && kind != QOPT_OP_CONCAT && kind != QOPT_OP_GATHER &&
      !qopt_is_segment(op) && !qopt_is_placed(op)) {
    qopt_layout layout = qopt_layout_of(qopt_operand(op, 0));
    if (apply_view(op, &layout))
      return layout;
  }
  return qopt_dense_layout(value);
}

static qopt_index_map broadcast_map(MlirOperation op) {
  qopt_layout source = qopt_dense_layout(qopt_operand(op, 0));
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  qopt_block block = qopt_block_canonical(qopt_block_of(op), shape);
  qopt_index_map map = {0};
  for (int axis = 0; axis < shape.rank; axis++) {
    qopt_dim length = qopt_block_length(block, shape, axis);
    if (block.size[axis] == QOPT_WHOLE_AXIS || qopt_dim_divides(length, shape.dims[axis])) {
      push_axis(&map, source.shape.dims[axis], source.strides[axis], 1);
      push_axis(&map, length, 0, 1);
    } else {
      push_axis(&map, shape.dims[axis], source.strides[axis], length);
    }
  }
  return map;
}

qopt_index_map qopt_view_map(MlirOperation op) {
  qopt_layout layout = {.shape = qopt_shape_of(qopt_result(op))};
  if (qopt_kind(op) == QOPT_OP_BROADCAST)
    return broadcast_map(op);
  if (qopt_kind(op) == QOPT_OP_IOTA) {
    layout.strides[qopt_axis_of(op)] = 1;
  } else {
    layout = qopt_dense_layout(qopt_operand(op, 0));
    apply_view(op, &layout);
  }
  return qopt_strided_map(layout.shape, layout.strides, layout.offset);
}

bool qopt_reduction_of(MlirOperation reduce, qopt_reduction *r) {
  qopt_shape shape = qopt_shape_of(qopt_operand(reduce, 0));
  qopt_block block = qopt_block_canonical(qopt_block_of(reduce), shape);
  int first = 0, end = shape.rank;
  while (first < end && block.size[first] == 1)
    first++;
  while (first < end && block.size[end - 1] == 1)
    end--;
  if (first == end)
    first = end = shape.rank;
  for (int axis = first + 1; axis < end; axis++)
    if (block.size[axis] != QOPT_WHOLE_AXIS && shape.dims[axis] != 1)
      return false;

  *r = (qopt_reduction){qopt_shape_span(shape, 0, first), qopt_shape_span(shape, first, end),
                        qopt_shape_span(shape, end, shape.rank), 1, 1};
  if (first < end) {
    r->block = qopt_dim_mul(qopt_block_length(block, shape, first),
                            qopt_shape_span(shape, first + 1, end));
    r->blocks = qopt_blocks_in(shape, block).dims[first];
  }
  r->is_ragged = qopt_dim_mul(r->block, r->blocks) != r->length;
  if (!r->is_ragged) { // Then each block is an axis of its own.
    r->outer = qopt_dim_mul(r->outer, r->blocks);
    r->length = r->block;
    r->blocks = 1;
  }
  return true;
}

bool qopt_keeps_position(MlirOperation op, int operand) {
  qopt_op_kind kind = qopt_kind(op);
  return qopt_class(op) == QOPT_CLASS_ELEMENTWISE || kind == QOPT_OP_RESHAPE ||
         (kind == QOPT_OP_GATHER && operand == 1);
}

qopt_dim qopt_rows_through(MlirOperation op, int operand) {
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  qopt_op_kind kind = qopt_kind(op);
  if (qopt_keeps_position(op, operand))
    return qopt_shape_count(shape);
  if (kind == QOPT_OP_CONCAT || kind == QOPT_OP_GATHER)
    return qopt_shape_span(shape, 0, qopt_axis_of(op));
  if (kind == QOPT_OP_REDUCE) {
    qopt_reduction reduction;
    return qopt_reduction_of(op, &reduction) ? reduction.outer : 1;
  }
  qopt_index_map map = qopt_view_map(op);
  bool leads_both =
      map.count > 0 && map.axes[0].block == 1 && kind != QOPT_OP_STRIDED &&
      qopt_dim_mul(map.axes[0].length, map.axes[0].stride) == qopt_count_of(qopt_operand(op, 0));
  return leads_both ? map.axes[0].length : 1;
}

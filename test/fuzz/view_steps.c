// Steps that move elements.
#include "test/fuzz/generator.h"

/// Splits an axis, merges two, or both.
static MlirValue reshape(generator *g, MlirValue x) {
  qopt_shape from = qopt_shape_of(x), to = {0};
  for (int axis = 0; axis < from.rank; axis++) {
    qopt_dim length = from.dims[axis], part = ONE_OF(g, qopt_dim, 1, 2, 2, 3, 4, 8, 16, 32, 32);
    if (axis + 1 < from.rank && one_in(g, 3))
      length = qopt_dim_mul(length, from.dims[++axis]);
    if (to.rank + from.rank - axis < 5 && qopt_dim_divides(part, length) && !one_in(g, 3)) {
      bool is_first = one_in(g, 3);
      to.dims[to.rank++] = is_first ? part : qopt_dim_exact_div(length, part);
      length = is_first ? qopt_dim_exact_div(length, part) : part;
    }
    to.dims[to.rank++] = length;
  }
  return qopt_reshape(g->b, x, from.rank ? to : (qopt_shape){2, {1, 1}});
}

static MlirValue transpose(generator *g, MlirValue x) {
  int rank = qopt_shape_of(x).rank;
  qopt_permutation order = qopt_swap_axes(rank, 0, 0);
  for (int axis = rank - 1; axis > 0; axis--) {
    int64_t other = below(g, axis + (rank > 2)), moved = order.from[other];
    order.from[other] = order.from[axis];
    order.from[axis] = moved;
  }
  return qopt_transpose(g->b, x, order);
}

static MlirValue slice(generator *g, MlirValue x, int axis) {
  qopt_dim whole = qopt_shape_of(x).dims[axis], half = qopt_dim_floor_div(whole, 2);
  int64_t available = actual(g, whole);
  switch (available ? below(g, 5) : 0) {
  case 0:
    return qopt_slice(g->b, x, axis, one_in(g, 2) ? half : 0, half, 1);
  case 1:
    return qopt_slice(g->b, x, axis, below(g, 2), half, 2);
  case 2:
    return qopt_slice(g->b, x, axis, below(g, 2), qopt_dim_sub(whole, 1), 1);
  default: {
    int64_t grain = ONE_OF(g, int64_t, 1, 1, 2, 16, 32), stride = ONE_OF(g, int64_t, 1, 1, 1, 2, 3);
    int64_t start = below(g, available) / grain * grain;
    int64_t length = 1 + below(g, (available - start + stride - 1) / stride);
    return qopt_slice(g->b, x, axis, start, length > grain ? length / grain * grain : length,
                      stride);
  }
  }
}

static MlirValue concat(generator *g, MlirValue x, int axis) {
  MlirValue parts[4];
  int count = 2 + (int)below(g, 3) / 2 + one_in(g, 8), own = (int)below(g, count);
  for (int i = 0; i < count; i++) {
    qopt_shape shape = qopt_shape_of(x);
    if (one_in(g, 2))
      shape.dims[axis] = any_length(g, actual(g, shape.dims[axis]) + 4);
    parts[i] = i == own       ? x
               : one_in(g, 4) ? slice(g, x, axis)
                              : partner(g, qopt_format_of(x), shape);
  }
  return qopt_concat(g->b, parts, count, axis);
}

static MlirValue broadcast(generator *g, MlirValue x, int axis) {
  qopt_shape shape = qopt_shape_of(x);
  int64_t size = shape.dims[axis] == 1 ? QOPT_WHOLE_AXIS : ONE_OF(g, int64_t, 2, 3, 4, 16, 32);
  shape.dims[axis] = size ? qopt_dim_mul(shape.dims[axis], size) : any_length(g, 70);
  if (size && qopt_dim_is_static(shape.dims[axis]) && shape.dims[axis] > 0 && one_in(g, 3))
    shape.dims[axis] -= below(g, size);
  if (actual(g, qopt_shape_count(shape)) > 4 * g->largest)
    return x;
  return qopt_broadcast_blocks(g->b, x, shape, qopt_block_along(shape.rank, axis, size, 1));
}

/// The indices differ everywhere, or only along the axis as an embedding's do.
static MlirValue gather(generator *g, MlirValue x, int axis) {
  qopt_shape shape = qopt_shape_of(x);
  contents rows = {INDICES, actual(g, shape.dims[axis])};
  if (rows.limit == 0)
    return x;
  shape.dims[axis] = any_length(g, 2 * rows.limit);
  qopt_block block = qopt_block_along(shape.rank, axis, 1, below(g, 2));
  qopt_format format = one_in(g, 2) ? QOPT_I32 : QOPT_I64;
  MlirValue indices = new_data(g, format, qopt_blocks_in(shape, block), rows);
  return qopt_gather(g->b, x, qopt_broadcast_blocks(g->b, indices, shape, block), axis);
}

MlirValue any_part_of(generator *g, MlirValue x, int axis) {
  return one_in(g, 2) ? slice(g, x, axis) : gather(g, x, axis);
}

MlirValue any_view_of(generator *g, MlirValue x) {
  int rank = qopt_shape_of(x).rank, axis = one_in(g, 3) ? rank - 1 : (int)below(g, rank);
  switch (rank ? below(g, 12) : 0) {
  case 0:
  case 1:
  case 2:
    return reshape(g, x);
  case 3:
  case 4:
    return transpose(g, x);
  case 5:
  case 6:
  case 7:
    return slice(g, x, axis);
  case 8:
  case 9:
    return concat(g, x, axis);
  case 10:
    return broadcast(g, x, axis);
  default:
    return gather(g, x, axis);
  }
}

static MlirValue view(generator *g) {
  return any_view_of(g, pick(g));
}

static MlirValue view_of_nibbles(generator *g) {
  qopt_format format = ONE_OF(g, qopt_format, QOPT_I4, QOPT_U4, QOPT_E2M1);
  return any_view_of(g, qopt_cast(g->b, pick(g), format));
}

const step view_steps[] = {{view, 12}, {view_of_nibbles, 1}, {NULL, 0}};

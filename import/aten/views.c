// Views. The graph records each result's shape, so most need no argument but their tensor.
#include "import/aten/operators.h"

static MlirValue view_dtype(aten_node *n) {
  MlirValue x = aten_self(n);
  if ((qopt_format_of(x) == QOPT_BOOL) == (n->format == QOPT_BOOL))
    return qopt_bitcast(n->b, x, n->format);
  // A bool is a byte that holds 0 or 1.
  if (n->format == QOPT_BOOL)
    return qopt_bitcast(n->b, x, QOPT_U8);
  return qopt_bitcast(n->b, aten_cast(n, x, QOPT_U8), n->format);
}

/// Tracing keeps every dynamic axis, although eager drops one whose length turns out to be 1.
static MlirValue squeeze(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_shape shape = qopt_shape_of(x);
  qopt_dim axes[QOPT_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
  int count = aten_has(n, "dim") ? aten_sizes(n, "dim", axes, QOPT_MAX_RANK) : shape.rank;
  for (int i = 0; i < count; i++) {
    qopt_dim length = shape.dims[aten_wrap_axis(n, axes[i], shape.rank)];
    if (!qopt_dim_is_static(length))
      aten_assume_unequal(n, length, 1);
  }
  return x;
}

static MlirValue expand(aten_node *n) {
  return aten_expand(n, aten_argument(n, NULL), n->format, n->shape);
}

// ---- Reordering axes ----

static MlirValue permute(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_permutation order = {0};
  order.rank = aten_sizes(n, "dims", order.from, QOPT_MAX_RANK);
  unsigned seen = 0;
  for (int axis = 0; axis < order.rank; axis++) {
    order.from[axis] = aten_wrap_axis(n, order.from[axis], order.rank);
    seen |= 1U << order.from[axis];
  }
  if (order.rank != qopt_shape_of(x).rank || seen + 1 != 1U << order.rank)
    aten_reject(n, "'dims' must name each axis once");
  return qopt_transpose(n->b, x, order);
}

/// Without arguments, as in `t` and `mT`, the last two axes.
static MlirValue transpose(aten_node *n) {
  MlirValue x = aten_self(n);
  int rank = qopt_shape_of(x).rank;
  if (rank < 2)
    return x;
  return qopt_transpose(
      n->b, x,
      qopt_swap_axes(rank, aten_axis(n, "dim0", -2, rank), aten_axis(n, "dim1", -1, rank)));
}

static MlirValue reverse_axes(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_permutation order = {.rank = qopt_shape_of(x).rank};
  for (int axis = 0; axis < order.rank; axis++)
    order.from[axis] = order.rank - 1 - axis;
  return qopt_transpose(n->b, x, order);
}

// ---- Parts ----

/// The variant says that it is `narrow`, which clamps nothing.
static MlirValue slice(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_shape shape = qopt_shape_of(x);
  int axis = aten_axis(n, "dim", 0, shape.rank);
  if (n->shape.rank != shape.rank)
    aten_reject(n, "a slice keeps its rank");
  qopt_dim length = n->shape.dims[axis];
  qopt_dim start = n->variant ? aten_range_start(n, "start", shape.dims[axis], length)
                              : aten_slice_start(n, shape.dims[axis], length);
  if (length == 0 || length == shape.dims[axis])
    start = 0;
  int64_t step = length == 0 || length == 1 ? 1 : aten_int(n, "step", 1);
  return qopt_slice(n->b, x, axis, start, length, step);
}

static MlirValue select_index(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_shape shape = qopt_shape_of(x);
  int axis = aten_axis(n, "dim", 0, shape.rank);
  return qopt_slice(n->b, x, axis, aten_range_start(n, "index", shape.dims[axis], 1), 1, 1);
}

/// Consecutive parts, as long as the results are. The variant says that they lose the axis.
static MlirValue split(aten_node *n) {
  MlirValue x = aten_self(n);
  int axis = aten_axis(n, "dim", 0, qopt_shape_of(x).rank);
  qopt_dim start = 0;
  for (int i = 0; i < arrlen(n->results); i++) {
    qopt_dim length = n->variant ? 1 : aten_result_shape(n, i).dims[axis];
    aten_assume_at_most(n, 0, length);
    aten_set_result(n, i, qopt_slice(n->b, x, axis, start, length, 1));
    start = qopt_dim_add(start, length);
  }
  if (start != qopt_shape_of(x).dims[axis])
    aten_refuse(n, "cannot show that the parts cover the tensor");
  return QOPT_NO_VALUE;
}

const aten_operator aten_views[] = {
    {"aten.view", "default", aten_self, 0, ATEN_SAME},
    {"aten._unsafe_view", "default", aten_self, 0, ATEN_SAME},
    {"aten.view_as", "default", aten_self, 0, ATEN_SAME},
    {"aten.reshape", "default", aten_self, 0, ATEN_SAME},
    {"aten.reshape_as", "default", aten_self, 0, ATEN_SAME},
    {"aten.flatten", "using_ints", aten_self, 0, ATEN_SAME},
    {"aten.unflatten", "int", aten_self, 0, ATEN_SAME},
    {"aten.squeeze", "default dim dims", squeeze, 0, ATEN_SAME},
    {"aten.unsqueeze", "default", aten_self, 0, ATEN_SAME},
    {"aten.alias", "default", aten_self, 0, ATEN_SAME},
    {"aten.detach", "default", aten_self, 0, ATEN_SAME},
    {"aten.detach_", "default", aten_self, 0, ATEN_SAME},
    {"aten.lift_fresh", "default", aten_self, 0, ATEN_SAME},
    {"aten.contiguous", "default", aten_self, 0, ATEN_SAME},
    {"aten.view", "dtype", view_dtype, 0, ATEN_SAME},
    {"aten.expand", "default", expand, 0, ATEN_VIEW},
    {"aten.expand_as", "default", expand, 0, ATEN_VIEW},
    {"aten.broadcast_to", "default", expand, 0, ATEN_VIEW},
    {"aten.permute", "default", permute, 0, ATEN_VIEW},
    {"aten.transpose", "int", transpose, 0, ATEN_VIEW},
    {"aten.t", "default", transpose, 0, ATEN_VIEW},
    {"aten.mT", "default", transpose, 0, ATEN_VIEW},
    {"aten.numpy_T", "default", reverse_axes, 0, ATEN_VIEW},
    {"aten.slice", "Tensor", slice, 0, ATEN_VIEW},
    {"aten.narrow", "default", slice, true, ATEN_VIEW},
    {"aten.select", "int", select_index, 0, ATEN_VIEW},
    {"aten.split", "Tensor sizes", split, false, ATEN_VIEW},
    {"aten.split_with_sizes", "default", split, false, ATEN_VIEW},
    {"aten.chunk", "default", split, false, ATEN_VIEW},
    {"aten.unbind", "int", split, true, ATEN_VIEW},
    {NULL},
};

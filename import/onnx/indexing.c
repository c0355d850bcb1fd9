// Operators that read or write at indices, and those that order or sum along an axis.
#include "dialect/formulas.h"
#include "dialect/routing.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"

#include <string.h>

static MlirValue from_front(onnx_node *n, MlirValue indices, qopt_dim length) {
  qopt_format format = qopt_format_of(indices);
  if (format != QOPT_I32 && format != QOPT_I64)
    onnx_reject(n, "its indices are %s, not integers", qopt_format_name(format));
  MlirValue wrapped = qopt_binary(n->b, QOPT_OP_ADDI, indices,
                                  qopt_splat_dim(n->b, format, qopt_shape_of(indices), length));
  return qopt_select(n->b, onnx_is_below(n, indices, 0), wrapped, indices);
}

/// How many axes of `shape`, from `first` on, the last axis of `indices` has coordinates for.
static int count_coordinates(onnx_node *n, MlirValue indices, qopt_shape shape, int first) {
  qopt_dim count = qopt_last_dim(qopt_shape_of(indices));
  if (!qopt_dim_is_static(count))
    onnx_refuse(n, "the last axis of its indices must be static");
  if (qopt_shape_of(indices).rank <= first || count < 1 || count > shape.rank - first)
    onnx_reject(n, "the last axis of its indices does not suit the rank of its data");
  return (int)count;
}

/// Each tuple of coordinates as one row-major place in those axes, or -1 if one is out of range.
static MlirValue flat_places(onnx_node *n, MlirValue indices, qopt_shape shape, int first) {
  qopt_builder *b = n->b;
  qopt_shape tuples = qopt_shape_of(indices);
  int count = count_coordinates(n, indices, shape, first);
  MlirValue flat = QOPT_NO_VALUE, is_valid = QOPT_NO_VALUE;
  for (int i = 0; i < count; i++) {
    MlirValue at =
        from_front(n, qopt_slice(b, indices, tuples.rank - 1, i, 1, 1), shape.dims[first + i]);
    at = qopt_cast(b, at, QOPT_I64);
    MlirValue length = qopt_splat_dim(b, QOPT_I64, qopt_shape_of(at), shape.dims[first + i]);
    MlirValue fits = qopt_compare(b, QOPT_CMPI_UNSIGNED_LT, at, length);
    flat = i ? qopt_binary(b, QOPT_OP_ADDI, qopt_binary(b, QOPT_OP_MULI, flat, length), at) : at;
    is_valid = i ? qopt_binary(b, QOPT_OP_ANDI, is_valid, fits) : fits;
  }
  flat = count > 1 ? qopt_select(b, is_valid, flat, qopt_splat_like(b, flat, -1)) : flat;
  tuples.rank--;
  return qopt_reshape(b, flat, tuples);
}

// ---- Reading ----

qopt_shape onnx_taken_shape(onnx_node *n, qopt_shape from, int axis, MlirValue indices) {
  qopt_shape places = qopt_shape_of(indices), shape = from;
  shape.rank = axis;
  for (int i = 0; i < places.rank; i++)
    onnx_append_axis(n, &shape, places.dims[i]);
  for (int i = axis + 1; i < from.rank; i++)
    onnx_append_axis(n, &shape, from.dims[i]);
  return shape;
}

MlirValue onnx_take(onnx_node *n, MlirValue x, int axis, MlirValue indices) {
  qopt_shape shape = onnx_taken_shape(n, qopt_shape_of(x), axis, indices);
  indices = from_front(n, indices, qopt_shape_of(x).dims[axis]);
  qopt_dim index =
      qopt_count_of(indices) == 1 ? onnx_known_element(n, indices, 0) : QOPT_DIM_INVALID;
  x = index >= 0 && index != QOPT_DIM_INVALID ? qopt_slice(n->b, x, axis, index, 1, 1)
                                              : qopt_take(n->b, x, axis, indices);
  return qopt_reshape(n->b, x, shape);
}

static MlirValue gather(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  return onnx_take(n, x, onnx_axis(n, onnx_int(n, "axis", 0), qopt_shape_of(x).rank),
                   onnx_input(n, 1));
}

static int axis_of_elements(onnx_node *n) {
  int rank = qopt_shape_of(onnx_input(n, 0)).rank;
  if (qopt_shape_of(onnx_input(n, 1)).rank != rank)
    onnx_reject(n, "its data and its indices differ in rank");
  return onnx_axis(n, onnx_int(n, "axis", 0), rank);
}

static MlirValue gather_elements(onnx_node *n) {
  MlirValue x = onnx_input(n, 0), indices = onnx_input(n, 1);
  qopt_shape shape = qopt_shape_of(indices);
  int along = axis_of_elements(n);
  for (int axis = 0; axis < shape.rank; axis++)
    x = axis == along ? x : qopt_slice(n->b, x, axis, 0, shape.dims[axis], 1);
  return qopt_gather(n->b, x, from_front(n, indices, qopt_shape_of(x).dims[along]), along);
}

static MlirValue gather_slices(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_input(n, 0), indices = onnx_input(n, 1);
  qopt_shape from = qopt_shape_of(x);
  int batch_axes = onnx_axis(n, onnx_int(n, "batch_dims", 0), from.rank);
  int end = batch_axes + count_coordinates(n, indices, from, batch_axes);
  MlirValue places = flat_places(n, indices, from, batch_axes);
  qopt_shape shape = qopt_shape_of(places);
  for (int axis = 0; axis < batch_axes; axis++)
    onnx_equate(n, from.dims[axis], shape.dims[axis]);
  qopt_dim batch = qopt_shape_span(from, 0, batch_axes),
           slice = qopt_shape_span(from, end, from.rank);
  qopt_dim count = qopt_shape_span(shape, batch_axes, shape.rank);
  for (int axis = end; axis < from.rank; axis++)
    onnx_append_axis(n, &shape, from.dims[axis]);
  x = qopt_reshape(b, x, (qopt_shape){3, {batch, qopt_shape_span(from, batch_axes, end), slice}});
  places = qopt_reshape(b, places, (qopt_shape){3, {batch, count, 1}});
  places = qopt_broadcast_to(b, places, (qopt_shape){3, {batch, count, slice}});
  return qopt_reshape(b, qopt_gather(b, x, places, 1), shape);
}

// ---- Writing ----

/// Writes the node's updates over, or combines them with, the rows `places` of its data as `rows`.
static MlirValue scatter_rows(onnx_node *n, qopt_shape rows, MlirValue places) {
  static const char *const kinds[] = {[QOPT_SUM] = "add", [QOPT_MAX] = "max", [QOPT_MIN] = "min"};
  qopt_builder *b = n->b;
  MlirValue x = onnx_input(n, 0), updates = onnx_input(n, 2);
  qopt_shape shape = qopt_shape_of(x);
  if (qopt_format_of(updates) != qopt_format_of(x))
    onnx_reject(n, "its data and its updates differ in type");
  if (qopt_format_bits(qopt_format_of(x)) == 4)
    onnx_refuse(n, "qopt does not scatter elements of 4 bits");
  x = qopt_reshape(b, x, rows);
  rows.dims[0] = qopt_count_of(places);
  updates = onnx_reshape(n, updates, rows);
  places = qopt_reshape(b, places, (qopt_shape){1, {rows.dims[0]}});
  qopt_label reduction = onnx_string(n, "reduction", "none");
  if (strcmp(reduction.text, "none") == 0)
    return qopt_reshape(b, qopt_scatter(b, x, places, updates, 0), shape);
  for (qopt_reduce_kind kind = QOPT_SUM; kind <= QOPT_MIN; kind++)
    if (strcmp(reduction.text, kinds[kind]) == 0)
      return qopt_reshape(b, qopt_scatter_reduce(b, kind, x, places, updates, 0), shape);
  onnx_refuse(n, "qopt scatters with add, max or min, but not with '%s'", reduction.text);
}

static MlirValue scatter_slices(onnx_node *n) {
  qopt_shape shape = qopt_shape_of(onnx_input(n, 0));
  int count = count_coordinates(n, onnx_input(n, 1), shape, 0);
  qopt_shape rows = {2,
                     {qopt_shape_span(shape, 0, count), qopt_shape_span(shape, count, shape.rank)}};
  return scatter_rows(n, rows, flat_places(n, onnx_input(n, 1), shape, 0));
}

static MlirValue scatter_elements(onnx_node *n) {
  qopt_shape shape = qopt_shape_of(onnx_input(n, 0)), covered = qopt_shape_of(onnx_input(n, 1));
  int along = axis_of_elements(n);
  for (int axis = 0; axis < shape.rank; axis++)
    if (axis != along)
      onnx_assume(n, qopt_dim_sub(shape.dims[axis], covered.dims[axis]), false);
  MlirValue indices = from_front(n, onnx_input(n, 1), shape.dims[along]);
  return scatter_rows(n, (qopt_shape){1, {qopt_shape_count(shape)}},
                      qopt_flat_places(n->b, shape, indices, along));
}

// ---- Along an axis ----

static MlirValue top_k(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape shape = qopt_shape_of(x);
  int axis = onnx_axis(n, onnx_int(n, "axis", -1), shape.rank);
  qopt_dim count = onnx_attribute(n, "k") ? onnx_int(n, "k", 0) : onnx_one_integer(n, 1);
  qopt_dim spare = qopt_dim_sub(shape.dims[axis], count);
  if (count < 0 || spare < 0)
    onnx_reject(n, "its k must be from 0 to the length of its axis");
  onnx_assume(n, count, false);
  onnx_assume(n, spare, false);
  MlirValue indices = qopt_argsort(n->b, x, axis, count, onnx_int(n, "largest", 1));
  onnx_set_output(n, 1, indices, false);
  return qopt_gather(n->b, x, indices, axis);
}

static MlirValue reversed(onnx_node *n, MlirValue x, int axis) {
  qopt_shape line = {1, {qopt_shape_of(x).dims[axis]}};
  MlirValue last = qopt_splat_dim(n->b, QOPT_I64, line, qopt_dim_sub(line.dims[0], 1));
  return qopt_take(n->b, x, axis, qopt_binary(n->b, QOPT_OP_SUBI, last, qopt_iota(n->b, line, 0)));
}

static MlirValue running_sum(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_input(n, 0);
  x = qopt_format_is_float(qopt_format_of(x)) ? onnx_wide_input(n, 0) : qopt_cast(b, x, QOPT_I64);
  qopt_shape shape = qopt_shape_of(x);
  int axis = onnx_axis(n, onnx_one_integer(n, 1), shape.rank);
  bool runs_backwards = onnx_int(n, "reverse", 0);
  x = runs_backwards ? reversed(n, x, axis) : x;
  if (onnx_int(n, "exclusive", 0)) {
    x = qopt_pad(b, x, axis, 1, 0, qopt_splat(b, qopt_format_of(x), (qopt_shape){0}, 0));
    x = qopt_slice(b, x, axis, 0, shape.dims[axis], 1);
  }
  x = qopt_cumsum(b, x, axis);
  return onnx_narrow(n, runs_backwards ? reversed(n, x, axis) : x);
}

const onnx_operator onnx_indexing[] = {
    {"CumSum", running_sum},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_slices},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_slices},
    {"TopK", top_k},
    {NULL},
};

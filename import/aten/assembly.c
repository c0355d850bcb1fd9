// Operators that put a tensor together from parts, or from copies of one.
#include "import/aten/operators.h"
#include "runtime/status.h"

#include <string.h>

/// Leaves out empty parts. The others must have the shape of `whole`, except along `axis`.
static MlirValue join(aten_node *n, MlirValue *parts, int count, int axis, qopt_shape whole) {
  if (qopt_shape_count(whole) == 0)
    return qopt_splat(n->b, n->format, whole, 0);
  int kept = 0;
  for (int i = 0; i < count; i++) {
    qopt_shape shape = qopt_shape_of(parts[i]);
    if (qopt_shape_count(shape) == 0)
      continue;
    shape.dims[axis] = whole.dims[axis];
    if (!qopt_shape_equal(shape, whole))
      aten_refuse(n, "cannot show that %s is a part of %s",
                  qopt_print_shape(qopt_shape_of(parts[i])).text, qopt_print_shape(whole).text);
    parts[kept++] = aten_cast(n, parts[i], n->format);
  }
  if (kept == 0)
    aten_reject(n, "its parts are empty, but its result is not");
  return qopt_concat(n->b, parts, kept, axis);
}

/// The variant says that the parts lack the axis, as in `stack`.
static MlirValue concatenate(aten_node *n) {
  int count, axis = aten_axis(n, "dim", 0, n->shape.rank);
  MlirValue *parts = aten_values(n, "tensors", false, &count);
  qopt_shape layer = n->shape;
  layer.dims[axis] = 1;
  for (int i = 0; n->variant && i < count; i++)
    parts[i] = aten_reshape(n, parts[i], layer);
  return join(n, parts, count, axis, n->shape);
}

static MlirValue pad(aten_node *n) {
  if (strcmp(aten_string(n, "mode", "constant"), "constant") != 0)
    aten_refuse(n, "only constant padding is supported");
  MlirValue x = aten_self(n);
  aten_operand value = aten_argument_or(n, "value", aten_of_int(0));
  qopt_dim amounts[2 * QOPT_MAX_RANK] = {0};
  int rank = qopt_shape_of(x).rank, count = aten_sizes(n, "pad", amounts, 2 * rank);
  for (int i = 0; i < count; i++) {
    int axis = rank - 1 - i / 2, is_after = i % 2;
    qopt_shape border = qopt_shape_of(x), whole = border;
    border.dims[axis] = amounts[i];
    whole.dims[axis] = qopt_dim_add(whole.dims[axis], amounts[i]);
    if (qopt_dim_at_most(amounts[i], 0)) {
      aten_assume_at_most(n, 0, whole.dims[axis]);
      x = qopt_slice(n->b, x, axis, is_after ? 0 : qopt_dim_mul(amounts[i], -1), whole.dims[axis],
                     1);
      continue;
    }
    if (!qopt_dim_at_most(0, amounts[i]))
      aten_refuse(n, "cannot show that the padding is not negative");
    MlirValue parts[2] = {x, x};
    parts[is_after] = aten_expand(n, value, n->format, border);
    x = join(n, parts, 2, axis, whole);
  }
  return x;
}

/// The variant says that the source lacks the axis, as in `select_scatter`.
static MlirValue put_slice(aten_node *n, MlirValue x, MlirValue source) {
  int axis = aten_axis(n, "dim", 0, n->shape.rank);
  qopt_shape window = n->shape;
  window.dims[axis] = n->variant ? 1 : qopt_shape_of(source).dims[axis];
  source = aten_reshape(n, source, window);
  qopt_dim length = n->shape.dims[axis];
  qopt_dim start = n->variant ? aten_range_start(n, "index", length, 1)
                              : aten_slice_start(n, length, window.dims[axis]);
  if (window.dims[axis] == length || window.dims[axis] == 0)
    return window.dims[axis] == length ? source : x;

  int64_t step = aten_int(n, "step", 1);
  // An input may be a cache, which a scatter can update in place. Kernels can fuse a concat.
  MlirValue base = qopt_skip_reshapes(x);
  if (step != 1 || mlirValueIsABlockArgument(base) ||
      qopt_present(qopt_produced_by(base, QOPT_OP_SCATTER))) {
    qopt_shape line = {1, {window.dims[axis]}};
    MlirValue steps =
        aten_binary_in(n, ATEN_MUL, aten_of(qopt_iota(n->b, line, 0)), aten_of_int(step), QOPT_I64);
    MlirValue indices =
        aten_binary(n, ATEN_ADD, steps, qopt_splat_dim(n->b, QOPT_I64, line, start));
    return qopt_scatter(n->b, x, indices, aten_cast(n, source, n->format), axis);
  }
  qopt_dim end = qopt_dim_add(start, window.dims[axis]);
  MlirValue before = qopt_slice(n->b, x, axis, 0, start, 1);
  MlirValue after = qopt_slice(n->b, x, axis, end, qopt_dim_sub(length, end), 1);
  return join(n, (MlirValue[]){before, source, after}, 3, axis, n->shape);
}

static MlirValue scatter_slice(aten_node *n) {
  return put_slice(n, aten_reshape(n, aten_self(n), n->shape), aten_value(n, "src"));
}

static MlirValue slice_backward(aten_node *n) {
  return put_slice(n, qopt_splat(n->b, n->format, n->shape, 0), aten_self(n));
}

static MlirValue difference(aten_node *n) {
  MlirValue parts[] = {aten_optional(n, "prepend"), aten_self(n), aten_optional(n, "append")};
  qopt_shape whole = qopt_shape_of(parts[1]);
  int axis = aten_axis(n, "dim", -1, whole.rank), count = 0;
  int64_t order = aten_int(n, "n", 1);
  if (order < 1 || order > 64)
    aten_refuse(n, "only orders from 1 to 64 are supported");
  if (qopt_shape_count(n->shape) == 0)
    return qopt_splat(n->b, n->format, n->shape, 0);
  whole.dims[axis] = 0;
  for (int i = 0; i < QOPT_COUNT(parts); i++) {
    if (!qopt_present(parts[i]))
      continue;
    if (qopt_shape_of(parts[i]).rank != whole.rank)
      aten_reject(n, "its parts differ in rank");
    whole.dims[axis] = qopt_dim_add(whole.dims[axis], qopt_shape_of(parts[i]).dims[axis]);
    parts[count++] = parts[i];
  }
  MlirValue x = join(n, parts, count, axis, whole);
  for (qopt_dim length = whole.dims[axis]; order > 0; order--) {
    length = qopt_dim_sub(length, 1);
    x = aten_binary(n, n->format == QOPT_BOOL ? ATEN_XOR : ATEN_SUB,
                    qopt_slice(n->b, x, axis, 1, length, 1),
                    qopt_slice(n->b, x, axis, 0, length, 1));
  }
  return x;
}

/// Makes `axis` as long as the result's, with copies of the whole axis or of each element.
static MlirValue stretch(aten_node *n, MlirValue x, int axis, bool interleaves) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_dim length = shape.dims[axis], copies = qopt_dim_exact_div(n->shape.dims[axis], length);
  if (copies == QOPT_DIM_INVALID || shape.rank != n->shape.rank)
    aten_refuse(n, "cannot show that the result holds whole copies");
  qopt_shape tiled = {4,
                      {qopt_shape_span(shape, 0, axis), interleaves ? length : copies,
                       interleaves ? copies : length,
                       qopt_shape_span(shape, axis + 1, shape.rank)}};
  shape.dims[axis] = n->shape.dims[axis];
  qopt_block block = qopt_block_along(4, interleaves ? 2 : 1, QOPT_WHOLE_AXIS, 1);
  return copies == 1 ? x : qopt_reshape(n->b, qopt_broadcast_blocks(n->b, x, tiled, block), shape);
}

static MlirValue repeat(aten_node *n) {
  MlirValue x = aten_self(n);
  if (qopt_shape_count(n->shape) == 0)
    return qopt_splat(n->b, n->format, n->shape, 0);
  qopt_shape ones = {.rank = n->shape.rank};
  for (int axis = 0; axis < ones.rank; axis++)
    ones.dims[axis] = 1;
  x = qopt_reshape(n->b, x, aten_broadcast_shapes(n, qopt_shape_of(x), ones));
  for (int axis = 0; axis < ones.rank; axis++)
    x = stretch(n, x, axis, false);
  return x;
}

static MlirValue repeat_interleave(aten_node *n) {
  MlirValue x = aten_self(n);
  if (qopt_shape_count(n->shape) == 0)
    return qopt_splat(n->b, n->format, n->shape, 0);
  if (!aten_has(n, "dim"))
    x = qopt_reshape(n->b, x, (qopt_shape){1, {qopt_count_of(x)}});
  return stretch(n, x, aten_axis(n, "dim", 0, qopt_shape_of(x).rank), true);
}

const aten_operator aten_assembly[] = {
    {"aten.cat", "default", concatenate},
    {"aten.concat", "default", concatenate},
    {"aten.stack", "default", concatenate, true},
    {"aten.constant_pad_nd", "default", pad},
    {"aten.pad", "default", pad},
    {"aten.slice_scatter", "default", scatter_slice},
    {"aten.select_scatter", "default", scatter_slice, true},
    {"aten.slice_backward", "default", slice_backward},
    {"aten.select_backward", "default", slice_backward, true},
    {"aten.diff", "default", difference},
    {"aten.repeat", "default", repeat},
    {"aten.tile", "default", repeat},
    {"aten.repeat_interleave", "self_int", repeat_interleave},
    {NULL},
};

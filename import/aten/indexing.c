// Operators that read or write at indices held in tensors.
#include "dialect/quantized.h"
#include "dialect/routing.h"
#include "import/aten/operators.h"

static MlirValue as_indices(aten_node *n, MlirValue indices) {
  qopt_format format = qopt_format_of(indices);
  if (format != QOPT_I32 && format != QOPT_I64)
    aten_refuse(n, "its indices are %s, not integers", qopt_format_name(format));
  return indices;
}

/// Replaces `axis` with the slices at `indices`, taken in row-major order.
static MlirValue take(aten_node *n, MlirValue x, int axis, MlirValue indices) {
  qopt_shape shape = qopt_shape_of(x);
  if (axis >= shape.rank)
    aten_reject(n, "it indexes an axis that its tensor lacks");
  shape.dims[axis] = qopt_count_of(indices);
  qopt_block slice = qopt_block_along(shape.rank, axis, 1, QOPT_WHOLE_AXIS);
  return qopt_gather(n->b, x, qopt_broadcast_blocks(n->b, as_indices(n, indices), shape, slice),
                     axis);
}

static MlirValue embedding(aten_node *n) {
  MlirValue table = aten_self(n);
  return take(n, table, 0, aten_value(n, "indices"));
}

static MlirValue index_select(aten_node *n) {
  MlirValue x = aten_self(n);
  return take(n, x, aten_axis(n, "dim", 0, qopt_shape_of(x).rank), aten_value(n, "index"));
}

static MlirValue flip(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_shape shape = qopt_shape_of(x);
  qopt_dim axes[QOPT_MAX_RANK];
  for (int i = aten_sizes(n, "dims", axes, shape.rank) - 1; i >= 0; i--) {
    int axis = aten_wrap_axis(n, axes[i], shape.rank);
    qopt_shape line = {1, {shape.dims[axis]}};
    MlirValue last = qopt_splat_dim(n->b, QOPT_I64, line, qopt_dim_sub(shape.dims[axis], 1));
    x = take(n, x, axis, aten_binary(n, ATEN_SUB, last, qopt_iota(n->b, line, 0)));
  }
  return x;
}

static MlirValue gather(aten_node *n) {
  MlirValue x = aten_self(n), indices = as_indices(n, aten_value(n, "index"));
  qopt_shape shape = qopt_shape_of(indices);
  int axis = aten_axis(n, "dim", 0, shape.rank);
  if (qopt_shape_of(x).rank != shape.rank)
    aten_refuse(n, "its indices and its tensor differ in rank");
  for (int other = 0; other < shape.rank; other++)
    if (other != axis)
      x = qopt_slice(n->b, x, other, 0, shape.dims[other], 1);
  return qopt_gather(n->b, x, indices, axis);
}

// ---- x[i, j] ----

static MlirValue from_front(aten_node *n, MlirValue index, MlirValue length) {
  if (qopt_is_never_negative(index))
    return index;
  MlirValue is_negative = aten_compare(n, ATEN_LT, aten_of(index), aten_of_int(0));
  return qopt_select(n->b, is_negative, aten_binary(n, ATEN_ADD, index, length), index);
}

/// One index into the indexed axes taken together. It is out of range if any of its parts is.
static MlirValue flat_index(aten_node *n, qopt_shape shape, const MlirValue *indices, int count) {
  qopt_shape joint = {0};
  int parts = 0;
  for (int axis = 0; axis < count; axis++) {
    if (qopt_present(indices[axis])) {
      joint = aten_broadcast_shapes(n, joint, qopt_shape_of(as_indices(n, indices[axis])));
      parts++;
    }
  }
  MlirValue flat = QOPT_NO_VALUE, fits = QOPT_NO_VALUE;
  for (int axis = 0; axis < count; axis++) {
    if (!qopt_present(indices[axis]))
      continue;
    MlirValue length = qopt_splat_dim(n->b, QOPT_I64, joint, shape.dims[axis]);
    MlirValue index =
        from_front(n, aten_expand(n, aten_of(indices[axis]), QOPT_I64, joint), length);
    if (parts == 1)
      return index;
    MlirValue is_inside = qopt_compare(n->b, QOPT_CMPI_UNSIGNED_LT, index, length);
    fits = qopt_present(fits) ? aten_binary(n, ATEN_AND, fits, is_inside) : is_inside;
    flat = qopt_present(flat)
               ? aten_binary(n, ATEN_ADD, aten_binary(n, ATEN_MUL, flat, length), index)
               : index;
  }
  return aten_where(n, fits, aten_of(flat), aten_of_int(-1), QOPT_I64);
}

/// As in NumPy, the indexed axes become one: in their place if they are adjacent, else in front.
typedef struct indexing {
  qopt_permutation order; ///< Brings them together.
  MlirValue ordered, merged;
  int axis;
  MlirValue index;
} indexing;

static indexing merge_indexed_axes(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_shape shape = qopt_shape_of(x);
  int count, indexed[QOPT_MAX_RANK], num_indexed = 0, others[QOPT_MAX_RANK], num_others = 0;
  const MlirValue *indices = aten_values(n, "indices", true, &count);
  for (int axis = 0; axis < shape.rank; axis++) {
    if (axis < count && qopt_present(indices[axis]))
      indexed[num_indexed++] = axis;
    else
      others[num_others++] = axis;
  }
  if (num_indexed == 0 || count > shape.rank)
    aten_reject(n, "it must index between one axis and all of them");

  int place = indexed[num_indexed - 1] - indexed[0] < num_indexed ? indexed[0] : 0;
  qopt_permutation order = {0};
  qopt_shape merged = {0};
  for (int i = 0; i <= num_others; i++) {
    if (i == place) {
      merged.dims[merged.rank++] = 1;
      for (int j = 0; j < num_indexed; j++) {
        order.from[order.rank++] = indexed[j];
        merged.dims[place] = qopt_dim_mul(merged.dims[place], shape.dims[indexed[j]]);
      }
    }
    if (i < num_others) {
      order.from[order.rank++] = others[i];
      merged.dims[merged.rank++] = shape.dims[others[i]];
    }
  }
  x = qopt_transpose(n->b, x, order);
  return (indexing){order, x, aten_reshape(n, x, merged), place,
                    flat_index(n, shape, indices, count)};
}

static MlirValue index_tensor(aten_node *n) {
  indexing at = merge_indexed_axes(n);
  return take(n, at.merged, at.axis, at.index);
}

// ---- Writing ----

/// The inverse of `take`. `slices` has as many elements as that would give.
static MlirValue put(aten_node *n, MlirValue x, int axis, MlirValue indices, MlirValue slices) {
  qopt_shape shape = qopt_shape_of(x);
  shape.dims[axis] = qopt_count_of(as_indices(n, indices));
  indices = qopt_reshape(n->b, indices, (qopt_shape){1, {shape.dims[axis]}});
  slices = aten_reshape(n, aten_cast(n, slices, qopt_format_of(x)), shape);
  return aten_flag(n, "accumulate", false)
             ? qopt_scatter_reduce(n->b, QOPT_SUM, x, indices, slices, axis)
             : qopt_scatter(n->b, x, indices, slices, axis);
}

static MlirValue index_copy(aten_node *n) {
  MlirValue x = aten_self(n), indices = aten_value(n, "index");
  return put(n, x, aten_axis(n, "dim", 0, qopt_shape_of(x).rank), indices, aten_value(n, "source"));
}

/// x[i, j] = values
static MlirValue put_at_integers(aten_node *n) {
  indexing at = merge_indexed_axes(n);
  qopt_shape merged = qopt_shape_of(at.merged), joint = qopt_shape_of(at.index), selected = {0};
  if (merged.rank - 1 + joint.rank > QOPT_MAX_RANK)
    aten_refuse(n, "its values have too many axes");
  for (int axis = 0; axis < merged.rank; axis++)
    for (int i = 0; i < (axis == at.axis ? joint.rank : 1); i++)
      selected.dims[selected.rank++] = axis == at.axis ? joint.dims[i] : merged.dims[axis];
  MlirValue values = aten_value(n, "values");
  if (qopt_shape_of(values).rank > selected.rank) // Leading axes of length 1 are allowed.
    values = aten_reshape(n, values, selected);
  MlirValue x =
      put(n, at.merged, at.axis, at.index, aten_expand(n, aten_of(values), n->format, selected));
  return qopt_transpose(n->b, qopt_reshape(n->b, x, qopt_shape_of(at.ordered)),
                        qopt_invert_permutation(at.order));
}

/// x[mask] = value, or the above.
static MlirValue index_put(aten_node *n) {
  int count;
  const MlirValue *indices = aten_values(n, "indices", true, &count);
  MlirValue mask = indices[count - 1], value = aten_value(n, "values");
  bool is_masked = qopt_present(mask) && qopt_format_of(mask) == QOPT_BOOL;
  if (!is_masked)
    return put_at_integers(n);
  if (aten_flag(n, "accumulate", false))
    aten_refuse(n, "it accumulates through a boolean mask, where only assigning is supported");
  for (int i = 0; i < count - 1; i++)
    is_masked &= !qopt_present(indices[i]);
  if (!is_masked || qopt_count_of(value) != 1)
    aten_refuse(n, "only one value can be assigned through a boolean mask");

  // The mask lines up with the axes that it indexes, not with the last ones.
  qopt_shape shape = qopt_shape_of(mask);
  while (shape.rank + count - 1 < n->shape.rank)
    shape.dims[shape.rank++] = 1;
  mask = aten_expand(n, aten_of(qopt_reshape(n->b, mask, shape)), QOPT_BOOL, n->shape);
  value = qopt_reshape(n->b, value, (qopt_shape){0});
  return aten_where(n, mask, aten_of(value), aten_argument(n, NULL), n->format);
}

// ---- Bags ----

static MlirValue embedding_bag(aten_node *n) {
  enum { SUM_MODE, MEAN_MODE };
  int64_t mode = aten_int(n, "mode", SUM_MODE);
  qopt_bag_operands bag = {.table = {aten_self(n)},
                           .indices = as_indices(n, aten_value(n, "indices")),
                           .offsets = as_indices(n, aten_value(n, "offsets")),
                           .weights = aten_optional(n, "per_sample_weights"),
                           .mean = mode == MEAN_MODE,
                           .has_last_offset = aten_flag(n, "include_last_offset", false),
                           .padding_index = aten_int(n, "padding_idx", -1)};
  qopt_shape table = qopt_shape_of(bag.table.codes);
  if (table.rank != 2 || qopt_shape_of(bag.indices).rank != 1)
    aten_refuse(n, "it needs a table with two axes and indices with one");
  if ((mode != SUM_MODE && mode != MEAN_MODE) || n->format == QOPT_F64)
    aten_refuse(n, "only sums and means in f32 or narrower are supported");
  // Only the overload that Python calls, the variant, counts the padding index from the end.
  if (n->variant && aten_has(n, "padding_idx"))
    bag.padding_index = aten_position(n, "padding_idx", table.dims[0]);
  if (!qopt_dim_is_static(bag.padding_index))
    aten_refuse(n, "the padding index is not known until the graph runs");
  if (qopt_present(bag.weights))
    bag.weights = aten_cast(n, bag.weights, QOPT_F32);
  for (int i = 1; i < arrlen(n->results); i++)
    n->results[i]->problem = "qopt does not compute what the backward pass of a bag needs";
  return qopt_embedding_bag(n->b, bag);
}

const aten_operator aten_indexing[] = {
    {"aten.embedding", "default", embedding},
    {"aten.index_select", "default", index_select},
    {"aten.flip", "default", flip},
    {"aten.gather", "default", gather},
    {"aten.index", "Tensor", index_tensor},
    {"aten.index_copy", "default", index_copy},
    {"aten.index_put", "default", index_put},
    {"aten.embedding_bag", "default padding_idx", embedding_bag, true},
    {"aten._embedding_bag", "default", embedding_bag},
    {"aten._embedding_bag_forward_only", "default", embedding_bag},
    {NULL},
};

// Operators that order elements, count them, or send each to an index.
#include "dialect/routing.h"
#include "dialect/formulas.h"
#include "import/aten/operators.h"

#include <math.h>
#include <string.h>

/// A scalar counts as one element along one axis.
static MlirValue with_an_axis(aten_node *n, MlirValue x) {
  return qopt_shape_of(x).rank ? x : qopt_reshape(n->b, x, (qopt_shape){1, {1}});
}

static MlirValue flatten(aten_node *n, MlirValue x) {
  return qopt_reshape(n->b, x, (qopt_shape){1, {qopt_count_of(x)}});
}

static MlirValue integers(aten_node *n, const char *name) {
  MlirValue x = aten_value(n, name);
  if (qopt_format_is_float(qopt_format_of(x)))
    aten_refuse(n, "its indices are %s, not integers", qopt_format_name(qopt_format_of(x)));
  return aten_cast(n, x, QOPT_I64);
}

// ---- Ordering ----

enum { SORT, ARGSORT, TOPK };

static MlirValue sort(aten_node *n) {
  MlirValue x = with_an_axis(n, aten_self(n));
  qopt_shape shape = qopt_shape_of(x);
  int axis = aten_axis(n, "dim", -1, shape.rank);
  qopt_dim count = shape.dims[axis];
  if (n->variant == TOPK)
    aten_sizes(n, "k", &count, 1);
  aten_assume_at_most(n, 0, count);
  aten_assume_at_most(n, count, shape.dims[axis]);
  bool descends =
      n->variant == TOPK ? aten_flag(n, "largest", true) : aten_flag(n, "descending", false);
  MlirValue indices = qopt_argsort(n->b, x, axis, count, descends);
  if (n->variant == ARGSORT)
    return indices;
  aten_set_result(n, 1, indices);
  return qopt_gather(n->b, x, indices, axis);
}

static MlirValue roll_along(aten_node *n, MlirValue x, int axis, qopt_dim shift) {
  qopt_dim length = qopt_shape_of(x).dims[axis];
  if (length == 0)
    return x;
  if (qopt_dim_is_static(length) && qopt_dim_is_static(shift)) {
    int64_t moved = (shift % length + length) % length;
    if (moved == 0)
      return x;
    MlirValue parts[] = {qopt_slice(n->b, x, axis, length - moved, moved, 1),
                         qopt_slice(n->b, x, axis, 0, length - moved, 1)};
    return qopt_concat(n->b, parts, 2, axis);
  }
  qopt_shape line = {1, {length}};
  MlirValue lengths = qopt_splat_dim(n->b, QOPT_I64, line, length);
  MlirValue moved = aten_binary(n, ATEN_FMOD, qopt_splat_dim(n->b, QOPT_I64, line, shift), lengths);
  MlirValue from = aten_binary(n, ATEN_ADD, qopt_iota(n->b, line, 0), lengths);
  from = aten_binary(n, ATEN_SUB, from, moved);
  return qopt_take(n->b, x, axis, aten_binary(n, ATEN_FMOD, from, lengths));
}

static MlirValue roll(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_dim shifts[QOPT_MAX_RANK], axes[QOPT_MAX_RANK] = {0};
  int count = aten_sizes(n, "shifts", shifts, QOPT_MAX_RANK);
  int num_axes = aten_sizes(n, "dims", axes, QOPT_MAX_RANK);
  if (count != (num_axes ? num_axes : 1))
    aten_reject(n, "it needs one shift for each axis");
  x = num_axes ? with_an_axis(n, x) : flatten(n, x);
  for (int i = 0; i < count; i++)
    x = roll_along(n, x, aten_wrap_axis(n, axes[i], qopt_shape_of(x).rank), shifts[i]);
  return x;
}

// ---- Counting ----

static MlirValue one_hot(aten_node *n) {
  if (n->shape.rank == 0 || aten_argument_or(n, "num_classes", aten_of_int(-1)).integer < 0)
    aten_refuse(n, "its length depends on the values; give num_classes");
  int last = n->shape.rank - 1;
  MlirValue classes = qopt_checked_indices(n->b, integers(n, NULL), n->shape.dims[last]);
  qopt_shape column = n->shape;
  column.dims[last] = 1;
  return aten_compare(n, ATEN_EQ, aten_of(aten_reshape(n, classes, column)),
                      aten_of(qopt_iota(n->b, n->shape, last)));
}

/// The result's length is fixed, so a value that would need a longer one fails the call.
static MlirValue bincount(aten_node *n) {
  MlirValue x = flatten(n, integers(n, NULL)), weights = aten_optional(n, "weights");
  if (n->shape.rank != 1 || !qopt_dim_is_static(n->shape.dims[0]))
    aten_refuse(n, "its length depends on the values; give a minlength that is above them all");
  if (qopt_present(weights) && !qopt_format_is_float(n->format)) // As PyTorch 2.11 traces it.
    aten_refuse(n, "its sums of weights were traced as integers");
  weights = aten_expand(n, qopt_present(weights) ? aten_of(weights) : aten_of_int(1), n->format,
                        qopt_shape_of(x));
  return qopt_scatter_reduce(n->b, QOPT_SUM, qopt_splat(n->b, n->format, n->shape, 0), x, weights,
                             0);
}

/// The integers that `x` is a cast of, if each of them has the bin of its own number. Else null.
static MlirValue bin_numbers(MlirValue x, double min, double max, qopt_dim bins) {
  enum { MAX_EXACT_BINS = 2048 }; // Beyond it, a bin's number may be rounded up to the next.
  MlirValue source = qopt_operand(qopt_produced_by(x, QOPT_OP_CAST), 0);
  bool is_exact = min == 0 && max == (double)bins - 1 && bins > 1 && bins <= MAX_EXACT_BINS;
  return is_exact && !qopt_format_is_float(qopt_format_of(source)) ? source : QOPT_NO_VALUE;
}

static MlirValue histc(aten_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = aten_self(n);
  qopt_format format = qopt_format_of(x);
  double min = aten_real(n, "min", 0), max = aten_real(n, "max", 0);
  qopt_dim bins = qopt_shape_count(n->shape);
  if (format != QOPT_F32 && format != QOPT_F64)
    aten_refuse(n, "only histograms of f32 and f64 are supported");
  if (!(min <= max) || isinf(min) || isinf(max) || bins == 0)
    aten_reject(n, "it needs bins, and a finite range whose min is at most its max");
  if (qopt_present(qopt_produced_by(x, QOPT_OP_CAST)) &&
      qopt_present(bin_numbers(x, min, max, bins)))
    return qopt_count_each(b, bin_numbers(x, min, max, bins), bins);

  x = flatten(n, x);
  qopt_shape one = {1, {1}}, shape = qopt_shape_of(x);
  MlirValue low = qopt_splat(b, format, one, min), high = qopt_splat(b, format, one, max);
  if (min == max) { // The range is then that of the values, widened by 1 if they are all equal.
    low = qopt_reduce(b, QOPT_MIN, x, qopt_whole_tensor(1));
    high = qopt_reduce(b, QOPT_MAX, x, qopt_whole_tensor(1));
    MlirValue margin = qopt_cast(b, qopt_compare(b, QOPT_CMPF_EQ, low, high), format);
    low = qopt_binary(b, QOPT_OP_SUBF, low, margin);
    high = qopt_binary(b, QOPT_OP_ADDF, high, margin);
  }
  MlirValue place = qopt_binary(b, QOPT_OP_MULF, qopt_binary_broadcast(b, QOPT_OP_SUBF, x, low),
                                qopt_splat_dim(b, format, shape, bins));
  place = qopt_binary_broadcast(b, QOPT_OP_DIVF, place, qopt_binary(b, QOPT_OP_SUBF, high, low));
  place = qopt_binary(b, QOPT_OP_MINSI, qopt_cast(b, place, QOPT_I64),
                      qopt_splat_dim(b, QOPT_I64, shape, qopt_dim_sub(bins, 1)));
  if (min == max) // A value that is not finite gets no bin, and fails the call as it does in eager.
    return qopt_count_each(b, qopt_checked_indices(b, place, bins), bins);
  MlirValue is_inside = aten_binary(n, ATEN_AND, aten_compare(n, ATEN_GE, aten_of(x), aten_of(low)),
                                    aten_compare(n, ATEN_LE, aten_of(x), aten_of(high)));
  return qopt_count_each(b, qopt_select(b, is_inside, place, qopt_splat_like(b, place, -1)), bins);
}

// ---- Scattering ----

/// QOPT_REDUCE_UNKNOWN if the operator assigns.
static qopt_reduce_kind reduction_of(aten_node *n, const char *fallback) {
  const char *name = aten_string(n, "reduce", fallback);
  if (strcmp(name, "add") == 0 || strcmp(name, "sum") == 0)
    return QOPT_SUM;
  if (strcmp(name, "amax") == 0 || strcmp(name, "amin") == 0)
    return qopt_reduce_kind_named(name + 1);
  if (*name)
    aten_refuse(n, "it reduces by %s, and only sum, amax and amin are supported", name);
  return QOPT_REDUCE_UNKNOWN;
}

static MlirValue neutral_like(aten_node *n, qopt_reduce_kind kind, MlirValue like) {
  qopt_format format = qopt_format_of(like);
  if (kind == QOPT_SUM || qopt_format_is_float(format))
    return qopt_splat_like(n->b, like,
                           kind == QOPT_SUM   ? 0
                           : kind == QOPT_MAX ? -INFINITY
                                              : INFINITY);
  const qopt_format_info *info = qopt_format_describe(format);
  if (format == QOPT_I64)
    return qopt_splat_int(n->b, format, qopt_shape_of(like),
                          kind == QOPT_MAX ? INT64_MIN : INT64_MAX);
  return qopt_splat_like(n->b, like, kind == QOPT_MAX ? info->min : info->max);
}

static MlirValue combine(aten_node *n, const char *reduction, MlirValue x, MlirValue indices,
                         MlirValue slices, int axis) {
  qopt_reduce_kind kind = reduction_of(n, reduction);
  if (kind == QOPT_REDUCE_UNKNOWN)
    return qopt_scatter(n->b, x, indices, slices, axis);
  if (!aten_flag(n, "include_self", true))
    x = qopt_scatter(n->b, x, indices, neutral_like(n, kind, slices), axis);
  return qopt_scatter_reduce(n->b, kind, x, indices, slices, axis);
}

/// The variant says that it adds.
static MlirValue scatter(aten_node *n) {
  MlirValue x = with_an_axis(n, aten_self(n)), indices = with_an_axis(n, integers(n, "index"));
  qopt_shape shape = qopt_shape_of(x), chosen = qopt_shape_of(indices);
  int axis = aten_axis(n, "dim", 0, shape.rank);
  if (qopt_shape_count(chosen) == 0)
    return x;
  MlirValue values = aten_has(n, "src")
                         ? aten_cast(n, with_an_axis(n, aten_value(n, "src")), qopt_format_of(x))
                         : aten_expand(n, aten_argument(n, "value"), qopt_format_of(x), chosen);
  if (chosen.rank != shape.rank || qopt_shape_of(values).rank != shape.rank)
    aten_reject(n, "its tensors differ in rank");
  for (int each = 0; each < shape.rank; each++) {
    if (each != axis)
      aten_assume_at_most(n, chosen.dims[each], shape.dims[each]);
    aten_assume_at_most(n, chosen.dims[each], qopt_shape_of(values).dims[each]);
    values = qopt_slice(n->b, values, each, 0, chosen.dims[each], 1);
  }
  MlirValue places = qopt_flat_places(n->b, shape, indices, axis);
  return combine(n, n->variant ? "sum" : "", flatten(n, x), places, flatten(n, values), 0);
}

static MlirValue index_reduce(aten_node *n) {
  MlirValue x = with_an_axis(n, aten_self(n)), indices = flatten(n, integers(n, "index"));
  qopt_shape shape = qopt_shape_of(x);
  int axis = aten_axis(n, "dim", 0, shape.rank);
  shape.dims[axis] = qopt_count_of(indices);
  MlirValue slices =
      aten_reshape(n, aten_cast(n, aten_value(n, "source"), qopt_format_of(x)), shape);
  aten_operand alpha = aten_argument_or(n, "alpha", aten_of_int(1));
  if (alpha.real != 1)
    slices = aten_binary_in(n, ATEN_MUL, aten_of(slices), alpha, qopt_format_of(x));
  return combine(n, "sum", x, indices, slices, axis);
}

const aten_operator aten_routing[] = {
    {"aten.sort", "default stable", sort, SORT},
    {"aten.argsort", "default stable", sort, ARGSORT},
    {"aten.topk", "default", sort, TOPK},
    {"aten.roll", "default", roll},
    {"aten.one_hot", "default", one_hot},
    {"aten.bincount", "default", bincount},
    {"aten.histc", "default", histc},
    {"aten.scatter", "src value reduce value_reduce", scatter},
    {"aten.scatter_add", "default", scatter, true},
    {"aten.scatter_reduce", "two", scatter},
    {"aten.index_add", "default", index_reduce},
    {"aten.index_reduce", "default", index_reduce},
    {NULL},
};

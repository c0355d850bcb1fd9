// Reductions over whole axes.
#include "import/aten/operators.h"

#include <math.h>

/// The axes in `dim`. Leaving it out, or empty, means all of them.
static qopt_block reduced_axes(aten_node *n, MlirValue x) {
  qopt_dim axes[QOPT_MAX_RANK];
  int rank = qopt_shape_of(x).rank, count = aten_sizes(n, "dim", axes, QOPT_MAX_RANK);
  qopt_block block = qopt_block_along(rank, -1, 0, count > 0 ? 1 : QOPT_WHOLE_AXIS);
  for (int i = 0; i < count; i++)
    block.size[aten_wrap_axis(n, axes[i], rank)] = QOPT_WHOLE_AXIS;
  return block;
}

static MlirValue sum(aten_node *n) {
  MlirValue x = aten_cast(n, aten_self(n), n->format);
  x = qopt_format_is_float(n->format)
          ? aten_widen(n, x)
          : aten_cast(n, x, n->format == QOPT_I64 ? QOPT_I64 : QOPT_I32);
  return qopt_reduce(n->b, QOPT_SUM, x, reduced_axes(n, x));
}

static MlirValue mean(aten_node *n) {
  MlirValue x = aten_cast(n, aten_self(n), aten_math_format(n->format));
  return aten_mean(n, x, reduced_axes(n, x), 0);
}

enum { VARIANCE, DEVIATION, VARIANCE_AND_MEAN };

/// Eager works in f64, where no square of an f32 or bf16 overflows or vanishes.
static MlirValue variance(aten_node *n) {
  MlirValue x = aten_cast(n, aten_self(n), n->format == QOPT_F16 ? QOPT_F32 : QOPT_F64);
  qopt_block block = reduced_axes(n, x);
  MlirValue center = aten_mean(n, x, block, 0), offset = aten_binary(n, ATEN_SUB, x, center);
  MlirValue spread = aten_mean(n, aten_binary(n, ATEN_MUL, offset, offset), block,
                               aten_real(n, "correction", aten_flag(n, "unbiased", true)));
  if (n->variant == VARIANCE_AND_MEAN)
    aten_set_result(n, 1, center);
  return n->variant == DEVIATION ? qopt_unary(n->b, QOPT_OP_SQRT, spread) : spread;
}

static MlirValue vector_norm(aten_node *n) {
  double order = aten_real(n, "ord", 2);
  MlirValue x = aten_cast(n, aten_self(n), aten_math_format(n->format));
  qopt_block block = reduced_axes(n, x);
  if (order == 2)
    return qopt_unary(n->b, QOPT_OP_SQRT,
                      qopt_reduce(n->b, QOPT_SUM, aten_binary(n, ATEN_MUL, x, x), block));
  if (order != 1 && order != INFINITY)
    aten_refuse(n, "only the orders 1, 2 and infinity are supported");
  return order == 1 ? qopt_reduce(n->b, QOPT_SUM, qopt_unary(n->b, QOPT_OP_ABSF, x), block)
                    : qopt_reduce(n->b, QOPT_ABSMAX, x, block);
}

static MlirValue extreme(aten_node *n) {
  MlirValue x = aten_self(n);
  return aten_extreme(n, n->variant, x, reduced_axes(n, x));
}

static MlirValue both_extremes(aten_node *n) {
  MlirValue x = aten_self(n);
  aten_set_result(n, 1, aten_extreme(n, QOPT_MAX, x, reduced_axes(n, x)));
  return aten_extreme(n, QOPT_MIN, x, reduced_axes(n, x));
}

static MlirValue any_or_all(aten_node *n) {
  MlirValue x = aten_cast(n, aten_self(n), QOPT_BOOL);
  if (qopt_count_of(x) == qopt_shape_count(n->shape) && qopt_count_of(x) != 0)
    return x; // Here, unlike elsewhere, an empty list of axes means none.
  return aten_extreme(n, n->variant, x, reduced_axes(n, x));
}

/// The first index along `axis` at which `x` has its `peak`. NaN beats every number.
static MlirValue first_index_of(aten_node *n, MlirValue x, MlirValue peak, int axis) {
  qopt_shape shape = qopt_shape_of(x);
  MlirValue found = aten_compare(n, ATEN_EQ, aten_of(x), aten_of(peak));
  if (qopt_format_is_float(qopt_format_of(x)))
    found = aten_binary(n, ATEN_OR, found, aten_compare(n, ATEN_NE, aten_of(x), aten_of(x)));
  MlirValue indices = aten_where(n, found, aten_of(qopt_iota(n->b, shape, axis)),
                                 aten_of_int(QOPT_MAX_ELEMENTS), QOPT_I64);
  return qopt_reduce(n->b, QOPT_MIN, indices,
                     qopt_block_along(shape.rank, axis, QOPT_WHOLE_AXIS, 1));
}

/// argmax and argmin have one result, the index. max.dim and min.dim put the value before it.
static MlirValue extreme_with_index(aten_node *n) {
  MlirValue x = aten_self(n);
  if (!aten_has(n, "dim") || qopt_shape_of(x).rank == 0)
    x = qopt_reshape(n->b, x, (qopt_shape){1, {qopt_count_of(x)}});
  int rank = qopt_shape_of(x).rank, axis = aten_axis(n, "dim", 0, rank);
  MlirValue peak = aten_extreme(n, n->variant, x, qopt_block_along(rank, axis, QOPT_WHOLE_AXIS, 1));
  MlirValue index = first_index_of(n, x, peak, axis);
  if (arrlen(n->results) == 1)
    return index;
  aten_set_result(n, 1, index);
  return peak;
}

static MlirValue cumsum(aten_node *n) {
  MlirValue x = aten_cast(n, aten_self(n), n->format);
  if (n->shape.rank == 0)
    return x;
  x = qopt_format_is_float(n->format) ? aten_widen(n, x) : aten_cast(n, x, QOPT_I64);
  return qopt_cumsum(n->b, x, aten_axis(n, "dim", 0, qopt_shape_of(x).rank));
}

const aten_operator aten_reductions[] = {
    {"aten.cumsum", "default", cumsum},
    {"aten.sum", "default dim_IntList", sum},
    {"aten.mean", "default dim", mean},
    {"aten.var", "default dim correction", variance, VARIANCE},
    {"aten.std", "default dim correction", variance, DEVIATION},
    {"aten.var_mean", "default dim correction", variance, VARIANCE_AND_MEAN},
    {"aten.linalg_vector_norm", "default", vector_norm},
    {"aten.amax", "default", extreme, QOPT_MAX},
    {"aten.amin", "default", extreme, QOPT_MIN},
    {"aten.max", "default", extreme, QOPT_MAX},
    {"aten.min", "default", extreme, QOPT_MIN},
    {"aten.aminmax", "default", both_extremes},
    {"aten.any", "default dim dims", any_or_all, QOPT_MAX},
    {"aten.all", "default dim dims", any_or_all, QOPT_MIN},
    {"aten.max", "dim", extreme_with_index, QOPT_MAX},
    {"aten.min", "dim", extreme_with_index, QOPT_MIN},
    {"aten.argmax", "default", extreme_with_index, QOPT_MAX},
    {"aten.argmin", "default", extreme_with_index, QOPT_MIN},
    {NULL},
};

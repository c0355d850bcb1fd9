// Steps for convolution, pooling, attention, and the ops that work along one axis.
#include "dialect/attention.h"
#include "dialect/convolution.h"
#include "dialect/routing.h"
#include "test/fuzz/generator.h"

#include <math.h>

/// An earlier value if one has as many elements, or else fresh numbers, which may be dequantized.
static MlirValue operand(generator *g, qopt_shape shape, qopt_format format) {
  if (one_in(g, 3))
    return partner(g, format, shape);
  qopt_block block = one_in(g, 8)   ? any_block(g, shape)
                     : one_in(g, 2) ? qopt_whole_tensor(shape.rank)
                                    : qopt_block_along(shape.rank, 0, 1, QOPT_WHOLE_AXIS);
  qopt_format codes = one_in(g, 2) ? any_code_format(g) : one_in(g, 2) ? QOPT_I8 : QOPT_U8;
  return dequantized(g, new_codes(g, codes, shape, block, format), format);
}

static qopt_format any_narrow_float(generator *g) {
  return ONE_OF(g, qopt_format, QOPT_F32, QOPT_F32, QOPT_F32, QOPT_BF16, QOPT_F16);
}

static qopt_window any_window(generator *g) {
  qopt_window window = {1 + (int)below(g, 2)};
  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis *axis = &window.axes[i];
    *axis = (struct qopt_window_axis){1 + below(g, 3), 1 + one_in(g, 3), 1 + one_in(g, 5)};
    axis->before = axis->after = below(g, axis->size / 2 + 1);
  }
  return window;
}

/// [N, C, ...], as importers have it.
static qopt_shape image_shape(generator *g, qopt_window window, int64_t channels) {
  qopt_shape shape = {window.rank + 2, {any_length(g, 3), channels}};
  for (int i = 0; i < window.rank; i++)
    shape.dims[i + 2] = qopt_dim_add(any_length(g, 8), 5);
  return shape;
}

static MlirValue convolution(generator *g) {
  qopt_window window = any_window(g);
  window.is_transposed = one_in(g, 8);
  if (window.rank == 2 && one_in(g, 8))
    window.axes[window.rank++] = window.axes[0];
  int64_t groups = ONE_OF(g, int64_t, 1, 1, 1, 2, 8), most = groups > 1 ? 4 : 20;
  qopt_shape filters = {window.rank + 2, {groups * (1 + below(g, most)), 1 + below(g, most)}};
  for (int i = 0; i < window.rank; i++)
    filters.dims[i + 2] = window.axes[i].size;
  qopt_shape shape =
      image_shape(g, window, window.is_transposed ? filters.dims[0] : groups * filters.dims[1]);
  if (qopt_convolve_problem(shape, filters, window, groups))
    return QOPT_NO_VALUE;
  qopt_format format = any_narrow_float(g);
  MlirValue x = operand(g, shape, format), weight = operand(g, filters, format);
  return qopt_convolve(g->b, x, weight, QOPT_NO_VALUE, window, groups);
}

static MlirValue pooling(generator *g) {
  qopt_pooling how = {any_window(g), one_in(g, 3), one_in(g, 2)};
  qopt_shape shape = image_shape(g, how.window, 1 + below(g, 40));
  if (qopt_pooling_problem(how, shape))
    return QOPT_NO_VALUE;
  return one_in(g, 2) ? qopt_max_pool(g->b, operand(g, shape, any_narrow_float(g)), how)
                      : qopt_average_pool(g->b, operand(g, shape, QOPT_F32), how);
}

static MlirValue attention(generator *g) {
  qopt_format format = any_narrow_float(g);
  qopt_shape keys = {4, {1 + below(g, 2), 1 + below(g, 2), any_length(g, 70), 1 + below(g, 40)}};
  qopt_shape queries = {4, {keys.dims[0], keys.dims[1] << below(g, 2), 0, keys.dims[3]}};
  queries.dims[2] = any_length(g, 20);
  bool was_wild = g->is_wild;
  g->is_wild = false; // Scores that overflow have no bound.
  qopt_attention_operands a = {new_data(g, format, queries, (contents){NUMBERS}),
                               .scale = 1 / sqrt((double)keys.dims[3])};
  a.key.codes = new_argument(g, format, keys, (contents){SCALES});
  a.value.codes = new_argument(g, format, keys, (contents){NUMBERS});
  a.is_causal = one_in(g, 3);
  queries.dims[3] = keys.dims[2];
  if (one_in(g, 2))
    a.mask = new_data(g, one_in(g, 2) ? QOPT_BOOL : format, queries, (contents){NUMBERS});
  g->is_wild = was_wild;
  return qopt_attention_by_head(g->b, a, format);
}

static MlirValue scatter(generator *g) {
  MlirValue target = pick_float_of_rank(g, 1);
  qopt_shape shape = qopt_shape_of(target);
  int axis = (int)below(g, shape.rank);
  contents places = {INDICES, actual(g, shape.dims[axis])};
  if (places.limit == 0)
    return target;
  shape.dims[axis] = any_length(g, places.limit);
  MlirValue indices = new_data(g, QOPT_I64, (qopt_shape){1, {shape.dims[axis]}}, places);
  MlirValue slices = partner(g, qopt_format_of(target), shape);
  if (one_in(g, 2))
    return qopt_scatter(g->b, target, indices, slices, axis);
  qopt_format format = one_in(g, 3) ? any_integer(g) : qopt_format_of(target);
  target = qopt_cast(g->b, target, format);
  qopt_reduce_kind kind = ONE_OF(g, qopt_reduce_kind, QOPT_SUM, QOPT_SUM, QOPT_MAX, QOPT_MIN);
  return qopt_scatter_reduce(g->b, kind, target, indices, qopt_cast(g->b, slices, format), axis);
}

static MlirValue sorting(generator *g) {
  enum { LONGEST = 300 }; // The evaluator compares all pairs.
  MlirValue x = pick_float_of_rank(g, 1);
  if (one_in(g, 3))
    x = qopt_cast(g->b, x, any_integer(g));
  int axis = (int)below(g, qopt_shape_of(x).rank);
  qopt_dim length = qopt_shape_of(x).dims[axis];
  if (actual(g, length) > LONGEST)
    return QOPT_NO_VALUE;
  qopt_dim count = one_in(g, 2) ? length : below(g, actual(g, length) + 1);
  MlirValue indices = qopt_argsort(g->b, x, axis, count, one_in(g, 2));
  return one_in(g, 2) ? indices : qopt_gather(g->b, x, offer(g, indices), axis);
}

static MlirValue running_sum(generator *g) {
  MlirValue x = qopt_cast(g->b, pick_float_of_rank(g, 1), one_in(g, 2) ? QOPT_F32 : QOPT_I64);
  return qopt_cumsum(g->b, x, (int)below(g, qopt_shape_of(x).rank));
}

const step layer_steps[] = {{convolution, 4}, {pooling, 2}, {attention, 2}, {scatter, 3},
                            {running_sum, 1}, {sorting, 2}, {NULL, 0}};

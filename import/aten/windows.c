// Convolution, pooling, and batch normalization for inference.
#include "dialect/convolution.h"
#include "import/aten/operators.h"

#include <string.h>

/// An argument that has one number for all `rank` axes, or one for each.
static int64_t per_axis(aten_node *n, const char *name, int rank, int axis, int64_t fallback) {
  qopt_dim numbers[QOPT_MAX_RANK];
  int count = aten_sizes(n, name, numbers, QOPT_MAX_RANK);
  if (count > 1 && count != rank)
    aten_reject(n, "its %s needs 1 or %d numbers", name, rank);
  return count ? numbers[count > 1 ? axis : 0] : fallback;
}

/// The first argument as [N, C, ...]: it may come without a batch.
static MlirValue batched_input(aten_node *n, int rank) {
  MlirValue x = aten_self(n);
  qopt_shape shape = qopt_shape_of(x), batched = {rank + 2, {1}};
  if (rank < 1 || rank > QOPT_MAX_GENERAL_WINDOW_RANK)
    aten_refuse(n, "only windows over 1 to 3 axes are supported");
  if (shape.rank != rank + 1 && shape.rank != rank + 2)
    aten_reject(n, "its input needs %d or %d axes", rank + 1, rank + 2);
  memcpy(batched.dims + batched.rank - shape.rank, shape.dims, shape.rank * sizeof *shape.dims);
  return qopt_reshape(n->b, x, batched);
}

static void refuse_if(aten_node *n, const char *problem) {
  if (problem)
    aten_refuse(n, "%s", problem);
}

static bool mentions(json_t *json, const char *name) {
  const char *key;
  json_t *member;
  json_object_foreach(json, key, member) {
    if (mentions(member, name))
      return true;
  }
  for (size_t i = 0; i < json_array_size(json); i++)
    if (mentions(json_array_get(json, i), name))
      return true;
  return json_is_string(json) && strcmp(json_string_value(json), name) == 0;
}

/// A maximum's indices and a batch's statistics are for the backward pass, and seldom read.
static void leave_out_other_results(aten_node *n) {
  const json_t *nodes = json_object_get(n->scope->graph, "nodes");
  for (int i = 1; i < arrlen(n->results); i++) {
    const aten_tensor *result = n->results[i];
    bool has_elements = qopt_shape_count(result->meta.shape) != 0;
    bool is_read =
        has_elements && mentions(json_object_get(n->scope->graph, "outputs"), result->name);
    for (size_t k = 0; has_elements && k < json_array_size(nodes); k++)
      is_read |= mentions(json_object_get(json_array_get(nodes, k), "inputs"), result->name);
    if (is_read)
      aten_refuse(n, "only its first result is supported");
    aten_set_result(n, i, qopt_splat(n->b, result->meta.format, result->meta.shape, 0));
  }
}

// ---- Convolution ----

enum { NUMBERED_PADDING, NAMED_PADDING, TRANSPOSED };

static MlirValue convolution(aten_node *n) {
  MlirValue weight = aten_value(n, "weight"), bias = aten_optional(n, "bias");
  qopt_shape filters = qopt_shape_of(weight);
  qopt_window window = {filters.rank - 2, .is_transposed = n->variant == TRANSPOSED ||
                                                           aten_flag(n, "transposed", false)};
  int64_t groups = aten_int(n, "groups", 1);
  MlirValue x = batched_input(n, window.rank);
  qopt_format format = qopt_format_of(x);
  if (format != qopt_format_of(weight) ||
      (format != QOPT_F32 && format != QOPT_BF16 && format != QOPT_F16))
    aten_refuse(n, "only convolutions of f32, bf16 or f16 are supported");
  if (qopt_present(bias) &&
      qopt_count_of(bias) !=
          (window.is_transposed ? qopt_dim_mul(filters.dims[1], groups) : filters.dims[0]))
    aten_reject(n, "its bias needs one number for each filter");

  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis *axis = &window.axes[i];
    axis->stride = per_axis(n, "stride", window.rank, i, 1);
    axis->dilation = per_axis(n, "dilation", window.rank, i, 1);
    if (n->variant != NAMED_PADDING) {
      axis->before = axis->after = per_axis(n, "padding", window.rank, i, 0);
      if (window.is_transposed)
        axis->after = qopt_dim_sub(axis->after, per_axis(n, "output_padding", window.rank, i, 0));
      if (axis->before < 0)
        aten_reject(n, "its padding is negative");
    } else if (strcmp(aten_string(n, "padding", "valid"), "same") == 0) {
      qopt_dim padding = qopt_dim_mul(filters.dims[i + 2] - 1, axis->dilation);
      axis->before = padding / 2;
      axis->after = padding - axis->before;
    }
  }
  refuse_if(n, qopt_convolve_problem(qopt_shape_of(x), filters, window, groups));
  return qopt_convolve(n->b, x, weight, bias, window, groups);
}

// ---- Pooling: the variant is the window's rank ----

static qopt_pooling pooling_of(aten_node *n, MlirValue x) {
  qopt_pooling pooling = {{n->variant},
                          aten_flag(n, "ceil_mode", false),
                          aten_flag(n, "count_include_pad", true),
                          aten_int(n, "divisor_override", 0)};
  for (int i = 0; i < n->variant; i++) {
    int64_t size = per_axis(n, "kernel_size", n->variant, i, 0);
    int64_t padding = per_axis(n, "padding", n->variant, i, 0);
    pooling.window.axes[i] =
        (struct qopt_window_axis){size, per_axis(n, "stride", n->variant, i, size),
                                  per_axis(n, "dilation", n->variant, i, 1), padding, padding};
  }
  refuse_if(n, qopt_pooling_problem(pooling, qopt_shape_of(x)));
  return pooling;
}

static MlirValue max_pool(aten_node *n) {
  leave_out_other_results(n);
  MlirValue x = batched_input(n, n->variant);
  if (!qopt_format_contains(QOPT_F64, qopt_format_of(x)))
    aten_refuse(n, "pooling %s is not supported", qopt_format_name(qopt_format_of(x)));
  return qopt_max_pool(n->b, x, pooling_of(n, x));
}

static MlirValue averaged_input(aten_node *n) {
  if (!qopt_format_is_float(qopt_format_of(aten_self(n))))
    aten_refuse(n, "only floats can be averaged");
  return aten_widen(n, batched_input(n, n->variant));
}

static MlirValue average_pool(aten_node *n) {
  MlirValue x = averaged_input(n);
  return qopt_average_pool(n->b, x, pooling_of(n, x));
}

static MlirValue reduce_blocks(aten_node *n, qopt_reduce_kind kind, MlirValue x, qopt_block block) {
  if (kind == QOPT_MAX)
    return aten_extreme(n, kind, x, block);
  MlirValue sum = qopt_reduce(n->b, kind, x, block);
  qopt_dim count = 1;
  for (int axis = 0; axis < block.rank; axis++)
    count = qopt_dim_mul(count, qopt_block_length(block, qopt_shape_of(x), axis));
  MlirValue counts = qopt_splat_dim(n->b, QOPT_I64, qopt_shape_of(sum), count);
  return qopt_binary(n->b, QOPT_OP_DIVF, sum, qopt_cast(n->b, counts, qopt_format_of(x)));
}

/// An axis that its places do not divide has windows of two sizes, which may overlap.
static MlirValue pool_unevenly(aten_node *n, qopt_reduce_kind kind, MlirValue x, int axis,
                               int64_t places) {
  enum { MAX_PLACES = 256 };
  qopt_shape shape = qopt_shape_of(x);
  int64_t length = shape.dims[axis];
  if (!qopt_dim_is_static(length) || places > MAX_PLACES)
    aten_refuse(n, "uneven windows need a static input, and at most %d places", MAX_PLACES);
  MlirValue *parts = aten_scratch(n, (int)places);
  for (int64_t i = 0; i < places; i++) {
    int64_t begin = i * length / places, end = ((i + 1) * length + places - 1) / places;
    parts[i] = reduce_blocks(n, kind, qopt_slice(n->b, x, axis, begin, end - begin, 1),
                             qopt_block_along(shape.rank, axis, QOPT_WHOLE_AXIS, 1));
  }
  return qopt_concat(n->b, parts, (int)places, axis);
}

static MlirValue pool_adaptively(aten_node *n, qopt_reduce_kind kind, MlirValue x) {
  qopt_block block = qopt_block_along(n->variant + 2, -1, 0, 1);
  for (int axis = 2; axis < block.rank; axis++) {
    qopt_dim places = per_axis(n, "output_size", n->variant, axis - 2, 0);
    qopt_dim length = qopt_shape_of(x).dims[axis];
    if (places < 1 || length == 0)
      aten_refuse(n, "empty windows are not supported");
    if (places == 1 || (qopt_dim_is_static(length) && length % places == 0))
      block.size[axis] = places == 1 ? QOPT_WHOLE_AXIS : length / places;
    else if (places != length)
      x = pool_unevenly(n, kind, x, axis, places);
  }
  return reduce_blocks(n, kind, x, block);
}

static MlirValue adaptive_average_pool(aten_node *n) {
  return pool_adaptively(n, QOPT_SUM, averaged_input(n));
}

static MlirValue adaptive_max_pool(aten_node *n) {
  leave_out_other_results(n);
  return pool_adaptively(n, QOPT_MAX, batched_input(n, n->variant));
}

// ---- Batch normalization ----

/// As eager does, it works out one factor and one offset for each channel.
static MlirValue batch_norm(aten_node *n) {
  if (aten_flag(n, "training", false) || !aten_has(n, "running_mean"))
    aten_refuse(n, "only inference, with running statistics, is supported");
  leave_out_other_results(n);
  MlirValue x = aten_widen(n, aten_self(n));
  qopt_shape shape = qopt_shape_of(x);
  if (shape.rank < 2)
    aten_reject(n, "its input needs an axis of channels");
  qopt_shape channels = qopt_blocks_in(shape, qopt_block_along(shape.rank, 1, 1, QOPT_WHOLE_AXIS));
  static const char *const names[] = {"weight", "bias", "running_mean", "running_var"};
  MlirValue given[4];
  for (int i = 0; i < 4; i++)
    given[i] =
        aten_has(n, names[i])
            ? aten_reshape(n, aten_cast(n, aten_value(n, names[i]), qopt_format_of(x)), channels)
            : qopt_splat(n->b, qopt_format_of(x), channels, i == 0);
  MlirValue variance = aten_binary_with(n, ATEN_ADD, given[3], aten_real(n, "eps", 1e-5));
  MlirValue factor = aten_binary(
      n, ATEN_MUL, aten_reciprocal(n, qopt_unary(n->b, QOPT_OP_SQRT, variance)), given[0]);
  MlirValue offset = aten_binary(n, ATEN_SUB, given[1], aten_binary(n, ATEN_MUL, given[2], factor));
  return aten_binary(n, ATEN_ADD, aten_binary(n, ATEN_MUL, x, factor), offset);
}

const aten_operator aten_windows[] = {
    {"aten.convolution", "default", convolution},
    {"aten._convolution", "default", convolution},
    {"aten.conv1d", "default", convolution},
    {"aten.conv2d", "default", convolution},
    {"aten.conv3d", "default", convolution},
    {"aten.conv1d", "padding", convolution, NAMED_PADDING},
    {"aten.conv2d", "padding", convolution, NAMED_PADDING},
    {"aten.conv3d", "padding", convolution, NAMED_PADDING},
    {"aten.conv_transpose1d", "default", convolution, TRANSPOSED},
    {"aten.conv_transpose2d", "input", convolution, TRANSPOSED},
    {"aten.conv_transpose3d", "input", convolution, TRANSPOSED},
    {"aten.max_pool1d", "default", max_pool, 1},
    {"aten.max_pool2d", "default", max_pool, 2},
    {"aten.max_pool2d_with_indices", "default", max_pool, 2},
    {"aten.avg_pool1d", "default", average_pool, 1},
    {"aten.avg_pool2d", "default", average_pool, 2},
    {"aten.adaptive_avg_pool1d", "default", adaptive_average_pool, 1},
    {"aten.adaptive_avg_pool2d", "default", adaptive_average_pool, 2},
    {"aten._adaptive_avg_pool2d", "default", adaptive_average_pool, 2},
    {"aten.adaptive_max_pool1d", "default", adaptive_max_pool, 1},
    {"aten.adaptive_max_pool2d", "default", adaptive_max_pool, 2},
    {"aten.batch_norm", "default", batch_norm},
    {"aten.native_batch_norm", "default", batch_norm},
    {"aten._native_batch_norm_legit", "default", batch_norm},
    {"aten._native_batch_norm_legit_no_training", "default", batch_norm},
    {"aten._batch_norm_no_update", "default", batch_norm},
    {NULL},
};

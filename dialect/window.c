#include "dialect/window.h"

#include <math.h>

enum { MAX_WINDOW_NUMBER = 1 << 16, LISTS = QOPT_WINDOW_ATTRS };

static const char *const names[LISTS] = {"size", "stride", "dilation", "pad_before", "pad_after"};

qopt_window qopt_window_of(MlirOperation op) {
  int64_t lists[LISTS][QOPT_MAX_GENERAL_WINDOW_RANK] = {0};
  qopt_window window = {qopt_shape_of(qopt_operand(op, 0)).rank - 2,
                        .is_transposed = qopt_has_attr(op, "transposed")};
  for (int i = 0; i < LISTS; i++)
    if (qopt_as_ints(qopt_attr(op, names[i]), lists[i], QOPT_MAX_GENERAL_WINDOW_RANK) !=
        window.rank)
      return (qopt_window){-1};
  for (int i = 0; i < window.rank; i++)
    window.axes[i] =
        (struct qopt_window_axis){lists[0][i], lists[1][i], lists[2][i], lists[3][i], lists[4][i]};
  return window;
}

static bool is_between(int64_t least, int64_t number) {
  return number >= least && number <= MAX_WINDOW_NUMBER;
}

static qopt_dim transposed_places(struct qopt_window_axis axis, qopt_dim length) {
  int64_t extra = qopt_window_extent(axis) - axis.stride - axis.before - axis.after;
  return qopt_dim_add(qopt_dim_mul(length, axis.stride), extra);
}

const char *qopt_window_problem(qopt_window window, qopt_shape shape) {
  if (window.rank < 1 || window.rank > QOPT_MAX_WINDOW_RANK || shape.rank != window.rank + 2)
    return "its window must describe the 1 or 2 axes between the batch and the channels";
  return window.is_transposed ? "its window cannot be transposed"
                              : qopt_general_window_problem(window, shape);
}

const char *qopt_general_window_problem(qopt_window window, qopt_shape shape) {
  if (window.rank < 1 || window.rank > QOPT_MAX_GENERAL_WINDOW_RANK ||
      shape.rank != window.rank + 2)
    return "its window must describe the 1 to 3 axes between the batch and the channels";
  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis axis = window.axes[i];
    if (!is_between(1, axis.size) || !is_between(1, axis.stride) || !is_between(1, axis.dilation) ||
        !is_between(0, axis.before) || !is_between(0, axis.after))
      return "its window needs a size, stride and dilation from 1, and padding from 0, to 65536";
    if (window.is_transposed && transposed_places(axis, shape.dims[i + 1]) < 0)
      return "its padding is larger than its result";
    if (!window.is_transposed &&
        shape.dims[i + 1] < qopt_window_extent(axis) - axis.before - axis.after)
      return "its window is larger than its padded input";
  }
  return NULL;
}

qopt_dim qopt_window_places(struct qopt_window_axis axis, qopt_dim length) {
  int64_t extra = axis.before + axis.after - qopt_window_extent(axis) + axis.stride;
  return qopt_dim_floor_div(qopt_dim_add(length, extra), axis.stride);
}

qopt_shape qopt_window_shape(qopt_window window, qopt_shape shape) {
  for (int i = 0; i < window.rank; i++)
    shape.dims[i + 1] = (window.is_transposed ? transposed_places : qopt_window_places)(
        window.axes[i], shape.dims[i + 1]);
  return shape;
}

double qopt_lowest_number(qopt_format format) {
  const qopt_format_info *info = qopt_format_describe(format);
  return info->is_float && info->specials == QOPT_SPECIALS_IEEE ? -INFINITY : info->min;
}

MlirValue qopt_build_sliding(qopt_builder *b, qopt_op_spec spec, qopt_window window) {
  int64_t lists[LISTS][QOPT_MAX_GENERAL_WINDOW_RANK];
  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis axis = window.axes[i];
    int64_t numbers[] = {axis.size, axis.stride, axis.dilation, axis.before, axis.after};
    for (int list = 0; list < LISTS; list++)
      lists[list][i] = numbers[list];
  }
  for (int list = 0; list < LISTS; list++) {
    spec.attrs[list].name = names[list];
    spec.attrs[list].value = mlirDenseI64ArrayGet(b->mlir, window.rank, lists[list]);
  }
  return qopt_result(qopt_build_op(b, &spec));
}

MlirValue qopt_conv_op(qopt_builder *b, qopt_quantized input, qopt_quantized weight,
                       qopt_window window, int64_t groups) {
  qopt_shape shape = qopt_window_shape(window, qopt_shape_of(input.codes));
  shape.dims[shape.rank - 1] = qopt_shape_of(weight.codes).dims[0];
  MlirAttribute input_attr = qopt_complete_for_reading(b, &input);
  MlirAttribute weight_attr = qopt_complete_for_reading(b, &weight);
  return qopt_build_sliding(
      b,
      (qopt_op_spec){"qopt.conv",
                     QOPT_OPERANDS(input.codes, input.scale, input.zero_point, weight.codes,
                                   weight.scale, weight.zero_point),
                     .has_segments = true, QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_F32, shape)),
                     .attrs = {[LISTS] = {"groups", qopt_int_attr(b->mlir, groups)},
                               {"input_quantizer", input_attr},
                               {"weight_quantizer", weight_attr}}},
      window);
}

MlirValue qopt_pool(qopt_builder *b, qopt_reduce_kind kind, MlirValue x, qopt_window window) {
  MlirType type =
      qopt_tensor_type(b->mlir, qopt_format_of(x), qopt_window_shape(window, qopt_shape_of(x)));
  MlirAttribute name = qopt_string_attr(b->mlir, qopt_reduce_kind_name(kind));
  return qopt_build_sliding(b,
                            (qopt_op_spec){"qopt.pool", QOPT_OPERANDS(x), QOPT_RESULT(type),
                                           .attrs = {[LISTS] = {"kind", name}}},
                            window);
}

// ---- Channels first ----

qopt_permutation qopt_channels_last(int rank) {
  qopt_permutation permutation = {.rank = rank};
  for (int axis = 1; axis < rank; axis++)
    permutation.from[axis] = axis + 1 < rank ? axis + 1 : 1;
  return permutation;
}

qopt_shape qopt_channels_last_shape(qopt_shape shape) {
  qopt_shape moved = shape;
  for (int axis = 0; axis < shape.rank; axis++)
    moved.dims[axis] = shape.dims[qopt_channels_last(shape.rank).from[axis]];
  return moved;
}

static MlirValue to_last(qopt_builder *b, MlirValue x) {
  return qopt_transpose(b, x, qopt_channels_last(qopt_shape_of(x).rank));
}

static MlirValue to_first(qopt_builder *b, MlirValue x) {
  return qopt_transpose(b, x, qopt_invert_permutation(qopt_channels_last(qopt_shape_of(x).rank)));
}

/// Rounding up is more padding: for one more window, unless that would start in the padding.
static qopt_window window_for(qopt_pooling pooling, qopt_shape x) {
  for (int i = 0; pooling.rounds_up && i < pooling.window.rank; i++) {
    struct qopt_window_axis *axis = &pooling.window.axes[i];
    int64_t length = axis->before + x.dims[i + 2];
    int64_t missing = (qopt_window_extent(*axis) - length - axis->after) % axis->stride;
    missing += missing < 0 ? axis->stride : 0;
    if (axis->after + missing < qopt_window_extent(*axis))
      axis->after += missing;
  }
  return pooling.window;
}

const char *qopt_pooling_problem(qopt_pooling pooling, qopt_shape x) {
  qopt_shape endless = x;
  for (int axis = 0; axis < x.rank; axis++)
    endless.dims[axis] = QOPT_MAX_ELEMENTS;
  const char *problem = qopt_window_problem(pooling.window, endless);
  if (!problem && pooling.rounds_up && !qopt_dim_is_static(qopt_shape_span(x, 2, x.rank)))
    return "rounding its size up needs static lengths";
  return problem ? problem
                 : qopt_window_problem(window_for(pooling, x), qopt_channels_last_shape(x));
}

static MlirValue pool_first(qopt_builder *b, qopt_reduce_kind kind, MlirValue x,
                            qopt_pooling pooling) {
  return to_first(b, qopt_pool(b, kind, to_last(b, x), window_for(pooling, qopt_shape_of(x))));
}

MlirValue qopt_max_pool(qopt_builder *b, MlirValue x, qopt_pooling pooling) {
  return pool_first(b, QOPT_MAX, x, pooling);
}

MlirValue qopt_average_pool(qopt_builder *b, MlirValue x, qopt_pooling pooling) {
  MlirValue sum = pool_first(b, QOPT_SUM, x, pooling);
  qopt_shape counted = qopt_shape_of(x);
  qopt_window window = window_for(pooling, counted);
  int64_t size = 1, left_out = 0;
  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis given = pooling.window.axes[i], *axis = &window.axes[i];
    if (pooling.counts_padding) {
      counted.dims[i + 2] = qopt_dim_add(counted.dims[i + 2], given.before + given.after);
      axis->before = 0;
      axis->after -= given.after;
    }
    size *= axis->size;
    left_out += axis->before + axis->after;
  }
  if (pooling.divisor || !left_out)
    return qopt_binary_with(b, QOPT_OP_DIVF, sum,
                            (double)(pooling.divisor ? pooling.divisor : size));
  counted.dims[0] = counted.dims[1] = 1;
  MlirValue counts =
      pool_first(b, QOPT_SUM, qopt_splat(b, qopt_format_of(x), counted, 1), (qopt_pooling){window});
  return qopt_binary(b, QOPT_OP_DIVF, sum, qopt_broadcast_to(b, counts, qopt_shape_of(sum)));
}

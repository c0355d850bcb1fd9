// Reductions, softmax and normalization. Each computes in f32 or wider, and rounds at the end.
#include "dialect/formulas.h"
#include "import/onnx/operators.h"

static qopt_block block_of(unsigned axes, int rank) {
  qopt_block block = {rank};
  for (int axis = 0; axis < rank; axis++)
    block.size[axis] = axes >> axis & 1 ? QOPT_WHOLE_AXIS : 1;
  return block;
}

/// The axes from `first` to the last.
static qopt_block trailing_axes(onnx_node *n, MlirValue x, int64_t first) {
  int rank = qopt_shape_of(x).rank;
  return block_of(~0U << onnx_axis(n, first, rank), rank);
}

static MlirValue mean(onnx_node *n, MlirValue x, qopt_block block) {
  qopt_dim count = 1;
  for (int axis = 0; axis < block.rank; axis++)
    count = qopt_dim_mul(count, qopt_block_length(block, qopt_shape_of(x), axis));
  MlirValue sum = qopt_reduce(n->b, QOPT_SUM, x, block);
  return qopt_binary(n->b, QOPT_OP_DIVF, sum,
                     qopt_splat_dim(n->b, qopt_format_of(x), qopt_shape_of(sum), count));
}

static MlirValue square(onnx_node *n, MlirValue x) {
  return qopt_binary(n->b, QOPT_OP_MULF, x, x);
}

// ---- Reductions ----

enum { MEAN = QOPT_REDUCE_UNKNOWN, NORM };

/// The variant is a qopt_reduce_kind, or one of the two above.
static MlirValue reduce(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape from = qopt_shape_of(x), shape = {0};
  qopt_format format = qopt_format_of(x);
  unsigned axes = onnx_axis_set(n, onnx_integers(n, "axes", 1), from.rank);
  if (!axes && !onnx_int(n, "noop_with_empty_axes", 0))
    axes = ~0U;
  qopt_block block = block_of(axes, from.rank);
  x = qopt_format_is_float(format) || n->variant >= MEAN
          ? onnx_wide_input(n, 0)
          : qopt_cast(n->b, x, format == QOPT_I64 ? format : QOPT_I32);
  if (n->variant == NORM)
    x = qopt_unary(n->b, QOPT_OP_SQRT, qopt_reduce(n->b, QOPT_SUM, square(n, x), block));
  else
    x = n->variant == MEAN ? mean(n, x, block) : qopt_reduce(n->b, n->variant, x, block);
  // The maximum of no elements is the lowest number of the input's own format, not of i32.
  const qopt_format_info *range = qopt_format_describe(format);
  if (!range->is_float && n->variant != QOPT_SUM)
    x = qopt_clamp(n->b, x, range->min, range->max);

  for (int axis = 0; axis < from.rank; axis++)
    if (!(axes >> axis & 1) || onnx_int(n, "keepdims", 1))
      shape.dims[shape.rank++] = qopt_shape_of(x).dims[axis];
  return qopt_reshape(n->b, onnx_narrow(n, x), shape);
}

static MlirValue global_average_pool(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  return onnx_narrow(n, mean(n, x, trailing_axes(n, x, 2)));
}

static MlirValue softmax(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  int rank = qopt_shape_of(x).rank;
  qopt_block block = n->model->opset < 13
                         ? trailing_axes(n, x, onnx_int(n, "axis", 1))
                         : block_of(1U << onnx_axis(n, onnx_int(n, "axis", -1), rank), rank);
  return onnx_narrow(n, qopt_softmax(n->b, x, block));
}

// ---- Normalization ----

static MlirValue deviation(onnx_node *n, MlirValue variance) {
  return qopt_unary(n->b, QOPT_OP_SQRT,
                    qopt_binary_with(n->b, QOPT_OP_ADDF, variance, onnx_real(n, "epsilon", 1e-5)));
}

static MlirValue apply(onnx_node *n, qopt_op_kind kind, MlirValue x, MlirValue y) {
  return onnx_binary(n, kind, x, onnx_broadcast(n, y, qopt_shape_of(x)));
}

/// The variant says whether the mean is taken out first. If not, it is RMSNormalization.
static MlirValue layer_normalization(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0), scale = onnx_input(n, 1);
  qopt_block block = trailing_axes(n, x, onnx_int(n, "axis", -1));
  if (onnx_int(n, "stash_type", ONNX_FLOAT) != ONNX_FLOAT)
    onnx_refuse(n, "its stash_type must be float");
  if (n->variant) {
    MlirValue center = mean(n, x, block);
    onnx_set_output(n, 1, qopt_cast(n->b, center, QOPT_F32), false);
    x = apply(n, QOPT_OP_SUBF, x, center);
  }
  MlirValue spread = deviation(n, mean(n, square(n, x), block));
  if (n->variant) {
    MlirValue inverse = qopt_binary(n->b, QOPT_OP_DIVF, qopt_splat_like(n->b, spread, 1), spread);
    onnx_set_output(n, 2, qopt_cast(n->b, inverse, QOPT_F32), false);
    x = apply(n, QOPT_OP_MULF, x, inverse);
  } else {
    x = apply(n, QOPT_OP_DIVF, x, spread);
  }
  onnx_wide_input(n, 1); // The scale, which gives the result its type, is a float.
  x = apply(n, QOPT_OP_MULF, qopt_cast(n->b, onnx_narrow(n, x), qopt_format_of(scale)), scale);
  return onnx_has_input(n, 2) ? apply(n, QOPT_OP_ADDF, x, onnx_input(n, 2)) : x;
}

static MlirValue per_channel(onnx_node *n, MlirValue x, int input) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_block channel =
      qopt_block_along(shape.rank, onnx_axis(n, 1, shape.rank), 1, QOPT_WHOLE_AXIS);
  return onnx_reshape(n, qopt_cast(n->b, onnx_input(n, input), qopt_format_of(x)),
                      qopt_blocks_in(shape, channel));
}

static MlirValue batch_normalization(onnx_node *n) {
  if (onnx_int(n, "training_mode", 0))
    onnx_refuse(n, "it is in training mode");
  MlirValue x = onnx_wide_input(n, 0);
  x = apply(n, QOPT_OP_SUBF, x, per_channel(n, x, 3));
  x = apply(n, QOPT_OP_DIVF, x, deviation(n, per_channel(n, x, 4)));
  x = apply(n, QOPT_OP_MULF, x, per_channel(n, x, 1));
  return onnx_narrow(n, apply(n, QOPT_OP_ADDF, x, per_channel(n, x, 2)));
}

const onnx_operator onnx_layers[] = {
    {"BatchNormalization", batch_normalization},
    {"GlobalAveragePool", global_average_pool},
    {"LayerNormalization", layer_normalization, true},
    {"RMSNormalization", layer_normalization},
    {"ReduceL2", reduce, NORM},
    {"ReduceMax", reduce, QOPT_MAX},
    {"ReduceMean", reduce, MEAN},
    {"ReduceMin", reduce, QOPT_MIN},
    {"ReduceSum", reduce, QOPT_SUM},
    {"Softmax", softmax},
    {NULL},
};

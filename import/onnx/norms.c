// Normalization. Each operator computes in f32 or wider, and rounds at the end.
#include "import/onnx/operators.h"

static MlirValue apply(onnx_node *n, qopt_op_kind kind, MlirValue x, MlirValue y) {
  return onnx_binary(n, kind, x, onnx_broadcast(n, y, qopt_shape_of(x)));
}

static MlirValue deviation(onnx_node *n, MlirValue variance, double default_epsilon) {
  double epsilon = onnx_real(n, "epsilon", default_epsilon);
  return qopt_unary(n->b, QOPT_OP_SQRT, qopt_binary_with(n->b, QOPT_OP_ADDF, variance, epsilon));
}

typedef struct normalized {
  MlirValue x, mean, inverse_deviation; ///< The mean is null unless it was taken out.
} normalized;

static normalized normalize(onnx_node *n, MlirValue x, qopt_block block, bool takes_out_mean,
                            double default_epsilon) {
  if (onnx_int(n, "stash_type", ONNX_FLOAT) != ONNX_FLOAT)
    onnx_refuse(n, "its stash_type must be float");
  MlirValue mean = takes_out_mean ? onnx_mean(n, x, block) : QOPT_NO_VALUE;
  x = takes_out_mean ? apply(n, QOPT_OP_SUBF, x, mean) : x;
  MlirValue variance = onnx_mean(n, qopt_binary(n->b, QOPT_OP_MULF, x, x), block);
  MlirValue spread = deviation(n, variance, default_epsilon), inverse = onnx_inverse(n, spread);
  x = takes_out_mean ? apply(n, QOPT_OP_MULF, x, inverse) : apply(n, QOPT_OP_DIVF, x, spread);
  return (normalized){x, mean, inverse};
}

static void set_statistic(onnx_node *n, int output, MlirValue value) {
  if (qopt_present(value))
    onnx_set_output(n, output, qopt_cast(n->b, value, QOPT_F32), false);
}

// ---- Over the last axes ----

/// The variant says whether the mean is taken out first. If not, it is an RMS norm.
static MlirValue layer_normalization(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0), scale = onnx_input(n, 1);
  qopt_block block = onnx_trailing_axes(n, x, onnx_int(n, "axis", -1));
  normalized result = normalize(n, x, block, n->variant, 1e-5);
  set_statistic(n, 1, result.mean);
  set_statistic(n, n->variant ? 2 : 1, result.inverse_deviation);
  onnx_wide_input(n, 1); // The scale, which gives the result its type, is a float.
  x = qopt_cast(n->b, onnx_narrow(n, result.x), qopt_format_of(scale));
  x = apply(n, QOPT_OP_MULF, x, scale);
  return onnx_has_input(n, 2) ? apply(n, QOPT_OP_ADDF, x, onnx_input(n, 2)) : x;
}

/// Normalizes the sum of two inputs and a bias. The variant is as above, and adds a shift.
static MlirValue skip_normalization(onnx_node *n) {
  int bias = n->variant ? 4 : 3;
  onnx_expect_only(n, bias + 1, "epsilon");
  MlirValue sum = apply(n, QOPT_OP_ADDF, onnx_wide_input(n, 0), onnx_wide_input(n, 1));
  if (onnx_has_input(n, bias))
    sum = apply(n, QOPT_OP_ADDF, sum, onnx_wide_input(n, bias));
  onnx_set_output(n, 3, onnx_narrow(n, sum), false);
  normalized result = normalize(n, sum, onnx_trailing_axes(n, sum, -1), n->variant, 1e-12);
  set_statistic(n, 1, result.mean);
  set_statistic(n, 2, result.inverse_deviation);
  MlirValue x = apply(n, QOPT_OP_MULF, result.x, onnx_wide_input(n, 2));
  if (n->variant && onnx_has_input(n, 3))
    x = apply(n, QOPT_OP_ADDF, x, onnx_wide_input(n, 3));
  return onnx_narrow(n, x);
}

// ---- BERT's embeddings ----

enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

/// A table's rows at `ids`, or with null all of it. Where the variant says that the tables are
/// quantized, their scales and then their zero points follow the mask.
static MlirValue look_up(onnx_node *n, int table, MlirValue ids) {
  enum { TO_SCALE = 6, TO_ZERO_POINT = 11 };
  MlirValue x = onnx_input(n, table);
  x = qopt_present(ids) ? onnx_take(n, x, onnx_axis(n, 0, qopt_shape_of(x).rank), ids) : x;
  x = qopt_cast(n->b, x, QOPT_F32);
  if (!n->variant)
    return x;
  x = apply(n, QOPT_OP_SUBF, x, qopt_cast(n->b, onnx_input(n, table + TO_ZERO_POINT), QOPT_F32));
  return apply(n, QOPT_OP_MULF, x, onnx_input(n, table + TO_SCALE));
}

/// How many ones each row of the mask has.
static MlirValue count_visible(onnx_node *n, qopt_dim batch) {
  qopt_shape shape = {1, {batch}};
  if (!onnx_has_input(n, MASK))
    return qopt_splat(n->b, QOPT_I32, shape, 0);
  MlirValue mask = qopt_cast(n->b, onnx_input(n, MASK), QOPT_I32);
  mask = qopt_compare(n->b, QOPT_CMPI_EQ, mask, qopt_splat_like(n->b, mask, 1));
  mask = qopt_cast(n->b, mask, QOPT_I32);
  return onnx_reshape(n, qopt_reduce(n->b, QOPT_SUM, mask, onnx_trailing_axes(n, mask, 1)), shape);
}

static MlirValue embed_and_normalize(onnx_node *n) {
  onnx_expect_only(n, n->variant ? 18 : 9, "epsilon mask_index_type");
  MlirValue ids = onnx_input(n, IDS);
  qopt_shape shape = qopt_shape_of(ids);
  if (shape.rank != 2)
    onnx_reject(n, "its ids need two axes");
  MlirValue positions = !n->variant && onnx_has_input(n, POSITION_IDS)
                            ? onnx_input(n, POSITION_IDS)
                            : qopt_iota(n->b, (qopt_shape){1, {shape.dims[1]}}, 0);
  MlirValue sum = apply(n, QOPT_OP_ADDF, look_up(n, WORDS, ids), look_up(n, POSITIONS, positions));
  if (onnx_has_input(n, SEGMENT_IDS))
    sum = apply(n, QOPT_OP_ADDF, sum, look_up(n, SEGMENTS, onnx_input(n, SEGMENT_IDS)));
  qopt_format format = n->variant ? QOPT_F32 : qopt_format_of(onnx_input(n, WORDS));
  onnx_set_output(n, 1, count_visible(n, shape.dims[0]), false);
  onnx_set_output(n, 2, qopt_cast(n->b, sum, format), false);
  MlirValue x = normalize(n, sum, onnx_trailing_axes(n, sum, -1), true, 1e-12).x;
  x = apply(n, QOPT_OP_MULF, x, look_up(n, GAMMA, QOPT_NO_VALUE));
  return qopt_cast(n->b, apply(n, QOPT_OP_ADDF, x, look_up(n, BETA, QOPT_NO_VALUE)), format);
}

// ---- For each channel ----

static MlirValue per_channel(onnx_node *n, MlirValue x, int input) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_block channel =
      qopt_block_along(shape.rank, onnx_axis(n, 1, shape.rank), 1, QOPT_WHOLE_AXIS);
  return onnx_reshape(n, qopt_cast(n->b, onnx_input(n, input), qopt_format_of(x)),
                      qopt_blocks_in(shape, channel));
}

static MlirValue scale_and_shift(onnx_node *n, MlirValue x) {
  x = apply(n, QOPT_OP_MULF, x, per_channel(n, x, 1));
  return onnx_narrow(n, apply(n, QOPT_OP_ADDF, x, per_channel(n, x, 2)));
}

static MlirValue batch_normalization(onnx_node *n) {
  if (onnx_int(n, "training_mode", 0) || onnx_has_output(n, 1)) // Older opsets say it by outputs.
    onnx_refuse(n, "it is in training mode");
  MlirValue x = onnx_wide_input(n, 0);
  x = apply(n, QOPT_OP_SUBF, x, per_channel(n, x, 3));
  return scale_and_shift(n, apply(n, QOPT_OP_DIVF, x, deviation(n, per_channel(n, x, 4), 1e-5)));
}

static MlirValue instance_normalization(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  return scale_and_shift(n, normalize(n, x, onnx_trailing_axes(n, x, 2), true, 1e-5).x);
}

static MlirValue group_normalization(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  qopt_shape shape = qopt_shape_of(x);
  int64_t groups = onnx_int(n, "num_groups", 0);
  if (shape.rank < 2 || groups < 1 || !qopt_dim_divides(groups, shape.dims[1]))
    onnx_refuse(n, "cannot show that its groups divide its channels");
  if (n->model->opset < 21)
    onnx_refuse(n, "before opset 21, its scales are for groups and not for channels");
  qopt_dim size = qopt_dim_exact_div(qopt_shape_span(shape, 1, shape.rank), groups);
  x = onnx_reshape(n, x, (qopt_shape){3, {shape.dims[0], groups, size}});
  x = normalize(n, x, onnx_trailing_axes(n, x, 2), true, 1e-5).x;
  return scale_and_shift(n, qopt_reshape(n->b, x, shape));
}

const onnx_operator onnx_norms[] = {
    {"BatchNormalization", batch_normalization},
    {"GroupNormalization", group_normalization},
    {"InstanceNormalization", instance_normalization},
    {"LayerNormalization", layer_normalization, true},
    {"RMSNormalization", layer_normalization},
    {"SimplifiedLayerNormalization", layer_normalization},
    {"com.microsoft.EmbedLayerNormalization", embed_and_normalize},
    {"com.microsoft.QEmbedLayerNormalization", embed_and_normalize, true},
    {"com.microsoft.SkipLayerNormalization", skip_normalization, true},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization},
    {NULL},
};

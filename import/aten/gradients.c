// Losses, and the operators that only a backward pass has. Each computes in f32 and rounds once.
#include "dialect/routing.h"
#include "import/aten/operators.h"

#include <math.h>
#include <string.h>

static MlirValue wide(aten_node *n, const char *name) {
  return aten_widen(n, aten_value(n, name));
}

/// The gradient of the forward operator's result, which always comes first.
static MlirValue incoming(aten_node *n) {
  return aten_widen(n, aten_self(n));
}

static MlirValue times(aten_node *n, MlirValue x, MlirValue y) {
  return aten_binary(n, ATEN_MUL, x, y);
}

static MlirValue scaled(aten_node *n, MlirValue x, double factor) {
  return aten_binary_with(n, ATEN_MUL, x, factor);
}

static MlirValue plus(aten_node *n, MlirValue x, double term) {
  return aten_binary_with(n, ATEN_ADD, x, term);
}

static MlirValue one_minus(aten_node *n, MlirValue x) {
  return aten_binary_in(n, ATEN_SUB, aten_of_int(1), aten_of(x), qopt_format_of(x));
}

static MlirValue logistic(aten_node *n, MlirValue x) {
  MlirValue decay = qopt_unary(n->b, QOPT_OP_EXP, qopt_unary(n->b, QOPT_OP_NEGF, x));
  return aten_reciprocal(n, plus(n, decay, 1));
}

static MlirValue compare(aten_node *n, MlirValue x, aten_relation relation, double bound) {
  return aten_compare(n, relation, aten_of(x), aten_of_real(bound));
}

/// `x` where `condition` holds and `y` elsewhere, in the shape that all three broadcast to.
static MlirValue choose(aten_node *n, MlirValue condition, aten_operand x, MlirValue y) {
  qopt_shape shape = aten_broadcast_shapes(n, qopt_shape_of(condition), qopt_shape_of(y));
  condition = aten_expand(n, aten_of(condition), QOPT_BOOL, shape);
  return aten_where(n, condition, x, aten_of(y), qopt_format_of(y));
}

static MlirValue zero_where(aten_node *n, MlirValue condition, MlirValue x) {
  return choose(n, condition, aten_of_int(0), x);
}

// ---- Activations ----

static MlirValue sigmoid_backward(aten_node *n) {
  MlirValue y = wide(n, "output");
  return times(n, times(n, incoming(n), one_minus(n, y)), y);
}

static MlirValue tanh_backward(aten_node *n) {
  MlirValue y = wide(n, "output");
  return times(n, incoming(n), one_minus(n, times(n, y, y)));
}

static MlirValue silu_backward(aten_node *n) {
  MlirValue x = wide(n, "self"), gate = logistic(n, x);
  return times(n, times(n, incoming(n), gate), plus(n, times(n, x, one_minus(n, gate)), 1));
}

/// GELU is x times a gate, which is the normal distribution or its approximation by tanh.
static MlirValue gelu_backward(aten_node *n) {
  const double root = M_SQRT2 * M_2_SQRTPI / 2, cubic = 0.044715; // The root is that of 2 / pi.
  MlirValue x = wide(n, "self"), square = times(n, x, x), curve, gate_slope;
  if (strcmp(aten_string(n, "approximate", "none"), "tanh") == 0) {
    MlirValue inner = aten_binary(n, ATEN_ADD, x, scaled(n, times(n, square, x), cubic));
    curve = qopt_unary(n->b, QOPT_OP_TANH, scaled(n, inner, root));
    gate_slope = times(n, one_minus(n, times(n, curve, curve)),
                       scaled(n, plus(n, scaled(n, square, 3 * cubic), 1), root / 2));
  } else {
    curve = qopt_unary(n->b, QOPT_OP_ERF, scaled(n, x, M_SQRT1_2));
    gate_slope = scaled(n, qopt_unary(n->b, QOPT_OP_EXP, scaled(n, square, -0.5)), root / 2);
  }
  MlirValue gate = scaled(n, plus(n, curve, 1), 0.5);
  return times(n, incoming(n), aten_binary(n, ATEN_ADD, gate, times(n, x, gate_slope)));
}

static MlirValue mish_backward(aten_node *n) {
  MlirValue x = wide(n, "self");
  MlirValue soft = qopt_unary(n->b, QOPT_OP_LOG1P, qopt_unary(n->b, QOPT_OP_EXP, x));
  MlirValue gate = qopt_unary(n->b, QOPT_OP_TANH, soft);
  MlirValue rest = times(n, times(n, x, logistic(n, x)), one_minus(n, times(n, gate, gate)));
  return times(n, incoming(n), aten_binary(n, ATEN_ADD, gate, rest));
}

static MlirValue softplus_backward(aten_node *n) {
  MlirValue x = scaled(n, wide(n, "self"), aten_real(n, "beta", 1)), gradient = incoming(n);
  MlirValue growth = qopt_unary(n->b, QOPT_OP_EXP, x);
  return choose(n, compare(n, x, ATEN_GT, aten_real(n, "threshold", 20)), aten_of(gradient),
                aten_binary(n, ATEN_DIV, times(n, gradient, growth), plus(n, growth, 1)));
}

static MlirValue elu_backward(aten_node *n) {
  double scale = aten_real(n, "scale", 1), input_scale = aten_real(n, "input_scale", 1);
  double depth = aten_real(n, "alpha", 1) * scale;
  MlirValue x = wide(n, "self_or_result"), gradient = incoming(n);
  MlirValue curve =
      aten_flag(n, "is_result", false)
          ? plus(n, x, depth)
          : scaled(n, qopt_unary(n->b, QOPT_OP_EXP, scaled(n, x, input_scale)), depth);
  return choose(n, compare(n, x, ATEN_LE, 0),
                aten_of(times(n, scaled(n, gradient, input_scale), curve)),
                scaled(n, gradient, scale));
}

static MlirValue leaky_relu_backward(aten_node *n) {
  double slope = aten_real(n, "negative_slope", 0.01);
  if (slope < 0 && aten_flag(n, "self_is_result", false))
    aten_refuse(n, "under a negative slope, its result does not show its input's sign");
  MlirValue gradient = incoming(n);
  return choose(n, compare(n, wide(n, "self"), ATEN_GT, 0), aten_of(gradient),
                scaled(n, gradient, slope));
}

/// Whether `x` is at or beyond either bound.
static MlirValue is_outside(aten_node *n, MlirValue x, double min, double max) {
  return aten_binary(n, ATEN_OR, compare(n, x, ATEN_LE, min), compare(n, x, ATEN_GE, max));
}

static MlirValue hardtanh_backward(aten_node *n) {
  double min = aten_real(n, "min_val", -1), max = aten_real(n, "max_val", 1);
  return zero_where(n, is_outside(n, wide(n, "self"), min, max), incoming(n));
}

static MlirValue hardsigmoid_backward(aten_node *n) {
  MlirValue is_on_ramp = compare(n, qopt_unary(n->b, QOPT_OP_ABSF, wide(n, "self")), ATEN_LT, 3);
  MlirValue slope = scaled(n, incoming(n), 1.0 / 6);
  return choose(n, is_on_ramp, aten_of(slope), qopt_splat_like(n->b, slope, 0));
}

static MlirValue hardswish_backward(aten_node *n) {
  MlirValue x = wide(n, "self"), gradient = incoming(n);
  MlirValue ramp = times(n, gradient, plus(n, aten_binary_with(n, ATEN_DIV, x, 3), 0.5));
  return zero_where(n, compare(n, x, ATEN_LE, -3),
                    choose(n, compare(n, x, ATEN_LT, 3), aten_of(ramp), gradient));
}

// ---- Softmax and normalization ----

/// The variant says whether the forward operator took the logarithm.
static MlirValue softmax_backward(aten_node *n) {
  MlirValue y = wide(n, "output"), gradient = incoming(n);
  int rank = qopt_shape_of(y).rank;
  qopt_block line = qopt_block_along(rank, aten_axis(n, "dim", -1, rank), QOPT_WHOLE_AXIS, 1);
  gradient = aten_reshape(n, gradient, qopt_shape_of(y));
  MlirValue sum = qopt_reduce(n->b, QOPT_SUM, n->variant ? gradient : times(n, gradient, y), line);
  if (!n->variant)
    return times(n, y, aten_binary(n, ATEN_SUB, gradient, sum));
  return aten_binary(n, ATEN_SUB, gradient, times(n, qopt_unary(n->b, QOPT_OP_EXP, y), sum));
}

/// The results are the gradients of the input, the weight and the bias that `output_mask` asks for.
static MlirValue layer_norm_backward(aten_node *n) {
  MlirValue x = wide(n, "input"), gradient = aten_reshape(n, incoming(n), qopt_shape_of(x));
  qopt_dim sizes[QOPT_MAX_RANK];
  qopt_block row = qopt_whole_tensor(qopt_shape_of(x).rank), batch = row;
  int first = row.rank - aten_sizes(n, "normalized_shape", sizes, row.rank);
  for (int axis = 0; axis < row.rank; axis++)
    (axis < first ? &row : &batch)->size[axis] = 1;

  qopt_shape rows = qopt_blocks_in(qopt_shape_of(x), row);
  MlirValue scale = aten_reshape(n, wide(n, "rstd"), rows);
  MlirValue center = aten_reshape(n, wide(n, "mean"), rows);
  MlirValue y = times(n, aten_binary(n, ATEN_SUB, x, center), scale);
  int count = 0;
  if (aten_flag_at(n, "output_mask", 0)) {
    MlirValue dy = aten_has(n, "weight") ? times(n, gradient, wide(n, "weight")) : gradient;
    MlirValue along_y = times(n, y, aten_mean(n, times(n, dy, y), row, 0));
    dy = aten_binary(n, ATEN_SUB, dy, aten_mean(n, dy, row, 0));
    aten_set_result(n, count++, times(n, aten_binary(n, ATEN_SUB, dy, along_y), scale));
  }
  if (aten_flag_at(n, "output_mask", 1))
    aten_set_result(n, count++, qopt_reduce(n->b, QOPT_SUM, times(n, gradient, y), batch));
  if (aten_flag_at(n, "output_mask", 2))
    aten_set_result(n, count, qopt_reduce(n->b, QOPT_SUM, gradient, batch));
  return QOPT_NO_VALUE;
}

// ---- Embeddings ----

/// Adds each row of the gradient to the row of the table that it was read from.
static MlirValue embedding_backward(aten_node *n) {
  MlirValue indices = aten_value(n, "indices");
  if (n->shape.rank != 2 || qopt_format_is_float(qopt_format_of(indices)))
    aten_reject(n, "it needs a table with two axes, and integer indices");
  qopt_dim count = qopt_count_of(indices);
  qopt_shape list = {1, {count}}, column = {2, {count, 1}};
  indices = aten_cast(n, aten_reshape(n, indices, list), QOPT_I64);
  MlirValue rows = aten_reshape(n, incoming(n), (qopt_shape){2, {count, n->shape.dims[1]}});
  if (aten_flag(n, "scale_grad_by_freq", false)) {
    MlirValue uses =
        qopt_gather(n->b, qopt_count_each(n->b, indices, n->shape.dims[0]), indices, 0);
    uses = aten_cast(n, aten_reshape(n, uses, column), qopt_format_of(rows));
    rows = times(n, rows, aten_reciprocal(n, uses));
  }
  MlirValue is_padding = aten_compare(n, ATEN_EQ, aten_of(aten_reshape(n, indices, column)),
                                      aten_argument(n, "padding_idx"));
  return qopt_scatter_reduce(n->b, QOPT_SUM, qopt_splat(n->b, qopt_format_of(rows), n->shape, 0),
                             indices, zero_where(n, is_padding, rows), 0);
}

// ---- Losses ----

enum { NO_REDUCTION, MEAN_REDUCTION };

static int64_t reduction(aten_node *n) {
  return aten_int(n, "reduction", MEAN_REDUCTION);
}

static MlirValue total(aten_node *n, MlirValue x) {
  return qopt_reduce(n->b, QOPT_SUM, x, qopt_whole_tensor(qopt_shape_of(x).rank));
}

static MlirValue mse_loss(aten_node *n) {
  MlirValue error = aten_binary(n, ATEN_SUB, aten_self(n), aten_value(n, "target"));
  MlirValue squares = aten_widen(n, times(n, error, error));
  if (reduction(n) == MEAN_REDUCTION)
    return aten_mean(n, squares, qopt_whole_tensor(qopt_shape_of(squares).rank), 0);
  return reduction(n) == NO_REDUCTION ? squares : total(n, squares);
}

static MlirValue mse_loss_backward(aten_node *n) {
  MlirValue x = wide(n, "self"), error = aten_binary(n, ATEN_SUB, x, wide(n, "target"));
  qopt_dim count = reduction(n) == MEAN_REDUCTION ? qopt_count_of(x) : 1;
  MlirValue terms = qopt_splat_dim(n->b, qopt_format_of(x), (qopt_shape){0}, count);
  return times(n, times(n, scaled(n, aten_reciprocal(n, terms), 2), error), incoming(n));
}

/// The operands of a negative log likelihood. All but `scores` are columns, with a row per sample.
typedef struct samples {
  MlirValue scores;
  MlirValue is_ignored;
  MlirValue classes; ///< 0 for an ignored sample.
  MlirValue weights; ///< Those of the classes, and 0 for an ignored sample.
} samples;

static samples read_samples(aten_node *n) {
  MlirValue x = wide(n, "self"), target = aten_value(n, "target");
  qopt_shape shape = qopt_shape_of(x);
  if (shape.rank < 1 || shape.rank > 2 || qopt_format_is_float(qopt_format_of(target)))
    aten_reject(n, "it needs scores with one or two axes, and integer targets");
  qopt_shape column = {2, {shape.rank == 2 ? shape.dims[0] : 1, 1}};
  qopt_dim count = shape.dims[shape.rank - 1];
  target = aten_cast(n, aten_reshape(n, target, column), QOPT_I64);

  samples s = {aten_reshape(n, x, (qopt_shape){2, {column.dims[0], count}})};
  aten_operand ignored = aten_argument_or(n, "ignore_index", aten_of_int(-100));
  s.is_ignored = aten_compare(n, ATEN_EQ, aten_of(target), ignored);
  s.classes = zero_where(n, s.is_ignored, target);
  s.weights = qopt_splat(n->b, qopt_format_of(x), column, 1);
  if (aten_has(n, "weight")) {
    MlirValue table = aten_reshape(n, wide(n, "weight"), (qopt_shape){2, {count, 1}});
    s.weights = qopt_gather(n->b, table, s.classes, 0);
  }
  s.weights = zero_where(n, s.is_ignored, s.weights);
  return s;
}

static MlirValue nll_loss(aten_node *n) {
  samples s = read_samples(n);
  MlirValue chosen = qopt_unary(n->b, QOPT_OP_NEGF, qopt_gather(n->b, s.scores, s.classes, 1));
  MlirValue losses = zero_where(n, s.is_ignored, times(n, chosen, s.weights));
  MlirValue weight = total(n, s.weights);
  bool keeps_samples = reduction(n) == NO_REDUCTION && n->shape.rank > 0;
  if (arrlen(n->results) > 1)
    aten_set_result(n, 1, keeps_samples ? qopt_splat_like(n->b, weight, 0) : weight);
  if (reduction(n) == MEAN_REDUCTION)
    return aten_binary(n, ATEN_DIV, total(n, losses), weight);
  return keeps_samples ? losses : total(n, losses);
}

static MlirValue nll_loss_backward(aten_node *n) {
  samples s = read_samples(n);
  MlirValue gradient = aten_self(n);
  gradient = aten_reshape(n, gradient, (qopt_shape){2, {qopt_count_of(gradient), 1}});
  if (reduction(n) == MEAN_REDUCTION)
    gradient = aten_binary(n, ATEN_DIV, gradient, aten_value(n, "total_weight"));
  gradient = times(n, qopt_unary(n->b, QOPT_OP_NEGF, aten_widen(n, gradient)), s.weights);
  MlirValue each_class = qopt_iota(n->b, qopt_shape_of(s.scores), 1);
  return zero_where(n, aten_compare(n, ATEN_NE, aten_of(each_class), aten_of(s.classes)),
                    zero_where(n, s.is_ignored, gradient));
}

const aten_operator aten_gradients[] = {
    {"aten.sigmoid_backward", "default", sigmoid_backward},
    {"aten.tanh_backward", "default", tanh_backward},
    {"aten.silu_backward", "default", silu_backward},
    {"aten.gelu_backward", "default", gelu_backward},
    {"aten.mish_backward", "default", mish_backward},
    {"aten.softplus_backward", "default", softplus_backward},
    {"aten.elu_backward", "default", elu_backward},
    {"aten.leaky_relu_backward", "default", leaky_relu_backward},
    {"aten.hardtanh_backward", "default", hardtanh_backward},
    {"aten.hardsigmoid_backward", "default", hardsigmoid_backward},
    {"aten.hardswish_backward", "default", hardswish_backward},
    {"aten._softmax_backward_data", "default", softmax_backward},
    {"aten._log_softmax_backward_data", "default", softmax_backward, true},
    {"aten.native_layer_norm_backward", "default", layer_norm_backward},
    {"aten.embedding_dense_backward", "default", embedding_backward},
    {"aten.mse_loss", "default", mse_loss},
    {"aten.mse_loss_backward", "default", mse_loss_backward},
    {"aten.nll_loss", "default", nll_loss},
    {"aten.nll_loss_forward", "default", nll_loss},
    {"aten.nll_loss_backward", "default", nll_loss_backward},
    {NULL},
};

// Activations, softmax and normalization. Like eager, each computes in f32 and rounds once.
#include "import/aten/operators.h"

#include <float.h>
#include <math.h>
#include <string.h>

static MlirValue wide_self(aten_node *n) {
  return aten_widen(n, aten_self(n));
}

static MlirValue times(aten_node *n, MlirValue x, MlirValue y) {
  return aten_binary(n, ATEN_MUL, x, y);
}

static MlirValue one_plus(aten_node *n, qopt_op_kind function, MlirValue x) {
  return aten_binary_with(n, ATEN_ADD, qopt_unary(n->b, function, x), 1);
}

// ---- Elementwise ----

/// The variant is the upper bound, if there is one.
static MlirValue relu(aten_node *n) {
  return aten_clamp(n, aten_self(n), 0, n->variant ? n->variant : INFINITY);
}

static MlirValue leaky_relu(aten_node *n) {
  MlirValue x = wide_self(n);
  MlirValue leak = aten_binary_with(n, ATEN_MUL, x, aten_real(n, "negative_slope", 0.01));
  return qopt_select(n->b, aten_compare(n, ATEN_GT, aten_of(x), aten_of_int(0)), x, leak);
}

/// The variant says whether the sigmoid gates x, which makes it hardswish.
static MlirValue hardsigmoid(aten_node *n) {
  MlirValue x = wide_self(n), ramp = aten_clamp(n, aten_binary_with(n, ATEN_ADD, x, 3), 0, 6);
  return aten_binary_with(n, ATEN_DIV, n->variant ? times(n, x, ramp) : ramp, 6);
}

/// The variant says whether the sigmoid gates x, which makes it SiLU.
static MlirValue sigmoid(aten_node *n) {
  MlirValue x = wide_self(n);
  MlirValue divisor = one_plus(n, QOPT_OP_EXP, qopt_unary(n->b, QOPT_OP_NEGF, x));
  return n->variant ? aten_binary(n, ATEN_DIV, x, divisor) : aten_reciprocal(n, divisor);
}

static MlirValue gelu(aten_node *n) {
  MlirValue x = wide_self(n), half = aten_binary_with(n, ATEN_MUL, x, 0.5);
  if (strcmp(aten_string(n, "approximate", "none"), "tanh") != 0)
    return times(n, half, one_plus(n, QOPT_OP_ERF, aten_binary_with(n, ATEN_MUL, x, M_SQRT1_2)));
  MlirValue cubic = aten_binary_with(n, ATEN_MUL, times(n, times(n, x, x), x), 0.044715);
  MlirValue inner =
      aten_binary_with(n, ATEN_MUL, aten_binary(n, ATEN_ADD, x, cubic), M_SQRT2 * M_2_SQRTPI / 2);
  return times(n, half, one_plus(n, QOPT_OP_TANH, inner));
}

static MlirValue softplus(aten_node *n) {
  double beta = aten_real(n, "beta", 1);
  MlirValue x = wide_self(n), scaled = aten_binary_with(n, ATEN_MUL, x, beta);
  MlirValue soft = qopt_unary(n->b, QOPT_OP_LOG1P, qopt_unary(n->b, QOPT_OP_EXP, scaled));
  MlirValue is_linear =
      aten_compare(n, ATEN_GT, aten_of(scaled), aten_of_real(aten_real(n, "threshold", 20)));
  return qopt_select(n->b, is_linear, x, aten_binary_with(n, ATEN_DIV, soft, beta));
}

static MlirValue elu(aten_node *n) {
  double scale = aten_real(n, "scale", 1);
  MlirValue x = wide_self(n);
  MlirValue curve = qopt_unary(n->b, QOPT_OP_EXPM1,
                               aten_binary_with(n, ATEN_MUL, x, aten_real(n, "input_scale", 1)));
  curve = aten_binary_with(n, ATEN_MUL, curve, aten_real(n, "alpha", 1) * scale);
  MlirValue line = aten_binary_with(n, ATEN_MUL, x, scale);
  return qopt_select(n->b, aten_compare(n, ATEN_LT, aten_of(x), aten_of_int(0)), curve, line);
}

static MlirValue mish(aten_node *n) {
  MlirValue x = wide_self(n);
  MlirValue soft = qopt_unary(n->b, QOPT_OP_LOG1P, qopt_unary(n->b, QOPT_OP_EXP, x));
  return times(n, x, qopt_unary(n->b, QOPT_OP_TANH, soft));
}

static MlirValue threshold_backward(aten_node *n) {
  MlirValue is_off = aten_compare(n, ATEN_LE, aten_of(aten_value(n, "self")),
                                  aten_of_real(aten_real(n, "threshold", 0)));
  return aten_where(n, is_off, aten_of_int(0), aten_argument(n, "grad_output"), n->format);
}

static MlirValue dropout(aten_node *n) {
  if (aten_flag(n, "train", true) && aten_real(n, "p", 0) != 0)
    aten_refuse(n, "it draws random numbers; call eval() on the model");
  return aten_self(n);
}

// ---- Softmax ----

enum { SOFTMAX, LOG_SOFTMAX, SAFE_SOFTMAX };

static MlirValue softmax(aten_node *n) {
  MlirValue x = aten_self(n);
  x = aten_widen(n, aten_cast(n, x, aten_dtype(n, "dtype", qopt_format_of(x))));
  int rank = qopt_shape_of(x).rank, axis = aten_axis(n, "dim", -1, rank);
  qopt_block line = qopt_block_along(rank, axis, QOPT_WHOLE_AXIS, 1);
  MlirValue peak = qopt_reduce(n->b, QOPT_MAX, x, line);
  MlirValue shifted = aten_binary(n, ATEN_SUB, x, peak);
  MlirValue weights = qopt_unary(n->b, QOPT_OP_EXP, shifted);
  MlirValue sum = qopt_reduce(n->b, QOPT_SUM, weights, line);
  if (n->variant == LOG_SOFTMAX)
    return aten_binary(n, ATEN_SUB, shifted, qopt_unary(n->b, QOPT_OP_LOG, sum));

  MlirValue y = axis == rank - 1 ? times(n, weights, aten_reciprocal(n, sum))
                                 : aten_binary(n, ATEN_DIV, weights, sum);
  if (n->variant == SOFTMAX)
    return y;
  MlirValue is_masked = aten_compare(n, ATEN_EQ, aten_of(peak), aten_of_real(-INFINITY));
  return aten_where(n, qopt_broadcast_to(n->b, is_masked, qopt_shape_of(y)), aten_of_int(0),
                    aten_of(y), qopt_format_of(y));
}

// ---- Normalization ----

static qopt_block normalized_axes(aten_node *n, MlirValue x) {
  qopt_dim sizes[QOPT_MAX_RANK];
  qopt_block block = qopt_whole_tensor(qopt_shape_of(x).rank);
  int count = aten_sizes(n, "normalized_shape", sizes, block.rank);
  for (int axis = 0; axis < block.rank - count; axis++)
    block.size[axis] = 1;
  return block;
}

/// 1 / sqrt(mean(x * x) + eps)
static MlirValue inverse_rms(aten_node *n, MlirValue x, double default_eps) {
  MlirValue mean_square = aten_mean(n, times(n, x, x), normalized_axes(n, x), 0);
  return qopt_unary(n->b, QOPT_OP_RSQRT,
                    aten_binary_with(n, ATEN_ADD, mean_square, aten_real(n, "eps", default_eps)));
}

static MlirValue scale_and_shift(aten_node *n, MlirValue y) {
  if (aten_has(n, "weight"))
    y = times(n, y, aten_value(n, "weight"));
  return aten_has(n, "bias") ? aten_binary(n, ATEN_ADD, y, aten_value(n, "bias")) : y;
}

/// The variant says whether the statistics are results too, here and in rms_norm.
static MlirValue layer_norm(aten_node *n) {
  MlirValue x = wide_self(n), mean = aten_mean(n, x, normalized_axes(n, x), 0);
  MlirValue centered = aten_binary(n, ATEN_SUB, x, mean), scale = inverse_rms(n, centered, 1e-5);
  if (n->variant) {
    aten_set_result(n, 1, mean);
    aten_set_result(n, 2, scale);
  }
  return scale_and_shift(n, times(n, centered, scale));
}

static MlirValue rms_norm(aten_node *n) {
  MlirValue x = wide_self(n);
  MlirValue scale = inverse_rms(n, x, qopt_format_of(x) == QOPT_F64 ? DBL_EPSILON : FLT_EPSILON);
  if (n->variant)
    aten_set_result(n, 1, scale);
  return scale_and_shift(n, times(n, x, scale));
}

const aten_operator aten_activations[] = {
    {"aten.relu", "default", relu},
    {"aten.relu6", "default", relu, 6},
    {"aten.leaky_relu", "default", leaky_relu},
    {"aten.hardsigmoid", "default", hardsigmoid},
    {"aten.hardswish", "default", hardsigmoid, true},
    {"aten.sigmoid", "default", sigmoid},
    {"aten.silu", "default", sigmoid, true},
    {"aten.gelu", "default", gelu},
    {"aten.elu", "default", elu},
    {"aten.mish", "default", mish},
    {"aten.softplus", "default", softplus},
    {"aten.threshold_backward", "default", threshold_backward},
    {"aten.dropout", "default", dropout, 0, ATEN_SAME},
    {"aten.dropout_", "default", dropout, 0, ATEN_SAME},
    {"aten.softmax", "int", softmax, SOFTMAX},
    {"aten._softmax", "default", softmax, SOFTMAX},
    {"aten._safe_softmax", "default", softmax, SAFE_SOFTMAX},
    {"aten.log_softmax", "int", softmax, LOG_SOFTMAX},
    {"aten._log_softmax", "default", softmax, LOG_SOFTMAX},
    {"aten.layer_norm", "default", layer_norm},
    {"aten.native_layer_norm", "default", layer_norm, true},
    {"aten.rms_norm", "default", rms_norm},
    {"aten._fused_rms_norm", "default", rms_norm, true},
    {NULL},
};

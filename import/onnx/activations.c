// Activation functions. Each computes in f32 or wider, and rounds at the end.
#include "import/onnx/operators.h"

#include <math.h>
#include <string.h>

static MlirValue times(onnx_node *n, MlirValue x, MlirValue y) {
  return qopt_binary(n->b, QOPT_OP_MULF, x, y);
}

static MlirValue scaled(onnx_node *n, MlirValue x, double factor) {
  return factor == 1 ? x : qopt_binary_with(n->b, QOPT_OP_MULF, x, factor);
}

static MlirValue one_plus(onnx_node *n, qopt_op_kind kind, MlirValue x) {
  return qopt_binary_with(n->b, QOPT_OP_ADDF, qopt_unary(n->b, kind, x), 1);
}

// ---- The formulas ----

/// The numbers in a formula. ONNX calls them alpha, and beta or gamma.
typedef struct parameters {
  double first, second;
} parameters;

static MlirValue relu(onnx_node *n, MlirValue x, parameters p) {
  (void)p;
  return qopt_clamp(n->b, x, 0, INFINITY);
}

static MlirValue hyperbolic_tangent(onnx_node *n, MlirValue x, parameters p) {
  (void)p;
  return qopt_unary(n->b, QOPT_OP_TANH, x);
}

static MlirValue leaky_relu(onnx_node *n, MlirValue x, parameters p) {
  return qopt_select(n->b, onnx_is_below(n, x, 0), scaled(n, x, p.first), x);
}

static MlirValue thresholded_relu(onnx_node *n, MlirValue x, parameters p) {
  MlirValue passes = qopt_compare(n->b, QOPT_CMPF_GT, x, qopt_splat_like(n->b, x, p.first));
  return qopt_select(n->b, passes, x, qopt_splat_like(n->b, x, 0));
}

static MlirValue elu(onnx_node *n, MlirValue x, parameters p) {
  MlirValue tail = scaled(n, qopt_unary(n->b, QOPT_OP_EXPM1, x), p.first);
  return scaled(n, qopt_select(n->b, onnx_is_below(n, x, 0), tail, x), p.second);
}

static MlirValue celu(onnx_node *n, MlirValue x, parameters p) {
  MlirValue tail =
      qopt_unary(n->b, QOPT_OP_EXPM1, qopt_binary_with(n->b, QOPT_OP_DIVF, x, p.first));
  return qopt_select(n->b, onnx_is_below(n, x, 0), scaled(n, tail, p.first), x);
}

static MlirValue sigmoid(onnx_node *n, MlirValue x, parameters p) {
  x = qopt_unary(n->b, QOPT_OP_NEGF, scaled(n, x, p.first));
  return onnx_inverse(n, one_plus(n, QOPT_OP_EXP, x));
}

static MlirValue swish(onnx_node *n, MlirValue x, parameters p) {
  return times(n, x, sigmoid(n, x, p));
}

static MlirValue hard_sigmoid(onnx_node *n, MlirValue x, parameters p) {
  return qopt_clamp(n->b, qopt_binary_with(n->b, QOPT_OP_ADDF, scaled(n, x, p.first), p.second), 0,
                    1);
}

static MlirValue hard_swish(onnx_node *n, MlirValue x, parameters p) {
  return times(n, x, hard_sigmoid(n, x, p));
}

/// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
static MlirValue softplus(onnx_node *n, MlirValue x, parameters p) {
  qopt_builder *b = n->b;
  MlirValue small =
      qopt_unary(b, QOPT_OP_EXP, qopt_unary(b, QOPT_OP_NEGF, qopt_unary(b, QOPT_OP_ABSF, x)));
  return qopt_binary(b, QOPT_OP_ADDF, relu(n, x, p), qopt_unary(b, QOPT_OP_LOG1P, small));
}

static MlirValue mish(onnx_node *n, MlirValue x, parameters p) {
  return times(n, x, qopt_unary(n->b, QOPT_OP_TANH, softplus(n, x, p)));
}

static MlirValue softsign(onnx_node *n, MlirValue x, parameters p) {
  (void)p;
  return qopt_binary(n->b, QOPT_OP_DIVF, x, one_plus(n, QOPT_OP_ABSF, x));
}

static MlirValue gelu_of(onnx_node *n, MlirValue x, bool is_approximate) {
  MlirValue gate;
  if (is_approximate) {
    MlirValue cube = times(n, times(n, x, x), x);
    MlirValue sum = qopt_binary(n->b, QOPT_OP_ADDF, x, scaled(n, cube, 0.044715));
    gate = one_plus(n, QOPT_OP_TANH, scaled(n, sum, sqrt(M_2_PI)));
  } else {
    gate = one_plus(n, QOPT_OP_ERF, scaled(n, x, M_SQRT1_2));
  }
  return times(n, scaled(n, x, 0.5), gate);
}

typedef struct activation {
  const char *name;
  MlirValue (*formula)(onnx_node *n, MlirValue x, parameters p);
  parameters defaults;
  const char *first, *second; ///< The attributes that replace the defaults. Either may be NULL.
} activation;

static const activation activations[] = {
    {"Celu", celu, {1}, "alpha"},
    {"Elu", elu, {1, 1}, "alpha"},
    {"HardSigmoid", hard_sigmoid, {0.2, 0.5}, "alpha", "beta"},
    {"HardSwish", hard_swish, {1.0 / 6, 0.5}},
    {"LeakyRelu", leaky_relu, {0.01}, "alpha"},
    {"Mish", mish},
    {"QuickGelu", swish, {1.702}, "alpha"},
    {"Relu", relu},
    {"Selu", elu, {1.6732632423543772, 1.0507009873554805}, "alpha", "gamma"},
    {"Sigmoid", sigmoid, {1}},
    {"Softplus", softplus},
    {"Softsign", softsign},
    {"Swish", swish, {1}, "alpha"},
    {"Tanh", hyperbolic_tangent},
    {"ThresholdedRelu", thresholded_relu, {1}, "alpha"},
    {NULL},
};

/// Its attributes have `prefix` before their names.
static parameters read_parameters(onnx_node *n, const activation *a, const char *prefix) {
  parameters p = a->defaults;
  if (a->first)
    p.first = onnx_real(n, qopt_labelf("%s%s", prefix, a->first).text, p.first);
  if (a->second)
    p.second = onnx_real(n, qopt_labelf("%s%s", prefix, a->second).text, p.second);
  return p;
}

static const activation *find_activation(onnx_node *n, const char *name) {
  for (const activation *a = activations; a->name; a++)
    if (strcmp(a->name, name) == 0)
      return a;
  onnx_refuse(n, "qopt has no activation '%s'", name);
}

// ---- The operators ----

MlirValue onnx_fused_activation(onnx_node *n, MlirValue x) {
  qopt_label name = onnx_string(n, "activation", "");
  const Onnx__AttributeProto *list = onnx_attribute(n, "activation_params");
  size_t count = list ? list->n_floats : 0;
  if (!*name.text)
    return x;
  if (strcmp(name.text, "Clip") == 0 && count == 2 && list->floats[0] <= list->floats[1])
    return qopt_clamp(n->b, x, list->floats[0], list->floats[1]);
  const activation *a = find_activation(n, name.text);
  parameters p = read_parameters(n, a, "activation_");
  p.first = count > 0 && a->first ? list->floats[0] : p.first;
  p.second = count > 1 && a->second ? list->floats[1] : p.second;
  return a->formula(n, x, p);
}

static MlirValue activate(onnx_node *n) {
  const activation *a = find_activation(n, n->proto->op_type);
  MlirValue x = a->formula == relu ? onnx_carried(n, 0) : onnx_wide_input(n, 0);
  return onnx_narrow(n, a->formula(n, x, read_parameters(n, a, "")));
}

static MlirValue activate_codes(onnx_node *n) {
  const activation *a = find_activation(n, n->proto->op_type + strlen("QLinear"));
  MlirValue x = onnx_dequantized_input(n, 0, 1);
  return onnx_quantized_output(n, a->formula(n, x, read_parameters(n, a, "")), 3);
}

static MlirValue parametric_relu(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  MlirValue slope = onnx_broadcast(n, onnx_wide_input(n, 1), qopt_shape_of(x));
  MlirValue leak = onnx_binary(n, QOPT_OP_MULF, x, slope);
  return onnx_narrow(n, qopt_select(n->b, onnx_is_below(n, x, 0), leak, x));
}

/// The variant says whether it is always approximate. A second input is a bias.
static MlirValue gelu(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  if (onnx_has_input(n, 1))
    x = onnx_binary(n, QOPT_OP_ADDF, x, onnx_wide_input(n, 1));
  bool is_approximate = strcmp(onnx_string(n, "approximate", "none").text, "tanh") == 0;
  return onnx_narrow(n, gelu_of(n, x, n->variant || is_approximate));
}

const onnx_operator onnx_activations[] = {
    {"Celu", activate},
    {"Elu", activate},
    {"Gelu", gelu},
    {"HardSigmoid", activate},
    {"HardSwish", activate},
    {"LeakyRelu", activate},
    {"Mish", activate},
    {"PRelu", parametric_relu},
    {"Relu", activate},
    {"Selu", activate},
    {"Sigmoid", activate},
    {"Softplus", activate},
    {"Softsign", activate},
    {"Swish", activate},
    {"ThresholdedRelu", activate},
    {"com.microsoft.BiasGelu", gelu},
    {"com.microsoft.FastGelu", gelu, true},
    {"com.microsoft.Gelu", gelu},
    {"com.microsoft.QLinearLeakyRelu", activate_codes},
    {"com.microsoft.QLinearSigmoid", activate_codes},
    {"com.microsoft.QuickGelu", activate},
    {NULL},
};

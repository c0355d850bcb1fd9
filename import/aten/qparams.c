// The operators that choose scales and zero points, spelled out as their Python sources do.
#include "import/aten/operators.h"

#include <float.h>
#include <math.h>
#include <string.h>

/// Each block's smallest and largest element, with 0 between them.
typedef struct extremes {
  MlirValue low, high;
} extremes;

static MlirValue float_self(aten_node *n) {
  MlirValue x = aten_self(n);
  if (!qopt_format_is_float(qopt_format_of(x)) || !qopt_format_is_arithmetic(qopt_format_of(x)))
    aten_refuse(n, "it is not defined on %s", qopt_format_name(qopt_format_of(x)));
  return x;
}

static qopt_block each_row(MlirValue x) {
  int rank = qopt_shape_of(x).rank;
  return qopt_block_along(rank, rank - 1, QOPT_WHOLE_AXIS, 1);
}

static extremes extremes_of(aten_node *n, MlirValue x, qopt_block block) {
  MlirValue low = aten_binary_with(n, ATEN_MINIMUM, aten_extreme(n, QOPT_MIN, x, block), 0);
  return (extremes){low, aten_binary_with(n, ATEN_MAXIMUM, aten_extreme(n, QOPT_MAX, x, block), 0)};
}

static MlirValue amax_of(aten_node *n, MlirValue x, qopt_block block) {
  return aten_extreme(n, QOPT_MAX, qopt_unary(n->b, QOPT_OP_ABSF, x), block);
}

static MlirValue range_scale(aten_node *n, extremes e, double steps) {
  return aten_binary_with(n, ATEN_DIV, aten_binary(n, ATEN_SUB, e.high, e.low), steps);
}

static MlirValue symmetric_scale(aten_node *n, extremes e, double steps) {
  MlirValue amax = aten_binary(n, ATEN_MAXIMUM, qopt_unary(n->b, QOPT_OP_NEGF, e.low), e.high);
  return aten_binary_with(n, ATEN_DIV, amax, steps / 2);
}

static MlirValue subtract_from(aten_node *n, double number, MlirValue x) {
  return aten_binary_in(n, ATEN_SUB, aten_of_real(number), aten_of(x), qopt_format_of(x));
}

static MlirValue steps_to(aten_node *n, MlirValue x, MlirValue scale) {
  return qopt_unary(n->b, QOPT_OP_ROUNDEVEN, aten_binary(n, ATEN_DIV, x, scale));
}

// ---- torchao ----

static MlirValue choose_affine(aten_node *n) {
  MlirValue x = float_self(n);
  const qopt_format_info *codes = qopt_format_describe(aten_dtype(n, "target_dtype", QOPT_I8));
  double min = aten_real(n, "quant_min", codes->min), max = aten_real(n, "quant_max", codes->max);
  double eps = aten_real(n, "eps", ldexp(1, 1 - qopt_format_describe(qopt_format_of(x))->bias));
  const char *mapping = aten_string(n, "mapping_type", "");
  extremes e = extremes_of(n, x, aten_block(n, "block_size", qopt_shape_of(x)));

  MlirValue scale;
  if (strcmp(mapping, "ASYMMETRIC") == 0) {
    scale = aten_clamp(n, range_scale(n, e, max - min), eps, INFINITY);
    aten_set_result(n, 1,
                    aten_clamp(n, subtract_from(n, min, steps_to(n, e.low, scale)), min, max));
    return scale;
  }
  if (strcmp(mapping, "SYMMETRIC") == 0) {
    scale = symmetric_scale(n, e, max - min);
  } else if (strcmp(mapping, "SYMMETRIC_NO_CLIPPING_ERR") == 0) {
    MlirValue below = aten_binary_with(n, ATEN_DIV, e.low, min);
    MlirValue above = aten_binary_with(n, ATEN_DIV, e.high, max);
    scale = qopt_select(n->b, qopt_compare(n->b, QOPT_CMPF_GT, below, above), below, above);
  } else {
    aten_refuse(n, "the mapping type '%s' is not supported", mapping);
  }
  aten_set_result(n, 1, qopt_splat_like(n->b, scale, trunc((max + min + 1) / 2)));
  return aten_clamp(n, scale, eps, INFINITY);
}

static MlirValue choose_float8(aten_node *n) {
  MlirValue x = float_self(n), amax = amax_of(n, x, aten_block(n, "block_size", qopt_shape_of(x)));
  amax = aten_clamp(n, amax, aten_real(n, "hp_value_lb", -INFINITY),
                    aten_real(n, "hp_value_ub", INFINITY));
  MlirValue scale = aten_binary_with(
      n, ATEN_DIV, amax, qopt_format_describe(aten_dtype(n, "float8_dtype", QOPT_E4M3))->max);
  if (aten_dtype(n, "scale_dtype", QOPT_F32) == QOPT_F32)
    return scale;
  MlirValue exponent = qopt_unary(n->b, QOPT_OP_ROUNDEVEN, qopt_unary(n->b, QOPT_OP_LOG2, scale));
  return qopt_unary(n->b, QOPT_OP_EXP2, exponent);
}

// ---- quantized_decomposed ----

/// The variant says whether it is symmetric. Meeting `eps`, an f32 tensor, widens the scale.
static MlirValue choose_per_tensor(aten_node *n) {
  MlirValue x = float_self(n);
  double min = aten_real(n, "quant_min", 0), max = aten_real(n, "quant_max", 0);
  extremes e = extremes_of(n, x, qopt_whole_tensor(qopt_shape_of(x).rank));
  MlirValue scale = n->variant ? symmetric_scale(n, e, max - min) : range_scale(n, e, max - min);
  scale = aten_clamp(n, aten_widen(n, scale), aten_real(n, "eps", 0), INFINITY);
  if (n->variant) {
    bool is_unsigned = aten_dtype(n, "dtype", QOPT_I8) == QOPT_U8;
    aten_set_result(n, 1, qopt_splat(n->b, QOPT_I64, qopt_shape_of(scale), is_unsigned ? 128 : 0));
  } else {
    MlirValue steps = aten_cast(n, steps_to(n, e.low, scale), QOPT_I32);
    aten_set_result(n, 1, aten_clamp(n, subtract_from(n, min, steps), min, max));
  }
  return scale;
}

/// Tracing records f64 and i64 for these results, but eager gives floats like the input's, and the
/// operators that read them compute accordingly.
static MlirValue choose_per_token(aten_node *n) {
  MlirValue x = float_self(n), amax = amax_of(n, x, each_row(x));
  if (qopt_format_of(amax) == QOPT_F16)
    amax = aten_widen(n, amax);
  amax = aten_reshape(n, amax, aten_result_shape(n, 1));
  MlirValue scale = aten_binary_with(n, ATEN_DIV, aten_clamp(n, amax, 1e-5, INFINITY), 127);
  n->results[0]->value = aten_reshape(n, scale, n->shape);
  n->results[1]->value = qopt_splat_like(n->b, amax, 0);
  return QOPT_NO_VALUE;
}

static MlirValue choose_per_token_asymmetric(aten_node *n) {
  enum { MIN = -128, MAX = 127 };
  MlirValue x = float_self(n);
  extremes e = extremes_of(n, x, each_row(x));
  MlirValue scale = aten_clamp(n, range_scale(n, e, MAX - MIN), FLT_EPSILON, INFINITY);
  MlirValue low = aten_binary(n, ATEN_DIV, e.low, scale);
  MlirValue high = aten_binary(n, ATEN_DIV, e.high, scale);
  MlirValue low_error = aten_binary_with(n, ATEN_ADD, low, MIN);
  MlirValue error = aten_binary(n, ATEN_ADD, low_error, aten_binary_with(n, ATEN_ADD, high, MAX));
  MlirValue from_low = subtract_from(n, MIN, low), from_high = subtract_from(n, MAX, high);
  MlirValue zero_point = qopt_select(n->b, aten_compare(n, ATEN_GT, aten_of(error), aten_of_int(0)),
                                     from_low, from_high);
  aten_set_result(n, 1, qopt_unary(n->b, QOPT_OP_ROUNDEVEN, aten_clamp(n, zero_point, MIN, MAX)));
  return scale;
}

const aten_operator aten_qparams[] = {
    {"torchao.choose_qparams_affine", "default", choose_affine},
    {"torchao.choose_scale_float8", "default", choose_float8},
    {"quantized_decomposed.choose_qparams", "tensor", choose_per_tensor},
    {"quantized_decomposed.choose_qparams_symmetric", "tensor", choose_per_tensor, true},
    {"quantized_decomposed.choose_qparams_per_token", "default", choose_per_token},
    {"quantized_decomposed.choose_qparams_per_token_asymmetric", "default",
     choose_per_token_asymmetric},
    {"quantized_decomposed._choose_qparams_per_token_asymmetric_impl", "default",
     choose_per_token_asymmetric},
    {NULL},
};

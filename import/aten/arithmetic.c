// Elementwise arithmetic.
#include "dialect/routing.h"
#include "import/aten/operators.h"

#include <math.h>
#include <string.h>

// ---- Two operands ----

typedef struct operands {
  aten_operand x, y;
  qopt_format format;
} operands;

/// An in-place operator computes in its operands' common type, which its result may not have.
static operands read_operands(aten_node *n) {
  operands o = {aten_argument(n, NULL), aten_argument(n, "other"), n->format};
  if (n->is_in_place)
    o.format = aten_result_type(n, o.x, o.y);
  return o;
}

static MlirValue binary(aten_node *n) {
  operands o = read_operands(n);
  return aten_binary_in(n, n->variant, o.x, o.y, o.format);
}

/// x + alpha * y. Eager fuses the two, so the product is kept exact in a wider format.
static MlirValue add_scaled(aten_node *n, aten_binary_kind kind, operands o) {
  aten_operand alpha = aten_argument_or(n, "alpha", aten_of_int(1));
  if (alpha.real == 1)
    return aten_binary_in(n, kind, o.x, o.y, o.format);
  qopt_format wide = !qopt_format_is_float(o.format)    ? o.format
                     : qopt_format_bits(o.format) == 16 ? QOPT_F32
                                                        : QOPT_F64;
  aten_operand x = aten_of(aten_expand(n, o.x, o.format, n->shape));
  aten_operand y = aten_of(aten_expand(n, o.y, o.format, n->shape));
  alpha = aten_of(aten_expand(n, alpha, o.format, n->shape));
  return aten_binary_in(n, kind, x, aten_of(aten_binary_in(n, ATEN_MUL, y, alpha, wide)), wide);
}

static MlirValue add(aten_node *n) {
  return add_scaled(n, n->variant, read_operands(n));
}

static MlirValue rsub(aten_node *n) {
  operands o = read_operands(n);
  return add_scaled(n, ATEN_SUB, (operands){o.y, o.x, o.format});
}

/// Where a remainder is not zero and its sign is not the divisor's, so that rounding the quotient
/// down differs from rounding it toward zero.
static MlirValue signs_differ(aten_node *n, MlirValue rest, MlirValue divisor) {
  aten_operand zero = aten_of_int(0);
  MlirValue rest_is_negative = aten_compare(n, ATEN_LT, aten_of(rest), zero);
  MlirValue differ =
      aten_binary(n, ATEN_XOR, rest_is_negative, aten_compare(n, ATEN_LT, aten_of(divisor), zero));
  return aten_binary(n, ATEN_AND, differ, aten_compare(n, ATEN_NE, aten_of(rest), zero));
}

static MlirValue remainder_of(aten_node *n) {
  operands o = read_operands(n);
  MlirValue divisor = aten_expand(n, o.y, o.format, n->shape);
  MlirValue rest = aten_binary_in(n, ATEN_FMOD, o.x, aten_of(divisor), o.format);
  MlirValue moved = aten_binary(n, ATEN_ADD, rest, divisor);
  return qopt_select(n->b, signs_differ(n, rest, divisor), moved, rest);
}

static MlirValue floor_divide(aten_node *n) {
  operands o = read_operands(n);
  if (qopt_format_is_float(o.format))
    aten_refuse(n, "floor division is only supported on integers");
  MlirValue divisor = aten_expand(n, o.y, o.format, n->shape);
  MlirValue quotient = aten_binary_in(n, ATEN_DIV, o.x, aten_of(divisor), o.format);
  if (qopt_is_never_negative(quotient))
    return quotient;
  MlirValue rest = aten_binary_in(n, ATEN_FMOD, o.x, aten_of(divisor), o.format);
  return aten_binary(n, ATEN_SUB, quotient, signs_differ(n, rest, divisor));
}

static MlirValue divide(aten_node *n) {
  const char *mode = aten_string(n, "rounding_mode", "");
  if (strcmp(mode, "floor") == 0)
    return floor_divide(n);
  operands o = read_operands(n);
  MlirValue quotient = aten_binary_in(n, ATEN_DIV, o.x, o.y, o.format);
  if (!*mode || !qopt_format_is_float(o.format))
    return quotient;
  if (qopt_format_bits(o.format) < 32)
    aten_refuse(n, "truncating division is not supported on %s", qopt_format_name(o.format));
  return qopt_unary(n->b, QOPT_OP_TRUNC, quotient);
}

/// Shifting by the width or more, or by a negative amount, shifts every bit out.
static MlirValue shift(aten_node *n) {
  operands o = read_operands(n);
  if (qopt_format_is_float(o.format) || o.format == QOPT_BOOL)
    aten_refuse(n, "it is not defined on %s", qopt_format_name(o.format));
  qopt_format carrier = aten_carrier(o.format);
  int width = qopt_format_bits(carrier);
  MlirValue x = aten_cast(n, aten_expand(n, o.x, o.format, n->shape), carrier);
  double fixed;
  if (aten_is_uniform(o.y, &fixed) && fixed >= 0 && fixed < width)
    return qopt_binary_with(n->b, n->variant, x, fixed);

  MlirValue amount = aten_cast(n, aten_expand(n, o.y, o.format, n->shape), carrier);
  MlirValue fits =
      qopt_compare(n->b, QOPT_CMPI_UNSIGNED_LT, amount, qopt_splat_like(n->b, amount, width));
  amount = aten_where(n, fits, aten_of(amount), aten_of_int(width - 1), carrier);
  MlirValue shifted = qopt_binary(n->b, n->variant, x, amount);
  return n->variant == QOPT_OP_SHRSI
             ? shifted
             : aten_where(n, fits, aten_of(shifted), aten_of_int(0), carrier);
}

// ---- One operand ----

static MlirValue promoted_self(aten_node *n) {
  return aten_expand(n, aten_argument(n, NULL), n->format, n->shape);
}

static MlirValue function(aten_node *n) {
  if (!qopt_format_is_float(n->format))
    aten_reject(n, "its result must be a float");
  return qopt_unary(n->b, n->variant, aten_cast(n, promoted_self(n), aten_carrier(n->format)));
}

static MlirValue round_to_integer(aten_node *n) {
  return qopt_format_is_float(n->format) ? function(n) : aten_self(n);
}

/// The variant is the operation on floats.
static MlirValue change_sign(aten_node *n) {
  MlirValue x = aten_cast(n, promoted_self(n), aten_carrier(n->format));
  if (qopt_format_is_float(n->format))
    return qopt_unary(n->b, n->variant, x);
  return n->variant == QOPT_OP_ABSF
             ? qopt_unary(n->b, QOPT_OP_ABSI, x)
             : qopt_binary(n->b, QOPT_OP_SUBI, qopt_splat_like(n->b, x, 0), x);
}

static MlirValue sign(aten_node *n) {
  aten_operand x = aten_of(aten_self(n)), zero = aten_of_int(0);
  aten_operand above = aten_of(aten_compare(n, ATEN_GT, x, zero));
  aten_operand below = aten_of(aten_compare(n, ATEN_LT, x, zero));
  return aten_binary_in(n, ATEN_SUB, above, below, aten_carrier(n->format));
}

static MlirValue bitwise_not(aten_node *n) {
  return aten_binary_in(n, ATEN_XOR, aten_of(aten_self(n)), aten_of_int(-1), n->format);
}

static MlirValue reciprocal(aten_node *n) {
  return aten_reciprocal(n, promoted_self(n));
}

// ---- Powers ----

static MlirValue square(aten_node *n) {
  MlirValue x = promoted_self(n);
  return aten_binary(n, ATEN_MUL, x, x);
}

/// The exponents that eager has formulas for. Null for any other.
static MlirValue simple_power(aten_node *n, double exponent) {
  if (exponent == 0 || exponent == 1)
    return exponent == 0 ? qopt_splat(n->b, n->format, n->shape, 1) : promoted_self(n);
  if (exponent == 2)
    return square(n);
  if (exponent == 3 && n->format != QOPT_F16)
    return aten_binary(n, ATEN_MUL, square(n), promoted_self(n));
  if (!qopt_format_is_float(n->format) || n->format == QOPT_F16)
    return QOPT_NO_VALUE;
  if (exponent == -1 || exponent == -2)
    return aten_reciprocal(n, simple_power(n, -exponent));
  n->variant = exponent > 0 ? QOPT_OP_SQRT : QOPT_OP_RSQRT;
  return fabs(exponent) == 0.5 ? function(n) : QOPT_NO_VALUE;
}

static MlirValue power(aten_node *n) {
  aten_operand base = aten_argument(n, NULL), exponent = aten_argument(n, "exponent");
  MlirValue simple = qopt_present(exponent.tensor) ? QOPT_NO_VALUE : simple_power(n, exponent.real);
  if (qopt_present(simple))
    return simple;
  if (!qopt_format_is_float(n->format))
    aten_refuse(n, "integers can only be raised to a fixed power up to 3");
  qopt_format carrier = aten_carrier(n->format);
  MlirValue y = aten_cast(n, aten_expand(n, exponent, n->format, n->shape), carrier);
  double fixed;
  if (aten_is_uniform(base, &fixed) && fixed == 2) // Exact for integers, as scales need.
    return qopt_unary(n->b, QOPT_OP_EXP2, y);
  return qopt_binary(n->b, QOPT_OP_POWF, aten_cast(n, promoted_self(n), carrier), y);
}

// ---- Clamping ----

/// Whether it is a number that a double holds, as the bounds of a qopt.clamp are.
static bool is_fixed(aten_operand bound) {
  return !qopt_present(bound.tensor) && !bound.is_dynamic &&
         (bound.format != QOPT_I64 || fabs(bound.real) < 0x1p53);
}

/// The variant says that it is `hardtanh`.
static MlirValue clamp(aten_node *n) {
  double limit = n->variant ? 1 : INFINITY;
  aten_operand min = aten_argument_or(n, n->variant ? "min_val" : "min", aten_of_real(-limit));
  aten_operand max = aten_argument_or(n, n->variant ? "max_val" : "max", aten_of_real(limit));
  MlirValue x = promoted_self(n);
  if (is_fixed(min) && is_fixed(max))
    return aten_clamp(n, x, min.real, max.real);
  if (min.real != -INFINITY)
    x = aten_binary_in(n, ATEN_MAXIMUM, aten_of(x), min, n->format);
  return max.real == INFINITY ? x : aten_binary_in(n, ATEN_MINIMUM, aten_of(x), max, n->format);
}

#define BINARY "Tensor Scalar"
#define BITWISE "Tensor Scalar Scalar_Tensor Tensor_Scalar"

const aten_operator aten_arithmetic[] = {
    {"aten.add", BINARY, add, ATEN_ADD},
    {"aten.sub", BINARY, add, ATEN_SUB},
    {"aten.rsub", BINARY, rsub},
    {"aten.mul", BINARY, binary, ATEN_MUL},
    {"aten.div", "Tensor Scalar Tensor_mode Scalar_mode", divide},
    {"aten.true_divide", BINARY, divide},
    {"aten.floor_divide", "default Tensor Scalar", floor_divide},
    {"aten.fmod", BINARY, binary, ATEN_FMOD},
    {"aten.remainder", "Tensor Scalar Scalar_Tensor", remainder_of},
    {"aten.maximum", "default", binary, ATEN_MAXIMUM},
    {"aten.minimum", "default", binary, ATEN_MINIMUM},
    {"aten.max", "other", binary, ATEN_MAXIMUM},
    {"aten.min", "other", binary, ATEN_MINIMUM},
    {"aten.copysign", BINARY, binary, ATEN_COPYSIGN},
    {"aten.bitwise_and", BITWISE, binary, ATEN_AND},
    {"aten.bitwise_or", BITWISE, binary, ATEN_OR},
    {"aten.bitwise_xor", BITWISE, binary, ATEN_XOR},
    {"aten.bitwise_left_shift", BITWISE, shift, QOPT_OP_SHLI},
    {"aten.bitwise_right_shift", BITWISE, shift, QOPT_OP_SHRSI},
    {"aten.__and__", BINARY, binary, ATEN_AND},
    {"aten.__or__", BINARY, binary, ATEN_OR},
    {"aten.__xor__", BINARY, binary, ATEN_XOR},
    {"aten.__lshift__", BINARY, shift, QOPT_OP_SHLI},
    {"aten.__rshift__", BINARY, shift, QOPT_OP_SHRSI},
    {"aten.bitwise_not", "default", bitwise_not},
    {"aten.abs", "default", change_sign, QOPT_OP_ABSF},
    {"aten.neg", "default", change_sign, QOPT_OP_NEGF},
    {"aten.sign", "default", sign},
    {"aten.sgn", "default", sign},
    {"aten.floor", "default", round_to_integer, QOPT_OP_FLOOR},
    {"aten.ceil", "default", round_to_integer, QOPT_OP_CEIL},
    {"aten.trunc", "default", round_to_integer, QOPT_OP_TRUNC},
    {"aten.round", "default", round_to_integer, QOPT_OP_ROUNDEVEN},
    {"aten.reciprocal", "default", reciprocal},
    {"aten.sqrt", "default", function, QOPT_OP_SQRT},
    {"aten.rsqrt", "default", function, QOPT_OP_RSQRT},
    {"aten.exp", "default", function, QOPT_OP_EXP},
    {"aten.exp2", "default", function, QOPT_OP_EXP2},
    {"aten.expm1", "default", function, QOPT_OP_EXPM1},
    {"aten.log", "default", function, QOPT_OP_LOG},
    {"aten.log2", "default", function, QOPT_OP_LOG2},
    {"aten.log1p", "default", function, QOPT_OP_LOG1P},
    {"aten.tanh", "default", function, QOPT_OP_TANH},
    {"aten.erf", "default", function, QOPT_OP_ERF},
    {"aten.sin", "default", function, QOPT_OP_SIN},
    {"aten.cos", "default", function, QOPT_OP_COS},
    {"aten.square", "default", square},
    {"aten.pow", "Tensor_Scalar Tensor_Tensor Scalar Tensor", power},
    {"aten.clamp", "default Tensor", clamp},
    {"aten.clip", "default Tensor", clamp},
    {"aten.clamp_min", "default Tensor", clamp},
    {"aten.clamp_max", "default Tensor", clamp},
    {"aten.hardtanh", "default", clamp, true},
    {NULL},
};

// Elementwise operators.
#include "dialect/constant.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"

#include <math.h>
#include <string.h>

MlirValue onnx_carried(onnx_node *n, int index) {
  MlirValue x = onnx_input(n, index);
  qopt_format format = qopt_format_of(x);
  if (format != qopt_format_of(onnx_input(n, 0)))
    onnx_reject(n, "its operands are %s and %s", qopt_format_name(qopt_format_of(onnx_input(n, 0))),
                qopt_format_name(format));
  if (format != QOPT_BOOL && qopt_format_is_arithmetic(format))
    return x;
  return qopt_cast(n->b, x, qopt_format_is_float(format) ? QOPT_F32 : QOPT_I32);
}

static bool is_float(MlirValue x) {
  return qopt_format_is_float(qopt_format_of(x));
}

MlirValue onnx_is_below(onnx_node *n, MlirValue x, double bound) {
  return qopt_compare(n->b, is_float(x) ? QOPT_CMPF_LT : QOPT_CMPI_LT, x,
                      qopt_splat_like(n->b, x, bound));
}

// ---- Several operands ----

/// The variant is the op on floats. Sum, Max and Min take any number of operands.
static MlirValue combine(onnx_node *n) {
  static const qopt_op_kind on_integers[QOPT_OP_COUNT] = {
      [QOPT_OP_ADDF] = QOPT_OP_ADDI,      [QOPT_OP_SUBF] = QOPT_OP_SUBI,
      [QOPT_OP_MULF] = QOPT_OP_MULI,      [QOPT_OP_DIVF] = QOPT_OP_DIVSI,
      [QOPT_OP_MAXIMUMF] = QOPT_OP_MAXSI, [QOPT_OP_MINIMUMF] = QOPT_OP_MINSI};
  MlirValue x = onnx_carried(n, 0);
  for (int i = 1; (size_t)i < n->proto->n_input; i++)
    x = onnx_binary(n, is_float(x) ? (qopt_op_kind)n->variant : on_integers[n->variant], x,
                    onnx_carried(n, i));
  return onnx_narrow(n, x);
}

static MlirValue mean(onnx_node *n) {
  MlirValue sum = onnx_wide_input(n, 0);
  for (int i = 1; (size_t)i < n->proto->n_input; i++)
    sum = onnx_binary(n, QOPT_OP_ADDF, sum, onnx_wide_input(n, i));
  return onnx_narrow(n, qopt_binary_with(n->b, QOPT_OP_DIVF, sum, (double)n->proto->n_input));
}

/// With `fmod` the result has the dividend's sign, and otherwise the divisor's.
static MlirValue modulo(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue both[] = {onnx_carried(n, 0), onnx_carried(n, 1)};
  onnx_broadcast_together(n, both, 2);
  bool has_floats = is_float(both[0]);
  MlirValue rest = qopt_binary(b, has_floats ? QOPT_OP_REMF : QOPT_OP_REMSI, both[0], both[1]);
  if (onnx_int(n, "fmod", 0))
    return onnx_narrow(n, rest);
  MlirValue is_inexact =
      qopt_compare(b, has_floats ? QOPT_CMPF_NE : QOPT_CMPI_NE, rest, qopt_splat_like(b, rest, 0));
  MlirValue signs_differ =
      qopt_binary(b, QOPT_OP_XORI, onnx_is_below(n, rest, 0), onnx_is_below(n, both[1], 0));
  MlirValue moved = qopt_binary(b, has_floats ? QOPT_OP_ADDF : QOPT_OP_ADDI, rest, both[1]);
  rest = qopt_select(b, qopt_binary(b, QOPT_OP_ANDI, is_inexact, signs_differ), moved, rest);
  return onnx_narrow(n, has_floats ? qopt_binary(b, QOPT_OP_COPYSIGN, rest, both[1]) : rest);
}

static MlirValue bitwise(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  if (is_float(x))
    onnx_reject(n, "it is not defined on floats");
  if (qopt_format_of(x) == QOPT_BOOL)
    return onnx_binary(n, n->variant, x, onnx_input(n, 1));
  x = onnx_carried(n, 0);
  return onnx_narrow(n, onnx_binary(n, n->variant, x, onnx_carried(n, 1)));
}

static MlirValue bitwise_not(onnx_node *n) {
  if (is_float(onnx_input(n, 0)))
    onnx_reject(n, "it is not defined on floats");
  return onnx_narrow(n, qopt_binary_with(n->b, QOPT_OP_XORI, onnx_carried(n, 0), -1));
}

static MlirValue logical_not(onnx_node *n) {
  return qopt_binary_with(n->b, QOPT_OP_XORI, qopt_cast(n->b, onnx_input(n, 0), QOPT_BOOL), 1);
}

/// The variant is the predicate on floats.
static MlirValue compare(onnx_node *n) {
  static const qopt_predicate on_integers[] = {[QOPT_CMPF_EQ] = QOPT_CMPI_EQ,
                                               [QOPT_CMPF_GT] = QOPT_CMPI_GT,
                                               [QOPT_CMPF_GE] = QOPT_CMPI_GE,
                                               [QOPT_CMPF_LT] = QOPT_CMPI_LT,
                                               [QOPT_CMPF_LE] = QOPT_CMPI_LE};
  MlirValue x = onnx_carried(n, 0), both[] = {x, onnx_carried(n, 1)};
  onnx_broadcast_together(n, both, 2);
  return qopt_compare(n->b, is_float(x) ? (qopt_predicate)n->variant : on_integers[n->variant],
                      both[0], both[1]);
}

static MlirValue where(onnx_node *n) {
  MlirValue values[3];
  for (int i = 0; i < 3; i++)
    values[i] = onnx_input(n, i);
  if (qopt_format_of(values[0]) != QOPT_BOOL ||
      qopt_format_of(values[1]) != qopt_format_of(values[2]))
    onnx_reject(n, "it needs a condition of bools, and two choices of one type");
  onnx_broadcast_together(n, values, 3);
  return qopt_select(n->b, values[0], values[1], values[2]);
}

/// By repeated squaring. Only 0, 1 and -1 have a 64th power that fits, so of a larger exponent only
/// the parity counts. A negative power is the quotient, cut to an integer.
static MlirValue integer_power(onnx_node *n, MlirValue x, MlirValue exponent) {
  enum { BITS = 6, LARGE_AND_EVEN = 62 };
  qopt_builder *b = n->b;
  MlirValue one = qopt_splat_like(b, x, 1), result = one, square = x;
  MlirValue parity = qopt_binary_with(b, QOPT_OP_ANDI, exponent, 1);
  MlirValue bits = qopt_select(b, onnx_is_below(n, exponent, 1 << BITS), exponent,
                               qopt_binary_with(b, QOPT_OP_ORI, parity, LARGE_AND_EVEN));
  for (int bit = 0; bit < BITS; bit++) {
    MlirValue is_set = qopt_cast(b, qopt_binary_with(b, QOPT_OP_ANDI, bits, 1 << bit), QOPT_BOOL);
    result = qopt_select(b, is_set, qopt_binary(b, QOPT_OP_MULI, result, square), result);
    square = qopt_binary(b, QOPT_OP_MULI, square, square);
  }
  MlirValue is_unit = qopt_compare(b, QOPT_CMPI_EQ, qopt_unary(b, QOPT_OP_ABSI, x), one);
  MlirValue quotient = qopt_select(b, is_unit, result, qopt_splat_like(b, x, 0));
  return qopt_select(b, onnx_is_below(n, exponent, 0), quotient, result);
}

static MlirValue power_of_integers(onnx_node *n) {
  MlirValue exponent = onnx_input(n, 1), both[] = {onnx_carried(n, 0), exponent};
  onnx_broadcast_together(n, both, 2);
  if (qopt_is_splat_of(exponent, 2))
    return qopt_binary(n->b, QOPT_OP_MULI, both[0], both[0]);
  if (!is_float(exponent))
    return integer_power(n, both[0], qopt_cast(n->b, both[1], QOPT_I64));
  return qopt_binary(n->b, QOPT_OP_POWF, qopt_cast(n->b, both[0], QOPT_F64),
                     qopt_cast(n->b, both[1], QOPT_F64));
}

static MlirValue power(onnx_node *n) {
  if (!is_float(onnx_input(n, 0)))
    return onnx_narrow(n, power_of_integers(n));
  MlirValue x = onnx_wide_input(n, 0), y = onnx_input(n, 1);
  MlirValue both[] = {x, y};
  onnx_broadcast_together(n, both, 2);
  x = both[0];
  if (!qopt_is_splat_of(y, 2) && !qopt_is_splat_of(y, 3))
    return onnx_narrow(n, onnx_binary(n, QOPT_OP_POWF, x, qopt_cast(n->b, y, qopt_format_of(x))));
  MlirValue square = qopt_binary(n->b, QOPT_OP_MULF, x, x);
  return onnx_narrow(n,
                     qopt_is_splat_of(y, 2) ? square : qopt_binary(n->b, QOPT_OP_MULF, square, x));
}

static MlirValue clip(onnx_node *n) {
  MlirValue x = onnx_carried(n, 0);
  double bounds[] = {onnx_real(n, "min", -INFINITY), onnx_real(n, "max", INFINITY)};
  static const qopt_op_kind limits[][2] = {{QOPT_OP_MAXSI, QOPT_OP_MAXIMUMF},
                                           {QOPT_OP_MINSI, QOPT_OP_MINIMUMF}};
  bool are_known = true;
  for (int i = 0; i < 2; i++)
    are_known &= !onnx_has_input(n, i + 1) || qopt_match_splat(onnx_input(n, i + 1), &bounds[i]);
  for (int i = 0; i < 2; i++) // A double cannot hold every i64.
    are_known &= is_float(x) || !onnx_has_input(n, i + 1) || fabs(bounds[i]) < 0x1p53;
  if (are_known && bounds[0] <= bounds[1])
    return onnx_narrow(n, qopt_clamp(n->b, x, bounds[0], bounds[1]));
  for (int i = 0; i < 2; i++) {
    if (onnx_has_input(n, i + 1))
      x = onnx_binary(n, limits[i][is_float(x)], x, onnx_carried(n, i + 1));
    else if (!isinf(bounds[i]))
      x = qopt_binary_with(n->b, limits[i][is_float(x)], x, bounds[i]);
  }
  return onnx_narrow(n, x);
}

// ---- One operand ----

/// The variant is the op.
static MlirValue function(onnx_node *n) {
  return onnx_narrow(n, qopt_unary(n->b, n->variant, onnx_wide_input(n, 0)));
}

static MlirValue absolute(onnx_node *n) {
  MlirValue x = onnx_carried(n, 0);
  return onnx_narrow(n, qopt_unary(n->b, is_float(x) ? QOPT_OP_ABSF : QOPT_OP_ABSI, x));
}

static MlirValue negate(onnx_node *n) {
  MlirValue x = onnx_carried(n, 0);
  return onnx_narrow(n, is_float(x) ? qopt_unary(n->b, QOPT_OP_NEGF, x)
                                    : qopt_binary_with(n->b, QOPT_OP_MULI, x, -1));
}

MlirValue onnx_inverse(onnx_node *n, MlirValue x) {
  return qopt_binary(n->b, QOPT_OP_DIVF, qopt_splat_like(n->b, x, 1), x);
}

static MlirValue reciprocal(onnx_node *n) {
  return onnx_narrow(n, onnx_inverse(n, onnx_wide_input(n, 0)));
}

static MlirValue sign(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_carried(n, 0);
  if (!is_float(x))
    return onnx_narrow(n, qopt_clamp(b, x, -1, 1));
  MlirValue zero = qopt_splat_like(b, x, 0);
  MlirValue y = qopt_select(b, qopt_compare(b, QOPT_CMPF_EQ, x, zero), zero, x); // NaN stays.
  y = qopt_select(b, qopt_compare(b, QOPT_CMPF_GT, x, zero), qopt_splat_like(b, x, 1), y);
  return onnx_narrow(n, qopt_select(b, onnx_is_below(n, x, 0), qopt_splat_like(b, x, -1), y));
}

static MlirValue is_infinite(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_input(n, 0), found = qopt_splat(b, QOPT_BOOL, qopt_shape_of(x), 0);
  x = qopt_format_of(x) == QOPT_F64 ? x : qopt_cast(b, x, QOPT_F32);
  for (int side = 0; side < 2; side++) {
    MlirValue end = qopt_splat_like(b, x, side ? INFINITY : -INFINITY);
    if (onnx_int(n, side ? "detect_positive" : "detect_negative", 1))
      found = qopt_binary(b, QOPT_OP_ORI, found, qopt_compare(b, QOPT_CMPF_EQ, x, end));
  }
  return found;
}

static MlirValue is_nan(onnx_node *n) {
  MlirValue x = qopt_cast(n->b, onnx_input(n, 0), QOPT_F32);
  return qopt_compare(n->b, QOPT_CMPF_UNORDERED, x, x);
}

// ---- Casts ----

/// qopt.cast rounds to the nearest power of two. The other modes move `x` to one first.
static MlirValue round_to_power(onnx_node *n, MlirValue x) {
  enum { MANTISSA_MASK = 0x7FFFFF, INFINITY_BITS = 0x7F800000 };
  qopt_builder *b = n->b;
  qopt_label mode = onnx_string(n, "round_mode", "up");
  if (strcmp(mode.text, "nearest") == 0)
    return x;
  MlirValue magnitude = qopt_unary(b, QOPT_OP_ABSF, qopt_cast(b, x, QOPT_F32));
  MlirValue bits = qopt_bitcast(b, magnitude, QOPT_I32);
  MlirValue power = qopt_clamp(b, bits, -INFINITY, INFINITY_BITS);
  if (strcmp(mode.text, "up") == 0)
    power = qopt_binary_with(b, QOPT_OP_ADDI, power, MANTISSA_MASK);
  power = qopt_bitcast(b, qopt_binary_with(b, QOPT_OP_ANDI, power, ~MANTISSA_MASK), QOPT_F32);
  MlirValue moves =
      qopt_compare(b, QOPT_CMPF_GT, magnitude, qopt_splat_like(b, magnitude, 0x1p-127));
  return qopt_select(b, moves, power, magnitude);
}

/// The variant says whether the second input gives the type.
static MlirValue cast(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_input(n, 0);
  bool is_like_two_bits =
      n->variant && onnx_has_input(n, 1) && onnx_named_value(n, n->proto->input[1])->has_two_bits;
  if (is_like_two_bits || onnx_has_two_bits(onnx_int(n, "to", 0)))
    onnx_refuse(n, "qopt does not cast to 2 bits");
  qopt_format to =
      n->variant ? qopt_format_of(onnx_input(n, 1)) : onnx_format(n, onnx_int(n, "to", 0));
  bool is_float8 = qopt_format_is_float(to) && qopt_format_bits(to) == 8;
  bool saturates = is_float8 && onnx_int(n, "saturate", 1);
  if (to == qopt_format_of(x))
    return x;
  if (to == QOPT_I4 || to == QOPT_U4)
    x = is_float(x) ? qopt_unary(b, QOPT_OP_ROUNDEVEN, qopt_cast(b, x, QOPT_F32)) : x;
  if (to == QOPT_E8M0)
    x = round_to_power(n, qopt_cast(b, x, QOPT_F32));
  if (to == QOPT_E8M0 && !saturates)
    x = qopt_select(b, onnx_is_below(n, x, 0x1p-127), qopt_splat_like(b, x, NAN), x);
  // Until opset 24, a format without -0 had no saturated form of infinity.
  if ((to == QOPT_E4M3FNUZ || to == QOPT_E5M2FNUZ) && saturates && n->model->opset < 24) {
    x = qopt_cast(b, x, qopt_format_of(x) == QOPT_F64 ? QOPT_F64 : QOPT_F32);
    x = qopt_select(b, onnx_is_below(n, qopt_unary(b, QOPT_OP_ABSF, x), INFINITY), x,
                    qopt_splat_like(b, x, NAN));
  }
  return qopt_cast_with(b, x, to, saturates, false);
}

const onnx_operator onnx_arithmetic[] = {
    {"Abs", absolute},
    {"Add", combine, QOPT_OP_ADDF},
    {"And", bitwise, QOPT_OP_ANDI},
    {"BitwiseAnd", bitwise, QOPT_OP_ANDI},
    {"BitwiseNot", bitwise_not},
    {"BitwiseOr", bitwise, QOPT_OP_ORI},
    {"BitwiseXor", bitwise, QOPT_OP_XORI},
    {"Cast", cast},
    {"CastLike", cast, true},
    {"Ceil", function, QOPT_OP_CEIL},
    {"Clip", clip},
    {"Cos", function, QOPT_OP_COS},
    {"Div", combine, QOPT_OP_DIVF},
    {"Equal", compare, QOPT_CMPF_EQ},
    {"Erf", function, QOPT_OP_ERF},
    {"Exp", function, QOPT_OP_EXP},
    {"Expm1", function, QOPT_OP_EXPM1},
    {"Floor", function, QOPT_OP_FLOOR},
    {"Greater", compare, QOPT_CMPF_GT},
    {"GreaterOrEqual", compare, QOPT_CMPF_GE},
    {"IsInf", is_infinite},
    {"IsNaN", is_nan},
    {"Less", compare, QOPT_CMPF_LT},
    {"LessOrEqual", compare, QOPT_CMPF_LE},
    {"Log", function, QOPT_OP_LOG},
    {"Log1p", function, QOPT_OP_LOG1P},
    {"Max", combine, QOPT_OP_MAXIMUMF},
    {"Mean", mean},
    {"Min", combine, QOPT_OP_MINIMUMF},
    {"Mod", modulo},
    {"Mul", combine, QOPT_OP_MULF},
    {"Neg", negate},
    {"Not", logical_not},
    {"Or", bitwise, QOPT_OP_ORI},
    {"Pow", power},
    {"Reciprocal", reciprocal},
    {"Round", function, QOPT_OP_ROUNDEVEN},
    {"Sign", sign},
    {"Sin", function, QOPT_OP_SIN},
    {"Sqrt", function, QOPT_OP_SQRT},
    {"Sub", combine, QOPT_OP_SUBF},
    {"Sum", combine, QOPT_OP_ADDF},
    {"Tanh", function, QOPT_OP_TANH},
    {"Where", where},
    {"Xor", bitwise, QOPT_OP_XORI},
    {NULL},
};

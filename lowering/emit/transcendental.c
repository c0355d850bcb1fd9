// The polynomials are minimax fits on the ranges given, highest degree first.
#include "lowering/emit/transcendental.h"

#include "lowering/target/hooks.h"
#include "runtime/status.h"

#include <math.h>

static MlirValue multiply_add(qopt_emitter *e, MlirValue x, MlirValue y, MlirValue z) {
  if (!e->target->has_fma)
    return emit_add(e, emit_mul(e, x, y), z);
  return qopt_build(&e->b, "math.fma", QOPT_OPERANDS(x, y, z), QOPT_RESULT(type_of(x)));
}

static MlirValue polynomial(qopt_emitter *e, MlirValue x, const double *coefficients, int count) {
  MlirValue sum = real_like(e, x, coefficients[0]);
  for (int i = 1; i < count; i++)
    sum = multiply_add(e, sum, x, real_like(e, x, coefficients[i]));
  return sum;
}

static MlirValue clamp(qopt_emitter *e, MlirValue x, double min, double max) {
  return emit_min(e, emit_max(e, x, real_like(e, x, min)), real_like(e, x, max));
}

static MlirValue is_below(qopt_emitter *e, MlirValue x, double bound) {
  return emit_compare(e, QOPT_CMPF_LT, x, real_like(e, x, bound));
}

/// Adding this rounds a small number to an integer, which the low bits of the sum then hold.
static const double rounder = 0x1.8p23;

/// e^r * 2^n, for |r| <= ln(2) / 2 and `shifted` = n + rounder.
static MlirValue scaled_exp(qopt_emitter *e, MlirValue r, MlirValue shifted) {
  static const double series[] = {0.00138145577, 0.00836873577, 0.0416683899, 0.166665205,
                                  0.499999934};
  MlirValue small =
      multiply_add(e, polynomial(e, r, series, QOPT_COUNT(series)), emit_mul(e, r, r), r);
  MlirValue result = emit_add(e, small, real_like(e, r, 1));
  MlirValue scaled = QOPT_ASK_TARGET(e, scale, result, shifted, rounder);
  if (qopt_present(scaled))
    return scaled;

  // In two halves, so that each is a normal number and the result may be subnormal or Inf.
  MlirValue biased = emit_with(e, "arith.subi", emit_reinterpret(e, shifted), 0x4B400000 - 2 * 127);
  MlirValue half = emit_with(e, "arith.shrui", biased, 1);
  result = emit_mul(e, result, emit_reinterpret(e, emit_with(e, "arith.shli", half, 23)));
  MlirValue rest = emit_sub(e, biased, half);
  return emit_mul(e, result, emit_reinterpret(e, emit_with(e, "arith.shli", rest, 23)));
}

static MlirValue emit_exp(qopt_emitter *e, MlirValue x) {
  const double ln2_high = 0x1.63p-1; // Few enough bits that n * ln2_high is exact.
  x = clamp(e, x, -104, 89);
  MlirValue shifted = multiply_add(e, x, real_like(e, x, M_LOG2E), real_like(e, x, rounder));
  MlirValue n = emit_sub(e, shifted, real_like(e, x, rounder));
  MlirValue r = multiply_add(e, n, real_like(e, x, -ln2_high), x);
  return scaled_exp(e, multiply_add(e, n, real_like(e, x, ln2_high - M_LN2), r), shifted);
}

static MlirValue emit_exp2(qopt_emitter *e, MlirValue x) {
  x = clamp(e, x, -151, 129);
  MlirValue shifted = emit_add(e, x, real_like(e, x, rounder));
  MlirValue fraction = emit_sub(e, x, emit_sub(e, shifted, real_like(e, x, rounder)));
  return scaled_exp(e, emit_mul(e, fraction, real_like(e, x, M_LN2)), shifted);
}

/// Computes the logarithm in f64, because scale formulas take the floor of its correct rounding.
static MlirValue emit_log(qopt_emitter *e, MlirValue x, bool is_base_2) {
  // x = m * 2^k with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh((m - 1) / (m + 1)).
  static const double series[] = {2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9,
                                  2. / 7,  2. / 5,  2. / 3,  2};
  MlirValue bits = emit_reinterpret(e, emit_as(e, "arith.extf", x, e->f64));
  MlirValue from_root = emit_with(e, "arith.subi", bits, INT64_C(0x3FE6A09E667F3BCD));
  MlirValue m = emit_reinterpret(
      e, emit_sub(e, bits, emit_with(e, "arith.andi", from_root, -(INT64_C(1) << 52))));
  MlirValue high = emit_resize(e, emit_with(e, "arith.shrui", from_root, 32), e->i32, false);
  MlirValue k = emit_as(e, "arith.sitofp", emit_with(e, "arith.shrsi", high, 20), e->f64);
  MlirValue one = real_like(e, m, 1);
  MlirValue s = emit_div(e, emit_sub(e, m, one), emit_add(e, m, one));
  MlirValue log_m = emit_mul(e, s, polynomial(e, emit_mul(e, s, s), series, QOPT_COUNT(series)));
  MlirValue result = is_base_2 ? multiply_add(e, log_m, real_like(e, m, M_LOG2E), k)
                               : multiply_add(e, k, real_like(e, m, M_LN2), log_m);

  MlirValue zero = real_like(e, x, 0);
  result = emit_select(e, is_below(e, x, INFINITY), emit_as(e, "arith.truncf", result, e->f32), x);
  result =
      emit_select(e, emit_compare(e, QOPT_CMPF_EQ, x, zero), real_like(e, x, -INFINITY), result);
  return emit_select(e, is_below(e, x, 0), real_like(e, x, NAN), result);
}

static MlirValue emit_tanh(qopt_emitter *e, MlirValue x) {
  // (tanh(a) / a - 1) / a^2 in a^2, for a < 0.625.
  static const double near_zero[] = {-0.00571703656, 0.020650579, -0.0537434953, 0.133314912,
                                     -0.333332839};
  MlirValue a = emit_unary(e, "math.absf", x), square = emit_mul(e, a, a), one = real_like(e, x, 1);
  MlirValue small = multiply_add(
      e, emit_mul(e, polynomial(e, square, near_zero, QOPT_COUNT(near_zero)), square), a, a);
  MlirValue grown = emit_exp(e, clamp(e, emit_add(e, a, a), 0, 40));
  MlirValue large = emit_sub(e, one, emit_div(e, real_like(e, x, 2), emit_add(e, grown, one)));
  return emit_binary(e, "math.copysign", emit_select(e, is_below(e, a, 0.625), small, large), x);
}

static MlirValue emit_erf(qopt_emitter *e, MlirValue x) {
  // erf(a) / a - 1 in a^2, for a < 1.
  static const double near_zero[] = {7.88911951e-05, -0.000802084127, 0.00518953534, -0.0268544446,
                                     0.112836002,    -0.376126271,    0.128379166};
  // ln(1 - erf(a)) in a - 1, for 1 <= a <= 4.
  static const double tail[] = {-2.1686849e-05, 0.000289528423, -0.00201196745, 0.0100464533,
                                -0.0415634813,  -0.843107082,   -2.63896751,    -1.84960551};
  MlirValue a = emit_min(e, emit_unary(e, "math.absf", x), real_like(e, x, 4));
  MlirValue one = real_like(e, x, 1);
  MlirValue small =
      multiply_add(e, polynomial(e, emit_mul(e, a, a), near_zero, QOPT_COUNT(near_zero)), a, a);
  MlirValue large =
      emit_sub(e, one, emit_exp(e, polynomial(e, emit_sub(e, a, one), tail, QOPT_COUNT(tail))));
  return emit_binary(e, "math.copysign", emit_select(e, is_below(e, a, 1), small, large), x);
}

MlirValue emit_transcendental(qopt_emitter *e, qopt_op_kind kind, MlirValue x) {
  switch (kind) {
  case QOPT_OP_EXP:
    return emit_exp(e, x);
  case QOPT_OP_EXP2:
    return emit_exp2(e, x);
  case QOPT_OP_LOG:
  case QOPT_OP_LOG2:
    return emit_log(e, x, kind == QOPT_OP_LOG2);
  case QOPT_OP_TANH:
    return emit_tanh(e, x);
  case QOPT_OP_ERF:
    return emit_erf(e, x);
  default:
    return QOPT_NO_VALUE;
  }
}

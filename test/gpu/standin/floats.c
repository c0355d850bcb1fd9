// Operations on floats. They compute in double, which is wide enough that a second rounding
// changes no sum, product, quotient or root of a narrower type.
#include "operations.h"

#include <math.h>

static double value(const Instruction *in, uint64_t bits) {
  return float_value(bits, in->type.kind);
}

static double clamped(const Instruction *in, double x) {
  if (in->flags & SATURATE)
    return x > 1 ? 1 : x > 0 ? x : 0;
  return in->flags & RELU && x <= 0 ? 0 : x;
}

static uint64_t result(const Instruction *in, double x) {
  if (in->type.kind == F32)
    return f32_result((float)x);
  return float_bits(clamped(in, x), in->type.kind, TO_NEAREST, false);
}

OPERATION(float_add) {
  return result(in, value(in, a) + value(in, b));
}
OPERATION(float_subtract) {
  return result(in, value(in, a) - value(in, b));
}
OPERATION(float_multiply) {
  return result(in, value(in, a) * value(in, b));
}
OPERATION(float_divide) {
  return result(in, value(in, a) / value(in, b));
}
OPERATION(float_reciprocal) {
  return result(in, 1 / value(in, a));
}
OPERATION(float_root) {
  return result(in, sqrt(value(in, a)));
}

// PTX does not promise that these keep a NaN's sign or payload, so they lose them.
OPERATION(float_negate) {
  return result(in, -value(in, a));
}
OPERATION(float_absolute) {
  return result(in, fabs(value(in, a)));
}

OPERATION(float_copy_sign) {
  uint64_t sign = UINT64_C(1) << (in->type.bits - 1);
  return (a & sign) | (b & ~sign);
}

OPERATION(float_fma) {
  if (in->type.kind == F32)
    return f32_result(fmaf(as_f32(a), as_f32(b), as_f32(c)));
  if (in->type.kind == F64)
    return f64_result(fma(as_f64(a), as_f64(b), as_f64(c)));
  // The product is exact. An inexact sum is made odd, so that it is never taken for a tie.
  double product = value(in, a) * value(in, b), addend = value(in, c), sum = product + addend;
  double part = sum - product, error = (product - (sum - part)) + (addend - part);
  if (isfinite(sum) && error != 0 && !(f64_result(sum) & 1))
    sum = nextafter(sum, error > 0 ? INFINITY : -INFINITY);
  return result(in, sum);
}

static double least(const Instruction *in, double x, double y) {
  if (isnan(x) || isnan(y))
    return in->flags & KEEP_NAN ? NAN : isnan(x) ? y : x;
  return x < y || (x == y && signbit(x)) ? x : y;
}

OPERATION(float_minimum) {
  double x = least(in, value(in, a), value(in, b));
  return result(in, in->count == 3 ? least(in, x, value(in, c)) : x);
}

OPERATION(float_maximum) {
  double x = least(in, -value(in, a), -value(in, b));
  return result(in, -(in->count == 3 ? least(in, x, -value(in, c)) : x));
}

OPERATION(float_compare) {
  double x = value(in, a), y = value(in, b);
  return (in->mode & (x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED)) != 0;
}

static double integral(double x, Rounding rounding) {
  return rounding == TO_NEAREST ? nearbyint(x)
         : rounding == TO_ZERO  ? trunc(x)
         : rounding == DOWNWARD ? floor(x)
                                : ceil(x);
}

OPERATION(float_from_integer) {
  uint64_t integer = extended(a, in->source_type);
  bool negative = in->source_type.kind == SIGNED && (int64_t)integer < 0;
  return integer_to_float(negative, negative ? -integer : integer, in->type.kind, in->mode);
}

OPERATION(float_to_integer) {
  double x = integral(float_value(a, in->source_type.kind), in->mode);
  unsigned bits = in->type.bits;
  if (isnan(x)) // The result is zero only if neither type has 64 bits.
    return bits == 64 || in->source_type.kind == F64 ? extended(UINT64_C(1) << (bits - 1), in->type)
                                                     : 0;
  bool is_signed = in->type.kind == SIGNED;
  uint64_t most = low_bits(UINT64_MAX, bits - is_signed);
  if (x >= (double)most)
    return most;
  if (x >= 0)
    return (uint64_t)x;
  return !is_signed ? 0 : x <= (double)(int64_t)~most ? ~most : (uint64_t)(int64_t)x;
}

static uint64_t converted(const Instruction *in, uint64_t bits) {
  double x = clamped(in, float_value(bits, in->source_type.kind));
  if (in->flags & TO_INTEGRAL)
    x = integral(x, in->mode);
  return float_bits(x, in->type.kind, in->mode, in->flags & FINITE);
}

OPERATION(float_convert) {
  if (in->source_type.kind == BF16 && in->type.kind == F32 && !in->flags)
    return a << 16;
  return converted(in, a);
}

OPERATION(float_pair_from_f32) {
  return converted(in, a) << in->type.bits | converted(in, b);
}

OPERATION(float_pair_convert) {
  return converted(in, a >> in->source_type.bits) << in->type.bits | converted(in, a);
}

#include "numbers.h"

#include <math.h>

typedef struct {
  int exponent_bits, fraction_bits;
  uint64_t largest; ///< The code of the largest finite number.
  bool has_infinity;
} Format;

static const Format formats[] = {
    [F64] = {11, 52, 0x7FEFFFFFFFFFFFFF, true},
    [F32] = {8, 23, 0x7F7FFFFF, true},
    [F16] = {5, 10, 0x7BFF, true},
    [BF16] = {8, 7, 0x7F7F, true},
    [E4M3] = {4, 3, 0x7E, false},
    [E5M2] = {5, 2, 0x7B, true},
    [E2M1] = {2, 1, 0x7, false},
};

static int bias(const Format *format) {
  return (1 << (format->exponent_bits - 1)) - 1;
}

static uint64_t sign_bit(const Format *format) {
  return UINT64_C(1) << (format->exponent_bits + format->fraction_bits);
}

double narrow_float_value(uint64_t bits, Kind kind) {
  const Format *format = &formats[kind];
  uint64_t code = bits & (sign_bit(format) - 1);
  double sign = bits & sign_bit(format) ? -1 : 1;
  if (code > format->largest)
    return format->has_infinity && code == format->largest + 1 ? sign * INFINITY : NAN;
  int exponent = (int)(code >> format->fraction_bits);
  uint64_t significand = low_bits(code, format->fraction_bits);
  if (exponent)
    significand |= UINT64_C(1) << format->fraction_bits;
  int power = (exponent ? exponent : 1) - bias(format) - format->fraction_bits;
  return sign * (double)significand * as_f64((uint64_t)(power + 1023) << 52);
}

/// Rounds `significand` times two to the `power`.
static uint64_t rounded(bool negative, uint64_t significand, int power, const Format *format,
                        Rounding rounding, bool finite) {
  uint64_t sign = negative ? sign_bit(format) : 0;
  if (!significand)
    return sign;
  int exponent = power + 63 - __builtin_clzll(significand) + bias(format);
  if (exponent < 1)
    exponent = 1;
  int dropped = exponent - bias(format) - format->fraction_bits - power;
  uint64_t kept = 0, rest = 0; // The rest is a fraction of the last place, in units of 2^-64.
  if (dropped <= 0) {
    kept = significand << -dropped;
  } else if (dropped < 64) {
    kept = significand >> dropped;
    rest = significand << (64 - dropped);
  } else {
    rest = dropped == 64 ? significand : 1;
  }
  const uint64_t half = UINT64_C(1) << 63;
  bool outward = rounding == (negative ? DOWNWARD : UPWARD);
  if (rounding == TO_NEAREST ? rest > half || (rest == half && kept & 1) : outward && rest)
    kept++;
  uint64_t code = ((uint64_t)(exponent - 1) << format->fraction_bits) + kept;
  if (code > format->largest)
    code = format->largest + (!finite && (rounding == TO_NEAREST || outward));
  return sign | code;
}

uint64_t float_bits(double value, Kind kind, Rounding rounding, bool finite) {
  const Format *format = &formats[kind];
  uint64_t bits = f64_result(value);
  if (kind == F64)
    return bits;
  if (isnan(value)) // In E2M1, which has no NaN, this code is the largest number.
    return sign_bit(format) - 1;
  if (isinf(value))
    return (value < 0 ? sign_bit(format) : 0) | (format->largest + !finite);
  int exponent = (int)(bits >> 52 & 0x7FF);
  uint64_t significand = low_bits(bits, 52) | (uint64_t)(exponent != 0) << 52;
  return rounded(bits >> 63, significand, (exponent ? exponent : 1) - 1075, format, rounding,
                 finite);
}

uint64_t integer_to_float(bool negative, uint64_t magnitude, Kind kind, Rounding rounding) {
  return rounded(negative, magnitude, 0, &formats[kind], rounding, false);
}

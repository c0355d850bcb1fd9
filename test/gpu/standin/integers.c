// Operations on integers, predicates and bits.
#include "operations.h"

OPERATION(move) {
  return a;
}
OPERATION(choose) {
  return c & 1 ? a : b;
}
OPERATION(bit_and) {
  return a & b;
}
OPERATION(bit_or) {
  return a | b;
}
OPERATION(bit_xor) {
  return a ^ b;
}
OPERATION(bit_not) {
  return ~a;
}
OPERATION(integer_add) {
  return a + b;
}
OPERATION(integer_subtract) {
  return a - b;
}
OPERATION(integer_negate) {
  return -a;
}
OPERATION(integer_absolute) {
  return sign_extended(a, in->type.bits) < 0 ? -a : a;
}
OPERATION(count_ones) {
  return __builtin_popcountll(low_bits(a, in->type.bits));
}
OPERATION(exchange) {
  return b;
}
OPERATION(compare_and_swap) {
  return low_bits(a ^ b, in->type.bits) ? a : c;
}
OPERATION(increment) {
  return (uint32_t)a >= (uint32_t)b ? 0 : a + 1;
}

OPERATION(pack) {
  unsigned bits = in->type.bits / in->count;
  uint64_t pair = low_bits(a, bits) | low_bits(b, bits) << bits;
  return in->count == 2 ? pair : pair | (low_bits(c, bits) | d << bits) << 2 * bits;
}

OPERATION(each_lane) {
  unsigned bits = in->type.bits;
  return low_bits(in->lane_operation(in, a, b, c, 0), bits) |
         in->lane_operation(in, a >> bits, b >> bits, c >> bits, 0) << bits;
}

OPERATION(shift_left) {
  return (uint32_t)b >= in->type.bits ? 0 : a << (uint32_t)b;
}

OPERATION(shift_right) {
  uint32_t amount = b;
  if (in->type.kind == SIGNED)
    return sign_extended(a, in->type.bits) >> (amount > 63 ? 63 : amount);
  return amount > 63 ? 0 : low_bits(a, in->type.bits) >> amount;
}

static unsigned funnel_amount(const Instruction *in, uint32_t amount) {
  return in->flags & SATURATE && amount >= 32 ? 32 : amount & 31;
}

OPERATION(funnel_left) {
  return (b << 32 | (uint32_t)a) << funnel_amount(in, c) >> 32;
}
OPERATION(funnel_right) {
  return (b << 32 | (uint32_t)a) >> funnel_amount(in, c);
}

OPERATION(extract_field) {
  unsigned bits = in->type.bits, start = b & 0xFF, length = c & 0xFF;
  if (!length)
    return 0;
  uint64_t field = shift_right(in, a, start, 0, 0);
  return extended(field, (Type){in->type.kind, length < bits ? length : bits});
}

OPERATION(insert_field) {
  unsigned start = c & 0xFF, length = d & 0xFF;
  if (!length || start >= in->type.bits)
    return b;
  uint64_t mask = low_bits(UINT64_MAX, length < 64 ? length : 64) << start;
  return (b & ~mask) | (a << start & mask);
}

OPERATION(permute_bytes) {
  uint64_t bytes = b << 32 | (uint32_t)a, result = 0;
  for (int i = 0; i < 4; i++, c >>= 4) {
    uint64_t byte = bytes >> 8 * (c & 7) & 0xFF;
    result |= (c & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

OPERATION(leading_zeros) {
  uint64_t value = a << (64 - in->type.bits);
  return value ? __builtin_clzll(value) : in->type.bits;
}

OPERATION(reverse_bits) {
  uint64_t result = 0;
  for (int i = 0; i < in->type.bits; i++)
    result = result << 1 | (a >> i & 1);
  return result;
}

static bool is_less(Type type, uint64_t a, uint64_t b) {
  a <<= 64 - type.bits;
  b <<= 64 - type.bits;
  return type.kind == SIGNED ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t rectified(const Instruction *in, uint64_t value) {
  return in->flags & RELU && is_less(in->type, value, 0) ? 0 : value;
}

OPERATION(integer_minimum) {
  return rectified(in, is_less(in->type, a, b) ? a : b);
}
OPERATION(integer_maximum) {
  return rectified(in, is_less(in->type, a, b) ? b : a);
}

OPERATION(integer_compare) {
  return (in->mode & (is_less(in->type, a, b)   ? LESS
                      : is_less(in->type, b, a) ? GREATER
                                                : EQUAL)) != 0;
}

// A GPU does not trap on division by zero, and PTX leaves the result open.
OPERATION(integer_divide) {
  a = extended(a, in->type);
  b = extended(b, in->type);
  if (!b)
    return UINT64_MAX;
  if (in->type.kind != SIGNED)
    return a / b;
  return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

OPERATION(integer_remainder) {
  return low_bits(b, in->type.bits) ? a - integer_divide(in, a, b, 0, 0) * b : UINT64_MAX;
}

// These serve both `mad` and `mul`, whose third argument is zero.
OPERATION(multiply_low) {
  return a * b + c;
}
OPERATION(multiply_wide) {
  return extended(a, in->type) * extended(b, in->type) + c;
}

OPERATION(multiply_high) {
  if (in->type.bits < 64)
    return (multiply_wide(in, a, b, 0, 0) >> in->type.bits) + c;
  if (in->type.kind == SIGNED)
    return (uint64_t)((__int128_t)(int64_t)a * (int64_t)b >> 64) + c;
  return (uint64_t)((__uint128_t)a * b >> 64) + c;
}

OPERATION(integer_convert) {
  uint64_t value = extended(a, in->source_type);
  if (in->flags & SATURATE) {
    bool is_signed = in->type.kind == SIGNED;
    uint64_t most = low_bits(UINT64_MAX, in->type.bits - is_signed), least = is_signed ? ~most : 0;
    if (in->source_type.kind == SIGNED && (int64_t)value < 0)
      return (int64_t)value < (int64_t)least ? least : value;
    return value > most ? most : value;
  }
  return extended(value, in->type);
}

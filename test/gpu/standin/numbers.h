// PTX's types, and conversions between them.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum { BITS, UNSIGNED, SIGNED, PREDICATE, F64, F32, F16, BF16, E4M3, E5M2, E2M1 } Kind;

typedef struct {
  uint8_t kind;
  uint8_t bits; ///< The width of one lane.
  uint8_t lanes;
} Type;

typedef enum { TO_NEAREST, TO_ZERO, DOWNWARD, UPWARD } Rounding;

static inline bool is_float(Type type) {
  return type.kind >= F64;
}

static inline uint64_t low_bits(uint64_t value, unsigned bits) {
  return value & (UINT64_MAX >> (64 - bits));
}

static inline int64_t sign_extended(uint64_t value, unsigned bits) {
  return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

/// Extends one lane to 64 bits. A register's bits above the width of its type are arbitrary.
static inline uint64_t extended(uint64_t value, Type type) {
  return type.kind == SIGNED ? (uint64_t)sign_extended(value, type.bits)
                             : low_bits(value, type.bits);
}

static inline float as_f32(uint64_t bits) {
  return (union {
           uint32_t bits;
           float value;
         }){.bits = (uint32_t)bits}
      .value;
}

static inline double as_f64(uint64_t bits) {
  return (union {
           uint64_t bits;
           double value;
         }){.bits = bits}
      .value;
}

/// Gives the bits of an f32 result. NVIDIA's GPUs produce only one NaN.
static inline uint64_t f32_result(float value) {
  return value != value ? 0x7FFFFFFF
                        : (union {
                            float value;
                            uint32_t bits;
                          }){.value = value}
                              .bits;
}

static inline uint64_t f64_result(double value) {
  return (union {
           double value;
           uint64_t bits;
         }){.value = value}
      .bits;
}

double narrow_float_value(uint64_t bits, Kind kind);

/// Gives the exact value of one lane of a float type.
static inline double float_value(uint64_t bits, Kind kind) {
  return kind == F32 ? as_f32(bits) : kind == F64 ? as_f64(bits) : narrow_float_value(bits, kind);
}

/// Rounds to a float type. With `finite`, what is too large becomes the largest finite number.
uint64_t float_bits(double value, Kind kind, Rounding rounding, bool finite);

/// Rounds an integer, given as its sign and magnitude, to a float type.
uint64_t integer_to_float(bool negative, uint64_t magnitude, Kind kind, Rounding rounding);

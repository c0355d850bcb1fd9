// The vector types, and the operations that plain C says well for every instruction set. It ends
// with the operations that each set's header must define. That header first defines LANES, and
// REGISTERS as the number of vectors that it can hold.
#pragma once

#include "runtime/weights/codes.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) ||                         \
    __has_feature(undefined_behavior_sanitizer)
#define IS_SANITIZED
#endif
#endif

// Arrays of vectors live in registers only if every loop over them is inlined and unrolled. With a
// sanitizer, that would take minutes to compile.
#if defined(IS_SANITIZED)
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")

typedef float f32v __attribute__((vector_size(LANES * 4)));
typedef int32_t i32v __attribute__((vector_size(LANES * 4)));
typedef uint32_t u32v __attribute__((vector_size(LANES * 4)));
typedef int16_t i16v __attribute__((vector_size(LANES * 4)));
typedef uint16_t u16v __attribute__((vector_size(LANES * 4)));
/// One narrow element per lane.
typedef uint16_t u16_lanes __attribute__((vector_size(LANES * 2)));
typedef uint8_t u8_lanes __attribute__((vector_size(LANES)));
typedef int8_t i8_lanes __attribute__((vector_size(LANES)));

INLINE u32v load(const void *from) {
  u32v value;
  memcpy(&value, from, sizeof value);
  return value;
}

INLINE void store(void *to, u32v value) {
  memcpy(to, &value, sizeof value);
}

INLINE u32v splat(uint32_t value) {
  return (u32v){0} + value;
}

#if !defined(HAS_OWN_BROADCAST)
/// The 32 bits at `from` in every lane, as the last operand of a product.
INLINE u32v broadcast(const void *from) {
  return splat(qopt_code_at(32, from, 0));
}
#endif

INLINE f32v splat_float(float value) {
  return (f32v)splat(qopt_float_bits(value));
}

INLINE u32v load_u16(const void *from) {
  u16_lanes value;
  memcpy(&value, from, sizeof value);
  return __builtin_convertvector(value, u32v);
}

INLINE u32v load_u8(const void *from) {
  u8_lanes value;
  memcpy(&value, from, sizeof value);
  return __builtin_convertvector(value, u32v);
}

INLINE u32v load_i8(const void *from) {
  i8_lanes value;
  memcpy(&value, from, sizeof value);
  return (u32v) __builtin_convertvector(value, i32v);
}

INLINE f32v to_float(u32v integers) {
  return __builtin_convertvector((i32v)integers, f32v);
}

INLINE u32v choose(i32v mask, u32v yes, u32v no) {
  return ((u32v)mask & yes) | (~(u32v)mask & no);
}

/// The upper halves of two vectors of f32 values that bf16 holds exactly, side by side.
INLINE u32v pair_up(f32v low, f32v high) {
  return (u32v)low >> 16 | (u32v)high;
}

/// The values of finite float codes, one per lane. No operand here is an f32 subnormal, which
/// would be slow on some CPUs.
INLINE f32v finite_values(u32v codes, uint32_t sign_bit, uint32_t mantissa_bits, uint32_t bias) {
  u32v magnitude = codes & (sign_bit - 1);
  u32v normal = (magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23);
  f32v subnormal = to_float(magnitude) * qopt_float_from_bits((128 - bias - mantissa_bits) << 23);
  u32v value = choose((i32v)magnitude < (1 << mantissa_bits), (u32v)subnormal, normal);
  return (f32v)(value | (codes & sign_bit) << __builtin_clz(sign_bit));
}

// ---- What the header of each instruction set defines ----

/// Gives a * b + c, rounded once where the instruction set can do that.
INLINE f32v multiply_add(f32v a, f32v b, f32v c);

/// Multiplies the two signed 16-bit halves of each lane, and adds the products.
INLINE u32v multiply_pairs(u32v a, u32v b);

/// Gives sums + multiply_pairs(a, b).
INLINE u32v add_pair_products(u32v sums, u32v a, u32v b);

/// The values of f16 codes.
INLINE f32v half_values(u16_lanes halves);

/// The lower 16 bits of every lane, and then the upper ones.
INLINE u16v sort_halves(u32v pairs);

/// Bit i of the result is lane i of a comparison.
INLINE uint64_t lane_bits(i32v mask);

/// Bit i of the result is set if byte i is not zero. `count` is at most 64.
INLINE uint64_t true_bytes(const char *bytes, int count);

/// Fills the one or two vectors in which look_up_float4 finds the values of 4-bit floats.
INLINE void load_float4_table(const qopt_codec *codec, u32v *table);

/// The f32 bits of 4-bit float number `element` of each word.
INLINE u32v look_up_float4(const u32v *table, u32v words, int element);

// ---- What it also defines if it has a bf16 dot product ----
#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)

/// Multiplies the two bf16 of each lane, and adds both products to the lane's f32 sum.
INLINE u32v add_bf16_products(u32v sums, u32v a, u32v b);

/// Each fills the table, of at most eight vectors, for one of the three functions below.
INLINE void load_float4_pair_table(const qopt_codec *codec, u32v *table);
INLINE void load_int4_pair_table(u32v *table);
INLINE void load_float8_pair_table(const qopt_codec *codec, u32v *table);

/// Turns 4-bit floats number `step` and `step` + 4 of each word into a pair of bf16.
INLINE u32v look_up_float4_pairs(const u32v *table, u32v words, int step);

/// Turns the even or the odd bytes of each word into a pair of bf16. A byte is a value plus 16.
INLINE u32v look_up_int4_pairs(const u32v *table, u32v indices, int odd);

/// The same for packed float bytes.
INLINE u32v look_up_float8_pairs(const u32v *table, u32v words, int odd);

#endif

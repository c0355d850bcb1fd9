// Vectors as wide as the instruction set that this file is compiled for, and the few operations
// on them that C's operators cannot say.
#pragma once

#include "runtime/weights/codes.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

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

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
#if LANES == 16
  return _mm512_fmadd_ps(a, b, c);
#elif LANES == 8
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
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

/// The same for any code of a float of at most 16 bits.
INLINE f32v float_values(const qopt_codec *codec, u32v codes) {
  u32v value = (u32v)finite_values(codes, codec->sign_bit, codec->mantissa_bits, codec->bias);
  i32v magnitude = (i32v)(codes & (codec->sign_bit - 1));
  value = choose(magnitude == (int32_t)codec->infinity, (value & 0x80000000) | 0x7F800000, value);
  i32v is_nan = (magnitude >= (int32_t)codec->first_nan) | (codes == codec->lone_nan);
  return (f32v)choose(is_nan, splat(0x7FC00000), value);
}

INLINE f32v half_values(u16_lanes halves) {
#if LANES == 16
  return _mm512_cvtph_ps((__m256i)halves);
#elif LANES == 8
  return _mm256_cvtph_ps((__m128i)halves);
#else
  u32v codes = __builtin_convertvector(halves, u32v);
  u32v value = (u32v)finite_values(codes, 0x8000, 10, 15);
  return (f32v)(value | ((u32v)((codes & 0x7C00) == 0x7C00) & 0x7F800000));
#endif
}

INLINE f32v load_halves(const void *from) {
  u16_lanes halves;
  memcpy(&halves, from, sizeof halves);
  return half_values(halves);
}

#if LANES == 8
/// sort_halves within each 128 bits.
INLINE __m256i sort_halves_locally(u32v pairs) {
  __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  return _mm256_shuffle_epi8((__m256i)pairs, _mm256_broadcastsi128_si256(order));
}
#endif

/// The lower 16 bits of every lane, and then the upper ones.
INLINE u16v sort_halves(u32v pairs) {
#if LANES == 16
  const u16v order = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                      1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return (u16v)_mm512_permutexvar_epi16((__m512i)order, (__m512i)pairs);
#elif LANES == 8
  return (u16v)_mm256_permute4x64_epi64(sort_halves_locally(pairs), 0xD8);
#else
  return __builtin_shufflevector((u16v)pairs, (u16v)pairs, 0, 2, 4, 6, 1, 3, 5, 7);
#endif
}

/// The values of the first or the second LANES f16 of a vector.
INLINE f32v part_values(u16v halves, int second) {
  _Alignas(u16v) u16_lanes parts[2];
  memcpy(parts, &halves, sizeof parts);
  // On Zen 3, extracting and converting a register take four times as long as converting memory.
  if (LANES == 8 && second)
    __asm__("" : "+m"(parts));
  return half_values(parts[second]);
}

/// Makes f16 codes, 256 times too small, of sign-extended E4M3 ones. It takes vectors of any width.
/// Bit 14 ends up clear except in NaN, the one magnitude that carries into it.
#define E4M3_TO_HALVES(codes) ((codes) << 7 ^ ((((codes) << 7) + 0x80) & 0x4000))

INLINE u16_lanes load_signed_bytes(const void *from) {
  i8_lanes codes;
  memcpy(&codes, from, sizeof codes);
  return __builtin_convertvector(codes, u16_lanes);
}

/// Loads LANES codes of any format, 4-bit ones from a byte each, as their values.
INLINE f32v load_values(const qopt_codec *codec, const void *from) {
  if (codec->bits == 32)
    return (f32v)load(from);
  if (codec->bits == 16)
    return codec->format == QOPT_BF16 ? (f32v)(load_u16(from) << 16) : load_halves(from);
  if (codec->is_integer)
    return to_float((load_u8(from) ^ (uint32_t)codec->offset) - (uint32_t)codec->offset);
  if (codec->format == QOPT_E4M3)
    return half_values(E4M3_TO_HALVES(load_signed_bytes(from))) * 256;
  if (codec->format == QOPT_E5M2)
    return half_values(load_signed_bytes(from) << 8);
  if (codec->format == QOPT_E2M1)
    return finite_values(load_u8(from), 8, 1, 1);
  return float_values(codec, load_u8(from));
}

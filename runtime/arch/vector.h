// What a kernel includes to get vectors as wide as the instruction set that it is compiled for.
// It picks that set's header, and builds the loading of codes on it.
#pragma once

#include "runtime/weights/codes.h"

#if QOPT_IS_PORTABLE
#include "runtime/arch/portable.h"
#elif defined(__AVX512F__)
#include "runtime/arch/avx512.h"
#elif defined(__AVX2__)
#include "runtime/arch/avx2.h"
#else
#include "runtime/arch/neon.h"
#endif

/// The values of any codes of a float of at most 16 bits, infinities and NaN included.
INLINE f32v float_values(const qopt_codec *codec, u32v codes) {
  u32v value = (u32v)finite_values(codes, codec->sign_bit, codec->mantissa_bits, codec->bias);
  i32v magnitude = (i32v)(codes & (codec->sign_bit - 1));
  value = choose(magnitude == (int32_t)codec->infinity, (value & 0x80000000) | 0x7F800000, value);
  i32v is_nan = (magnitude >= (int32_t)codec->first_nan) | (codes == codec->lone_nan);
  return (f32v)choose(is_nan, splat(0x7FC00000), value);
}

INLINE f32v load_halves(const void *from) {
  u16_lanes halves;
  memcpy(&halves, from, sizeof halves);
  return half_values(halves);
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

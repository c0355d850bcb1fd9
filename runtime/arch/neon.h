// AArch64's NEON, with the dot products, i8mm and bf16 where the build has them.
#pragma once

#define LANES 4
#define REGISTERS 32
#define HAS_OWN_BROADCAST

#include "runtime/arch/vector_types.h"

#include <arm_neon.h>

/// Products can take an operand from one lane of a register. A load that fills every lane would
/// occupy one of their pipes, so the compiler must not see that it could use one.
INLINE u32v broadcast(const void *from) {
  uint32x4_t word = {qopt_code_at(32, from, 0)};
  __asm__("" : "+w"(word));
  return vdupq_laneq_u32(word, 0);
}

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
  return vfmaq_f32(c, a, b);
}

INLINE u32v multiply_pairs(u32v a, u32v b) {
  return (u32v)vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b)),
                          vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

/// A tile narrows each operand once, and then needs only the two multiplications.
INLINE u32v add_pair_products(u32v sums, u32v a, u32v b) {
  int32x4_t low = vmlal_s16((int32x4_t)sums, vmovn_s32((int32x4_t)a), vmovn_s32((int32x4_t)b));
  return (u32v)vmlal_s16(low, vshrn_n_s32((int32x4_t)a, 16), vshrn_n_s32((int32x4_t)b, 16));
}

#if defined(__ARM_FEATURE_DOTPROD)
#define HAS_WHOLE_BYTE_SUMS 1
#define HAS_SIGNED_BYTE_PRODUCTS 1

/// Multiplies the four signed bytes of each lane, and adds the products to the lane's sum.
INLINE u32v add_byte_products(u32v sums, u32v a, u32v b) {
  return (u32v)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
}
#else
/// The same, but a lane holds two 16-bit sums. So it serves only 4-bit weights.
INLINE u32v add_byte_products(u32v sums, u32v a, u32v b) {
  int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
  return (u32v)((u16v)sums + (u16v)vpaddq_s16(low, vmull_high_s8((int8x16_t)a, (int8x16_t)b)));
}
#endif

INLINE f32v half_values(u16_lanes halves) {
  return vcvt_f32_f16((float16x4_t)halves);
}

INLINE u16v sort_halves(u32v pairs) {
  return __builtin_shufflevector((u16v)pairs, (u16v)pairs, 0, 2, 4, 6, 1, 3, 5, 7);
}

INLINE uint64_t lane_bits(i32v mask) {
  return vaddvq_u32((u32v)mask & (u32v){1, 2, 4, 8});
}

INLINE uint64_t true_bytes(const char *bytes, int count) {
  const uint8x8_t places = {1, 2, 4, 8, 16, 32, 64, 128};
  uint64_t bits = 0;
  int i = 0;
  for (; i + 8 <= count; i += 8) {
    uint8x8_t eight = vld1_u8((const uint8_t *)bytes + i);
    bits |= (uint64_t)vaddv_u8(vtst_u8(eight, eight) & places) << i;
  }
  for (; i < count; i++)
    bits |= (uint64_t)(bytes[i] != 0) << i;
  return bits;
}

/// The sum of signed bytes, whose count is a multiple of 8.
INLINE uint32_t sum_bytes(const uint8_t *bytes, int64_t count) {
  int32x4_t sums = {0};
  for (int64_t at = 0; at + 16 <= count; at += 16)
    sums = vpadalq_s16(sums, vpaddlq_s8((int8x16_t)load(bytes + at)));
  return vaddvq_s32(sums) + (count % 16 ? vaddlv_s8((int8x8_t)vld1_u8(bytes + count - 8)) : 0);
}

/// Takes the zero point off 32 signed bytes if none overflows. Returns the zero point that is left.
INLINE uint32_t centre_32_bytes(uint8_t *bytes, uint32_t zero_point) {
  const int8x16_t subtrahend = vdupq_n_s8((int8_t)zero_point);
  const int8x16_t low = (int8x16_t)load(bytes), high = (int8x16_t)load(bytes + 16);
  const int8x16_t overflows = (vsubq_s8(low, subtrahend) ^ vqsubq_s8(low, subtrahend)) |
                              (vsubq_s8(high, subtrahend) ^ vqsubq_s8(high, subtrahend));
  if (zero_point + 128 > UINT8_MAX || vmaxvq_u32((uint32x4_t)overflows))
    return zero_point;
  store(bytes, (u32v)vqsubq_s8(low, subtrahend));
  store(bytes + 16, (u32v)vqsubq_s8(high, subtrahend));
  return 0;
}

// ---- Decoding: the two bytes of each bf16 are found apart, sixteen at a time ----

/// Joins the even or the odd bytes of `low` and `high` into 16-bit numbers.
INLINE u32v join_bytes(uint8x16_t low, uint8x16_t high, int odd) {
  return (u32v)(odd ? vtrn2q_u8(low, high) : vtrn1q_u8(low, high));
}

INLINE void load_float4_pair_table(const qopt_codec *codec, u32v *table) {
  table[0] = load(codec->bf16_low);
  table[1] = load(codec->bf16_high);
}

INLINE u32v look_up_float4_pairs(const u32v *table, u32v words, int step) {
  uint8x16_t codes = step % 2 ? (uint8x16_t)words >> 4 : (uint8x16_t)words & 0xF;
  return join_bytes(vqtbl1q_u8((uint8x16_t)table[0], codes),
                    vqtbl1q_u8((uint8x16_t)table[1], codes), step / 2);
}

INLINE void load_float4_table(const qopt_codec *codec, u32v *table) {
  load_float4_pair_table(codec, table);
}

INLINE u32v look_up_float4(const u32v *table, u32v words, int element) {
  u32v pairs = look_up_float4_pairs(table, words, element % 4);
  return element / 4 ? pairs & 0xFFFF0000 : pairs << 16;
}

#if defined(__ARM_FEATURE_MATMUL_INT8) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#include "runtime/arch/neon_i8mm.h"
#endif

// The part of neon.h that needs i8mm and bf16: products of small matrices, and decoding to bf16.
#pragma once

#define HAS_MATRIX_PRODUCTS 1

/// Each half of `rows` is 64 bits of a row, and each half of `columns` 64 bits of a column. These
/// add the four dot products to `sums`, row by row.
INLINE u32v add_byte_matrix_products(u32v sums, u32v rows, u32v columns) {
  return (u32v)vmmlaq_s32((int32x4_t)sums, (int8x16_t)rows, (int8x16_t)columns);
}

/// It gives the bits of two add_bf16_products in turn.
INLINE u32v add_bf16_matrix_products(u32v sums, u32v rows, u32v columns) {
  return (u32v)vbfmmlaq_f32((float32x4_t)sums, (bfloat16x8_t)rows, (bfloat16x8_t)columns);
}

/// Both additions round to odd, which errs by up to twice as much as rounding to nearest.
INLINE u32v add_bf16_products(u32v sums, u32v a, u32v b) {
  return (u32v)vbfdotq_f32((float32x4_t)sums, (bfloat16x8_t)a, (bfloat16x8_t)b);
}

INLINE void load_int4_pair_table(u32v *table) {
  uint8x16x2_t low, high;
  UNROLL
  for (int index = 0; index < 32; index++) {
    uint32_t bits = qopt_float_bits((float)(index - 16));
    low.val[index / 16][index % 16] = bits >> 16;
    high.val[index / 16][index % 16] = bits >> 24;
  }
  memcpy(table, &low, sizeof low);
  memcpy(table + 2, &high, sizeof high);
}

INLINE u32v look_up_int4_pairs(const u32v *table, u32v indices, int odd) {
  const uint8x16x2_t low = {{(uint8x16_t)table[0], (uint8x16_t)table[1]}};
  const uint8x16x2_t high = {{(uint8x16_t)table[2], (uint8x16_t)table[3]}};
  return join_bytes(vqtbl2q_u8(low, (uint8x16_t)indices), vqtbl2q_u8(high, (uint8x16_t)indices),
                    odd);
}

// Tables of all 128 magnitudes of a float byte would fill half of the registers. So only the first
// sixteen are looked up, which covers the subnormals, and the others are shifted into place.
enum {
  SMALL_LOW,
  SMALL_HIGH,
  UNPACKING_SHIFT,
  ODD_REBIAS, ///< What the exponents gain, in two parts. This one goes to the code.
  EVEN_REBIAS,
  LOW_SHIFT,
  HIGH_SHIFT,
  FIRST_SPECIAL,
};

INLINE void load_float8_pair_table(const qopt_codec *codec, u32v *table) {
  const int mantissa_bits = (int)codec->mantissa_bits, rebias = 127 - (int)codec->bias;
  u32v bits[4];
  UNROLL
  for (int v = 0; v < 4; v++)
    bits[v] = load(codec->values + v * LANES);
  const uint8x16_t first = (uint8x16_t)vuzp2q_u16((uint16x8_t)bits[0], (uint16x8_t)bits[1]);
  const uint8x16_t second = (uint8x16_t)vuzp2q_u16((uint16x8_t)bits[2], (uint16x8_t)bits[3]);
  table[SMALL_LOW] = (u32v)vuzp1q_u8(first, second);
  table[SMALL_HIGH] = (u32v)vuzp2q_u8(first, second);
  table[UNPACKING_SHIFT] = (u32v)vdupq_n_s8((int8_t)-codec->shift);
  table[ODD_REBIAS] = (u32v)vdupq_n_u8(rebias % 2 << mantissa_bits);
  table[EVEN_REBIAS] = (u32v)vdupq_n_u8(rebias / 2);
  table[LOW_SHIFT] = (u32v)vdupq_n_s8((int8_t)(7 - mantissa_bits));
  table[HIGH_SHIFT] = (u32v)vdupq_n_s8((int8_t)(-1 - mantissa_bits));
  table[FIRST_SPECIAL] = (u32v)vdupq_n_u8(qopt_min(codec->infinity, UINT8_MAX));
}

/// NaN comes out as a number in a format without infinities, where its column is unusual.
INLINE u32v look_up_float8_pairs(const u32v *table, u32v words, int odd) {
  const uint8x16_t codes = (uint8x16_t)words;
  const uint8x16_t magnitudes = vshlq_u8(codes & 0x7F, (int8x16_t)table[UNPACKING_SHIFT]);
  const uint8x16_t moved = magnitudes + (uint8x16_t)table[ODD_REBIAS];
  uint8x16_t low = vshlq_u8(moved, (int8x16_t)table[LOW_SHIFT]);
  uint8x16_t high = vshlq_u8(moved, (int8x16_t)table[HIGH_SHIFT]) + (uint8x16_t)table[EVEN_REBIAS];
  low = vqtbx1q_u8(low, (uint8x16_t)table[SMALL_LOW], magnitudes);
  high = vqtbx1q_u8(high, (uint8x16_t)table[SMALL_HIGH], magnitudes);
  high |= vcgeq_u8(magnitudes, (uint8x16_t)table[FIRST_SPECIAL]);
  return join_bytes(low, vbslq_u8(vdupq_n_u8(0x7F), high, codes), odd);
}

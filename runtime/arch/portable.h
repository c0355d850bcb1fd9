// Vectors of 128 bits in plain C, which any CPU runs.
#pragma once

#define LANES 4
#define REGISTERS 16

#include "runtime/arch/vector_types.h"

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
  return a * b + c;
}

INLINE u32v multiply_pairs(u32v a, u32v b) {
  return (u32v)(((i32v)(a << 16) >> 16) * ((i32v)(b << 16) >> 16)) +
         (u32v)(((i32v)a >> 16) * ((i32v)b >> 16));
}

INLINE u32v add_pair_products(u32v sums, u32v a, u32v b) {
  return sums + multiply_pairs(a, b);
}

INLINE f32v half_values(u16_lanes halves) {
  u32v codes = __builtin_convertvector(halves, u32v);
  u32v value = (u32v)finite_values(codes, 0x8000, 10, 15);
  return (f32v)(value | ((u32v)((codes & 0x7C00) == 0x7C00) & 0x7F800000));
}

INLINE u16v sort_halves(u32v pairs) {
  return __builtin_shufflevector((u16v)pairs, (u16v)pairs, 0, 2, 4, 6, 1, 3, 5, 7);
}

INLINE uint64_t lane_bits(i32v mask) {
  return (uint64_t)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8));
}

INLINE uint64_t true_bytes(const char *bytes, int count) {
  uint64_t bits = 0;
  for (int i = 0; i < count; i++)
    bits |= (uint64_t)(bytes[i] != 0) << i;
  return bits;
}

INLINE void load_float4_table(const qopt_codec *codec, u32v *table) {
  table[0] = load(codec->values);
}

INLINE u32v look_up_float4(const u32v *table, u32v words, int element) {
  (void)table;
  return (u32v)finite_values(words >> element * 4, 8, 1, 1);
}

// The dot product that this build is for: QOPT_DOT names it.
#pragma once

#include "runtime/arch/vector.h"
#include "runtime/kernels/matmul/kernel.h"

#define IS_INTEGER_DOT (QOPT_DOT == QOPT_DOT_I8 || QOPT_DOT == QOPT_DOT_I16)

/// Without VNNI, byte products are summed in 16 bits. Eight steps of 4-bit weights fit.
#if QOPT_DOT == QOPT_DOT_I8 && !defined(__AVX512VNNI__) && !defined(__AVXVNNI__)
#define HAS_SHORT_SUMS 1
#else
#define HAS_SHORT_SUMS 0
#endif

/// Multiplies the two signed 16-bit halves of each lane, and adds the products.
INLINE u32v multiply_pairs(u32v a, u32v b) {
#if LANES == 16
  return (u32v)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif LANES == 8
  return (u32v)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
  return (u32v)(((i32v)(a << 16) >> 16) * ((i32v)(b << 16) >> 16)) +
         (u32v)(((i32v)a >> 16) * ((i32v)b >> 16));
#endif
}

/// Adds one step to each lane's sum.
INLINE u32v dot(u32v sums, u32v w, u32v a) {
#if QOPT_DOT == QOPT_DOT_F32
  return (u32v)multiply_add((f32v)w, (f32v)a, (f32v)sums);
#elif QOPT_DOT == QOPT_DOT_BF16
  return (u32v)_mm512_dpbf16_ps((__m512)sums, (__m512bh)w, (__m512bh)a);
#elif QOPT_DOT == QOPT_DOT_I16 && defined(__AVX512VNNI__)
  return (u32v)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)w, (__m512i)a);
#elif QOPT_DOT == QOPT_DOT_I16 && defined(__AVXVNNI__)
  return (u32v)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)w, (__m256i)a);
#elif QOPT_DOT == QOPT_DOT_I16
  return sums + multiply_pairs(w, a);
#elif HAS_SHORT_SUMS && LANES == 16
  return (u32v)((u16v)sums + (u16v)_mm512_maddubs_epi16((__m512i)w, (__m512i)a));
#elif HAS_SHORT_SUMS
  return (u32v)((u16v)sums + (u16v)_mm256_maddubs_epi16((__m256i)w, (__m256i)a));
#elif LANES == 16
  return (u32v)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)w, (__m512i)a);
#else
  return (u32v)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)w, (__m256i)a);
#endif
}

/// What `dot` has summed, as one 32-bit number per lane.
INLINE u32v whole_sums(u32v sums) {
  return HAS_SHORT_SUMS ? multiply_pairs(sums, splat(0x00010001)) : sums;
}

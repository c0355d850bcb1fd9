// The dot product that this build is for: QOPT_DOT names it.
#pragma once

#include "runtime/arch/vector.h"
#include "runtime/kernels/matmul/kernel.h"

#define IS_INTEGER_DOT (QOPT_DOT == QOPT_DOT_I8 || QOPT_DOT == QOPT_DOT_I16)

/// Without VNNI or dotprod, byte products are summed in 16 bits. Eight steps of 4-bit weights fit.
#if QOPT_DOT == QOPT_DOT_I8 && !defined(HAS_WHOLE_BYTE_SUMS)
#define HAS_SHORT_SUMS 1
#else
#define HAS_SHORT_SUMS 0
#endif

/// A byte product's first operand is unsigned on x86. Arm's dot product takes two signed ones.
#if QOPT_DOT == QOPT_DOT_I8 && defined(HAS_SIGNED_BYTE_PRODUCTS)
#define HAS_SIGNED_BYTES 1
#else
#define HAS_SIGNED_BYTES 0
#endif
#define HAS_UNSIGNED_BYTES (QOPT_DOT == QOPT_DOT_I8 && !HAS_SIGNED_BYTES)

/// Adds one step to each lane's sum.
INLINE u32v dot(u32v sums, u32v w, u32v a) {
#if QOPT_DOT == QOPT_DOT_F32
  return (u32v)multiply_add((f32v)w, (f32v)a, (f32v)sums);
#elif QOPT_DOT == QOPT_DOT_BF16
  return add_bf16_products(sums, w, a);
#elif QOPT_DOT == QOPT_DOT_I16
  return add_pair_products(sums, w, a);
#else
  return add_byte_products(sums, w, a);
#endif
}

/// What `dot` has summed, as one 32-bit number per lane.
INLINE u32v whole_sums(u32v sums) {
  return HAS_SHORT_SUMS ? multiply_pairs(sums, splat(0x00010001)) : sums;
}

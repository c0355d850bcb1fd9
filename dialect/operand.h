// A linear's operands under their descriptors: the ops that make one quantized copy of a matrix,
// read it back, and multiply two. The ATen importer and qopt-resolve-autocast both build on this.
#pragma once

#include "dialect/copy.h"

/// The amax that the copy of `x` would take its tensor scale from, as an f32 scalar.
MlirValue qopt_copy_measure(qopt_builder *b, const qopt_copy *copy, MlirValue x);

/// Fills in the copy of `x`. `given` is in f32: under that rule the scale, then any zero point;
/// else the tensor scale, if there is one; else null or the amax to use. `step` is null or an i64
/// scalar that varies the random bits.
void qopt_copy_quantize(qopt_builder *b, qopt_copy *copy, MlirValue x, MlirValue given,
                        MlirValue step);

/// Its codes times `scales`, in f32.
MlirValue qopt_scaled_codes(qopt_builder *b, const qopt_copy *copy, MlirValue scales);
/// `x` times the tensor scale of a copy that has two levels, which broadcasts to it.
MlirValue qopt_times_tensor_scale(qopt_builder *b, MlirValue x, const qopt_copy *copy);

/// Its f32 values, with any rotation undone.
MlirValue qopt_copy_dequantize(qopt_builder *b, const qopt_copy *copy);

/// The products of a linear with input X [M, K], weight W [N, K] and gradient dY [M, N].
typedef enum qopt_gemm {
  QOPT_FPROP, ///< X · Wᵀ
  QOPT_DGRAD, ///< dY · W
  QOPT_WGRAD, ///< dYᵀ · X
  QOPT_GEMM_UNKNOWN,
} qopt_gemm;

qopt_gemm qopt_gemm_named(const char *name);
/// Blocks run along the summed axis. Side 0 is the left operand.
static inline bool qopt_gemm_is_columnwise(qopt_gemm gemm, int side) {
  return side == 0 ? gemm == QOPT_WGRAD : gemm != QOPT_FPROP;
}

/// The f32 product of two copies, which sums over the rows of columnwise ones and the columns of
/// rowwise ones. Null if those lengths do not agree.
MlirValue qopt_copy_product(qopt_builder *b, const qopt_copy *left, const qopt_copy *right);

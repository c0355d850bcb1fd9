// One quantized copy of a matrix, as IR values.
#pragma once

#include "dialect/builder.h"
#include "runtime/descriptor.h"

/// One copy of a matrix. Neither direction is transposed: they differ in how the blocks lie.
typedef struct qopt_copy {
  qopt_quantizer quantizer; ///< A checked descriptor. With no format, `codes` is the matrix itself.
  bool is_columnwise;
  MlirValue codes;        ///< If they are rotated, zero rows have filled the last run of 16.
  MlirValue scales;       ///< To multiply codes by.
  MlirValue amax;         ///< Under the two-level rule: the tensor's, as an f32 scalar.
  MlirValue tensor_scale; ///< An f32 scalar, if the descriptor has one.
  MlirValue zero_points;  ///< In i8, one for each scale, if the descriptor has them.
} qopt_copy;

/// A copy with no values yet.
static inline qopt_copy qopt_copy_under(qopt_quantizer quantizer, bool is_columnwise) {
  return (qopt_copy){quantizer, is_columnwise};
}

static inline qopt_block qopt_copy_block(const qopt_copy *copy) {
  const int64_t *size = copy->quantizer.block.size;
  return (qopt_block){2, {size[copy->is_columnwise], size[!copy->is_columnwise]}};
}

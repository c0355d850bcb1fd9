// The product as the graph spells it: both operands become f32 values, and then they meet. It is
// several times slower than the fast kernels, and right for any scale, code and block size.
#pragma once

#include "runtime/kernels/matmul/kernel.h"

/// The scratch that `count` rows need.
size_t qopt_dequantized_scratch_bytes(int64_t count);

/// Multiplies `count` rows of `a` by the columns of a strip whose bits are set in `columns`. The
/// results are at the start of `scratch`, as a whole strip's.
const float *qopt_multiply_dequantized(const qopt_plan *plan, const qopt_matmul_data *a,
                                       int64_t first_row, int64_t count, const qopt_strip *strip,
                                       uint64_t columns, qopt_stage *stage, uint8_t *scratch);

// What qopt_linear_run, of runtime/abi.h, shares with convolution and experts.
#pragma once

#include "runtime/kernels/matmul/matmul.h"

/// Hands the segment its part of a tile, if it has one.
void qopt_segment_deliver(const qopt_segment *segment, const void *tile, int64_t stride,
                          int64_t m_begin, int64_t m_end, int64_t n_begin, int64_t n_end);

/// Moves on by that many codes, and by that many scales and zero points.
void qopt_advance_operand(qopt_matmul_data *data, const qopt_matmul_operand *operand, int64_t codes,
                          int64_t scales);

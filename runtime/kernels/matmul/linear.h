// What qopt_linear_run, of runtime/abi.h, shares with convolution.
#pragma once

#include "runtime/kernels/matmul/matmul.h"

/// Hands the segment its part of a tile, if it has one.
void qopt_segment_deliver(const qopt_segment *segment, const void *tile, int64_t stride,
                          int64_t m_begin, int64_t m_end, int64_t n_begin, int64_t n_end);

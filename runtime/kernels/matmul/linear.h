// The call that compiled code makes for a qopt.linear. Its structs have only 64-bit fields, and
// their meaning is fixed.
#pragma once

#include "runtime/kernels/matmul/matmul.h"

/// A range of the result's columns, which it treats as a matrix of its own.
typedef struct qopt_segment {
  int64_t start, width;
  qopt_epilogue_fn epilogue; ///< If NULL, `context` is a dense buffer to copy the columns to.
  void *context;
} qopt_segment;

/// Hands the segment its part of a tile, if it has one.
void qopt_segment_deliver(const qopt_segment *segment, const void *tile, int64_t stride,
                          int64_t m_begin, int64_t m_end, int64_t n_begin, int64_t n_end);

/// Strides are in elements. Zero points move with the scales.
typedef struct qopt_batch_axis {
  int64_t length;
  int64_t a_stride, a_scale_stride;
  int64_t w_stride, w_scale_stride;
} qopt_batch_axis;

typedef struct qopt_linear_call {
  qopt_matmul matmul;
  int64_t m; ///< Rows in each batch. Epilogues see the batches' rows numbered consecutively.
  qopt_matmul_data a, w;
  const void *packed; ///< If not NULL, it stands in for `w`.
  int64_t num_segments;
  const qopt_segment *segments;
  int64_t batch_rank;
  const qopt_batch_axis *batch;
} qopt_linear_call;

QOPT_API QOPT_MUST_USE qopt_status qopt_linear_run(const qopt_linear_call *call);

// Brings activations, in any format and with any strides, into the form that a kernel reads.
#pragma once

#include "runtime/kernels/matmul/kernel.h"

/// Prepares the chunk at `k` of `rows->count` rows, the first being `first_row` of `a`. Raises each
/// of `magnitudes`, unless that is NULL, to what the kernel's `prepare` returns for its row.
void qopt_prepare_rows(const qopt_plan *plan, const qopt_matmul_data *a, int64_t first_row,
                       int64_t k, const qopt_rows *rows, uint32_t *magnitudes);

/// Whether values up to `magnitude` can be summed against narrow codes, before any scale, without
/// leaving f32's normal range.
static inline bool qopt_is_ordinary_magnitude(uint32_t magnitude) {
  return magnitude == 0 ||
         (magnitude >= qopt_float_bits(0x1p-60F) && magnitude <= qopt_float_bits(0x1p60F));
}

/// Fills `rows` with zeros.
void qopt_clear_rows(const qopt_plan *plan, const qopt_rows *rows);

static inline qopt_rows qopt_slice_rows(const qopt_plan *plan, const qopt_rows *rows, int64_t first,
                                        int64_t count) {
  return (qopt_rows){rows->steps + first * QOPT_CHUNK_ROW_BYTES,
                     rows->terms + first * plan->segments, count,
                     rows->outliers ? rows->outliers + first : NULL};
}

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

/// The time that the busiest thread takes over tiles of this height, in rows of one strip.
int64_t qopt_cost_of_tiles(int64_t rows, int64_t strips, int64_t height);

/// Tiles are as tall as they can be, unless shorter ones share out more evenly. The height is even.
int64_t qopt_choose_tile_rows(int64_t rows, int64_t strips);

/// Fills `rows` with zeros.
void qopt_clear_rows(const qopt_plan *plan, const qopt_rows *rows);

static inline qopt_rows qopt_slice_rows(const qopt_plan *plan, const qopt_rows *rows, int64_t first,
                                        int64_t count) {
  return (qopt_rows){rows->steps + first * QOPT_CHUNK_ROW_BYTES,
                     rows->terms + first * plan->segments, count,
                     rows->outliers ? rows->outliers + first : NULL};
}

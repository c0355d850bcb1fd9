// A product in progress, as the two halves of the driver share it: activations.c and run.c.
#pragma once

#include "runtime/kernels/matmul/rows.h"
#include "runtime/memory.h"

#include <stdatomic.h>

/// One pass over some rows of a product.
typedef struct product {
  _Alignas(QOPT_ALIGNMENT) const qopt_matmul *matmul; ///< Workers share no line with the stack.
  qopt_isa isa;
  qopt_plan plan;
  qopt_packed_layout layout;
  const qopt_matmul_data *a;
  const qopt_matmul_data *w; ///< NULL if `packed` is not.
  const uint8_t *packed;
  qopt_epilogue_fn epilogue;
  void *context;

  int64_t first_row, row_count, tile_rows;
  int64_t chunks, strips;
  int64_t sections;       ///< See tiling.h.
  float *shared_sections; ///< [strip][section][row][QOPT_STRIP] if each is a task, or else NULL.
  _Atomic int64_t *finished_sections; ///< Of each strip.
  qopt_rows rows;                     ///< The first chunk, with its padding. The others follow it.
  float *row_scales;
  uint32_t *row_is_unusual;
  atomic_bool has_unusual_rows, has_unusual_columns;
  _Atomic qopt_status status; ///< The first failure of a worker, and its message.
  char message[128];
} product;

static inline qopt_rows rows_of_chunk(const product *job, int64_t chunk, int64_t first,
                                      int64_t count) {
  return qopt_slice_rows(&job->plan, &job->rows, chunk * job->rows.count + first, count);
}

static inline int64_t padded_rows(int64_t count) {
  return count == 1 ? 1 : qopt_round_up(count, 2);
}

static inline int64_t prepared_row_bytes(const product *job) {
  size_t outlier_bytes = job->plan.split_steps ? sizeof(qopt_outliers) : 0;
  return job->chunks *
             (QOPT_CHUNK_ROW_BYTES + job->plan.segments * sizeof(qopt_row_terms) + outlier_bytes) +
         sizeof *job->row_scales + sizeof *job->row_is_unusual;
}

/// For a caller that shares out strips itself: plans and prepares one tile of rows. The results
/// have the same bits for any number of rows, since the plan is always one for fewer than
/// QOPT_MANY_ROWS.
QOPT_MUST_USE qopt_status qopt_begin_strips(product *job, int64_t rows);
/// Multiplies those rows by one strip, on the thread that prepared them.
QOPT_MUST_USE qopt_status qopt_run_strip(product *job, int64_t strip);

/// Converts the pass's rows for its kernel, into a workspace, and notes which are unusual.
QOPT_MUST_USE qopt_status qopt_prepare_activations(product *job);

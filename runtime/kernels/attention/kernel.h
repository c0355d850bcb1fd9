// What attention's driver and its kernels agree on.
//
// The queries of all heads that share a head of keys form one matrix, so that they read it once.
// Its row r is query r / group, in the group's head r % group. A task is a block of those rows.
//
// A few rows are one block, which is too few tasks for many cores. Their keys are cut into
// sections, and a task takes one. The size is fixed, so the bits do not depend on the number of
// threads.
#pragma once

#include "runtime/exec/parallel.h"
#include "runtime/kernels/attention/attention.h"

#include <stdatomic.h>

enum {
  QOPT_MAX_STREAM_QUERIES = 8, ///< The most rows that count as a few.
  QOPT_SECTION_KEYS = 256,     ///< Whole tiles. Changing it changes results' last bits.
};

/// The softmax over one section of keys, for each row.
typedef struct qopt_attention_section {
  bool is_empty; ///< No row sees any of the keys, and nothing else is set.
  float peaks[QOPT_MAX_STREAM_QUERIES], totals[QOPT_MAX_STREAM_QUERIES];
  _Alignas(64) float sums[]; ///< Weighted sums of values. Each row is padded to whole vectors.
} qopt_attention_section;

typedef struct qopt_attention_job {
  qopt_attention_call call;
  float *out;
  int64_t group, rows;
  int64_t blocks, sections; ///< For each head of keys. At most one of the two is above 1.
  // With several sections: all of them, head by head, and how many of each head's are finished.
  uint8_t *section_data;
  int64_t section_bytes;
  _Atomic int64_t *finished_sections;
  atomic_bool is_out_of_memory;
} qopt_attention_job;

typedef struct qopt_attention_kernel {
  int block_rows;
  qopt_worker_fn run; ///< Its context is a qopt_attention_job.
} qopt_attention_kernel;

extern const qopt_attention_kernel qopt_attention_f32_portable, qopt_attention_f32_avx2,
    qopt_attention_f32_avx512, qopt_attention_bf16_avx512_bf16, qopt_attention_f32_neon,
    qopt_attention_bf16_neon_i8mm;

// What attention's driver and its kernels agree on.
//
// The queries of all heads that share a head of keys form one matrix, so that they read it once.
// Its row r is query r / group, in the group's head r % group. A task is a block of those rows.
#pragma once

#include "runtime/kernels/attention/attention.h"

#include <stdatomic.h>

typedef struct qopt_attention_job {
  qopt_attention_call call;
  float *out;
  int64_t group, rows;
  _Atomic int64_t next_task;
  atomic_bool is_out_of_memory;
} qopt_attention_job;

/// Each takes tasks from a qopt_attention_job until none is left, whatever range it is given.
void qopt_attention_f32_portable(void *context, int64_t begin, int64_t end);
void qopt_attention_f32_avx2(void *context, int64_t begin, int64_t end);
void qopt_attention_f32_avx512(void *context, int64_t begin, int64_t end);
void qopt_attention_bf16_avx512_bf16(void *context, int64_t begin, int64_t end);

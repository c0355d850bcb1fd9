#include "runtime/exec/parallel.h"
#include "runtime/format.h"
#include "runtime/integers.h"
#include "runtime/kernels/attention/kernel.h"
#include "runtime/status.h"

enum { PRODUCTS_PER_THREAD = 1 << 15, ROWS_PER_THREAD = 8 };

typedef struct choice {
  qopt_isa isa;
  bool needs_bf16;
  const char *name;
  qopt_range_fn kernel;
} choice;

static const choice choices[] = {
#if defined(__x86_64__)
    {QOPT_ISA_AVX512_BF16, true, "attention.dot-bf16.avx512-bf16", qopt_attention_bf16_avx512_bf16},
    {QOPT_ISA_AVX512, false, "attention.dot-f32.avx512", qopt_attention_f32_avx512},
    {QOPT_ISA_AVX2, false, "attention.dot-f32.avx2", qopt_attention_f32_avx2},
#endif
    {QOPT_ISA_PORTABLE, false, "attention.dot-f32.portable", qopt_attention_f32_portable},
};

static const choice *choose(const qopt_attention_call *call, qopt_isa isa) {
  bool is_bf16 = call->query.format == QOPT_BF16 && call->key.format == QOPT_BF16 &&
                 call->value.format == QOPT_BF16;
  int row = 0;
  while (row < QOPT_COUNT(choices) - 1 &&
         (!qopt_isa_includes(isa, choices[row].isa) || (choices[row].needs_bf16 && !is_bf16)))
    row++;
  return &choices[row];
}

const char *qopt_attention_describe(const qopt_attention_call *call, qopt_isa isa) {
  return choose(call, isa)->name;
}

qopt_status qopt_attention_run(const qopt_attention_call *call, float *out) {
  qopt_isa isa;
  QOPT_TRY(qopt_isa_current(&isa));
  if (call->batch * call->heads * call->queries * call->value_depth == 0)
    return QOPT_OK;
  if (call->key_heads <= 0 || call->heads % call->key_heads != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "attention: the keys' heads must divide the queries'");

  int64_t group = call->heads / call->key_heads, matrices = call->batch * call->key_heads;
  qopt_attention_job job = {*call, out, group, group * call->queries};
  double products = (double)(matrices * job.rows) * (double)(call->keys * call->depth);
  int64_t threads =
      qopt_min(qopt_get_threads(), matrices * qopt_ceil_div(job.rows, ROWS_PER_THREAD));
  if (products < (double)(threads * PRODUCTS_PER_THREAD))
    threads = (int64_t)(products / PRODUCTS_PER_THREAD);
  qopt_parallel_for(qopt_max(threads, 1), 1, choose(call, isa)->kernel, &job);
  return job.is_out_of_memory ? qopt_fail(QOPT_OUT_OF_MEMORY, "attention: out of memory") : QOPT_OK;
}

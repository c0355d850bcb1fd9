#include "runtime/exec/parallel.h"
#include "runtime/format.h"
#include "runtime/integers.h"
#include "runtime/kernels/attention/kernel.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <math.h>
#include <string.h>

enum { PRODUCTS_PER_THREAD = 1 << 15 };

typedef struct choice {
  qopt_isa isa;
  bool needs_bf16;
  const char *name;
  const qopt_attention_kernel *kernel;
} choice;

/// Another architecture's kernel has no code here, only the rows of its blocks.
#define X86(name, rows) QOPT_ON_X86(&qopt_attention_##name, &(qopt_attention_kernel){rows})
#define ARM(name, rows) QOPT_ON_ARM(&qopt_attention_##name, &(qopt_attention_kernel){rows})

static const choice choices[] = {
    {QOPT_ISA_AVX512_BF16, true, "attention.dot-bf16.avx512-bf16", X86(bf16_avx512_bf16, 64)},
    {QOPT_ISA_AVX512, false, "attention.dot-f32.avx512", X86(f32_avx512, 64)},
    {QOPT_ISA_AVX2, false, "attention.dot-f32.avx2", X86(f32_avx2, 24)},
    {QOPT_ISA_NEON_I8MM, true, "attention.dot-bf16.neon-i8mm", ARM(bf16_neon_i8mm, 16)},
    {QOPT_ISA_NEON, false, "attention.dot-f32.neon", ARM(f32_neon, 16)},
    {QOPT_ISA_PORTABLE, false, "attention.dot-f32.portable", &qopt_attention_f32_portable},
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

static qopt_attention_job job_of(const qopt_attention_call *call, qopt_isa isa, float *out) {
  int64_t group = call->heads / call->key_heads, rows = group * call->queries;
  int64_t sections =
      rows <= QOPT_MAX_STREAM_QUERIES ? qopt_ceil_div(call->keys, QOPT_SECTION_KEYS) : 1;
  return (qopt_attention_job){*call,
                              out,
                              group,
                              rows,
                              .blocks = qopt_ceil_div(rows, choose(call, isa)->kernel->block_rows),
                              .sections = qopt_max(sections, 1)};
}

int64_t qopt_attention_tasks(const qopt_attention_call *call, qopt_isa isa) {
  if (call->key_heads <= 0)
    return 0;
  qopt_attention_job job = job_of(call, isa, NULL);
  return call->batch * call->key_heads * job.blocks * job.sections;
}

static qopt_status claim_sections(qopt_attention_job *job, int64_t matrices) {
  int64_t row_bytes = qopt_round_up(job->call.value_depth * (int64_t)sizeof(float), QOPT_ALIGNMENT);
  job->section_bytes = (int64_t)sizeof(qopt_attention_section) + job->rows * row_bytes;
  size_t bytes = matrices * job->sections * job->section_bytes;
  job->section_data = qopt_workspace(QOPT_WORKSPACE_SECTIONS, bytes + matrices * sizeof(int64_t));
  if (!job->section_data)
    return QOPT_OUT_OF_MEMORY;
  job->finished_sections = memset(job->section_data + bytes, 0, matrices * sizeof(int64_t));
  return QOPT_OK;
}

qopt_status qopt_attention_run(const qopt_attention_call *call, float *out) {
  qopt_isa isa;
  QOPT_TRY(qopt_isa_current(&isa));
  if (call->batch * call->heads * call->queries * call->value_depth == 0)
    return QOPT_OK;
  if (call->key_heads <= 0 || call->heads % call->key_heads != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "attention: the keys' heads must divide the queries'");

  qopt_attention_job job = job_of(call, isa, out);
  int64_t matrices = call->batch * call->key_heads, per_matrix = job.blocks * job.sections;
  if (job.sections > 1)
    QOPT_TRY(claim_sections(&job, matrices));
  double products = (double)job.rows * (double)(call->keys * call->depth) / (double)per_matrix;
  int64_t grain = (int64_t)ceil(PRODUCTS_PER_THREAD / fmax(products, 1));
  // A thread that takes consecutive sections prefetches from one into the next.
  if (job.sections > 1)
    qopt_parallel_tasks(matrices * per_matrix, grain, choose(call, isa)->kernel->run, &job);
  else
    qopt_parallel_queue(matrices * per_matrix, grain, choose(call, isa)->kernel->run, &job);
  return job.is_out_of_memory ? qopt_fail(QOPT_OUT_OF_MEMORY, "attention: out of memory") : QOPT_OK;
}

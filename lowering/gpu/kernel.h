// A fused kernel as a GPU kernel, in which each block of threads takes one tile.
//
// Its parameters are the address of each argument and result, the address of its part of the
// workspace, and then the values of `sizes`.
#pragma once

#include "lowering/emit/emit.h"
#include "lowering/plan/schedule.h"

typedef struct qopt_gpu_kernel_code {
  int number; ///< Its place among the module's kernels, which also names it.
  int threads;
  int64_t shared_bytes;
  int64_t workspace_bytes; ///< For each block.
  qopt_dim blocks;
  qopt_sizes sizes;
} qopt_gpu_kernel_code;

/// The blocks of threads in a launch, once qopt_plan_block has chosen the tile.
qopt_dim qopt_count_blocks(const qopt_schedule *schedule);

/// `code->number` is set already. Returns false after emitting an error.
bool emit_gpu_kernel(const qopt_emitter *in_module, MlirOperation kernel,
                     qopt_gpu_kernel_code *code);

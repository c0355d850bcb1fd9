// Running an entry of a GPU module. The entry's function runs on the CPU, where it checks sizes and
// queues kernels through the calls below.
#pragma once

#include "runtime/module/module.h"

/// Every buffer of a launch starts at a multiple of this.
enum { QOPT_GPU_ALIGNMENT = 16 };

/// Fails unless the entry is one of a GPU module.
QOPT_MUST_USE qopt_status qopt_expect_gpu_entry(const qopt_entry *entry);

/// Calls the entry on dense `buffers` in CPU memory, which `inputs` and `outputs` describe. It
/// copies them to the first GPU, runs, waits, and copies back those that the entry writes.
QOPT_MUST_USE qopt_status qopt_gpu_call_on_copies(const qopt_entry *entry, const DLTensor *inputs,
                                                  const DLTensor *outputs, void *const *buffers,
                                                  const int64_t *sizes);

// Reading a module of any version. runtime/abi.h has its structs.
#pragma once

#include "runtime/abi.h"

/// NULL for a module that runs on the CPU.
static inline qopt_gpu_code *qopt_module_gpu_code(const qopt_module *module) {
  return module->version >= QOPT_GPU_MODULE_VERSION ? module->gpu : NULL;
}

/// Fails as a call with these inputs would before it runs anything. That is more than
/// qopt_entry_output_shapes checks: the entry's requirements, and its slices. Only for a module
/// that this build of qopt has compiled for the CPU.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_check_inputs(const qopt_entry *entry,
                                                           const DLTensor *inputs, int num_inputs);

// Reading a module of any version. runtime/abi.h has its structs.
#pragma once

#include "runtime/abi.h"

/// NULL for a module that runs on the CPU.
static inline qopt_gpu_code *qopt_module_gpu_code(const qopt_module *module) {
  return module->version >= QOPT_GPU_MODULE_VERSION ? module->gpu : NULL;
}

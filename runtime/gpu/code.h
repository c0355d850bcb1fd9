// A module's GPU code, as compiled libraries store it, and its copies on the GPUs.
#pragma once

#include "runtime/module/module.h"

/// The kernels and weights on one GPU.
typedef struct qopt_gpu_copy {
  struct qopt_gpu_copy *next;
  int device;
  struct CUmod_st *module;
  struct CUfunc_st **kernels;
  void **weights;
} qopt_gpu_copy;

/// Finds the module's copy on a GPU, which the first call makes.
QOPT_MUST_USE qopt_status qopt_gpu_load(const qopt_module *module, int device,
                                        const qopt_gpu_copy **copy);
/// Gives up one handle of the code. The last frees its copies.
void qopt_gpu_release(qopt_gpu_code *code);

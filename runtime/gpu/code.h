// A module's GPU code, as compiled libraries store it, and its copies on the GPUs.
#pragma once

#include "runtime/module/module.h"

/// A kernel's name in the PTX, from its number.
#define QOPT_GPU_KERNEL_NAME "qopt_kernel%d"

typedef struct qopt_gpu_kernel {
  int64_t threads, shared_bytes; ///< Of each block.
} qopt_gpu_kernel;

/// Unlike the rest of a module, it lies in memory that can be written.
struct qopt_gpu_code {
  int64_t architecture; ///< 80, 89, 90 or 100.
  const char *ptx;
  int64_t num_kernels;
  const qopt_gpu_kernel *kernels;
  int64_t num_weights;
  const int64_t *weight_bytes;
  struct qopt_gpu_copy *_Atomic copies; ///< A list, which starts empty.
  _Atomic int64_t num_handles;          ///< From qopt_module_load. It starts at 0.
};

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

#include "runtime/gpu/launch.h"

#include "runtime/gpu/code.h"
#include "runtime/gpu/driver.h"
#include "runtime/status.h"

#include <inttypes.h>
#include <stdlib.h>

/// The call that this thread is making.
typedef struct gpu_call {
  const qopt_gpu_code *code;
  const qopt_gpu_copy *copy;
  const qopt_gpu_queue *queue; ///< NULL in a dry run, which only finds the workspace's size.
  void *const *weights;
  size_t workspace_bytes;
} gpu_call;

static _Thread_local gpu_call *current;

// ---- What compiled code calls ----

void *const *qopt_gpu_weights(void) {
  return current->weights;
}

qopt_status qopt_gpu_workspace(size_t bytes, void **workspace) {
  const qopt_gpu_queue *queue = current->queue;
  current->workspace_bytes = bytes;
  *workspace = queue ? queue->workspace : NULL;
  size_t given = *workspace ? queue->workspace_bytes : 0;
  return !queue || bytes <= given
             ? QOPT_OK
             : qopt_fail(QOPT_INVALID_ARGUMENT,
                         "the call needs a workspace of %zu bytes, but got %zu", bytes, given);
}

qopt_status qopt_gpu_launch(int64_t kernel, int64_t blocks, void **parameters) {
  if (blocks > INT32_MAX)
    return qopt_fail(QOPT_UNSUPPORTED, "needs %" PRId64 " blocks of threads; a GPU has 2^31 - 1",
                     blocks);
  if (!current->queue || blocks == 0)
    return QOPT_OK;
  qopt_gpu_kernel size = current->code->kernels[kernel];
  return qopt_cuda_check(qopt_cuda.cuLaunchKernel(current->copy->kernels[kernel], blocks, 1, 1,
                                                  size.threads, 1, 1, size.shared_bytes,
                                                  current->queue->stream, parameters, NULL),
                         "cannot launch a kernel");
}

qopt_status qopt_gpu_copy_bytes(void *to, const void *from, size_t bytes) {
  if (!current->queue || bytes == 0)
    return QOPT_OK;
  return qopt_cuda_check(qopt_cuda.cuMemcpyDtoDAsync_v2((CUdeviceptr)to, (CUdeviceptr)from, bytes,
                                                        current->queue->stream),
                         "cannot update an input");
}

// ---- Calls ----

qopt_status qopt_expect_gpu_entry(const qopt_entry *entry) {
  return qopt_module_gpu_code(entry->module)
             ? QOPT_OK
             : qopt_fail(QOPT_INVALID_ARGUMENT, "%s: was compiled for the CPU, not for a GPU",
                         entry->name);
}

static qopt_status run(const qopt_entry *entry, void *const *buffers, const int64_t *sizes,
                       gpu_call *call) {
  current = call;
  qopt_status status = entry->run(entry, buffers, sizes);
  current = NULL;
  return status;
}

qopt_status qopt_entry_workspace_bytes_unchecked(const qopt_entry *entry, const int64_t *sizes,
                                                 size_t *bytes) {
  QOPT_TRY(qopt_expect_gpu_entry(entry));
  void **nowhere = calloc(entry->num_inputs + entry->num_outputs + 1, sizeof *nowhere);
  if (!nowhere)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  gpu_call dry = {.weights = (void *const *)entry->module->weights};
  qopt_status status = run(entry, nowhere, sizes, &dry);
  free(nowhere);
  *bytes = dry.workspace_bytes;
  return status;
}

qopt_status qopt_entry_launch_unchecked(const qopt_entry *entry, void *const *buffers,
                                        const int64_t *sizes, const qopt_gpu_queue *queue) {
  QOPT_TRY(qopt_expect_gpu_entry(entry));
  if ((uintptr_t)queue->workspace % QOPT_GPU_ALIGNMENT != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "%s: the workspace must start at a multiple of %d bytes", entry->name,
                     QOPT_GPU_ALIGNMENT);
  gpu_call call = {entry->module->gpu, .queue = queue};
  QOPT_TRY(qopt_gpu_load(entry->module, queue->device, &call.copy));
  call.weights = call.copy->weights;
  QOPT_TRY(qopt_gpu_enter(queue->device));
  qopt_status status = run(entry, buffers, sizes, &call);
  qopt_gpu_leave();
  return status;
}

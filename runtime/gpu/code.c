#include "runtime/gpu/code.h"

#include "runtime/gpu/driver.h"
#include "runtime/status.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

/// Loading and freeing may come in the middle of a stream's capture, and are no part of it.
static CUstreamCaptureMode exchange_capture_mode(CUstreamCaptureMode mode) {
  qopt_cuda.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

static qopt_status check_architecture(const qopt_gpu_code *code, int device) {
  int best;
  QOPT_TRY(qopt_gpu_architecture(device, &best));
  if (code->architecture <= best)
    return QOPT_OK;
  return qopt_fail(QOPT_UNSUPPORTED,
                   "the module was compiled for sm_%" PRId64
                   ", which GPU %d cannot run; recompile it with --gpu=sm_%d",
                   code->architecture, device, best);
}

static qopt_status load_kernels(const qopt_gpu_code *code, qopt_gpu_copy *copy) {
  char log[1024] = "";
  CUjit_option options[] = {QOPT_CU_JIT_ERROR_LOG_BUFFER, QOPT_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  qopt_status status = qopt_cuda_check(
      qopt_cuda.cuModuleLoadDataEx(&copy->module, code->ptx, QOPT_COUNT(options), options, values),
      "the driver cannot compile the kernels");
  if (status != QOPT_OK)
    return qopt_fail(status, "%s%s%s", qopt_last_error(), *log ? "\n" : "", log);
  for (int i = 0; i < code->num_kernels; i++) {
    char name[64];
    snprintf(name, sizeof name, QOPT_GPU_KERNEL_NAME, i);
    QOPT_TRY(qopt_cuda_check(qopt_cuda.cuModuleGetFunction(&copy->kernels[i], copy->module, name),
                             name));
    QOPT_TRY(qopt_cuda_check(
        qopt_cuda.cuFuncSetAttribute(copy->kernels[i],
                                     QOPT_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     (int)code->kernels[i].shared_bytes),
        name));
  }
  return QOPT_OK;
}

static qopt_status load_weights(const qopt_module *module, qopt_gpu_copy *copy) {
  const qopt_gpu_code *code = module->gpu;
  const char *what = "cannot copy the weights to the GPU";
  for (int64_t i = 0; i < code->num_weights; i++) {
    CUdeviceptr weight;
    QOPT_TRY(qopt_cuda_check(qopt_cuda.cuMemAlloc_v2(&weight, code->weight_bytes[i]), what));
    copy->weights[i] = (void *)weight;
    QOPT_TRY(qopt_cuda_check(
        qopt_cuda.cuMemcpyHtoD_v2(weight, module->weights[i], code->weight_bytes[i]), what));
  }
  // A copy may return before it has arrived, and other streams would not wait for it.
  return code->num_weights ? qopt_cuda_check(qopt_cuda.cuStreamSynchronize(NULL), what) : QOPT_OK;
}

/// The copy's context is current.
static void free_copy(const qopt_gpu_code *code, qopt_gpu_copy *copy) {
  for (int64_t i = 0; i < code->num_weights && copy->weights[i]; i++)
    qopt_cuda.cuMemFree_v2((CUdeviceptr)copy->weights[i]);
  if (copy->module)
    qopt_cuda.cuModuleUnload(copy->module);
  free(copy);
}

/// The GPU's context is current.
static qopt_status fill_copy(const qopt_module *module, int device) {
  qopt_gpu_code *code = module->gpu;
  qopt_gpu_copy *copy =
      calloc(1, sizeof *copy + (code->num_kernels + code->num_weights) * sizeof(void *));
  if (!copy)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  *copy = (qopt_gpu_copy){code->copies, device, .kernels = (CUfunction *)(copy + 1),
                          .weights = (void **)(copy + 1) + code->num_kernels};
  qopt_status status = load_kernels(code, copy);
  if (status == QOPT_OK)
    status = load_weights(module, copy);
  if (status == QOPT_OK)
    code->copies = copy;
  else
    free_copy(code, copy);
  return status;
}

static qopt_status add_copy(const qopt_module *module, int device) {
  QOPT_TRY(check_architecture(module->gpu, device));
  QOPT_TRY(qopt_gpu_enter(device));
  CUstreamCaptureMode mode = exchange_capture_mode(QOPT_CU_STREAM_CAPTURE_MODE_RELAXED);
  qopt_status status = fill_copy(module, device);
  exchange_capture_mode(mode);
  qopt_gpu_leave();
  return status;
}

static const qopt_gpu_copy *find_copy(qopt_gpu_code *code, int device) {
  const qopt_gpu_copy *copy = code->copies;
  while (copy && copy->device != device)
    copy = copy->next;
  return copy;
}

qopt_status qopt_gpu_load(const qopt_module *module, int device, const qopt_gpu_copy **copy) {
  *copy = find_copy(module->gpu, device);
  if (*copy)
    return QOPT_OK;
  pthread_mutex_lock(&loading);
  qopt_status status = find_copy(module->gpu, device) ? QOPT_OK : add_copy(module, device);
  pthread_mutex_unlock(&loading);
  *copy = find_copy(module->gpu, device);
  return status;
}

void qopt_gpu_release(qopt_gpu_code *code) {
  if (--code->num_handles > 0)
    return;
  for (qopt_gpu_copy *copy = atomic_exchange(&code->copies, NULL), *next; copy; copy = next) {
    next = copy->next;
    if (qopt_gpu_enter(copy->device) != QOPT_OK) { // The context has gone, with all that it held.
      free(copy);
      continue;
    }
    CUstreamCaptureMode mode = exchange_capture_mode(QOPT_CU_STREAM_CAPTURE_MODE_RELAXED);
    free_copy(code, copy);
    exchange_capture_mode(mode);
    qopt_gpu_leave();
  }
}

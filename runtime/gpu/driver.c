#include "runtime/gpu/driver.h"

#include "runtime/status.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { MAX_DEVICES = 64 };

struct qopt_cuda_driver qopt_cuda;

static char problem[512]; ///< Why the driver cannot be used; empty if it can.
static int num_devices;
static _Atomic(CUcontext) contexts[MAX_DEVICES];

static const char *message_of(CUresult result) {
  const char *message = NULL;
  qopt_cuda.cuGetErrorString(result, &message);
  return message ? message : "an unknown error";
}

qopt_status qopt_cuda_check(CUresult result, const char *what) {
  if ((int)result == QOPT_CUDA_SUCCESS)
    return QOPT_OK;
  return qopt_fail((int)result == QOPT_CUDA_ERROR_OUT_OF_MEMORY ? QOPT_OUT_OF_MEMORY
                                                                : QOPT_INVALID_ARGUMENT,
                   "%s: CUDA error %d: %s", what, (int)result, message_of(result));
}

static void open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    snprintf(problem, sizeof problem, "no NVIDIA driver is installed: %s", dlerror());
    return;
  }
#define FIND_CALL(name, ...)                                                                       \
  *(void **)&qopt_cuda.name = dlsym(library, #name);                                               \
  if (!qopt_cuda.name)                                                                             \
    snprintf(problem, sizeof problem, "the NVIDIA driver is too old: it lacks %s", #name);
  QOPT_CUDA_CALLS(FIND_CALL)
  if (*problem)
    return;
  CUresult result = qopt_cuda.cuInit(0);
  if (!result)
    result = qopt_cuda.cuDeviceGetCount(&num_devices);
  if (result)
    snprintf(problem, sizeof problem, "the NVIDIA driver cannot start: %s", message_of(result));
}

static qopt_status find_device(int number, CUdevice *device) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_driver);
  if (*problem)
    return qopt_fail(QOPT_UNSUPPORTED, "%s", problem);
  if (number < 0 || number >= num_devices || number >= MAX_DEVICES)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "there is no GPU number %d; this process sees %d",
                     number, num_devices);
  return qopt_cuda_check(qopt_cuda.cuDeviceGet(device, number), "cannot find the GPU");
}

static qopt_status query(CUdevice device, CUdevice_attribute attribute, int *value) {
  return qopt_cuda_check(qopt_cuda.cuDeviceGetAttribute(value, attribute, device),
                         "cannot query the GPU");
}

qopt_status qopt_gpu_architecture(int number, int *architecture) {
  CUdevice device = 0;
  int major = 0, minor = 0;
  QOPT_TRY(find_device(number, &device));
  QOPT_TRY(query(device, QOPT_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
  QOPT_TRY(query(device, QOPT_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
  // The driver compiles PTX for any later GPU, except that sm_100's FP4 casts are its family's own.
  *architecture = major == 10 ? 100 : major >= 9 ? 90 : minor >= 9 ? 89 : 80;
  if (major >= 8)
    return QOPT_OK;
  char name[128] = "";
  qopt_cuda.cuDeviceGetName(name, sizeof name, device);
  return qopt_fail(QOPT_UNSUPPORTED, "GPU %d (%s) is sm_%d%d, but qopt needs sm_80 or later",
                   number, name, major, minor);
}

/// The contexts are kept for as long as the process, as the CUDA runtime keeps them.
qopt_status qopt_gpu_enter(int number) {
  CUcontext context = number >= 0 && number < MAX_DEVICES ? contexts[number] : NULL;
  if (!context) {
    CUdevice device = 0;
    QOPT_TRY(find_device(number, &device));
    QOPT_TRY(qopt_cuda_check(qopt_cuda.cuDevicePrimaryCtxRetain(&context, device),
                             "cannot start the GPU"));
    contexts[number] = context;
  }
  return qopt_cuda_check(qopt_cuda.cuCtxPushCurrent_v2(context), "cannot use the GPU");
}

void qopt_gpu_leave(void) {
  qopt_cuda.cuCtxPopCurrent_v2(&(CUcontext){NULL});
}

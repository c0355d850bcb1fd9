// The CUDA driver, which is opened when a GPU is first needed. qopt builds without CUDA's headers,
// so the little that it uses is declared here. A test checks it against cuda.h.
#pragma once

#include <qopt/runtime.h>

#ifndef CUDA_VERSION
typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUjit_option,
    CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
#endif

#define QOPT_CUDA_CONSTANTS(CONSTANT)                                                              \
  CONSTANT(CUDA_SUCCESS, 0)                                                                        \
  CONSTANT(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                            \
  CONSTANT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                       \
  CONSTANT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                       \
  CONSTANT(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                     \
  CONSTANT(CU_JIT_ERROR_LOG_BUFFER, 5)                                                             \
  CONSTANT(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                  \
  CONSTANT(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define QOPT_CUDA_CALLS(CALL)                                                                      \
  CALL(cuInit, unsigned)                                                                           \
  CALL(cuGetErrorString, CUresult, const char **)                                                  \
  CALL(cuDeviceGetCount, int *)                                                                    \
  CALL(cuDeviceGet, CUdevice *, int)                                                               \
  CALL(cuDeviceGetName, char *, int, CUdevice)                                                     \
  CALL(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                                  \
  CALL(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                            \
  CALL(cuCtxPushCurrent_v2, CUcontext)                                                             \
  CALL(cuCtxPopCurrent_v2, CUcontext *)                                                            \
  CALL(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)                                   \
  CALL(cuModuleLoadDataEx, CUmodule *, const void *, unsigned, CUjit_option *, void **)            \
  CALL(cuModuleUnload, CUmodule)                                                                   \
  CALL(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                  \
  CALL(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                                  \
  CALL(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,     \
       unsigned, CUstream, void **, void **)                                                       \
  CALL(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                       \
  CALL(cuMemFree_v2, CUdeviceptr)                                                                  \
  CALL(cuMemcpyHtoD_v2, CUdeviceptr, const void *, size_t)                                         \
  CALL(cuMemcpyDtoH_v2, void *, CUdeviceptr, size_t)                                               \
  CALL(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                           \
  CALL(cuStreamSynchronize, CUstream)

#define QOPT_DEFINE_CONSTANT(name, value) QOPT_##name = (value),
enum { QOPT_CUDA_CONSTANTS(QOPT_DEFINE_CONSTANT) };
#undef QOPT_DEFINE_CONSTANT

/// The driver's functions. They are there once qopt_gpu_architecture or qopt_gpu_enter has
/// succeeded.
extern struct qopt_cuda_driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define QOPT_DECLARE_CALL(name, ...) CUresult (*name)(__VA_ARGS__);
  QOPT_CUDA_CALLS(QOPT_DECLARE_CALL)
#undef QOPT_DECLARE_CALL
} qopt_cuda;

/// Fails with "WHAT: the driver's message" unless `result` is success.
QOPT_MUST_USE qopt_status qopt_cuda_check(CUresult result, const char *what);

/// The best of qopt's architectures for GPU number `device`. Fails if there is no driver, no such
/// GPU, or one too old for qopt.
QOPT_API QOPT_MUST_USE qopt_status qopt_gpu_architecture(int device, int *architecture);

/// Makes the GPU's primary context this thread's, until qopt_gpu_leave.
QOPT_MUST_USE qopt_status qopt_gpu_enter(int device);
void qopt_gpu_leave(void);

// What the stand-in exports: a part of CUDA's driver interface, and a few calls for tests.
//
// STANDIN_GPUS lists the devices' capabilities, as in "100,80". It is "90" if unset, and cuInit
// reads it. STANDIN_SABOTAGE spoils PTX as it is loaded: "barrier" drops every barrier but a
// function's first, and "shuffle" halves the lane mask of each butterfly.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  INVALID_PTX = 218,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_TIMEOUT = 702,
  ASSERTION_FAILED = 710,
  MISALIGNED_ADDRESS = 716,
  LAUNCH_FAILED = 719,
} Result;

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 }; // Attributes of a device.
enum { MAX_DYNAMIC_SHARED_BYTES = 8 };                 // An attribute of a function.
enum { ERROR_LOG = 5, ERROR_LOG_BYTES = 6 };           // Options for loading a module.

typedef struct Context Context;
typedef struct Module Module;
typedef struct Function Function;

#pragma GCC visibility push(default)

Result cuInit(unsigned flags);
Result cuDeviceGet(int *device, int ordinal);
Result cuDeviceGetCount(int *count);
Result cuDeviceGetAttribute(int *value, int attribute, int device);
Result cuDeviceGetName(char *name, int size, int device);
Result cuDevicePrimaryCtxRetain(Context **context, int device);
Result cuDevicePrimaryCtxRelease_v2(int device);
Result cuCtxGetCurrent(Context **context);
Result cuCtxPushCurrent_v2(Context *context);
Result cuCtxPopCurrent_v2(Context **context);
Result cuModuleLoadDataEx(Module **module, const void *text, unsigned option_count,
                          const int *options, void **values);
Result cuModuleUnload(Module *module);
Result cuModuleGetFunction(Function **kernel, Module *module, const char *name);
Result cuFuncSetAttribute(Function *kernel, int attribute, int value);
/// Runs the kernel before it returns. A failure does not affect later calls.
Result cuLaunchKernel(Function *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void *stream, void **parameters, void **extra);
Result cuMemAlloc_v2(uint64_t *address, size_t bytes);
Result cuMemFree_v2(uint64_t address);
Result cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes);
Result cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes);
Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream);
Result cuStreamSynchronize(void *stream);
/// Gives the details of this thread's last failure, if `result` is what that call returned.
Result cuGetErrorString(Result result, const char **text);
Result cuThreadExchangeStreamCaptureMode(int *mode);

/// Makes host memory count as device memory. Ranges may overlap and repeat.
void standin_allow(void *address, size_t bytes);
/// Undoes every `standin_allow`.
void standin_forget(void);
/// Gives a total since the library was loaded, or -1 for an unknown name: "launches",
/// "allocations" (with module loads), "synchronizations" (with blocking copies), and for kernels'
/// use of global memory "bytes_read", "bytes_written" and "narrow_reads" (of under 16 bytes).
int64_t standin_count(const char *what);
/// Gives the stream of the last launch or asynchronous copy.
void *standin_last_stream(void);

#pragma GCC visibility pop

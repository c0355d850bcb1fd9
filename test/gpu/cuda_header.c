// Compiled, never run: qopt's declarations of the driver must be those of CUDA's own header.
// test_gpu_toolkit.py puts that header first. Without it, this checks qopt's against themselves.
#include "runtime/gpu/driver.h"

#ifdef CUDA_VERSION
#define CHECK_CONSTANT(name, value) _Static_assert((name) == (value), #name);
QOPT_CUDA_CONSTANTS(CHECK_CONSTANT)

#define CHECK_CALL(name, ...)                                                                      \
  _Static_assert(__builtin_types_compatible_p(__typeof__(&(name)), __typeof__(qopt_cuda.name)),    \
                 #name);
QOPT_CUDA_CALLS(CHECK_CALL)
#endif

#define IS(type, other) __builtin_types_compatible_p(type, other)
_Static_assert(IS(CUresult, unsigned) && IS(CUdevice_attribute, unsigned), "enums");
_Static_assert(IS(CUfunction_attribute, unsigned) && IS(CUjit_option, unsigned), "enums");
_Static_assert(IS(CUstreamCaptureMode, unsigned) && IS(CUdevice, int), "numbers");
_Static_assert(IS(CUdeviceptr, unsigned long long), "addresses");

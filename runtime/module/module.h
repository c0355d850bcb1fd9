// The module interface, as compiled libraries store it. Every later runtime reads every version.
#pragma once

#include <qopt/runtime.h>

enum {
  QOPT_CPU_MODULE_VERSION = 1,
  QOPT_GPU_MODULE_VERSION = 2,                  ///< It adds the module's last field.
  QOPT_MODULE_VERSION = QOPT_GPU_MODULE_VERSION ///< The newest.
};

typedef struct qopt_gpu_code qopt_gpu_code;

/// The function that qopt_module_load looks for; it returns the module.
#define QOPT_MODULE_SYMBOL "qopt_library_module"

/// A dynamic size, read off an input: its `axis` has length size * factor + offset.
typedef struct qopt_size_spec {
  const char *name;
  int64_t input; ///< -1 if no shape gives it, which leaves only unchecked calls.
  int64_t axis, factor, offset;
} qopt_size_spec;

/// Dynamic axes are computed by postfix code of (step, operand) pairs.
typedef enum qopt_shape_step {
  QOPT_STEP_END = 0, ///< Pops the length of the next dynamic axis.
  QOPT_STEP_CONSTANT = 1,
  QOPT_STEP_SIZE = 2,
  QOPT_STEP_ADD = 3,
  QOPT_STEP_MULTIPLY = 4,
  QOPT_STEP_FLOOR_DIVIDE = 5, ///< By the operand.
} qopt_shape_step;
enum { QOPT_SHAPE_STACK = 64 };

typedef qopt_status (*qopt_run_fn)(const qopt_entry *entry, void *const *buffers,
                                   const int64_t *sizes);

struct qopt_entry {
  const qopt_module *module;
  const char *name;
  int64_t num_inputs, num_outputs, num_sizes;
  int64_t
      is_strided; ///< Compiled for inputs that are not dense, which leaves only unchecked calls.
  const qopt_tensor_spec *tensors; ///< Inputs, then outputs.
  const qopt_size_spec *sizes;
  const int64_t *shape_code; ///< For the dynamic axes of `tensors`, in order.
  qopt_run_fn run;
};

struct qopt_module {
  int64_t version;
  int64_t isa;
  const char *report;
  int64_t num_entries;
  const qopt_entry *entries;
  const void *const *weights;
  void (*release)(const qopt_module *module); ///< NULL if there is nothing to free.
  qopt_gpu_code *gpu;                         ///< A module of version 1 may end before this field.
};

/// NULL for a module that runs on the CPU.
static inline qopt_gpu_code *qopt_module_gpu_code(const qopt_module *module) {
  return module->version >= QOPT_GPU_MODULE_VERSION ? module->gpu : NULL;
}

// ---- What compiled code calls ----

/// Fails with "WHAT VALUE is not in [0, LIMIT)".
QOPT_API QOPT_MUST_USE qopt_status qopt_fail_range(const char *what, int64_t value, int64_t limit);
/// Fails for a tensor with more elements than qopt's limit.
QOPT_API QOPT_MUST_USE qopt_status qopt_fail_too_large(double elements);
/// Returns `status`, and if it is a failure puts `place` before its message.
QOPT_API QOPT_MUST_USE qopt_status qopt_locate_failure(qopt_status status, const char *place);
/// Room for the tensors between one call's kernels.
QOPT_API QOPT_MUST_USE qopt_status qopt_call_workspace(size_t bytes, void **workspace);

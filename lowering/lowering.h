// From fused kernels to the LLVM dialect, in three passes: schedule, plan launches, and emit.
#pragma once

#include "dialect/interface.h"
#include "lowering/weights/weight.h"
#include "runtime/gpu/code.h"

/// Marks the nested module that holds a GPU's kernels, and gives its architecture.
#define QOPT_GPU_MODULE "qopt.gpu"

/// What lowering leaves besides the IR.
typedef struct qopt_lowered {
  bool is_timed; ///< Set it before lowering to end each launch with a qopt_stopwatch_lap.
  bool is_lowered;
  qopt_interface *interface;    ///< Lives as long as the context.
  qopt_weight *weights;         ///< stb_ds array.
  json_t *kernels;              ///< The report's list of launches.
  const qopt_target *target;    ///< The context's.
  qopt_gpu_kernel *gpu_kernels; ///< stb_ds array.
} qopt_lowered;

/// The oldest interface version that can say the module, so that older runtimes read it if they
/// can.
static inline int qopt_module_version(const qopt_lowered *lowered) {
  return lowered->target->gpu ? QOPT_GPU_MODULE_VERSION : QOPT_CPU_MODULE_VERSION;
}

// Each pass returns false after emitting an error.

/// Chooses each kernel's tile and sweeps. See plan/schedule_ir.c.
bool qopt_pass_schedule(qopt_context *context, MlirOperation module);
/// Puts a qopt.launch before each piece of an entry's work. See plan/launches.h.
bool qopt_pass_plan_launches(qopt_context *context, MlirOperation module);
/// Replaces the module's functions by LLVM ones, whose bodies still hold arith, math and scf.
bool qopt_emit_kernels(qopt_context *context, MlirOperation module, qopt_lowered *lowered);
void qopt_lowered_free(qopt_lowered *lowered);

/// The symbol of the qopt_run_fn of entry number `index`.
qopt_label qopt_entry_symbol(int index);

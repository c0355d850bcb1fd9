// How a target's fused kernels are launched: on this CPU's threads, or on a GPU.
#pragma once

#include "lowering/emit/entry.h"
#include "lowering/plan/schedule.h"

typedef struct qopt_launcher {
  /// Gives the launch its `impl`, its tasks and its scratch. It may change the schedule.
  void (*plan_kernel)(qopt_launch *launch, MlirOperation call, qopt_schedule *schedule);

  /// Optional: adds what the module needs before its entries are written.
  void (*begin_module)(qopt_module_writer *module);
  /// The runtime function that gives a call its workspace.
  const char *workspace_function;
  /// The address of the module's weight table, given that of its qopt_module.
  MlirValue (*emit_weight_table)(qopt_emitter *e, MlirValue module);
  /// Generates the kernel on first use, and launches it.
  void (*emit_kernel)(qopt_entry_writer *w, MlirOperation call);
  /// The arguments are those of memcpy.
  void (*emit_copy)(qopt_entry_writer *w, const MlirValue arguments[3]);
  const char *copy_name; ///< For the report.
} qopt_launcher;

extern const qopt_launcher qopt_cpu_launcher, qopt_gpu_launcher;

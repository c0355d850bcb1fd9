// From fused kernels to the LLVM dialect.
#pragma once

#include "dialect/interface.h"
#include "runtime/cpu.h"

/// Data that compiled code reads through its module's weight table.
typedef struct qopt_weight {
  const void *data; ///< Lives as long as the context.
  size_t bytes;
} qopt_weight;

/// What lowering leaves besides the IR.
typedef struct qopt_lowered {
  qopt_isa isa;  ///< Set before lowering, like the next.
  bool is_timed; ///< Each launch ends with a qopt_stopwatch_lap.
  bool is_lowered;
  qopt_interface *interface; ///< Lives as long as the context.
  qopt_weight *weights;      ///< stb_ds array.
  json_t *kernels;           ///< The report's list of launches.
} qopt_lowered;

/// Replaces the module's functions by LLVM ones, whose bodies still hold arith, math and scf.
/// Returns false after emitting an error.
bool qopt_lower(qopt_context *context, MlirOperation module, qopt_lowered *lowered);
void qopt_lowered_free(qopt_lowered *lowered);

/// The symbol of the qopt_run_fn of entry number `index`.
qopt_label qopt_entry_symbol(int index);

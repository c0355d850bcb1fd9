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
  qopt_isa isa; ///< Set before lowering.
  bool is_lowered;
  qopt_interface *interface; ///< Lives as long as the context.
  qopt_weight *weights;      ///< stb_ds array.
  json_t *kernels;           ///< The report's list of launches.
} qopt_lowered;

static inline void qopt_lowered_free(qopt_lowered *lowered) {
  (void)lowered;
}

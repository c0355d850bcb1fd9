// A fused kernel as LLVM functions.
//
// Whoever launches it passes a context of 8-byte words: the address of each argument and result,
// the address of the fault words (see pull.h), and then the values of `sizes`.
#pragma once

#include "lowering/emit/emit.h"

typedef struct qopt_kernel_code {
  /// A qopt_range_fn over tiles, or a qopt_epilogue_fn for an epilogue.
  qopt_label symbol;
  qopt_dim *sizes; ///< stb_ds array of the named sizes that it uses.
  qopt_dim tiles, tile_cost;
} qopt_kernel_code;

/// Returns false after emitting an error. The caller frees `code->sizes` either way.
bool emit_kernel(const qopt_emitter *in_module, MlirOperation kernel, qopt_kernel_code *code);

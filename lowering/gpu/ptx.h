// From the LLVM dialect to PTX.
#pragma once

#include "lowering/lowering.h"

#include <llvm-c/Types.h>

/// The PTX of a lowered module's GPU kernels. The caller disposes of `*ptx`.
QOPT_MUST_USE qopt_status qopt_generate_ptx(MlirOperation module, const qopt_target *target,
                                            LLVMMemoryBufferRef *ptx);

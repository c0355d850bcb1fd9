// One module on its way through LLVM, for any target.
#pragma once

#include "dialect/target.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <mlir-c/IR.h>
#include <qopt/runtime.h>

typedef struct qopt_llvm {
  LLVMTargetMachineRef machine;
  LLVMContextRef context;
  LLVMModuleRef module;
} qopt_llvm;

/// Translates a module of the LLVM dialect. Call qopt_llvm_end even after a failure.
QOPT_MUST_USE qopt_status qopt_llvm_begin(qopt_llvm *llvm, MlirOperation module,
                                          const qopt_target *target);
QOPT_MUST_USE qopt_status qopt_llvm_optimize(qopt_llvm *llvm, const char *passes);
/// The caller disposes of `*code`.
QOPT_MUST_USE qopt_status qopt_llvm_emit(qopt_llvm *llvm, LLVMCodeGenFileType type,
                                         LLVMMemoryBufferRef *code);
void qopt_llvm_end(qopt_llvm *llvm);

/// Fails with one of LLVM's messages, and disposes of it.
QOPT_MUST_USE qopt_status qopt_llvm_failure(char *message);

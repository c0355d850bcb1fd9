// From the LLVM dialect to machine code: in a buffer, or in this process.
#pragma once

#include "lowering/lowering.h"

#include <llvm-c/Types.h>

typedef enum qopt_code_kind {
  QOPT_CODE_LLVM,
  QOPT_CODE_ASSEMBLY,
  QOPT_CODE_OBJECT,
  QOPT_CODE_PTX
} qopt_code_kind;

/// What makes the code a library: its weights and interface, behind `const qopt_module
/// *NAME(void)`.
typedef struct qopt_library_parts {
  const char *name;
  const char *report;
} qopt_library_parts;

/// Without `library`, the code has only the entries' symbols. A library's object lacks its weights
/// until qopt_write_with_weights. The caller disposes of `*code`.
QOPT_MUST_USE qopt_status qopt_generate_code(MlirOperation module, const qopt_lowered *lowered,
                                             const qopt_library_parts *library, qopt_code_kind kind,
                                             LLVMMemoryBufferRef *code);

/// Adds a library's parts to LLVM IR that has its entries.
void qopt_describe_library(LLVMModuleRef llvm, const qopt_lowered *lowered,
                           const qopt_library_parts *library, qopt_code_kind kind);

/// The symbol of a GPU module's qopt_gpu_code.
#define QOPT_GPU_CODE_SYMBOL "qopt.gpu"
/// Adds that struct to the LLVM IR of the module's CPU side.
void qopt_describe_gpu_code(LLVMModuleRef llvm, const qopt_lowered *lowered,
                            LLVMMemoryBufferRef ptx);

/// Links an object, which it takes over, into this process. The module keeps the context alive.
/// Without an object, the module only describes its entries.
QOPT_MUST_USE qopt_status qopt_load_object(qopt_context *context, const qopt_lowered *lowered,
                                           LLVMMemoryBufferRef object, const char *report,
                                           const qopt_module **module);

/// The file that this process loaded libqopt_runtime from.
const char *qopt_runtime_path(void);

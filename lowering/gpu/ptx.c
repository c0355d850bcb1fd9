#include "lowering/gpu/ptx.h"

#include "lowering/object/llvm.h"
#include "runtime/status.h"

#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <string.h>

/// The LLVM IR of gpu/math/math.c.
extern const char qopt_gpu_math_text[];

static const char math_prefix[] = "qopt_math_";

/// A thread's vectors are only a way to write several scalars, so they go before the usual passes.
static const char optimizations[] =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,scalarize-masked-mem-intrin,"
    "scalarizer<min-bits=32>),default<O2>";

static bool is_math_function(LLVMValueRef function) {
  size_t length;
  return strncmp(LLVMGetValueName2(function, &length), math_prefix, strlen(math_prefix)) == 0;
}

static qopt_status link_math_functions(LLVMModuleRef llvm) {
  LLVMValueRef f = LLVMGetFirstFunction(llvm);
  while (f && !is_math_function(f))
    f = LLVMGetNextFunction(f);
  if (!f)
    return QOPT_OK;
  LLVMMemoryBufferRef text = LLVMCreateMemoryBufferWithMemoryRange(
      qopt_gpu_math_text, strlen(qopt_gpu_math_text), "", true);
  LLVMModuleRef math;
  char *message = NULL;
  bool failed = LLVMParseIRInContext2(LLVMGetModuleContext(llvm), text, &math, &message);
  LLVMDisposeMemoryBuffer(text);
  if (failed)
    return qopt_llvm_failure(message);
  if (LLVMLinkModules2(llvm, math))
    return qopt_fail(QOPT_INTERNAL_ERROR, "LLVM cannot link the GPU's math functions");
  for (f = LLVMGetFirstFunction(llvm); f; f = LLVMGetNextFunction(f)) {
    if (is_math_function(f))
      LLVMSetLinkage(f, LLVMInternalLinkage);
    LLVMRemoveStringAttributeAtIndex(f, LLVMAttributeFunctionIndex, "target-features", 15);
  }
  return QOPT_OK;
}

qopt_status qopt_generate_ptx(MlirOperation module, const qopt_target *target,
                              LLVMMemoryBufferRef *ptx) {
  MlirOperation kernels = QOPT_NO_OP;
  QOPT_EACH_OP(op, qopt_body(module))
    kernels = qopt_has_attr(op, QOPT_GPU_MODULE) ? op : kernels;
  if (!qopt_present(kernels))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "only a program compiled for a GPU has PTX");
  qopt_llvm llvm;
  qopt_status status = qopt_llvm_begin(&llvm, kernels, target);
  if (status == QOPT_OK)
    status = link_math_functions(llvm.module);
  if (status == QOPT_OK)
    status = qopt_llvm_optimize(&llvm, optimizations);
  if (status == QOPT_OK)
    status = qopt_llvm_emit(&llvm, LLVMAssemblyFile, ptx);
  qopt_llvm_end(&llvm);
  return status;
}

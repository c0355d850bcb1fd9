#include "lowering/object/native.h"

#include "lowering/gpu/ptx.h"
#include "lowering/object/llvm.h"
#include "runtime/status.h"

#include <string.h>

/// Kernels arrive vectorised, so LLVM has only to tidy them: hoist, simplify, unroll short loops.
static const char optimizations[] =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion,loop-unroll-full),sroa,"
    "early-cse<memssa>)";
static const char last_optimizations[] =
    "function(vector-combine,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

static void drop_promises(LLVMValueRef instruction) {
  switch (LLVMGetInstructionOpcode(instruction)) {
  case LLVMAdd:
  case LLVMSub:
  case LLVMMul:
  case LLVMShl:
    LLVMSetNSW(instruction, false);
    LLVMSetNUW(instruction, false);
    break;
  case LLVMUDiv:
  case LLVMSDiv:
  case LLVMLShr:
  case LLVMAShr:
    LLVMSetExact(instruction, false);
    break;
  case LLVMOr:
    LLVMSetIsDisjoint(instruction, false);
    break;
  case LLVMICmp:
    LLVMSetICmpSameSign(instruction, false);
    break;
  default:
    break;
  }
}

/// When LLVM 22's vector-combine finds that a vector op equals a scalar that exists already, it
/// copies the op's flags, such as `exact`, onto that scalar, for which they need not hold.
static void drop_vector_promises(LLVMModuleRef llvm) {
  for (LLVMValueRef f = LLVMGetFirstFunction(llvm); f; f = LLVMGetNextFunction(f))
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(f); block;
         block = LLVMGetNextBasicBlock(block))
      for (LLVMValueRef at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at))
        if (LLVMGetTypeKind(LLVMTypeOf(at)) == LLVMVectorTypeKind)
          drop_promises(at);
}

static void tune_for_any_cpu(LLVMModuleRef llvm) {
  LLVMAttributeRef tuning =
      LLVMCreateStringAttribute(LLVMGetModuleContext(llvm), "tune-cpu", 8, "generic", 7);
  for (LLVMValueRef f = LLVMGetFirstFunction(llvm); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f))
      LLVMAddAttributeAtIndex(f, LLVMAttributeFunctionIndex, tuning);
}

static qopt_status add_gpu_code(LLVMModuleRef llvm, MlirOperation module,
                                const qopt_lowered *lowered) {
  LLVMMemoryBufferRef ptx;
  QOPT_TRY(qopt_generate_ptx(module, lowered->target, &ptx));
  qopt_describe_gpu_code(llvm, lowered, ptx);
  LLVMDisposeMemoryBuffer(ptx);
  return QOPT_OK;
}

static qopt_status compile(qopt_llvm *llvm, MlirOperation module, const qopt_lowered *lowered,
                           const qopt_library_parts *library, qopt_code_kind kind,
                           LLVMMemoryBufferRef *code) {
  QOPT_TRY(qopt_llvm_begin(llvm, module, qopt_host_of(lowered->target)));
  tune_for_any_cpu(llvm->module);
  QOPT_TRY(qopt_llvm_optimize(llvm, optimizations));
  drop_vector_promises(llvm->module);
  QOPT_TRY(qopt_llvm_optimize(llvm, last_optimizations));
  if (lowered->target->gpu)
    QOPT_TRY(add_gpu_code(llvm->module, module, lowered));
  if (library)
    qopt_describe_library(llvm->module, lowered, library, kind);
  if (kind != QOPT_CODE_LLVM)
    return qopt_llvm_emit(llvm, kind == QOPT_CODE_OBJECT ? LLVMObjectFile : LLVMAssemblyFile, code);
  char *text = LLVMPrintModuleToString(llvm->module);
  *code = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
  LLVMDisposeMessage(text);
  return QOPT_OK;
}

qopt_status qopt_generate_code(MlirOperation module, const qopt_lowered *lowered,
                               const qopt_library_parts *library, qopt_code_kind kind,
                               LLVMMemoryBufferRef *code) {
  if (kind == QOPT_CODE_PTX)
    return qopt_generate_ptx(module, lowered->target, code);
  qopt_llvm llvm;
  qopt_status status = compile(&llvm, module, lowered, library, kind, code);
  qopt_llvm_end(&llvm);
  return status;
}

#include "lowering/object/native.h"

#include "lowering/gpu/ptx.h"
#include "lowering/object/llvm.h"
#include "runtime/status.h"

#include <llvm-c/Target.h>
#include <pthread.h>
#include <string.h>

static const char triple[] = "x86_64-pc-linux-gnu";

/// Kernels arrive vectorised, so LLVM has only to tidy them: hoist, simplify, unroll short loops.
static const char optimizations[] =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion,loop-unroll-full),sroa,early-cse<"
    "memssa>,"
    "vector-combine,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

static void initialize(void) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
}

void qopt_initialize_llvm(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize);
}

/// Exactly what runtime/exec/cpu.c checks for each level.
static const char *features_of(qopt_isa isa) {
#define AVX2 "+avx2,+fma,+f16c"
#define AVX512 AVX2 ",+avx512f,+avx512bw,+avx512dq,+avx512vl"
  return isa >= QOPT_ISA_AVX512_BF16 ? AVX512 ",+avx512vbmi"
         : isa >= QOPT_ISA_AVX512    ? AVX512
         : isa >= QOPT_ISA_AVX2      ? AVX2
                                     : "";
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
  QOPT_TRY(qopt_generate_ptx(module, &ptx));
  qopt_describe_gpu_code(llvm, lowered, ptx);
  LLVMDisposeMemoryBuffer(ptx);
  return QOPT_OK;
}

static qopt_status compile(qopt_llvm *llvm, MlirOperation module, const qopt_lowered *lowered,
                           const qopt_library_parts *library, qopt_code_kind kind,
                           LLVMMemoryBufferRef *code) {
  QOPT_TRY(qopt_llvm_begin(llvm, module, triple, "x86-64", features_of(lowered->isa)));
  tune_for_any_cpu(llvm->module);
  QOPT_TRY(qopt_llvm_optimize(llvm, optimizations));
  if (lowered->gpu)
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
    return qopt_generate_ptx(module, code);
  qopt_initialize_llvm();
  qopt_llvm llvm;
  qopt_status status = compile(&llvm, module, lowered, library, kind, code);
  qopt_llvm_end(&llvm);
  return status;
}

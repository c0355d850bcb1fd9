#include "lowering/native.h"

#include "runtime/status.h"

#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>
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

/// Exactly what runtime/cpu.c checks for each level.
static const char *features_of(qopt_isa isa) {
#define AVX2 "+avx2,+fma,+f16c"
#define AVX512 AVX2 ",+avx512f,+avx512bw,+avx512dq,+avx512vl"
  return isa >= QOPT_ISA_AVX512_BF16 ? AVX512 ",+avx512vbmi"
         : isa >= QOPT_ISA_AVX512    ? AVX512
         : isa >= QOPT_ISA_AVX2      ? AVX2
                                     : "";
}

static qopt_status llvm_failure(char *message) {
  qopt_status status = qopt_fail(QOPT_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeMessage(message);
  return status;
}

static qopt_status optimize(LLVMModuleRef llvm, LLVMTargetMachineRef machine) {
  LLVMSetTarget(llvm, triple);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetModuleDataLayout(llvm, layout);
  LLVMDisposeTargetData(layout);
  LLVMAttributeRef tuning =
      LLVMCreateStringAttribute(LLVMGetModuleContext(llvm), "tune-cpu", 8, "generic", 7);
  for (LLVMValueRef f = LLVMGetFirstFunction(llvm); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f))
      LLVMAddAttributeAtIndex(f, LLVMAttributeFunctionIndex, tuning);

  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(llvm, optimizations, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (!error)
    return QOPT_OK;
  char *message = LLVMGetErrorMessage(error);
  qopt_status status = qopt_fail(QOPT_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeErrorMessage(message);
  return status;
}

static qopt_status write_code(LLVMModuleRef llvm, LLVMTargetMachineRef machine, qopt_code_kind kind,
                              LLVMMemoryBufferRef *code) {
  char *text = NULL;
  if (kind == QOPT_CODE_LLVM) {
    text = LLVMPrintModuleToString(llvm);
    *code = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    LLVMDisposeMessage(text);
    return QOPT_OK;
  }
  LLVMCodeGenFileType type = kind == QOPT_CODE_OBJECT ? LLVMObjectFile : LLVMAssemblyFile;
  return LLVMTargetMachineEmitToMemoryBuffer(machine, llvm, type, &text, code) ? llvm_failure(text)
                                                                               : QOPT_OK;
}

qopt_status qopt_generate_code(MlirOperation module, const qopt_lowered *lowered,
                               const qopt_library_parts *library, qopt_code_kind kind,
                               LLVMMemoryBufferRef *code) {
  qopt_initialize_llvm();
  LLVMTargetRef target;
  char *message = NULL;
  if (LLVMGetTargetFromTriple(triple, &target, &message))
    return llvm_failure(message);
  LLVMTargetMachineRef machine =
      LLVMCreateTargetMachine(target, triple, "x86-64", features_of(lowered->isa),
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);

  mlirRegisterAllLLVMTranslations(mlirOperationGetContext(module));
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef llvm = mlirTranslateModuleToLLVMIR(module, context);
  qopt_status status = llvm ? optimize(llvm, machine)
                            : qopt_fail(QOPT_INTERNAL_ERROR, "some ops were left unlowered");
  if (status == QOPT_OK && library)
    qopt_describe_library(llvm, lowered, library);
  if (status == QOPT_OK)
    status = write_code(llvm, machine, kind, code);
  LLVMContextDispose(context); // It owns the module.
  LLVMDisposeTargetMachine(machine);
  return status;
}

#include "lowering/object/llvm.h"

#include "lowering/target/hooks.h"
#include "runtime/status.h"

#include <llvm-c/Transforms/PassBuilder.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>

qopt_status qopt_llvm_failure(char *message) {
  qopt_status status = qopt_fail(QOPT_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeMessage(message);
  return status;
}

qopt_status qopt_llvm_begin(qopt_llvm *llvm, MlirOperation module, const qopt_target *target) {
  *llvm = (qopt_llvm){.context = LLVMContextCreate()};
  target->hooks->initialize_llvm();
  LLVMTargetRef back_end;
  char *message = NULL;
  if (LLVMGetTargetFromTriple(target->triple, &back_end, &message))
    return qopt_llvm_failure(message);
  llvm->machine =
      LLVMCreateTargetMachine(back_end, target->triple, target->cpu, target->features,
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
  mlirRegisterAllLLVMTranslations(mlirOperationGetContext(module));
  llvm->module = mlirTranslateModuleToLLVMIR(module, llvm->context);
  if (!llvm->module)
    return qopt_fail(QOPT_INTERNAL_ERROR, "some ops were left unlowered");
  LLVMSetTarget(llvm->module, target->triple);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(llvm->machine);
  LLVMSetModuleDataLayout(llvm->module, layout);
  LLVMDisposeTargetData(layout);
  return QOPT_OK;
}

qopt_status qopt_llvm_optimize(qopt_llvm *llvm, const char *passes) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMPassBuilderOptionsSetLoopVectorization(options, false);
  LLVMPassBuilderOptionsSetSLPVectorization(options, false);
  LLVMErrorRef error = LLVMRunPasses(llvm->module, passes, llvm->machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (!error)
    return QOPT_OK;
  char *message = LLVMGetErrorMessage(error);
  qopt_status status = qopt_fail(QOPT_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeErrorMessage(message);
  return status;
}

qopt_status qopt_llvm_emit(qopt_llvm *llvm, LLVMCodeGenFileType type, LLVMMemoryBufferRef *code) {
  char *message = NULL;
  return LLVMTargetMachineEmitToMemoryBuffer(llvm->machine, llvm->module, type, &message, code)
             ? qopt_llvm_failure(message)
             : QOPT_OK;
}

void qopt_llvm_end(qopt_llvm *llvm) {
  LLVMContextDispose(llvm->context); // It owns the module.
  if (llvm->machine)
    LLVMDisposeTargetMachine(llvm->machine);
}

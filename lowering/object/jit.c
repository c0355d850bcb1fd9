// Running generated code in this process, on LLVM's ORC.
#include "lowering/object/native.h"
#include "lowering/target/hooks.h"
#include "runtime/status.h"

#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <stdlib.h>
#include <string.h>

typedef struct jit_module {
  qopt_module module; ///< First, so that the module's address is this struct's.
  qopt_context *context;
  LLVMOrcLLJITRef jit;
  qopt_entry *entries;  ///< stb_ds array.
  const void **weights; ///< stb_ds array.
  char *report;
} jit_module;

const char *qopt_runtime_path(void) {
  Dl_info info;
  // A string of the runtime's: a function's address might be a stub in the executable.
  return dladdr(qopt_isa_name(QOPT_ISA_PORTABLE), &info) ? info.dli_fname : "";
}

static qopt_status check(LLVMErrorRef error) {
  if (!error)
    return QOPT_OK;
  char *message = LLVMGetErrorMessage(error);
  qopt_status status =
      qopt_fail(QOPT_INTERNAL_ERROR, "cannot load the generated code: %s", message);
  LLVMDisposeErrorMessage(message);
  return status;
}

static void release(const qopt_module *released) {
  jit_module *module = (jit_module *)released;
  if (module->jit)
    LLVMConsumeError(LLVMOrcDisposeLLJIT(module->jit));
  qopt_context_release(module->context);
  arrfree(module->entries);
  arrfree(module->weights);
  free(module->report);
  free(module);
}

static qopt_status start_jit(jit_module *module, const qopt_target *host) {
  host->hooks->initialize_llvm();
  QOPT_TRY(check(LLVMOrcCreateLLJIT(&module->jit, NULL)));
  // The runtime may have been loaded privately, so the process's own symbols are not enough.
  LLVMOrcDefinitionGeneratorRef runtime;
  QOPT_TRY(check(LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&runtime, qopt_runtime_path(), 0,
                                                                   NULL, NULL)));
  LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(module->jit), runtime);
  return QOPT_OK;
}

static qopt_status link_entries(jit_module *module, const qopt_lowered *lowered,
                                LLVMMemoryBufferRef object) {
  const qopt_interface *interface = lowered->interface;
  LLVMOrcExecutorAddress address = 0;
  QOPT_TRY(check(
      LLVMOrcLLJITAddObjectFile(module->jit, LLVMOrcLLJITGetMainJITDylib(module->jit), object)));
  if (lowered->target->gpu)
    QOPT_TRY(check(LLVMOrcLLJITLookup(module->jit, &address, QOPT_GPU_CODE_SYMBOL)));
  module->module.gpu = (qopt_gpu_code *)(uintptr_t)address;
  for (int i = 0; i < arrlen(interface->entries); i++) {
    QOPT_TRY(check(LLVMOrcLLJITLookup(module->jit, &address, qopt_entry_symbol(i).text)));
    arrput(module->entries, interface->entries[i]);
    module->entries[i].module = &module->module;
    module->entries[i].run = (qopt_run_fn)(uintptr_t)address;
  }
  return QOPT_OK;
}

qopt_status qopt_load_object(qopt_context *context, const qopt_lowered *lowered,
                             LLVMMemoryBufferRef object, const char *report,
                             const qopt_module **result) {
  jit_module *module = calloc(1, sizeof *module);
  qopt_status status = module && (module->report = strdup(report))
                           ? QOPT_OK
                           : qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  if (status == QOPT_OK && module && object)
    status = start_jit(module, qopt_host_of(lowered->target));
  if (status == QOPT_OK && module && object)
    status = link_entries(module, lowered, object);
  else if (object)
    LLVMDisposeMemoryBuffer(object);
  if (!module)
    return status;
  if (status != QOPT_OK) {
    release(&module->module);
    return status;
  }
  module->context = qopt_context_retain(context);
  for (ptrdiff_t i = 0; i < arrlen(lowered->weights); i++)
    arrput(module->weights, lowered->weights[i].data);
  module->module = (qopt_module){qopt_module_version(lowered),
                                 lowered->target->isa,
                                 module->report,
                                 arrlen(module->entries),
                                 module->entries,
                                 module->weights,
                                 release,
                                 module->module.gpu};
  *result = &module->module;
  return QOPT_OK;
}

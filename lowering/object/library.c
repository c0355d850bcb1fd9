// A library's weights and its qopt_module, as LLVM constants laid out as runtime/module/module.h
// says.
#include "lowering/object/elf.h"
#include "lowering/object/native.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <llvm-c/Core.h>
#include <string.h>

typedef struct writer {
  LLVMModuleRef llvm;
  LLVMContextRef context;
  LLVMTypeRef ptr;
} writer;

static LLVMValueRef integer(const writer *w, int bits, int64_t value) {
  return LLVMConstInt(LLVMIntTypeInContext(w->context, bits), value, true);
}

static LLVMValueRef word(const writer *w, int64_t value) {
  return integer(w, 64, value);
}

static LLVMValueRef global(const writer *w, LLVMValueRef value, unsigned alignment) {
  LLVMValueRef variable = LLVMAddGlobal(w->llvm, LLVMTypeOf(value), "qopt.data");
  LLVMSetInitializer(variable, value);
  LLVMSetGlobalConstant(variable, true);
  LLVMSetLinkage(variable, LLVMPrivateLinkage);
  LLVMSetAlignment(variable, alignment);
  return variable;
}

static LLVMValueRef bytes(const writer *w, const void *data, size_t size, unsigned alignment) {
  return global(w, LLVMConstStringInContext2(w->context, data, size, true), alignment);
}

static LLVMValueRef text(const writer *w, const char *string) {
  return bytes(w, string, strlen(string) + 1, 1);
}

static LLVMValueRef words(const writer *w, const int64_t *values, int64_t count) {
  return bytes(w, values, count * sizeof *values, sizeof *values);
}

#define RECORD(w, ...)                                                                             \
  LLVMConstStructInContext((w)->context, (LLVMValueRef[]){__VA_ARGS__},                            \
                           QOPT_COUNT(((LLVMValueRef[]){__VA_ARGS__})), false)

/// Frees the stb_ds array `items`.
static LLVMValueRef table(const writer *w, LLVMValueRef *items) {
  LLVMValueRef all = LLVMConstStructInContext(w->context, items, arrlen(items), false);
  arrfree(items);
  return global(w, all, sizeof(int64_t));
}

static LLVMValueRef describe_entry(const writer *w, LLVMValueRef module,
                                   const qopt_interface *interface, int index) {
  const qopt_entry *entry = &interface->entries[index];
  LLVMValueRef *tensors = NULL, *sizes = NULL;
  for (int64_t i = 0; i < entry->num_inputs + entry->num_outputs; i++) {
    const qopt_tensor_spec *spec = &entry->tensors[i];
    arrput(tensors,
           RECORD(w, text(w, spec->name), integer(w, 32, spec->format), integer(w, 32, spec->rank),
                  words(w, spec->shape, spec->rank), word(w, spec->is_updated)));
  }
  for (int64_t i = 0; i < entry->num_sizes; i++) {
    const qopt_size_spec *size = &entry->sizes[i];
    arrput(sizes, RECORD(w, text(w, size->name), word(w, size->input), word(w, size->axis),
                         word(w, size->factor), word(w, size->offset)));
  }
  LLVMValueRef run = LLVMGetNamedFunction(w->llvm, qopt_entry_symbol(index).text);
  LLVMSetLinkage(run, LLVMInternalLinkage);
  return RECORD(w, module, text(w, entry->name), word(w, entry->num_inputs),
                word(w, entry->num_outputs), word(w, entry->num_sizes), word(w, entry->is_strided),
                table(w, tensors), table(w, sizes),
                words(w, entry->shape_code, interface->shape_code_lengths[index]), run);
}

static LLVMValueRef add_getter(const writer *w, const char *name, LLVMValueRef module) {
  LLVMValueRef function = LLVMAddFunction(w->llvm, name, LLVMFunctionType(w->ptr, NULL, 0, false));
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(w->context);
  LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(w->context, function, ""));
  LLVMBuildRet(builder, module);
  LLVMDisposeBuilder(builder);
  return function;
}

static writer writer_for(LLVMModuleRef llvm) {
  LLVMContextRef context = LLVMGetModuleContext(llvm);
  return (writer){llvm, context, LLVMPointerTypeInContext(context, 0)};
}

void qopt_describe_gpu_code(LLVMModuleRef llvm, const qopt_lowered *lowered,
                            LLVMMemoryBufferRef ptx) {
  writer writing = writer_for(llvm), *w = &writing;
  int64_t *weight_bytes = NULL, num_kernels = arrlen(lowered->gpu_kernels);
  for (ptrdiff_t i = 0; i < arrlen(lowered->weights); i++)
    arrput(weight_bytes, (int64_t)lowered->weights[i].bytes);
  LLVMValueRef source =
      LLVMConstStringInContext2(w->context, LLVMGetBufferStart(ptx), LLVMGetBufferSize(ptx), false);
  LLVMValueRef code = global(
      w,
      RECORD(w, word(w, lowered->target->gpu), global(w, source, 1), word(w, num_kernels),
             bytes(w, lowered->gpu_kernels, num_kernels * sizeof(qopt_gpu_kernel), sizeof(int64_t)),
             word(w, arrlen(weight_bytes)), words(w, weight_bytes, arrlen(weight_bytes)),
             LLVMConstNull(w->ptr), word(w, 0)),
      sizeof(int64_t));
  LLVMSetValueName2(code, QOPT_GPU_CODE_SYMBOL, strlen(QOPT_GPU_CODE_SYMBOL));
  LLVMSetGlobalConstant(code, false);
  LLVMSetLinkage(code, LLVMExternalLinkage);
  arrfree(weight_bytes);
}

/// The weights themselves, for output as text. Returns their addresses as an stb_ds array.
static LLVMValueRef *spell_weights(const writer *w, const qopt_weight *weights,
                                   const char *section) {
  LLVMValueRef *addresses = NULL;
  for (ptrdiff_t i = 0; i < arrlen(weights); i++) {
    arrput(addresses, bytes(w, weights[i].data, weights[i].bytes, QOPT_ALIGNMENT));
    LLVMSetSection(arrlast(addresses), section);
  }
  return addresses;
}

/// The addresses that the weights will have once qopt_write_with_weights has added them.
static LLVMValueRef *reserve_weights(const writer *w, const qopt_weight *weights,
                                     const char *section) {
  LLVMValueRef placeholder = bytes(w, "", 1, QOPT_ALIGNMENT), *addresses = NULL;
  LLVMSetSection(placeholder, section);
  // QOPT_LIBRARY_SCRIPT names .bss, and lld has that section only if something is in it.
  LLVMSetGlobalConstant(global(w, word(w, 0), sizeof(int64_t)), false);
  int64_t offset = 0;
  for (ptrdiff_t i = 0; i < arrlen(weights); i++) {
    arrput(addresses, LLVMConstGEP2(LLVMInt8TypeInContext(w->context), placeholder,
                                    (LLVMValueRef[]){word(w, offset)}, 1));
    offset += (int64_t)qopt_weight_stride(&weights[i]);
  }
  return addresses;
}

void qopt_describe_library(LLVMModuleRef llvm, const qopt_lowered *lowered,
                           const qopt_library_parts *library, qopt_code_kind kind) {
  writer writing = writer_for(llvm), *w = &writing;
  LLVMValueRef null = LLVMConstNull(w->ptr), zero = word(w, 0);
  LLVMValueRef gpu = lowered->target->gpu ? LLVMGetNamedGlobal(llvm, QOPT_GPU_CODE_SYMBOL) : null;
  if (lowered->target->gpu)
    LLVMSetLinkage(gpu, LLVMPrivateLinkage);
  // The entries point back at the module, so it exists before its contents do.
  LLVMValueRef module =
      global(w, RECORD(w, zero, zero, null, zero, null, null, null, null), sizeof(int64_t));

  LLVMValueRef *weights = (kind == QOPT_CODE_OBJECT ? reserve_weights : spell_weights)(
      w, lowered->weights, qopt_host_of(lowered->target)->weights_section);
  LLVMValueRef *entries = NULL;
  for (int i = 0; i < arrlen(lowered->interface->entries); i++)
    arrput(entries, describe_entry(w, module, lowered->interface, i));
  LLVMValueRef count = word(w, arrlen(entries));
  LLVMSetInitializer(module, RECORD(w, word(w, qopt_module_version(lowered)),
                                    word(w, lowered->target->isa), text(w, library->report), count,
                                    table(w, entries), table(w, weights), null, gpu));

  add_getter(w, library->name, module);
  // Weak, so that several objects can be linked into one program.
  if (strcmp(library->name, QOPT_MODULE_SYMBOL) != 0)
    LLVMSetLinkage(add_getter(w, QOPT_MODULE_SYMBOL, module), LLVMWeakAnyLinkage);
}

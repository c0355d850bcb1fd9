// Giving back IR, reports and code.
#include "api/borrowed.h"
#include "api/cache.h"
#include "api/files.h"
#include "api/library.h"
#include "lowering/object/elf.h"
#include "runtime/arch/float_mode.h"

#include <llvm-c/Core.h>
#include <stdlib.h>
#include <string.h>

typedef struct sink {
  qopt_write_fn write;
  void *user;
} sink;

static void forward(MlirStringRef piece, void *to) {
  sink *out = to;
  out->write(out->user, piece.data, piece.length);
}

static void emit_mlir(const qopt_program *program, sink *out) {
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  if (program->print_debuginfo)
    mlirOpPrintingFlagsEnableDebugInfo(flags, true, false);
  if (program->print_generic)
    mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOperationPrintWithFlags(mlirModuleGetOperation(program->module), flags, forward, out);
  mlirOpPrintingFlagsDestroy(flags);
}

static qopt_status emit_report(const qopt_program *program, qopt_output_kind kind, sink *out) {
  char *json = qopt_program_report(program);
  if (!json)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  qopt_status status = QOPT_OK;
  if (kind == QOPT_OUTPUT_REPORT_TEXT) {
    status = qopt_report_format(json, out->write, out->user);
  } else {
    forward(qopt_str(json), out);
    forward(qopt_str("\n"), out);
  }
  free(json);
  return status;
}

static qopt_status emit_code(qopt_program *program, qopt_code_kind kind, const char *prefix,
                             sink *out) {
  LLVMMemoryBufferRef code;
  QOPT_TRY(qopt_program_generate(program, prefix, kind, &code));
  qopt_status status = QOPT_OK;
  if (kind == QOPT_CODE_OBJECT)
    status = qopt_write_with_weights(LLVMGetBufferStart(code), LLVMGetBufferSize(code),
                                     &program->lowered, out->write, out->user);
  else
    out->write(out->user, LLVMGetBufferStart(code), LLVMGetBufferSize(code));
  LLVMDisposeMemoryBuffer(code);
  return status;
}

static qopt_status emit(qopt_program *program, qopt_output_kind kind, const char *prefix,
                        sink *out) {
  if (kind == QOPT_OUTPUT_REPORT_JSON || kind == QOPT_OUTPUT_REPORT_TEXT)
    return emit_report(program, kind, out);
  QOPT_TRY(qopt_program_expect_graph(program));
  switch (kind) {
  case QOPT_OUTPUT_MLIR:
    emit_mlir(program, out);
    return QOPT_OK;
  case QOPT_OUTPUT_BYTECODE:
    mlirOperationWriteBytecode(mlirModuleGetOperation(program->module), forward, out);
    return QOPT_OK;
  case QOPT_OUTPUT_LLVM:
    return emit_code(program, QOPT_CODE_LLVM, prefix, out);
  case QOPT_OUTPUT_ASSEMBLY:
    return emit_code(program, QOPT_CODE_ASSEMBLY, prefix, out);
  case QOPT_OUTPUT_PTX:
    return emit_code(program, QOPT_CODE_PTX, prefix, out);
  case QOPT_OUTPUT_OBJECT:
    return emit_code(program, QOPT_CODE_OBJECT, prefix, out);
  default:
    return qopt_fail(QOPT_INVALID_ARGUMENT, "that kind of output can only be saved to a file");
  }
}

qopt_status qopt_program_emit(qopt_program *program, qopt_output_kind kind, qopt_write_fn write,
                              void *user) {
  return emit(program, kind, "model", &(sink){write, user});
}

qopt_status qopt_program_save(qopt_program *program, qopt_output_kind kind, const char *path) {
  bool is_ir = kind == QOPT_OUTPUT_MLIR || kind == QOPT_OUTPUT_BYTECODE;
  if (!is_ir || !program->has_read_mlir)
    QOPT_TRY(qopt_file_check_not_source(program->context, path));
  if (kind == QOPT_OUTPUT_SHARED)
    return qopt_save_library(program, path);
  qopt_pending_file file;
  QOPT_TRY(qopt_file_begin(&file, path));
  return qopt_file_commit(
      &file, emit(program, kind, qopt_library_prefix(path).text, &(sink){qopt_file_write, &file}));
}

static qopt_status object_for_this_process(qopt_program *program, LLVMMemoryBufferRef *object) {
  qopt_cache_entry cached;
  qopt_cache_locate(mlirModuleGetOperation(program->module), program->lowered.target->isa, &cached);
  *object = qopt_cache_load(&cached);
  if (!*object) {
    QOPT_TRY(qopt_program_generate(program, NULL, QOPT_CODE_OBJECT, object));
    qopt_cache_store(&cached, *object);
  }
  return QOPT_OK;
}

qopt_status qopt_program_jit(qopt_program *program, const qopt_module **module) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  const qopt_target *host = qopt_host_of(program->context->target);
  if (host->architecture != QOPT_OWN_ARCHITECTURE && host->isa == QOPT_ISA_PORTABLE)
    return qopt_fail(QOPT_UNSUPPORTED, "code for %s can only be saved on this CPU, not run",
                     qopt_architecture_name(host->architecture));
  QOPT_TRY(qopt_program_finish(program));
  QOPT_TRY(qopt_make_weights(program));
  // Another architecture's module gets no code. Its level keeps anyone from calling it.
  LLVMMemoryBufferRef object = NULL;
  if (host->architecture == QOPT_OWN_ARCHITECTURE)
    QOPT_TRY(object_for_this_process(program, &object));
  char *report = qopt_program_report(program);
  qopt_status status =
      qopt_load_object(program->context, &program->lowered, object, report ? report : "{}", module);
  free(report);
  return status;
}

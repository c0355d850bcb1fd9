// Giving back IR, reports and code.
#include "api/files.h"
#include "api/program.h"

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

qopt_status qopt_program_emit(qopt_program *program, qopt_output_kind kind, qopt_write_fn write,
                              void *user) {
  sink out = {write, user};
  if (kind == QOPT_OUTPUT_REPORT_JSON || kind == QOPT_OUTPUT_REPORT_TEXT)
    return emit_report(program, kind, &out);
  QOPT_TRY(qopt_program_expect_graph(program));
  switch (kind) {
  case QOPT_OUTPUT_MLIR:
    emit_mlir(program, &out);
    return QOPT_OK;
  case QOPT_OUTPUT_BYTECODE:
    mlirOperationWriteBytecode(mlirModuleGetOperation(program->module), forward, &out);
    return QOPT_OK;
  default:
    return qopt_fail(QOPT_INVALID_ARGUMENT, "that kind of output can only be saved to a file");
  }
}

qopt_status qopt_program_save(qopt_program *program, qopt_output_kind kind, const char *path) {
  qopt_pending_file file;
  QOPT_TRY(qopt_file_begin(&file, path));
  return qopt_file_commit(&file, qopt_program_emit(program, kind, qopt_file_write, &file));
}

qopt_status qopt_program_jit(qopt_program *program, const qopt_module **module) {
  (void)module;
  return qopt_program_finish(program);
}

qopt_status qopt_program_check(qopt_program *program, const char *entry, const DLTensor *inputs,
                               int num_inputs, qopt_write_fn write, void *user) {
  (void)entry, (void)inputs, (void)num_inputs, (void)write, (void)user;
  return qopt_program_finish(program);
}

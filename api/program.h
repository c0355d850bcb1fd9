// The state behind a qopt_program, shared by the files that implement compiler.h.
#pragma once

#include "api/custom.h"
#include "api/progress.h"
#include "dialect/context.h"
#include "import/aten.h"
#include "lowering/lowering.h"
#include "runtime/status.h"

#include <mlir-c/Diagnostics.h>
#include <qopt/compiler.h>

struct qopt_program {
  qopt_context *context;
  MlirModule module;               ///< Null until a graph has been read.
  qopt_bound_constant *constants;  ///< stb_ds array.
  qopt_custom_pass *custom_passes; ///< stb_ds array, in the order that they run.

  bool has_read_mlir;
  bool equates_sizes;    ///< The option "equate-sizes".
  bool copies_constants; ///< The option "copy-constants". It is cleared once they are copied.
  bool pages_out_constants;
  bool print_after_all, timing, print_debuginfo, print_generic;
  MlirAttribute followed; ///< An array of the recipes for the graph to follow, or null.
  qopt_lowered lowered;   ///< What lowering leaves besides the IR.

  bool is_finished; ///< No pass has run since the last of the pipeline.
  qopt_progress progress;

  MlirDiagnosticHandlerID handler;
  bool shares_diagnostics; ///< With the handlers of a host's context.
  void (*on_diagnostic)(void *user, const qopt_diagnostic *diagnostic);
  void *on_diagnostic_user;
  const char *reading; ///< The input being parsed, whose name MLIR does not know.
  char *errors;        ///< stb_ds array: the text of those emitted since the last failure.
};

/// Fails with the errors that MLIR's diagnostics have delivered, and forgets them.
QOPT_MUST_USE qopt_status qopt_program_fail(qopt_program *program, qopt_status status);
/// Fails unless a graph has been read.
QOPT_MUST_USE qopt_status qopt_program_expect_graph(const qopt_program *program);

/// A second program with a copy of the IR and the same options. It shares the first's context,
/// so the two belong to one thread.
QOPT_MUST_USE qopt_status qopt_program_fork(qopt_program *program, qopt_program **copy);

/// Runs whatever is left of the pipeline.
QOPT_MUST_USE qopt_status qopt_program_finish(qopt_program *program);

/// The report as JSON text, which the caller frees.
char *qopt_program_report(const qopt_program *program);

/// The passes that bring upstream MLIR to the ops that qopt knows, and optimise nothing.
extern const char qopt_import_pipeline[];

// A host's own passes and patterns, which run at fixed points of the pipeline.
#pragma once

#include <qopt/mlir.h>

/// A pass that the host has added. What it points to lives as long as the program's context.
typedef struct qopt_custom_pass {
  qopt_pipeline_point point;
  int order;
  const char *name;
  qopt_custom_pass_fn run; ///< Either this,
  void *user;
  const char *patterns; ///< or the text of a PDL module.
} qopt_custom_pass;

/// Returns false after emitting an error.
bool qopt_run_custom_passes(qopt_program *program, qopt_pipeline_point point, MlirOperation module);

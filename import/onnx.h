// ONNX models into the dialect.
#pragma once

#include "dialect/context.h"
#include "import/bound_constant.h"

typedef struct qopt_onnx_options {
  /// External data is read from the folder of the model's name if this is set, and otherwise
  /// refused.
  bool is_file;
  /// Two dynamic sizes that meet in an operator must be equal, even if the model names both.
  bool equates_sizes;
  const qopt_bound_constant *constants;
  int num_constants;
  /// Unless it is NULL, no module is made. Each fallback for a node gets its `index`, and the
  /// object `values` in this one is filled in. See qopt_program_survey.
  json_t *survey;
} qopt_onnx_options;

/// On success `*module` holds one function, `main`, and the caller destroys it. Operators that
/// cannot be converted are all noted with qopt_note_fallback, and give QOPT_UNSUPPORTED.
QOPT_MUST_USE qopt_status qopt_import_onnx(qopt_context *context, const char *name,
                                           qopt_onnx_options options, const void *data, size_t size,
                                           MlirModule *module);

// ONNX models into the dialect.
#pragma once

#include "dialect/context.h"

/// On success `*module` holds one function, `main`, and the caller destroys it. Operators that
/// cannot be converted are all noted with qopt_note_fallback, and give QOPT_UNSUPPORTED.
/// External data is read from the folder of `name` if `is_file`, and is otherwise refused.
QOPT_MUST_USE qopt_status qopt_import_onnx(qopt_context *context, const char *name, bool is_file,
                                           const void *data, size_t size, MlirModule *module);

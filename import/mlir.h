// MLIR text and bytecode.
#pragma once

#include "dialect/context.h"

/// The deepest that brackets of any kind may nest in MLIR text.
enum { QOPT_MAX_NESTING = 256 };

/// Parses a module, which the caller destroys. Null after emitting an error.
MlirModule qopt_import_mlir(qopt_context *context, const char *name, const void *data, size_t size);

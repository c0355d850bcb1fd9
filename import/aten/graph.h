// A whole ATen graph as a function: its inputs, its constants and its results.
#pragma once

#include "import/aten.h"

/// Parses JSON, naming the place of any error. The caller releases `*root`.
QOPT_MUST_USE qopt_status aten_parse_json(const char *name, const void *text, size_t size,
                                          json_t **root);

/// qopt_import_aten_json, after parsing.
QOPT_MUST_USE qopt_status aten_import_graph(qopt_context *context, const char *name,
                                            const json_t *program,
                                            const qopt_bound_constant *constants, int num_constants,
                                            MlirModule *module);

// ATen graphs, from .pt2 archives and from torch.compile, into the dialect.
//
// On success `*module` holds one function, `main`, and the caller destroys it. Operators that
// cannot be converted are all noted with qopt_note_fallback, and give QOPT_UNSUPPORTED.
#pragma once

#include "dialect/context.h"
#include "import/bound_constant.h"

/// Reads a graph in the JSON of a .pt2 archive's models/model.json. `name` is for messages.
QOPT_MUST_USE qopt_status qopt_import_aten_json(qopt_context *context, const char *name,
                                                const void *json, size_t size,
                                                const qopt_bound_constant *constants,
                                                int num_constants, MlirModule *module);

/// Reads an archive. `data` outlives the context, so weights may point into it.
QOPT_MUST_USE qopt_status qopt_import_pt2(qopt_context *context, const char *name, const void *data,
                                          size_t size, MlirModule *module);

// A module's interface in the runtime's terms: what the JIT, the reference evaluator and an
// emitted library all present to their callers.
#pragma once

#include "dialect/function.h"

/// A qopt_module that owns its descriptions. Whoever provides the code fills in each entry's `run`.
typedef struct qopt_interface {
  qopt_module module;
  qopt_entry *entries;         ///< stb_ds array, one for each entry function in order.
  int64_t *shape_code_lengths; ///< stb_ds array, likewise.
  void **blocks;               ///< stb_ds array of the allocations that the entries point into.
} qopt_interface;

/// Describes `module` in `*interface`, which must not move afterwards. Returns false after
/// emitting an error, if an entry's signature is not all tensors.
bool qopt_interface_init(qopt_interface *interface, MlirOperation module);
void qopt_interface_free(qopt_interface *interface);

/// A copy that lives as long as the interface.
void *qopt_interface_keep(qopt_interface *interface, const void *data, size_t bytes);
const char *qopt_interface_keep_text(qopt_interface *interface, const char *text);

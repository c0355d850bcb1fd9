// The report names each kernel at compile time, but unusual values send some rows and columns to
// the `dequantize` regime. Calls note that here, and the module's report then lists it.
#pragma once

#include "runtime/kernels/matmul/matmul.h"

/// The module that this thread is running, or NULL. Returns the one that it replaces.
const qopt_module *qopt_set_running_module(const qopt_module *module);
const qopt_module *qopt_get_running_module(void);

typedef enum qopt_slow_cause { QOPT_UNUSUAL_WEIGHTS, QOPT_UNUSUAL_ACTIVATIONS } qopt_slow_cause;

/// Notes, for the running module, that part of this product was dequantized.
void qopt_note_slow_path(const qopt_matmul *matmul, qopt_slow_cause cause);

/// The module's report with what has been noted so far. It lives as long as the module.
const char *qopt_report_with_slow_paths(const qopt_module *module);
/// Drops the notes of a module that is being unloaded.
void qopt_forget_slow_paths(const qopt_module *module);

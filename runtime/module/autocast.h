// How an entry follows its caller's autocast state. It is compiled once more for each recipe, and
// those entries come straight after it, each named "ENTRY.autocast.HASH" for its recipe's hash.
#pragma once

#include "runtime/module/module.h"

#include <inttypes.h>

#define QOPT_VARIANT_INFIX ".autocast."
#define QOPT_VARIANT_HASH "%016" PRIx64

/// Runs `entry`, or its variant for this thread's recipe if it has variants.
QOPT_MUST_USE qopt_status qopt_run_under_autocast(const qopt_entry *entry, void *const *buffers,
                                                  const int64_t *sizes);

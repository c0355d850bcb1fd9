// The way into exec/trace.h for `tools/dev bench scaling`.
#pragma once

#include "runtime/exec/trace.h"

/// Traces an unchecked call of an entry without dynamic sizes. A host's own overhead is left out.
/// `*count` is the capacity of `marks`, and becomes what qopt_trace_end returns.
QOPT_API QOPT_MUST_USE qopt_status qopt_trace_call(const qopt_entry *entry, void *const *buffers,
                                                   qopt_trace_mark *marks, int64_t *count);

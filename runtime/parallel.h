// The one way onto other threads. It uses OpenMP's pool, which PyTorch and oneDNN share.
#pragma once

#include <qopt/runtime.h>

typedef void (*qopt_range_fn)(void *context, int64_t begin, int64_t end);

/// Calls `body` once per thread, on consecutive ranges that cover [0, count). No thread is woken
/// for fewer than `grain` items. Compiled code calls this, so its signature is fixed.
QOPT_API void qopt_parallel_for(int64_t count, int64_t grain, qopt_range_fn body, void *context);

/// What qopt_set_threads last chose on this thread, for putting it back.
int qopt_get_chosen_threads(void);

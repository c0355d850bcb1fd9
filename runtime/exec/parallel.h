// The one way onto other threads. It uses OpenMP's pool, which PyTorch and oneDNN share.
#pragma once

#include <qopt/runtime.h>

typedef void (*qopt_range_fn)(void *context, int64_t begin, int64_t end);

/// Calls `body` on ranges that cover [0, count): one for each thread, unless the work is long
/// enough to be shared as tasks. No thread is woken for fewer than `grain` items. Compiled code
/// calls this, so its signature is fixed.
QOPT_API void qopt_parallel_for(int64_t count, int64_t grain, qopt_range_fn body, void *context);

/// One thread's view of the tasks that are left.
typedef struct qopt_tasks qopt_tasks;
typedef void (*qopt_worker_fn)(void *context, qopt_tasks *tasks);

/// Calls `worker` once per thread. Each takes its own range of tasks in order, and then helps with
/// what is left of the others', since cores differ in speed.
QOPT_API void qopt_parallel_tasks(int64_t count, int64_t grain, qopt_worker_fn worker,
                                  void *context);

/// A task that no thread has had, or -1.
QOPT_API int64_t qopt_next_task(qopt_tasks *tasks);

/// What qopt_set_threads last chose on this thread, for putting it back.
int qopt_get_chosen_threads(void);

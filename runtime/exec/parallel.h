// The one way onto other threads. It uses OpenMP's pool, which PyTorch and oneDNN share.
#pragma once

#include "runtime/abi.h"

/// One thread's view of the tasks that are left.
typedef struct qopt_tasks qopt_tasks;
typedef void (*qopt_worker_fn)(void *context, qopt_tasks *tasks);

/// Calls `worker` once per thread. Each takes its own range of tasks in order, and then helps with
/// what is left of the others', since cores differ in speed.
void qopt_parallel_tasks(int64_t count, int64_t grain, qopt_worker_fn worker, void *context);

/// A task that no thread has had, or -1.
int64_t qopt_next_task(qopt_tasks *tasks);

/// What qopt_set_threads last chose on this thread, for putting it back.
int qopt_get_chosen_threads(void);

// Sharing out work among the threads of a call. runtime/abi.h has qopt_parallel_for.
#pragma once

#include "runtime/abi.h"

/// One thread's view of the tasks that are left.
typedef struct qopt_tasks qopt_tasks;
typedef void (*qopt_worker_fn)(void *context, qopt_tasks *tasks);

/// Calls `worker` once per thread. Each takes its own range of tasks in order, and then helps with
/// what is left of the others', since cores differ in speed. The same counts give a thread the same
/// range in every call, and in qopt_parallel_for, so it reads memory that it was first to touch.
void qopt_parallel_tasks(int64_t count, int64_t grain, qopt_worker_fn worker, void *context);

/// The same, but all threads take one task at a time from the start. This suits tasks of unequal
/// length, with the long ones first.
void qopt_parallel_queue(int64_t count, int64_t grain, qopt_worker_fn worker, void *context);

/// A task that no thread has had, or -1.
int64_t qopt_next_task(qopt_tasks *tasks);

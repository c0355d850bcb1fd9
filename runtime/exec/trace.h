// Timing each task of a call, so that a benchmark can schedule them on more cores than it has.
// While a thread traces, it divides work for qopt_get_threads() threads, but does all of it itself.
#pragma once

#include <qopt/runtime.h>

/// What starts at a mark.
typedef enum qopt_trace_kind {
  QOPT_TRACE_SERIAL = 0, ///< Work that the calling thread does alone.
  QOPT_TRACE_SHARES = 1, ///< What each thread of qopt_parallel_tasks does before its first task.
  QOPT_TRACE_QUEUE = 2,  ///< The same for qopt_parallel_queue.
  QOPT_TRACE_TASK = 3,   ///< The next task of that launch.
} qopt_trace_kind;

typedef struct qopt_trace_mark {
  int64_t kind;
  int64_t threads;     ///< At the start of a launch, how many it would use.
  int64_t nanoseconds; ///< Of this thread's CPU time.
} qopt_trace_mark;

/// The nanoseconds that a mark itself adds to the time before the next.
QOPT_API int qopt_trace_overhead(void);

/// Starts tracing on this thread, into `marks`.
void qopt_trace_begin(qopt_trace_mark *marks, int64_t capacity);

/// Adds a last mark and stops. Returns the number of marks; those past the capacity were dropped.
int64_t qopt_trace_end(void);

bool qopt_is_tracing(void);
void qopt_trace_add(qopt_trace_kind kind, int threads);

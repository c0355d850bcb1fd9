#include "runtime/exec/trace.h"

#include "runtime/integers.h"

#include <time.h>

static _Thread_local struct {
  qopt_trace_mark *marks;
  int64_t count, capacity;
} trace;

void qopt_trace_begin(qopt_trace_mark *marks, int64_t capacity) {
  trace.marks = marks;
  trace.count = 0;
  trace.capacity = capacity;
  qopt_trace_add(QOPT_TRACE_SERIAL, 1);
}

int64_t qopt_trace_end(void) {
  qopt_trace_add(QOPT_TRACE_SERIAL, 1);
  trace.marks = NULL;
  return trace.count;
}

bool qopt_is_tracing(void) {
  return trace.marks != NULL;
}

void qopt_trace_add(qopt_trace_kind kind, int threads) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  if (trace.marks && trace.count < trace.capacity)
    trace.marks[trace.count] =
        (qopt_trace_mark){kind, threads, time.tv_sec * 1000000000 + time.tv_nsec};
  trace.count++;
}

int qopt_trace_overhead(void) {
  enum { MARKS = 100 };
  qopt_trace_mark marks[MARKS];
  qopt_trace_begin(marks, MARKS);
  while (trace.count < trace.capacity)
    qopt_trace_add(QOPT_TRACE_SERIAL, 1);
  qopt_trace_end();
  int64_t shortest = INT32_MAX;
  for (int i = 1; i < MARKS; i++)
    shortest = qopt_min(shortest, marks[i].nanoseconds - marks[i - 1].nanoseconds);
  return (int)shortest;
}

// One line on the terminal that says what a long step is doing, and for how long it has.
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct qopt_progress {
  _Atomic(const char *) step; ///< A string literal, which may be changed at any time.
  bool has_thread, is_done;
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t done;
} qopt_progress;

/// Starts a line of progress. It appears after a second, and only if standard error is a terminal.
void qopt_progress_begin(qopt_progress *progress, const char *step);
/// Erases the line.
void qopt_progress_end(qopt_progress *progress);

#include "api/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static bool is_wanted(void) {
  const char *setting = getenv("QOPT_PROGRESS"), *terminal = getenv("TERM");
  if ((setting && strcmp(setting, "0") == 0) || !terminal || strcmp(terminal, "dumb") == 0 ||
      !isatty(STDERR_FILENO))
    return false;
  pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground < 0 || foreground == getpgrp();
}

/// Updates the line each second. It needs a thread, as the longest steps are single calls into
/// LLVM.
static void *tick(void *state) {
  qopt_progress *progress = state;
  struct timespec next;
  clock_gettime(CLOCK_MONOTONIC, &next);
  next.tv_sec++;
  int seconds = 0;
  pthread_mutex_lock(&progress->lock);
  while (!progress->is_done) {
    if (pthread_cond_clockwait(&progress->done, &progress->lock, CLOCK_MONOTONIC, &next) == 0)
      continue;
    fprintf(stderr, ERASE_LINE "qopt: %s, %d s", progress->step, ++seconds);
    next.tv_sec++;
  }
  pthread_mutex_unlock(&progress->lock);
  if (seconds > 0)
    fputs(ERASE_LINE, stderr);
  return NULL;
}

void qopt_progress_begin(qopt_progress *progress, const char *step) {
  *progress =
      (qopt_progress){step, .lock = PTHREAD_MUTEX_INITIALIZER, .done = PTHREAD_COND_INITIALIZER};
  progress->has_thread =
      is_wanted() && pthread_create(&progress->thread, NULL, tick, progress) == 0;
}

void qopt_progress_end(qopt_progress *progress) {
  if (!progress->has_thread)
    return;
  pthread_mutex_lock(&progress->lock);
  progress->is_done = true;
  pthread_cond_signal(&progress->done);
  pthread_mutex_unlock(&progress->lock);
  pthread_join(progress->thread, NULL);
  progress->has_thread = false;
}

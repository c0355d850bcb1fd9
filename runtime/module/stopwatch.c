#include "runtime/module/stopwatch.h"

#include <math.h>
#include <time.h>

static _Thread_local double *laps, lap_start;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void qopt_stopwatch_start(double *seconds) {
  laps = seconds;
  lap_start = now();
}

void qopt_stopwatch_lap(int64_t kernel) {
  double end = now();
  if (laps)
    laps[kernel] = fmin(laps[kernel], end - lap_start);
  lap_start = end;
}

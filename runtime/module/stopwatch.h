// Timing each launch of a call, for code that was compiled to report them.
#pragma once

#include <qopt/runtime.h>

/// This thread's laps go to `seconds`, which has a place for each of the report's kernels.
QOPT_API void qopt_stopwatch_start(double *seconds);
/// Records the time since the start or the last lap, unless that place holds a shorter one.
QOPT_API void qopt_stopwatch_lap(int64_t kernel);

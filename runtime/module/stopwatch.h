// Timing each launch of a call, for code that was compiled to report them.
#pragma once

#include "runtime/abi.h"

/// This thread's laps go to `seconds`, which has a place for each of the report's kernels.
QOPT_API void qopt_stopwatch_start(double *seconds);

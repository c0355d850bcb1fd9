// Running one graph through qopt_program_check.
#pragma once

#include "test/fuzz/graph.h"

typedef enum verdict { PASSED, MISMATCHED, REFUSED, CRASHED } verdict;

typedef struct outcome {
  verdict verdict;
  char detail[512];
} outcome;

const char *verdict_name(verdict v);

/// Compiled code sees buffers that end at an inaccessible page, and is called a second time on
/// another number of threads, which must give the same bits. A hang ends the process.
outcome run_trial(const graph *g);
/// The same in a child process. The caller must not have started any threads.
outcome run_isolated_trial(const graph *g);

/// Zeroed memory that child processes share.
void *shared_memory(size_t bytes);
/// What the wait status of a child that did not finish says.
outcome crash_outcome(int status);

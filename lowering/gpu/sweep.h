// The sweeps of one block of GPU threads over its tile.
#pragma once

#include "lowering/emit/pull.h"
#include "lowering/gpu/block.h"

typedef struct qopt_block_writer {
  qopt_puller *p;
  int threads;
  MlirValue thread;   ///< This thread's number.
  MlirValue rows;     ///< How many the tile has; null if all tiles are whole.
  MlirValue exchange; ///< The shared memory through which warps exchange totals.
  bool is_exchanging; ///< Some threads may still be reading it.
} qopt_block_writer;

/// Emits the staging of arguments and all sweeps, with the barriers between them.
void emit_gpu_sweeps(qopt_block_writer *w);

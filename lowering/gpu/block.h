// How one block of GPU threads works on a tile: its size, and where the tile's values live.
#pragma once

#include "lowering/plan/schedule.h"

/// A block of GPU threads is best with about this many elements.
enum { QOPT_GPU_TILE_ELEMENTS = 8192 };
enum { QOPT_GPU_LANES = 8 }; ///< A thread takes at most this many neighbouring elements at once.

/// Where a home that is no result lies.
typedef struct qopt_place {
  bool is_shared; ///< Otherwise it is in the block's part of the call's workspace.
  int64_t offset; ///< In bytes.
} qopt_place;

typedef struct qopt_block_plan {
  int threads;
  qopt_place *places; ///< stb_ds array, with one for each home.
  /// Shared memory starts with room for warps to exchange their parts of a total.
  int64_t shared_bytes, workspace_bytes;
} qopt_block_plan;

/// How the threads of a block share one sweep of reductions.
typedef struct qopt_teams {
  int lanes;   ///< Elements that a thread takes at once.
  int count;   ///< This many teams work side by side, each on one block or `lanes` columns.
  int members; ///< Each has this many threads,
  int warps;   ///< spread over this many warps.
} qopt_teams;

/// Chooses the schedule's tile, and gives it homes in shared memory for the arguments that it
/// stages and for copies of the results that it reads again. The caller frees `places`.
qopt_block_plan qopt_plan_block(MlirOperation kernel, qopt_schedule *schedule, bool is_aligned);

/// The elements of `value` in a whole tile.
qopt_dim qopt_tile_count(const qopt_schedule *schedule, MlirValue value);
/// Every tile's part of `value` is made of runs that start and end at multiples of this.
qopt_dim qopt_tile_multiple(const qopt_schedule *schedule, MlirValue value);
qopt_teams qopt_teams_for(const qopt_schedule *schedule, const qopt_sweep *sweep, int threads);

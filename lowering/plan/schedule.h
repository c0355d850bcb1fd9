// The plan of a kernel's row program.
//
// Every value of a kernel is cut into the same number of rows. The kernel takes a tile of rows at a
// time and makes a few sweeps over it. A sweep is one vector loop, which stores some values and
// reduces others. A value that is stored has a home; all others are recomputed where needed.
#pragma once

#include "dialect/function.h"
#include "lowering/plan/strips.h"

typedef struct qopt_home {
  MlirValue value;
  int result;      ///< The kernel's result that it is, or -1 if it lives in a tile's scratch.
  qopt_dim length; ///< Elements in a row.
  bool is_strided; ///< Then `map` places its elements in a larger buffer.
  qopt_index_map map;
} qopt_home;

typedef struct qopt_sweep {
  int phase;
  qopt_dim count;           ///< The number of elements that it visits, in all rows.
  int *stores;              ///< stb_ds array of homes that have `count` elements.
  int *reduces;             ///< stb_ds array of homes that are reductions of `count` elements,
  qopt_reduction reduction; ///< all with this geometry.
  bool is_local;            ///< It visits just the tile's own rows.
  MlirValue *prefetches;    ///< stb_ds array of arguments whose next tile it asks for.
  qopt_dim line;            ///< See position.h.
  int64_t width;            ///< See strips.h.
} qopt_sweep;

/// A buffer that an epilogue reads or writes in step with its product.
typedef struct qopt_stream {
  int pointer; ///< Counting the arguments, then the results.
  qopt_format format;
} qopt_stream;

typedef struct qopt_schedule {
  qopt_dim rows;
  int64_t tile_rows;
  qopt_strips strips;   ///< On a GPU, a tile may be one strip of a row.
  qopt_dim longest;     ///< The most elements that a sweep visits in one row.
  qopt_dim row_cost;    ///< Roughly instructions per row, times a vector's lanes.
  qopt_home *homes;     ///< stb_ds array.
  qopt_sweep *sweeps;   ///< stb_ds array, in order.
  qopt_stream *streams; ///< stb_ds array.
  MlirValue *in_step;   ///< stb_ds array of the arguments that a sweep reads at its own position.
} qopt_schedule;

/// Returns false after emitting an error, for a kernel that qopt-fuse would not have made.
/// On a target with thread blocks, the tile is left to each launch.
bool qopt_schedule_kernel(MlirOperation kernel, const qopt_target *target, qopt_schedule *schedule);
/// Reads what qopt-schedule has written. Returns false after emitting an error.
bool qopt_read_schedule(MlirOperation kernel, const qopt_target *target, qopt_schedule *schedule);
/// Call it after either of those, even if it failed.
void qopt_schedule_free(qopt_schedule *schedule);

/// Emits an error, and returns false, if the kernel holds an op that no sweep can compute.
bool qopt_check_kernel_ops(MlirOperation kernel);
/// A home for `value`, without its length.
qopt_home qopt_home_for(MlirOperation kernel, MlirValue value, int result);
/// Sets the elements that a sweep must visit to fill that home. False if no sweep can.
bool qopt_sweep_for(const qopt_schedule *schedule, int home, qopt_sweep *sweep);

/// Whether a tile of the op's result reads only the same tile of that operand.
bool qopt_stays_in_tile(const qopt_schedule *schedule, MlirOperation op, int operand);
/// The elements of `value` in one strip of one row.
qopt_dim qopt_strip_length(const qopt_schedule *schedule, MlirValue value);
/// The fewest rows that a tile can have, if a reduction along an outer axis is to take `columns`.
int64_t qopt_least_tile_rows(const qopt_schedule *schedule, int columns);
/// Adds the named sizes that `dim` is computed from.
void qopt_note_sizes(qopt_sizes *sizes, qopt_dim dim);
/// The dynamic sizes that the kernel's code needs.
void qopt_schedule_sizes(MlirOperation kernel, const qopt_schedule *schedule, qopt_sizes *sizes);

/// The map of a gather's result to its source, leaving out the gathered axis.
qopt_index_map qopt_gather_map(MlirOperation gather);

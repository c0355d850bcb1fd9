// The plan of a kernel's row program.
//
// Every value of a kernel is cut into the same number of rows. The kernel takes a tile of rows at a
// time and makes a few sweeps over it. A sweep is one vector loop, which stores some values and
// reduces others. A value that is stored has a home; all others are recomputed where needed.
#pragma once

#include "dialect/access.h"

typedef struct qopt_home {
  MlirValue value;
  int result;      ///< The kernel's result that it is, or -1 if it lives in a tile's scratch.
  qopt_dim length; ///< Elements in a row.
  bool is_strided; ///< Then `map` places its elements in a larger buffer.
  qopt_index_map map;
} qopt_home;

typedef struct qopt_sweep {
  int phase;
  qopt_dim count;           ///< Of the elements that it visits, in all rows.
  int *stores;              ///< stb_ds array of homes that have `count` elements.
  int *reduces;             ///< stb_ds array of homes that are reductions of `count` elements,
  qopt_reduction reduction; ///< all with this geometry.
  bool is_local;            ///< It visits just the tile's own rows.
  MlirValue *prefetches;    ///< stb_ds array of arguments whose next tile it asks for.
  qopt_dim line;            ///< See position.h.
} qopt_sweep;

/// A buffer that an epilogue reads or writes in step with its product.
typedef struct qopt_stream {
  int pointer; ///< Counting the arguments, then the results.
  qopt_format format;
} qopt_stream;

typedef struct qopt_schedule {
  qopt_dim rows;
  int64_t tile_rows;
  qopt_dim row_cost;    ///< Roughly instructions per row, times a vector's lanes.
  qopt_home *homes;     ///< stb_ds array.
  qopt_sweep *sweeps;   ///< stb_ds array, in order.
  qopt_stream *streams; ///< stb_ds array.
} qopt_schedule;

/// Returns false after emitting an error, for a kernel that qopt-fuse would not have made.
bool qopt_schedule_kernel(MlirOperation kernel, qopt_schedule *schedule);
void qopt_schedule_free(qopt_schedule *schedule);

/// The map of a gather's result to its source, leaving out the gathered axis.
qopt_index_map qopt_gather_map(MlirOperation gather);

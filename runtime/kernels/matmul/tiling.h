// How a product is cut into tasks: tiles of rows by strips of columns, and sections along k.
//
// Few rows and strips are too few tasks for many cores. So below 64 rows, each section of k is
// summed from zero, and the sections' sums are added in order. That happens whether one thread
// takes all of a strip's sections or several share them, so the bits are the same either way.
#pragma once

#include "runtime/kernels/matmul/kernel.h"

enum {
  QOPT_MAX_TILE_ROWS = 516, ///< Their totals stay in L2. A multiple of the kernels' six rows.
  QOPT_SECTION_K = 1024,    ///< A multiple of every chunk. Changing it changes results' last bits.
};

/// The time that the busiest thread takes over tiles of this height, in rows of one strip.
int64_t qopt_cost_of_tiles(int64_t rows, int64_t strips, int64_t height);

/// Tiles are as tall as they can be, unless shorter ones share out more evenly. The height is even.
int64_t qopt_choose_tile_rows(int64_t rows, int64_t strips);

/// The most tiles that `rows` rows are cut into.
int64_t qopt_most_tiles(int64_t rows);

/// How many sections the plan's sums have; at least 1.
int64_t qopt_sections_of(const qopt_plan *plan);

/// Whether threads finish enough sooner if each section of a strip is a task of its own.
bool qopt_sharing_sections_pays(int64_t strips, int64_t sections);

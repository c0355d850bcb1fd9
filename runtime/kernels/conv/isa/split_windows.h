// A staged chunk of signed weights against the windows of a split image. See split.c.
#pragma once

#include "runtime/kernels/matmul/isa/split_tile.h"

enum {
  HELD_ROWS = 4,    ///< With sums of two steps, these leave room for their totals in registers.
  LISTED_ROWS = 12, ///< Their outliers are added together. A multiple of both kinds of tile.
  COPIED_OUTLIERS = 8,
  LIST_ROOM = LISTED_ROWS * QOPT_CHUNK_ROW_BYTES / QOPT_BYTES_PER_OUTLIER + COPIED_OUTLIERS,
};

// ---- Outliers ----

/// Those of several windows. A loop for each run of each window would end unpredictably.
typedef struct outlier_list {
  uint32_t steps[LIST_ROOM];
  uint16_t places[LIST_ROOM]; ///< The window's number times 256, plus the step's in the chunk.
} outlier_list;

/// Returns their number. One copy nearly always covers a run; the next overwrites its excess.
INLINE int64_t list_outliers(const qopt_windows *windows, const uint8_t *const *starts,
                             int64_t rows, outlier_list *to) {
  const qopt_image_outliers from = windows->outliers;
  int64_t count = 0, k = 0;
  for (int64_t i = 0; i < windows->num_runs; i++) {
    const qopt_window_run run = windows->runs[i];
    NO_UNROLL
    for (int64_t row = 0; row < rows; row++) {
      const size_t begin = starts[row] + run.offset - from.image;
      const place_origin origin = origin_at((begin - k) / 4);
      int64_t at = from.firsts[begin / QOPT_GRANULE];
      const int64_t end = from.firsts[(begin + run.bytes) / QOPT_GRANULE], shift = count - at;
      NO_UNROLL
      do {
        widen_places(from.places + at, origin, row, &to->places[at + shift]);
        memcpy(&to->steps[at + shift], from.steps + at, COPIED_OUTLIERS * sizeof *from.steps);
      } while ((at += COPIED_OUTLIERS) < end);
      count = end + shift;
    }
    k += run.bytes;
  }
  return count;
}

INLINE void add_outliers(const uint8_t *weights, const outlier_list *list, int64_t count,
                         uint32_t *totals) {
  NO_UNROLL
  for (int64_t i = 0; i < count; i++) {
    const size_t place = list->places[i];
    const uint8_t *words = weights + place % 256 * QOPT_STRIP_WORD_BYTES;
    uint32_t *total = totals + place / 256 * QOPT_STRIP;
    __asm__("" : "+r"(total), "+r"(words)); // An index would cost each access a second slot.
    const u32v bytes = splat(list->steps[i]);
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++, total += LANES, words += LANES * 4)
      store(total, load(total) + whole_sums(dot(splat(0), bytes, load(words))));
  }
}

INLINE void add_to_rows(bool replaces, const uint32_t *terms, int64_t rows, uint32_t *totals) {
  row_totals term;
  UNROLL
  for (int v = 0; v < STRIP_VECTORS; v++)
    term.of[v] = load(terms + v * LANES);
  NO_UNROLL
  for (int64_t row = 0; row < rows; row++) {
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++, totals += LANES)
      store(totals, term.of[v] + (replaces ? splat(0) : load(totals)));
  }
}

/// Gives the windows from number `row` on the correction for the zero point, and their outliers.
__attribute__((noinline)) static void
begin_windows(const qopt_stage *stage, const qopt_windows *windows, int64_t row, uint32_t *totals) {
  const int64_t rows = qopt_min(LISTED_ROWS, windows->count - row);
  if (windows->is_first_chunk)
    add_to_rows(true, stage->terms->sums, rows, totals);
  else
    add_to_rows(false, stage->terms->sums, rows, totals);
  outlier_list list;
  const int64_t count = list_outliers(windows, windows->starts + row, rows, &list);
  add_outliers(stage->steps, &list, count, totals);
}

// ---- Small bytes ----

INLINE void multiply_small_windows(shape of, const qopt_stage *stage, const qopt_windows *windows,
                                   int64_t row, int first, qopt_fetcher *fetch, uint32_t *totals) {
  const uint8_t *words = (const uint8_t *)stage->steps + first * 4, *starts[TILE_ROWS];
  UNROLL
  for (int r = 0; r < of.rows; r++)
    starts[r] = windows->starts[row + r];
  NO_UNROLL
  for (const qopt_window_run *run = windows->runs, *last = run + windows->num_runs; run < last;
       run++) {
    int64_t at = run->offset, end = at + run->bytes;
    NO_UNROLL
    do {
      add_small_steps(of, words, starts, at, totals);
      words += of.steps * QOPT_STRIP_WORD_BYTES;
      __builtin_prefetch(fetch->next, 0, 2);
      fetch->next += fetch->stride;
    } while ((at += of.steps * 4) != end);
  }
}

/// Adds two steps to totals that are held in registers. Each row is read from byte `at`.
INLINE void add_to_held_totals(int rows, const uint8_t *words, const uint8_t *const *starts,
                               int64_t at, sums *totals) {
  u32v w[2][MAX_VECTORS];
  UNROLL
  for (int v = 0; v < TILE_VECTORS; v++) {
    w[0][v] = load(words + v * LANES * 4);
    w[1][v] = load(words + v * LANES * 4 + QOPT_STRIP_WORD_BYTES);
  }
  UNROLL
  for (int r = 0; r < rows; r++) {
    const u32v a[2] = {splat(qopt_code_at(32, starts[r] + at, 0)),
                       splat(qopt_code_at(32, starts[r] + at, 1))};
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
      u32v sum = dot(dot(splat(0), a[0], w[0][v]), a[1], w[1][v]);
      totals->of[r][v] = settled(totals->of[r][v] + whole_sums(sum));
    }
  }
}

/// The same as multiply_small_windows for sums of two steps, which end too often to go to memory.
INLINE void multiply_held_windows(int rows, const qopt_stage *stage, const qopt_windows *windows,
                                  int64_t row, int first, qopt_fetcher *fetch, uint32_t *totals) {
  const uint8_t *words = (const uint8_t *)stage->steps + first * 4, *starts[HELD_ROWS];
  const int64_t stride = qopt_min(64, 2 * fetch->stride); // A turn has two sums.
  sums held;
  UNROLL
  for (int r = 0; r < rows; r++) {
    starts[r] = windows->starts[row + r];
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
      held.of[r][v] = load(totals + r * QOPT_STRIP + v * LANES);
  }
  const qopt_window_run *run = windows->runs, *last_run = run + windows->num_runs - 1;
  NO_UNROLL
  do {
    int64_t at = run->offset, end = at + run->bytes;
    NO_UNROLL
    do {
      add_to_held_totals(rows, words, starts, at, &held);
      add_to_held_totals(rows, words + 2 * QOPT_STRIP_WORD_BYTES, starts, at + 8, &held);
      words += 4 * QOPT_STRIP_WORD_BYTES;
      __builtin_prefetch(fetch->next, 0, 2);
      fetch->next += stride;
    } while ((at += 16) != end);
  } while (run++ != last_run);
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
      store(totals + r * QOPT_STRIP + v * LANES, held.of[r][v]);
  }
}

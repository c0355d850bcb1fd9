// A staged chunk of weights against the windows of an image, which are read where they are.
#pragma once

#include "runtime/kernels/matmul/isa/tile.h"

INLINE void store_window_sums(int rows, const sums *sum, const float *scales, bool is_first,
                              float *totals) {
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
      float *total = totals + r * QOPT_STRIP + v * LANES;
      u32v before = is_first ? splat(0) : load(total);
      store(total, IS_INTEGER_DOT
                       ? before + sum->of[r][v]
                       : (u32v)multiply_add((f32v)sum->of[r][v], (f32v)load(scales + v * LANES),
                                            (f32v)before));
    }
  }
}

INLINE void multiply_window_tile(int rows, bool stages, qopt_stage *stage,
                                 const qopt_windows *windows, int64_t row, int first,
                                 qopt_fetcher *fetch, float *totals) {
  float *steps = (float *)stage->steps + first * QOPT_CHUNK_STEPS;
  const uint8_t *codes = stages ? stage->unsigned_codes + first * 4 : NULL;
  const uint8_t *starts[TILE_ROWS];
  sums sum;
  UNROLL
  for (int r = 0; r < rows; r++) {
    starts[r] = windows->starts[row + r];
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
      sum.of[r][v] =
          QOPT_DOT == QOPT_DOT_I8 ? load(stage->terms->sums + first + v * LANES) : splat(0);
  }
  const qopt_window_run *run = windows->runs, *last_run = run + windows->num_runs - 1;
  NO_UNROLL
  do {
    int64_t at = run->offset, end = at + run->bytes;
    NO_UNROLL
    do {
      u32v w[MAX_VECTORS];
      UNROLL
      for (int v = 0; v < TILE_VECTORS; v++, steps += LANES) {
        w[v] = stages ? load(codes + v * LANES * 4) ^ 0x80808080 : load(steps);
        if (stages)
          store(steps, w[v]);
      }
      if (stages)
        codes += QOPT_STRIP_WORD_BYTES;
      UNROLL
      for (int r = 0; r < rows; r++) {
        u32v element = broadcast(starts[r] + at);
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
          sum.of[r][v] = HAS_UNSIGNED_BYTES ? dot(sum.of[r][v], element, w[v])
                                            : dot(sum.of[r][v], w[v], element);
      }
      __builtin_prefetch(fetch->next, 0, 2);
      fetch->next += fetch->stride;
    } while ((at += 4) != end);
  } while (run++ != last_run);
  if (windows->is_first_chunk)
    store_window_sums(rows, &sum, stage->terms->scales + first, true, totals);
  else
    store_window_sums(rows, &sum, stage->terms->scales + first, false, totals);
}

INLINE int64_t multiply_some_windows(bool stages, qopt_stage *stage, const qopt_windows *windows,
                                     int64_t row, qopt_fetcher *fetch, float *totals) {
  const int64_t rows = tile_height(windows->count - row);
  for (int first = 0; first < QOPT_STRIP; first += TILE_COLUMNS) {
    float *to = totals + row * QOPT_STRIP + first;
    if (rows == TILE_ROWS)
      multiply_window_tile(TILE_ROWS, stages, stage, windows, row, first, fetch, to);
    else if (rows == 4)
      multiply_window_tile(4, stages, stage, windows, row, first, fetch, to);
    else
      multiply_window_tile(2, stages, stage, windows, row, first, fetch, to);
  }
  return rows;
}

static void multiply_windows(const qopt_plan *plan, qopt_stage *stage, const qopt_windows *windows,
                             void *totals) {
  (void)plan;
  qopt_fetcher fetch = stage->fetcher;
  int64_t row = 0;
  if (QOPT_DOT == QOPT_DOT_I8 && stage->unsigned_codes) {
    row = multiply_some_windows(true, stage, windows, 0, &fetch, totals);
    stage->unsigned_codes = NULL;
  }
  while (row < windows->count)
    row += multiply_some_windows(false, stage, windows, row, &fetch, totals);
  stage->fetcher = fetch;
}

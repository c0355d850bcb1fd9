// The tile for centred rows, whose segments have QOPT_SHORT_STEPS: int4 in groups of 32, mostly.
// Starting and ending such segments would take a quarter of the usual tile's time. This one is
// unrolled, and seldom multiplies to correct for zero points. With 32 registers, it holds its
// totals in them.
#pragma once

#include "runtime/kernels/matmul/isa/tile.h"

enum {
  SHORT_VECTORS = 2,
  SHORT_COLUMNS = SHORT_VECTORS * LANES,
  SHORT_SEGMENTS = QOPT_CHUNK_STEPS / QOPT_SHORT_STEPS,
};

/// The usual tile gives the same bits for the chunks that this one leaves to it.
INLINE bool takes_short_tile(const qopt_plan *plan, const qopt_stage *stage) {
  return HAS_SHORT_TILE && plan->centres_rows && stage->step_count % QOPT_SHORT_STEPS == 0;
}

INLINE void copy_totals(int rows, const float *from, float *to) {
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int v = 0; v < SHORT_VECTORS; v++)
      store(to + r * QOPT_STRIP + v * LANES, load(from + r * QOPT_STRIP + v * LANES));
  }
}

INLINE bool are_centred(int rows, row_terms terms) {
  uint32_t pairs = 0;
  UNROLL
  for (int r = 0; r < rows; r++)
    pairs |= terms.first[r * terms.stride].zero_point;
  return __builtin_expect((uint16_t)pairs == 0, true);
}

INLINE void start_centred_sums(int rows, row_terms terms, sums *sum) {
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int v = 0; v < SHORT_VECTORS; v++)
      sum->of[r][v] = splat(terms.first[r * terms.stride].sum);
  }
}

INLINE void add_short_step(int rows, sums *sum, const u32v *w, const uint8_t *a) {
#if HAS_FEW_REGISTERS // Otherwise the compiler loads rows ahead, and moves sums to the stack.
  UNROLL
  for (int r = 0; r < rows; r++) {
    u32v element = broadcast(a + r * QOPT_CHUNK_ROW_BYTES);
    UNROLL
    for (int v = 0; v < SHORT_VECTORS; v++) {
      sum->of[r][v] = dot(sum->of[r][v], w[v], element);
      FINISH_BEFORE_LOADING(sum->of[r][v]);
    }
  }
#else
  add_step(rows, 0, SHORT_VECTORS, sum, w, a);
#endif
}

INLINE void multiply_short_tile(int rows, ending how, const qopt_stage *stage, const uint8_t *a,
                                row_terms terms, int first, qopt_fetcher *fetch, float *totals) {
  const int within = first % TILE_COLUMNS;
  const float *steps = (const float *)stage->steps + (first - within) * QOPT_CHUNK_STEPS + within;
  const uint8_t *next_rows = a + rows * QOPT_CHUNK_ROW_BYTES;
  const qopt_row_terms *next_terms = terms.first + rows * terms.stride;
  const qopt_column_terms *column_terms = stage->terms;
  float copy[TILE_ROWS * QOPT_STRIP], *held = REGISTERS == 32 ? copy : totals;
  if (REGISTERS == 32)
    copy_totals(rows, totals, held);
  NO_UNROLL
  for (int64_t left = stage->step_count; left > 0; left -= QOPT_SHORT_STEPS, terms.first++) {
    sums sum;
    columns column = load_columns(SHORT_VECTORS, column_terms, first);
    const bool is_centred = are_centred(rows, terms);
    if (is_centred)
      start_centred_sums(rows, terms, &sum);
    else
      start_sums(rows, SHORT_VECTORS, how, terms, &column, &sum);
    __builtin_prefetch(next_terms);
    __builtin_prefetch(next_terms + rows / 2);
    next_terms += rows;
    UNROLL
    for (int step = 0; step < QOPT_SHORT_STEPS; step++, steps += TILE_COLUMNS, a += 4) {
      u32v w[MAX_VECTORS];
      UNROLL
      for (int v = 0; v < SHORT_VECTORS; v++)
        w[v] = load(steps + v * LANES);
      add_short_step(rows, &sum, w, a);
      if (step * rows * 4 % 64 < rows * 4) // Once for each cache line.
        __builtin_prefetch(next_rows);
      next_rows += rows * 4;
      if (step % (TILE_COLUMNS / SHORT_COLUMNS) == 0) { // The pace is set for the usual tiles.
        __builtin_prefetch(fetch->next, 0, 2);
        fetch->next += fetch->stride;
      }
    }
    __asm__("" : "+r"(column_terms)); // See multiply_tile.
    column = load_columns(SHORT_VECTORS, column_terms++, first);
    if (STARTS_CORRECTED || is_centred)
      add_to_totals(rows, SHORT_VECTORS, how, true, &sum, terms, &column, held);
    else
      add_to_totals(rows, SHORT_VECTORS, how, false, &sum, terms, &column, held);
  }
  if (REGISTERS == 32)
    copy_totals(rows, held, totals);
}

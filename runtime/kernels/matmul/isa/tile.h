// Many rows: a chunk of weights is decoded once into L1, and then meets the rows tile by tile.
#pragma once

#include "runtime/kernels/matmul/isa/reader.h"

enum {
  TILE_ROWS = MAX_ROWS,
  /// The sums fill three quarters of the registers. NEON's integer products without dotprod need
  /// more than the rest.
  TILE_VECTORS = REGISTERS == 32 && (LANES == 16 || !IS_INTEGER_DOT || HAS_SIGNED_BYTES) ? 4 : 2,
  TILE_COLUMNS = TILE_VECTORS * LANES,
  /// In one turn of the loop. A step of twelve instructions is too short to hide the loop's own.
  STEPS_TOGETHER = LANES == 8 && QOPT_DOT == QOPT_DOT_F32 ? 2 : 1,
};

INLINE bool is_staged_in_place(qopt_decoder decoder) {
  return TILE_VECTORS * LANES == QOPT_STRIP && steps_of(decoder) == 1;
}

/// Words that are staged in place are still read, for their sums and to bring them into cache.
INLINE void stage_words(qopt_decoder decoder, bool scales_values, const tables *table, reader *at,
                        columns *column, int64_t count, float *to) {
  NO_UNROLL
  do {
    u32v words[MAX_VECTORS];
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
      words[v] = read_words(at, v);
      if (QOPT_DOT == QOPT_DOT_I8)
        column->sums[v] = add_codes(decoder, column->sums[v], words[v]);
    }
    at->codes += QOPT_STRIP_WORD_BYTES;
    UNROLL
    for (int step = 0; step < steps_of(decoder); step++) {
      UNROLL
      for (int v = 0; v < TILE_VECTORS; v++, to += LANES) {
        u32v w = decode(decoder, table, words[v], column->zero_points[v], step);
        if (!is_staged_in_place(decoder))
          store(to, scales_values ? scale_step(w, column->scales[v]) : w);
      }
    }
  } while (--count);
}

INLINE void stage_chunk(qopt_decoder decoder, const qopt_plan *plan, const qopt_strip *strip,
                        int64_t k, qopt_stage *stage) {
  const tables table = load_tables(decoder, plan->w.codes);
  const bool scales_values = !IS_INTEGER_DOT && plan->w_scaling == QOPT_SCALE_VALUES;
  for (int first = 0; first < QOPT_STRIP; first += TILE_COLUMNS) {
    reader at = start_reading(decoder, plan, strip, k, first);
    if (first == 0) {
      stage->steps = is_staged_in_place(decoder) ? (const void *)at.codes : stage->buffer;
      stage->step_count = at.words_left * steps_of(decoder);
      stage->segment_steps =
          scales_values ? QOPT_CHUNK_STEPS : at.segment_words * steps_of(decoder);
      stage->fetcher.next = at.codes + at.words_left * QOPT_STRIP_WORD_BYTES;
    }
    float *to = stage->buffer + first * QOPT_CHUNK_STEPS;
    for (qopt_column_terms *terms = stage->terms; at.words_left; terms += !scales_values) {
      columns column;
      int64_t count = begin_reading_segment(TILE_VECTORS, &at, &column);
      read_scales(TILE_VECTORS, &at, table.factor, &column);
      if (scales_values)
        stage_words(decoder, true, &table, &at, &column, count, to);
      else
        stage_words(decoder, false, &table, &at, &column, count, to);
      to += count * steps_of(decoder) * TILE_COLUMNS;
      end_reading_segment(TILE_VECTORS, &at, &column);
      UNROLL
      for (int v = 0; v < TILE_VECTORS; v++) {
        store(terms->scales + first + v * LANES,
              (u32v)(scales_values ? splat_float(1) : column.scales[v]));
        if (QOPT_DOT == QOPT_DOT_I8)
          store(terms->sums + first + v * LANES, column.sums[v]);
        if (QOPT_DOT == QOPT_DOT_I8 && !at.pairs_sums)
          store(terms->zero_points + first + v * LANES, column.zero_points[v]);
      }
    }
  }
}

INLINE void add_staged_step(int rows, sums *sum, const float *step, const uint8_t *a) {
  u32v w[MAX_VECTORS];
  UNROLL
  for (int v = 0; v < TILE_VECTORS; v++)
    w[v] = load(step + v * LANES);
  add_step(rows, 0, TILE_VECTORS, sum, w, a);
}

INLINE void multiply_tile(int rows, ending how, const qopt_stage *stage, const uint8_t *a,
                          row_terms terms, int first, qopt_fetcher *fetch, float *totals) {
  const int64_t segment_steps = stage->segment_steps;
  const float *steps = (const float *)stage->steps + first * QOPT_CHUNK_STEPS;
  const uint8_t *next_rows = a + rows * QOPT_CHUNK_ROW_BYTES;
  const qopt_row_terms *next_terms = terms.first + rows * terms.stride;
  const qopt_column_terms *column_terms = stage->terms;
  for (int64_t left = stage->step_count; left > 0; left -= segment_steps) {
    sums sum;
    columns column = load_columns(TILE_VECTORS, column_terms, first);
    start_sums(rows, TILE_VECTORS, how, terms, &column, &sum);
    if (QOPT_DOT == QOPT_DOT_I8 || how == SCALE_ROWS_AND_COLUMNS) {
      __builtin_prefetch(next_terms);
      __builtin_prefetch(next_terms + rows / 2);
      next_terms += rows;
    }
    int64_t count = qopt_min(segment_steps, left);
    NO_UNROLL
    for (; count >= STEPS_TOGETHER; count -= STEPS_TOGETHER) {
      UNROLL
      for (int step = 0; step < STEPS_TOGETHER; step++, steps += TILE_COLUMNS, a += 4)
        add_staged_step(rows, &sum, steps, a);
      __builtin_prefetch(next_rows);
      next_rows += rows * 4 * STEPS_TOGETHER;
      __builtin_prefetch(fetch->next, 0, 2);
      fetch->next += fetch->stride * STEPS_TOGETHER;
    }
    if (STEPS_TOGETHER > 1 && count) // Only a chunk's last segment can be odd.
      add_staged_step(rows, &sum, steps, a);
    // Without this, the compiler loads the scales early and has no registers to keep them in.
    __asm__("" : "+r"(column_terms));
    column = load_columns(TILE_VECTORS, column_terms++, first);
    add_to_totals(rows, TILE_VECTORS, how, STARTS_CORRECTED, &sum, terms, &column, totals);
    terms.first++;
  }
}

/// Two rows alone cannot hide the latency of a dot product, so eight are split evenly.
INLINE int64_t tile_height(int64_t rows_left) {
  return rows_left == 8 ? 4 : qopt_min(rows_left, TILE_ROWS);
}

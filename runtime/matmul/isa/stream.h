// Few rows: weights are decoded in registers as they arrive from memory.
#pragma once

#include "runtime/matmul/isa/reader.h"

INLINE void stream_rows(qopt_decoder decoder, int rows, const qopt_plan *plan,
                        const qopt_strip *strip, int64_t k, const qopt_rows *from, float *totals) {
  const int vectors = LANES == 16 || rows <= 2 ? 4 : 2;
  const tables table = load_tables(decoder, plan->w.codes);
  const ending how = ending_of(plan);
  for (int first = 0; first < QOPT_STRIP; first += vectors * LANES) {
    reader at = start_reading(decoder, plan, strip, k, first);
    const uint8_t *a = from->steps;
    for (row_terms terms = {from->terms, plan->segments}; at.words_left; terms.first++) {
      columns column;
      sums sum = {0};
      int64_t count = begin_reading_segment(vectors, &at, &column);
      NO_UNROLL
      do {
        u32v words[MAX_VECTORS], w[MAX_VECTORS];
        read_words(decoder, vectors, &at, &column, words);
        UNROLL
        for (int step = 0; step < steps_of(decoder); step++, a += 4) {
          UNROLL
          for (int v = 0; v < vectors; v++)
            w[v] = decode(decoder, &table, words[v], column.zero_points[v], step);
          add_step(rows, vectors, &sum, w, a);
        }
      } while (--count);
      read_scales(vectors, &at, table.factor, &column);
      end_reading_segment(vectors, &at, &column);
      if (how == SCALE_COLUMNS) // Short segments are common, so this ending has its own code.

        add_to_totals(rows, vectors, SCALE_COLUMNS, false, &sum, terms, &column, totals + first);
      else
        add_to_totals(rows, vectors, how, false, &sum, terms, &column, totals + first);
    }
  }
}

// Few rows: weights are decoded in registers as they arrive from memory.
#pragma once

#include "runtime/kernels/matmul/isa/reader.h"

/// What a copy of the loops is specialised for.
typedef struct shape {
  qopt_decoder decoder;
  int rows;
  bool sums_codes; ///< The rows have zero points, which multiply the sums of a column's codes.
} shape;

/// How many vectors of columns one walk along the chunk takes: as many as have registers.
INLINE int vectors_of(shape of) {
  if (LANES < 16 && !QOPT_IS_PORTABLE && of.rows == 1 && !of.sums_codes)
    return MAX_VECTORS; // More of memory is then read in order.
  return REGISTERS == 32 || of.rows <= 2 ? 4 : 2;
}

/// Adds every step of one word of each column.
INLINE void add_word(shape of, const tables *table, const reader *at, const uint8_t *a,
                     columns *column, sums *sum) {
  // Sixteen registers hold what the steps of two vectors share, but not of more.
  const int together = LANES == 16 ? vectors_of(of) : 2;
  UNROLL
  for (int first = 0; first < vectors_of(of); first += together) {
    u32v words[MAX_VECTORS], w[MAX_VECTORS];
    UNROLL
    for (int v = first; v < first + together; v++) {
      words[v] = read_words(at, v);
      if (of.sums_codes)
        column->sums[v] = add_codes(of.decoder, column->sums[v], words[v]);
    }
    UNROLL
    for (int step = 0; step < steps_of(of.decoder); step++) {
      UNROLL
      for (int v = first; v < first + together; v++)
        w[v] = decode(of.decoder, table, words[v], column->zero_points[v], step);
      add_step(of.rows, first, first + together, sum, w, a + step * 4);
#if HAS_FEW_REGISTERS // Otherwise the compiler decodes far ahead of the sums, and runs out of them.
      UNROLL
      for (int v = first; v < first + together; v++)
        FINISH_BEFORE_USING(sum->of[0][v], a);
#endif
    }
  }
}

INLINE void stream_as(shape of, const qopt_plan *plan, const qopt_strip *strip, int64_t k,
                      const qopt_rows *from, float *totals) {
  const qopt_decoder decoder = of.decoder;
  const int rows = of.rows, vectors = vectors_of(of);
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
        add_word(of, &table, &at, a, &column, &sum);
        at.codes += QOPT_STRIP_WORD_BYTES;
        a += steps_of(decoder) * 4;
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

INLINE void stream_rows(qopt_decoder decoder, int rows, const qopt_plan *plan,
                        const qopt_strip *strip, int64_t k, const qopt_rows *from, float *totals) {
  // Unsigned bytes get a zero point when they are made signed.
  bool is_symmetric = !plan->a.zero_points && plan->a.codes->format != QOPT_U8;
  if (QOPT_DOT != QOPT_DOT_I8 || (rows == 1 && is_symmetric))
    stream_as((shape){decoder, rows, false}, plan, strip, k, from, totals);
  else
    stream_as((shape){decoder, rows, true}, plan, strip, k, from, totals);
}

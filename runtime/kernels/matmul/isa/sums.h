// A tile of sums in registers, and how it joins the totals.
#pragma once

#include "runtime/kernels/matmul/isa/dot.h"

enum { MAX_ROWS = 6, MAX_VECTORS = 8 };

/// The sums of one segment, in registers.
typedef struct sums {
  u32v of[MAX_ROWS][MAX_VECTORS];
} sums;

/// A qopt_column_terms in registers.
typedef struct columns {
  f32v scales[MAX_VECTORS];
  u32v sums[MAX_VECTORS], zero_points[MAX_VECTORS];
} columns;

INLINE columns load_columns(int vectors, const qopt_column_terms *terms, int first) {
  columns column;
  UNROLL
  for (int v = 0; v < vectors; v++) {
    column.scales[v] = (f32v)load(terms->scales + first + v * LANES);
    column.sums[v] = load(terms->sums + first + v * LANES);
    column.zero_points[v] = load(terms->zero_points + first + v * LANES);
  }
  return column;
}

/// How a segment's sums join the totals.
typedef enum ending { ADD_INTEGERS, SCALE_COLUMNS, SCALE_ROWS_AND_COLUMNS } ending;

INLINE ending ending_of(const qopt_plan *plan) {
  if (IS_INTEGER_DOT && plan->has_integer_totals)
    return ADD_INTEGERS;
  // The f32 kernel scales a row's values instead.
  bool scales_rows = QOPT_DOT != QOPT_DOT_F32 && plan->a_scaling == QOPT_SCALE_SEGMENTS;
  return scales_rows ? SCALE_ROWS_AND_COLUMNS : SCALE_COLUMNS;
}

/// The terms of one segment for consecutive rows.
typedef struct row_terms {
  const qopt_row_terms *first;
  int64_t stride;
} row_terms;

/// What zero points add to a sum of byte products. See qopt_row_terms.
INLINE u32v correction(ending how, qopt_row_terms row, const columns *column, int v) {
  if (QOPT_DOT != QOPT_DOT_I8)
    return splat(0);
  if (how == ADD_INTEGERS)
    return column->sums[v] * row.zero_point + column->zero_points[v] * row.sum;
  return multiply_pairs(column->sums[v], splat(row.zero_point));
}

/// A tile's byte products start from their correction, unless their sums are too short to hold it.
enum { STARTS_CORRECTED = QOPT_DOT == QOPT_DOT_I8 && !HAS_SHORT_SUMS };

/// short_tile.h is faster than the usual tile in two cases: with sums that start corrected and 32
/// registers, and with AVX2's short sums.
enum { HAS_SHORT_TILE = STARTS_CORRECTED ? REGISTERS == 32 : HAS_SHORT_SUMS && LANES == 8 };

INLINE void start_sums(int rows, int vectors, ending how, row_terms terms, const columns *column,
                       sums *sum) {
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int v = 0; v < vectors; v++)
      sum->of[r][v] =
          STARTS_CORRECTED ? correction(how, terms.first[r * terms.stride], column, v) : splat(0);
  }
}

/// Adds one step of `rows` rows against the vectors of weights from `begin` to `end`.
INLINE void add_step(int rows, int begin, int end, sums *sum, const u32v *w, const uint8_t *a) {
  UNROLL
  for (int r = 0; r < rows; r++) {
    u32v element = broadcast(a + r * QOPT_CHUNK_ROW_BYTES);
    UNROLL
    for (int v = begin; v < end; v++)
      sum->of[r][v] = dot(sum->of[r][v], w[v], element);
  }
}

INLINE void add_to_totals(int rows, int vectors, ending how, bool is_corrected, const sums *sum,
                          row_terms terms, const columns *column, float *totals) {
  UNROLL
  for (int r = 0; r < rows; r++) {
    qopt_row_terms row = terms.first[r * terms.stride];
    UNROLL
    for (int v = 0; v < vectors; v++) {
      float *total = totals + r * QOPT_STRIP + v * LANES;
      u32v value = whole_sums(sum->of[r][v]);
      if (!is_corrected)
        value += correction(how, row, column, v);
      f32v real = IS_INTEGER_DOT ? to_float(value) : (f32v)value;
      if (how == SCALE_ROWS_AND_COLUMNS)
        real *= row.scale;
      store(total, how == ADD_INTEGERS
                       ? load(total) + value
                       : (u32v)multiply_add(real, column->scales[v], (f32v)load(total)));
    }
  }
}

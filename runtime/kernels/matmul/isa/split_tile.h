// The products of split.c: a tile of small bytes, and the outliers of one row.
#pragma once

#include "runtime/arch/x86_split.h"
#include "runtime/kernels/matmul/isa/tile.h"

enum { MAX_STEPS = 8, STRIP_VECTORS = QOPT_STRIP / LANES };

/// What a copy of the loops is specialised for.
typedef struct shape {
  bool is_image; ///< Then the activations are the unsigned bytes, and otherwise the weights.
  int steps, rows;
} shape;

/// Adds one step to the 16-bit sums. The last one then adds them to the totals.
INLINE void add_small_step(shape of, bool is_last, sums *sum, const uint8_t *words,
                           const uint8_t *const *rows, int64_t at, uint32_t *totals) {
  // Sixteen registers have no room for this constant, so the compiler must not know it.
  _Alignas(u32v) static const int16_t constant[] = {[0 ... LANES * 2 - 1] = 1};
  const int16_t *ones = constant;
  __asm__("" : "+r"(ones));
  u32v w[MAX_VECTORS];
  UNROLL
  for (int v = 0; v < TILE_VECTORS; v++)
    w[v] = load(words + v * LANES * 4);
  UNROLL
  for (int r = 0; r < of.rows; r++) {
    u32v a = splat(qopt_code_at(32, rows[r] + at, 0));
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++) {
      u32v value = of.is_image ? dot(sum->of[r][v], a, w[v]) : dot(sum->of[r][v], w[v], a);
      uint32_t *total = totals + r * QOPT_STRIP + v * LANES;
      if (is_last)
        store(total, load(total) + multiply_pairs(value, load(ones)));
      else
        sum->of[r][v] = settled(value);
    }
  }
}

/// Adds `of.steps` steps to the totals. Each row is read from byte `at`.
INLINE void add_small_steps(shape of, const uint8_t *words, const uint8_t *const *rows, int64_t at,
                            uint32_t *totals) {
  sums sum = {0};
  UNROLL
  for (int step = 0; step < MAX_STEPS; step++)
    if (step < of.steps)
      add_small_step(of, step == of.steps - 1, &sum, words + step * QOPT_STRIP_WORD_BYTES, rows,
                     at + step * 4, totals);
}

/// The totals of one row, in registers.
typedef struct row_totals {
  u32v of[STRIP_VECTORS];
} row_totals;

INLINE void add_row_outliers(const uint8_t *weights, const qopt_outliers *outliers,
                             row_totals *totals) {
  NO_UNROLL
  for (const qopt_outlier *at = outliers->of, *end = at + outliers->count; at < end; at++) {
    const uint8_t *words = weights + at->place / 4 * QOPT_STRIP_WORD_BYTES;
    const u32v elements = splat(qopt_code_at(32, at->elements, 0));
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++)
      totals->of[v] +=
          multiply_pairs(widen_pairs(load(words + v * LANES * 4), at->place / 2 % 2), elements);
  }
}

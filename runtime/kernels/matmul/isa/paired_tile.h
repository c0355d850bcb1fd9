// The tiles for instructions that multiply two rows by two columns, two steps at a time. They take
// the place of tile.h's and short_tile.h's, and give their bits.
//
// A vector of operands holds two steps of one row or column, and then the same steps of the next.
// A vector of sums holds two columns of one row, and then those of the next row.
#pragma once

#include "runtime/kernels/matmul/isa/short_tile.h"

enum {
  ROW_PAIRS = TILE_ROWS / 2,
  STEPS_IN_A_TURN = 8, ///< With fewer, the loop's own instructions keep products from issuing.
};

/// The lower or the upper half of `x`, and then that of `y`.
INLINE u32v join_halves(u32v x, u32v y, int upper) {
  return upper ? __builtin_shufflevector(x, y, 2, 3, 6, 7)
               : __builtin_shufflevector(x, y, 0, 1, 4, 5);
}

INLINE u32v multiply_matrices(u32v sums, u32v rows, u32v columns) {
  return IS_INTEGER_DOT ? add_byte_matrix_products(sums, rows, columns)
                        : add_bf16_matrix_products(sums, rows, columns);
}

/// Rearranges a staged chunk where it is. An odd last step is joined by zeros.
static void pair_columns(qopt_stage *stage) {
  const int64_t count = stage->step_count;
  for (int first = 0; first < QOPT_STRIP; first += TILE_COLUMNS) {
    float *steps = stage->buffer + first * QOPT_CHUNK_STEPS;
    if (count % 2)
      memset(steps + count * TILE_COLUMNS, 0, TILE_COLUMNS * sizeof *steps);
    for (int64_t step = 0; step < count; step += 2, steps += 2 * TILE_COLUMNS) {
      u32v both[2][TILE_VECTORS];
      memcpy(both, steps, sizeof both);
      UNROLL
      for (int v = 0; v < TILE_VECTORS; v++) {
        store(steps + 2 * v * LANES, __builtin_shufflevector(both[0][v], both[1][v], 0, 4, 1, 5));
        store(steps + (2 * v + 1) * LANES,
              __builtin_shufflevector(both[0][v], both[1][v], 2, 6, 3, 7));
      }
    }
  }
}

/// One chunk of a tile's rows. All columns of the strip use it.
typedef struct paired_rows {
  u32v steps[QOPT_CHUNK_STEPS / 2][ROW_PAIRS];
  // Only short segments use the rest.
  u32v starts[SHORT_SEGMENTS][ROW_PAIRS];
  f32v scales[SHORT_SEGMENTS][ROW_PAIRS];
  uint32_t uncentred; ///< A bit for each segment in which some row still has a zero point.
} paired_rows;

/// Rows are padded with zeros to whole vectors.
INLINE void pair_rows(int rows, const uint8_t *a, int64_t step_count, paired_rows *to) {
  for (int64_t step = 0; step < step_count; step += LANES) {
    UNROLL
    for (int pair = 0; pair < rows / 2; pair++) {
      const uint8_t *first = a + 2 * pair * QOPT_CHUNK_ROW_BYTES + step * 4;
      const u32v upper = load(first), lower = load(first + QOPT_CHUNK_ROW_BYTES);
      to->steps[step / 2][pair] = join_halves(upper, lower, 0);
      to->steps[step / 2 + 1][pair] = join_halves(upper, lower, 1);
    }
    __builtin_prefetch(a + rows * (QOPT_CHUNK_ROW_BYTES + step * 4));
    __builtin_prefetch(a + rows * (QOPT_CHUNK_ROW_BYTES + step * 4) + 64);
  }
}

/// Adds two steps. `sum->of[pair][v]` is for a pair of rows, and columns 2v and 2v + 1.
INLINE void add_two_steps(int rows, int vectors, sums *sum, const float *w, const u32v *a) {
  UNROLL
  for (int v = 0; v < 2 * vectors; v++) {
    const u32v pair_of_columns = load(w + v * LANES);
    UNROLL
    for (int pair = 0; pair < rows / 2; pair++)
      sum->of[pair][v] = multiply_matrices(sum->of[pair][v], a[pair], pair_of_columns);
  }
}

/// Vector `v` of row `r`, out of paired sums.
INLINE u32v unpaired(const sums *paired, int r, int v) {
  return join_halves(paired->of[r / 2][2 * v], paired->of[r / 2][2 * v + 1], r % 2);
}

INLINE void multiply_paired_tile(int rows, ending how, const qopt_stage *stage,
                                 const paired_rows *from, row_terms terms, int first,
                                 qopt_fetcher *fetch, float *totals) {
  const float *w = stage->buffer + first * QOPT_CHUNK_STEPS;
  const u32v(*a)[ROW_PAIRS] = from->steps;
  const qopt_column_terms *column_terms = stage->terms;
  for (int64_t left = stage->step_count; left > 0; left -= stage->segment_steps, terms.first++) {
    sums paired = {0}, sum;
    int64_t count = qopt_min(stage->segment_steps, left);
    NO_UNROLL
    for (; count >= STEPS_IN_A_TURN; count -= STEPS_IN_A_TURN) {
      UNROLL
      for (int step = 0; step < STEPS_IN_A_TURN; step += 2, w += 2 * TILE_COLUMNS) {
        add_two_steps(rows, TILE_VECTORS, &paired, w, *a++);
        if (step % 4 == 0) {
          __builtin_prefetch(fetch->next, 0, 2);
          fetch->next += 4 * fetch->stride;
        }
      }
    }
    NO_UNROLL
    for (; count > 0; count -= 2, w += 2 * TILE_COLUMNS)
      add_two_steps(rows, TILE_VECTORS, &paired, w, *a++);
    UNROLL
    for (int r = 0; r < rows; r++) {
      UNROLL
      for (int v = 0; v < TILE_VECTORS; v++)
        sum.of[r][v] = unpaired(&paired, r, v);
    }
    __asm__("" : "+r"(column_terms)); // See multiply_tile.
    const columns column = load_columns(TILE_VECTORS, column_terms++, first);
    add_to_totals(rows, TILE_VECTORS, how, false, &sum, terms, &column, totals);
  }
}

// ---- Short segments ----

/// The bits of this float count in ones, far enough either way for any short segment. A sum that
/// starts from them needs one subtraction to become a float, which costs half of a conversion.
static const float ORIGIN = 0x1.8p23F;

INLINE void pair_terms(int rows, ending how, row_terms terms, int64_t segments, paired_rows *to) {
  to->uncentred = 0;
  for (int64_t segment = 0; segment < segments; segment++, terms.first++) {
    to->uncentred |= (uint32_t)!are_centred(rows, terms) << segment;
    UNROLL
    for (int pair = 0; pair < rows / 2; pair++) {
      const qopt_row_terms *upper = terms.first + 2 * pair * terms.stride;
      const qopt_row_terms *lower = upper + terms.stride;
      to->starts[segment][pair] =
          (u32v){upper->sum, upper->sum, lower->sum, lower->sum} + qopt_float_bits(ORIGIN);
      if (how == SCALE_ROWS_AND_COLUMNS)
        to->scales[segment][pair] = (f32v){upper->scale, upper->scale, lower->scale, lower->scale};
    }
  }
}

/// It is seldom needed, and goes through memory so that the usual case keeps its registers.
INLINE void start_uncentred_sums(int rows, row_terms terms, const qopt_column_terms *column_terms,
                                 int first, u32v starts[ROW_PAIRS][2 * SHORT_VECTORS]) {
  NO_UNROLL
  for (int at = 0; at < rows * SHORT_VECTORS; at++) {
    const int r = at / SHORT_VECTORS, v = at % SHORT_VECTORS;
    const u32v start = multiply_pairs(load(column_terms->sums + first + v * LANES),
                                      splat(terms.first[r * terms.stride].zero_point)) +
                       qopt_float_bits(ORIGIN);
    UNROLL
    for (int half = 0; half < 2; half++)
      memcpy((uint64_t *)&starts[r / 2][2 * v + half] + r % 2, (const uint64_t *)&start + half, 8);
  }
}

INLINE void multiply_short_paired_tile(int rows, ending how, const qopt_stage *stage,
                                       const paired_rows *from, row_terms terms, int first,
                                       qopt_fetcher *fetch, float *totals) {
  const int within = first % TILE_COLUMNS;
  const float *w = stage->buffer + (first - within) * QOPT_CHUNK_STEPS + 2 * within;
  sums held;
  UNROLL
  for (int at = 0; at < rows * SHORT_VECTORS; at++) {
    const int pair = at / (2 * SHORT_VECTORS), v = at % (2 * SHORT_VECTORS);
    const float *upper = totals + 2 * pair * QOPT_STRIP + v / 2 * LANES;
    held.of[pair][v] = join_halves(load(upper), load(upper + QOPT_STRIP), v % 2);
  }
  const int64_t segments = stage->step_count / QOPT_SHORT_STEPS;
  const uint32_t uncentred = from->uncentred;
  NO_UNROLL
  for (int64_t segment = 0; segment < segments; segment++) {
    sums sum;
    if (__builtin_expect(uncentred >> segment & 1, false)) {
      u32v starts[ROW_PAIRS][2 * SHORT_VECTORS];
      start_uncentred_sums(rows, (row_terms){terms.first + segment, terms.stride},
                           stage->terms + segment, first, starts);
      UNROLL
      for (int pair = 0; pair < rows / 2; pair++)
        memcpy(sum.of[pair], starts[pair], sizeof starts[pair]);
    } else {
      UNROLL
      for (int at = 0; at < rows * SHORT_VECTORS;
           at++) { // Loads spare the pipes, and copies don't.
        const int pair = at / (2 * SHORT_VECTORS);
        sum.of[pair][at % (2 * SHORT_VECTORS)] =
            *(const volatile u32v *)&from->starts[segment][pair];
      }
    }
    UNROLL
    for (int step = 0; step < QOPT_SHORT_STEPS; step += 2, w += 2 * TILE_COLUMNS)
      add_two_steps(rows, SHORT_VECTORS, &sum, w,
                    from->steps[segment * (QOPT_SHORT_STEPS / 2) + step / 2]);
    __builtin_prefetch(fetch->next, 0, 2);
    fetch->next += fetch->stride * (QOPT_SHORT_STEPS * SHORT_COLUMNS / TILE_COLUMNS);
    UNROLL
    for (int v = 0; v < 2 * SHORT_VECTORS; v++) {
      const u32v scales = load(stage->terms[segment].scales + first + v / 2 * LANES);
      UNROLL
      for (int pair = 0; pair < rows / 2; pair++) {
        f32v real = (f32v)sum.of[pair][v] - ORIGIN;
        if (how == SCALE_ROWS_AND_COLUMNS)
          real *= from->scales[segment][pair];
        held.of[pair][v] = (u32v)multiply_add(real, (f32v)join_halves(scales, scales, v % 2),
                                              (f32v)held.of[pair][v]);
      }
    }
  }
  UNROLL
  for (int at = 0; at < rows * SHORT_VECTORS; at++) {
    const int r = at / SHORT_VECTORS, v = at % SHORT_VECTORS;
    store(totals + r * QOPT_STRIP + v * LANES, unpaired(&held, r, v));
  }
}

/// Multiplies the rows by the whole strip.
INLINE void multiply_tiles(bool is_short, int rows, ending how, const qopt_stage *stage,
                           const uint8_t *a, row_terms terms, qopt_fetcher *fetch, float *totals) {
  paired_rows from;
  pair_rows(rows, a, stage->step_count, &from);
  if (is_short)
    pair_terms(rows, how, terms, stage->step_count / QOPT_SHORT_STEPS, &from);
  NO_UNROLL
  for (int first = 0; first < QOPT_STRIP; first += is_short ? SHORT_COLUMNS : TILE_COLUMNS) {
    if (is_short)
      multiply_short_paired_tile(rows, how, stage, &from, terms, first, fetch, totals + first);
    else
      multiply_paired_tile(rows, how, stage, &from, terms, first, fetch, totals + first);
  }
}

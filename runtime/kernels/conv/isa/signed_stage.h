// Stages a chunk of symmetric bytes for an image. Where one byte of a product is unsigned, that is
// the image's. Signed weights need no sum of each window, and the zero point adds the same to every
// row.
#pragma once

#include "runtime/kernels/matmul/isa/reader.h"

/// The layout is [column tile][step][tile_columns]. Leaves the fetcher's stride to the caller.
INLINE void stage_signed(int tile_columns, const qopt_plan *plan, const qopt_strip *strip,
                         int64_t k, uint32_t zero_point, qopt_stage *to) {
  _Static_assert(QOPT_CHUNK_STEPS * 2 * INT8_MIN >= INT16_MIN, "short sums hold a whole chunk");
  reader at = start_reading(QOPT_DECODE_INT8, plan, strip, k, 0);
  u32v sums[QOPT_STRIP / LANES] = {0};
  NO_UNROLL
  for (int64_t step = 0; step < at.words_left; step++, at.codes += QOPT_STRIP_WORD_BYTES) {
    UNROLL
    for (int v = 0; v < QOPT_STRIP / LANES; v++) {
      const int within = v * LANES % tile_columns, first = v * LANES - within;
      const u32v words = read_words(&at, v) ^ 0x80808080;
      store(to->buffer + first * QOPT_CHUNK_STEPS + step * tile_columns + within, words);
      sums[v] = dot(sums[v], splat(0x01010101), words);
    }
  }
  UNROLL
  for (int v = 0; v < QOPT_STRIP / LANES; v++)
    store(to->terms->sums + v * LANES, whole_sums(sums[v]) * -zero_point);
  to->unsigned_codes = NULL;
  to->steps = to->buffer;
  to->step_count = at.words_left;
  to->fetcher.next = at.codes;
}

/// Without a zero point the weights need no sums, so the first windows can stage them as they go.
/// The loads and stores then hide behind their products.
INLINE void stage_signed_later(const qopt_plan *plan, const qopt_strip *strip, int64_t k,
                               qopt_stage *to) {
  const reader at = start_reading(QOPT_DECODE_INT8, plan, strip, k, 0);
  memset(to->terms->sums, 0, sizeof to->terms->sums);
  to->unsigned_codes = at.codes;
  to->steps = to->buffer;
  to->step_count = at.words_left;
  to->fetcher.next = at.codes + at.words_left * QOPT_STRIP_WORD_BYTES;
}

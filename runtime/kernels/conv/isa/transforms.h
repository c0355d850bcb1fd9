// Winograd's F(4 x 4, 3 x 3), with the points 0, +-1, +-2 and infinity, in integers alone.
//
// Each transform is one function of a line, applied down a tile and then across it. The filter's
// has fractions, so it is scaled by 24, and the results come out 24 x 24 times too large. Sums wrap
// at 32 bits, which is harmless: 9 has an inverse there, and dividing by 64 leaves 26 true bits.
#pragma once

#include "runtime/arch/vector.h"
#include "runtime/kernels/conv/tiles.h"

enum { TAPS = 3, INPUTS = QOPT_TILE_INPUTS, RESULTS = QOPT_TILE_RESULTS };

_Static_assert(TAPS * TAPS * QOPT_TILE_CHUNK_WORDS * 4 * 128 * 128 < 1 << 25,
               "a chunk's sum of products of signed bytes fits 26 bits");

/// Magnitudes grow at most 10 times, so twice over a byte fits.
INLINE void transform_pixels(const i16v *in, i16v *out, int stride) {
  i16v x0 = in[0], x1 = in[stride], x2 = in[2 * stride], x3 = in[3 * stride], x4 = in[4 * stride];
  i16v even_at_1 = x4 - 4 * x2, odd_at_1 = x3 - 4 * x1, even_at_2 = x4 - x2, odd = x3 - x1;
  out[5 * stride] = in[5 * stride] - x3 - 4 * odd;
  out[0] = even_at_2 + 4 * (x0 - x2);
  out[stride] = even_at_1 + odd_at_1;
  out[2 * stride] = even_at_1 - odd_at_1;
  out[3 * stride] = even_at_2 + 2 * odd;
  out[4 * stride] = even_at_2 - 2 * odd;
}

/// They grow at most 12 times. For that, the last one leaves a factor of 8 to transform_sums.
INLINE void transform_taps(const i16v *in, i16v *out, int stride) {
  i16v w0 = in[0], w1 = in[stride], w2 = in[2 * stride];
  i16v even_at_1 = -4 * (w0 + w2), even_at_2 = w0 + 4 * w2;
  out[0] = 6 * w0;
  out[stride] = even_at_1 - 4 * w1;
  out[2 * stride] = even_at_1 + 4 * w1;
  out[3 * stride] = even_at_2 + 2 * w1;
  out[4 * stride] = even_at_2 - 2 * w1;
  out[5 * stride] = 3 * w2;
}

/// The point that is 16 times the sum of a filter's taps.
enum { SUM_POINT = INPUTS + 1, SUM_POINT_SHIFT = 4 };

INLINE void transform_sums(const u32v *in, u32v *out, int stride) {
  u32v even_at_1 = in[stride] + in[2 * stride], even_at_2 = in[3 * stride] + in[4 * stride];
  u32v odd_at_1 = in[stride] - in[2 * stride], odd_at_2 = in[3 * stride] - in[4 * stride];
  out[0] = in[0] + even_at_1 + even_at_2;
  out[stride] = odd_at_1 + 2 * odd_at_2;
  out[2 * stride] = even_at_1 + 4 * even_at_2;
  out[3 * stride] = odd_at_1 + 8 * (odd_at_2 + in[5 * stride]);
}

INLINE u32v unscale(u32v result) {
  const uint32_t inverse_of_9 = 0x38E38E39;
  return (u32v)((i32v)(result * inverse_of_9) >> 6);
}

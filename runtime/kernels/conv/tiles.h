// What the Winograd driver and its kernels agree on.
//
// A tile is 4 x 4 results, from 6 x 6 pixels. Its pixels and a filter's taps are each transformed
// into 36 points, which are multiplied point by point and summed over a chunk of channels.
#pragma once

#include "runtime/weights/layout.h"

enum {
  QOPT_TILE_RESULTS = 4,
  QOPT_TILE_INPUTS = 6,
  QOPT_TILE_POINTS = QOPT_TILE_INPUTS * QOPT_TILE_INPUTS,
  QOPT_TILE_CHUNK_WORDS = 32,     ///< Of four channels. The sums of many more could overflow.
  QOPT_TILE_MIN_CHUNK_WORDS = 16, ///< The widest vector.
  QOPT_TILE_CHUNK_STEPS = 2 * QOPT_TILE_CHUNK_WORDS,
};

/// One chunk of some tiles' transformed pixels: [point][tile][QOPT_TILE_CHUNK_STEPS]. A step is two
/// channels of 16 bits. The even channels of each word come first, and then the odd ones.
typedef struct qopt_tiles {
  uint32_t *steps;
  int64_t count, words, point_stride;
} qopt_tiles;

/// The same chunk of one strip.
typedef struct qopt_tile_filters {
  const uint8_t *codes, *next_codes; ///< Of the first tap. The next are fetched meanwhile.
  int64_t tap_bytes;
  int32_t zero_point;  ///< The image's, as a signed byte.
  bool is_first_chunk; ///< Its sums replace the totals.
} qopt_tile_filters;

typedef struct qopt_tile_kernel {
  size_t scratch_bytes;
  /// Fills in tile number `tile`. The bytes of `pixels` are signed after an exclusive or with
  /// `flip`.
  void (*transform)(const uint8_t *const pixels[QOPT_TILE_POINTS], int64_t first_word, uint8_t flip,
                    const qopt_tiles *to, int64_t tile);
  /// Adds to `totals`, which is [line of a tile][tile][result][QOPT_STRIP].
  void (*multiply)(const qopt_tiles *tiles, const qopt_tile_filters *filters, void *scratch,
                   uint32_t *totals);
} qopt_tile_kernel;

extern const qopt_tile_kernel qopt_tile_kernel_avx512_vnni, qopt_tile_kernel_avx512,
    qopt_tile_kernel_avx2_vnni, qopt_tile_kernel_avx2, qopt_tile_kernel_neon,
    qopt_tile_kernel_portable;

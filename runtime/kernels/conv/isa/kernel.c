// The Winograd kernel. It is compiled once for each instruction set, with QOPT_KERNEL as its name.
#include "runtime/kernels/conv/isa/transforms.h"
#include "runtime/kernels/matmul/isa/dot.h"

enum {
  POINTS = QOPT_TILE_POINTS,
  STEPS = QOPT_TILE_CHUNK_STEPS,
  VECTORS = 2, ///< Of filters at a time. Their points then stay in L2.
  COLUMNS = VECTORS * LANES,
  MAX_GROUP = LANES == 16 ? 12 : 6, ///< The tiles whose sums are in registers together.
};

typedef struct scratch {
  /// [point][step][VECTORS], with a spare step so that the points fall in different cache sets.
  u32v filters[POINTS * (STEPS + 1) * VECTORS];
  u32v sums[POINTS][MAX_GROUP][VECTORS];
  u32v corrections[VECTORS]; ///< What the image's zero point adds to the sums.
} scratch;

INLINE i16v signed_bytes(u32v words, bool is_odd) {
  return (i16v)((u16v)words << (is_odd ? 0 : 8)) >> 8;
}

static void transform(const uint8_t *const pixels[POINTS], int64_t first_word, uint8_t flip,
                      const qopt_tiles *to, int64_t tile) {
  const int64_t words = to->words, point_stride = to->point_stride;
  for (int64_t next = 0; next < words; next += LANES) {
    const int64_t word = qopt_min(next, words - LANES); // A ragged end overlaps.
    i16v lines[2][POINTS];
    NO_UNROLL
    for (int y = 0; y < INPUTS; y++) {
      i16v line[2][INPUTS];
      UNROLL
      for (int x = 0; x < INPUTS; x++) {
        u32v codes = load(pixels[y * INPUTS + x] + (first_word + word) * 4) ^ flip * 0x01010101U;
        line[0][x] = signed_bytes(codes, false);
        line[1][x] = signed_bytes(codes, true);
      }
      transform_pixels(line[0], &lines[0][y * INPUTS], 1);
      transform_pixels(line[1], &lines[1][y * INPUTS], 1);
    }
    NO_UNROLL
    for (int x = 0; x < INPUTS; x++) {
      UNROLL
      for (int is_odd = 0; is_odd < 2; is_odd++) {
        uint32_t *step = to->steps + x * point_stride + tile * STEPS + is_odd * words + word;
        i16v points[POINTS];
        transform_pixels(&lines[is_odd][x], points, INPUTS);
        UNROLL
        for (int y = 0; y < INPUTS; y++)
          store(step + y * INPUTS * point_stride, (u32v)points[y * INPUTS]);
      }
    }
  }
}

/// Writes one step of each point of LANES filters, and returns the step at SUM_POINT.
INLINE u32v transform_filters(const uint8_t *codes, int64_t tap_bytes, bool is_odd, u32v *to,
                              int64_t point_stride) {
  i16v points[POINTS];
  UNROLL
  for (int x = 0; x < TAPS; x++) {
    UNROLL
    for (int y = 0; y < TAPS; y++)
      points[y * INPUTS + x] =
          signed_bytes(load(codes + (y * TAPS + x) * tap_bytes) ^ 0x80808080, is_odd);
    transform_taps(&points[x], &points[x], INPUTS);
  }
  UNROLL
  for (int y = 0; y < INPUTS; y++) {
    transform_taps(&points[y * INPUTS], &points[y * INPUTS], 1);
    UNROLL
    for (int x = 0; x < INPUTS; x++)
      to[(y * INPUTS + x) * point_stride] = (u32v)points[y * INPUTS + x];
  }
  return (u32v)points[SUM_POINT];
}

static void stage(const qopt_tile_filters *filters, int64_t words, int first, scratch *to) {
  const int64_t tap_bytes = filters->tap_bytes;
  const uint8_t *codes = filters->codes + first * 4;
  u32v sums[VECTORS] = {0};
  for (int64_t word = 0; word < words; word++)
    for (int v = 0; v < VECTORS; v++) {
      int64_t at = word * QOPT_STRIP_WORD_BYTES + v * LANES * 4;
      UNROLL
      for (int is_odd = 0; is_odd < 2; is_odd++) {
        u32v *step = &to->filters[(is_odd * words + word) * VECTORS + v];
        u32v sum = transform_filters(codes + at, tap_bytes, is_odd, step, (STEPS + 1) * VECTORS);
        sums[v] = dot(sums[v], sum, splat(0x00010001));
      }
    }
  for (int v = 0; v < VECTORS; v++)
    to->corrections[v] = (u32v)(((i32v)sums[v] >> SUM_POINT_SHIFT) * -filters->zero_point);
}

INLINE void multiply_group(int count, const qopt_tiles *tiles, int64_t first_tile,
                           const uint8_t *next_codes, int64_t tap_bytes, scratch *space) {
  const int64_t steps = 2 * tiles->words, point_stride = tiles->point_stride;
  NO_UNROLL
  for (int point = 0; point < POINTS; point++) {
    const uint32_t *a = tiles->steps + point * point_stride + first_tile * STEPS;
    const uint32_t *ahead = a + point_stride, *end = a + steps;
    const u32v *w = &space->filters[point * (STEPS + 1) * VECTORS];
    const uint8_t *fetched = next_codes + point / 4 * tap_bytes + point % 4 * steps * (COLUMNS / 2);
    u32v sums[MAX_GROUP][VECTORS] = {0};
    NO_UNROLL
    do {
      UNROLL
      for (int t = 0; t < count; t++) {
        UNROLL
        for (int v = 0; v < VECTORS; v++)
          sums[t][v] = dot(sums[t][v], w[v], splat(a[t * STEPS]));
      }
      __builtin_prefetch(ahead);
      ahead += count;
      __builtin_prefetch(fetched, 0, 2);
      fetched += COLUMNS / 2;
      w += VECTORS;
    } while (++a != end);
    UNROLL
    for (int t = 0; t < count; t++) {
      UNROLL
      for (int v = 0; v < VECTORS; v++)
        space->sums[point][t][v] = sums[t][v];
    }
  }
}

INLINE void add_results(const scratch *space, int tile, int v, bool is_first, uint32_t *totals,
                        int64_t line_stride) {
  u32v sums[POINTS];
  UNROLL
  for (int x = 0; x < INPUTS; x++) {
    UNROLL
    for (int y = 0; y < INPUTS; y++)
      sums[y * INPUTS + x] = space->sums[y * INPUTS + x][tile][v];
    transform_sums(&sums[x], &sums[x], INPUTS);
  }
  UNROLL
  for (int y = 0; y < RESULTS; y++) {
    transform_sums(&sums[y * INPUTS], &sums[y * INPUTS], 1);
    UNROLL
    for (int x = 0; x < RESULTS; x++) {
      uint32_t *total = totals + y * line_stride + x * QOPT_STRIP;
      u32v result = unscale(sums[y * INPUTS + x]) + space->corrections[v];
      store(total, is_first ? result : load(total) + result);
    }
  }
}

static void multiply(const qopt_tiles *tiles, const qopt_tile_filters *filters, void *space,
                     uint32_t *totals) {
  const int64_t line_stride = tiles->count * RESULTS * QOPT_STRIP;
  for (int first = 0; first < QOPT_STRIP; first += COLUMNS) {
    stage(filters, tiles->words, first, space);
    for (int64_t tile = 0, groups = qopt_ceil_div(tiles->count, MAX_GROUP); groups; groups--) {
      const int64_t count = (tiles->count - tile) / groups;
      UNROLL
      for (int known = 1; known <= MAX_GROUP; known++)
        if (count == known)
          multiply_group(known, tiles, tile, filters->next_codes + first * 4 * tiles->words,
                         filters->tap_bytes, space);
      for (int t = 0; t < count; t++, tile++) {
        NO_UNROLL
        for (int v = 0; v < VECTORS; v++) {
          uint32_t *to = totals + tile * RESULTS * QOPT_STRIP + first + v * LANES;
          if (filters->is_first_chunk)
            add_results(space, t, v, true, to, line_stride);
          else
            add_results(space, t, v, false, to, line_stride);
        }
      }
    }
  }
}

const qopt_tile_kernel QOPT_KERNEL = {sizeof(scratch), transform, multiply};

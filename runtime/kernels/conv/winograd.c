// The driver: shares out blocks of tiles by strips. Each thread transforms the pixels it needs.
#include "runtime/kernels/conv/winograd.h"

#include "runtime/exec/parallel.h"
#include "runtime/kernels/conv/direct.h"
#include "runtime/kernels/conv/tiles.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <stdatomic.h>

enum {
  RESULTS = QOPT_TILE_RESULTS,
  INPUTS = QOPT_TILE_INPUTS,
  BATCH_ROWS = 7 * RESULTS, ///< They are finished and delivered together, while they are in L1.
  MAX_BLOCK_TILES = 32,     ///< Larger blocks were slower for one image, as measured.
  FILTER_COST = 3, ///< Transforming a strip takes as long as multiplying it by this many tiles.
};

static const struct choice {
  qopt_isa isa;
  const qopt_tile_kernel *kernel;
} choices[] = {
    {QOPT_ISA_AVX512_VNNI, QOPT_ON_X86(&qopt_tile_kernel_avx512_vnni, NULL)},
    {QOPT_ISA_AVX512, QOPT_ON_X86(&qopt_tile_kernel_avx512, NULL)},
    {QOPT_ISA_AVX2_VNNI, QOPT_ON_X86(&qopt_tile_kernel_avx2_vnni, NULL)},
    {QOPT_ISA_AVX2, QOPT_ON_X86(&qopt_tile_kernel_avx2, NULL)},
    {QOPT_ISA_NEON, QOPT_ON_ARM(&qopt_tile_kernel_neon, NULL)},
    {QOPT_ISA_PORTABLE, &qopt_tile_kernel_portable},
};

static const qopt_tile_kernel *choose_kernel(qopt_isa isa) {
  const struct choice *row = choices;
  while (!qopt_isa_includes(isa, row->isa))
    row++;
  return row->kernel;
}

// ---- Whether it pays ----

static int64_t words_of(const qopt_conv *conv) {
  return qopt_padded_channels(conv->channels) / 4;
}

bool qopt_conv_may_use_winograd(const qopt_conv *conv, const qopt_plan *plan) {
  for (const struct qopt_conv_axis *axis = conv->axes; axis < conv->axes + 2; axis++)
    if (axis->size != 3 || axis->stride != 1 || axis->dilation != 1)
      return false;
  if (plan->kernel->has_signed_bytes) // There, 16-bit products have a quarter of the bytes' rate.
    return false;
  return qopt_plan_reads_windows(plan) && plan->has_integer_totals && plan->a.codes->bits == 8 &&
         qopt_has_symmetric_bytes(plan) && words_of(conv) >= QOPT_TILE_MIN_CHUNK_WORDS;
}

/// A task is a block of tiles by a strip.
typedef struct tiling {
  int64_t down, across; ///< Tiles in one image.
  int64_t tiles, block_tiles, strips;
  int64_t cost; ///< Of the busiest thread's tasks, in tiles.
} tiling;

/// Blocks are as large as they can be, unless smaller ones share out more evenly.
static tiling tiling_of(const qopt_conv_call *call) {
  tiling best = {qopt_ceil_div(call->places[0], RESULTS), qopt_ceil_div(call->places[1], RESULTS),
                 .strips = qopt_ceil_div(call->conv.matmul.n, QOPT_STRIP), .cost = INT64_MAX};
  best.tiles = call->images * best.down * best.across;
  const int64_t threads = qopt_get_threads(), fewest = qopt_ceil_div(best.tiles, MAX_BLOCK_TILES);
  for (int64_t blocks = fewest; blocks < fewest + threads; blocks++) {
    int64_t tiles = qopt_ceil_div(best.tiles, blocks);
    int64_t cost = qopt_ceil_div(blocks * best.strips, threads) * (tiles + FILTER_COST);
    if (cost < best.cost) {
      best.block_tiles = tiles;
      best.cost = cost;
    }
  }
  return best;
}

/// How many windows `plan` multiplies directly in the time of one tile, as measured.
static int64_t windows_per_tile(const qopt_plan *plan) {
  return plan->kernel->dot == QOPT_DOT_I16 ? 5 : plan->splits_image ? 9 : 10;
}

bool qopt_winograd_pays(const qopt_conv_call *call, const qopt_plan *plan) {
  if (!qopt_conv_may_use_winograd(&call->conv, plan) || qopt_conv_rows(call) == 0)
    return false;
  return tiling_of(call).cost * windows_per_tile(plan) < qopt_direct_cost(call);
}

// ---- Running ----

typedef struct convolution {
  const qopt_conv_call *call;
  const qopt_plan *plan;
  const qopt_tile_kernel *kernel;
  const uint8_t *packed;
  qopt_packed_layout layout;
  qopt_image image; ///< Without padding.
  tiling tiling;
  int64_t words, chunks; ///< How many one pixel's channels fill.
  float row_scales[BATCH_ROWS];
  atomic_bool lacks_memory;
} convolution;

typedef struct block {
  int64_t first_tile, count;
  uint32_t *steps, *totals;
  void *kernel_scratch, *strip_scratch;
  uint8_t *padding; ///< One pixel.
} block;

/// The first result of a tile.
typedef struct place {
  int64_t image, y, x;
} place;

static place place_of(const convolution *job, int64_t tile) {
  int64_t band = tile / job->tiling.across;
  return (place){band / job->tiling.down, band % job->tiling.down * RESULTS,
                 tile % job->tiling.across * RESULTS};
}

static int64_t first_word(const convolution *job, int64_t chunk) {
  return job->words * chunk / job->chunks;
}

/// A spare line makes the points fall in different cache sets.
static int64_t point_stride(int64_t tiles) {
  return tiles * QOPT_TILE_CHUNK_STEPS + QOPT_ALIGNMENT / 4;
}

static qopt_tiles chunk_of(const convolution *job, const block *work, int64_t chunk) {
  int64_t stride = point_stride(work->count);
  return (qopt_tiles){work->steps + chunk * QOPT_TILE_POINTS * stride, work->count,
                      first_word(job, chunk + 1) - first_word(job, chunk), stride};
}

static void find_pixels(const convolution *job, place at, const uint8_t *padding,
                        const uint8_t **pixels) {
  const qopt_image *image = &job->image;
  const int64_t *lengths = job->call->lengths;
  const int64_t top = at.y - job->call->conv.axes[0].padding_before;
  const int64_t left = at.x - job->call->conv.axes[1].padding_before;
  for (int64_t y = top; y < top + INPUTS; y++)
    for (int64_t x = left; x < left + INPUTS; x++)
      *pixels++ = y < 0 || y >= lengths[0] || x < 0 || x >= lengths[1]
                      ? padding
                      : image->data + at.image * image->image_bytes + y * image->place_bytes[0] +
                            x * image->place_bytes[1];
}

static void transform_block(const convolution *job, const block *work) {
  const uint8_t flip = 128 - job->plan->a.codes->offset;
  for (int64_t tile = 0; tile < work->count; tile++) {
    const uint8_t *pixels[QOPT_TILE_POINTS];
    find_pixels(job, place_of(job, work->first_tile + tile), work->padding, pixels);
    for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
      qopt_tiles to = chunk_of(job, work, chunk);
      job->kernel->transform(pixels, first_word(job, chunk), flip, &to, tile);
    }
  }
}

/// Each line of a batch of tiles that lie side by side is a run of the result's rows.
static void deliver_block(const convolution *job, const block *work, const qopt_strip *strip,
                          int64_t column) {
  const qopt_conv_call *call = job->call;
  for (int64_t tile = 0, count; tile < work->count; tile += count) {
    place at = place_of(job, work->first_tile + tile);
    int64_t width =
        qopt_min(qopt_min(BATCH_ROWS, (work->count - tile) * RESULTS), call->places[1] - at.x);
    count = qopt_ceil_div(width, RESULTS);
    for (int64_t y = 0; y < RESULTS && at.y + y < call->places[0]; y++) {
      uint32_t *totals = work->totals + (y * work->count + tile) * RESULTS * QOPT_STRIP;
      int64_t row = (at.image * call->places[0] + at.y + y) * call->places[1] + at.x;
      job->plan->kernel->finish(job->plan, strip, job->row_scales, width, totals);
      qopt_segment_deliver(&call->result, totals, QOPT_STRIP, row, row + width, column,
                           qopt_min(column + QOPT_STRIP, job->layout.n));
    }
  }
}

static void multiply_block(const convolution *job, const block *work, const qopt_strip *strip) {
  qopt_tile_filters filters = {.next_codes = strip->codes,
                               .tap_bytes = job->words * QOPT_STRIP_WORD_BYTES,
                               .zero_point = qopt_conv_zero_point(job->call) +
                                             job->plan->a.codes->offset - 128};
  for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
    qopt_tiles tiles = chunk_of(job, work, chunk);
    int64_t next = chunk + 1 < job->chunks ? first_word(job, chunk + 1) : job->layout.words;
    filters.codes = filters.next_codes;
    filters.next_codes = strip->codes + next * QOPT_STRIP_WORD_BYTES;
    filters.is_first_chunk = chunk == 0;
    job->kernel->multiply(&tiles, &filters, work->kernel_scratch, work->totals);
  }
}

static bool allocate(const convolution *job, block *work) {
  const int64_t tiles = job->tiling.block_tiles;
  const size_t totals = job->chunks * QOPT_TILE_POINTS * point_stride(tiles) * sizeof *work->steps;
  const size_t kernel = totals + tiles * RESULTS * RESULTS * QOPT_STRIP_WORD_BYTES;
  const size_t strip = kernel + job->kernel->scratch_bytes;
  const size_t padding = strip + qopt_strip_scratch_bytes(&job->layout);
  uint8_t *space = qopt_workspace(QOPT_WORKSPACE_WORKER, padding + job->words * 4);
  if (!space)
    return false;
  *work = (block){.steps = (uint32_t *)space,
                  (uint32_t *)(space + totals),
                  space + kernel,
                  space + strip,
                  space + padding};
  memset(work->padding, qopt_conv_zero_point(job->call), job->words * 4);
  return true;
}

static void run_blocks(void *context, qopt_tasks *tasks) {
  convolution *job = context;
  const tiling *tiling = &job->tiling;
  block work;
  if (!allocate(job, &work)) {
    job->lacks_memory = true;
    return;
  }
  for (int64_t index; (index = qopt_next_task(tasks)) >= 0;) {
    int64_t column = index % tiling->strips * QOPT_STRIP;
    int64_t first_tile = index / tiling->strips * tiling->block_tiles;
    if (work.count == 0 || work.first_tile != first_tile) {
      work.first_tile = first_tile;
      work.count = qopt_min(tiling->block_tiles, tiling->tiles - first_tile);
      transform_block(job, &work);
    }
    qopt_strip strip = qopt_strip_of_packed(&job->layout, job->packed, column, work.strip_scratch);
    multiply_block(job, &work, &strip);
    deliver_block(job, &work, &strip, column);
  }
}

/// The 1 x 1 convolution of the same image.
static qopt_conv_call without_padding(qopt_conv_call call) {
  for (int i = 0; i < 2; i++) {
    call.conv.axes[i] = (struct qopt_conv_axis){.size = 1, .stride = 1, .dilation = 1};
    call.places[i] = call.lengths[i];
  }
  return call;
}

qopt_status qopt_convolve_by_winograd(const qopt_conv_call *call, const qopt_plan *plan,
                                      qopt_isa isa, const void *packed) {
  convolution job = {call,
                     plan,
                     choose_kernel(isa),
                     packed,
                     qopt_packed_layout_of(&call->conv.matmul),
                     .tiling = tiling_of(call),
                     .words = words_of(&call->conv)};
  const qopt_conv_call unpadded = without_padding(*call);
  QOPT_TRY(qopt_image_prepare(&unpadded, NULL, &job.image));
  job.chunks = qopt_ceil_div(job.words, QOPT_TILE_CHUNK_WORDS);
  for (int row = 0; row < BATCH_ROWS; row++)
    job.row_scales[row] = plan->a_scaling == QOPT_SCALE_TOTALS ? qopt_conv_scale(call) : 1;
  int64_t blocks = qopt_ceil_div(job.tiling.tiles, job.tiling.block_tiles);
  qopt_parallel_tasks(blocks * job.tiling.strips, 1, run_blocks, &job);
  return job.lacks_memory ? qopt_fail(QOPT_OUT_OF_MEMORY, "a convolution ran out of memory")
                          : QOPT_OK;
}

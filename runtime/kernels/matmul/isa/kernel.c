// The one matmul kernel. It is compiled once for each row of the kernel table, with QOPT_DOT
// naming the dot product and QOPT_KERNEL the result.
#include "runtime/kernels/conv/isa/signed_stage.h"
#include "runtime/kernels/conv/isa/windows.h"
#include "runtime/kernels/matmul/isa/finish.h"
#include "runtime/kernels/matmul/isa/prepare.h"
#include "runtime/kernels/matmul/isa/short_tile.h"
#include "runtime/kernels/matmul/isa/stream.h"
#include "runtime/kernels/matmul/isa/tile.h"
#include "runtime/kernels/matmul/rows.h"

#if HAS_MATRIX_PRODUCTS
#include "runtime/kernels/matmul/isa/paired_tile.h"
#else
/// Multiplies the rows by the whole strip.
INLINE void multiply_tiles(bool is_short, int rows, ending how, const qopt_stage *stage,
                           const uint8_t *a, row_terms terms, qopt_fetcher *fetch, float *totals) {
  NO_UNROLL
  for (int first = 0; first < QOPT_STRIP; first += is_short ? SHORT_COLUMNS : TILE_COLUMNS) {
    if (is_short)
      multiply_short_tile(rows, how, stage, a, terms, first, fetch, totals + first);
    else
      multiply_tile(rows, how, stage, a, terms, first, fetch, totals + first);
  }
}
#endif

INLINE void multiply_rows(bool is_short, ending how, const qopt_plan *plan, qopt_stage *stage,
                          const qopt_rows *from, float *totals) {
  const int64_t segments = is_short ? SHORT_SEGMENTS : plan->segments;
  qopt_fetcher fetch = stage->fetcher;
  for (int64_t row = 0, rows; row < from->count; row += rows) {
    rows = tile_height(from->count - row);
    const uint8_t *a = from->steps + row * QOPT_CHUNK_ROW_BYTES;
    row_terms terms = {from->terms + row * segments, segments};
    float *to = totals + row * QOPT_STRIP;
    if (rows == TILE_ROWS)
      multiply_tiles(is_short, TILE_ROWS, how, stage, a, terms, &fetch, to);
    else if (rows == 4)
      multiply_tiles(is_short, 4, how, stage, a, terms, &fetch, to);
    else
      multiply_tiles(is_short, 2, how, stage, a, terms, &fetch, to);
  }
  stage->fetcher = fetch;
}

static void multiply(const qopt_plan *plan, qopt_stage *stage, const qopt_rows *rows,
                     void *totals) {
  const ending how = ending_of(plan);
  const bool is_short = takes_short_tile(plan, stage);
  if (is_short && how == SCALE_ROWS_AND_COLUMNS)
    multiply_rows(true, SCALE_ROWS_AND_COLUMNS, plan, stage, rows, totals);
  else if (is_short)
    multiply_rows(true, SCALE_COLUMNS, plan, stage, rows, totals);
  else if (how == ADD_INTEGERS)
    multiply_rows(false, ADD_INTEGERS, plan, stage, rows, totals);
  else if (how == SCALE_ROWS_AND_COLUMNS)
    multiply_rows(false, SCALE_ROWS_AND_COLUMNS, plan, stage, rows, totals);
  else
    multiply_rows(false, SCALE_COLUMNS, plan, stage, rows, totals);
}

static void swap_signs(qopt_stage *stage, const qopt_rows *rows, void *totals) {
  const uint8_t *steps = stage->steps;
  for (int64_t at = 0; at < stage->step_count * QOPT_STRIP; at += LANES)
    store(stage->buffer + at, load(steps + at * 4) ^ 0x80808080);
  stage->steps = stage->buffer;
  // Weights went down by 128 and activations up, and their zero points follow.
  for (int first = 0; first < QOPT_STRIP; first += LANES) {
    u32v column_sums = load(stage->terms->sums + first) - (uint32_t)stage->step_count * 4 * 128;
    u32v zero_points = load(stage->terms->zero_points + first) - 128;
    for (int64_t row = 0; row < rows->count; row++) {
      uint32_t *total = (uint32_t *)totals + row * QOPT_STRIP + first;
      qopt_row_terms terms = rows->terms[row];
      store(total, load(total) + column_sums * (terms.zero_point - 128) + zero_points * terms.sum);
    }
  }
}

// ---- One copy of the loops for each decoder ----

/// The arguments of `stream`, or of `stage` if `rows` is NULL.
typedef struct request {
  const qopt_plan *plan;
  const qopt_strip *strip;
  int64_t k;
  const qopt_rows *rows;
  void *to;
} request;

INLINE void decode_with(qopt_decoder decoder, request job) {
  if (!has_decoder(decoder))
    __builtin_unreachable();
  else if (!job.rows)
    stage_chunk(decoder, job.plan, job.strip, job.k, job.to);
  else if (QOPT_IS_PORTABLE) // Portable code gives up sharing the decoding for a third of the size.
    for (int64_t row = 0; row < job.rows->count; row++) {
      qopt_rows one = qopt_slice_rows(job.plan, job.rows, row, 1);
      stream_rows(decoder, 1, job.plan, job.strip, job.k, &one, (float *)job.to + row * QOPT_STRIP);
    }
  else if (job.rows->count == 1)
    stream_rows(decoder, 1, job.plan, job.strip, job.k, job.rows, job.to);
  else if (job.rows->count == 2)
    stream_rows(decoder, 2, job.plan, job.strip, job.k, job.rows, job.to);
  else
    stream_rows(decoder, 4, job.plan, job.strip, job.k, job.rows, job.to);
}

static void stream(const qopt_plan *plan, const qopt_strip *strip, int64_t k, const qopt_rows *rows,
                   void *to) {
  request job = {plan, strip, k, rows, to};
  switch (plan->decoder) {
  case QOPT_DECODE_F32:
    decode_with(QOPT_DECODE_F32, job);
    break;
  case QOPT_DECODE_BF16:
    decode_with(QOPT_DECODE_BF16, job);
    break;
  case QOPT_DECODE_F16:
    decode_with(QOPT_DECODE_F16, job);
    break;
  case QOPT_DECODE_FLOAT8:
    decode_with(QOPT_DECODE_FLOAT8, job);
    break;
  case QOPT_DECODE_WIDE_FLOAT8:
    decode_with(QOPT_DECODE_WIDE_FLOAT8, job);
    break;
  case QOPT_DECODE_FLOAT4:
    decode_with(QOPT_DECODE_FLOAT4, job);
    break;
  case QOPT_DECODE_INT8:
    decode_with(QOPT_DECODE_INT8, job);
    break;
  case QOPT_DECODE_INT4:
    decode_with(QOPT_DECODE_INT4, job);
    break;
  }
}

/// Spreads the fetching of the next chunk over the steps of all tiles.
static void pace_fetcher(const qopt_plan *plan, int64_t rows, qopt_stage *to) {
  int64_t bytes = QOPT_CHUNK_STEPS / plan->steps_per_word * QOPT_STRIP_WORD_BYTES;
  int64_t tiles = qopt_ceil_div(rows, TILE_ROWS) * QOPT_STRIP / TILE_COLUMNS;
  to->fetcher.stride = qopt_min(64, qopt_ceil_div(bytes, qopt_max(tiles * to->step_count, 1)));
}

static void stage(const qopt_plan *plan, const qopt_strip *strip, int64_t k, int64_t rows,
                  qopt_stage *to) {
  stream(plan, strip, k, NULL, to);
#if HAS_MATRIX_PRODUCTS
  pair_columns(to);
#endif
  pace_fetcher(plan, rows, to);
}

static void stage_for_image(const qopt_plan *plan, const qopt_strip *strip, int64_t k, int64_t rows,
                            uint32_t zero_point, qopt_stage *to) {
  if (QOPT_DOT == QOPT_DOT_I8 && zero_point == 0)
    stage_signed_later(plan, strip, k, to);
  else if (QOPT_DOT == QOPT_DOT_I8)
    stage_signed(TILE_COLUMNS, plan, strip, k, zero_point, to);
  else
    stream(plan, strip, k, NULL, to);
  pace_fetcher(plan, rows, to);
}

const qopt_kernel QOPT_KERNEL = {
    .dot = QOPT_DOT,
    .tile_columns = TILE_COLUMNS,
    .max_segment_steps = HAS_SHORT_SUMS ? 8 : QOPT_CHUNK_STEPS,
    .has_short_tile = HAS_SHORT_TILE,
    .has_signed_bytes = HAS_SIGNED_BYTES,
    .prepare = prepare,
    .stream = stream,
    .stage = stage,
    .multiply = multiply,
    .swap_signs = HAS_UNSIGNED_BYTES ? swap_signs : NULL,
    .stage_for_image = stage_for_image,
    .multiply_windows = multiply_windows,
    .add_section = add_section,
    .finish = finish,
};

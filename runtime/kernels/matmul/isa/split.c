// Exact products of bytes on CPUs without VNNI, in 2.1 to 2.5 instructions where `i16` takes 4.
//
// The instruction that multiplies bytes sums each pair of products in 16 bits, and can saturate.
// But most activations are small. If those that meet in a sum add up to at most 127 above zero and
// 127 below it, no weights can overflow it, even over several steps. So activations are split: the
// pairs that break this budget leave zeros behind, and are multiplied one by one.
//
// Rows are centred on their mean and meet unsigned weights. An image stays unsigned, as a ReLU
// leaves it near zero, and meets signed weights; its budget is 254. There whole steps leave, and
// are still bytes, since a pair of them can hardly overflow on its own.
#include "runtime/kernels/conv/isa/signed_stage.h"
#include "runtime/kernels/conv/isa/split_image.h"
#include "runtime/kernels/conv/isa/split_windows.h"
#include "runtime/kernels/matmul/isa/finish.h"
#include "runtime/kernels/matmul/isa/split_rows.h"

static int64_t fetching_stride(const qopt_plan *plan, int64_t rows) {
  int64_t tiles = qopt_ceil_div(rows, TILE_ROWS) * QOPT_STRIP / TILE_COLUMNS;
  return qopt_min(64, qopt_ceil_div(QOPT_STRIP_WORD_BYTES * plan->split_steps, tiles));
}

/// Words are staged in place. They are still read, for their sums and to bring them into cache.
static void stage(const qopt_plan *plan, const qopt_strip *strip, int64_t k, int64_t rows,
                  qopt_stage *to) {
  reader at = start_reading(QOPT_DECODE_INT8, plan, strip, k, 0);
  columns column;
  to->steps = at.codes;
  to->step_count = begin_reading_segment(STRIP_VECTORS, &at, &column);
  for (int64_t step = 0; step < to->step_count; step++, at.codes += QOPT_STRIP_WORD_BYTES) {
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++)
      column.sums[v] = add_codes(QOPT_DECODE_INT8, column.sums[v], read_words(&at, v));
  }
  _Static_assert(QOPT_CHUNK_STEPS * 2 * UINT8_MAX <= UINT16_MAX, "the sums fit unsigned halves");
  UNROLL
  for (int v = 0; v < STRIP_VECTORS; v++) {
    store(to->terms->sums + v * LANES, (column.sums[v] & 0xFFFF) + (column.sums[v] >> 16));
    store(to->terms->zero_points + v * LANES, column.zero_points[v]);
  }
  to->fetcher = (qopt_fetcher){at.codes, fetching_stride(plan, rows)};
}

static void stage_for_image(const qopt_plan *plan, const qopt_strip *strip, int64_t k, int64_t rows,
                            uint32_t zero_point, qopt_stage *to) {
  stage_signed(QOPT_STRIP, plan, strip, k, zero_point, to);
  to->fetcher.stride = fetching_stride(plan, rows);
}

// ---- Rows ----

INLINE void multiply_small_rows(shape of, const qopt_stage *stage, const uint8_t *a, int first,
                                qopt_fetcher *fetch, uint32_t *totals) {
  const uint8_t *words = (const uint8_t *)stage->steps + first * 4, *rows[TILE_ROWS];
  UNROLL
  for (int r = 0; r < of.rows; r++)
    rows[r] = a + r * QOPT_CHUNK_ROW_BYTES;
  // Each tile of columns fetches its share of the next rows.
  const uint8_t *next_rows =
      a + of.rows * (QOPT_CHUNK_ROW_BYTES + first * QOPT_CHUNK_ROW_BYTES / QOPT_STRIP);
  const int64_t size = stage->step_count * 4;
  int64_t at = 0;
  NO_UNROLL
  for (; at + of.steps * 4 <= size; at += of.steps * 4, words += of.steps * QOPT_STRIP_WORD_BYTES) {
    add_small_steps(of, words, rows, at, totals);
    __builtin_prefetch(next_rows);
    next_rows += of.rows * of.steps * 4 * TILE_COLUMNS / QOPT_STRIP;
    __builtin_prefetch(fetch->next, 0, 2);
    fetch->next += fetch->stride;
  }
  NO_UNROLL
  for (; at < size; at += 4, words += QOPT_STRIP_WORD_BYTES)
    add_small_steps((shape){false, 1, of.rows}, words, rows, at, totals);
}

/// Adds a row's outliers, and corrects for its centre and the zero points. See qopt_row_terms.
INLINE void complete_row(const qopt_stage *stage, qopt_row_terms terms,
                         const qopt_outliers *outliers, uint32_t *totals) {
  const columns column = load_columns(STRIP_VECTORS, stage->terms, 0);
  row_totals row;
  UNROLL
  for (int v = 0; v < STRIP_VECTORS; v++)
    row.of[v] = load(totals + v * LANES) + correction(ADD_INTEGERS, terms, &column, v);
  add_row_outliers(stage->steps, outliers, &row);
  UNROLL
  for (int v = 0; v < STRIP_VECTORS; v++)
    store(totals + v * LANES, row.of[v]);
}

// ---- One copy of the loops for each shape ----

/// The small bytes of the rows or windows from number `row` on.
typedef struct request {
  const qopt_stage *stage;
  const qopt_rows *rows;
  const qopt_windows *windows;
  int64_t row;
  uint32_t *totals;
} request;

INLINE void multiply_small_as(shape of, request job, qopt_fetcher *fetch) {
  NO_UNROLL
  for (int first = 0; first < QOPT_STRIP; first += TILE_COLUMNS) {
    uint32_t *totals = job.totals + job.row * QOPT_STRIP + first;
    __asm__("" : "+r"(totals)); // An index would cost each addition from memory a second slot.
    if (of.is_image && of.steps == 2)
      multiply_held_windows(of.rows, job.stage, job.windows, job.row, first, fetch, totals);
    else if (of.is_image)
      multiply_small_windows(of, job.stage, job.windows, job.row, first, fetch, totals);
    else
      multiply_small_rows(of, job.stage, job.rows->steps + job.row * QOPT_CHUNK_ROW_BYTES, first,
                          fetch, totals);
  }
}

/// What is left after the last whole tile goes two rows and two steps at a time.
INLINE void multiply_small(shape of, request job, qopt_fetcher *fetch) {
  if (of.rows == 2)
    multiply_small_as((shape){of.is_image, 2, 2}, job, fetch);
  else if (of.steps == 2)
    multiply_small_as((shape){of.is_image, 2, of.is_image ? HELD_ROWS : TILE_ROWS}, job, fetch);
  else if (of.steps == 4)
    multiply_small_as((shape){of.is_image, 4, TILE_ROWS}, job, fetch);
  else
    multiply_small_as((shape){of.is_image, 8, TILE_ROWS}, job, fetch);
}

static void multiply(const qopt_plan *plan, qopt_stage *stage, const qopt_rows *rows,
                     void *totals) {
  qopt_fetcher fetch = stage->fetcher;
  for (int64_t row = 0; row < rows->count;) {
    const int height = rows->count - row < TILE_ROWS ? 2 : TILE_ROWS;
    for (int r = 0; r < height; r++)
      __builtin_prefetch(&rows->outliers[row + r]);
    multiply_small((shape){false, plan->split_steps, height},
                   (request){stage, rows, NULL, row, totals}, &fetch);
    for (int64_t end = row + height; row < end; row++)
      complete_row(stage, rows->terms[row], &rows->outliers[row],
                   (uint32_t *)totals + row * QOPT_STRIP);
  }
  stage->fetcher = fetch;
}

static void multiply_windows(const qopt_plan *plan, qopt_stage *stage, const qopt_windows *windows,
                             void *totals) {
  qopt_fetcher fetch = stage->fetcher;
  const int64_t tile_rows = plan->split_steps == 2 ? HELD_ROWS : TILE_ROWS;
  for (int64_t row = 0, height; row < windows->count; row += height) {
    height = windows->count - row < tile_rows ? 2 : tile_rows;
    if (row % LISTED_ROWS == 0)
      begin_windows(stage, windows, row, (uint32_t *)totals + row * QOPT_STRIP);
    multiply_small((shape){true, plan->split_steps, (int)height},
                   (request){stage, NULL, windows, row, totals}, &fetch);
  }
  stage->fetcher = fetch;
}

const qopt_kernel QOPT_KERNEL = {
    .dot = QOPT_DOT,
    .prepare = prepare,
    .split_line = split_line,
    .stage = stage,
    .multiply = multiply,
    .stage_for_image = stage_for_image,
    .multiply_windows = multiply_windows,
    .add_section = add_section,
    .finish = finish,
};

#include "runtime/weights/layout.h"

#include "runtime/exec/parallel.h"
#include "runtime/status.h"
#include "runtime/weights/pack_codes.h"

/// 4-bit zero points are stored as bytes.
static const qopt_codec *stored_codec(const qopt_codec *codec) {
  return codec && codec->bits == 4 ? qopt_codec_of(QOPT_I8) : codec;
}

static int64_t stored_bytes(const qopt_codec *codec) {
  return codec ? qopt_ceil_div(codec->bits, 8) : 0;
}

static int64_t count_blocks(const qopt_packed_layout *layout) {
  return qopt_ceil_div(layout->n, layout->w.block_rows) * layout->w.groups;
}

qopt_packed_layout qopt_packed_layout_of(const qopt_matmul *matmul) {
  qopt_packed_layout layout = {.w = qopt_operand_form_of(matmul, &matmul->w), .n = matmul->n};
  layout.words = qopt_ceil_div(matmul->k * layout.w.codes->bits, 32);
  layout.is_per_column = layout.w.block_rows == 1;
  int64_t blocks = count_blocks(&layout);
  layout.scales = layout.n * layout.words * 4;
  layout.zero_points = layout.scales + blocks * stored_bytes(layout.w.scales);
  layout.unusual_columns = layout.zero_points + blocks * stored_bytes(layout.w.zero_points);
  layout.bytes = layout.unusual_columns + qopt_ceil_div(layout.n, QOPT_STRIP) * sizeof(uint64_t);
  return layout;
}

size_t qopt_matmul_packed_bytes(const qopt_matmul *matmul) {
  return qopt_matmul_check(matmul) == QOPT_OK ? qopt_packed_layout_of(matmul).bytes : 0;
}

// ---- Packing ----

/// Copies `count` scales or zero points, from element `first` on, to every `stride`th of `to`.
static void copy_parameters(const qopt_codec *codec, const void *from, int64_t first, int64_t count,
                            uint8_t *to, int64_t stride) {
  const uint8_t *bytes = (const uint8_t *)from + first * stored_bytes(codec);
  for (int64_t i = 0; codec->bits == 4 && i < count; i++)
    to[i * stride] = qopt_integer_at(codec, from, first + i);
  for (int64_t i = 0; codec->bits == 8 && i < count; i++)
    to[i * stride] = bytes[i];
  for (int64_t i = 0; codec->bits == 16 && i < count; i++)
    memcpy(to + i * stride * 2, bytes + i * 2, 2);
  for (int64_t i = 0; codec->bits == 32 && i < count; i++)
    memcpy(to + i * stride * 4, bytes + i * 4, 4);
}

enum { RUN = 16 };

/// Like copy_parameters, but repeats each one for RUN columns.
static inline __attribute__((always_inline)) void
repeat_parameters(int bits, const void *from, int64_t first, int64_t count, uint8_t *to) {
  for (int64_t i = 0; i < count; i++, to += QOPT_STRIP * bits / 8) {
    uint32_t code = qopt_code_at(bits, from, first + i);
    for (int column = 0; column < RUN; column++)
      memcpy(to + column * bits / 8, &code, bits / 8);
  }
}

/// Gives each column of a strip its own scales or zero points, as `to[group][width]`.
static void spread_parameters(const qopt_packed_layout *layout, const qopt_codec *codec,
                              const void *from, int64_t column, int64_t width, uint8_t *to) {
  if (!codec)
    return;
  int64_t columns = qopt_min(QOPT_STRIP, layout->n - column), groups = layout->w.groups;
  int64_t size = stored_bytes(codec), rows = layout->w.block_rows;
  bool has_runs = rows % RUN == 0 && codec->bits >= 8;
  for (int64_t c = 0; c < columns; c += has_runs ? RUN : 1) {
    int64_t first = (column + c) / rows * groups;
    if (!has_runs)
      copy_parameters(codec, from, first, groups, to + c * size, width);
    else if (codec->bits == 8)
      repeat_parameters(8, from, first, groups, to + c * size);
    else if (codec->bits == 16)
      repeat_parameters(16, from, first, groups, to + c * size);
    else
      repeat_parameters(32, from, first, groups, to + c * size);
  }
}

/// Packs the codes of a strip, and returns its unusual columns.
static uint64_t pack_strip_codes(const qopt_packed_layout *layout, const qopt_matmul_data *w,
                                 int64_t column, int64_t width, void *codes) {
  int64_t columns = qopt_min(QOPT_STRIP, layout->n - column);
  uint64_t unusual = qopt_pack_codes(layout, w, column, columns, width, codes);
  for (int64_t c = 0; c < columns; c++)
    unusual |= (uint64_t)!qopt_row_is_ordinary(&layout->w, w, column + c) << c;
  return unusual;
}

typedef struct packing {
  qopt_packed_layout layout;
  const qopt_matmul_data *w;
  uint8_t *packed;
} packing;

static void pack_strips(void *context, int64_t begin, int64_t end) {
  const packing *job = context;
  const qopt_packed_layout *layout = &job->layout;
  const qopt_operand_form *w = &layout->w;
  for (int64_t strip = begin; strip < end; strip++) {
    int64_t column = strip * QOPT_STRIP, width = qopt_min(QOPT_STRIP, layout->n - column);
    uint64_t unusual =
        pack_strip_codes(layout, job->w, column, width, job->packed + column * layout->words * 4);
    memcpy(job->packed + layout->unusual_columns + strip * sizeof unusual, &unusual,
           sizeof unusual);
    if (!layout->is_per_column)
      continue;
    int64_t first = column * w->groups;
    spread_parameters(layout, w->scales, job->w->scales, column, width,
                      job->packed + layout->scales + first * stored_bytes(w->scales));
    spread_parameters(layout, w->zero_points, job->w->zero_points, column, width,
                      job->packed + layout->zero_points + first * stored_bytes(w->zero_points));
  }
}

enum { PAGE_BYTES = 4096 };

static void touch_pages(void *bytes, int64_t begin, int64_t end) {
  for (int64_t page = begin; page < end; page++)
    ((uint8_t *)bytes)[page * PAGE_BYTES] = 0;
}

/// Linux puts a page on the NUMA node of the thread that first writes it. Products give each thread
/// an equal run of the codes, and packing does the same, unless it has fewer strips than threads.
static void place_codes(const qopt_packed_layout *layout, void *packed) {
  int64_t pages = layout->n * layout->words * 4 / PAGE_BYTES, threads = qopt_get_threads();
  if (qopt_ceil_div(layout->n, QOPT_STRIP) < threads && pages >= threads)
    qopt_parallel_for(pages, pages / threads, touch_pages, packed);
}

qopt_status qopt_matmul_pack(const qopt_matmul *matmul, const qopt_matmul_data *w, void *packed) {
  QOPT_TRY(qopt_matmul_check(matmul));
  packing job = {qopt_packed_layout_of(matmul), w, packed};
  const qopt_packed_layout *layout = &job.layout;
  place_codes(layout, packed);
  if (!layout->is_per_column && layout->w.scales)
    copy_parameters(layout->w.scales, w->scales, 0, count_blocks(layout),
                    job.packed + layout->scales, 1);
  if (!layout->is_per_column && layout->w.zero_points)
    copy_parameters(layout->w.zero_points, w->zero_points, 0, count_blocks(layout),
                    job.packed + layout->zero_points, 1);
  qopt_parallel_for(qopt_ceil_div(layout->n, QOPT_STRIP), 1024 / (layout->words + 1), pack_strips,
                    &job);
  return QOPT_OK;
}

// ---- Strips ----

size_t qopt_strip_scratch_bytes(const qopt_packed_layout *layout) {
  return (layout->words + 2 * layout->w.groups) * QOPT_STRIP_WORD_BYTES;
}

typedef struct strip_scratch {
  uint8_t *codes, *scales, *zero_points;
} strip_scratch;

/// Divides up the scratch. The columns that a last, narrow strip lacks are zero.
static strip_scratch open_scratch(const qopt_packed_layout *layout, int64_t column,
                                  uint8_t *scratch) {
  if (layout->n - column < QOPT_STRIP)
    memset(scratch, 0, qopt_strip_scratch_bytes(layout));
  uint8_t *scales = scratch + layout->words * QOPT_STRIP_WORD_BYTES;
  return (strip_scratch){scratch, scales, scales + layout->w.groups * QOPT_STRIP_WORD_BYTES};
}

/// `count` rows of `columns` elements as rows of QOPT_STRIP.
static const uint8_t *widen(const uint8_t *from, int64_t count, int64_t columns, int64_t size,
                            uint8_t *scratch) {
  if (columns == QOPT_STRIP)
    return from;
  for (int64_t row = 0; row < count; row++)
    memcpy(scratch + row * QOPT_STRIP * size, from + row * columns * size, columns * size);
  return scratch;
}

static const uint8_t *strip_parameters(const qopt_packed_layout *layout, const qopt_codec *codec,
                                       const uint8_t *from, int64_t column, uint8_t *scratch) {
  if (!codec)
    return NULL;
  int64_t size = stored_bytes(codec), groups = layout->w.groups;
  if (layout->is_per_column) {
    from += column * groups * size;
    for (int64_t at = 0; at < QOPT_STRIP * size; at += 64)
      __builtin_prefetch(from + at);
    return widen(from, groups, qopt_min(QOPT_STRIP, layout->n - column), size, scratch);
  }
  spread_parameters(layout, codec, from, column, QOPT_STRIP, scratch);
  return scratch;
}

qopt_strip qopt_strip_of_packed(const qopt_packed_layout *layout, const uint8_t *packed,
                                int64_t column, uint8_t *scratch) {
  strip_scratch space = open_scratch(layout, column, scratch);
  qopt_strip strip = {.scale_codec = layout->w.scales,
                      .zero_point_codec = stored_codec(layout->w.zero_points)};
  strip.codes = widen(packed + column * layout->words * 4, layout->words,
                      qopt_min(QOPT_STRIP, layout->n - column), 4, space.codes);
  strip.scales =
      strip_parameters(layout, strip.scale_codec, packed + layout->scales, column, space.scales);
  strip.zero_points = strip_parameters(layout, strip.zero_point_codec, packed + layout->zero_points,
                                       column, space.zero_points);
  memcpy(&strip.unusual_columns,
         packed + layout->unusual_columns + column / QOPT_STRIP * sizeof(uint64_t),
         sizeof(uint64_t));
  return strip;
}

qopt_strip qopt_strip_of_unpacked(const qopt_packed_layout *layout, const qopt_matmul_data *w,
                                  int64_t column, uint8_t *scratch) {
  strip_scratch space = open_scratch(layout, column, scratch);
  const qopt_codec *scales = layout->w.scales, *zero_points = layout->w.zero_points;
  spread_parameters(layout, scales, w->scales, column, QOPT_STRIP, space.scales);
  spread_parameters(layout, zero_points, w->zero_points, column, QOPT_STRIP, space.zero_points);
  return (qopt_strip){.codes = space.codes,
                      .scales = scales ? space.scales : NULL,
                      .zero_points = zero_points ? space.zero_points : NULL,
                      .scale_codec = scales,
                      .zero_point_codec = stored_codec(zero_points),
                      .unusual_columns =
                          pack_strip_codes(layout, w, column, QOPT_STRIP, space.codes)};
}

// The one matmul kernel. It is compiled once for each row of the kernel table, with QOPT_DOT
// naming the dot product and QOPT_KERNEL the result.
#include "runtime/matmul/isa/decode.h"
#include "runtime/matmul/isa/prepare.h"
#include "runtime/matmul/rows.h"

enum {
  TILE_ROWS = 6,
  TILE_VECTORS = LANES == 16 ? 4 : 2, ///< The sums then fill three quarters of the registers.
  TILE_COLUMNS = TILE_VECTORS * LANES,
  MAX_VECTORS = 4,
  CODES_AHEAD = 4096, ///< Prefetch distances, in bytes and in groups.
  GROUPS_AHEAD = 8,
};

/// The sums of one segment, in registers.
typedef struct sums {
  u32v of[TILE_ROWS][MAX_VECTORS];
} sums;

/// A qopt_column_terms in registers.
typedef struct columns {
  f32v scales[MAX_VECTORS];
  u32v sums[MAX_VECTORS], zero_points[MAX_VECTORS];
} columns;

/// How a segment's sums join the totals.
typedef enum ending { ADD_INTEGERS, SCALE_COLUMNS, SCALE_ROWS_AND_COLUMNS } ending;

INLINE ending ending_of(const qopt_plan *plan) {
  if (IS_INTEGER_DOT && plan->has_integer_totals)
    return ADD_INTEGERS;
  // The f32 kernel scales a row's values instead.
  bool scales_rows = QOPT_DOT != QOPT_DOT_F32 && plan->a_scaling == QOPT_SCALE_SEGMENTS;
  return scales_rows ? SCALE_ROWS_AND_COLUMNS : SCALE_COLUMNS;
}

/// The terms of one segment for consecutive rows.
typedef struct row_terms {
  const qopt_row_terms *first;
  int64_t stride;
} row_terms;

/// What zero points add to a sum of byte products. See qopt_row_terms.
INLINE u32v correction(ending how, qopt_row_terms row, const columns *column, int v) {
  if (QOPT_DOT != QOPT_DOT_I8)
    return splat(0);
  if (how == ADD_INTEGERS)
    return column->sums[v] * row.zero_point + column->zero_points[v] * row.sum;
  return multiply_pairs(column->sums[v], splat(row.zero_point));
}

/// Adds one step of `rows` rows against `vectors` vectors of weights.
INLINE void add_step(int rows, int vectors, sums *sum, const u32v *w, const uint8_t *a) {
  UNROLL for (int r = 0; r < rows; r++) {
    u32v element = splat(qopt_code_at(32, a + r * QOPT_CHUNK_ROW_BYTES, 0));
    UNROLL for (int v = 0; v < vectors; v++) sum->of[r][v] = dot(sum->of[r][v], w[v], element);
  }
}

INLINE void add_to_totals(int rows, int vectors, ending how, bool is_corrected, const sums *sum,
                          row_terms terms, const columns *column, float *totals) {
  UNROLL for (int r = 0; r < rows; r++) {
    qopt_row_terms row = terms.first[r * terms.stride];
    UNROLL for (int v = 0; v < vectors; v++) {
      float *total = totals + r * QOPT_STRIP + v * LANES;
      u32v value = whole_sums(sum->of[r][v]);
      if (!is_corrected)
        value += correction(how, row, column, v);
      f32v real = IS_INTEGER_DOT ? to_float(value) : (f32v)value;
      if (how == SCALE_ROWS_AND_COLUMNS)
        real *= row.scale;
      store(total, how == ADD_INTEGERS
                       ? load(total) + value
                       : (u32v)multiply_add(real, column->scales[v], (f32v)load(total)));
    }
  }
}

// ---- Reading packed weights ----

/// A position in a chunk of a strip.
typedef struct reader {
  const uint8_t *codes;
  int64_t words_left, segment_words;
  const uint8_t *scales, *zero_points; ///< NULL unless segments need them.
  qopt_format scale_format, zero_point_format;
  int64_t scale_size, zero_point_size;
  int64_t index; ///< Of this group's scale and zero point, for the first column.
  int64_t left_in_group, block_k, segment_k;
  uint32_t offset;
  bool pairs_sums;
} reader;

INLINE reader start_reading(qopt_decoder decoder, const qopt_plan *plan, const qopt_strip *strip,
                            int64_t k, int column) {
  const int per_word = steps_of(decoder) * qopt_step_elements(QOPT_DOT);
  uint32_t block_k = plan->w.block_k, group = (uint32_t)k / block_k;
  reader at = {.codes = strip->codes + k / per_word * QOPT_STRIP_WORD_BYTES + column * 4,
               .words_left = qopt_ceil_div(qopt_min(plan->chunk_k, plan->w.k - k), per_word),
               .segment_words = plan->segment_k / per_word,
               .index = (int64_t)group * QOPT_STRIP + column,
               .left_in_group = (group + INT64_C(1)) * block_k - k,
               .block_k = block_k,
               .segment_k = plan->segment_k,
               .offset = plan->w.codes->offset,
               .pairs_sums = !plan->has_integer_totals};
  if (strip->scales && plan->w_scaling != QOPT_SCALE_TOTALS && per_word >= 4) {
    at.scales = strip->scales;
    at.scale_format = strip->scale_codec->format;
    at.scale_size = strip->scale_codec->bits / 8;
  }
  if (strip->zero_points && (decoder == QOPT_DECODE_INT4 || decoder == QOPT_DECODE_INT8)) {
    at.zero_points = strip->zero_points;
    at.zero_point_format = strip->zero_point_codec->format;
    at.zero_point_size = strip->zero_point_codec->bits / 8;
  }
  return at;
}

INLINE void prefetch_group(int vectors, const uint8_t *parameters, int64_t index, int64_t size) {
  const uint8_t *ahead = parameters + (index + GROUPS_AHEAD * QOPT_STRIP) * size;
  UNROLL for (int line = 0; line < qopt_ceil_div(vectors * LANES, 16); line++)
      __builtin_prefetch(ahead + line * 16 * size);
}

/// Loads the zero points of a segment, and returns its number of words.
INLINE int64_t begin_reading_segment(int vectors, reader *at, columns *column) {
  UNROLL for (int v = 0; v < vectors; v++) {
    column->sums[v] = splat(0);
    column->zero_points[v] = splat(at->offset);
  }
  if (at->zero_points) {
    prefetch_group(vectors, at->zero_points, at->index, at->zero_point_size);
    UNROLL for (int v = 0; v < vectors; v++) column->zero_points[v] +=
        load_zero_points(at->zero_point_format, at->zero_points, at->index + v * LANES);
  }
  int64_t words = qopt_min(at->segment_words, at->words_left);
  at->words_left -= words;
  return words;
}

INLINE void read_words(qopt_decoder decoder, int vectors, reader *at, columns *column,
                       u32v *words) {
  UNROLL for (int v = 0; v < vectors; v++) {
    if (v * LANES % 16 == 0)
      __builtin_prefetch(at->codes + v * LANES * 4 + CODES_AHEAD);
    words[v] = load(at->codes + v * LANES * 4);
    if (QOPT_DOT != QOPT_DOT_I8)
      continue;
    u32v bytes = integer_fields(decoder, words[v], 0, 0x01010101);
    if (decoder == QOPT_DECODE_INT4)
      bytes += integer_fields(decoder, words[v], 1, 0x01010101);
    column->sums[v] = dot(column->sums[v], bytes, splat(0x01010101));
  }
  at->codes += QOPT_STRIP_WORD_BYTES;
}

INLINE void load_scales_as(qopt_format format, int vectors, const reader *at, columns *column) {
  UNROLL for (int v = 0; v < vectors; v++) column->scales[v] =
      load_scales(format, at->scales, at->index + v * LANES);
}

INLINE void read_scales(int vectors, const reader *at, float factor, columns *column) {
  if (at->scales)
    prefetch_group(vectors, at->scales, at->index, at->scale_size);
  if (!at->scales)
    UNROLL for (int v = 0; v < vectors; v++) column->scales[v] = splat_float(1);
  else if (at->scale_format == QOPT_F32)
    load_scales_as(QOPT_F32, vectors, at, column);
  else if (at->scale_format == QOPT_BF16)
    load_scales_as(QOPT_BF16, vectors, at, column);
  else if (at->scale_format == QOPT_E8M0)
    load_scales_as(QOPT_E8M0, vectors, at, column);
  else if (at->scale_format == QOPT_F16)
    load_scales_as(QOPT_F16, vectors, at, column);
  else
    load_scales_as(QOPT_E4M3, vectors, at, column);
  UNROLL for (int v = 0; v < vectors; v++) column->scales[v] *= factor;
}

INLINE void end_reading_segment(int vectors, reader *at, columns *column) {
  UNROLL for (int v = 0; v < vectors; v++) {
    column->sums[v] = whole_sums(column->sums[v]);
    if (at->pairs_sums)
      column->sums[v] |= column->zero_points[v] << 16;
  }
  at->left_in_group -= at->segment_k;
  if (at->left_in_group == 0) {
    at->left_in_group = at->block_k;
    at->index += QOPT_STRIP;
  }
}

// ---- Few rows: decode in registers ----

INLINE void stream_rows(qopt_decoder decoder, int rows, const qopt_plan *plan,
                        const qopt_strip *strip, int64_t k, const qopt_rows *from, float *totals) {
  const int vectors = LANES == 16 || rows <= 2 ? 4 : 2;
  const tables table = load_tables(decoder, plan->w.codes);
  const ending how = ending_of(plan);
  for (int first = 0; first < QOPT_STRIP; first += vectors * LANES) {
    reader at = start_reading(decoder, plan, strip, k, first);
    const uint8_t *a = from->steps;
    for (row_terms terms = {from->terms, plan->segments}; at.words_left; terms.first++) {
      columns column;
      sums sum = {0};
      int64_t count = begin_reading_segment(vectors, &at, &column);
      NO_UNROLL do {
        u32v words[MAX_VECTORS], w[MAX_VECTORS];
        read_words(decoder, vectors, &at, &column, words);
        UNROLL for (int step = 0; step < steps_of(decoder); step++, a += 4) {
          UNROLL for (int v = 0; v < vectors; v++) w[v] =
              decode(decoder, &table, words[v], column.zero_points[v], step);
          add_step(rows, vectors, &sum, w, a);
        }
      }
      while (--count)
        ;
      read_scales(vectors, &at, table.factor, &column);
      end_reading_segment(vectors, &at, &column);
      if (how == SCALE_COLUMNS)
        add_to_totals(rows, vectors, SCALE_COLUMNS, false, &sum, terms, &column, totals + first);
      else
        add_to_totals(rows, vectors, how, false, &sum, terms, &column, totals + first);
    }
  }
}

// ---- Many rows: decode once ----

INLINE bool is_staged_in_place(qopt_decoder decoder) {
  return TILE_COLUMNS == (int)QOPT_STRIP && steps_of(decoder) == 1;
}

INLINE void stage_words(qopt_decoder decoder, bool scales_values, const tables *table, reader *at,
                        columns *column, int64_t count, float *to) {
  NO_UNROLL do {
    u32v words[MAX_VECTORS];
    read_words(decoder, TILE_VECTORS, at, column, words);
    UNROLL for (int step = 0; step < steps_of(decoder); step++) {
      UNROLL for (int v = 0; v < TILE_VECTORS; v++, to += LANES) {
        u32v w = decode(decoder, table, words[v], column->zero_points[v], step);
        if (!is_staged_in_place(decoder))
          store(to, scales_values ? scale_step(w, column->scales[v]) : w);
      }
    }
  }
  while (--count)
    ;
}

INLINE void stage_chunk(qopt_decoder decoder, const qopt_plan *plan, const qopt_strip *strip,
                        int64_t k, qopt_stage *stage) {
  const tables table = load_tables(decoder, plan->w.codes);
  const bool scales_values = !IS_INTEGER_DOT && plan->w_scaling == QOPT_SCALE_VALUES;
  for (int first = 0; first < QOPT_STRIP; first += TILE_COLUMNS) {
    reader at = start_reading(decoder, plan, strip, k, first);
    if (first == 0) {
      stage->steps = is_staged_in_place(decoder) ? (const void *)at.codes : stage->buffer;
      stage->step_count = at.words_left * steps_of(decoder);
      stage->segment_steps =
          scales_values ? QOPT_CHUNK_STEPS : at.segment_words * steps_of(decoder);
      stage->upcoming = at.codes + at.words_left * QOPT_STRIP_WORD_BYTES;
      stage->upcoming_bytes = QOPT_CHUNK_STEPS / steps_of(decoder) * QOPT_STRIP_WORD_BYTES;
    }
    float *to = stage->buffer + first * QOPT_CHUNK_STEPS;
    for (qopt_column_terms *terms = stage->terms; at.words_left; terms += !scales_values) {
      columns column;
      int64_t count = begin_reading_segment(TILE_VECTORS, &at, &column);
      read_scales(TILE_VECTORS, &at, table.factor, &column);
      if (scales_values)
        stage_words(decoder, true, &table, &at, &column, count, to);
      else if (IS_INTEGER_DOT || !is_staged_in_place(decoder))
        stage_words(decoder, false, &table, &at, &column, count, to);
      to += count * steps_of(decoder) * TILE_COLUMNS;
      end_reading_segment(TILE_VECTORS, &at, &column);
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        store(terms->scales + first + v * LANES,
              (u32v)(scales_values ? splat_float(1) : column.scales[v]));
        if (QOPT_DOT == QOPT_DOT_I8)
          store(terms->sums + first + v * LANES, column.sums[v]);
        if (QOPT_DOT == QOPT_DOT_I8 && !at.pairs_sums)
          store(terms->zero_points + first + v * LANES, column.zero_points[v]);
      }
    }
  }
}

/// Spreads the fetching of the next chunk's weights over the steps of this one.
typedef struct fetcher {
  const uint8_t *next;
  int64_t stride;
} fetcher;

INLINE columns load_columns(const qopt_column_terms *terms, int first) {
  columns column;
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    column.scales[v] = (f32v)load(terms->scales + first + v * LANES);
    column.sums[v] = load(terms->sums + first + v * LANES);
    column.zero_points[v] = load(terms->zero_points + first + v * LANES);
  }
  return column;
}

INLINE void multiply_tile(int rows, ending how, const qopt_stage *stage, const uint8_t *a,
                          row_terms terms, int first, fetcher *fetch, float *totals) {
  const bool starts_corrected = QOPT_DOT == QOPT_DOT_I8 && !HAS_SHORT_SUMS;
  const int64_t segment_steps = stage->segment_steps;
  const float *steps = (const float *)stage->steps + first * QOPT_CHUNK_STEPS;
  const uint8_t *next_rows = a + rows * QOPT_CHUNK_ROW_BYTES;
  const qopt_column_terms *column_terms = stage->terms;
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int at = 0; at < TILE_COLUMNS; at += 16)
        __builtin_prefetch(totals + r * QOPT_STRIP + at);
  }
  for (int64_t left = stage->step_count; left > 0; left -= segment_steps) {
    sums sum = {0};
    columns column = load_columns(column_terms, first);
    UNROLL for (int r = 0; r < rows * starts_corrected; r++) {
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum.of[r][v] =
          correction(how, terms.first[r * terms.stride], &column, v);
    }
    if (QOPT_DOT == QOPT_DOT_I8 || how == SCALE_ROWS_AND_COLUMNS) {
      const qopt_row_terms *next =
          terms.first + rows * terms.stride + (rows - 1) * (column_terms - stage->terms);
      __builtin_prefetch(next);
      __builtin_prefetch(next + 3);
    }
    int64_t count = qopt_min(segment_steps, left);
    NO_UNROLL do {
      u32v w[MAX_VECTORS];
      UNROLL for (int v = 0; v < TILE_VECTORS; v++, steps += LANES) w[v] = load(steps);
      add_step(rows, TILE_VECTORS, &sum, w, a);
      a += 4;
      __builtin_prefetch(next_rows);
      next_rows += rows * 4;
      __builtin_prefetch(fetch->next, 0, 2);
      fetch->next += fetch->stride;
    }
    while (--count)
      ;
    // Without this, the compiler loads the scales early and has no registers to keep them in.
    __asm__("" : "+r"(column_terms));
    column = load_columns(column_terms++, first);
    add_to_totals(rows, TILE_VECTORS, how, starts_corrected, &sum, terms, &column, totals);
    terms.first++;
  }
}

INLINE void multiply_rows(ending how, const qopt_plan *plan, const qopt_stage *stage,
                          const qopt_rows *from, float *totals) {
  int64_t steps =
      qopt_ceil_div(from->count, TILE_ROWS) * (QOPT_STRIP / TILE_COLUMNS) * stage->step_count;
  fetcher fetch = {stage->upcoming, qopt_min(64, qopt_ceil_div(stage->upcoming_bytes, steps))};
  for (int64_t row = 0, rows; row < from->count; row += rows) {
    // Two rows alone cannot hide the latency of a dot product, so eight are split evenly.
    rows = from->count - row == 8 ? 4 : qopt_min(from->count - row, TILE_ROWS);
    const uint8_t *a = from->steps + row * QOPT_CHUNK_ROW_BYTES;
    row_terms terms = {from->terms + row * plan->segments, plan->segments};
    for (int first = 0; first < QOPT_STRIP; first += TILE_COLUMNS) {
      float *to = totals + row * QOPT_STRIP + first;
      if (rows == TILE_ROWS)
        multiply_tile(TILE_ROWS, how, stage, a, terms, first, &fetch, to);
      else if (rows == 4)
        multiply_tile(4, how, stage, a, terms, first, &fetch, to);
      else
        multiply_tile(2, how, stage, a, terms, first, &fetch, to);
    }
  }
}

static void multiply(const qopt_plan *plan, const qopt_stage *stage, const qopt_rows *rows,
                     void *totals) {
  ending how = ending_of(plan);
  if (how == ADD_INTEGERS)
    multiply_rows(ADD_INTEGERS, plan, stage, rows, totals);
  else if (how == SCALE_ROWS_AND_COLUMNS)
    multiply_rows(SCALE_ROWS_AND_COLUMNS, plan, stage, rows, totals);
  else
    multiply_rows(SCALE_COLUMNS, plan, stage, rows, totals);
}

static void finish(const qopt_plan *plan, const qopt_strip *strip, const float *row_scales,
                   int64_t rows, void *totals) {
  const bool converts = plan->has_integer_totals && !plan->has_integer_result;
  if (!converts && plan->w_scaling != QOPT_SCALE_TOTALS && plan->a_scaling != QOPT_SCALE_TOTALS)
    return;
  for (int first = 0; first < QOPT_STRIP; first += LANES) {
    f32v scales = plan->w_scaling == QOPT_SCALE_TOTALS
                      ? load_scales(strip->scale_codec->format, strip->scales, first)
                      : splat_float(1);
    for (int64_t row = 0; row < rows; row++) {
      float *total = (float *)totals + row * QOPT_STRIP + first;
      f32v value = converts ? to_float(load(total)) : (f32v)load(total);
      store(total, (u32v)(value * scales * row_scales[row]));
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
  else if (LANES == 4) // Portable code gives up sharing the decoding for a third of the size.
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

static void stage(const qopt_plan *plan, const qopt_strip *strip, int64_t k, qopt_stage *to) {
  stream(plan, strip, k, NULL, to);
}

const qopt_kernel QOPT_KERNEL = {
    .dot = QOPT_DOT,
    .tile_columns = TILE_COLUMNS,
    .max_segment_steps = HAS_SHORT_SUMS ? 8 : QOPT_CHUNK_STEPS,
    .prepare = prepare,
    .stream = stream,
    .stage = stage,
    .multiply = multiply,
    .finish = finish,
};

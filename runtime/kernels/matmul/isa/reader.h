// Walks a chunk of packed weights, segment by segment.
#pragma once

#include "runtime/kernels/matmul/isa/decode.h"
#include "runtime/kernels/matmul/isa/sums.h"

/// Prefetch distances.
enum { BYTES_AHEAD = 4096, GROUPS_AHEAD = 8 };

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
  /// The zeros that pad the last word become -128 where bytes are signed. This takes them out of
  /// the last segment's sums of codes.
  uint32_t padding_excess;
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
               .offset = offset_of_steps(plan->w.codes),
               .pairs_sums = !plan->has_integer_totals};
  if (HAS_SIGNED_BYTES && decoder == QOPT_DECODE_INT8)
    at.padding_excess = 128 * (-qopt_min(plan->chunk_k, plan->w.k - k) & 3);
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
  UNROLL
  for (int line = 0; line < qopt_ceil_div(vectors * LANES, 16); line++)
    __builtin_prefetch(ahead + line * 16 * size);
}

/// Loads the zero points of a segment, and returns its number of words.
INLINE int64_t begin_reading_segment(int vectors, reader *at, columns *column) {
  UNROLL
  for (int v = 0; v < vectors; v++) {
    column->sums[v] = splat(0);
    column->zero_points[v] = splat(at->offset);
  }
  if (at->zero_points) {
    prefetch_group(vectors, at->zero_points, at->index, at->zero_point_size);
    UNROLL
    for (int v = 0; v < vectors; v++)
      column->zero_points[v] +=
          load_zero_points(at->zero_point_format, at->zero_points, at->index + v * LANES);
  }
  int64_t words = qopt_min(at->segment_words, at->words_left);
  at->words_left -= words;
  return words;
}

/// Vector `v` of the current word of each column.
INLINE u32v read_words(const reader *at, int v) {
  if (v * LANES % 16 == 0)
    __builtin_prefetch(at->codes + v * LANES * 4 + BYTES_AHEAD);
  return load(at->codes + v * LANES * 4);
}

/// Adds the codes in `words` to the sums that correct for the rows' zero points.
INLINE u32v add_codes(qopt_decoder decoder, u32v sums, u32v words) {
  u32v bytes = byte_step(decoder, words, 0);
  if (decoder == QOPT_DECODE_INT4)
    bytes += byte_step(decoder, words, 1);
  return dot(sums, bytes, splat(0x01010101));
}

INLINE void load_scales_as(qopt_format format, int vectors, const reader *at, columns *column) {
  UNROLL
  for (int v = 0; v < vectors; v++)
    column->scales[v] = load_scales(format, at->scales, at->index + v * LANES);
}

INLINE void read_scales(int vectors, const reader *at, float factor, columns *column) {
  if (at->scales)
    prefetch_group(vectors, at->scales, at->index, at->scale_size);
  if (!at->scales)
    load_scales_as(QOPT_FORMAT_NONE, vectors, at, column);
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
  UNROLL
  for (int v = 0; v < vectors; v++)
    column->scales[v] *= factor;
}

INLINE void end_reading_segment(int vectors, reader *at, columns *column) {
  UNROLL
  for (int v = 0; v < vectors; v++) {
    column->sums[v] = whole_sums(column->sums[v]) + (at->words_left ? 0 : at->padding_excess);
    if (at->pairs_sums) // A sum of signed bytes may be negative.
      column->sums[v] = (column->sums[v] & (HAS_SIGNED_BYTES ? 0xFFFF : UINT32_MAX)) |
                        column->zero_points[v] << 16;
  }
  at->left_in_group -= at->segment_k;
  if (at->left_in_group == 0) {
    at->left_in_group = at->block_k;
    at->index += QOPT_STRIP;
  }
}

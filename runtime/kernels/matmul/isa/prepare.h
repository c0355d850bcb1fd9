// Converts one chunk of one row of activations into steps.
#pragma once

#include "runtime/kernels/matmul/isa/decode.h"
#include "runtime/kernels/matmul/isa/sums.h"

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef uint16_t halves8 __attribute__((vector_size(16)));

/// Puts elements in the order in which the decoders give theirs.
static void reorder(int steps_per_word, uint8_t *steps, int64_t size) {
  for (int64_t at = 0; QOPT_DOT != QOPT_DOT_F32 && steps_per_word > 1 && at < size; at += 16) {
    bytes16 bytes;
    memcpy(&bytes, steps + at, sizeof bytes);
    halves8 halves = (halves8)bytes;
    if (QOPT_DOT == QOPT_DOT_I8)
      bytes = __builtin_shufflevector(bytes, bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11,
                                      13, 15);
    else if (steps_per_word == 2)
      bytes = (bytes16)__builtin_shufflevector(halves, halves, 0, 2, 1, 3, 4, 6, 5, 7);
    else
      bytes = (bytes16)__builtin_shufflevector(halves, halves, 0, 4, 1, 5, 2, 6, 3, 7);
    memcpy(steps + at, &bytes, sizeof bytes);
  }
}

INLINE void copy_segment_scales(const qopt_plan *plan, const qopt_row_codes *row,
                                qopt_row_terms *terms) {
  const int piece_shift = __builtin_ctzll(plan->piece_k);
  if (plan->a_scaling == QOPT_SCALE_SEGMENTS)
    for (int64_t k = 0; k < row->count; k += plan->segment_k)
      terms++->scale = row->scales[k >> piece_shift];
}

#if QOPT_DOT == QOPT_DOT_I8

enum { SHORT_SEGMENT = QOPT_SHORT_STEPS * 4 };

INLINE uint32_t pair_of(uint32_t low, uint32_t high) {
  return (low & 0xFFFF) | high << 16;
}

/// Fills in the terms of signed bytes, whose zero points have moved down by `moved`.
INLINE void describe_segments(bool centres, int64_t segment_k, const qopt_plan *plan,
                              const qopt_row_codes *row, uint8_t moved, uint8_t *restrict bytes,
                              qopt_row_terms *restrict terms) {
  const bool is_paired = !plan->has_integer_totals;
  const int64_t count = row->count;
  const int piece_shift = __builtin_ctzll(plan->piece_k);
  const uint32_t sum_factor = centres ? offset_of_steps(plan->w.codes) : 1;
  for (int64_t k = 0; k < count; k += segment_k) {
    int64_t length = qopt_min(segment_k, count - k), piece = k >> piece_shift;
    uint32_t zero_point = (uint32_t)row->zero_points[piece] - moved;
    uint32_t sum = -zero_point * (uint32_t)length;
    if (length == segment_k) {
      sum += sum_bytes(bytes + k, segment_k);
      _Static_assert(SHORT_SEGMENT == 32, "a short segment has 32 bytes");
      if (centres && zero_point)
        zero_point = centre_32_bytes(bytes + k, zero_point);
    } else {
      sum += sum_bytes(bytes + k, (length + 7) & -8);
    }
    uint32_t start = -sum * sum_factor;
    // Each of a lane's two short sums starts from half. Both then stay within 15 * 128 * 16.
    if (centres && HAS_SHORT_SUMS)
      start = pair_of(start / 2, start / 2);
    *terms++ = (qopt_row_terms){row->scales[piece],
                                is_paired ? pair_of(-zero_point, -sum) : -zero_point, start};
  }
}

static uint32_t prepare(const qopt_plan *plan, const qopt_row_codes *row, const qopt_rows *to) {
  const qopt_codec *codec = plan->a.codes;
  const uint8_t *codes = row->codes;
  uint8_t *bytes = to->steps;
  // Codes become signed bytes: u8 moves down by 128, and takes its zero point along.
  const uint8_t moved = codec->format == QOPT_U8 ? 128 : 0;
  const uint8_t flip = codec->offset, lower = codec->offset + moved;
  const int64_t count = row->count, size = qopt_round_up(count, 16);
  memset(bytes + size - 16, 0, 16);
  for (int64_t i = 0; i < count; i++)
    bytes[i] = (codes[i] ^ flip) - lower;

  if (HAS_SHORT_TILE && plan->centres_rows)
    describe_segments(true, SHORT_SEGMENT, plan, row, moved, bytes, to->terms);
  else if (plan->segment_k == SHORT_SEGMENT) // A constant length spares the sums their loops.
    describe_segments(false, SHORT_SEGMENT, plan, row, moved, bytes, to->terms);
  else
    describe_segments(false, plan->segment_k, plan, row, moved, bytes, to->terms);
  for (int64_t at = 0; plan->onednn && at < count; at += LANES * 4)
    store(bytes + at, load(bytes + at) ^ 0x80808080);
  reorder(plan->steps_per_word, bytes, size);
  return 0;
}

#elif QOPT_DOT == QOPT_DOT_I16

static uint32_t prepare(const qopt_plan *plan, const qopt_row_codes *row, const qopt_rows *to) {
  const uint8_t *restrict codes = row->codes;
  uint16_t *restrict differences = (uint16_t *)to->steps;
  const uint8_t flip = plan->a.codes->offset;
  const int64_t count = row->count, padded = qopt_round_up(count, 8);
  memset(differences + padded - 8, 0, 8 * sizeof *differences);
  for (int64_t k = 0, piece = 0; k < count; piece++) {
    uint16_t zero_point = flip + (plan->a.zero_points ? (uint32_t)row->zero_points[piece] : 0);
    for (int64_t end = qopt_min(k + plan->piece_k, count); k < end; k++)
      differences[k] = (codes[k] ^ flip) - zero_point;
  }
  reorder(plan->steps_per_word, to->steps, padded * 2);
  copy_segment_scales(plan, row, to->terms);
  return 0;
}

#else

INLINE void store_steps(uint8_t *steps, int64_t index, f32v values) {
  if (QOPT_DOT == QOPT_DOT_F32) {
    store(steps + index * 4, (u32v)values);
    return;
  }
  u16_lanes narrow = __builtin_convertvector((u32v)values >> 16, u16_lanes);
  memcpy(steps + index * 2, &narrow, sizeof narrow);
}

/// The scale or zero point of each of the LANES elements from `k` on, of `count` in all.
INLINE u32v piece_lanes(const void *pieces, int piece_shift, int64_t k, int64_t count) {
  if (1 << piece_shift >= LANES)
    return splat(qopt_code_at(32, pieces, k >> piece_shift));
  uint32_t lanes[LANES];
  for (int lane = 0; lane < LANES; lane++)
    lanes[lane] = qopt_code_at(32, pieces, qopt_min(k + lane, count - 1) >> piece_shift);
  return load(lanes);
}

/// Converts the codes, and returns the bits of each lane's largest magnitude if they are wide.
INLINE i32v convert(const qopt_codec *codec, const qopt_plan *plan, const qopt_row_codes *row,
                    uint8_t *restrict steps) {
  const int code_size = (codec->bits + 7) / 8;
  const int piece_shift = __builtin_ctzll(plan->piece_k);
  const int64_t count = row->count;
  i32v largest = {0};
  for (int64_t k = 0; k < count; k += LANES) {
    const uint8_t *codes = (const uint8_t *)row->codes + k * code_size;
    uint8_t tail[LANES * 4];
    if (count - k < LANES) {
      store(tail, splat(0));
      codes = memcpy(tail, codes, (count - k) * code_size);
    }
    f32v values = load_values(codec, codes);
    if (plan->a.zero_points)
      values -= to_float(piece_lanes(row->zero_points, piece_shift, k, count));
    if (plan->a_scaling == QOPT_SCALE_VALUES)
      values *= (f32v)piece_lanes(row->scales, piece_shift, k, count);
    i32v magnitude = (i32v)values & INT32_MAX;
    largest = (i32v)choose(magnitude > largest, (u32v)magnitude, (u32v)largest);
    store_steps(steps, k, values);
  }
  return codec->bits > 8 ? largest : (i32v){0};
}

static uint32_t prepare(const qopt_plan *plan, const qopt_row_codes *row, const qopt_rows *to) {
  uint8_t *restrict steps = to->steps;
  // Common formats get a copy of the loop in which the compiler knows the codec.
  static const qopt_codec f32 = {QOPT_F32, 32}, bf16 = {QOPT_BF16, 16}, e4m3 = {QOPT_E4M3, 8};
  const qopt_codec *codec = plan->a.codes;
  const int step_size = QOPT_DOT == QOPT_DOT_F32 ? 4 : 2;
  const int64_t count = row->count;
  i32v largest;
  if (QOPT_DOT == QOPT_DOT_F32 && codec->format == QOPT_F32)
    largest = convert(&f32, plan, row, steps);
  else if (codec->format == QOPT_BF16)
    largest = convert(&bf16, plan, row, steps);
  else if (codec->format == QOPT_E4M3)
    largest = convert(&e4m3, plan, row, steps);
  else
    largest = convert(codec, plan, row, steps);
  int64_t padded = qopt_round_up(count, 8);
  if (padded > count)
    memset(steps + count * step_size, 0, (padded - count) * step_size);
  reorder(plan->steps_per_word, steps, padded * step_size);
  copy_segment_scales(plan, row, to->terms);

  int32_t result = 0;
  for (int lane = 0; lane < LANES; lane++)
    result = largest[lane] > result ? largest[lane] : result;
  return result;
}

#endif

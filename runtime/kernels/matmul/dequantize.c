#include "runtime/kernels/matmul/dequantize.h"

#include "runtime/kernels/matmul/rows.h"

size_t qopt_dequantized_scratch_bytes(int64_t count) {
  return (count + 1) * (QOPT_STRIP_WORD_BYTES + QOPT_CHUNK_ROW_BYTES + sizeof(qopt_row_terms));
}

static void stage_values(const qopt_plan *plan, const qopt_strip *strip, uint64_t columns,
                         int64_t first_k, qopt_stage *stage) {
  const qopt_codec *codec = plan->w.codes;
  int per_word = 32 / codec->bits, width = plan->kernel->tile_columns;
  float scales[QOPT_STRIP], zero_points[QOPT_STRIP];
  stage->steps = stage->buffer;
  stage->step_count = qopt_min(plan->chunk_k, plan->w.k - first_k);
  stage->segment_steps = QOPT_CHUNK_STEPS;
  stage->fetcher = (qopt_fetcher){strip->codes, 0};
  for (int column = 0; column < QOPT_STRIP; column++)
    stage->terms[0].scales[column] = 1;
  if (columns != UINT64_MAX)
    memset(stage->buffer, 0, sizeof stage->buffer);

  for (int64_t step = 0, group = -1; step < stage->step_count; step++) {
    int64_t k = first_k + step;
    if (k / plan->w.block_k != group) {
      group = k / plan->w.block_k;
      for (uint64_t left = columns; left; left &= left - 1) {
        int64_t column = __builtin_ctzll(left), at = group * QOPT_STRIP + column;
        scales[column] = strip->scales ? qopt_value_at(strip->scale_codec, strip->scales, at) : 1;
        zero_points[column] = strip->zero_points ? (float)qopt_integer_at(strip->zero_point_codec,
                                                                          strip->zero_points, at)
                                                 : 0;
      }
    }
    const uint8_t *words = strip->codes + k / per_word * QOPT_STRIP_WORD_BYTES;
    int64_t within = k % per_word;
    for (uint64_t left = columns; left; left &= left - 1) {
      int column = __builtin_ctzll(left), tile = column & -width;
      uint32_t code = qopt_code_at(codec->bits, words, column * per_word + within);
      float value = qopt_code_value(codec, (code ^ codec->offset) >> codec->shift);
      stage->buffer[tile * QOPT_CHUNK_STEPS + step * width + column - tile] =
          (value - zero_points[column]) * scales[column];
    }
  }
}

const float *qopt_multiply_dequantized(const qopt_plan *plan, const qopt_matmul_data *a,
                                       int64_t first_row, int64_t count, const qopt_strip *strip,
                                       uint64_t columns, qopt_stage *stage, uint8_t *scratch) {
  int64_t padded = qopt_round_up(count, 2);
  uint8_t *steps = scratch + padded * QOPT_STRIP_WORD_BYTES;
  qopt_rows rows = {steps, (qopt_row_terms *)(steps + padded * QOPT_CHUNK_ROW_BYTES), padded};
  qopt_rows real = qopt_slice_rows(plan, &rows, 0, count);
  qopt_clear_rows(plan, &rows);
  memset(scratch, 0, padded * QOPT_STRIP_WORD_BYTES);
  for (int64_t k = 0; k < plan->w.k; k += plan->chunk_k) {
    qopt_prepare_rows(plan, a, first_row, k, &real, NULL);
    stage_values(plan, strip, columns, k, stage);
    plan->kernel->multiply(plan, stage, &rows, scratch);
  }
  return (const float *)scratch;
}

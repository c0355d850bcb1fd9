// Splits one chunk of a row into small bytes and outliers. split.c says why.
#pragma once

#include "runtime/arch/x86_split.h"
#include "runtime/kernels/matmul/kernel.h"

/// Splits `size` unsigned bytes, a multiple of 64.
INLINE void split_bytes(int steps, const uint8_t *codes, int64_t size, uint8_t centre,
                        const qopt_rows *to) {
  const bytes32 centres = repeat_byte(centre);
  uint32_t leaving[QOPT_CHUNK_ROW_BYTES / 64] = {0}; // A bit for each pair.
  keep_small_pairs(steps, codes, size, centres, (bytes32 *)to->steps, leaving);
  qopt_outlier *outlier = to->outliers->of;
  for (int64_t line = 0; line < size / 64; line += 2)
    for (uint64_t left = (uint64_t)leaving[line + 1] << 32 | leaving[line]; left;
         left &= left - 1) {
      uint16_t place = line * 64 + __builtin_ctzll(left) * 2;
      *outlier++ = (qopt_outlier){
          {(int16_t)(codes[place] - centre), (int16_t)(codes[place + 1] - centre)}, place};
    }
  to->outliers->count = outlier - to->outliers->of;
}

static uint32_t prepare(const qopt_plan *plan, const qopt_row_codes *row, const qopt_rows *to) {
  _Alignas(64) uint8_t codes[QOPT_CHUNK_ROW_BYTES];
  const uint8_t *from = row->codes, flip = plan->a.codes->offset;
  const uint32_t count = row->count, size = qopt_round_up(count, 64);
  memset(codes + size - 64, 0, 64);
  for (uint32_t i = 0; i < count; i++)
    codes[i] = from[i] ^ flip;
  const uint32_t sum = sum_of(codes, size), centre = (sum + count / 2) / count;
  const uint32_t zero_point = (uint32_t)row->zero_points[0] + flip;
  if (size > count)
    memset(codes + count, (int)centre, size - count);
  if (plan->split_steps == 2)
    split_bytes(2, codes, size, centre, to);
  else if (plan->split_steps == 4)
    split_bytes(4, codes, size, centre, to);
  else
    split_bytes(8, codes, size, centre, to);
  *to->terms = (qopt_row_terms){.zero_point = centre - zero_point, .sum = zero_point * count - sum};
  return 0;
}

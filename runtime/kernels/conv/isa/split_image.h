// Splits one line of an image into small bytes and outliers. split.c says why.
#pragma once

#include "runtime/arch/x86_split.h"
#include "runtime/kernels/matmul/kernel.h"

/// Lists the steps of a granule that are not zero, from outlier number `first` on, and returns
/// their end.
INLINE int64_t list_steps(bytes32 steps, uint8_t place, qopt_image_outliers to, int64_t first) {
  return first + gather_nonzero_steps(steps, place, to.steps + first, to.places + first);
}

INLINE int64_t split_line_as(int steps, uint8_t flip, const uint8_t *codes, int64_t begin,
                             int64_t end, qopt_image_outliers to) {
  _Static_assert(QOPT_GRANULE == sizeof(bytes32), "a granule is one vector");
  const int64_t first = begin / QOPT_BYTES_PER_OUTLIER;
  int64_t next = first;
  NO_UNROLL
  for (size_t at = begin; at < (size_t)end; at += QOPT_GRANULE, codes += QOPT_GRANULE) {
    const bytes32 bytes = load_32_bytes(codes) ^ repeat_byte(flip);
    const bytes32 loads = image_loads(bytes), stays = small_units(STEPS, steps, true, loads);
    store_32_bytes(to.image + at, bytes & stays);
    to.firsts[at / QOPT_GRANULE] = next;
    bytes32 leaving = bytes & ~stays;
    if (__builtin_expect(top_bits(loads), 0)) { // Some pair could overflow on its own.
      const bytes32 is_over = spread_top_bits(loads);
      next = list_steps(leaving & is_over, at / 4, to, next);
      leaving &= ~is_over;
    }
    next = list_steps(leaving, at / 4, to, next);
  }
  return next - first;
}

static int64_t split_line(const qopt_plan *plan, const uint8_t *codes, int64_t begin, int64_t end,
                          const qopt_image_outliers *to) {
  const uint8_t flip = plan->a.codes->offset;
  if (plan->split_steps == 2)
    return split_line_as(2, flip, codes, begin, end, *to);
  if (plan->split_steps == 4)
    return split_line_as(4, flip, codes, begin, end, *to);
  return split_line_as(8, flip, codes, begin, end, *to);
}

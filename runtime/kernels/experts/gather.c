#include "runtime/kernels/experts/gather.h"

#include "runtime/memory.h"
#include "runtime/weights/codes.h"

static size_t part_bytes(const qopt_codec *codec, int64_t count) {
  return codec ? qopt_round_up(qopt_ceil_div(count * codec->bits, 8), QOPT_ALIGNMENT) : 0;
}

size_t qopt_gathered_bytes(const qopt_matmul *matmul, int64_t rows) {
  qopt_operand_form a = qopt_operand_form_of(matmul, &matmul->a);
  return part_bytes(a.codes, rows * a.k) + part_bytes(a.scales, rows * a.groups) +
         part_bytes(a.zero_points, rows * a.groups);
}

/// Copies `count` elements, from element `first` of `from` to element `place` of `to`.
static void copy_elements(const qopt_codec *codec, const void *from, int64_t first, int64_t count,
                          uint8_t *to, int64_t place) {
  if (!codec || count == 0)
    return;
  if ((first | count | place) * codec->bits % 8 == 0) {
    memcpy(to + place * codec->bits / 8, (const uint8_t *)from + first * codec->bits / 8,
           count * codec->bits / 8);
    return;
  }
  for (int64_t i = 0; i < count; i++)
    qopt_code_store(codec->format, to, place + i, qopt_code_at(codec->bits, from, first + i));
}

qopt_matmul_data qopt_gather_rows(const qopt_experts_call *call, const qopt_route *route,
                                  uint8_t *space) {
  qopt_operand_form a = qopt_operand_form_of(&call->matmul, &call->matmul.a);
  uint8_t *scales = space + part_bytes(a.codes, route->count * a.k);
  uint8_t *zero_points = scales + part_bytes(a.scales, route->count * a.groups);
  for (int64_t i = 0; i < route->count; i++) {
    int64_t row = route->choices[i] / call->choices_per_row, block = row / a.block_rows * a.groups;
    copy_elements(a.codes, call->a.codes, row * a.k, a.k, space, i * a.k);
    copy_elements(a.scales, call->a.scales, block, a.groups, scales, i * a.groups);
    copy_elements(a.zero_points, call->a.zero_points, block, a.groups, zero_points, i * a.groups);
  }
  return (qopt_matmul_data){space, a.k, 1, a.scales ? scales : NULL,
                            a.zero_points ? zero_points : NULL};
}

#include "runtime/kernels/matmul/rows.h"

#include "runtime/weights/pack_codes.h"

enum {
  GATHERED_ROWS = 32,
  GATHERED_ROW_BYTES = QOPT_CHUNK_ROW_BYTES + 64, ///< Not a power of two, to spare L1's sets.
};

static void split_nibbles(const uint8_t *restrict pairs, int64_t count, uint8_t *restrict to) {
  for (int64_t i = 0; i < count / 2; i++) {
    to[2 * i] = pairs[i] & 0xF;
    to[2 * i + 1] = pairs[i] >> 4;
  }
  if (count > 0 && count % 2)
    to[count - 1] = pairs[count / 2] & 0xF;
}

/// Moves a word at a time, if the operand is transposed and its words are whole.
static bool gather_transposed(int bits, const qopt_matmul_data *a, int64_t first, int64_t rows,
                              int64_t count, uint8_t *to) {
  uint32_t words[QOPT_CHUNK_STEPS * GATHERED_ROWS], pairs[QOPT_CHUNK_STEPS / 2] = {0};
  int64_t word_count = count * bits / 32;
  if (count * bits % 32 != 0 ||
      !qopt_gather_words(bits, a, first, rows, word_count, GATHERED_ROWS, words))
    return false;
  for (int64_t row = 0; row < rows; row++, to += GATHERED_ROW_BYTES) {
    uint8_t *bytes = bits == 4 ? (uint8_t *)pairs : to;
    for (int64_t word = 0; word < word_count; word++)
      memcpy(bytes + word * 4, &words[word * GATHERED_ROWS + row], 4);
    if (bits == 4)
      split_nibbles(bytes, count, to);
  }
  return true;
}

/// Copies `count` codes of each row so that they are contiguous and take at least a byte.
static void gather(int bits, const qopt_matmul_data *a, int64_t first, int64_t rows, int64_t count,
                   uint8_t *to) {
  if (a->k_stride != 1 && gather_transposed(bits, a, first, rows, count, to))
    return;
  for (int64_t row = 0; row < rows; row++, first += a->row_stride, to += GATHERED_ROW_BYTES) {
    if (bits == 4 && a->k_stride == 1 && first % 2 == 0) {
      split_nibbles((const uint8_t *)a->codes + first / 2, count, to);
      continue;
    }
    for (int64_t k = 0; k < count; k++) {
      uint32_t code = qopt_code_at(bits, a->codes, first + k * a->k_stride);
      memcpy(to + k * qopt_ceil_div(bits, 8), &code, sizeof code); // The row has room to spare.
    }
  }
}

void qopt_prepare_rows(const qopt_plan *plan, const qopt_matmul_data *a, int64_t first_row,
                       int64_t k, const qopt_rows *rows, uint32_t *magnitudes) {
  const qopt_operand_form *operand = &plan->a;
  _Alignas(64) uint8_t gathered[GATHERED_ROWS * GATHERED_ROW_BYTES];
  float scales[QOPT_CHUNK_ROW_BYTES];
  int32_t zero_points[QOPT_CHUNK_ROW_BYTES];
  qopt_row_codes codes = {NULL, qopt_min(plan->chunk_k, operand->k - k), scales, zero_points};

  int bits = operand->codes->bits;
  bool is_in_place = bits != 4 && a->k_stride == 1;
  int64_t pieces = qopt_ceil_div(codes.count, plan->piece_k);
  int64_t first_group = k / operand->block_k, first_within = k % operand->block_k;
  for (int64_t row = 0; row < rows->count; row++) {
    int64_t first = (first_row + row) * a->row_stride + k * a->k_stride;
    if (!is_in_place && row % GATHERED_ROWS == 0)
      gather(bits, a, first, qopt_min(GATHERED_ROWS, rows->count - row), codes.count, gathered);
    codes.codes = is_in_place ? (const uint8_t *)a->codes + first * (bits / 8)
                              : gathered + row % GATHERED_ROWS * GATHERED_ROW_BYTES;

    int64_t block = (first_row + row) / operand->block_rows * operand->groups + first_group;
    for (int64_t piece = 0, within = first_within; piece < pieces; piece++) {
      scales[piece] = operand->scales ? qopt_value_at(operand->scales, a->scales, block) : 1;
      zero_points[piece] =
          operand->zero_points ? qopt_integer_at(operand->zero_points, a->zero_points, block) : 0;
      within += plan->piece_k;
      if (within == operand->block_k) {
        within = 0;
        block++;
      }
    }

    qopt_rows to = qopt_slice_rows(plan, rows, row, 1);
    uint32_t magnitude = plan->kernel->prepare(plan, &codes, &to);
    if (magnitudes && magnitude > magnitudes[row])
      magnitudes[row] = magnitude;
  }
}

void qopt_clear_rows(const qopt_plan *plan, const qopt_rows *rows) {
  memset(rows->steps, 0, rows->count * QOPT_CHUNK_ROW_BYTES);
  memset(rows->terms, 0, rows->count * plan->segments * sizeof *rows->terms);
  for (int64_t row = 0; rows->outliers && row < rows->count; row++)
    rows->outliers[row].count = 0;
}

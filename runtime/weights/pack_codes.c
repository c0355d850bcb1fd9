// Training repacks at every step, so both dense orders have loops that the compiler can vectorise.
#include "runtime/weights/pack_codes.h"

/// Each row is contiguous, so a word is four of its bytes.
static void copy_words(const uint8_t *source, int64_t row_bytes, int64_t rows, int64_t count,
                       int64_t width, uint32_t *words) {
  enum { LINE = 16 };
  for (int64_t begin = 0; begin < count; begin += LINE) {
    int64_t length = qopt_min(LINE, count - begin);
    for (int64_t row = 0; row < rows; row++) {
      const uint8_t *from = source + row * row_bytes + begin * 4;
      uint32_t *to = words + begin * width + row;
      __builtin_prefetch(from + 128);
      for (int64_t word = 0; word < length; word++)
        memcpy(to + word * width, from + word * 4, 4);
    }
  }
}

/// The matrix is transposed, so a word takes one code from each of several lines.
static inline __attribute__((always_inline)) void
interleave_words(int bits, const uint8_t *restrict source, int64_t k_bytes, int64_t rows,
                 int64_t count, int64_t width, uint32_t *restrict words) {
  const int per_word = 32 / bits;
  for (int64_t word = 0; word < count; word++, words += width, source += per_word * k_bytes) {
    for (int i = 0; i < per_word; i++)
      __builtin_prefetch(source + (16 + i) * k_bytes);
    for (int64_t row = 0; bits == 4 && row < rows / 2; row++) {
      uint32_t even = 0, odd = 0;
      for (int i = 0; i < per_word; i++) {
        uint32_t pair = source[i * k_bytes + row];
        even |= (pair & 0xF) << i * 4;
        odd |= (pair >> 4) << i * 4;
      }
      words[2 * row] = even;
      words[2 * row + 1] = odd;
    }
    for (int64_t row = 0; bits != 4 && row < rows; row++) {
      uint32_t codes = 0;
      for (int i = 0; i < per_word; i++)
        codes |= qopt_code_at(bits, source + i * k_bytes, row) << i * bits;
      words[row] = codes;
    }
  }
}

bool qopt_gather_words(int bits, const qopt_matmul_data *from, int64_t first, int64_t rows,
                       int64_t count, int64_t width, uint32_t *words) {
  const uint8_t *source = (const uint8_t *)from->codes + first * bits / 8;
  if (from->k_stride == 1 && (first | from->row_stride) * bits % 8 == 0) {
    copy_words(source, from->row_stride * bits / 8, rows, count, width, words);
    return true;
  }
  if (from->row_stride != 1 || (first | from->k_stride | rows) * bits % 8 != 0)
    return false;
  int64_t k_bytes = from->k_stride * bits / 8;
  if (bits == 4)
    interleave_words(4, source, k_bytes, rows, count, width, words);
  else if (bits == 8)
    interleave_words(8, source, k_bytes, rows, count, width, words);
  else if (bits == 16)
    interleave_words(16, source, k_bytes, rows, count, width, words);
  else
    interleave_words(32, source, k_bytes, rows, count, width, words);
  return true;
}

/// The columns with a byte whose bits under `mask` are `code`.
static uint64_t find_byte(const uint32_t *words, int64_t count, int64_t columns, int64_t width,
                          uint8_t mask, uint8_t code) {
  uint8_t found[QOPT_STRIP_WORD_BYTES] = {0};
  for (int64_t word = 0; word < count; word++) {
    const uint8_t *bytes = (const uint8_t *)(words + word * width);
    for (int64_t i = 0; i < columns * 4; i++)
      found[i] |= (bytes[i] & mask) == code;
  }
  uint64_t result = 0;
  for (int64_t column = 0; column < columns; column++)
    result |= (uint64_t)(qopt_code_at(32, found, column) != 0) << column;
  return result;
}

uint64_t qopt_pack_codes(const qopt_packed_layout *layout, const qopt_matmul_data *w,
                         int64_t column, int64_t columns, int64_t width, uint32_t *words) {
  const qopt_codec *codec = layout->w.codes;
  int bits = codec->bits, per_word = 32 / bits;
  int64_t k = layout->w.k, first = column * w->row_stride;
  if (k == 0)
    return 0;

  int64_t done = k / per_word;
  if (!qopt_gather_words(bits, w, first, columns, done, width, words))
    done = 0;
  if (codec->offset) {
    uint32_t signs = bits == 4 ? 0x88888888 : 0x80808080;
    for (int64_t i = 0; i < done * width; i++)
      words[i] ^= signs;
  }
  for (int64_t word = done; word < layout->words; word++)
    for (int64_t c = 0; c < columns; c++) {
      uint32_t codes = 0;
      for (int64_t i = 0, at = word * per_word; i < per_word && at < k; i++, at++) {
        uint32_t code = qopt_code_at(bits, w->codes, first + c * w->row_stride + at * w->k_stride);
        codes |= (code ^ codec->offset) << i * bits;
      }
      words[word * width + c] = codes;
    }
  for (int64_t i = 0; codec->shift && i < layout->words * width; i++)
    words[i] = (words[i] & 0x3F3F3F3F) << 2;

  switch (qopt_format_describe(codec->format)->specials) {
  case QOPT_SPECIALS_NAN_ALL_ONES:
    return find_byte(words, layout->words, columns, width, 0x7F, 0x7F);
  case QOPT_SPECIALS_NAN_NEG_ZERO:
    return find_byte(words, layout->words, columns, width, 0xFF, 0x80);
  default:
    return 0;
  }
}

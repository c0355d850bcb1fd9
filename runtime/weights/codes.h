// Fast reads of single codes, scales and zero points.
#pragma once

#include "runtime/format.h"
#include "runtime/integers.h"
#include "runtime/kernels/matmul/matmul.h"

#include <string.h>

static inline float qopt_float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
static inline uint32_t qopt_float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

/// What the kernels know of a format.
typedef struct qopt_codec {
  qopt_format format;
  int bits; ///< In memory: 4, 8, 16 or 32.
  bool is_integer;
  /// Packing adds this to a signed integer, so that kernels see only unsigned weights.
  int offset;
  /// Packing shifts a 6-bit float up by this, so that every float byte has its sign on top.
  int shift;

  /// A float of at most 16 bits, for code that decodes by arithmetic.
  uint32_t sign_bit, mantissa_bits, bias;
  uint32_t infinity, first_nan; ///< Magnitudes; beyond the range if the format has none.
  uint32_t lone_nan;            ///< The code of -0 where that is NaN; otherwise no code.

  /// As a scale, a code is ordinary if its bits under the mask are within this range.
  uint32_t magnitude_mask, min_scale, max_scale;

  float values[256]; ///< Of each code, for formats of up to 8 bits.
  /// The two bytes of the bf16 value of each packed float byte whose sign is clear.
  _Alignas(64) uint8_t bf16_low[128], bf16_high[128];
} qopt_codec;

const qopt_codec *qopt_codec_of(qopt_format format);

static inline uint32_t qopt_code_at(int bits, const void *data, int64_t index) {
  const uint8_t *bytes = data;
  if (bits == 4)
    return bytes[index >> 1] >> (index & 1) * 4 & 0xF;
  if (bits == 8)
    return bytes[index];
  if (bits == 16) {
    uint16_t code;
    memcpy(&code, bytes + index * 2, sizeof code);
    return code;
  }
  uint32_t code;
  memcpy(&code, bytes + index * 4, sizeof code);
  return code;
}

static inline float qopt_code_value(const qopt_codec *codec, uint32_t code) {
  if (codec->bits <= 8)
    return codec->values[code];
  if (codec->format == QOPT_F32)
    return qopt_float_from_bits(code);
  if (codec->format == QOPT_BF16)
    return qopt_float_from_bits(code << 16);
  return (float)qopt_format_decode(codec->format, code);
}

static inline float qopt_value_at(const qopt_codec *codec, const void *data, int64_t index) {
  return qopt_code_value(codec, qopt_code_at(codec->bits, data, index));
}

static inline int32_t qopt_integer_at(const qopt_codec *codec, const void *data, int64_t index) {
  uint32_t code = qopt_code_at(codec->bits, data, index);
  return (int32_t)((code ^ codec->offset) - codec->offset);
}

/// An operand with its formats looked up and its blocks counted.
typedef struct qopt_operand_form {
  const qopt_codec *codes;
  const qopt_codec *scales, *zero_points; ///< NULL if it has none.
  int64_t k;
  int64_t block_rows, block_k;            ///< Never 0.
  int64_t groups;                         ///< Blocks along k.
  int32_t min_zero_point, max_zero_point; ///< What the fast kernels can subtract.
} qopt_operand_form;

qopt_operand_form qopt_operand_form_of(const qopt_matmul *matmul,
                                       const qopt_matmul_operand *operand);

/// Whether the fast kernels give the right answer for this row, judging by its scales and zero
/// points. They apply scales to sums of codes, which must not then overflow or vanish.
bool qopt_row_is_ordinary(const qopt_operand_form *operand, const qopt_matmul_data *data,
                          int64_t row);

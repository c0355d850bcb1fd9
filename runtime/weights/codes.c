#include "runtime/weights/codes.h"

#include <math.h>
#include <pthread.h>

static qopt_codec codecs[QOPT_FORMAT_COUNT];

static void describe_float(qopt_codec *codec, const qopt_format_info *info) {
  codec->sign_bit = 1U << (info->bits - 1);
  codec->mantissa_bits = info->mantissa_bits;
  codec->bias = info->bias;
  codec->infinity = codec->first_nan = codec->lone_nan = INT32_MAX;
  if (info->specials == QOPT_SPECIALS_IEEE) {
    codec->infinity = codec->sign_bit - (1U << info->mantissa_bits);
    codec->first_nan = codec->infinity + 1;
  } else if (info->specials == QOPT_SPECIALS_NAN_ALL_ONES) {
    codec->first_nan = codec->sign_bit - 1;
  } else if (info->specials == QOPT_SPECIALS_NAN_NEG_ZERO) {
    codec->lone_nan = codec->sign_bit;
  }
}

static void describe_scales(qopt_codec *codec, const qopt_format_info *info) {
  codec->magnitude_mask = UINT32_MAX >> (32 - info->bits + info->is_signed);
  codec->min_scale = qopt_format_encode(codec->format, 0x1p-56, true);
  codec->max_scale = qopt_format_encode(codec->format, 0x1p32, true);
}

static void fill_codecs(void) {
  for (int format = QOPT_I4; format < QOPT_FORMAT_COUNT; format++) {
    const qopt_format_info *info = qopt_format_describe(format);
    qopt_codec *codec = &codecs[format];
    codec->format = format;
    codec->bits = info->bits == 6 ? 8 : info->bits;
    codec->shift = codec->bits - info->bits;
    codec->is_integer = !info->is_float;
    if (info->is_float && info->bits <= 16)
      describe_float(codec, info);
    if (info->is_float && info->bits <= 32)
      describe_scales(codec, info);
    if (codec->bits > 8)
      continue;
    codec->offset = codec->is_integer ? (int)-info->min : 0;
    for (int code = 0; code < 256; code++)
      codec->values[code] = (float)qopt_format_decode(format, code);
    for (int byte = 0; byte < 128; byte++) {
      uint32_t bits = qopt_float_bits(codec->values[byte >> codec->shift]);
      codec->bf16_low[byte] = bits >> 16;
      codec->bf16_high[byte] = bits >> 24;
    }
  }
}

const qopt_codec *qopt_codec_of(qopt_format format) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_codecs);
  return format == QOPT_FORMAT_NONE ? NULL : &codecs[format];
}

qopt_operand_form qopt_operand_form_of(const qopt_matmul *matmul,
                                       const qopt_matmul_operand *operand) {
  enum { WHOLE_AXIS = INT32_MAX };
  qopt_operand_form result = {.codes = qopt_codec_of(operand->format),
                              .scales = qopt_codec_of(operand->scale_format),
                              .zero_points = qopt_codec_of(operand->zero_point_format),
                              .k = matmul->k,
                              .block_rows = INT64_C(1) << 62,
                              .block_k = WHOLE_AXIS,
                              .groups = matmul->k > 0};
  if (!result.scales && !result.zero_points)
    return result;
  if (operand->block_rows > 0)
    result.block_rows = qopt_min(operand->block_rows, result.block_rows);
  if (operand->block_k > 0 && operand->block_k < matmul->k) {
    result.block_k = operand->block_k;
    result.groups = qopt_ceil_div(matmul->k, operand->block_k);
  }
  if (matmul->result_format == QOPT_I32) {
    // Integer sums may wrap on the way, so it is enough that code - zero point fits 16 bits.
    result.scales = NULL;
    result.min_zero_point = -32000;
    result.max_zero_point = 32000;
  } else if (result.zero_points) {
    result.min_zero_point = -result.codes->offset;
    result.max_zero_point = (1 << result.codes->bits) - 1 - result.codes->offset;
  }
  return result;
}

/// Quantizers give a block of zeros their smallest scale, which is harmless.
static bool block_is_zero(const qopt_operand_form *operand, const qopt_matmul_data *data,
                          int64_t row, int64_t group, int64_t block) {
  float zero = 0;
  if (operand->zero_points)
    zero = (float)qopt_integer_at(operand->zero_points, data->zero_points, block);
  int64_t begin = group * operand->block_k, end = qopt_min(begin + operand->block_k, operand->k);
  for (int64_t k = begin; k < end; k++)
    if (qopt_value_at(operand->codes, data->codes, row * data->row_stride + k * data->k_stride) !=
        zero)
      return false;
  return true;
}

static inline __attribute__((always_inline)) bool
scales_are_in_range_as(int bits, const qopt_codec *codec, const void *scales, int64_t first,
                       int64_t count) {
  uint32_t outside = 0;
  for (int64_t i = first; i < first + count; i++) {
    uint32_t magnitude = qopt_code_at(bits, scales, i) & codec->magnitude_mask;
    outside |= (magnitude - codec->min_scale) | (codec->max_scale - magnitude);
  }
  return outside >> 31 == 0;
}

static bool scales_are_in_range(const qopt_codec *codec, const void *scales, int64_t first,
                                int64_t count) {
  if (codec->bits == 8)
    return scales_are_in_range_as(8, codec, scales, first, count);
  if (codec->bits == 16)
    return scales_are_in_range_as(16, codec, scales, first, count);
  return scales_are_in_range_as(32, codec, scales, first, count);
}

bool qopt_row_is_ordinary(const qopt_operand_form *operand, const qopt_matmul_data *data,
                          int64_t row) {
  int64_t first = row / operand->block_rows * operand->groups;
  for (int64_t group = 0; operand->zero_points && group < operand->groups; group++) {
    int32_t zero = qopt_integer_at(operand->zero_points, data->zero_points, first + group);
    if (zero < operand->min_zero_point || zero > operand->max_zero_point)
      return false;
  }
  if (!operand->scales ||
      scales_are_in_range(operand->scales, data->scales, first, operand->groups))
    return true;
  for (int64_t group = 0; group < operand->groups; group++) {
    if (scales_are_in_range(operand->scales, data->scales, first + group, 1))
      continue;
    float scale = fabsf(qopt_value_at(operand->scales, data->scales, first + group));
    if (scale != 0 && !(scale < 1 && block_is_zero(operand, data, row, group, first + group)))
      return false;
  }
  return true;
}

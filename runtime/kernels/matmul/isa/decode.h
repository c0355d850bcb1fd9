// The decoders: how a vector of packed words becomes the steps of this build's dot product.
//
// A word of e elements gives s = e / (elements per step) steps. Step j takes elements j, j + s,
// j + 2s and so on, which a shift and a mask can reach. Activations are put in the same order.
#pragma once

#include "runtime/kernels/matmul/isa/dot.h"

INLINE int steps_of(qopt_decoder decoder) {
  int elements = decoder == QOPT_DECODE_F32                                     ? 1
                 : decoder == QOPT_DECODE_BF16 || decoder == QOPT_DECODE_F16    ? 2
                 : decoder == QOPT_DECODE_INT4 || decoder == QOPT_DECODE_FLOAT4 ? 8
                                                                                : 4;
  return elements / qopt_step_elements(QOPT_DOT);
}

/// Whether the kernel table can ask this build for `decoder`.
INLINE bool has_decoder(qopt_decoder decoder) {
  if (IS_INTEGER_DOT)
    return decoder == QOPT_DECODE_INT4 || (decoder == QOPT_DECODE_INT8 && !HAS_SHORT_SUMS);
  return QOPT_DOT == QOPT_DOT_F32 || (decoder != QOPT_DECODE_F32 && decoder != QOPT_DECODE_F16);
}

/// What a decoder keeps in registers.
typedef struct tables {
  u32v vectors[8];
  const qopt_codec *codec;
  int shift;
  float factor; ///< Steps are this much smaller than the codes' values.
} tables;

/// The unsigned integers of a step, each in a field whose lowest bit is set in `field_ones`.
INLINE u32v integer_fields(qopt_decoder decoder, u32v words, int step, uint32_t field_ones) {
  int bits = decoder == QOPT_DECODE_INT4 ? 4 : 8;
  return (words >> step * bits) & (field_ones * ((1U << bits) - 1));
}

/// How much the steps of integer weights exceed their codes' values. Packing has made them
/// unsigned.
INLINE uint32_t offset_of_steps(const qopt_codec *codec) {
  return codec->offset - (HAS_SIGNED_BYTES && codec->bits == 8 ? 128 : 0);
}

/// The bytes of a step of the i8 dot product.
INLINE u32v byte_step(qopt_decoder decoder, u32v words, int step) {
  return HAS_SIGNED_BYTES && decoder == QOPT_DECODE_INT8
             ? words ^ 0x80808080
             : integer_fields(decoder, words, step, 0x01010101);
}

#if IS_INTEGER_DOT

INLINE tables load_tables(qopt_decoder decoder, const qopt_codec *codec) {
  (void)decoder;
  return (tables){.codec = codec, .factor = 1};
}

INLINE u32v decode(qopt_decoder decoder, const tables *with, u32v words, u32v zeros, int step) {
  (void)with;
  // Differences from a zero point would not fit a byte, so there the sums are corrected instead.
  if (QOPT_DOT == QOPT_DOT_I8)
    return byte_step(decoder, words, step);
  return (u32v)((u16v)integer_fields(decoder, words, step, 0x00010001) -
                (u16v)(zeros << 16 | (zeros & 0xFFFF)));
}

#elif QOPT_DOT == QOPT_DOT_BF16

INLINE tables load_tables(qopt_decoder decoder, const qopt_codec *codec) {
  tables with = {.codec = codec, .factor = 1};
  if (decoder == QOPT_DECODE_FLOAT4)
    load_float4_pair_table(codec, with.vectors);
  else if (decoder == QOPT_DECODE_INT4)
    load_int4_pair_table(with.vectors);
  else
    load_float8_pair_table(codec, with.vectors);
  return with;
}

INLINE u32v decode(qopt_decoder decoder, const tables *with, u32v words, u32v zeros, int step) {
  switch (decoder) {
  case QOPT_DECODE_BF16:
    return words;
  case QOPT_DECODE_FLOAT4:
    return look_up_float4_pairs(with->vectors, words, step);
  case QOPT_DECODE_INT4: {
    u32v indices = integer_fields(decoder, words, step % 2, 0x01010101) + (16 - zeros) * 0x01010101;
    return look_up_int4_pairs(with->vectors, indices, step / 2);
  }
  case QOPT_DECODE_INT8:
    return pair_up(to_float(integer_fields(decoder, words, step, 1) - zeros),
                   to_float(integer_fields(decoder, words, step + 2, 1) - zeros));
  default:
    return look_up_float8_pairs(with->vectors, words, step);
  }
}

#else

INLINE tables load_tables(qopt_decoder decoder, const qopt_codec *codec) {
  tables with = {.codec = codec, .factor = 1};
  if (decoder == QOPT_DECODE_FLOAT8 && !QOPT_IS_PORTABLE) {
    // Shifting the exponent into f16's field leaves a value that is off by a power of two.
    with.shift = (int)codec->mantissa_bits + codec->shift - 2;
    with.vectors[0] = splat((0x8000U | 0x7F00U >> with.shift) * 0x00010001);
    with.factor = (float)(1 << (15 - codec->bias));
  } else if (decoder == QOPT_DECODE_FLOAT4) {
    load_float4_table(codec, with.vectors);
  }
  return with;
}

INLINE u32v decode(qopt_decoder decoder, const tables *with, u32v words, u32v zeros, int step) {
  if (decoder == QOPT_DECODE_FLOAT8 && !QOPT_IS_PORTABLE) {
    u16v halves = sort_halves(words);
    i16v top = (i16v)(step % 2 ? halves : halves << 8);
    return (u32v)part_values((u16v)((u32v)(top >> with->shift) & with->vectors[0]), step / 2);
  }
  switch (decoder) {
  case QOPT_DECODE_F32:
    return words;
  case QOPT_DECODE_BF16:
    return step ? words & 0xFFFF0000 : words << 16;
  case QOPT_DECODE_F16:
    return (u32v)part_values(sort_halves(words), step);
  case QOPT_DECODE_FLOAT4:
    return look_up_float4(with->vectors, words, step);
  case QOPT_DECODE_INT8:
  case QOPT_DECODE_INT4:
    return (u32v)to_float(integer_fields(decoder, words, step, 1) - zeros);
  default:
    return (u32v)float_values(with->codec, (words >> step * 8 & 0xFF) >> with->codec->shift);
  }
}

#endif

/// Multiplies the elements of a floating-point step, where that is exact or the step is f32.
INLINE u32v scale_step(u32v step, f32v scales) {
#if QOPT_DOT == QOPT_DOT_BF16
  return pair_up((f32v)(step << 16) * scales, (f32v)(step & 0xFFFF0000) * scales);
#else
  return (u32v)((f32v)step * scales);
#endif
}

/// Loads scales that qopt_row_is_ordinary accepts.
INLINE f32v load_scales(qopt_format format, const uint8_t *scales, int64_t index) {
  if (format == QOPT_FORMAT_NONE)
    return splat_float(1);
  if (format == QOPT_F32)
    return (f32v)load(scales + index * 4);
  if (format == QOPT_BF16)
    return (f32v)(load_u16(scales + index * 2) << 16);
  if (format == QOPT_E8M0)
    return (f32v)(load_u8(scales + index) << 23);
  if (format == QOPT_F16)
    return load_halves(scales + index * 2);
  return half_values(load_signed_bytes(scales + index) << 7 & 0xBF80) * 256;
}

INLINE u32v load_zero_points(qopt_format format, const uint8_t *zero_points, int64_t index) {
  if (format == QOPT_I32)
    return load(zero_points + index * 4);
  return format == QOPT_I8 ? load_i8(zero_points + index) : load_u8(zero_points + index);
}

#include "runtime/format.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define SIGNED(name, bits, max) {name, bits, kDLInt, false, true, -(max) - 1, max, 0, 0, 0}
#define UNSIGNED(name, bits, code, max) {name, bits, code, false, false, 0, max, 0, 0, 0}
#define FLOAT(name, bits, code, max, mantissa_bits, bias, specials)                                \
  {name, bits, code, true, true, -(max), max, mantissa_bits, bias, QOPT_SPECIALS_##specials}

static const qopt_format_info formats[QOPT_FORMAT_COUNT] = {
    [QOPT_FORMAT_NONE] = UNSIGNED("none", 0, kDLOpaqueHandle, 0),
    [QOPT_BOOL] = UNSIGNED("bool", 8, kDLBool, 1),
    [QOPT_I4] = SIGNED("i4", 4, 7),
    [QOPT_U4] = UNSIGNED("u4", 4, kDLUInt, 15),
    [QOPT_I8] = SIGNED("i8", 8, INT8_MAX),
    [QOPT_U8] = UNSIGNED("u8", 8, kDLUInt, UINT8_MAX),
    [QOPT_I16] = SIGNED("i16", 16, INT16_MAX),
    [QOPT_U16] = UNSIGNED("u16", 16, kDLUInt, UINT16_MAX),
    [QOPT_I32] = SIGNED("i32", 32, INT32_MAX),
    [QOPT_I64] = SIGNED("i64", 64, (double)INT64_MAX),
    [QOPT_F16] = FLOAT("f16", 16, kDLFloat, 65504, 10, 15, IEEE),
    [QOPT_BF16] = FLOAT("bf16", 16, kDLBfloat, 0x1.fep127, 7, 127, IEEE),
    [QOPT_F32] = FLOAT("f32", 32, kDLFloat, FLT_MAX, 23, 127, IEEE),
    [QOPT_F64] = FLOAT("f64", 64, kDLFloat, DBL_MAX, 52, 1023, IEEE),
    [QOPT_E4M3] = FLOAT("e4m3", 8, kDLFloat8_e4m3fn, 448, 3, 7, NAN_ALL_ONES),
    [QOPT_E5M2] = FLOAT("e5m2", 8, kDLFloat8_e5m2, 57344, 2, 15, IEEE),
    [QOPT_E4M3FNUZ] = FLOAT("e4m3fnuz", 8, kDLFloat8_e4m3fnuz, 240, 3, 8, NAN_NEG_ZERO),
    [QOPT_E5M2FNUZ] = FLOAT("e5m2fnuz", 8, kDLFloat8_e5m2fnuz, 57344, 2, 16, NAN_NEG_ZERO),
    [QOPT_E2M3] = FLOAT("e2m3", 6, kDLFloat6_e2m3fn, 7.5, 3, 1, NONE),
    [QOPT_E3M2] = FLOAT("e3m2", 6, kDLFloat6_e3m2fn, 28, 2, 3, NONE),
    [QOPT_E2M1] = FLOAT("e2m1", 4, kDLFloat4_e2m1fn, 6, 1, 1, NONE),
    [QOPT_E8M0] = {"e8m0", 8, kDLFloat8_e8m0fnu, true, false, 0x1p-127, 0x1p127, 0, 127,
                   QOPT_SPECIALS_NAN_ALL_ONES},
};

const qopt_format_info *qopt_format_describe(qopt_format format) {
  return &formats[(unsigned)format < QOPT_FORMAT_COUNT ? format : QOPT_FORMAT_NONE];
}

const char *qopt_format_name(qopt_format format) {
  return qopt_format_describe(format)->name;
}

qopt_format qopt_format_from_name(const char *name) {
  for (int format = 0; format < QOPT_FORMAT_COUNT; format++)
    if (strcmp(formats[format].name, name) == 0)
      return format;
  return QOPT_FORMAT_NONE;
}

DLDataType qopt_format_to_dlpack(qopt_format format) {
  const qopt_format_info *info = qopt_format_describe(format);
  return (DLDataType){.code = info->dlpack_code, .bits = info->bits, .lanes = 1};
}

qopt_format qopt_format_from_dlpack(DLDataType type) {
  for (int format = 0; format < QOPT_FORMAT_COUNT && type.lanes == 1; format++)
    if (formats[format].dlpack_code == type.code && formats[format].bits == type.bits)
      return format;
  return QOPT_FORMAT_NONE;
}

size_t qopt_format_bytes(qopt_format format, int64_t count) {
  int bits = qopt_format_bits(format);
  return bits == 4 ? ((size_t)count + 1) / 2 : (size_t)count * ((bits + 7) / 8);
}

static uint64_t low_bits(uint64_t code, int bits) {
  return bits < 64 ? code & ((UINT64_C(1) << bits) - 1) : code;
}

static uint64_t sign_bit(const qopt_format_info *info) {
  return UINT64_C(1) << (info->bits - 1);
}

static uint64_t infinity_code(const qopt_format_info *info) {
  return sign_bit(info) - (UINT64_C(1) << info->mantissa_bits);
}

// ---- Decoding ----

static double decode_narrow_float(const qopt_format_info *info, uint64_t code) {
  uint64_t magnitude = code & (sign_bit(info) - 1);
  double sign = code & sign_bit(info) ? -1 : 1;
  if ((info->specials == QOPT_SPECIALS_IEEE && magnitude >= infinity_code(info)) ||
      (info->specials == QOPT_SPECIALS_NAN_ALL_ONES && magnitude == sign_bit(info) - 1)) {
    uint64_t payload = low_bits(code, info->mantissa_bits) << (52 - info->mantissa_bits);
    return copysign(qopt_format_decode(QOPT_F64, UINT64_C(0x7FF) << 52 | payload), sign);
  }
  if (info->specials == QOPT_SPECIALS_NAN_NEG_ZERO && code == sign_bit(info))
    return NAN;

  int exponent = (int)(magnitude >> info->mantissa_bits);
  uint64_t significand = low_bits(magnitude, info->mantissa_bits);
  if (exponent == 0)
    exponent = 1;
  else
    significand += UINT64_C(1) << info->mantissa_bits;
  return sign * ldexp((double)significand, exponent - info->bias - info->mantissa_bits);
}

int64_t qopt_format_decode_int(qopt_format format, uint64_t code) {
  const qopt_format_info *info = qopt_format_describe(format);
  code = low_bits(code, info->bits);
  if (format == QOPT_BOOL)
    return code != 0;
  return (int64_t)(info->is_signed ? (code ^ sign_bit(info)) - sign_bit(info) : code);
}

double qopt_format_decode(qopt_format format, uint64_t code) {
  const qopt_format_info *info = qopt_format_describe(format);
  code = low_bits(code, info->bits);
  if (!info->is_float)
    return (double)qopt_format_decode_int(format, code);
  if (format == QOPT_F64)
    return (union {
             uint64_t code;
             double value;
           }){code}
        .value;
  if (format == QOPT_F32)
    return (union {
             uint32_t code;
             float value;
           }){(uint32_t)code}
        .value;
  if (format == QOPT_E8M0)
    return code == 0xFF ? NAN : ldexp(1, (int)code - info->bias);
  return decode_narrow_float(info, code);
}

// ---- Encoding ----

static uint32_t float_bits(float value) {
  return (union {
           float value;
           uint32_t code;
         }){value}
      .code;
}

/// The code of a magnitude that the format holds exactly.
static uint64_t magnitude_code(const qopt_format_info *info, double magnitude) {
  int min_exponent = 1 - info->bias;
  int exponent = magnitude < ldexp(1, min_exponent) ? min_exponent : ilogb(magnitude);
  return ((uint64_t)(exponent - min_exponent) << info->mantissa_bits) +
         (uint64_t)ldexp(magnitude, info->mantissa_bits - exponent);
}

static uint64_t nan_code(const qopt_format_info *info, uint64_t sign) {
  if (info->specials == QOPT_SPECIALS_NAN_NEG_ZERO)
    return sign_bit(info);
  // Without a NaN, all ones is the largest number.
  return (info->specials == QOPT_SPECIALS_NONE ? 0 : sign) | (sign_bit(info) - 1);
}

static uint64_t encode_narrow_float(const qopt_format_info *info, float value, bool saturate) {
  uint64_t sign = signbit(value) ? sign_bit(info) : 0;
  if (isnan(value))
    return nan_code(info, sign);

  double magnitude = fabsf(value);
  if (magnitude != 0 && isfinite(magnitude)) {
    int exponent = ilogb(fmax(magnitude, ldexp(1, 1 - info->bias)));
    double step = ldexp(1, exponent - info->mantissa_bits);
    magnitude = nearbyint(magnitude / step) * step;
  }
  if (magnitude > info->max) {
    if (!saturate && info->specials == QOPT_SPECIALS_IEEE)
      return sign | infinity_code(info);
    if (!saturate && info->specials != QOPT_SPECIALS_NONE)
      return nan_code(info, sign);
    magnitude = info->max;
  }
  if (magnitude == 0 && info->specials == QOPT_SPECIALS_NAN_NEG_ZERO)
    return 0;
  return sign | magnitude_code(info, magnitude);
}

/// To the nearest power of two, ties upwards. The sign is dropped.
static uint64_t encode_e8m0(float value, bool saturate) {
  uint32_t bits = float_bits(fabsf(value));
  if (isnan(value))
    return 0xFF;
  if (bits <= float_bits(0x1p-127F))
    return 0;
  uint32_t code = (bits + 0x400000) >> 23;
  return saturate && code == 0xFF ? 0xFE : code;
}

/// Truncates as x86 does: what does not fit 32 (or 64) bits is the most negative number, and
/// narrower formats keep the low bits.
static uint64_t encode_int(const qopt_format_info *info, double value) {
  double limit = info->bits == 64 ? 0x1p63 : 0x1p31;
  double whole = trunc(value);
  return low_bits((uint64_t)(int64_t)(fabs(whole) < limit ? whole : -limit), info->bits);
}

uint64_t qopt_format_encode(qopt_format format, double value, bool saturate) {
  const qopt_format_info *info = qopt_format_describe(format);
  if (format == QOPT_BOOL)
    return value != 0;
  if (!info->is_float)
    return encode_int(info, value);
  if (saturate && fabs(value) > info->max)
    value = copysign(info->max, value);
  if (format == QOPT_F64)
    return (union {
             double value;
             uint64_t code;
           }){value}
        .code;
  if (format == QOPT_F32)
    return float_bits((float)value);
  if (format == QOPT_E8M0)
    return encode_e8m0((float)value, saturate);
  return encode_narrow_float(info, (float)value, saturate);
}

// ---- Buffers ----

uint64_t qopt_code_load(qopt_format format, const void *data, int64_t index) {
  const uint8_t *bytes = data;
  if (qopt_format_bits(format) == 4)
    return bytes[index / 2] >> (index % 2 * 4) & 0xF;
  size_t size = qopt_format_bytes(format, 1);
  uint64_t code = 0;
  memcpy(&code, bytes + index * size, size);
  return code;
}

void qopt_code_store(qopt_format format, void *data, int64_t index, uint64_t code) {
  uint8_t *bytes = data;
  code = low_bits(code, qopt_format_bits(format));
  if (qopt_format_bits(format) == 4) {
    int shift = (int)(index % 2) * 4;
    bytes[index / 2] = (bytes[index / 2] & (0xF0 >> shift)) | code << shift;
    return;
  }
  size_t size = qopt_format_bytes(format, 1);
  memcpy(bytes + index * size, &code, size);
}

double qopt_format_load(qopt_format format, const void *data, int64_t index) {
  return qopt_format_decode(format, qopt_code_load(format, data, index));
}

void qopt_format_store(qopt_format format, void *data, int64_t index, double value, bool saturate) {
  qopt_code_store(format, data, index, qopt_format_encode(format, value, saturate));
}

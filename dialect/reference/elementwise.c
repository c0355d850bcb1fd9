// Elementwise ops. Floats are computed in f64 and rounded through f32, which for + - * / and sqrt
// gives the bits of computing in the format itself.
#include "dialect/reference/evaluation.h"

#include <math.h>
#include <string.h>

uint64_t qopt_encode_number(qopt_format format, double value, bool saturate, bool wrap_nan) {
  const qopt_format_info *info = qopt_format_describe(format);
  if (!wrap_nan || !isnan(value) || !info->is_float || info->specials != QOPT_SPECIALS_NONE)
    return qopt_format_encode(format, value, saturate);

  uint32_t bits = (uint32_t)qopt_format_encode(QOPT_F32, value, false);
  int dropped = 23 - info->mantissa_bits;
  uint32_t rounded = (bits & 0x7FFFFFFF) + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  uint32_t code = (rounded >> dropped) - ((uint32_t)(127 - info->bias) << info->mantissa_bits);
  uint32_t sign = 1U << (info->bits - 1);
  return (code & (sign - 1)) | (bits >> 31 ? sign : 0);
}

static uint64_t cast(qopt_format from, uint64_t code, qopt_format to, bool saturate,
                     bool wrap_nan) {
  if (qopt_format_is_float(from))
    return qopt_encode_number(to, qopt_format_decode(from, code), saturate, wrap_nan);
  int64_t value = qopt_format_decode_int(from, code);
  if (!qopt_format_is_float(to))
    return to == QOPT_BOOL ? value != 0 : (uint64_t)value;
  return qopt_format_encode(to, to == QOPT_F64 ? (double)value : (float)value, saturate);
}

static double maximum(double x, double y) {
  if (isnan(x) || isnan(y))
    return x + y;
  return x == y ? (signbit(x) ? y : x) : fmax(x, y);
}

static double (*const unary_functions[QOPT_OP_COUNT])(double) = {
    [QOPT_OP_ABSF] = fabs,
    [QOPT_OP_FLOOR] = floor,
    [QOPT_OP_CEIL] = ceil,
    [QOPT_OP_TRUNC] = trunc,
    [QOPT_OP_ROUNDEVEN] = nearbyint,
    [QOPT_OP_SQRT] = sqrt,
    [QOPT_OP_EXP] = exp,
    [QOPT_OP_EXP2] = exp2,
    [QOPT_OP_EXPM1] = expm1,
    [QOPT_OP_LOG] = log,
    [QOPT_OP_LOG2] = log2,
    [QOPT_OP_LOG1P] = log1p,
    [QOPT_OP_TANH] = tanh,
    [QOPT_OP_ERF] = erf,
    [QOPT_OP_SIN] = sin,
    [QOPT_OP_COS] = cos,
};

static double float_op(qopt_op_kind kind, qopt_format format, double x, double y) {
  switch (kind) {
  case QOPT_OP_ADDF:
    return x + y;
  case QOPT_OP_SUBF:
    return x - y;
  case QOPT_OP_MULF:
    return x * y;
  case QOPT_OP_DIVF:
    return x / y;
  case QOPT_OP_REMF:
    return fmod(x, y);
  case QOPT_OP_NEGF:
    return -x;
  case QOPT_OP_MAXIMUMF:
    return maximum(x, y);
  case QOPT_OP_MINIMUMF:
    return -maximum(-x, -y);
  case QOPT_OP_COPYSIGN:
    return copysign(x, y);
  case QOPT_OP_POWF:
    return pow(x, y);
  case QOPT_OP_RSQRT:
    return 1 / (format == QOPT_F64 ? sqrt(x) : sqrtf((float)x));
  default:
    return unary_functions[kind](x);
  }
}

/// Overflow wraps, division by zero gives 0, and shifts past the width shift everything out.
static uint64_t int_op(qopt_op_kind kind, int bits, int64_t x, int64_t y) {
  bool shifts_out = y < 0 || y >= bits;
  switch (kind) {
  case QOPT_OP_ADDI:
    return (uint64_t)x + y;
  case QOPT_OP_SUBI:
    return (uint64_t)x - y;
  case QOPT_OP_MULI:
    return (uint64_t)x * y;
  case QOPT_OP_DIVSI:
    return y == 0 ? 0 : y == -1 ? -(uint64_t)x : (uint64_t)(x / y);
  case QOPT_OP_REMSI:
    return y == 0 || y == -1 ? 0 : x % y;
  case QOPT_OP_ANDI:
    return x & y;
  case QOPT_OP_ORI:
    return x | y;
  case QOPT_OP_XORI:
    return x ^ y;
  case QOPT_OP_SHLI:
    return shifts_out ? 0 : (uint64_t)x << y;
  case QOPT_OP_SHRSI:
    return x >> (shifts_out ? bits - 1 : y);
  case QOPT_OP_MAXSI:
    return x > y ? x : y;
  case QOPT_OP_MINSI:
    return x < y ? x : y;
  default:
    return x < 0 ? -(uint64_t)x : (uint64_t)x;
  }
}

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

static bool compare_floats(int64_t predicate, double x, double y) {
  static const int ordered[] = {0,    EQUAL,        GREATER,        GREATER | EQUAL,
                                LESS, LESS | EQUAL, LESS | GREATER, LESS | EQUAL | GREATER};
  // arith lists false and the seven ordered tests, six of them again for "or NaN", NaN, and true.
  int accepted = predicate < 8    ? ordered[predicate]
                 : predicate < 14 ? ordered[predicate - 7] | UNORDERED
                                  : UNORDERED | (predicate == 15 ? ordered[7] : 0);
  return accepted & (x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED);
}

static bool compare_ints(int64_t predicate, int64_t x, int64_t y) {
  static const int accepted[] = {EQUAL,        LESS | GREATER, LESS,
                                 LESS | EQUAL, GREATER,        GREATER | EQUAL};
  if (predicate >= QOPT_CMPI_UNSIGNED_LT)
    return compare_ints(predicate - 4, x ^ INT64_MIN, y ^ INT64_MIN);
  return accepted[predicate] & (x < y ? LESS : x == y ? EQUAL : GREATER);
}

/// arith sees an i1 as a signed number of one bit.
static int64_t as_signed(qopt_format format, uint64_t code) {
  int64_t value = qopt_format_decode_int(format, code);
  return format == QOPT_BOOL ? -value : value;
}

typedef struct attributes {
  bool saturate, wrap_nan;
  double min, max;
  int64_t predicate;
} attributes;

static uint64_t compute(qopt_op_kind kind, const attributes *attrs, qopt_format from,
                        qopt_format to, const uint64_t *codes) {
  double x = qopt_format_decode(from, codes[0]), y = qopt_format_decode(from, codes[1]);
  switch (kind) {
  case QOPT_OP_CAST:
    return cast(from, codes[0], to, attrs->saturate, attrs->wrap_nan);
  case QOPT_OP_SELECT:
    return codes[0] ? codes[1] : codes[2];
  case QOPT_OP_CLAMP:
    if (!(x < attrs->min || x > attrs->max || attrs->min > attrs->max))
      return codes[0];
    return qopt_format_encode(to, qopt_clamp_number(x, attrs->min, attrs->max), false);
  case QOPT_OP_CMPF:
    return compare_floats(attrs->predicate, x, y);
  case QOPT_OP_CMPI:
    return compare_ints(attrs->predicate, as_signed(from, codes[0]), as_signed(from, codes[1]));
  default:
    if (qopt_format_is_float(to))
      return qopt_format_encode(to, float_op(kind, to, x, y), false);
    uint64_t code = int_op(kind, to == QOPT_BOOL ? 1 : qopt_format_bits(to),
                           as_signed(to, codes[0]), as_signed(to, codes[1]));
    return to == QOPT_BOOL ? code & 1 : code;
  }
}

static attributes attributes_of(MlirOperation op) {
  return (attributes){qopt_has_attr(op, "saturate"), qopt_has_attr(op, "wrap_nan"),
                      qopt_real_of(op, "min", -INFINITY), qopt_real_of(op, "max", INFINITY),
                      qopt_int_of(op, "predicate", 0)};
}

uint64_t qopt_evaluate_element(MlirOperation op, const uint64_t codes[3]) {
  attributes attrs = attributes_of(op);
  qopt_format to = qopt_format_of(qopt_result(op));
  uint64_t code = compute(qopt_kind(op), &attrs, qopt_format_of(qopt_operand(op, 0)), to, codes);
  return qopt_format_bits(to) < 64 ? code & ((UINT64_C(1) << qopt_format_bits(to)) - 1) : code;
}

/// Whole weights pass through here when they are narrowed, so bytes get a table.
static void map_bytes(const qopt_evaluation *e) {
  uint8_t table[256], *to = e->result->data;
  const uint8_t *from = e->operands[0].data;
  for (int code = 0; code < 256; code++)
    table[code] = qopt_evaluate_element(e->op, (uint64_t[3]){code});
  if (qopt_format_bits(e->result->format) == 4)
    for (int64_t i = 0; i < e->result->count; i++)
      to[i / 2] |= table[from[i]] << (i % 2 * 4);
  else
    for (int64_t i = 0; i < e->result->count; i++)
      to[i] = table[from[i]];
}

qopt_status qopt_evaluate_elementwise(const qopt_evaluation *e) {
  qopt_array *result = e->result;
  if (e->kind == QOPT_OP_BITCAST) {
    memcpy(result->data, e->operands[0].data, qopt_format_bytes(result->format, result->count));
    return QOPT_OK;
  }
  if (e->kind == QOPT_OP_CAST && result->count > 4096 &&
      qopt_format_bits(e->operands[0].format) == 8 && qopt_format_bits(result->format) <= 8) {
    map_bytes(e);
    return QOPT_OK;
  }
  attributes attrs = attributes_of(e->op);
  int num_operands = qopt_num_operands(e->op);
  for (int64_t i = 0; i < result->count; i++) {
    uint64_t codes[3] = {0};
    for (int k = 0; k < num_operands; k++)
      codes[k] = qopt_code_load(e->operands[k].format, e->operands[k].data, i);
    qopt_code_store(result->format, result->data, i,
                    compute(e->kind, &attrs, e->operands[0].format, result->format, codes));
  }
  return QOPT_OK;
}

#include "lowering/emit/formats.h"

#include "lowering/target/hooks.h"

#include <math.h>

enum { F32_MANTISSA = 23, F32_BIAS = 127, F32_MAGNITUDE = 0x7FFFFFFF };

static bool is_held_as_code(qopt_format format) {
  return qopt_format_is_float(format) && qopt_format_bits(format) <= 8;
}

MlirType register_type(const qopt_emitter *e, qopt_format format) {
  bool is_wide = qopt_format_bits(format) == 64;
  if (qopt_format_is_float(format) && !is_held_as_code(format))
    return is_wide ? e->f64 : e->f32;
  return format == QOPT_BOOL ? e->i1 : is_wide ? e->i64 : e->i32;
}

MlirType memory_type(const qopt_emitter *e, qopt_format format) {
  int bits = qopt_format_bits(format);
  return bits <= 8 ? e->i8 : bits == 16 ? e->i16 : register_type(e, format);
}

static int64_t f32_bits(double value) {
  return (int64_t)qopt_format_encode(QOPT_F32, value, false);
}

static MlirValue equals(qopt_emitter *e, MlirValue x, int64_t value) {
  return emit_compare(e, QOPT_CMPI_EQ, x, int_like(e, x, value));
}

/// Adds what makes dropping the low `dropped` bits round to nearest, ties to even.
static MlirValue add_rounding(qopt_emitter *e, MlirValue bits, int dropped) {
  MlirValue is_odd = emit_with(e, "arith.andi", emit_with(e, "arith.shrui", bits, dropped), 1);
  return emit_add(e, emit_with(e, "arith.addi", bits, (1 << (dropped - 1)) - 1), is_odd);
}

// ---- f32 to codes ----

/// The value that a magnitude code would have if the format had no Inf or NaN.
static double unbounded_value(const qopt_format_info *info, int code) {
  int one = 1 << info->mantissa_bits;
  return ldexp(one + code % one, code / one - info->bias - info->mantissa_bits);
}

/// Limits |x| so that plain rounding gives overflow and NaN their codes. A float minimum lets NaN
/// through, and an integer minimum of the bits catches it.
static MlirValue limit_magnitude(qopt_emitter *e, MlirValue x, const qopt_format_info *info,
                                 bool saturate, bool wrap_nan) {
  int sign_bit = 1 << (info->bits - 1);
  double finite_limit = saturate ? info->max : 0, nan_value = unbounded_value(info, sign_bit - 1);
  if (info->specials == QOPT_SPECIALS_IEEE && !saturate)
    finite_limit = unbounded_value(info, sign_bit - (1 << info->mantissa_bits));
  if (info->specials == QOPT_SPECIALS_NAN_NEG_ZERO)
    nan_value = unbounded_value(info, sign_bit);
  if (info->specials == QOPT_SPECIALS_NONE)
    finite_limit = wrap_nan ? info->max : 0;

  if (wrap_nan && e->target->replaces_nans) { // The NaN's payload decides its code.
    MlirValue bits = emit_with(e, "arith.andi", emit_reinterpret(e, x), F32_MAGNITUDE);
    return emit_select(e, emit_is_nan(e, x), bits,
                       emit_min(e, bits, int_like(e, bits, f32_bits(finite_limit))));
  }
  x = emit_unary(e, "math.absf", x);
  if (finite_limit)
    x = emit_min(e, x, real_like(e, x, finite_limit));
  MlirValue bits = emit_reinterpret(e, x);
  return wrap_nan ? bits : emit_min(e, bits, int_like(e, bits, f32_bits(nan_value)));
}

static MlirValue encode_by_rounding_bits(qopt_emitter *e, MlirValue x, qopt_format format,
                                         bool saturate, bool wrap_nan) {
  const qopt_format_info *info = qopt_format_describe(format);
  int dropped = F32_MANTISSA - info->mantissa_bits, sign_bit = 1 << (info->bits - 1);
  MlirValue bits = limit_magnitude(e, x, info, saturate, wrap_nan);

  MlirValue rebiased = emit_with(e, "arith.subi", add_rounding(e, bits, dropped),
                                 (int64_t)(F32_BIAS - info->bias) << F32_MANTISSA);
  MlirValue normal = emit_with(e, "arith.shrui", rebiased, dropped);
  // Adding a number whose last place is the subnormal step leaves the code in the low bits.
  MlirValue subnormal =
      emit_reinterpret(e, emit_add(e, emit_reinterpret(e, bits),
                                   real_like(e, x, ldexp(1, 1 - info->bias + dropped))));
  MlirValue is_subnormal =
      emit_compare(e, QOPT_CMPI_LT, bits, int_like(e, bits, f32_bits(ldexp(1, 1 - info->bias))));
  bool overflows_into_sign = info->specials == QOPT_SPECIALS_NAN_NEG_ZERO;
  MlirValue magnitude = emit_with(e, "arith.andi", emit_select(e, is_subnormal, subnormal, normal),
                                  (sign_bit << overflows_into_sign) - 1);

  MlirValue sign =
      emit_with(e, "arith.andi",
                emit_with(e, "arith.shrui", emit_reinterpret(e, x), 32 - info->bits), sign_bit);
  MlirValue code = emit_binary(e, "arith.ori", magnitude, sign);
  if (info->specials == QOPT_SPECIALS_NAN_NEG_ZERO)
    return emit_select(e, equals(e, magnitude, 0), magnitude, code);
  if (info->specials == QOPT_SPECIALS_NONE && !wrap_nan)
    return emit_select(e, emit_is_nan(e, x), magnitude, code);
  return code;
}

static MlirValue encode_float(qopt_emitter *e, MlirValue x, qopt_format format, bool saturate,
                              bool wrap_nan) {
  wrap_nan &= qopt_format_describe(format)->specials == QOPT_SPECIALS_NONE;
  MlirValue in_hardware = QOPT_ASK_TARGET(e, encode, x, format, saturate), all = QOPT_NO_VALUE;
  if (!qopt_present(in_hardware))
    return encode_by_rounding_bits(e, x, format, saturate, wrap_nan);
  if (!wrap_nan)
    return in_hardware;
  MlirValue codes = emit_stack_slot(e, type_of(in_hardware), 1);
  emit_store(e, in_hardware, codes, all);
  qopt_scope has_nan = emit_if(e, emit_any(e, emit_is_nan(e, x)));
  emit_store(e, encode_by_rounding_bits(e, x, format, saturate, wrap_nan), codes, all);
  emit_end(e, has_nan);
  return emit_load(e, type_of(in_hardware), codes, all);
}

static MlirValue encode_e8m0(qopt_emitter *e, MlirValue x, bool saturate) {
  const int half = 1 << (F32_MANTISSA - 1);
  MlirValue bits = emit_with(e, "arith.andi", emit_reinterpret(e, x), F32_MAGNITUDE);
  MlirValue code =
      emit_with(e, "arith.shrui", emit_with(e, "arith.addi", bits, half), F32_MANTISSA);
  code = emit_min(e, code, int_like(e, code, saturate ? 0xFE : 0xFF));
  code = emit_select(e, equals(e, bits, half), int_like(e, code, 0), code); // 2^-127 is subnormal.
  return emit_select(e, emit_is_nan(e, x), int_like(e, code, 0xFF), code);
}

// ---- Codes to f32 ----

static MlirValue decode_float(qopt_emitter *e, MlirValue code, qopt_format format) {
  MlirValue in_hardware = QOPT_ASK_TARGET(e, decode, code, format);
  if (qopt_present(in_hardware))
    return in_hardware;
  const qopt_format_info *info = qopt_format_describe(format);
  int sign_bit = 1 << (info->bits - 1), one = 1 << info->mantissa_bits;
  MlirValue magnitude = emit_with(e, "arith.andi", code, sign_bit - 1);
  MlirValue shifted = emit_with(e, "arith.shli", magnitude, F32_MANTISSA - info->mantissa_bits);
  MlirValue normal =
      emit_with(e, "arith.addi", shifted, (int64_t)(F32_BIAS - info->bias) << F32_MANTISSA);
  MlirValue steps = emit_as(e, "arith.sitofp", magnitude, e->f32);
  MlirValue subnormal =
      emit_mul(e, steps, real_like(e, steps, ldexp(1, 1 - info->bias - info->mantissa_bits)));
  MlirValue bits = emit_select(e, emit_compare(e, QOPT_CMPI_LT, magnitude, int_like(e, code, one)),
                               emit_reinterpret(e, subnormal), normal);

  // A NaN keeps its mantissa, as in PyTorch: torchao's FP4 encoder lets that show.
  int first_special = sign_bit - (info->specials == QOPT_SPECIALS_IEEE ? one : 1);
  MlirValue nan = int_like(e, code, f32_bits(NAN));
  if (info->specials == QOPT_SPECIALS_IEEE || info->specials == QOPT_SPECIALS_NAN_ALL_ONES)
    bits =
        emit_select(e, emit_compare(e, QOPT_CMPI_GE, magnitude, int_like(e, code, first_special)),
                    emit_with(e, "arith.ori", shifted, f32_bits(INFINITY)), bits);
  else if (info->specials == QOPT_SPECIALS_NAN_NEG_ZERO)
    bits = emit_select(e, equals(e, code, sign_bit), nan, bits);
  MlirValue sign =
      emit_with(e, "arith.shli", emit_with(e, "arith.andi", code, sign_bit), 32 - info->bits);
  return emit_reinterpret(e, emit_binary(e, "arith.ori", bits, sign));
}

static MlirValue decode_e8m0(qopt_emitter *e, MlirValue code) {
  MlirValue bits = emit_max(e, emit_with(e, "arith.shli", code, F32_MANTISSA),
                            int_like(e, code, f32_bits(0x1p-127)));
  return emit_reinterpret(
      e, emit_select(e, equals(e, code, 0xFF), int_like(e, code, f32_bits(NAN)), bits));
}

// ---- 16-bit floats ----

static MlirValue f16_to_f32(qopt_emitter *e, MlirValue code) {
  if (!e->target->has_f16_casts)
    return decode_float(e, emit_resize(e, code, e->i32, false), QOPT_F16);
  return emit_as(e, "arith.extf", emit_reinterpret(e, code), e->f32);
}

static MlirValue f32_to_f16(qopt_emitter *e, MlirValue x) {
  if (!e->target->has_f16_casts)
    return emit_resize(e, encode_float(e, x, QOPT_F16, false, false), e->i16, false);
  return emit_reinterpret(e, emit_as(e, "arith.truncf", x, mlirF16TypeGet(e->b.mlir)));
}

static bool has_bf16_casts(const qopt_emitter *e) {
  return e->target->hooks->widen_bf16;
}

/// The integer arithmetic is right for any number, and for a NaN whose low 16 bits are zero.
static MlirValue round_to_bf16(qopt_emitter *e, MlirValue x) {
  if (has_bf16_casts(e))
    return e->target->hooks->widen_bf16(e,
                                        emit_as(e, "arith.truncf", x, mlirBF16TypeGet(e->b.mlir)));
  return emit_reinterpret(
      e, emit_with(e, "arith.andi", add_rounding(e, emit_reinterpret(e, x), 16), 0xFFFF0000));
}

// ---- The interface ----

MlirValue emit_from_memory(qopt_emitter *e, MlirValue stored, qopt_format format) {
  if (format == QOPT_BOOL)
    return emit_compare(e, QOPT_CMPI_NE, stored, int_like(e, stored, 0));
  if (format == QOPT_F16)
    return f16_to_f32(e, stored);
  if (qopt_format_bits(format) >= 32)
    return stored;
  if (format == QOPT_BF16 && has_bf16_casts(e))
    return e->target->hooks->widen_bf16(
        e, emit_as(e, "arith.bitcast", stored, mlirBF16TypeGet(e->b.mlir)));
  MlirValue wide = emit_resize(e, stored, e->i32, false);
  if (format == QOPT_BF16)
    return emit_reinterpret(e, emit_with(e, "arith.shli", wide, 16));
  return emit_narrow(e, wide, format);
}

/// The upper 16 bits of each lane. One permute can take them from two registers, where LLVM would
/// truncate each register and then join them.
static MlirValue upper_halves(qopt_emitter *e, MlirValue x) {
  int lanes = lanes_of(x);
  if (lanes != 32 || !e->target->has_word_permutes)
    return emit_resize(e, emit_with(e, "arith.shrui", x, 16), e->i16, false);
  MlirValue halves = emit_bits_as(e, x, vector_of(e->i16, 2 * lanes));
  return emit_take_lanes(e, halves, halves, 1, 2, lanes);
}

MlirValue emit_to_memory(qopt_emitter *e, MlirValue x, qopt_format format) {
  if (format == QOPT_F16)
    return f32_to_f16(e, x);
  if (format == QOPT_BF16)
    return has_bf16_casts(e) ? emit_reinterpret(e, e->target->hooks->narrow_bf16(e, x))
                             : upper_halves(e, emit_reinterpret(e, x));
  if (format == QOPT_I4)
    x = emit_with(e, "arith.andi", x, 0xF);
  return is_float(x) ? x : emit_resize(e, x, memory_type(e, format), false);
}

MlirValue emit_code(qopt_emitter *e, qopt_format format, uint64_t code, int lanes) {
  MlirType element = register_type(e, format), type = vector_of(element, lanes);
  if (mlirTypeIsAFloat(element))
    return emit_real(e, type, qopt_format_decode(format, code));
  return emit_int(e, type,
                  is_held_as_code(format) ? (int64_t)code : qopt_format_decode_int(format, code));
}

MlirValue emit_narrow(qopt_emitter *e, MlirValue x, qopt_format format) {
  const qopt_format_info *info = qopt_format_describe(format);
  if (format == QOPT_BF16)
    return round_to_bf16(e, x);
  if (format == QOPT_F16)
    return f16_to_f32(e, f32_to_f16(e, x));
  if (format == QOPT_BOOL || info->bits >= 32)
    return x;
  if (info->is_float || !info->is_signed)
    return emit_with(e, "arith.andi", x, (1 << info->bits) - 1);
  return emit_with(e, "arith.shrsi", emit_with(e, "arith.shli", x, 32 - info->bits),
                   32 - info->bits);
}

static MlirValue float_to_int(qopt_emitter *e, MlirValue x, qopt_format to) {
  bool is_wide = to == QOPT_I64;
  MlirValue in_hardware = is_wide ? QOPT_NO_VALUE : QOPT_ASK_TARGET(e, to_i32, x);
  if (qopt_present(in_hardware))
    return emit_narrow(e, in_hardware, to);
  MlirValue fits = emit_compare(e, QOPT_CMPF_LT, emit_unary(e, "math.absf", x),
                                real_like(e, x, is_wide ? 0x1p63 : 0x1p31));
  MlirValue whole = emit_as(e, "arith.fptosi", x, register_type(e, to));
  return emit_narrow(
      e, emit_select(e, fits, whole, int_like(e, whole, is_wide ? INT64_MIN : INT32_MIN)), to);
}

static MlirValue float_to_float(qopt_emitter *e, MlirValue x, qopt_format from, qopt_format to,
                                bool saturate, bool wrap_nan) {
  double max = qopt_format_describe(to)->max;
  if (to == QOPT_F64)
    x = emit_as(e, "arith.extf", x, e->f64);
  if (saturate && !is_held_as_code(to))
    x = emit_min(e, emit_max(e, x, real_like(e, x, -max)), real_like(e, x, max));
  if (to != QOPT_F64)
    x = emit_as(e, "arith.truncf", x, e->f32);
  if (is_held_as_code(to))
    return to == QOPT_E8M0 ? encode_e8m0(e, x, saturate)
                           : encode_float(e, x, to, saturate, wrap_nan);
  if (qopt_format_contains(to, from))
    return x;
  if (to == QOPT_BF16 && qopt_format_is_float(from) && !has_bf16_casts(e))
    return emit_select(e, emit_is_nan(e, x), real_like(e, x, NAN), round_to_bf16(e, x));
  return emit_narrow(e, x, to);
}

MlirValue emit_cast(qopt_emitter *e, MlirValue x, qopt_format from, qopt_format to, bool saturate,
                    bool wrap_nan) {
  if (from == to && !saturate)
    return x;
  if (is_held_as_code(from))
    x = from == QOPT_E8M0 ? decode_e8m0(e, x) : decode_float(e, x, from);
  if (to == QOPT_BOOL)
    return is_float(x) ? emit_compare(e, QOPT_CMPF_NE, x, real_like(e, x, 0))
                       : emit_compare(e, QOPT_CMPI_NE, x, int_like(e, x, 0));
  if (from == QOPT_BOOL)
    x = emit_resize(e, x, e->i32, false);
  if (!qopt_format_is_float(to))
    return is_float(x) ? float_to_int(e, x, to)
                       : emit_narrow(e, emit_resize(e, x, register_type(e, to), true), to);
  if (!is_float(x))
    x = emit_as(e, "arith.sitofp", x, to == QOPT_F64 ? e->f64 : e->f32);
  return float_to_float(e, x, from, to, saturate, wrap_nan);
}

// qopt's casts and clamps on one element, in arith. Where arith leaves a case open, such as
// overflow into an integer or NaN into a format without one, qopt's answer is spelled out.
#include "passes/export/export.h"

#include <math.h>

enum { MANTISSA_BITS = 23, F32_BIAS = 127, E8M0_SMALLEST_BITS = 1 << (MANTISSA_BITS - 1) };

static MlirType int_type(qopt_builder *b, int bits) {
  return mlirIntegerTypeGet(b->mlir, bits);
}

static int width_of(qopt_format format) {
  return format == QOPT_BOOL ? 1 : qopt_format_bits(format);
}

MlirType export_scalar_type(MlirContext mlir, qopt_format format) {
  return qopt_format_is_float(format) ? qopt_element_type(mlir, format)
                                      : mlirIntegerTypeGet(mlir, width_of(format));
}

static MlirValue convert(qopt_builder *b, const char *name, MlirValue x, MlirType type) {
  return mlirTypeEqual(mlirValueGetType(x), type)
             ? x
             : qopt_build(b, name, QOPT_OPERANDS(x), QOPT_RESULT(type));
}

MlirValue export_int(qopt_builder *b, MlirType type, int64_t value) {
  return qopt_build(b, "arith.constant", QOPT_RESULT(type),
                    .attrs = {{"value", mlirIntegerAttrGet(type, value)}});
}

MlirValue export_number(qopt_builder *b, qopt_format format, double value) {
  MlirType type = export_scalar_type(b->mlir, format);
  if (!qopt_format_is_float(format))
    return export_int(b, type, value < 0x1p63 ? (int64_t)value : INT64_MAX);
  return qopt_build(b, "arith.constant", QOPT_RESULT(type),
                    .attrs = {{"value", mlirFloatAttrDoubleGet(b->mlir, type, value)}});
}

MlirValue export_scalar_op(qopt_builder *b, const char *name, MlirValue x, MlirValue y) {
  return qopt_build(b, name, QOPT_OPERANDS(x, y), QOPT_RESULT(mlirValueGetType(x)));
}

static MlirValue with_int(qopt_builder *b, const char *name, MlirValue x, int64_t y) {
  return export_scalar_op(b, name, x, export_int(b, mlirValueGetType(x), y));
}

static MlirValue compare(qopt_builder *b, qopt_predicate predicate, MlirValue x, double y) {
  qopt_format format = qopt_format_of(x);
  return qopt_build(b, qopt_format_is_float(format) ? "arith.cmpf" : "arith.cmpi",
                    QOPT_OPERANDS(x, export_number(b, format, y)), QOPT_RESULT(int_type(b, 1)),
                    .attrs = {{"predicate", qopt_int_attr(b->mlir, predicate)}});
}

static MlirValue resize(qopt_builder *b, MlirValue x, bool is_signed, int bits) {
  const char *widen = is_signed ? "arith.extsi" : "arith.extui";
  bool narrows = bits < (int)mlirIntegerTypeGetWidth(mlirValueGetType(x));
  return convert(b, narrows ? "arith.trunci" : widen, x, int_type(b, bits));
}

static MlirValue code_of(qopt_builder *b, MlirValue x, qopt_format format) {
  return convert(b, "arith.bitcast", x, int_type(b, width_of(format)));
}

static MlirValue from_code(qopt_builder *b, MlirValue code, qopt_format format) {
  return convert(b, "arith.bitcast", resize(b, code, false, width_of(format)),
                 export_scalar_type(b->mlir, format));
}

static MlirValue clamp(qopt_builder *b, MlirValue x, double min, double max) {
  qopt_format format = qopt_format_of(x);
  bool is_float = qopt_format_is_float(format);
  if (min != -INFINITY)
    x = qopt_select(b, compare(b, is_float ? QOPT_CMPF_LT : QOPT_CMPI_LT, x, min),
                    export_number(b, format, min), x);
  if (max != INFINITY)
    x = qopt_select(b, compare(b, is_float ? QOPT_CMPF_GT : QOPT_CMPI_GT, x, max),
                    export_number(b, format, max), x);
  return x;
}

// ---- Casts, which go through f32 unless one side is f64 ----

static MlirValue decode_e8m0(qopt_builder *b, MlirValue x) {
  MlirValue code = resize(b, code_of(b, x, QOPT_E8M0), false, 32);
  MlirValue bits = with_int(b, "arith.shli", code, MANTISSA_BITS);
  return qopt_select(b, compare(b, QOPT_CMPI_EQ, code, 255), export_number(b, QOPT_F32, NAN),
                     from_code(b, with_int(b, "arith.maxsi", bits, E8M0_SMALLEST_BITS), QOPT_F32));
}

static MlirValue magnitude_bits(qopt_builder *b, MlirValue x) {
  return with_int(b, "arith.andi", code_of(b, x, QOPT_F32), INT32_MAX);
}

static MlirValue encode_e8m0(qopt_builder *b, MlirValue x) {
  MlirValue bits = with_int(b, "arith.minsi", magnitude_bits(b, x), 255 << MANTISSA_BITS);
  MlirValue code = with_int(b, "arith.shrui", with_int(b, "arith.addi", bits, E8M0_SMALLEST_BITS),
                            MANTISSA_BITS);
  MlirValue is_tiny = compare(b, QOPT_CMPI_LE, bits, E8M0_SMALLEST_BITS);
  return from_code(b, qopt_select(b, is_tiny, export_number(b, QOPT_I32, 0), code), QOPT_E8M0);
}

/// The code that comes of rounding a NaN's bits as if they were a number's.
static MlirValue wrapped_nan(qopt_builder *b, MlirValue x, const qopt_format_info *to) {
  int dropped = MANTISSA_BITS - to->mantissa_bits, sign = 1 << (to->bits - 1);
  MlirValue bits = magnitude_bits(b, x);
  MlirValue is_odd = with_int(b, "arith.andi", with_int(b, "arith.shrui", bits, dropped), 1);
  bits = with_int(b, "arith.addi", export_scalar_op(b, "arith.addi", bits, is_odd),
                  (1 << (dropped - 1)) - 1);
  MlirValue code = with_int(b, "arith.subi", with_int(b, "arith.shrui", bits, dropped),
                            (F32_BIAS - to->bias) << to->mantissa_bits);
  MlirValue sign_bit = with_int(b, "arith.shrui", code_of(b, x, QOPT_F32), 32 - to->bits);
  return export_scalar_op(b, "arith.ori", with_int(b, "arith.andi", code, sign - 1),
                          with_int(b, "arith.andi", sign_bit, sign));
}

static MlirValue to_float(qopt_builder *b, MlirValue x, qopt_format to, bool saturate,
                          bool wrap_nan) {
  const qopt_format_info *info = qopt_format_describe(to);
  MlirType type = export_scalar_type(b->mlir, to);
  bool lacks_nan = info->specials == QOPT_SPECIALS_NONE;
  if (to == QOPT_F64)
    x = convert(b, "arith.extf", x, type);
  if (saturate || lacks_nan)
    x = clamp(b, x, -info->max, info->max);
  if (to != QOPT_F64)
    x = convert(b, "arith.truncf", x, mlirF32TypeGet(b->mlir));
  if (to == QOPT_E8M0)
    return encode_e8m0(b, x);
  if (!lacks_nan)
    return convert(b, "arith.truncf", x, type);

  MlirValue is_nan = compare(b, QOPT_CMPF_UNORDERED, x, 0);
  MlirValue y = convert(b, "arith.truncf",
                        qopt_select(b, is_nan, export_number(b, QOPT_F32, info->max), x), type);
  return wrap_nan ? qopt_select(b, is_nan, from_code(b, wrapped_nan(b, x, info), to), y) : y;
}

static MlirValue to_integer(qopt_builder *b, MlirValue x, qopt_format to) {
  qopt_format wide = to == QOPT_I64 ? QOPT_I64 : QOPT_I32;
  double lowest = qopt_format_describe(wide)->min;
  MlirValue magnitude = export_scalar_op(b, "math.absf", x, QOPT_NO_VALUE);
  MlirValue whole = qopt_select(b, compare(b, QOPT_CMPF_LT, magnitude, -lowest),
                                convert(b, "arith.fptosi", x, export_scalar_type(b->mlir, wide)),
                                export_number(b, wide, lowest));
  return resize(b, whole, true, width_of(to));
}

static MlirValue cast(qopt_builder *b, MlirValue x, qopt_format from, qopt_format to, bool saturate,
                      bool wrap_nan) {
  bool is_signed = qopt_format_describe(from)->is_signed;
  if (!qopt_format_is_float(from) && !qopt_format_is_float(to))
    return to == QOPT_BOOL ? compare(b, QOPT_CMPI_NE, x, 0) : resize(b, x, is_signed, width_of(to));
  if (!qopt_format_is_float(from))
    x = convert(b, is_signed ? "arith.sitofp" : "arith.uitofp", x,
                export_scalar_type(b->mlir, to == QOPT_F64 ? to : QOPT_F32));
  else if (from == QOPT_E8M0)
    x = decode_e8m0(b, x);
  else if (from != QOPT_F64)
    x = convert(b, "arith.extf", x, mlirF32TypeGet(b->mlir));
  if (to == QOPT_BOOL)
    return compare(b, QOPT_CMPF_NE, x, 0);
  return qopt_format_is_float(to) ? to_float(b, x, to, saturate, wrap_nan) : to_integer(b, x, to);
}

MlirValue export_cast(qopt_builder *b, MlirValue x, qopt_format from, qopt_format to) {
  return cast(b, x, from, to, false, false);
}

MlirValue export_element(qopt_builder *b, MlirOperation op, MlirValue x) {
  qopt_format from = qopt_format_of(qopt_operand(op, 0)), to = qopt_format_of(qopt_result(op));
  switch (qopt_kind(op)) {
  case QOPT_OP_BITCAST:
    return from_code(b, code_of(b, x, from), to);
  case QOPT_OP_CLAMP:
    return clamp(b, x, qopt_real_of(op, "min", -INFINITY), qopt_real_of(op, "max", INFINITY));
  default:
    return cast(b, x, from, to, qopt_has_attr(op, "saturate"), qopt_has_attr(op, "wrap_nan"));
  }
}

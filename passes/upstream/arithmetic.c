// The ops of arith and math, whether on tensors or on the scalars of a linalg body.
// Upstream integers have no sign, and qopt reads them as signed; unsigned ops are spelled out.
#include "dialect/formulas.h"
#include "passes/upstream/importer.h"
#include "runtime/status.h"

#include <math.h>
#include <string.h>

typedef struct operands {
  upstream_importer *im;
  qopt_builder *b;
  MlirOperation op;
  MlirValue x, y, z;
  qopt_format from, to; ///< Of the first operand and of the result.
  int variant;
} operands;

static MlirValue binary(const operands *o, qopt_op_kind kind, MlirValue x, MlirValue y) {
  return qopt_binary(o->b, kind, x, y);
}

static MlirValue compare_with(const operands *o, qopt_predicate predicate, MlirValue x, double y) {
  return qopt_compare(o->b, predicate, x, qopt_splat_like(o->b, x, y));
}

// ---- Casts ----

/// The number that the bits spell without a sign. Null for i64, which has no wider format.
static MlirValue as_unsigned(const operands *o, MlirValue x) {
  switch (qopt_format_of(x)) {
  case QOPT_I4:
    return qopt_bitcast(o->b, x, QOPT_U4);
  case QOPT_I8:
    return qopt_bitcast(o->b, x, QOPT_U8);
  case QOPT_I16:
    return qopt_bitcast(o->b, x, QOPT_U16);
  case QOPT_I32:
    return qopt_binary_with(o->b, QOPT_OP_ANDI, qopt_cast(o->b, x, QOPT_I64), UINT32_MAX);
  case QOPT_I64:
    return upstream_decline(o->im, "qopt has no unsigned 64-bit numbers");
  default:
    return x;
  }
}

static MlirValue convert(const operands *o, MlirValue x) {
  if (o->to != QOPT_BOOL)
    return qopt_cast(o->b, x, o->to);
  MlirValue lowest_bit = qopt_binary_with(o->b, QOPT_OP_ANDI, qopt_cast(o->b, x, QOPT_I32), 1);
  return qopt_cast(o->b, lowest_bit, QOPT_BOOL);
}

static MlirValue signed_cast(const operands *o) {
  if (o->from != QOPT_BOOL)
    return convert(o, o->x);
  return convert(o, qopt_binary_with(o->b, QOPT_OP_MULI, qopt_cast(o->b, o->x, QOPT_I32), -1));
}

/// A difference of bytes is exact in f32 too, and is there what the patterns take for a dequantize.
static MlirValue integer_to_float(const operands *o) {
  qopt_builder *b = o->b;
  if (!qopt_present(qopt_produced_by(o->x, QOPT_OP_SUBI)) || qopt_format_bits(o->to) < 32)
    return signed_cast(o);
  qopt_offset_codes found = upstream_read_factor(b, o->x);
  bool has_zero = qopt_present(found.zero_point);
  if (!upstream_can_multiply(found) ||
      (has_zero && qopt_format_bits(qopt_format_of(found.zero_point)) > 8))
    return signed_cast(o);
  MlirValue x = qopt_broadcast_to(b, qopt_cast(b, found.codes, o->to), qopt_shape_of(o->x));
  return has_zero ? qopt_binary_broadcast(b, QOPT_OP_SUBF, x, qopt_cast(b, found.zero_point, o->to))
                  : x;
}

/// min(max(x, low), high) as one clamp. They differ only in the sign of a zero, which no integer
/// has.
static MlirValue clamped_for_integer(const operands *o) {
  MlirOperation upper = qopt_produced_by(o->x, QOPT_OP_MINIMUMF);
  MlirOperation lower =
      qopt_present(upper) ? qopt_produced_by(qopt_operand(upper, 0), QOPT_OP_MAXIMUMF) : upper;
  double low, high;
  bool has_bounds = qopt_present(lower) && upstream_match_uniform(qopt_operand(lower, 1), &low) &&
                    upstream_match_uniform(qopt_operand(upper, 1), &high) && low <= high;
  return has_bounds ? qopt_clamp(o->b, qopt_operand(lower, 0), low, high) : o->x;
}

static MlirValue float_to_signed(const operands *o) {
  return convert(o, clamped_for_integer(o));
}

static MlirValue unsigned_cast(const operands *o) {
  bool is_narrowing = o->from == QOPT_I64 && !qopt_format_is_float(o->to);
  MlirValue x = is_narrowing ? o->x : as_unsigned(o, o->x);
  return qopt_present(x) ? convert(o, x) : x;
}

static MlirValue float_to_unsigned(const operands *o) {
  if (o->to == QOPT_I64)
    return upstream_decline(o->im, "qopt has no unsigned 64-bit numbers");
  MlirValue x = clamped_for_integer(o);
  if (o->to == QOPT_I8)
    return qopt_bitcast(o->b, qopt_cast(o->b, x, QOPT_U8), QOPT_I8);
  return convert(o, o->to == QOPT_I32 ? qopt_cast(o->b, x, QOPT_I64) : x);
}

static MlirValue narrow_float(const operands *o) {
  if (qopt_int_of(o->op, "roundingmode", 0) != 0)
    return upstream_decline(o->im, "qopt rounds only to the nearest even number");
  if (o->variant)
    return upstream_scaling_op(o->im, o->x, o->y, o->to, false);
  return o->to == QOPT_E8M0 ? upstream_exponent_of(o->b, o->x) : convert(o, o->x);
}

static MlirValue scaling_extf(const operands *o) {
  return upstream_scaling_op(o->im, o->x, o->y, o->to, true);
}

static MlirValue bitcast(const operands *o) {
  return qopt_bitcast(o->b, o->x, o->to);
}

// ---- Integers ----

/// The variant is the predicate that picks the first operand.
static MlirValue pick(const operands *o) {
  return qopt_select(o->b, qopt_compare(o->b, o->variant, o->x, o->y), o->x, o->y);
}

/// The variant is the signed op.
static MlirValue unsigned_division(const operands *o) {
  MlirValue x = as_unsigned(o, o->x), y = as_unsigned(o, o->y);
  if (!qopt_present(x))
    return x;
  x = qopt_cast(o->b, x, QOPT_I64);
  return convert(o, binary(o, o->variant, x, qopt_cast(o->b, y, QOPT_I64)));
}

/// The variant is the way in which an inexact quotient may have to move: 1 or -1.
static MlirValue rounding_division(const operands *o) {
  MlirValue quotient = binary(o, QOPT_OP_DIVSI, o->x, o->y);
  MlirValue is_inexact = compare_with(o, QOPT_CMPI_NE, binary(o, QOPT_OP_REMSI, o->x, o->y), 0);
  MlirValue was_cut = compare_with(o, o->variant > 0 ? QOPT_CMPI_GE : QOPT_CMPI_LT,
                                   binary(o, QOPT_OP_XORI, o->x, o->y), 0);
  MlirValue moved = qopt_binary_with(o->b, QOPT_OP_ADDI, quotient, o->variant);
  return qopt_select(o->b, binary(o, QOPT_OP_ANDI, is_inexact, was_cut), moved, quotient);
}

/// A signed shift, less the copies of the sign bit that it brings in.
static MlirValue logical_shift(const operands *o) {
  MlirValue sign = qopt_splat_like(o->b, o->x, qopt_format_describe(o->to)->min);
  MlirValue copies = qopt_binary_with(o->b, QOPT_OP_SHLI, binary(o, QOPT_OP_SHRSI, sign, o->y), 1);
  MlirValue kept = qopt_binary_with(o->b, QOPT_OP_XORI, copies, -1);
  return binary(o, QOPT_OP_ANDI, binary(o, QOPT_OP_SHRSI, o->x, o->y), kept);
}

// ---- Floats ----

static MlirValue is_nan(const operands *o) {
  return qopt_compare(o->b, QOPT_CMPF_UNORDERED, o->x, o->x);
}

/// The variant compares the magnitude with infinity.
static MlirValue classify(const operands *o) {
  return compare_with(o, o->variant, qopt_unary(o->b, QOPT_OP_ABSF, o->x), INFINITY);
}

/// The variant is the op that would give NaN if either operand is.
static MlirValue extreme_number(const operands *o) {
  MlirValue x = qopt_select(o->b, is_nan(o), o->y, o->x);
  MlirValue y = qopt_select(o->b, qopt_compare(o->b, QOPT_CMPF_UNORDERED, o->y, o->y), x, o->y);
  return binary(o, o->variant, x, y);
}

static MlirValue clamp(const operands *o) {
  return binary(o, QOPT_OP_MAXIMUMF, binary(o, QOPT_OP_MINIMUMF, o->x, o->z), o->y);
}

static MlirValue round_away(const operands *o) {
  MlirValue magnitude = qopt_unary(o->b, QOPT_OP_ABSF, o->x);
  MlirValue whole = qopt_unary(o->b, QOPT_OP_FLOOR, magnitude);
  MlirValue goes_up = compare_with(o, QOPT_CMPF_GE, binary(o, QOPT_OP_SUBF, magnitude, whole), 0.5);
  whole = binary(o, QOPT_OP_ADDF, whole, qopt_cast(o->b, goes_up, o->to));
  return binary(o, QOPT_OP_COPYSIGN, whole, o->x);
}

static MlirValue integer_power(const operands *o) {
  if (upstream_is_uniformly(o->y, 2))
    return binary(o, QOPT_OP_MULF, o->x, o->x);
  if (upstream_is_uniformly(o->y, 3))
    return binary(o, QOPT_OP_MULF, binary(o, QOPT_OP_MULF, o->x, o->x), o->x);
  return binary(o, QOPT_OP_POWF, o->x, qopt_cast(o->b, o->y, o->to));
}

/// The product is exact in a format twice as wide. Rounding the sum there to an odd significand,
/// if it is inexact, makes the second rounding give what a single one would.
static MlirValue fused_multiply_add(const operands *o) {
  if (o->to != QOPT_F32 && o->to != QOPT_F16)
    return upstream_decline(o->im, "qopt has a fused multiply-add only in f32 and f16");
  qopt_builder *b = o->b;
  qopt_format wide = o->to == QOPT_F32 ? QOPT_F64 : QOPT_F32;
  qopt_format integer = o->to == QOPT_F32 ? QOPT_I64 : QOPT_I32;
  MlirValue x = qopt_cast(b, o->x, wide), y = qopt_cast(b, o->y, wide),
            z = qopt_cast(b, o->z, wide);
  MlirValue product = binary(o, QOPT_OP_MULF, x, y), sum = binary(o, QOPT_OP_ADDF, product, z);
  MlirValue z_part = binary(o, QOPT_OP_SUBF, sum, product);
  MlirValue product_error = binary(o, QOPT_OP_SUBF, product, binary(o, QOPT_OP_SUBF, sum, z_part));
  MlirValue error = binary(o, QOPT_OP_ADDF, product_error, binary(o, QOPT_OP_SUBF, z, z_part));

  MlirValue bits = qopt_bitcast(b, sum, integer);
  MlirValue signs = binary(o, QOPT_OP_XORI, bits, qopt_bitcast(b, error, integer));
  MlirValue overshot = qopt_cast(b, compare_with(o, QOPT_CMPI_LT, signs, 0), integer);
  MlirValue odd = qopt_binary_with(b, QOPT_OP_ORI, binary(o, QOPT_OP_SUBI, bits, overshot), 1);
  MlirValue is_inexact = compare_with(o, QOPT_CMPF_GT, qopt_unary(b, QOPT_OP_ABSF, error), 0);
  return qopt_cast(b, qopt_select(b, is_inexact, qopt_bitcast(b, odd, wide), sum), o->to);
}

// ---- The table ----

static MlirValue comparison(const operands *o) {
  return qopt_compare(o->b, qopt_int_of(o->op, "predicate", 0), o->x, o->y);
}

static MlirValue selection(const operands *o) {
  return qopt_select(o->b, o->x, o->y, o->z);
}

/// The variant is the op's own kind.
static MlirValue same_op(const operands *o) {
  return qopt_present(o->y) ? binary(o, o->variant, o->x, o->y)
                            : qopt_unary(o->b, o->variant, o->x);
}

typedef struct converter {
  const char *name;
  MlirValue (*convert)(const operands *o);
  int variant;
  bool takes_any_format;
} converter;

static const converter converters[] = {
    {"arith.extf", signed_cast, .takes_any_format = true},
    {"arith.extsi", signed_cast, .takes_any_format = true},
    {"arith.trunci", signed_cast, .takes_any_format = true},
    {"arith.sitofp", integer_to_float, .takes_any_format = true},
    {"arith.fptosi", float_to_signed, .takes_any_format = true},
    {"arith.index_cast", signed_cast, .takes_any_format = true},
    {"arith.extui", unsigned_cast, .takes_any_format = true},
    {"arith.uitofp", unsigned_cast, .takes_any_format = true},
    {"arith.index_castui", unsigned_cast, .takes_any_format = true},
    {"arith.fptoui", float_to_unsigned, .takes_any_format = true},
    {"arith.truncf", narrow_float, false, true},
    {"arith.scaling_truncf", narrow_float, true},
    {"arith.scaling_extf", scaling_extf, .takes_any_format = true},
    {"arith.bitcast", bitcast, .takes_any_format = true},
    {"arith.cmpf", comparison},
    {"arith.cmpi", comparison},
    {"arith.select", selection},
    {"arith.maxui", pick, QOPT_CMPI_UNSIGNED_GT},
    {"arith.minui", pick, QOPT_CMPI_UNSIGNED_LT},
    {"arith.divui", unsigned_division, QOPT_OP_DIVSI},
    {"arith.remui", unsigned_division, QOPT_OP_REMSI},
    {"arith.ceildivsi", rounding_division, 1},
    {"arith.floordivsi", rounding_division, -1},
    {"arith.shrui", logical_shift},
    {"arith.maxnumf", extreme_number, QOPT_OP_MAXIMUMF},
    {"arith.minnumf", extreme_number, QOPT_OP_MINIMUMF},
    {"math.clampf", clamp},
    {"math.fma", fused_multiply_add},
    {"math.fpowi", integer_power},
    {"math.isfinite", classify, QOPT_CMPF_LT},
    {"math.isinf", classify, QOPT_CMPF_EQ},
    {"math.isnan", is_nan},
    {"math.round", round_away},
};

static converter find_converter(const char *name) {
  for (int i = 0; i < QOPT_COUNT(converters); i++)
    if (strcmp(converters[i].name, name) == 0)
      return converters[i];
  qopt_op_kind kind = qopt_kind_named(name);
  bool is_ours = name[0] != 'q' && qopt_op_describe(kind)->op_class == QOPT_CLASS_ELEMENTWISE;
  return (converter){name, is_ours ? same_op : NULL, kind};
}

bool upstream_align(upstream_importer *im, MlirValue *values, int count) {
  qopt_shape joint = {0};
  for (int i = 0; i < count; i++) {
    if (!qopt_present(values[i]))
      return false;
    qopt_shape shape = qopt_shape_of(values[i]);
    if (joint.rank == 0)
      joint = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
      if (joint.dims[axis] == 1)
        joint.dims[axis] = shape.dims[axis];
      else if (shape.dims[axis] != 1 && !upstream_equate(im, joint.dims[axis], shape.dims[axis]))
        return false;
    }
  }
  for (int i = 0; i < count; i++)
    values[i] = qopt_broadcast_to(&im->b, values[i], joint);
  return true;
}

static MlirValue scalar_constant(upstream_importer *im, MlirOperation op, qopt_format format) {
  MlirAttribute value = qopt_attr(op, "value");
  if (!qopt_is_number_attr(value))
    return upstream_decline(im, "it is neither a number nor a tensor in one of qopt's formats");
  return qopt_format_is_float(format)
             ? qopt_splat(&im->b, format, (qopt_shape){0}, qopt_as_real(value, 0))
             : qopt_splat_int(&im->b, format, (qopt_shape){0}, qopt_as_int(value, 0));
}

MlirValue upstream_elementwise(upstream_importer *im, MlirOperation op) {
  MlirType type = mlirValueGetType(qopt_result(op));
  qopt_format to = upstream_format(type);
  if (!to)
    return upstream_decline(im, "%s is not in one of qopt's formats", qopt_print_type(type).text);
  if (upstream_is(op, "arith.constant"))
    return scalar_constant(im, op, to);
  converter found = find_converter(qopt_op_name(op));
  if (!found.convert)
    return upstream_decline(im, "qopt has nothing like %s", qopt_op_name(op));

  MlirValue values[3] = {0};
  for (int i = 0; i < qopt_num_operands(op); i++)
    values[i] = upstream_tensor(im, qopt_operand(op, i));
  if (!upstream_align(im, values, qopt_num_operands(op)))
    return QOPT_NO_VALUE;
  qopt_format from = qopt_format_of(values[0]);
  if (!found.takes_any_format && !qopt_format_is_arithmetic(from))
    return upstream_decline(im, "qopt does not compute in %s", qopt_format_name(from));
  return found.convert(
      &(operands){im, &im->b, op, values[0], values[1], values[2], from, to, found.variant});
}

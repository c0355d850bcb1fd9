#include "import/aten/eager.h"

#include "dialect/constant.h"

#include <math.h>

// ---- Formats ----

/// Bools, then integers, then floats.
static int category(qopt_format format) {
  return qopt_format_is_float(format) ? 2 : format != QOPT_BOOL;
}

qopt_format aten_promote(aten_node *n, qopt_format a, qopt_format b) {
  if (category(a) != category(b))
    return category(a) > category(b) ? a : b;
  if (qopt_format_contains(a, b) || qopt_format_contains(b, a))
    return qopt_format_contains(a, b) ? a : b;
  if (qopt_format_bits(a) == 16 && qopt_format_is_float(a))
    return QOPT_F32;
  if (qopt_format_bits(a) == 8 && !qopt_format_is_float(a))
    return QOPT_I16;
  aten_refuse(n, "%s and %s have no common type", qopt_format_name(a), qopt_format_name(b));
}

/// Numbers yield to tensors without axes, and those to other tensors.
static int priority(aten_operand x) {
  return !qopt_present(x.tensor) ? 0 : qopt_shape_of(x.tensor).rank == 0 ? 1 : 2;
}

qopt_format aten_result_type(aten_node *n, aten_operand x, aten_operand y) {
  if (priority(x) < priority(y))
    return aten_result_type(n, y, x);
  if (priority(x) == priority(y))
    return aten_promote(n, x.format, y.format);
  if (category(y.format) <= category(x.format))
    return x.format;
  return priority(y) == 0 && y.format == QOPT_F64 ? n->default_float : y.format;
}

qopt_format aten_math_format(qopt_format format) {
  return format == QOPT_F64 ? QOPT_F64 : QOPT_F32;
}

qopt_format aten_carrier(qopt_format format) {
  if (format != QOPT_BOOL && qopt_format_is_arithmetic(format))
    return format;
  return qopt_format_is_float(format) ? QOPT_F32 : QOPT_I32;
}

MlirValue aten_cast(aten_node *n, MlirValue x, qopt_format format) {
  return qopt_cast_with(n->b, x, format, format == QOPT_E4M3, false);
}

MlirValue aten_widen(aten_node *n, MlirValue x) {
  return aten_cast(n, x, aten_math_format(qopt_format_of(x)));
}

// ---- Shapes ----

static _Noreturn void refuse_shapes(aten_node *n, const char *action, qopt_shape a, qopt_shape b) {
  aten_refuse(n, "cannot show that %s %s %s", qopt_print_shape(a).text, action,
              qopt_print_shape(b).text);
}

MlirValue aten_reshape(aten_node *n, MlirValue x, qopt_shape shape) {
  qopt_dim count = qopt_shape_count(shape);
  if (count == QOPT_DIM_INVALID || count != qopt_count_of(x))
    refuse_shapes(n, "has as many elements as", qopt_shape_of(x), shape);
  return qopt_reshape(n->b, x, shape);
}

qopt_shape aten_broadcast_shapes(aten_node *n, qopt_shape a, qopt_shape b) {
  qopt_shape joint = a.rank >= b.rank ? a : b, other = a.rank >= b.rank ? b : a;
  for (int axis = 0; axis < other.rank; axis++) {
    qopt_dim *length = &joint.dims[joint.rank - other.rank + axis];
    if (*length == 1)
      *length = other.dims[axis];
    else if (other.dims[axis] != 1 && other.dims[axis] != *length)
      refuse_shapes(n, "broadcasts with", a, b);
  }
  return joint;
}

static qopt_shape shape_of(aten_operand x) {
  return qopt_present(x.tensor) ? qopt_shape_of(x.tensor) : (qopt_shape){0};
}

MlirValue aten_expand(aten_node *n, aten_operand x, qopt_format format, qopt_shape shape) {
  if (x.is_dynamic)
    return qopt_splat_dim(n->b, format, shape, x.integer);
  if (!qopt_present(x.tensor) && format == QOPT_E4M3 && fabs(x.real) > 448)
    x = aten_of_real(copysign(448, x.real));
  if (!qopt_present(x.tensor))
    return x.format == QOPT_F64 ? qopt_splat(n->b, format, shape, x.real)
                                : qopt_splat_int(n->b, format, shape, x.integer);
  if (!qopt_shape_equal(aten_broadcast_shapes(n, shape_of(x), shape), shape))
    refuse_shapes(n, "broadcasts to", shape_of(x), shape);
  return qopt_broadcast_to(n->b, aten_cast(n, x.tensor, format), shape);
}

bool aten_is_uniform(aten_operand x, double *number) {
  *number = x.real;
  return qopt_present(x.tensor) ? qopt_match_splat(x.tensor, number) : !x.is_dynamic;
}

qopt_block aten_block(aten_node *n, const char *name, qopt_shape shape) {
  qopt_block block = {0};
  block.rank = aten_sizes(n, name, block.size, QOPT_MAX_RANK);
  if (block.rank != shape.rank)
    aten_reject(n, "'%s' has %d entries for the shape %s", name, block.rank,
                qopt_print_shape(shape).text);
  for (int axis = 0; axis < shape.rank; axis++) {
    qopt_dim size = block.size[axis], length = shape.dims[axis];
    if (size == length)
      block.size[axis] = QOPT_WHOLE_AXIS;
    else if (size <= 0 || !qopt_dim_is_static(size) || !qopt_dim_divides(size, length))
      (qopt_dim_is_static(length) && qopt_dim_is_static(size) ? aten_reject : aten_refuse)(
          n, "blocks of %s do not divide axis %d of %s", qopt_print_dim(size).text, axis,
          qopt_print_shape(shape).text);
  }
  return qopt_block_canonical(block, shape);
}

// ---- Operations ----

static const struct {
  qopt_op_kind on_floats, on_integers, on_bools;
} binary_ops[] = {
    [ATEN_ADD] = {QOPT_OP_ADDF, QOPT_OP_ADDI, QOPT_OP_ORI},
    [ATEN_SUB] = {QOPT_OP_SUBF, QOPT_OP_SUBI},
    [ATEN_MUL] = {QOPT_OP_MULF, QOPT_OP_MULI, QOPT_OP_ANDI},
    [ATEN_DIV] = {QOPT_OP_DIVF, QOPT_OP_DIVSI},
    [ATEN_FMOD] = {QOPT_OP_REMF, QOPT_OP_REMSI},
    [ATEN_MAXIMUM] = {QOPT_OP_MAXIMUMF, QOPT_OP_MAXSI, QOPT_OP_ORI},
    [ATEN_MINIMUM] = {QOPT_OP_MINIMUMF, QOPT_OP_MINSI, QOPT_OP_ANDI},
    [ATEN_AND] = {QOPT_OP_UNKNOWN, QOPT_OP_ANDI, QOPT_OP_ANDI},
    [ATEN_OR] = {QOPT_OP_UNKNOWN, QOPT_OP_ORI, QOPT_OP_ORI},
    [ATEN_XOR] = {QOPT_OP_UNKNOWN, QOPT_OP_XORI, QOPT_OP_XORI},
    [ATEN_COPYSIGN] = {QOPT_OP_COPYSIGN},
};

/// `x` promoted to `format`, and held in that format's carrier.
static MlirValue carried(aten_node *n, aten_operand x, qopt_format format, qopt_format carrier,
                         qopt_shape shape) {
  if (qopt_present(x.tensor) || x.is_dynamic)
    x = aten_of(aten_expand(n, x, format, shape_of(x)));
  else if (carrier != format)
    x = aten_of_real(qopt_format_decode(format, qopt_format_encode(format, x.real, false)));
  return aten_expand(n, x, carrier, shape);
}

/// When a 16-bit float is multiplied or divided by one number, that number is only rounded to f32.
static bool keeps_wide_scalar(aten_binary_kind kind, aten_operand y, qopt_format format) {
  if ((kind != ATEN_MUL && kind != ATEN_DIV) || (format != QOPT_BF16 && format != QOPT_F16) ||
      qopt_shape_count(shape_of(y)) != 1 || qopt_format_contains(format, y.format))
    return false;
  double number;
  return !aten_is_uniform(y, &number) ||
         qopt_format_decode(format, qopt_format_encode(format, number, false)) != (float)number;
}

MlirValue aten_binary_in(aten_node *n, aten_binary_kind kind, aten_operand x, aten_operand y,
                         qopt_format format) {
  qopt_shape shape = aten_broadcast_shapes(n, shape_of(x), shape_of(y));
  qopt_op_kind op = qopt_format_is_float(format) ? binary_ops[kind].on_floats
                    : format == QOPT_BOOL        ? binary_ops[kind].on_bools
                                                 : binary_ops[kind].on_integers;
  if (!op)
    aten_refuse(n, "it is not defined on %s", qopt_format_name(format));
  if ((kind == ATEN_MUL || kind == ATEN_DIV) && !qopt_present(y.tensor) && y.real == 1)
    return aten_expand(n, x, format, shape);

  bool is_wide = keeps_wide_scalar(kind, y, format);
  qopt_format carrier = is_wide ? QOPT_F32 : format == QOPT_BOOL ? format : aten_carrier(format);
  MlirValue left = carried(n, x, format, carrier, shape);
  MlirValue right = carried(n, y, is_wide ? carrier : format, carrier, shape);
  return aten_cast(n, qopt_binary(n->b, op, left, right), format);
}

MlirValue aten_binary(aten_node *n, aten_binary_kind kind, MlirValue x, MlirValue y) {
  return aten_binary_in(n, kind, aten_of(x), aten_of(y),
                        aten_result_type(n, aten_of(x), aten_of(y)));
}

MlirValue aten_binary_with(aten_node *n, aten_binary_kind kind, MlirValue x, double y) {
  return aten_binary_in(n, kind, aten_of(x), aten_of_real(y), qopt_format_of(x));
}

MlirValue aten_compare(aten_node *n, aten_relation relation, aten_operand x, aten_operand y) {
  static const qopt_predicate predicates[][2] = {
      [ATEN_EQ] = {QOPT_CMPI_EQ, QOPT_CMPF_EQ}, [ATEN_NE] = {QOPT_CMPI_NE, QOPT_CMPF_NE},
      [ATEN_LT] = {QOPT_CMPI_LT, QOPT_CMPF_LT}, [ATEN_LE] = {QOPT_CMPI_LE, QOPT_CMPF_LE},
      [ATEN_GT] = {QOPT_CMPI_GT, QOPT_CMPF_GT}, [ATEN_GE] = {QOPT_CMPI_GE, QOPT_CMPF_GE}};
  qopt_format format = aten_result_type(n, x, y), carrier = aten_carrier(format);
  qopt_shape shape = aten_broadcast_shapes(n, shape_of(x), shape_of(y));
  MlirValue left = carried(n, x, format, carrier, shape);
  MlirValue right = carried(n, y, format, carrier, shape);
  return qopt_compare(n->b, predicates[relation][qopt_format_is_float(format)], left, right);
}

MlirValue aten_where(aten_node *n, MlirValue condition, aten_operand x, aten_operand y,
                     qopt_format format) {
  MlirValue if_true = aten_expand(n, x, format, qopt_shape_of(condition));
  MlirValue if_false = aten_expand(n, y, format, qopt_shape_of(condition));
  return qopt_select(n->b, condition, if_true, if_false);
}

MlirValue aten_clamp(aten_node *n, MlirValue x, double min, double max) {
  qopt_format format = qopt_format_of(x);
  if (isnan(min) || isnan(max))
    return qopt_splat_like(n->b, x, NAN);
  MlirValue wide = aten_cast(n, x, aten_carrier(format));
  return aten_cast(n, qopt_clamp(n->b, wide, fmin(min, max), max), format);
}

MlirValue aten_reciprocal(aten_node *n, MlirValue x) {
  return aten_binary_in(n, ATEN_DIV, aten_of_real(1), aten_of(x), qopt_format_of(x));
}

MlirValue aten_extreme(aten_node *n, qopt_reduce_kind kind, MlirValue x, qopt_block block) {
  qopt_format format = qopt_format_of(x);
  MlirValue wide = format == QOPT_BOOL ? x : aten_cast(n, x, aten_carrier(format));
  // PyTorch has no maximum of nothing, so this holds for dynamic lengths too.
  MlirOperation magnitudes = qopt_produced_by(qopt_skip_reshapes(wide), QOPT_OP_ABSF);
  if (kind == QOPT_MAX && qopt_present(magnitudes)) {
    kind = QOPT_ABSMAX;
    wide = qopt_reshape(n->b, qopt_operand(magnitudes, 0), qopt_shape_of(wide));
  }
  return aten_cast(n, qopt_reduce(n->b, kind, wide, block), format);
}

MlirValue aten_mean(aten_node *n, MlirValue x, qopt_block block, double correction) {
  qopt_dim count = 1;
  for (int axis = 0; axis < block.rank; axis++)
    count = qopt_dim_mul(count, qopt_block_length(block, qopt_shape_of(x), axis));
  MlirValue sum = qopt_reduce(n->b, QOPT_SUM, x, block);
  if (qopt_dim_is_static(count))
    return aten_binary_with(n, ATEN_DIV, sum, fmax((double)count - correction, 0));
  MlirValue divisor = qopt_splat_dim(n->b, qopt_format_of(x), qopt_shape_of(sum), count);
  if (correction != 0)
    divisor = aten_clamp(n, aten_binary_with(n, ATEN_SUB, divisor, correction), 0, INFINITY);
  return aten_binary(n, ATEN_DIV, sum, divisor);
}

// Steps that compute: elementwise ops and reductions.
#include "test/fuzz/generator.h"

#include <math.h>

static qopt_op_kind kind_between(generator *g, qopt_op_kind first, qopt_op_kind last) {
  return (qopt_op_kind)(first + below(g, last - first + 1));
}

static MlirValue partner_of(generator *g, MlirValue x) {
  return partner(g, qopt_format_of(x), qopt_shape_of(x));
}

/// The contract leaves a computed NaN's sign and payload open, so no op may expose them.
static MlirValue without_nan(generator *g, MlirValue x) {
  if (!qopt_format_is_float(qopt_format_of(x)))
    return x;
  MlirValue wide = qopt_cast(g->b, x, QOPT_F32);
  return qopt_select(g->b, qopt_compare(g->b, QOPT_CMPF_UNORDERED, wide, wide),
                     qopt_splat_like(g->b, x, 1), x);
}

static MlirValue binary(generator *g, qopt_op_kind kind, MlirValue x) {
  MlirValue y = partner_of(g, x);
  return one_in(g, 4) ? qopt_binary(g->b, kind, y, x) : qopt_binary(g->b, kind, x, y);
}

MlirValue any_arithmetic_on(generator *g, MlirValue x) {
  if (!qopt_format_is_float(qopt_format_of(x)))
    return one_in(g, 12) ? qopt_unary(g->b, QOPT_OP_ABSI, x)
                         : binary(g, kind_between(g, QOPT_OP_ADDI, QOPT_OP_MINSI), x);
  switch (below(g, 12)) {
  case 0:
    return qopt_unary(g->b, kind_between(g, QOPT_OP_FLOOR, QOPT_OP_RSQRT), x);
  case 1:
    return qopt_unary(g->b, kind_between(g, QOPT_OP_EXP, QOPT_OP_COS), x);
  case 2:
    return qopt_unary(g->b, one_in(g, 2) ? QOPT_OP_NEGF : QOPT_OP_ABSF, x);
  case 3:
    return binary(g, one_in(g, 2) ? QOPT_OP_MAXIMUMF : QOPT_OP_MINIMUMF, x);
  case 4:
    if (one_in(g, 2))
      return binary(g, one_in(g, 2) ? QOPT_OP_REMF : QOPT_OP_POWF, x);
    return qopt_binary(g->b, QOPT_OP_COPYSIGN, x, without_nan(g, partner_of(g, x)));
  default:
    return binary(g, kind_between(g, QOPT_OP_ADDF, QOPT_OP_DIVF), x);
  }
}

static MlirValue float_arithmetic(generator *g) {
  return any_arithmetic_on(g, pick_float(g));
}

static MlirValue pick_integer(generator *g) {
  MlirValue x = pick(g);
  qopt_format format = qopt_format_of(x);
  bool suits =
      !qopt_format_is_float(format) && qopt_format_is_arithmetic(format) && format != QOPT_BOOL;
  return suits ? x : qopt_cast(g->b, x, any_integer(g));
}

static MlirValue integer_arithmetic(generator *g) {
  return any_arithmetic_on(g, pick_integer(g));
}

static MlirValue pick_number(generator *g) {
  return one_in(g, 4) ? pick_integer(g) : pick_float(g);
}

static MlirValue comparison(generator *g, MlirValue x) {
  int predicate = (int)below(g, qopt_format_is_float(qopt_format_of(x)) ? 16 : 10);
  return qopt_compare(g->b, (qopt_predicate)predicate, x, partner_of(g, x));
}

static MlirValue choice(generator *g) {
  MlirValue x = pick_number(g), condition = comparison(g, x);
  if (one_in(g, 3)) {
    qopt_op_kind kind = kind_between(g, QOPT_OP_ANDI, QOPT_OP_XORI);
    condition = qopt_binary(g->b, kind, condition, comparison(g, x));
  }
  if (one_in(g, 4))
    return condition;
  if (one_in(g, 4))
    x = qopt_cast(g->b, x, any_format(g));
  return qopt_select(g->b, condition, x, partner_of(g, x));
}

static MlirValue clamp(generator *g) {
  MlirValue x = pick_number(g);
  double bounds[2] = {-INFINITY, INFINITY};
  for (int i = 0; i < 2; i++) {
    double bound = any_number(g, qopt_format_of(x));
    if (isfinite(bound) && !one_in(g, 3))
      bounds[i] = bound;
  }
  return qopt_clamp(g->b, x, bounds[0], bounds[1]);
}

static MlirValue cast(generator *g) {
  MlirValue x = pick(g);
  qopt_format from = qopt_format_of(x), to = one_in(g, 3) ? any_float(g) : any_format(g);
  MlirValue y = qopt_cast_with(g->b, x, to, qopt_format_is_float(to) && one_in(g, 3), false);
  return one_in(g, 3) ? qopt_cast(g->b, y, from) : y;
}

static MlirValue cast_wrapping_nan(generator *g) {
  MlirValue x = new_argument(g, QOPT_F32, any_shape(g, 2), (contents){NUMBERS});
  return qopt_cast_with(g->b, x, ONE_OF(g, qopt_format, QOPT_E2M1, QOPT_E2M3, QOPT_E3M2), true,
                        true);
}

static MlirValue bitcast(generator *g) {
  MlirValue x = pick(g);
  qopt_format from = qopt_format_of(x), to = any_format(g);
  qopt_shape shape = qopt_shape_of(x);
  qopt_dim from_size = (qopt_dim)qopt_format_bytes(from, 2), to_size = qopt_format_bytes(to, 2);
  bool fits =
      from_size == to_size ||
      (shape.rank > 0 && qopt_dim_divides(to_size, qopt_dim_mul(qopt_last_dim(shape), from_size)));
  // The two spare bits of a 6-bit code's byte have no meaning.
  if (!fits || from == QOPT_BOOL || to == QOPT_BOOL || qopt_format_bits(to) == 6)
    return QOPT_NO_VALUE;
  return qopt_bitcast(g->b, without_nan(g, x), to);
}

static MlirValue position(generator *g) {
  MlirValue x = pick_float_of_rank(g, 1);
  qopt_shape shape = qopt_shape_of(x);
  int axis = (int)below(g, shape.rank);
  MlirValue y = one_in(g, 3) ? qopt_splat_dim(g->b, QOPT_I64, shape, shape.dims[axis])
                             : qopt_iota(g->b, shape, axis);
  return qopt_binary(g->b, QOPT_OP_ADDF, x, qopt_cast(g->b, y, qopt_format_of(x)));
}

/// A reduction, which is often spread back over its source as a norm's is.
static MlirValue reduction(generator *g) {
  MlirValue x = one_in(g, 16) ? comparison(g, pick_number(g)) : pick_number(g);
  qopt_format format = qopt_format_of(x);
  bool is_float = qopt_format_is_float(format);
  qopt_reduce_kind kind = (qopt_reduce_kind)below(g, is_float ? 4 : 3);
  if (kind == QOPT_SUM && qopt_format_bits(format) < 32)
    x = qopt_cast(g->b, x, is_float ? QOPT_F32 : QOPT_I32);
  qopt_shape shape = qopt_shape_of(x);
  qopt_block block = any_block(g, shape);
  MlirValue y = qopt_reduce(g->b, kind, x, block);
  if (format == QOPT_BOOL || one_in(g, 3))
    return y;
  if (one_in(g, 2))
    y = any_arithmetic_on(g, offer(g, y));
  qopt_op_kind op = is_float ? kind_between(g, QOPT_OP_ADDF, QOPT_OP_DIVF) : QOPT_OP_SUBI;
  return qopt_binary(g->b, op, x, qopt_broadcast_blocks(g->b, y, shape, block));
}

const step math_steps[] = {{float_arithmetic, 20},
                           {integer_arithmetic, 5},
                           {choice, 4},
                           {clamp, 3},
                           {cast, 12},
                           {cast_wrapping_nan, 1},
                           {bitcast, 6},
                           {position, 2},
                           {reduction, 16},
                           {NULL, 0}};

#include "lowering/emit/elementwise.h"

#include "dialect/constant.h"
#include "lowering/emit/formats.h"
#include "lowering/emit/transcendental.h"
#include "lowering/target/hooks.h"

#include <math.h>
#include <string.h>

/// Calls libm's f64 function for each lane, for the rarer functions and for f64 itself.
static MlirValue call_libm(qopt_emitter *e, qopt_op_kind kind, const MlirValue *operands,
                           int count) {
  const char *name = kind == QOPT_OP_POWF   ? "pow"
                     : kind == QOPT_OP_REMF ? "fmod"
                                            : qopt_op_describe(kind)->name + strlen("math.");
  MlirValue own = QOPT_ASK_TARGET(e, call_math, name, operands, count);
  if (qopt_present(own))
    return own;
  int lanes = lanes_of(operands[0]);
  MlirValue slots[2], scalars[2], all = QOPT_NO_VALUE;
  for (int i = 0; i < count; i++) {
    slots[i] = emit_stack_slot(e, e->f64, lanes);
    emit_store(e, emit_as(e, "arith.extf", operands[i], e->f64), slots[i], all);
  }
  MlirValue results = emit_stack_slot(e, e->f64, lanes);
  qopt_scope lane = emit_for(e, emit_i64(e, 0), emit_i64(e, lanes), 1);
  for (int i = 0; i < count; i++)
    scalars[i] = emit_load(e, e->f64, emit_address(e, slots[i], e->f64, lane.index), all);
  emit_store(e, emit_runtime_call(e, name, e->f64, scalars, count),
             emit_address(e, results, e->f64, lane.index), all);
  emit_end(e, lane);
  return emit_as(e, "arith.truncf", emit_load(e, vector_of(e->f64, lanes), results, all),
                 element_of(operands[0]));
}

/// Adding and subtracting a large number rounds, on a target with no instruction for it.
static MlirValue round_by_adding(qopt_emitter *e, MlirValue x) {
  MlirValue large = real_like(e, x, qopt_same(element_of(x), e->f32) ? 0x1p23 : 0x1p52);
  MlirValue a = emit_unary(e, "math.absf", x);
  MlirValue rounded = emit_sub(e, emit_add(e, a, large), large);
  return emit_select(e, emit_compare(e, QOPT_CMPF_LT, a, large),
                     emit_binary(e, "math.copysign", rounded, x), x);
}

static MlirValue bound(qopt_emitter *e, MlirOperation clamp, const char *name, int lanes) {
  qopt_format format = qopt_format_of(qopt_result(clamp));
  return emit_code(e, format, qopt_format_encode(format, qopt_real_of(clamp, name, 0), false),
                   lanes);
}

static MlirValue emit_clamp(qopt_emitter *e, MlirOperation op, MlirValue x) {
  if (qopt_has_attr(op, "min"))
    x = emit_max(e, x, bound(e, op, "min", lanes_of(x)));
  return qopt_has_attr(op, "max") ? emit_min(e, x, bound(e, op, "max", lanes_of(x))) : x;
}

static MlirValue emit_bitcast(qopt_emitter *e, MlirValue x, qopt_format from, qopt_format to) {
  MlirValue stored = emit_to_memory(e, x, from);
  return emit_from_memory(e, emit_as(e, "arith.bitcast", stored, memory_type(e, to)), to);
}

/// Division by zero gives 0, and the most negative number over -1 wraps. Neither may trap.
static MlirValue emit_divide(qopt_emitter *e, qopt_op_kind kind, MlirValue x, MlirValue y) {
  MlirValue one = int_like(e, y, 1);
  MlirValue is_special = emit_compare(e, QOPT_CMPI_UNSIGNED_LE, emit_add(e, y, one), one);
  MlirValue result =
      emit_binary(e, qopt_op_describe(kind)->name, x, emit_select(e, is_special, one, y));
  return kind == QOPT_OP_DIVSI ? emit_select(e, is_special, emit_mul(e, x, y), result) : result;
}

static MlirValue emit_shift(qopt_emitter *e, qopt_op_kind kind, MlirValue x, MlirValue y) {
  MlirValue last = int_like(e, y, mlirIntegerTypeGetWidth(element_of(x)) - 1);
  MlirValue amount = emit_binary(e, "arith.minui", y, last);
  if (kind == QOPT_OP_SHRSI)
    return emit_binary(e, "arith.shrsi", x, amount);
  return emit_select(e, emit_compare(e, QOPT_CMPI_UNSIGNED_LE, y, last),
                     emit_binary(e, "arith.shli", x, amount), int_like(e, x, 0));
}

/// Writes x * Inf as x / 0, which has the same value. LLVM 22 assumes that it knows the product's
/// sign, even for the NaN of 0 * Inf, and then drops the absolute value that encoding relies on.
static MlirValue emit_multiply(qopt_emitter *e, MlirOperation op, const MlirValue *operands) {
  double factor;
  for (int i = 0; i < 2; i++)
    if (qopt_match_splat(qopt_operand(op, i), &factor) && isinf(factor))
      return emit_div(e, operands[1 - i], real_like(e, operands[i], 1 / factor));
  return emit_mul(e, operands[0], operands[1]);
}

/// Computes the op in its register type. The caller rounds or wraps the result to its format.
static MlirValue emit_arithmetic(qopt_emitter *e, MlirOperation op, const MlirValue *operands) {
  qopt_op_kind kind = qopt_kind(op);
  MlirValue x = operands[0];
  int count = qopt_num_operands(op);
  if (qopt_is_inexact(op) || kind == QOPT_OP_REMF) {
    MlirValue inlined =
        qopt_same(element_of(x), e->f32) ? emit_transcendental(e, kind, x) : QOPT_NO_VALUE;
    return qopt_present(inlined) ? inlined : call_libm(e, kind, operands, count);
  }
  switch (kind) {
  case QOPT_OP_MULF:
    return emit_multiply(e, op, operands);
  case QOPT_OP_RSQRT:
    return emit_div(e, real_like(e, x, 1), emit_unary(e, "math.sqrt", x));
  case QOPT_OP_DIVSI:
  case QOPT_OP_REMSI:
    return emit_divide(e, kind, x, operands[1]);
  case QOPT_OP_SHLI:
  case QOPT_OP_SHRSI:
    return emit_shift(e, kind, x, operands[1]);
  default:
    return qopt_build(&e->b, qopt_op_name(op), operands, count, QOPT_RESULT(type_of(x)));
  }
}

MlirValue emit_elementwise(qopt_emitter *e, MlirOperation op, const MlirValue *operands) {
  MlirValue x = operands[0];
  qopt_format from = qopt_format_of(qopt_operand(op, 0)), to = qopt_format_of(qopt_result(op));
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_ROUNDEVEN && !e->target->has_rounding)
    return round_by_adding(e, x);
  MlirValue product = kind == QOPT_OP_MULF && to == QOPT_BF16
                          ? QOPT_ASK_TARGET(e, multiply_bf16, x, operands[1])
                          : QOPT_NO_VALUE;
  if (qopt_present(product))
    return product;
  switch (kind) {
  case QOPT_OP_CAST:
    return emit_cast(e, x, from, to, qopt_has_attr(op, "saturate"), qopt_has_attr(op, "wrap_nan"));
  case QOPT_OP_BITCAST:
    return emit_bitcast(e, x, from, to);
  case QOPT_OP_CLAMP:
    return emit_clamp(e, op, x);
  case QOPT_OP_SELECT:
    return emit_select(e, x, operands[1], operands[2]);
  case QOPT_OP_CMPF:
  case QOPT_OP_CMPI:
    return emit_compare(e, qopt_int_of(op, "predicate", 0), x, operands[1]);
  case QOPT_OP_NEGF:
  case QOPT_OP_ABSF:
  case QOPT_OP_COPYSIGN:
  case QOPT_OP_MAXIMUMF:
  case QOPT_OP_MINIMUMF:
  case QOPT_OP_FLOOR:
  case QOPT_OP_CEIL:
  case QOPT_OP_TRUNC:
  case QOPT_OP_ROUNDEVEN: // These give a value that the format holds.
    return emit_arithmetic(e, op, operands);
  default:
    return emit_narrow(e, emit_arithmetic(e, op, operands), to);
  }
}

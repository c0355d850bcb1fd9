// What the verifier could not prove of dynamic sizes is checked at the start of each call.
#include "dialect/kernel.h"
#include "dialect/requirements.h"
#include "lowering/emit/entry.h"

/// `value` must be in [0, limit), unless `count` is zero.
typedef struct range_check {
  struct {
    qopt_dim value, limit, count;
  } key;
} range_check;

static void require(qopt_entry_writer *w, range_check **done, MlirOperation op, const char *what,
                    range_check check) {
  qopt_emitter *e = &w->e;
  if (hmgeti(*done, check.key) >= 0)
    return;
  hmputs(*done, check);
  qopt_scope sound = emit_if_ok(w);
  MlirValue value = emit_dim(e, check.key.value), limit = emit_dim(e, check.key.limit);
  MlirValue is_read = emit_compare(e, QOPT_CMPI_NE, emit_dim(e, check.key.count), emit_i64(e, 0));
  qopt_scope outside =
      emit_if(e, emit_binary(e, "arith.andi", is_read,
                             emit_compare(e, QOPT_CMPI_UNSIGNED_GE, value, limit)));
  emit_range_failure(w, op, what, value, limit);
  emit_end(e, outside);
  emit_end(e, sound);
}

/// Computes a dynamic length in f64, where it cannot overflow.
static MlirValue emit_estimate(qopt_emitter *e, qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  MlirValue sum = emit_real(e, e->f64, 0);
  for (const qopt_term *term = polynomial.terms; term < polynomial.terms + polynomial.num_terms;
       term++) {
    MlirValue product = emit_real(e, e->f64, (double)term->coefficient);
    for (const qopt_factor *factor = term->factors; factor < term->factors + term->num_factors;
         factor++)
      product =
          emit_mul(e, product,
                   factor->divisor ? emit_div(e, emit_estimate(e, factor->of),
                                              emit_real(e, e->f64, (double)factor->divisor))
                                   : emit_as(e, "arith.sitofp", emit_dim(e, factor->of), e->f64));
    sum = emit_add(e, sum, product);
  }
  return sum;
}

/// Fails the call if `count` passes QOPT_MAX_ELEMENTS. Below that, no index or size can overflow.
static void require_countable(qopt_entry_writer *w, range_check **done, MlirOperation op,
                              qopt_dim count) {
  qopt_emitter *e = &w->e;
  range_check check = {{count, QOPT_DIM_INVALID}};
  if (qopt_dim_is_static(count) || hmgeti(*done, check.key) >= 0)
    return;
  hmputs(*done, check);
  qopt_scope sound = emit_if_ok(w);
  MlirValue estimate = emit_estimate(e, count);
  qopt_scope too_many =
      emit_if(e, emit_compare(e, QOPT_CMPF_GT, estimate, emit_real(e, e->f64, QOPT_MAX_ELEMENTS)));
  emit_check(w, op, emit_runtime_call(e, "qopt_fail_too_large", e->i32, QOPT_VALUES(estimate)));
  emit_end(e, too_many);
  emit_end(e, sound);
}

static void check_op(qopt_entry_writer *w, range_check **done, MlirOperation op) {
  if (qopt_kind(op) == QOPT_OP_CALL)
    QOPT_EACH_OP(inner, qopt_body(qopt_callee(op)))
      check_op(w, done, inner);
  if (qopt_class(op) == QOPT_CLASS_OTHER)
    return;
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  for (int axis = 0; axis < shape.rank; axis++)
    if (!qopt_dim_is_static(shape.dims[axis]) && !qopt_dim_at_most(0, shape.dims[axis]))
      require(w, done, op, "with these inputs, the length",
              (range_check){{shape.dims[axis], QOPT_MAX_ELEMENTS, 1}});
  require_countable(w, done, op, qopt_shape_count(shape));
  if (qopt_kind(op) != QOPT_OP_SLICE)
    return;

  int axis = qopt_axis_of(op);
  qopt_dim limit = qopt_shape_of(qopt_operand(op, 0)).dims[axis], count = shape.dims[axis];
  qopt_dim first = qopt_as_dim(qopt_attr(op, "start"));
  qopt_dim last =
      qopt_dim_add(first, qopt_dim_mul(qopt_dim_sub(count, 1), qopt_int_of(op, "step", 1)));
  if (!qopt_dim_at_most(0, first))
    require(w, done, op, "index", (range_check){{first, limit, count}});
  if (!qopt_dim_at_most(qopt_dim_add(last, 1), limit))
    require(w, done, op, "index", (range_check){{last, limit, count}});
}

static void check_requirement(qopt_entry_writer *w, qopt_requirement requirement) {
  qopt_emitter *e = &w->e;
  qopt_scope sound = emit_if_ok(w);
  qopt_scope unmet = emit_if(e, emit_compare(e, requirement.nonzero ? QOPT_CMPI_EQ : QOPT_CMPI_LT,
                                             emit_dim(e, requirement.size), emit_i64(e, 0)));
  MlirValue status = emit_i64(e, qopt_requirement_status(requirement));
  MlirValue text = emit_string(e, requirement.text);
  emit_store(e, emit_runtime_call(e, "qopt_fail_requirement", e->i32, QOPT_VALUES(status, text)),
             w->status, QOPT_NO_VALUE);
  emit_end(e, unmet);
  emit_end(e, sound);
}

void emit_size_checks(qopt_entry_writer *w, MlirOperation function) {
  for (int i = 0; i < qopt_num_requirements(function); i++)
    check_requirement(w, qopt_requirement_of(function, i));
  range_check *done = NULL;
  if (w->sizes.count > 0)
    QOPT_EACH_OP(op, qopt_body(function))
      check_op(w, &done, op);
  hmfree(done);
}

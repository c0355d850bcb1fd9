#include "lowering/plan/buffers.h"

#include "dialect/function.h"
#include "dialect/kernel.h"

static qopt_dim bytes_for(qopt_format format, qopt_dim count) {
  return qopt_format_bits(format) == 4
             ? qopt_dim_ceil_div(count, 2)
             : qopt_dim_mul(count, (qopt_dim)qopt_format_bytes(format, 1));
}

qopt_dim qopt_bytes_of(MlirValue value) {
  return bytes_for(qopt_format_of(value), qopt_count_of(value));
}

MlirValue qopt_buffer_owner(MlirValue value, qopt_dim *offset) {
  qopt_layout layout = qopt_layout_of(value);
  qopt_dim elements = layout.offset;
  MlirValue outer = QOPT_NO_VALUE;
  MlirOperation producer = qopt_producer(layout.base), user = qopt_only_user(layout.base);
  if (qopt_kind(producer) == QOPT_OP_BITCAST) {
    outer = qopt_operand(producer, 0);
  } else if (qopt_kind(user) == QOPT_OP_TRANSPOSE && qopt_is_placed(user)) {
    outer = qopt_result(user);
  } else if (qopt_kind(user) == QOPT_OP_CONCAT && qopt_kind(producer) == QOPT_OP_CALL) {
    outer = qopt_result(user);
    int axis = qopt_axis_of(user);
    for (int i = 0; !qopt_same(qopt_operand(user, i), layout.base); i++)
      elements = qopt_dim_add(
          elements, qopt_shape_span(qopt_shape_of(qopt_operand(user, i)), axis, layout.shape.rank));
  }
  *offset = qopt_dim_add(*offset, bytes_for(qopt_format_of(value), elements));
  return qopt_present(outer) ? qopt_buffer_owner(outer, offset) : layout.base;
}

static MlirValue owner_of(MlirValue value) {
  return qopt_buffer_owner(value, &(qopt_dim){0});
}

typedef struct lifetime {
  const void *key;
  MlirValue value;
  int first, last; ///< The first and last launch that use it.
} lifetime;

static void touch(lifetime **lifetimes, MlirValue value, int launch) {
  value = owner_of(value);
  if (hmgeti(*lifetimes, value.ptr) < 0)
    hmputs(*lifetimes, ((lifetime){value.ptr, value, launch}));
  hmgetp(*lifetimes, value.ptr)->last = launch;
}

/// A product that only its epilogue or its segments read is never stored.
static bool is_stored(MlirValue value) {
  MlirOperation user = qopt_present(mlirValueGetFirstUse(value))
                           ? mlirOpOperandGetOwner(mlirValueGetFirstUse(value))
                           : QOPT_NO_OP;
  MlirOperation producer = qopt_producer(value);
  if (!qopt_is_product(producer) && !qopt_is_segment(producer))
    return qopt_class(producer) != QOPT_CLASS_SOURCE;
  return !qopt_is_segment(user) && !qopt_present(qopt_epilogue_call(value));
}

static int take_slot(qopt_buffer_plan *plan, int **busy_until, const lifetime *life) {
  qopt_dim bytes = qopt_bytes_of(life->value);
  int best = -1;
  for (int i = 0; i < arrlen(plan->slots); i++) {
    if ((*busy_until)[i] >= life->first)
      continue;
    // The tightest slot that holds it, or failing that one that can grow to.
    bool holds = qopt_dim_at_most(bytes, plan->slots[i]);
    if (holds ? best < 0 || !qopt_dim_at_most(bytes, plan->slots[best]) ||
                    qopt_dim_at_most(plan->slots[i], plan->slots[best])
              : best < 0 && qopt_dim_at_most(plan->slots[i], bytes))
      best = i;
  }
  if (best < 0) {
    best = (int)arrlen(plan->slots);
    arrput(plan->slots, bytes);
    arrput(*busy_until, 0);
  }
  if (!qopt_dim_at_most(bytes, plan->slots[best]))
    plan->slots[best] = bytes;
  (*busy_until)[best] = life->last;
  return best;
}

static bool is_returned(MlirOperation results, MlirValue owner) {
  for (int i = 0; i < qopt_num_operands(results); i++)
    if (qopt_same(owner_of(qopt_operand(results, i)), owner))
      return true;
  return false;
}

/// If `owner` is `argument` after some scatters, and nothing reads a version once the next exists,
/// gives them all the argument's buffer. A cache then costs only the rows that are written.
static bool scatter_in_place(MlirValue owner, MlirValue argument, lifetime **lifetimes,
                             qopt_buffer_plan *plan) {
  MlirOperation scatter = qopt_produced_by(owner, QOPT_OP_SCATTER);
  if (!qopt_present(scatter))
    return false;
  MlirValue target = owner_of(qopt_operand(scatter, 0));
  int launch = hmgets(*lifetimes, owner.ptr).first;
  if (hmgets(*lifetimes, target.ptr).last != launch ||
      qopt_bytes_of(target) != qopt_bytes_of(owner) ||
      qopt_same(owner_of(qopt_operand(scatter, 1)), target) ||
      qopt_same(owner_of(qopt_operand(scatter, 2)), target))
    return false;
  if (!qopt_same(target, argument) &&
      (is_returned(mlirBlockGetTerminator(mlirOperationGetBlock(scatter)), target) ||
       !scatter_in_place(target, argument, lifetimes, plan)))
    return false;
  hmputs(plan->buffers, ((qopt_buffer){owner.ptr, (int)mlirBlockArgumentGetArgNumber(argument)}));
  return true;
}

/// An updated argument is written directly if nothing reads it from then on.
static void place_results(MlirOperation function, lifetime **lifetimes, int end,
                          qopt_buffer_plan *plan) {
  MlirBlock body = qopt_body(function);
  MlirOperation results = mlirBlockGetTerminator(body);
  int output = (int)mlirBlockGetNumArguments(body);
  for (int i = 0; i < qopt_num_operands(results); i++) {
    MlirValue value = qopt_operand(results, i), owner = owner_of(value);
    int updated = qopt_result_updates(function, i), caller = updated < 0 ? output++ : updated;
    if (qopt_count_of(value) == 0 ||
        (updated >= 0 &&
         scatter_in_place(owner, mlirBlockGetArgument(body, updated), lifetimes, plan)))
      continue;
    lifetime *old =
        updated < 0 ? NULL : hmgetp_null(*lifetimes, mlirBlockGetArgument(body, updated).ptr);
    if (old && old->last >= hmgets(*lifetimes, owner.ptr).first) {
      touch(lifetimes, owner, end);
      arrput(plan->write_backs, ((qopt_write_back){i, updated}));
    } else {
      hmputs(plan->buffers, ((qopt_buffer){owner.ptr, caller}));
    }
  }
}

void qopt_plan_buffers(MlirOperation function, const MlirOperation *launches,
                       qopt_buffer_plan *plan) {
  *plan = (qopt_buffer_plan){0};
  MlirBlock body = qopt_body(function);
  for (int i = 0; i < mlirBlockGetNumArguments(body); i++)
    hmputs(plan->buffers, ((qopt_buffer){mlirBlockGetArgument(body, i).ptr, i}));

  lifetime *lifetimes = NULL; // In order of first use.
  int launch = 0;
  for (ptrdiff_t i = 0; i < arrlen(launches); i++) {
    MlirOperation op = launches[i];
    launch += !qopt_present(op);
    for (int k = 0; qopt_present(op) && k < qopt_num_operands(op); k++)
      touch(&lifetimes, qopt_operand(op, k), launch);
    for (intptr_t k = 0; qopt_present(op) && k < mlirOperationGetNumResults(op); k++)
      touch(&lifetimes, mlirOperationGetResult(op, k), launch);
  }
  place_results(function, &lifetimes, launch, plan);

  int *busy_until = NULL;
  for (ptrdiff_t i = 0; i < hmlen(lifetimes); i++) {
    if (hmgeti(plan->buffers, lifetimes[i].key) < 0 && is_stored(lifetimes[i].value)) {
      qopt_buffer temporary = {lifetimes[i].key, -1, take_slot(plan, &busy_until, &lifetimes[i])};
      hmputs(plan->buffers, temporary);
    }
  }
  arrfree(busy_until);
  hmfree(lifetimes);
}

bool qopt_share_buffer(qopt_buffer_plan *plan, MlirValue a, MlirValue b) {
  const qopt_buffer *first = hmgetp_null(plan->buffers, owner_of(a).ptr);
  const qopt_buffer *second = hmgetp_null(plan->buffers, owner_of(b).ptr);
  return first && second && first->caller >= 0 && first->caller == second->caller;
}

void qopt_buffer_plan_free(qopt_buffer_plan *plan) {
  hmfree(plan->buffers);
  arrfree(plan->slots);
  arrfree(plan->write_backs);
}

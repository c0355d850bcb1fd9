// qopt-plan-launches.
#include "lowering/plan/launches.h"

#include "dialect/kernel.h"
#include "dialect/runtime_op.h"
#include "lowering/lowering.h"
#include "lowering/plan/attributes.h"
#include "lowering/target/hooks.h"
#include "lowering/target/launcher.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// ---- Memory ----

static const char *const memory_names[] = {"none", "buffer", "slot", "weight", "packed"};

static qopt_label print_memory(qopt_memory memory) {
  return memory.kind == QOPT_MEMORY_NONE || memory.kind == QOPT_MEMORY_INVALID
             ? qopt_labelf("none")
             : qopt_labelf("%s %d", memory_names[memory.kind], memory.number);
}

static MlirAttribute memory_attr(MlirContext mlir, qopt_memory memory) {
  return qopt_string_attr(mlir, print_memory(memory).text);
}

qopt_memory qopt_as_memory(MlirAttribute attr) {
  const char *text = qopt_as_string(attr, "");
  long number = strtol(text + strcspn(text, " "), NULL, 10);
  for (int kind = 0; kind < QOPT_MEMORY_INVALID && number >= 0 && number < INT_MAX; kind++) {
    qopt_memory memory = {kind, (int)number};
    if (strcmp(text, print_memory(memory).text) == 0)
      return memory;
  }
  return (qopt_memory){QOPT_MEMORY_INVALID};
}

qopt_memory qopt_place_operand(qopt_weight_table *table, MlirOperation op, int operand) {
  const qopt_runtime_op *hooks = qopt_hooks_of(qopt_kind(op));
  int number = hooks && hooks->pack ? hooks->pack(table, op, operand) : QOPT_NOT_PACKED;
  if (number != QOPT_NOT_PACKED)
    return (qopt_memory){number < 0 ? QOPT_MEMORY_INVALID : QOPT_MEMORY_PACKED, number};
  MlirValue owner = qopt_buffer_owner(qopt_operand(op, operand), &(qopt_dim){0});
  if (qopt_class(qopt_producer(owner)) != QOPT_CLASS_SOURCE || qopt_count_of(owner) == 0)
    return (qopt_memory){QOPT_MEMORY_NONE};
  number = qopt_place_constant(table, qopt_producer(owner));
  return (qopt_memory){number < 0 ? QOPT_MEMORY_INVALID : QOPT_MEMORY_WEIGHT, number};
}

static qopt_memory memory_of(qopt_buffer_plan *plan, MlirValue value) {
  const qopt_buffer *buffer =
      hmgetp_null(plan->buffers, qopt_buffer_owner(value, &(qopt_dim){0}).ptr);
  if (!buffer)
    return (qopt_memory){QOPT_MEMORY_NONE};
  return buffer->caller < 0 ? (qopt_memory){QOPT_MEMORY_SLOT, buffer->slot}
                            : (qopt_memory){QOPT_MEMORY_BUFFER, buffer->caller};
}

// ---- Which ops are launched ----

bool qopt_needs_launch(MlirOperation op) {
  const qopt_runtime_op *hooks = qopt_hooks_of(qopt_kind(op));
  return (hooks && hooks->plan) || qopt_is_segment(op) ||
         (qopt_kind(op) == QOPT_OP_CALL && qopt_is_kernel(qopt_callee(op)));
}

bool qopt_follows_product(MlirOperation op) {
  return qopt_is_segment(op) ||
         (qopt_kind(op) == QOPT_OP_CALL && qopt_kernel_epilogue(qopt_callee(op)) >= 0);
}

bool qopt_check_runs(const qopt_target *target, MlirOperation op) {
  qopt_label problem;
  if (!qopt_target_runs(target, op, &problem))
    return qopt_op_error(op, "cannot be compiled: %s", problem.text);
  qopt_op_class op_class = qopt_class(op);
  return qopt_needs_launch(op) || op_class == QOPT_CLASS_SOURCE || op_class == QOPT_CLASS_VIEW ||
         qopt_kind(op) == QOPT_OP_RETURN || qopt_rereads_memory(op) ||
         qopt_op_error(op, "is not one that qopt can compile");
}

/// Lists the ops that need launches in an stb_ds array, with a null after each launch. It removes
/// any earlier plan. Returns false after emitting errors.
static bool list_launches(const qopt_target *target, MlirOperation function, MlirOperation **ops) {
  bool ok = true;
  QOPT_EACH_OP(op, qopt_body(function)) {
    if (qopt_kind(op) == QOPT_OP_LAUNCH) {
      mlirOperationDestroy(op);
    } else if (!qopt_check_runs(target, op)) {
      ok = false;
    } else if (ok && qopt_needs_launch(op)) {
      if (qopt_follows_product(op) && !*ops)
        return qopt_op_error(op, "needs a product before it");
      if (qopt_follows_product(op))
        arrsetlen(*ops, arrlenu(*ops) - 1);
      arrput(*ops, op);
      arrput(*ops, QOPT_NO_OP);
    }
  }
  return ok;
}

// ---- Writing launches ----

typedef struct planner {
  qopt_context *context;
  qopt_weight_table *weights;
  qopt_buffer_plan buffers;
} planner;

/// The stb_ds arrays of attributes that become a launch's lists.
typedef struct launch_lists {
  MlirAttribute *ops, *reads, *writes;
} launch_lists;

/// Inserts a qopt.launch before `first`, and frees the lists.
static MlirOperation insert_launch(planner *p, MlirOperation first, const qopt_launch *launch,
                                   launch_lists lists) {
  qopt_builder b = qopt_builder_before(p->context, first);
  MlirAttribute none = mlirAttributeGetNull(), scratch = none;
  if (launch->scratch_bytes != 0) {
    scratch = memory_attr(b.mlir, (qopt_memory){QOPT_MEMORY_SLOT, (int)arrlen(p->buffers.slots)});
    arrput(p->buffers.slots, launch->scratch_bytes);
  }
  MlirAttribute tasks =
      launch->tasks == QOPT_DIM_INVALID ? none : qopt_dim_attr(b.mlir, launch->tasks);
  return qopt_build_op(
      &b, &(qopt_op_spec){"qopt.launch",
                          .attrs = {{"name", qopt_string_attr(b.mlir, launch->name.text)},
                                    {"kind", qopt_string_attr(b.mlir, launch->kind)},
                                    {"impl", qopt_string_attr(b.mlir, launch->impl.text)},
                                    {"ops", qopt_list_attr(b.mlir, lists.ops)},
                                    {"tasks", tasks},
                                    {"reads", qopt_list_attr(b.mlir, lists.reads)},
                                    {"writes", qopt_list_attr(b.mlir, lists.writes)},
                                    {"scratch", scratch}}});
}

static bool describe_kernel(qopt_launch *launch, MlirOperation call, ptrdiff_t num_ops) {
  MlirOperation kernel = qopt_callee(call);
  launch->name = qopt_labelf("%s", qopt_function_name(kernel));
  launch->kind = num_ops == 0                                  ? "copy"
                 : num_ops == 1 && qopt_kernel_gathers(kernel) ? "gather"
                                                               : "fused";
  qopt_schedule schedule;
  bool ok = qopt_read_schedule(kernel, launch->target, &schedule);
  if (ok)
    launch->target->hooks->launcher->plan_kernel(launch, call, &schedule);
  qopt_schedule_free(&schedule);
  return ok;
}

/// `ops` are those of one launch, and end at a null.
static bool plan_launch(planner *p, const MlirOperation *ops) {
  MlirContext mlir = p->context->mlir;
  launch_lists lists = {0};
  for (const MlirOperation *op = ops; qopt_present(*op); op++)
    qopt_list_reported_ops(*op, &lists.ops);
  qopt_launch launch = {p->context->target, &p->buffers,
                        qopt_labelf("%s", qopt_op_name(*ops) + strlen("qopt.")), ""};
  const qopt_runtime_op *hooks = qopt_hooks_of(qopt_kind(*ops));
  bool ok = hooks ? hooks->plan(&launch, *ops) : describe_kernel(&launch, *ops, arrlen(lists.ops));

  for (const MlirOperation *op = ops; ok && qopt_present(*op); op++) {
    for (int i = 0; ok && i < qopt_num_operands(*op); i++) {
      qopt_memory memory = qopt_place_operand(p->weights, *op, i);
      ok = memory.kind != QOPT_MEMORY_INVALID;
      if (memory.kind == QOPT_MEMORY_NONE)
        memory = memory_of(&p->buffers, qopt_operand(*op, i));
      arrput(lists.reads, memory_attr(mlir, memory));
    }
    for (intptr_t i = 0; i < mlirOperationGetNumResults(*op); i++)
      arrput(lists.writes,
             memory_attr(mlir, memory_of(&p->buffers, mlirOperationGetResult(*op, i))));
  }
  insert_launch(p, *ops, &launch, lists);
  return ok;
}

static void plan_write_back(planner *p, MlirOperation results, qopt_write_back back) {
  MlirContext mlir = p->context->mlir;
  launch_lists lists = {0};
  arrput(lists.reads,
         memory_attr(mlir, memory_of(&p->buffers, qopt_operand(results, back.result))));
  arrput(lists.writes, memory_attr(mlir, (qopt_memory){QOPT_MEMORY_BUFFER, back.argument}));
  qopt_launch launch = {.name = qopt_labelf("write_back"),
                        .kind = "copy",
                        .impl = qopt_labelf("%s", p->context->target->hooks->launcher->copy_name),
                        .tasks = 1};
  qopt_set_attr(insert_launch(p, results, &launch, lists), "result",
                qopt_int_attr(mlir, back.result));
}

static bool plan_entry(qopt_weight_table *weights, MlirOperation function) {
  if (!qopt_has_attr(function, "qopt.fused"))
    return qopt_op_error(function, "must be a single block, and go through qopt-fuse first");
  planner p = {weights->context, weights};
  MlirOperation *ops = NULL;
  bool ok = list_launches(p.context->target, function, &ops);
  if (ok)
    qopt_plan_buffers(function, ops, &p.buffers);
  for (ptrdiff_t i = 0; ok && i < arrlen(ops); i++)
    if (i == 0 || !qopt_present(ops[i - 1]))
      ok = plan_launch(&p, &ops[i]);
  for (ptrdiff_t i = 0; ok && i < arrlen(p.buffers.write_backs); i++)
    plan_write_back(&p, mlirBlockGetTerminator(qopt_body(function)), p.buffers.write_backs[i]);
  MlirAttribute *slots = NULL;
  for (ptrdiff_t i = 0; ok && i < arrlen(p.buffers.slots); i++)
    arrput(slots, qopt_dim_attr(p.context->mlir, p.buffers.slots[i]));
  if (ok)
    qopt_set_attr(function, QOPT_SLOTS, qopt_list_attr(p.context->mlir, slots));
  else
    mlirOperationRemoveAttributeByName(function, qopt_str(QOPT_SLOTS));
  qopt_buffer_plan_free(&p.buffers);
  arrfree(ops);
  return ok;
}

bool qopt_pass_plan_launches(qopt_context *context, MlirOperation module) {
  qopt_weight_table weights = {context};
  if (!qopt_check_target(context, module))
    return false;
  qopt_interface interface; // Making it checks the types of the entries' arguments and results.
  bool ok = qopt_interface_init(&interface, module);
  qopt_interface_free(&interface);
  QOPT_EACH_FUNCTION(function, module)
    ok = ok && (!qopt_is_entry(function) || plan_entry(&weights, function));
  qopt_weight_table_free(&weights);
  return ok;
}

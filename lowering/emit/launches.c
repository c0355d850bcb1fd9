// Reading a qopt.launch, and writing the code that runs it.
#include "dialect/kernel.h"
#include "dialect/runtime_op.h"
#include "lowering/plan/attributes.h"
#include "lowering/target/hooks.h"
#include "lowering/target/launcher.h"

// ---- Addresses ----

MlirValue emit_memory_address(qopt_entry_writer *w, qopt_memory memory) {
  if (memory.kind == QOPT_MEMORY_NONE)
    return QOPT_NO_VALUE;
  MlirValue table = memory.kind == QOPT_MEMORY_BUFFER ? w->buffers
                    : memory.kind == QOPT_MEMORY_SLOT ? w->slots
                                                      : w->weight_table;
  return emit_load_word(&w->e, w->e.ptr, table, memory.number);
}

MlirValue emit_tensor_address(qopt_entry_writer *w, MlirValue value) {
  if (!qopt_present(value))
    return value;
  qopt_emitter *e = &w->e;
  qopt_dim offset = 0;
  MlirValue owner = qopt_buffer_owner(value, &offset);
  MlirValue address = emit_memory_address(w, hmget(w->memories, owner.ptr));
  return qopt_present(address) && offset ? emit_address(e, address, e->i8, emit_dim(e, offset))
                                         : address;
}

MlirValue *emit_call_addresses(qopt_entry_writer *w, MlirOperation call) {
  MlirValue *words = NULL;
  for (int i = 0; i < qopt_num_operands(call); i++)
    arrput(words, emit_tensor_address(w, qopt_operand(call, i)));
  for (intptr_t i = 0; i < mlirOperationGetNumResults(call); i++)
    arrput(words, emit_tensor_address(w, mlirOperationGetResult(call, i)));
  return words;
}

// ---- Reading ----

/// A launch's `reads` or `writes`, and how far it has been read.
typedef struct memory_list {
  MlirAttribute list;
  intptr_t next;
} memory_list;

static qopt_memory check_range(const qopt_entry_writer *w, qopt_memory memory) {
  bool is_outside = (memory.kind == QOPT_MEMORY_BUFFER && memory.number >= w->num_buffers) ||
                    (memory.kind == QOPT_MEMORY_SLOT && memory.number >= arrlen(w->slot_bytes));
  return is_outside ? (qopt_memory){QOPT_MEMORY_INVALID} : memory;
}

static qopt_memory next_memory(const qopt_entry_writer *w, memory_list *from) {
  return from->next < qopt_list_length(from->list)
             ? check_range(w, qopt_as_memory(mlirArrayAttrGetElement(from->list, from->next++)))
             : (qopt_memory){QOPT_MEMORY_INVALID};
}

/// Notes that `value` is in `memory`. `weight` is where the weight table has it, if anywhere.
static bool assign(qopt_entry_writer *w, MlirValue value, qopt_memory memory, qopt_memory weight) {
  if (memory.kind == QOPT_MEMORY_INVALID ||
      ((memory.kind >= QOPT_MEMORY_WEIGHT || weight.kind != QOPT_MEMORY_NONE) &&
       (memory.kind != weight.kind || memory.number != weight.number)))
    return false;
  MlirValue owner = qopt_buffer_owner(value, &(qopt_dim){0});
  if (memory.kind == QOPT_MEMORY_PACKED)
    w->packed = memory;
  else
    hmput(w->memories, owner.ptr, memory);
  return true;
}

/// Reads the memory of the launch's ops, and returns the first of them. Null if it does not fit.
static MlirOperation read_memories(qopt_entry_writer *w, MlirOperation launch) {
  memory_list reads = {qopt_attr(launch, "reads")}, writes = {qopt_attr(launch, "writes")};
  MlirAttribute scratch = qopt_attr(launch, "scratch");
  w->packed = (qopt_memory){0};
  w->scratch = qopt_present(scratch) ? check_range(w, qopt_as_memory(scratch)) : w->packed;
  bool ok = w->scratch.kind == QOPT_MEMORY_NONE || w->scratch.kind == QOPT_MEMORY_SLOT;
  MlirOperation first = QOPT_NO_OP;
  for (MlirOperation op = qopt_next_op(launch);
       ok && qopt_present(op) && qopt_kind(op) != QOPT_OP_LAUNCH; op = qopt_next_op(op)) {
    if (!qopt_needs_launch(op))
      continue;
    ok = qopt_follows_product(op) == qopt_present(first);
    first = qopt_present(first) ? first : op;
    for (int i = 0; ok && i < qopt_num_operands(op); i++)
      ok = assign(w, qopt_operand(op, i), next_memory(w, &reads),
                  qopt_place_operand(&w->module->weights, op, i));
    for (intptr_t i = 0; ok && i < mlirOperationGetNumResults(op); i++)
      ok = assign(w, mlirOperationGetResult(op, i), next_memory(w, &writes), (qopt_memory){0});
  }
  return ok && reads.next == qopt_list_length(reads.list) &&
                 writes.next == qopt_list_length(writes.list)
             ? first
             : QOPT_NO_OP;
}

// ---- Writing ----

static bool emit_write_back(qopt_entry_writer *w, MlirOperation launch) {
  MlirOperation results = mlirBlockGetTerminator(mlirOperationGetBlock(launch));
  int64_t result = qopt_int_of(launch, "result", -1);
  qopt_memory from = next_memory(w, &(memory_list){qopt_attr(launch, "reads")});
  qopt_memory to = next_memory(w, &(memory_list){qopt_attr(launch, "writes")});
  if (result < 0 || result >= qopt_num_operands(results) || to.kind != QOPT_MEMORY_BUFFER ||
      from.kind != QOPT_MEMORY_SLOT)
    return false;
  MlirValue value = qopt_operand(results, (int)result);
  assign(w, value, from, (qopt_memory){0});
  MlirValue arguments[] = {emit_memory_address(w, to), emit_tensor_address(w, value),
                           emit_dim(&w->e, qopt_bytes_of(value))};
  w->module->launcher->emit_copy(w, arguments);
  return true;
}

static bool emit_ops(qopt_entry_writer *w, MlirOperation launch) {
  MlirOperation first = read_memories(w, launch);
  if (!qopt_present(first))
    return false;
  w->e.b.loc = mlirOperationGetLocation(first);
  const qopt_runtime_op *hooks = qopt_hooks_of(qopt_kind(first));
  (hooks ? hooks->emit : w->module->launcher->emit_kernel)(w, first);
  return true;
}

void emit_launch(qopt_entry_writer *w, MlirOperation launch) {
  qopt_lowered *lowered = w->module->lowered;
  qopt_scope sound = emit_if_ok(w);
  if (!(qopt_has_attr(launch, "result") ? emit_write_back : emit_ops)(w, launch))
    w->failed |= !qopt_op_error(launch, "does not fit its ops; run qopt-plan-launches again");
  if (lowered->is_timed)
    emit_runtime_call(&w->e, "qopt_stopwatch_lap", (MlirType){NULL},
                      QOPT_VALUES(emit_i64(&w->e, (int64_t)json_array_size(lowered->kernels))));
  emit_end(&w->e, sound);
  json_array_append_new(lowered->kernels, qopt_report_launch(launch, w->name));
}

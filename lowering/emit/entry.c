#include "lowering/emit/entry.h"

#include "lowering/emit/pull.h"
#include "lowering/plan/attributes.h"
#include "lowering/target/launcher.h"
#include "runtime/memory.h"

/// MLIR and LLVM take quadratic time on one long function, whose stack frame would be large too.
enum { LAUNCHES_PER_STAGE = 64 };
/// The parameters of a qopt_run_fn. A stage also takes the addresses of the workspace's slots.
enum { ENTRY, BUFFERS, SIZES, SLOTS };

/// Returns an array with the address of each slot.
static MlirValue emit_workspace(qopt_entry_writer *w) {
  qopt_emitter *e = &w->e;
  if (!w->slot_bytes)
    return emit_words(e, QOPT_VALUES(QOPT_NO_VALUE));
  MlirValue total = emit_i64(e, 0), *slots = NULL;
  for (ptrdiff_t i = 0; i < arrlen(w->slot_bytes); i++) {
    arrput(slots, total);
    MlirValue bytes = emit_dim(e, qopt_dim_add(w->slot_bytes[i], QOPT_ALIGNMENT - 1));
    total = emit_add(e, total, emit_with(e, "arith.andi", bytes, -QOPT_ALIGNMENT));
  }
  MlirValue base = emit_stack_slot(e, e->ptr, 1);
  qopt_scope sound = emit_if_ok(w);
  emit_store(e,
             emit_runtime_call(e, w->module->launcher->workspace_function, e->i32,
                               QOPT_VALUES(total, base)),
             w->status, QOPT_NO_VALUE);
  emit_end(e, sound);
  base = emit_load(e, e->ptr, base, QOPT_NO_VALUE);
  for (ptrdiff_t i = 0; i < arrlen(slots); i++)
    slots[i] = emit_address(e, base, e->i8, slots[i]);
  MlirValue addresses = emit_words(e, slots, (int)arrlen(slots));
  arrfree(slots);
  return addresses;
}

// ---- Failures ----

qopt_scope emit_if_ok(qopt_entry_writer *w) {
  qopt_emitter *e = &w->e;
  MlirValue status = emit_load(e, e->i32, w->status, QOPT_NO_VALUE);
  return emit_if(e, emit_compare(e, QOPT_CMPI_EQ, status, int_like(e, status, QOPT_OK)));
}

void emit_check(qopt_entry_writer *w, MlirOperation op, MlirValue status) {
  qopt_emitter *e = &w->e;
  MlirValue place = emit_string(e, qopt_print_location(mlirOperationGetLocation(op)).text);
  emit_store(e, emit_runtime_call(e, "qopt_locate_failure", e->i32, QOPT_VALUES(status, place)),
             w->status, QOPT_NO_VALUE);
}

void emit_range_failure(qopt_entry_writer *w, MlirOperation op, const char *what, MlirValue value,
                        MlirValue limit) {
  emit_check(w, op,
             emit_runtime_call(&w->e, "qopt_fail_range", w->e.i32,
                               QOPT_VALUES(emit_string(&w->e, what), value, limit)));
}

// ---- Functions ----

static void begin_function(qopt_entry_writer *w, const char *symbol, qopt_function_style style) {
  qopt_emitter *e = &w->e, *outer = &w->module->e;
  MlirType pointers[] = {outer->ptr, outer->ptr, outer->ptr, outer->ptr};
  int count = style == QOPT_FUNCTION_STAGE ? SLOTS + 1 : SLOTS;
  *e = emit_function(outer, symbol, (qopt_signature){outer->i32, pointers, count}, style);
  MlirValue module =
      emit_load_word(e, e->ptr, emit_parameter(e, ENTRY), QOPT_WORD(qopt_entry, module));
  w->weight_table = w->module->launcher->emit_weight_table(e, module);
  w->buffers = emit_parameter(e, BUFFERS);
  e->sizes = &w->sizes;
  for (int i = 0; i < w->sizes.count; i++)
    e->size_values[i] = emit_load_word(e, e->i64, emit_parameter(e, SIZES), i);
  w->status = emit_words(e, QOPT_VALUES(QOPT_NO_VALUE));
}

static void end_function(qopt_entry_writer *w) {
  emit_return(&w->e, emit_load(&w->e, w->e.i32, w->status, QOPT_NO_VALUE));
}

static qopt_label stage_symbol(int entry, int stage) {
  return qopt_labelf("%s.stage%d", qopt_entry_symbol(entry).text, stage);
}

/// Writes the launches as a line of stage functions, and returns how many there are.
static int emit_stages(qopt_entry_writer *w, MlirOperation function, int index) {
  int stages = 0;
  MlirOperation op = mlirBlockGetFirstOperation(qopt_body(function));
  do {
    begin_function(w, stage_symbol(index, stages++).text, QOPT_FUNCTION_STAGE);
    w->slots = emit_parameter(&w->e, SLOTS);
    w->fault = emit_words(&w->e, (MlirValue[QOPT_FAULT_WORDS]){0}, QOPT_FAULT_WORDS);
    for (int count = 0; qopt_present(op) && count < LAUNCHES_PER_STAGE && !w->failed;
         op = qopt_next_op(op)) {
      if (qopt_kind(op) == QOPT_OP_LAUNCH) {
        emit_launch(w, op);
        count += !qopt_has_attr(op, "result");
      }
    }
    end_function(w);
  } while (qopt_present(op) && !w->failed);
  return stages;
}

static void emit_driver(qopt_entry_writer *w, MlirOperation function, int index, int stages) {
  qopt_emitter *e = &w->e;
  begin_function(w, qopt_entry_symbol(index).text, QOPT_FUNCTION_ENTRY);
  emit_size_checks(w, function);
  // An entry with dynamic sizes always has buffers, unless qopt_entry_check_inputs calls it.
  MlirValue has_buffers =
      w->sizes.count ? emit_as(e, "llvm.ptrtoint", w->buffers, e->i64) : emit_i64(e, 1);
  qopt_scope running = emit_if(e, emit_compare(e, QOPT_CMPI_NE, has_buffers, emit_i64(e, 0)));
  MlirValue arguments[] = {emit_parameter(e, ENTRY), w->buffers, emit_parameter(e, SIZES),
                           emit_workspace(w)};
  for (int stage = 0; stage < stages; stage++) {
    qopt_scope sound = emit_if_ok(w);
    emit_store(e, emit_call(e, stage_symbol(index, stage).text, e->i32, arguments, SLOTS + 1),
               w->status, QOPT_NO_VALUE);
    emit_end(e, sound);
  }
  emit_end(e, running);
  end_function(w);
}

static bool uses_only(const qopt_sizes *sizes, qopt_dim dim) {
  qopt_sizes used = {0};
  qopt_note_sizes(&used, dim);
  for (int i = 0; i < used.count; i++)
    if (qopt_size_index(sizes, used.names[i]) < 0)
      return false;
  return true;
}

/// Reads what the launches share, and checks that every op which needs a launch comes after one.
static bool read_plan(qopt_entry_writer *w, MlirOperation function) {
  MlirAttribute slots = qopt_attr(function, QOPT_SLOTS);
  if (!qopt_present(slots))
    return qopt_op_error(function, "must go through qopt-plan-launches first");
  for (intptr_t i = 0; i < qopt_list_length(slots); i++) {
    qopt_dim bytes = qopt_as_dim(mlirArrayAttrGetElement(slots, i));
    if (bytes < 0 || bytes == QOPT_DIM_INVALID || !uses_only(&w->sizes, bytes))
      return qopt_op_error(function, "has no valid size for slot %d", (int)i);
    arrput(w->slot_bytes, bytes);
  }
  bool is_in_launch = false;
  QOPT_EACH_OP(op, qopt_body(function)) {
    if (qopt_kind(op) == QOPT_OP_LAUNCH)
      is_in_launch = !qopt_has_attr(op, "result");
    else if (!qopt_check_runs(w->module->lowered->target, op))
      return false;
    else if (qopt_needs_launch(op) && !is_in_launch)
      return qopt_op_error(op, "has no qopt.launch before it");
  }
  return true;
}

bool emit_entry(qopt_module_writer *module, MlirOperation function, int index) {
  const qopt_entry *entry = &module->lowered->interface->entries[index];
  qopt_entry_writer w = {module, qopt_function_name(function),
                         .num_buffers = (int)(entry->num_inputs + entry->num_outputs)};
  qopt_function_sizes(function, &w.sizes);
  w.failed = !read_plan(&w, function);
  if (!w.failed) {
    module->e.b.loc = mlirOperationGetLocation(function);
    emit_driver(&w, function, index, emit_stages(&w, function, index));
  }
  hmfree(w.memories);
  arrfree(w.slot_bytes);
  return !w.failed;
}

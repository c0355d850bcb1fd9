#include "lowering/emit/entry.h"

#include "dialect/kernel.h"
#include "lowering/emit/position.h"
#include "lowering/emit/pull.h"
#include "runtime/memory.h"

/// Waking a thread takes about as long as this much of a kernel's cost.
enum { COST_PER_THREAD = 400000 };
/// MLIR and LLVM take quadratic time on one long function, whose stack frame would be large too.
enum { LAUNCHES_PER_STAGE = 64 };
/// Those of a qopt_run_fn. A stage also takes the addresses of the workspace's slots.
enum { ENTRY, BUFFERS, SIZES, SLOTS };

// ---- Addresses ----

MlirValue emit_weight_address(qopt_entry_writer *w, int place) {
  w->failed |= place < 0;
  return emit_load_word(&w->e, w->e.ptr, w->weight_table, place);
}

MlirValue emit_tensor_address(qopt_entry_writer *w, MlirValue value) {
  if (!qopt_present(value))
    return value;
  qopt_emitter *e = &w->e;
  qopt_dim offset = 0;
  MlirValue owner = qopt_buffer_owner(value, &offset), address;
  const qopt_buffer *buffer = hmgetp_null(w->plan.buffers, owner.ptr);
  if (buffer)
    address = buffer->caller < 0 ? emit_load_word(e, e->ptr, w->slots, buffer->slot)
                                 : emit_load_word(e, e->ptr, w->buffers, buffer->caller);
  else if (qopt_class(qopt_producer(owner)) == QOPT_CLASS_SOURCE && qopt_count_of(owner) != 0)
    address =
        emit_weight_address(w, qopt_place_constant(&w->module->weights, qopt_producer(owner)));
  else
    return QOPT_NO_VALUE; // It is empty, or the tile of an epilogue.
  return offset ? emit_address(e, address, e->i8, emit_dim(e, offset)) : address;
}

MlirValue *emit_call_addresses(qopt_entry_writer *w, MlirOperation call) {
  MlirValue *words = NULL;
  for (int i = 0; i < qopt_num_operands(call); i++)
    arrput(words, emit_tensor_address(w, qopt_operand(call, i)));
  for (intptr_t i = 0; i < mlirOperationGetNumResults(call); i++)
    arrput(words, emit_tensor_address(w, mlirOperationGetResult(call, i)));
  return words;
}

static bool is_for_gpu(const qopt_entry_writer *w) {
  return w->module->on_gpu.target;
}

/// Returns an array with the address of each slot.
static MlirValue emit_workspace(qopt_entry_writer *w) {
  qopt_emitter *e = &w->e;
  if (!w->plan.slots)
    return emit_words(e, QOPT_VALUES(QOPT_NO_VALUE));
  MlirValue total = emit_i64(e, 0), *slots = NULL;
  for (ptrdiff_t i = 0; i < arrlen(w->plan.slots); i++) {
    arrput(slots, total);
    MlirValue bytes = emit_dim(e, qopt_dim_add(w->plan.slots[i], QOPT_ALIGNMENT - 1));
    total = emit_add(e, total, emit_with(e, "arith.andi", bytes, -QOPT_ALIGNMENT));
  }
  MlirValue base = emit_stack_slot(e, e->ptr, 1);
  qopt_scope sound = emit_if_ok(w);
  emit_store(e,
             emit_runtime_call(e, is_for_gpu(w) ? "qopt_gpu_workspace" : "qopt_call_workspace",
                               e->i32, QOPT_VALUES(total, base)),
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

void emit_fault_check(qopt_entry_writer *w, MlirOperation call) {
  qopt_emitter *e = &w->e;
  if (!qopt_kernel_gathers(qopt_callee(call)))
    return;
  MlirValue is_set = emit_load_word(e, e->i64, w->fault, QOPT_FAULT_IS_SET);
  qopt_scope faulted = emit_if(e, emit_compare(e, QOPT_CMPI_NE, is_set, emit_i64(e, 0)));
  emit_range_failure(w, call, "index", emit_load_word(e, e->i64, w->fault, QOPT_FAULT_VALUE),
                     emit_load_word(e, e->i64, w->fault, QOPT_FAULT_LIMIT));
  emit_end(e, faulted);
}

// ---- Launches ----

const qopt_kernel_code *qopt_code_of_call(qopt_entry_writer *w, MlirOperation call) {
  qopt_module_writer *module = w->module;
  MlirOperation kernel = qopt_callee(call);
  if (hmgeti(module->kernels, kernel.ptr) < 0) {
    qopt_kernel_code code;
    qopt_emitter at_kernel = module->e;
    at_kernel.b.loc = mlirOperationGetLocation(kernel);
    w->failed |= !emit_kernel(&at_kernel, kernel, &code);
    hmput(module->kernels, kernel.ptr, code);
  }
  return &hmgetp(module->kernels, kernel.ptr)->value;
}

MlirValue emit_kernel_context(qopt_entry_writer *w, MlirOperation call) {
  MlirValue *words = emit_call_addresses(w, call);
  arrput(words, w->fault);
  const qopt_kernel_code *code = qopt_code_of_call(w, call);
  for (ptrdiff_t i = 0; i < arrlen(code->sizes); i++)
    arrput(words, emit_dim(&w->e, code->sizes[i]));
  MlirValue context = emit_words(&w->e, words, (int)arrlen(words));
  arrfree(words);
  return context;
}

static void emit_fused(qopt_entry_writer *w, MlirOperation call) {
  qopt_emitter *e = &w->e;
  MlirValue context = emit_kernel_context(w, call);
  const qopt_kernel_code *code = qopt_code_of_call(w, call);
  MlirValue grain = emit_index_div(e, emit_dim(e, qopt_dim_add(code->tile_cost, COST_PER_THREAD)),
                                   code->tile_cost);
  emit_runtime_call(
      e, "qopt_parallel_for", (MlirType){NULL},
      QOPT_VALUES(emit_dim(e, code->tiles), grain, emit_address_of(e, code->symbol.text), context));
  emit_fault_check(w, call);
  qopt_report_fused(w, call, code->description.text);
}

/// Whether the op runs as part of the linear before it.
static bool follows_linear(MlirOperation op) {
  return qopt_is_segment(op) ||
         (qopt_kind(op) == QOPT_OP_CALL && qopt_kernel_epilogue(qopt_callee(op)) >= 0);
}

/// The ops that do work, with a null after each launch. Emits an error at any that cannot.
static MlirOperation *list_launches(qopt_entry_writer *w, MlirOperation function) {
  MlirOperation *launches = NULL;
  QOPT_EACH_OP(op, qopt_body(function)) {
    qopt_op_kind kind = qopt_kind(op);
    qopt_op_class op_class = qopt_class(op);
    bool launches_work = (op_class == QOPT_CLASS_LIBRARY && kind != QOPT_OP_MATMUL) ||
                         qopt_is_segment(op) ||
                         (kind == QOPT_OP_CALL && qopt_is_kernel(qopt_callee(op)));
    bool is_free = op_class == QOPT_CLASS_SOURCE || op_class == QOPT_CLASS_VIEW ||
                   kind == QOPT_OP_RETURN || qopt_rereads_memory(op);
    if (is_for_gpu(w) && qopt_gpu_problem(op)) {
      w->failed |= !qopt_op_error(op, "cannot be compiled: %s", qopt_gpu_problem(op));
    } else if (launches_work) {
      if (follows_linear(op) && launches)
        arrsetlen(launches, arrlenu(launches) - 1);
      arrput(launches, op);
      arrput(launches, QOPT_NO_OP);
    } else if (!is_free) {
      w->failed |= !qopt_op_error(op, "is not one that qopt can compile");
    }
  }
  return launches;
}

static void emit_launch(qopt_entry_writer *w, MlirOperation op) {
  w->e.b.loc = mlirOperationGetLocation(op);
  qopt_scope sound = emit_if_ok(w);
  switch (qopt_kind(op)) {
  case QOPT_OP_LINEAR:
    emit_linear(w, op);
    break;
  case QOPT_OP_ATTENTION:
    emit_attention(w, op);
    break;
  case QOPT_OP_SCATTER:
    emit_scatter(w, op);
    break;
  case QOPT_OP_CUMSUM:
    emit_cumsum(w, op);
    break;
  case QOPT_OP_CONV:
    emit_conv(w, op);
    break;
  case QOPT_OP_EMBEDDING_BAG:
    emit_embedding_bag(w, op);
    break;
  default:
    (is_for_gpu(w) ? emit_gpu_launch : emit_fused)(w, op);
  }
  emit_end(&w->e, sound);
}

static void emit_write_backs(qopt_entry_writer *w) {
  qopt_emitter *e = &w->e;
  for (ptrdiff_t i = 0; i < arrlen(w->plan.write_backs); i++) {
    qopt_write_back back = w->plan.write_backs[i];
    qopt_scope sound = emit_if_ok(w);
    MlirValue arguments[] = {emit_load_word(e, e->ptr, w->buffers, back.argument),
                             emit_tensor_address(w, back.value),
                             emit_dim(e, qopt_bytes_of(back.value))};
    if (is_for_gpu(w))
      emit_store(e, emit_runtime_call(e, "qopt_gpu_copy_bytes", e->i32, arguments, 3), w->status,
                 QOPT_NO_VALUE);
    else
      emit_runtime_call(e, "memcpy", e->ptr, arguments, 3);
    emit_end(e, sound);
    qopt_report_launch(w, "write_back", "copy", is_for_gpu(w) ? "cuMemcpyDtoDAsync" : "memcpy");
  }
}

// ---- Functions ----

static void begin_function(qopt_entry_writer *w, const char *symbol, qopt_function_style style) {
  qopt_emitter *e = &w->e, *outer = &w->module->e;
  MlirType pointers[] = {outer->ptr, outer->ptr, outer->ptr, outer->ptr};
  int count = style == QOPT_FUNCTION_STAGE ? SLOTS + 1 : SLOTS;
  *e = emit_function(outer, symbol, (qopt_signature){outer->i32, pointers, count}, style);
  MlirValue module =
      emit_load_word(e, e->ptr, emit_parameter(e, ENTRY), QOPT_WORD(qopt_entry, module));
  w->weight_table = is_for_gpu(w)
                        ? emit_runtime_call(e, "qopt_gpu_weights", e->ptr, NULL, 0)
                        : emit_load_word(e, e->ptr, module, QOPT_WORD(qopt_module, weights));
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

/// Returns their number.
static int emit_stages(qopt_entry_writer *w, const MlirOperation *launches, int index) {
  int stages = 0;
  ptrdiff_t next = 0;
  do {
    begin_function(w, stage_symbol(index, stages++).text, QOPT_FUNCTION_STAGE);
    w->slots = emit_parameter(&w->e, SLOTS);
    w->fault = emit_words(&w->e, (MlirValue[QOPT_FAULT_WORDS]){0}, QOPT_FAULT_WORDS);
    for (int count = 0; next < arrlen(launches) && count < LAUNCHES_PER_STAGE && !w->failed;
         next++) {
      if (qopt_present(launches[next]) && !follows_linear(launches[next])) {
        emit_launch(w, launches[next]);
        count++;
      }
    }
    if (next == arrlen(launches))
      emit_write_backs(w);
    end_function(w);
  } while (next < arrlen(launches) && !w->failed);
  return stages;
}

static void emit_driver(qopt_entry_writer *w, MlirOperation function, int index, int stages) {
  qopt_emitter *e = &w->e;
  begin_function(w, qopt_entry_symbol(index).text, QOPT_FUNCTION_ENTRY);
  emit_size_checks(w, function);
  MlirValue arguments[] = {emit_parameter(e, ENTRY), w->buffers, emit_parameter(e, SIZES),
                           emit_workspace(w)};
  for (int stage = 0; stage < stages; stage++) {
    qopt_scope sound = emit_if_ok(w);
    emit_store(e, emit_call(e, stage_symbol(index, stage).text, e->i32, arguments, SLOTS + 1),
               w->status, QOPT_NO_VALUE);
    emit_end(e, sound);
  }
  end_function(w);
}

bool emit_entry(qopt_module_writer *module, MlirOperation function, int index) {
  qopt_entry_writer w = {module, qopt_function_name(function)};
  if (!qopt_has_attr(function, "qopt.fused"))
    return qopt_op_error(function, "must be a single block, and go through qopt-fuse first");
  MlirOperation *launches = list_launches(&w, function);
  if (!w.failed) {
    qopt_plan_buffers(function, launches, &w.plan);
    qopt_function_sizes(function, &w.sizes);
    module->e.b.loc = mlirOperationGetLocation(function);
    emit_driver(&w, function, index, emit_stages(&w, launches, index));
  }
  qopt_buffer_plan_free(&w.plan);
  arrfree(launches);
  return !w.failed;
}

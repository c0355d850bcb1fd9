#include "lowering/cpu/launch.h"

#include "dialect/kernel.h"
#include "lowering/emit/position.h"
#include "lowering/emit/pull.h"
#include "lowering/target/launcher.h"

/// Waking a thread takes about as long as this much of a kernel's cost.
enum { COST_PER_THREAD = 400000 };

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
}

static void plan_kernel(qopt_launch *launch, MlirOperation call, qopt_schedule *schedule) {
  (void)call;
  ptrdiff_t sweeps = arrlen(schedule->sweeps);
  launch->impl = qopt_labelf("generated row program, %td sweep%s, %s", sweeps,
                             sweeps == 1 ? "" : "s", launch->target->name);
  launch->tasks = qopt_dim_ceil_div(schedule->rows, schedule->tile_rows);
}

static MlirValue emit_weight_table(qopt_emitter *e, MlirValue module) {
  return emit_load_word(e, e->ptr, module, QOPT_WORD(qopt_module, weights));
}

static void emit_copy(qopt_entry_writer *w, const MlirValue arguments[3]) {
  emit_runtime_call(&w->e, "memcpy", w->e.ptr, arguments, 3);
}

const qopt_launcher qopt_cpu_launcher = {
    .plan_kernel = plan_kernel,
    .workspace_function = "qopt_call_workspace",
    .emit_weight_table = emit_weight_table,
    .emit_kernel = emit_fused,
    .emit_copy = emit_copy,
    .copy_name = "memcpy",
};

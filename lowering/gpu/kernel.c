#include "lowering/gpu/kernel.h"

#include "lowering/gpu/nvvm.h"
#include "lowering/gpu/sweep.h"
#include "runtime/gpu/code.h"

static qopt_emitter begin_kernel(const qopt_emitter *in_module, int num_pointers,
                                 const qopt_gpu_kernel_code *code) {
  MlirType *types = NULL;
  for (int i = 0; i < num_pointers + code->sizes.count; i++)
    arrput(types, i < num_pointers ? in_module->ptr : in_module->i64);
  qopt_signature signature = {.parameters = types, .count = (int)arrlen(types)};
  qopt_emitter e = emit_function(in_module, qopt_labelf(QOPT_GPU_KERNEL_NAME, code->number).text,
                                 signature, QOPT_FUNCTION_GPU_KERNEL);
  arrfree(types);
  qopt_label threads = qopt_labelf("[[\"nvvm.reqntid\", \"%d\"]]", code->threads);
  qopt_set_attr(mlirBlockGetParentOperation(e.entry), "passthrough",
                mlirAttributeParseGet(e.b.mlir, qopt_str(threads.text)));
  e.sizes = &code->sizes;
  for (int i = 0; i < code->sizes.count; i++)
    e.size_values[i] = emit_parameter(&e, num_pointers + i);
  return e;
}

/// Neighbouring blocks take the strips of one row.
static void find_tile(qopt_block_writer *w, MlirValue block) {
  qopt_emitter *e = w->p->e;
  const qopt_schedule *s = w->p->schedule;
  w->p->strip = emit_index_mod(e, block, s->strips.count);
  w->p->first_row = emit_index_mul(e, emit_index_div(e, block, s->strips.count), s->tile_rows);
  if (!qopt_dim_divides(s->tile_rows, s->rows))
    w->rows =
        emit_min(e, emit_i64(e, s->tile_rows), emit_sub(e, emit_dim(e, s->rows), w->p->first_row));
}

static bool emit_body(const qopt_emitter *in_module, MlirBlock body, const qopt_schedule *schedule,
                      const qopt_block_plan *plan, const qopt_gpu_kernel_code *code) {
  int num_arguments = (int)mlirBlockGetNumArguments(body);
  int num_pointers = num_arguments + qopt_num_operands(mlirBlockGetTerminator(body)) + 1;
  qopt_emitter e = begin_kernel(in_module, num_pointers, code);
  qopt_puller p = {&e, schedule};
  qopt_block_writer w = {&p, plan->threads, emit_thread_number(&e, plan->threads),
                         .exchange = emit_shared_memory(&e)};
  MlirValue block = emit_block_number(&e);
  find_tile(&w, block);
  MlirValue workspace = emit_address(&e, emit_parameter(&e, num_pointers - 1), e.i8,
                                     emit_index_mul(&e, block, plan->workspace_bytes));
  for (int i = 0; i < num_arguments; i++)
    arrput(p.arguments, emit_parameter(&e, i));
  for (ptrdiff_t i = 0; i < arrlen(schedule->homes); i++) {
    qopt_place place = plan->places[i];
    struct qopt_home_state state = {
        schedule->homes[i].result >= 0
            ? emit_parameter(&e, num_arguments + schedule->homes[i].result)
            : emit_address(&e, place.is_shared ? w.exchange : workspace, e.i8,
                           emit_i64(&e, place.offset))};
    arrput(p.homes, state);
  }
  emit_gpu_sweeps(&w);
  emit_return(&e, QOPT_NO_VALUE);
  qopt_puller_free(&p);
  return !p.failed;
}

qopt_dim qopt_count_blocks(const qopt_schedule *schedule) {
  return qopt_dim_mul(qopt_dim_ceil_div(schedule->rows, schedule->tile_rows),
                      schedule->strips.count);
}

bool emit_gpu_kernel(const qopt_emitter *in_module, MlirOperation kernel,
                     qopt_gpu_kernel_code *code) {
  qopt_schedule schedule;
  bool ok = qopt_read_schedule(kernel, in_module->target, &schedule);
  if (ok) {
    qopt_block_plan plan = qopt_plan_block(kernel, &schedule, in_module->has_aligned_buffers);
    *code = (qopt_gpu_kernel_code){code->number, plan.threads, plan.shared_bytes,
                                   plan.workspace_bytes, qopt_count_blocks(&schedule)};
    qopt_schedule_sizes(kernel, &schedule, &code->sizes);
    ok = emit_body(in_module, qopt_body(kernel), &schedule, &plan, code);
    arrfree(plan.places);
  }
  qopt_schedule_free(&schedule);
  return ok;
}

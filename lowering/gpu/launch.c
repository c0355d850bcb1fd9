// The CPU's side of a GPU module: each fused kernel is one call of qopt_gpu_launch.
#include "dialect/kernel.h"
#include "lowering/gpu/block.h"
#include "lowering/gpu/nvvm.h"
#include "lowering/target/launcher.h"

/// Adds the nested module that holds the kernels.
static void begin_module(qopt_module_writer *module) {
  qopt_emitter *host = &module->e;
  MlirOperation kernels = qopt_build_op(
      &host->b,
      &(qopt_op_spec){
          "builtin.module", .num_regions = 1,
          .attrs = {{QOPT_GPU_MODULE, qopt_int_attr(host->b.mlir, host->b.context->target->gpu)}}});
  qopt_add_block(kernels, 0, NULL, 0);
  emit_init(&module->on_gpu, host->b.context, kernels, host->b.context->target,
            &module->num_strings);
  emit_shared_memory_declaration(&module->on_gpu);
}

/// The caller's buffers and the workspace's slots are aligned, but a part of one need not be.
static bool is_aligned(MlirValue value) {
  qopt_dim offset = 0;
  qopt_buffer_owner(value, &offset);
  return qopt_dim_divides(QOPT_WIDEST_LOAD, offset);
}

static bool has_aligned_buffers(MlirOperation call) {
  for (int i = 0; i < qopt_num_operands(call); i++)
    if (!is_aligned(qopt_operand(call, i)))
      return false;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(call); i++)
    if (!is_aligned(mlirOperationGetResult(call, i)))
      return false;
  return true;
}

/// Generates the kernel on first use.
static const qopt_gpu_kernel_code *code_of_call(qopt_entry_writer *w, MlirOperation call) {
  qopt_module_writer *module = w->module;
  qopt_lowered *lowered = module->lowered;
  MlirOperation kernel = qopt_callee(call);
  qopt_gpu_kernel_key key = {kernel.ptr, has_aligned_buffers(call)};
  if (hmgeti(module->gpu_kernels, key) < 0) {
    qopt_gpu_kernel_code code = {(int)arrlen(lowered->gpu_kernels)};
    qopt_emitter at_kernel = module->on_gpu;
    at_kernel.b.loc = mlirOperationGetLocation(kernel);
    at_kernel.has_aligned_buffers = key.has_aligned_buffers;
    w->failed |= !emit_gpu_kernel(&at_kernel, kernel, &code);
    arrput(lowered->gpu_kernels, ((qopt_gpu_kernel){code.threads, code.shared_bytes}));
    hmput(module->gpu_kernels, key, code);
  }
  return &hmgetp(module->gpu_kernels, key)->value;
}

static void emit_gpu_launch(qopt_entry_writer *w, MlirOperation call) {
  qopt_emitter *e = &w->e;
  const qopt_gpu_kernel_code *code = code_of_call(w, call);
  MlirValue *words = emit_call_addresses(w, call);
  if (code->workspace_bytes != 0 && w->scratch.kind == QOPT_MEMORY_NONE)
    w->failed |= !qopt_op_error(call, "needs a launch with a scratch slot");
  arrput(words, emit_memory_address(w, w->scratch));
  for (int i = 0; i < code->sizes.count; i++)
    arrput(words, emit_dim(e, code->sizes.names[i]));
  int count = (int)arrlen(words);
  MlirValue parameters = emit_words(e, words, count);
  for (int i = 0; i < count; i++)
    words[i] = emit_address(e, parameters, e->i64, emit_i64(e, i));
  emit_check(w, call,
             emit_runtime_call(e, "qopt_gpu_launch", e->i32,
                               QOPT_VALUES(emit_i64(e, code->number), emit_dim(e, code->blocks),
                                           emit_words(e, words, count))));
  arrfree(words);
}

/// Each block of threads is a task. What it cannot keep in shared memory is the launch's scratch.
static void plan_kernel(qopt_launch *launch, MlirOperation call, qopt_schedule *schedule) {
  qopt_block_plan plan = qopt_plan_block(qopt_callee(call), schedule, has_aligned_buffers(call));
  ptrdiff_t sweeps = arrlen(schedule->sweeps);
  launch->impl = qopt_labelf("generated row program, %td sweep%s, %d threads a block, %s", sweeps,
                             sweeps == 1 ? "" : "s", plan.threads, launch->target->name);
  launch->tasks = qopt_count_blocks(schedule);
  launch->scratch_bytes = qopt_dim_mul(launch->tasks, plan.workspace_bytes);
  arrfree(plan.places);
}

static MlirValue emit_weight_table(qopt_emitter *e, MlirValue module) {
  (void)module; // Each GPU has its own copy, and the runtime knows which one is running.
  return emit_runtime_call(e, "qopt_gpu_weights", e->ptr, NULL, 0);
}

static void emit_copy(qopt_entry_writer *w, const MlirValue arguments[3]) {
  emit_store(&w->e, emit_runtime_call(&w->e, "qopt_gpu_copy_bytes", w->e.i32, arguments, 3),
             w->status, QOPT_NO_VALUE);
}

const qopt_launcher qopt_gpu_launcher = {
    .plan_kernel = plan_kernel,
    .begin_module = begin_module,
    .workspace_function = "qopt_gpu_workspace",
    .emit_weight_table = emit_weight_table,
    .emit_kernel = emit_gpu_launch,
    .emit_copy = emit_copy,
    .copy_name = "cuMemcpyDtoDAsync",
};

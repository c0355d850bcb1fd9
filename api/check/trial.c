#include "api/check/trial.h"

#include "dialect/function.h"
#include "runtime/memory.h"
#include "runtime/module/tensor.h"

#include <stdlib.h>
#include <string.h>

static qopt_status add_buffer(qopt_trial *to, DLDataType type, int rank, int64_t *shape) {
  DLTensor tensor = {NULL, {kDLCPU, 0}, rank, type, shape};
  size_t bytes = qopt_format_bytes(qopt_format_from_dlpack(type), qopt_tensor_count(&tensor));
  tensor.data = qopt_allocate(bytes);
  arrput(to->tensors, tensor);
  if (tensor.data)
    memset(tensor.data, 0xA5, bytes); // So that what is never written shows.
  return tensor.data ? QOPT_OK : QOPT_OUT_OF_MEMORY;
}

/// The trial works on copies, because a call may update its inputs.
static void copy_inputs(const qopt_trial *trial, const DLTensor *inputs) {
  for (int i = 0; i < trial->num_inputs && i < arrlen(trial->tensors); i++)
    qopt_tensor_gather(&inputs[i], trial->tensors[i].data);
}

qopt_status qopt_trial_repeat(const qopt_trial *trial, const DLTensor *inputs) {
  copy_inputs(trial, inputs);
  return qopt_entry_call(trial->entry, trial->tensors, trial->num_inputs,
                         trial->tensors + trial->num_inputs, (int)trial->entry->num_outputs);
}

static qopt_status run(qopt_status (*make)(qopt_program *, const qopt_module **),
                       qopt_program *program, const char *name, const DLTensor *inputs, int count,
                       qopt_trial *trial) {
  qopt_program *copy;
  QOPT_TRY(qopt_program_fork(program, &copy));
  qopt_status status = make(copy, &trial->module);
  qopt_program_destroy(copy);
  QOPT_TRY(status);
  QOPT_TRY(qopt_module_entry(trial->module, name, &trial->entry));

  trial->num_inputs = count;
  arrsetlen(trial->shapes, (size_t)trial->entry->num_outputs + 1);
  QOPT_TRY(qopt_entry_output_shapes(trial->entry, inputs, count, trial->shapes));
  for (int i = 0; i < count; i++)
    QOPT_TRY(add_buffer(trial, inputs[i].dtype, inputs[i].ndim, inputs[i].shape));
  for (int i = 0; i < trial->entry->num_outputs; i++) {
    const qopt_tensor_spec *spec = qopt_entry_output(trial->entry, i);
    QOPT_TRY(add_buffer(trial, qopt_format_to_dlpack(spec->format), spec->rank, trial->shapes[i]));
  }
  return qopt_trial_repeat(trial, inputs);
}

qopt_status qopt_trial_run(qopt_program *program, const char *name, const DLTensor *inputs,
                           int count, qopt_trial *trial) {
  return run(qopt_program_jit, program, name, inputs, count, trial);
}

qopt_status qopt_trial_evaluate(qopt_program *program, const char *name, const DLTensor *inputs,
                                int count, qopt_trial *trial) {
  return run(qopt_program_reference, program, name, inputs, count, trial);
}

qopt_status qopt_trial_like(const qopt_trial *made, const DLTensor *inputs, qopt_trial *trial) {
  trial->num_inputs = made->num_inputs;
  for (const DLTensor *like = made->tensors; like < made->tensors + arrlen(made->tensors); like++)
    QOPT_TRY(add_buffer(trial, like->dtype, like->ndim, like->shape));
  copy_inputs(trial, inputs);
  return QOPT_OK;
}

void qopt_trial_free(qopt_trial *trial) {
  for (ptrdiff_t i = 0; i < arrlen(trial->tensors); i++)
    free(trial->tensors[i].data);
  arrfree(trial->tensors);
  arrfree(trial->shapes);
  qopt_module_unload(trial->module);
}

qopt_status qopt_trial_function(qopt_program *program, const char *name, MlirOperation *function) {
  *function = QOPT_NO_OP;
  QOPT_EACH_FUNCTION(each, mlirModuleGetOperation(program->module))
    if (!qopt_present(*function) && qopt_is_entry(each) &&
        (!name || strcmp(name, qopt_function_name(each)) == 0))
      *function = each;
  return qopt_has_attr(*function, "qopt.fused")
             ? qopt_fail(QOPT_UNSUPPORTED, "a check needs the graph from before qopt-fuse")
             : QOPT_OK;
}

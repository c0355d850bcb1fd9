#include "lowering/lowering.h"

#include "lowering/plan/attributes.h"
#include "lowering/target/hooks.h"
#include "lowering/target/launcher.h"

#include <stdlib.h>

qopt_label qopt_entry_symbol(int index) {
  return qopt_labelf("qopt.entry.%d", index);
}

static void free_interface(void *interface) {
  qopt_interface_free(interface);
  free(interface);
}

static bool emit_entries(qopt_module_writer *w, const MlirOperation *functions) {
  for (int i = 0, index = 0; i < arrlen(functions); i++)
    if (qopt_is_entry(functions[i]) && !emit_entry(w, functions[i], index++))
      return false;
  return true;
}

bool qopt_emit_kernels(qopt_context *context, MlirOperation module, qopt_lowered *lowered) {
  if (!qopt_check_target(context, module))
    return false;
  qopt_lowered_free(lowered);
  lowered->kernels = json_array();
  lowered->interface =
      qopt_context_own(context, calloc(1, sizeof *lowered->interface), free_interface);
  if (!lowered->interface)
    return qopt_op_error(module, "cannot be lowered: out of memory");
  if (!qopt_interface_init(lowered->interface, module))
    return false;

  MlirOperation *sources = qopt_list_ops(qopt_body(module));
  qopt_module_writer w = {lowered, context->target->hooks->launcher, .weights = {context}};
  lowered->target = context->target;
  emit_init(&w.e, context, module, qopt_host_of(context->target), &w.num_strings);
  if (w.launcher->begin_module)
    w.launcher->begin_module(&w);
  bool ok = lowered->is_lowered = emit_entries(&w, sources);
  for (ptrdiff_t i = 0; ok && i < arrlen(sources); i++)
    mlirOperationDestroy(sources[i]);
  for (ptrdiff_t i = 0; i < hmlen(w.kernels); i++)
    arrfree(w.kernels[i].value.sizes);
  hmfree(w.kernels);
  hmfree(w.gpu_kernels);
  if (ok)
    mlirOperationRemoveAttributeByName(module, qopt_str(QOPT_TARGET));
  lowered->weights = w.weights.weights;
  shfree(w.weights.places);
  arrfree(sources);
  return ok;
}

void qopt_lowered_free(qopt_lowered *lowered) {
  arrfree(lowered->weights);
  arrfree(lowered->gpu_kernels);
  json_decref(lowered->kernels);
  lowered->kernels = NULL;
}

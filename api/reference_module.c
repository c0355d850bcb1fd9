// A module whose entries run on the reference evaluator.
#include "api/borrowed.h"
#include "api/program.h"
#include "dialect/reference.h"
#include "runtime/arch/float_mode.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct reference_module {
  qopt_interface interface; ///< First, so that the module's address is this struct's.
  qopt_context *context;
  MlirOperation ir;
  MlirOperation *functions; ///< stb_ds array, one for each entry.
  pthread_mutex_t lock;     ///< Evaluating reads the context, which is not thread-safe.
} reference_module;

static qopt_status run(const qopt_entry *entry, void *const *buffers, const int64_t *size_values) {
  reference_module *module = (reference_module *)entry->module;
  pthread_mutex_lock(&module->lock);
  int index = 0; // The caller may hold a copy of the entry.
  while (module->interface.entries[index].name != entry->name)
    index++;
  MlirOperation function = module->functions[index];
  qopt_sizes sizes;
  qopt_function_sizes(function, &sizes);
  void **results = NULL;
  int count = qopt_num_operands(mlirBlockGetTerminator(qopt_body(function)));
  for (int64_t i = 0, output = entry->num_inputs; i < count; i++) {
    int updated = qopt_result_updates(function, (int)i);
    arrput(results, buffers[updated >= 0 ? updated : output++]);
  }
  qopt_status status = qopt_evaluate_function(
      &(qopt_evaluator){module->context, &sizes, size_values}, function, buffers, results);
  arrfree(results);
  pthread_mutex_unlock(&module->lock);
  return status;
}

static void release(const qopt_module *released) {
  reference_module *module = (reference_module *)released;
  qopt_interface_free(&module->interface);
  mlirOperationDestroy(module->ir);
  qopt_context_release(module->context);
  arrfree(module->functions);
  pthread_mutex_destroy(&module->lock);
  free(module);
}

qopt_status qopt_program_reference(qopt_program *program, const qopt_module **result) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  QOPT_TRY(qopt_detach_constants(program));
  qopt_program *copy;
  QOPT_TRY(qopt_program_fork(program, &copy));
  qopt_status status = qopt_program_run_passes(copy, qopt_import_pipeline);
  reference_module *module = status == QOPT_OK ? calloc(1, sizeof *module) : NULL;
  if (module) {
    module->context = qopt_context_retain(program->context);
    module->ir = mlirModuleGetOperation(copy->module);
    copy->module = (MlirModule){NULL};
    pthread_mutex_init(&module->lock, NULL);
  }
  qopt_program_destroy(copy);
  if (!module)
    return status != QOPT_OK ? status : qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");

  qopt_interface *interface = &module->interface;
  if (!qopt_interface_init(interface, module->ir)) {
    release(&interface->module);
    return qopt_program_fail(program, QOPT_INVALID_ARGUMENT);
  }
  QOPT_EACH_FUNCTION(function, module->ir)
    if (qopt_is_entry(function))
      arrput(module->functions, function);
  for (ptrdiff_t i = 0; i < arrlen(interface->entries); i++)
    interface->entries[i].run = run;
  char *report = qopt_program_report(program);
  interface->module.report = qopt_interface_keep_text(interface, report ? report : "{}");
  free(report);
  interface->module.release = release;
  *result = &interface->module;
  return QOPT_OK;
}

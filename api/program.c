// Creating programs, their options and their diagnostics.
#include "api/program.h"

#include "lowering/target/targets.h"
#include "passes/rewrite.h"
#include "runtime/gpu/driver.h"

#include <stdlib.h>
#include <string.h>

const char *qopt_version(void) {
  return QOPT_VERSION;
}

static void find_line(MlirLocation location, qopt_diagnostic *diagnostic) {
  while (mlirLocationIsAName(location))
    location = mlirLocationNameGetChildLoc(location);
  if (mlirLocationIsAFileLineColRange(location)) {
    diagnostic->line = mlirLocationFileLineColRangeGetStartLine(location);
    diagnostic->column = mlirLocationFileLineColRangeGetStartColumn(location);
  }
}

static MlirLogicalResult receive(MlirDiagnostic received, void *user) {
  qopt_program *program = user;
  char *message = NULL;
  mlirDiagnosticPrint(received, qopt_append_text, &message);
  arrput(message, '\0');
  qopt_label place = qopt_print_location(mlirDiagnosticGetLocation(received));
  // Until parsing ends, the file is named "-".
  if (program->reading && (!place.text[0] || strncmp(place.text, "-:", 2) == 0))
    place = qopt_labelf("%s%s", program->reading, place.text + (place.text[0] == '-'));
  // MLIR lists the severities in the same order.
  qopt_diagnostic diagnostic = {(qopt_severity)mlirDiagnosticGetSeverity(received), place.text,
                                .message = message};
  find_line(mlirDiagnosticGetLocation(received), &diagnostic);

  if (diagnostic.severity == QOPT_SEVERITY_ERROR) {
    qopt_label prefix = qopt_labelf("%s%s%serror: ", arrlen(program->errors) ? "\n" : "",
                                    place.text, place.text[0] ? ": " : "");
    qopt_append_text(qopt_str(prefix.text), &program->errors);
    qopt_append_text(qopt_str(message), &program->errors);
  }
  // MLIR adds a dump of the op to its verifier's errors, which would hold whole weights.
  if (program->on_diagnostic && strncmp(message, "see current operation", 21) != 0)
    program->on_diagnostic(program->on_diagnostic_user, &diagnostic);
  arrfree(message);
  for (intptr_t i = 0; i < mlirDiagnosticGetNumNotes(received); i++)
    receive(mlirDiagnosticGetNote(received, i), user);
  return program->shares_diagnostics ? mlirLogicalResultFailure() : mlirLogicalResultSuccess();
}

qopt_status qopt_program_fail(qopt_program *program, qopt_status status) {
  arrput(program->errors, '\0');
  status = qopt_fail(status, "%s", *program->errors ? program->errors : qopt_last_error());
  arrfree(program->errors);
  return status;
}

qopt_status qopt_program_expect_graph(const qopt_program *program) {
  return qopt_present(program->module)
             ? QOPT_OK
             : qopt_fail(QOPT_INVALID_ARGUMENT, "the program has not read a graph");
}

/// Takes over the reference to `context`.
static qopt_status create_in(qopt_context *context, qopt_program **result) {
  qopt_program *program = calloc(1, sizeof *program);
  if (!program) {
    qopt_context_release(context);
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  }
  program->context = context;
  program->handler = mlirContextAttachDiagnosticHandler(context->mlir, receive, program, NULL);
  *result = program;
  return QOPT_OK;
}

qopt_status qopt_program_create_in(MlirContext mlir, qopt_program **program) {
  qopt_isa isa;
  qopt_context *context;
  QOPT_TRY(qopt_isa_current(&isa));
  QOPT_TRY(qopt_context_create(mlir, &context));
  context->target = qopt_cpu_target(isa);
  QOPT_TRY(create_in(context, program));
  (*program)->shares_diagnostics = qopt_present(mlir);
  return QOPT_OK;
}

qopt_status qopt_program_create(qopt_program **program) {
  return qopt_program_create_in((MlirContext){NULL}, program);
}

MlirModule qopt_program_get_module(qopt_program *program) {
  return program->module;
}

qopt_status qopt_program_fork(qopt_program *program, qopt_program **copy) {
  QOPT_TRY(qopt_program_expect_graph(program));
  if (program->lowered.is_lowered)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "the program has already been lowered");
  QOPT_TRY(create_in(qopt_context_retain(program->context), copy));
  (*copy)->lowered.is_timed = program->lowered.is_timed;
  for (ptrdiff_t i = 0; i < arrlen(program->custom_passes); i++)
    arrput((*copy)->custom_passes, program->custom_passes[i]);
  (*copy)->module =
      mlirModuleFromOperation(mlirOperationClone(mlirModuleGetOperation(program->module)));
  return QOPT_OK;
}

void qopt_program_destroy(qopt_program *program) {
  if (!program)
    return;
  qopt_lowered_free(&program->lowered);
  if (qopt_present(program->module))
    mlirModuleDestroy(program->module);
  mlirContextDetachDiagnosticHandler(program->context->mlir, program->handler);
  qopt_context_release(program->context);
  arrfree(program->constants);
  arrfree(program->custom_passes);
  arrfree(program->errors);
  free(program);
}

void qopt_program_on_diagnostic(qopt_program *program,
                                void (*handle)(void *user, const qopt_diagnostic *), void *user) {
  program->on_diagnostic = handle;
  program->on_diagnostic_user = user;
}

static qopt_status refuse_foreign_gpu(void) {
  return qopt_fail(QOPT_UNSUPPORTED, "a GPU's module can only be compiled for an %s host here",
                   qopt_architecture_name(QOPT_OWN_ARCHITECTURE));
}

/// A GPU's module runs on any CPU of this architecture, so there a level changes nothing.
static qopt_status set_cpu(qopt_program *program, const char *name) {
  const qopt_target *target;
  QOPT_TRY(qopt_cpu_target_named(name, &target));
  if (!program->context->target->host)
    program->context->target = target;
  else if (target->architecture != QOPT_OWN_ARCHITECTURE)
    return refuse_foreign_gpu();
  return QOPT_OK;
}

static qopt_status set_gpu(qopt_program *program, const char *name) {
  if (qopt_present(program->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "option 'gpu' must be set before reading");
  if (qopt_host_of(program->context->target)->architecture != QOPT_OWN_ARCHITECTURE)
    return refuse_foreign_gpu();
  bool is_native = strcmp(name, "native") == 0;
  int architecture = strncmp(name, "sm_", 3) == 0 ? (int)strtol(name + 3, NULL, 10) : 0;
  if (is_native)
    QOPT_TRY(qopt_gpu_architecture(0, &architecture));
  const qopt_target *target = qopt_nvidia_target(architecture);
  if (!target || (!is_native && strcmp(name, target->name) != 0))
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "'%s' is not one of the GPUs sm_80, sm_89, sm_90, sm_100 and native", name);
  program->context->target = target;
  return QOPT_OK;
}

static qopt_status set_flag(const char *name, const char *value, bool *flag) {
  if (strcmp(value, "true") != 0 && strcmp(value, "false") != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "option '%s' is true or false, not '%s'", name, value);
  *flag = strcmp(value, "true") == 0;
  return QOPT_OK;
}

static qopt_status disable_rewrite(qopt_program *program, const char *name) {
  if (!qopt_is_rewrite_name(name))
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "no rewrite is named '%s'; the report and docs/passes.md give their names",
                     name);
  qopt_enable_rewrite(program->context, name, false);
  return QOPT_OK;
}

static qopt_status follow_autocast(qopt_program *program, const char *name) {
  if (qopt_present(program->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "option 'follow-autocast' must be set before reading");
  const qopt_recipe *recipe;
  QOPT_TRY(qopt_recipe_get(name, &recipe));
  MlirAttribute *recipes = NULL, earlier = program->followed;
  for (intptr_t i = 0; qopt_present(earlier) && i < mlirArrayAttrGetNumElements(earlier); i++)
    arrput(recipes, mlirArrayAttrGetElement(earlier, i));
  arrput(recipes, qopt_string_attr(program->context->mlir, qopt_recipe_text(recipe)));
  program->followed = mlirArrayAttrGet(program->context->mlir, arrlen(recipes), recipes);
  arrfree(recipes);
  return QOPT_OK;
}

qopt_status qopt_program_set_option(qopt_program *program, const char *name, const char *value) {
  const struct {
    const char *name;
    bool *flag;
  } flags[] = {{"copy-constants", &program->copies_constants},
               {"page-out-constants", &program->pages_out_constants},
               {"equate-sizes", &program->equates_sizes},
               {"print-ir-after-all", &program->print_after_all},
               {"timing", &program->timing},
               {"print-debuginfo", &program->print_debuginfo},
               {"print-op-generic", &program->print_generic}};
  for (int i = 0; i < QOPT_COUNT(flags); i++)
    if (strcmp(name, flags[i].name) == 0)
      return set_flag(name, value, flags[i].flag);
  if (strcmp(name, "disable") == 0)
    return disable_rewrite(program, value);
  if (strcmp(name, "follow-autocast") == 0)
    return follow_autocast(program, value);
  if (strcmp(name, "gpu") == 0)
    return set_gpu(program, value);
  if (strcmp(name, "cpu") == 0)
    return program->lowered.is_lowered
               ? qopt_fail(QOPT_INVALID_ARGUMENT, "option 'cpu' must be set before lowering")
               : set_cpu(program, value);
  if (strcmp(name, "allow-unregistered-dialect") == 0) {
    bool allow = false;
    QOPT_TRY(set_flag(name, value, &allow));
    mlirContextSetAllowUnregisteredDialects(program->context->mlir, allow);
    return QOPT_OK;
  }
  return qopt_fail(QOPT_INVALID_ARGUMENT, "unknown option '%s'", name);
}

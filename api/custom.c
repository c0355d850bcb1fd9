#include "api/custom.h"

#include "api/files.h"
#include "api/program.h"
#include "dialect/verify.h"
#include "import/mlir.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// ---- The lists ----

static bool runs_before(const qopt_custom_pass *a, const qopt_custom_pass *b) {
  return a->order != b->order ? a->order < b->order : strcmp(a->name, b->name) < 0;
}

static qopt_status add(qopt_program *program, qopt_custom_pass pass) {
  if ((pass.point != QOPT_AFTER_IMPORT && pass.point != QOPT_AFTER_OPTIMIZE) || !pass.name ||
      !*pass.name || (!pass.run && !pass.patterns))
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "a custom pass needs a point of the pipeline, a name and a function");
  ptrdiff_t place = 0;
  for (ptrdiff_t i = 0; i < arrlen(program->custom_passes); i++) {
    if (strcmp(program->custom_passes[i].name, pass.name) == 0)
      return qopt_fail(QOPT_INVALID_ARGUMENT, "a custom pass named '%s' has already been added",
                       pass.name);
    place += runs_before(&program->custom_passes[i], &pass);
  }
  pass.name = qopt_context_own(program->context, strdup(pass.name), free);
  if (!pass.name)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  arrins(program->custom_passes, place, pass);
  return QOPT_OK;
}

qopt_status qopt_program_add_pass(qopt_program *program, qopt_pipeline_point point, int order,
                                  const char *name, qopt_custom_pass_fn run, void *user) {
  return add(program, (qopt_custom_pass){point, order, name, run, user});
}

bool qopt_run_custom_passes(qopt_program *program, qopt_pipeline_point point,
                            MlirOperation module) {
  for (ptrdiff_t i = 0; i < arrlen(program->custom_passes); i++) {
    qopt_custom_pass pass = program->custom_passes[i];
    if (pass.point != point)
      continue;
    // So that a pattern need know only one spelling of each constant, cast and view.
    if (point == QOPT_AFTER_IMPORT && !qopt_pass_normalize(program->context, module))
      return false;
    const qopt_patterns set = {pass.patterns, .may_not_end = true}, *sets[] = {&set, NULL};
    if (!(pass.run ? pass.run(pass.user, module)
                   : qopt_apply_patterns(program->context, module, sets)))
      return qopt_error_at(mlirOperationGetLocation(module), "custom pass '%s' failed", pass.name);
    if (!mlirOperationVerify(module) || !qopt_verify(module))
      return qopt_error_at(mlirOperationGetLocation(module), "custom pass '%s' left invalid IR",
                           pass.name);
    if (!qopt_pass_import(program->context, module)) // It may have written any upstream op.
      return false;
  }
  return true;
}

// ---- Files of patterns ----

static void append_file(int file, char **text) {
  char buffer[4096];
  for (ssize_t size; (size = pread(file, buffer, sizeof buffer, arrlen(*text))) > 0;)
    qopt_append_text(mlirStringRefCreate(buffer, size), text);
}

/// MLIR's C API cannot read PDLL. On some errors its tool drops a constraint and still succeeds, so
/// any message from it is a failure.
static qopt_status compile_pdll(const char *path, char **pdl) {
  char source[PATH_MAX + 2], folder[PATH_MAX + 2];
  snprintf(source, sizeof source, "%s%s", *path == '/' ? "" : "./", path);
  memcpy(folder, source, sizeof folder);
  const char *arguments[] = {QOPT_MLIR_PDLL, "-x", "mlir", "-I", dirname(folder), source, NULL};
  int streams[] = {memfd_create("pdl", MFD_CLOEXEC), memfd_create("errors", MFD_CLOEXEC)};
  int exit_status = 0;
  int error = streams[0] < 0 || streams[1] < 0 ? errno : qopt_run(arguments, streams, &exit_status);
  char *errors = NULL;
  append_file(streams[0], pdl);
  append_file(streams[1], &errors);
  close(streams[0]);
  close(streams[1]);
  qopt_status status = QOPT_OK;
  if (error)
    status = qopt_fail(QOPT_IO_ERROR,
                       "%s: PDLL needs %s, which cannot be run: %s. Install Debian's "
                       "mlir-22-tools, or give the PDL that 'mlir-pdll -x mlir' writes",
                       path, QOPT_MLIR_PDLL, strerror(error));
  else if (exit_status != 0 || errors)
    status = qopt_fail(QOPT_INVALID_ARGUMENT, "%s: mlir-pdll failed:\n%.*s", path,
                       (int)arrlen(errors), errors ? errors : "");
  arrfree(errors);
  return status;
}

static MlirWalkResult check_pattern_op(MlirOperation op, void *ok) {
  const char *name = qopt_op_name(op);
  MlirOperation parent = mlirOperationGetParentOperation(op);
  bool is_top_level =
      qopt_present(parent) && !qopt_present(mlirOperationGetParentOperation(parent));
  if (is_top_level && strcmp(name, "pdl.pattern") != 0)
    *(bool *)ok = qopt_op_error(op, "is not a pdl.pattern");
  else if (strstr(name, "pdl.apply_native") ||
           (strcmp(name, "pdl.rewrite") == 0 && qopt_has_attr(op, "name")))
    *(bool *)ok = qopt_op_error(op, "calls '%s', but a file of patterns can have no native code",
                                qopt_string_of(op, "name"));
  return MlirWalkResultAdvance;
}

/// Gives the checked patterns as text that the context owns.
static qopt_status read_pdl(qopt_program *program, const char *path, const void *data, size_t size,
                            const char **patterns) {
  program->reading = path;
  MlirModule module = qopt_import_mlir(program->context, path, data, size);
  bool ok = qopt_present(module);
  char *text = NULL;
  if (ok) {
    mlirOperationWalk(mlirModuleGetOperation(module), check_pattern_op, &ok, MlirWalkPreOrder);
    mlirOperationPrint(mlirModuleGetOperation(module), qopt_append_text, &text);
    mlirModuleDestroy(module);
  }
  program->reading = NULL;
  arrput(text, '\0');
  *patterns = qopt_context_own(program->context, strdup(text), free);
  arrfree(text);
  return ok ? QOPT_OK : qopt_program_fail(program, QOPT_INVALID_ARGUMENT);
}

qopt_status qopt_program_add_patterns(qopt_program *program, qopt_pipeline_point point, int order,
                                      const char *path) {
  const void *data;
  size_t size;
  QOPT_TRY(qopt_file_read(program->context, path, &data, &size));
  const char *extension = strrchr(path, '.');
  bool is_pdll = extension && strcmp(extension, ".pdll") == 0;
  char *pdl = NULL;
  qopt_custom_pass pass = {point, order, path};
  qopt_status status = is_pdll ? compile_pdll(path, &pdl) : QOPT_OK;
  if (status == QOPT_OK)
    status = read_pdl(program, path, is_pdll ? pdl : data, is_pdll ? arrlenu(pdl) : size,
                      &pass.patterns);
  arrfree(pdl);
  return status == QOPT_OK ? add(program, pass) : status;
}

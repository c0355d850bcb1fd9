#include "dialect/context.h"

#include "runtime/status.h"

#include <mlir-c/Dialect/IRDL.h>
#include <mlir-c/RegisterEverything.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char qopt_irdl_text[];

static bool load_dialects(MlirContext mlir) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(registry);
  mlirContextAppendDialectRegistry(mlir, registry);
  mlirDialectRegistryDestroy(registry);
  static const char *const used[] = {"arith", "func",       "linalg", "llvm",  "math",
                                     "pdl",   "pdl_interp", "scf",    "tensor"};
  for (int i = 0; i < QOPT_COUNT(used); i++)
    mlirContextGetOrLoadDialect(mlir, qopt_str(used[i]));
  if (mlirContextIsRegisteredOperation(mlir, qopt_str("qopt.splat")))
    return true;

  MlirModule definition = mlirModuleCreateParse(mlir, qopt_str(qopt_irdl_text));
  if (!qopt_present(definition))
    return false;
  bool loaded = mlirLogicalResultIsSuccess(mlirLoadIRDLDialects(definition));
  mlirModuleDestroy(definition);
  return loaded;
}

qopt_status qopt_context_create(MlirContext mlir, qopt_context **result) {
  qopt_context *context = calloc(1, sizeof *context);
  if (!context)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  context->owns_mlir = !qopt_present(mlir);
  context->mlir = context->owns_mlir ? mlirContextCreateWithThreading(false) : mlir;
  context->references = 1;
  context->rewrites = json_object();
  context->fallbacks = json_array();
  context->disabled = json_object();
  if (!load_dialects(context->mlir)) {
    qopt_context_release(context);
    return qopt_fail(QOPT_INTERNAL_ERROR, "cannot load the qopt dialect");
  }
  *result = context;
  return QOPT_OK;
}

qopt_context *qopt_context_retain(qopt_context *context) {
  context->references++;
  return context;
}

void qopt_context_release(qopt_context *context) {
  if (!context || --context->references > 0)
    return;
  for (ptrdiff_t i = arrlen(context->owned) - 1; i >= 0; i--)
    context->owned[i].release(context->owned[i].object);
  if (context->owns_mlir)
    mlirContextDestroy(context->mlir);
  for (ptrdiff_t i = 0; i < hmlen(context->adopted); i++)
    free(context->adopted[i].value);
  hmfree(context->adopted);
  arrfree(context->owned);
  hmfree(context->blobs);
  json_decref(context->rewrites);
  json_decref(context->fallbacks);
  json_decref(context->disabled);
  free(context);
}

void *qopt_context_own(qopt_context *context, void *object, void (*release)(void *)) {
  if (object)
    arrput(context->owned, ((qopt_owned){object, release}));
  return object;
}

json_t *qopt_json_text(const char *text) {
  json_t *string = json_string(text);
  char *ascii = string ? NULL : strdup(text);
  if (!ascii)
    return string;
  for (char *c = ascii; *c; c++)
    *c = (unsigned char)*c < 0x80 ? *c : '?';
  string = json_string(ascii);
  free(ascii);
  return string;
}

bool qopt_rewrite_is_enabled(const qopt_context *context, const char *name) {
  return !json_object_get(context->disabled, name);
}

void qopt_enable_rewrite(qopt_context *context, const char *name, bool is_enabled) {
  if (is_enabled)
    json_object_del(context->disabled, name);
  else
    json_object_set_new_nocheck(context->disabled, name, json_true());
}

static qopt_label key_of(const char *name, MlirOperation op) {
  return qopt_labelf("%p %s", mlirOperationGetLocation(op).ptr, name);
}

bool qopt_has_declined(const qopt_context *context, const char *name, MlirOperation op) {
  const json_t *entry = json_object_get(context->rewrites, key_of(name, op).text);
  return json_is_false(json_object_get(entry, "applied"));
}

bool qopt_has_applied(const qopt_context *context, const char *name) {
  const char *key;
  json_t *entry;
  json_object_foreach(context->rewrites, key, entry) {
    if (json_is_true(json_object_get(entry, "applied")) &&
        strcmp(json_string_value(json_object_get(entry, "name")), name) == 0)
      return true;
  }
  return false;
}

static void note(qopt_context *context, const char *name, MlirOperation op, const char *reason) {
  MlirLocation location = mlirOperationGetLocation(op);
  qopt_label key = key_of(name, op);
  if (json_is_true(json_object_get(json_object_get(context->rewrites, key.text), "applied")))
    return;
  json_object_set_new_nocheck(context->rewrites, key.text,
                              json_pack("{so sb so so}", "name", qopt_json_text(name), "applied",
                                        !reason, "reason", qopt_json_text(reason ? reason : ""),
                                        "location",
                                        qopt_json_text(qopt_print_location(location).text)));
}

void qopt_note_applied(qopt_context *context, const char *name, MlirOperation op) {
  note(context, name, op, NULL);
}

bool qopt_note_declined(qopt_context *context, const char *name, MlirOperation op,
                        const char *format, ...) {
  char reason[512];
  va_list args;
  va_start(args, format);
  vsnprintf(reason, sizeof reason, format, args);
  va_end(args);
  note(context, name, op, reason);
  return false;
}

void qopt_note_fallback(qopt_context *context, const char *op, const char *node,
                        const char *reason) {
  json_array_append_new(context->fallbacks,
                        json_pack("{so so so}", "op", qopt_json_text(op), "node",
                                  qopt_json_text(node), "reason", qopt_json_text(reason)));
}

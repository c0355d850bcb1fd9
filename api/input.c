// Reading a graph into a program.
#include "api/files.h"
#include "api/program.h"
#include "dialect/function.h"
#include "dialect/verify.h"
#include "import/mlir.h"
#include "import/onnx.h"
#include "import/source.h"
#include "runtime/arch/float_mode.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/// A bound constant with what its DLTensor points to.
typedef struct tensor_copy {
  int64_t shape[QOPT_MAX_RANK], strides[QOPT_MAX_RANK];
  char name[];
} tensor_copy;

qopt_status qopt_program_bind_constant(qopt_program *program, const char *name,
                                       const DLTensor *tensor) {
  if (qopt_present(program->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "constant '%s' must be bound before reading", name);
  if (tensor->device.device_type != kDLCPU || tensor->ndim < 0 || tensor->ndim > QOPT_MAX_RANK ||
      !qopt_format_from_dlpack(tensor->dtype))
    return qopt_fail(QOPT_UNSUPPORTED,
                     "constant '%s' must be in CPU memory, of rank %d or less, in one of qopt's "
                     "formats",
                     name, QOPT_MAX_RANK);
  tensor_copy *copy =
      qopt_context_own(program->context, malloc(sizeof *copy + strlen(name) + 1), free);
  if (!copy)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  memcpy(copy->name, name, strlen(name) + 1);
  for (int axis = 0; axis < tensor->ndim; axis++) {
    copy->shape[axis] = tensor->shape[axis];
    copy->strides[axis] = tensor->strides ? tensor->strides[axis] : 0;
  }
  qopt_bound_constant constant = {copy->name, *tensor};
  constant.tensor.shape = copy->shape;
  constant.tensor.strides = tensor->strides ? copy->strides : NULL;
  arrput(program->constants, constant);
  return QOPT_OK;
}

static qopt_onnx_options onnx_options(const qopt_program *program, bool is_file, json_t *survey) {
  return (qopt_onnx_options){is_file, program->equates_sizes, program->constants,
                             (int)arrlen(program->constants), survey};
}

/// Runs the importer for that kind of input. `data` must live as long as the context.
static qopt_status import(qopt_program *program, qopt_input_kind kind, const char *name,
                          bool is_file, const void *data, size_t size, MlirModule *module) {
  qopt_context *context = program->context;
  switch (kind) {
  case QOPT_INPUT_MLIR:
    *module = qopt_import_mlir(context, name, data, size);
    return qopt_present(*module) ? QOPT_OK : QOPT_INVALID_ARGUMENT;
  case QOPT_INPUT_PT2:
    return qopt_import_pt2(context, name, data, size, module);
  case QOPT_INPUT_ATEN_JSON:
    return qopt_import_aten_json(context, name, data, size, program->constants,
                                 (int)arrlen(program->constants), module);
  case QOPT_INPUT_ONNX:
    return qopt_import_onnx(context, name, onnx_options(program, is_file, NULL), data, size,
                            module);
  default:
    return qopt_fail(QOPT_UNSUPPORTED, "%s: this qopt cannot read that kind of input", name);
  }
}

/// Takes over the module, and keeps it if it passes qopt's verifier and, unless the parser has run
/// that one already, MLIR's.
static qopt_status adopt(qopt_program *program, MlirModule module, bool is_parsed) {
  MlirOperation root = mlirModuleGetOperation(module);
  if (!(is_parsed || mlirOperationVerify(root)) || !qopt_verify(root)) {
    mlirModuleDestroy(module);
    return QOPT_INVALID_ARGUMENT;
  }
  program->module = module;
  if (qopt_present(program->followed))
    qopt_set_attr(root, QOPT_FOLLOWS_AUTOCAST, program->followed);
  return QOPT_OK;
}

static qopt_status read_graph(qopt_program *program, qopt_input_kind kind, const char *name,
                              bool is_file, const void *data, size_t size) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  if (qopt_present(program->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the program has already read a graph", name);
  MlirModule module = {NULL};
  arrfree(program->errors);
  program->reading = name;
  program->has_read_mlir = kind == QOPT_INPUT_MLIR;
  qopt_status status = import(program, kind, name, is_file, data, size, &module);
  if (status == QOPT_OK)
    status = adopt(program, module, kind == QOPT_INPUT_MLIR);
  program->reading = NULL;
  return status == QOPT_OK ? QOPT_OK : qopt_program_fail(program, status);
}

qopt_status qopt_program_read_module(qopt_program *program, MlirModule module) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  if (qopt_present(program->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "the program has already read a graph");
  if (!qopt_present(module) || !qopt_same(mlirModuleGetContext(module), program->context->mlir))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "the module must belong to the program's context");
  arrfree(program->errors);
  MlirModule copy = mlirModuleFromOperation(mlirOperationClone(mlirModuleGetOperation(module)));
  return adopt(program, copy, false) == QOPT_OK ? QOPT_OK
                                                : qopt_program_fail(program, QOPT_INVALID_ARGUMENT);
}

qopt_status qopt_program_read(qopt_program *program, qopt_input_kind kind, const char *name,
                              const void *data, size_t size) {
  if (kind != QOPT_INPUT_PT2)
    return read_graph(program, kind, name, false, data, size);
  const qopt_source *copy = qopt_source_copy(program->context, data, size); // For its weights.
  return copy ? read_graph(program, kind, name, false, copy->data, size)
              : qopt_fail(QOPT_OUT_OF_MEMORY, "%s: cannot read: out of memory", name);
}

qopt_status qopt_program_read_file(qopt_program *program, const char *path) {
  static const struct {
    const char *extension;
    qopt_input_kind kind;
  } kinds[] = {{".mlir", QOPT_INPUT_MLIR},
               {".mlirbc", QOPT_INPUT_MLIR},
               {".pt2", QOPT_INPUT_PT2},
               {".onnx", QOPT_INPUT_ONNX}};
  const void *data;
  size_t size;
  QOPT_TRY(qopt_file_read(program->context, path, &data, &size));
  const char *extension = strrchr(path, '.');
  for (int i = 0; extension && i < QOPT_COUNT(kinds); i++)
    if (strcasecmp(extension, kinds[i].extension) == 0)
      return read_graph(program, kinds[i].kind, path, true, data, size);
  return qopt_fail(QOPT_INVALID_ARGUMENT,
                   "%s: cannot tell the format; the name must end in .mlir, .mlirbc, .pt2 or .onnx",
                   path);
}

/// Leaves the refused nodes in the context's fallbacks.
static qopt_status try_nodes(qopt_program *program, qopt_input_kind kind, const char *name,
                             const void *data, size_t size, json_t *survey) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  MlirModule module = {NULL};
  if (kind == QOPT_INPUT_ONNX)
    return qopt_import_onnx(program->context, name, onnx_options(program, false, survey), data,
                            size, &module);
  qopt_status status = import(program, kind, name, false, data, size, &module);
  if (status == QOPT_OK)
    mlirModuleDestroy(module);
  return status == QOPT_UNSUPPORTED && json_array_size(program->context->fallbacks) ? QOPT_OK
                                                                                    : status;
}

qopt_status qopt_program_survey(qopt_program *program, qopt_input_kind kind, const char *name,
                                const void *data, size_t size, qopt_write_fn write, void *user) {
  if (qopt_present(program->module))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the program has already read a graph", name);
  if (kind != QOPT_INPUT_ONNX && kind != QOPT_INPUT_ATEN_JSON)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: only ONNX and ATen's JSON can be surveyed", name);
  json_t *fallbacks = program->context->fallbacks;
  json_t *survey = json_pack("{si sO s{}}", "version", 1, "refused", fallbacks, "values");
  json_array_clear(fallbacks);
  arrfree(program->errors);
  qopt_status status = survey ? try_nodes(program, kind, name, data, size, survey) : QOPT_OK;
  char *text = status == QOPT_OK ? json_dumps(survey, JSON_COMPACT) : NULL;
  if (text)
    write(user, text, strlen(text));
  else if (status == QOPT_OK)
    status = qopt_fail(QOPT_OUT_OF_MEMORY, "%s: out of memory", name);
  free(text);
  json_array_clear(fallbacks);
  json_decref(survey);
  return status == QOPT_OK ? QOPT_OK : qopt_program_fail(program, status);
}

#include "import/aten/graph.h"

#include "dialect/function.h"
#include "import/aten/counts.h"
#include "import/aten/eager.h"
#include "import/aten/walk.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

typedef struct graph_input {
  const char *key;          ///< Its name in the graph.
  const char *stored_name;  ///< Its name in the model, if it is a parameter, buffer or constant.
  const DLTensor *constant; ///< NULL for an argument.
  aten_tensor *tensor;
  int argument; ///< -1 for a constant.
} graph_input;

typedef struct importer {
  aten_walk walk;
  qopt_context *context;
  const json_t *program, *graph, *signature;
  graph_input *inputs;  ///< stb_ds string map.
  bool writes_constant; ///< The latest walk found that an input cannot be a constant.
} importer;

static const char only_inside[] = "a complex tensor cannot enter or leave the graph";

// ---- Inputs ----

static qopt_status bind_constant(const importer *im, graph_input *input) {
  const aten_meta *meta = &input->tensor->meta;
  const DLTensor *constant = input->constant;
  bool matches = constant->device.device_type == kDLCPU && constant->ndim == meta->shape.rank &&
                 qopt_format_from_dlpack(constant->dtype) == meta->format;
  for (int axis = 0; matches && axis < constant->ndim; axis++)
    matches = constant->shape[axis] == meta->shape.dims[axis] &&
              qopt_dim_is_static(meta->shape.dims[axis]);
  if (!matches || (!constant->data && qopt_shape_count(meta->shape) > 0))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the value of '%s' must be %s %s, in CPU memory",
                     im->walk.name, input->tensor->name, qopt_format_name(meta->format),
                     qopt_print_shape(meta->shape).text);
  input->tensor->constant = constant;
  return QOPT_OK;
}

static void add_argument(importer *im, graph_input *input) {
  aten_tensor *tensor = input->tensor;
  MlirType type = qopt_tensor_type(im->walk.body.mlir, tensor->meta.format, tensor->meta.shape);
  im->walk.body.loc = aten_read_location(im->walk.body.mlir, NULL, tensor->name);
  input->argument = (int)mlirBlockGetNumArguments(im->walk.body.block);
  tensor->value = qopt_function_add_argument(&im->walk.body, type, tensor->name);
  if (!im->walk.keeps_strides)
    return;
  for (int axis = 0; axis < tensor->meta.shape.rank; axis++)
    if (tensor->meta.strides[axis] == QOPT_DIM_INVALID)
      tensor->problem = "one of its strides is not a polynomial in the inputs' lengths";
  if (!tensor->problem)
    tensor->value = qopt_strided(&im->walk.body, tensor->value, tensor->meta.strides);
}

static qopt_status import_input(importer *im, aten_scope *scope, const json_t *reference,
                                bool wants_stored) {
  graph_input *input = shgetp_null(im->inputs, aten_text(reference, "name"));
  if ((input->stored_name != NULL) != wants_stored)
    return QOPT_OK;
  QOPT_TRY(aten_define_tensor(&im->walk, scope, reference, &input->tensor));
  shput(scope->tensors, input->key, input->tensor);
  input->tensor->name = input->stored_name ? input->stored_name : input->key;
  input->argument = -1;
  if (input->tensor->meta.is_complex)
    input->tensor->problem = only_inside;
  if (input->tensor->problem) {
    qopt_note_fallback(im->context, "input", input->key, input->tensor->problem);
    return QOPT_OK;
  }
  if (input->constant)
    return bind_constant(im, input);
  add_argument(im, input);
  return QOPT_OK;
}

/// The caller's tensors come first, then any of the model's own that are not constants.
static qopt_status import_inputs(importer *im, aten_scope *scope) {
  const json_t *inputs = json_object_get(im->graph, "inputs"), **tensors = NULL;
  aten_collect_tensors(inputs, &tensors);
  qopt_status status = QOPT_OK;
  for (int stored = 0; stored < 2; stored++)
    for (int i = 0; i < arrlen(tensors) && status == QOPT_OK; i++)
      status = import_input(im, scope, tensors[i], stored);
  arrfree(tensors);

  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *reference = json_object_get(json_array_get(inputs, i), "as_sym_int");
    const json_t *value = json_object_get(json_object_get(im->graph, "sym_int_values"),
                                          aten_text(reference, "as_name"));
    qopt_dim size = aten_read_size(im->walk.body.mlir, value);
    if (!qopt_dim_is_static(size))
      qopt_function_declare_size(&im->walk.body, size);
  }
  return status;
}

static qopt_status list_inputs(importer *im, const qopt_bound_constant *constants, int count) {
  const json_t **tensors = NULL, *specs = json_object_get(im->signature, "input_specs");
  aten_collect_tensors(json_object_get(im->graph, "inputs"), &tensors);
  const char *repeated = NULL;
  for (int i = 0; i < arrlen(tensors); i++) {
    const char *name = aten_text(tensors[i], "name");
    if (shgeti(im->inputs, name) >= 0)
      repeated = name;
    else
      shputs(im->inputs, ((graph_input){name}));
  }
  arrfree(tensors);
  if (repeated)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: two inputs are named '%s'", im->walk.name,
                     repeated);

  for (size_t i = 0; i < json_array_size(specs); i++) {
    const char *name, *stored;
    if (aten_read_stored_input(json_array_get(specs, i), &name, &stored) &&
        shgeti(im->inputs, name) >= 0)
      shgetp(im->inputs, name)->stored_name = stored;
  }
  for (int i = 0; i < count; i++) {
    if (shgeti(im->inputs, constants[i].name) < 0)
      return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the graph has no input '%s' to bind",
                       im->walk.name, constants[i].name);
    shgetp(im->inputs, constants[i].name)->constant = &constants[i].tensor;
  }
  return QOPT_OK;
}

// ---- Outputs ----

/// The input that an OutputSpec such as a buffer_mutation overwrites, or NULL.
static graph_input *mutated_input(const importer *im, const json_t *spec) {
  const char *kind;
  const json_t *fields = aten_union(spec, &kind);
  const char *suffix = strstr(kind, "_mutation");
  const char *name =
      suffix ? aten_text(fields, qopt_labelf("%.*s_name", (int)(suffix - kind), kind).text) : "";
  for (int i = 0; *name && i < shlen(im->inputs); i++)
    if (strcmp(im->inputs[i].tensor->name, name) == 0)
      return &im->inputs[i];
  return NULL;
}

/// Notes a fallback, and gives null, if the tensor has no value.
static MlirValue read_output(importer *im, aten_tensor *tensor) {
  const char *problem = only_inside;
  MlirValue value =
      tensor->meta.is_complex ? QOPT_NO_VALUE : aten_tensor_read(&im->walk.body, tensor, &problem);
  if (qopt_present(value))
    return qopt_cast(&im->walk.body, value, tensor->meta.format);
  qopt_note_fallback(im->context, "output", tensor->name, problem);
  return value;
}

/// A number that the graph returns becomes a tensor without axes. None gives null.
static MlirValue number_output(importer *im, aten_scope *scope, const json_t *output) {
  json_t *call = json_pack("{s[{sO}]}", "inputs", "arg", output);
  aten_node n = {&im->walk.body, scope, call};
  volatile MlirValue value = QOPT_NO_VALUE;
  if (setjmp(n.escape) != 0) {
    qopt_note_fallback(im->context, "output", "", "it is not a tensor, a size or a fixed number");
  } else if (aten_has(&n, NULL)) {
    aten_operand number = aten_argument(&n, NULL);
    value = aten_expand(&n, number, number.format, (qopt_shape){0});
  }
  json_decref(call);
  return value;
}

static qopt_status list_results(importer *im, aten_scope *scope, qopt_function_result **results) {
  const json_t *outputs = json_object_get(im->graph, "outputs");
  const json_t *specs = json_object_get(im->signature, "output_specs");
  for (size_t i = 0; i < json_array_size(outputs); i++) {
    const json_t *output = json_array_get(outputs, i);
    const json_t *reference = json_object_get(output, "as_tensor");
    aten_tensor *tensor = shget(scope->tensors, aten_text(reference, "name"));
    if (reference && !tensor)
      return aten_malformed(&im->walk, "nothing defines the output", aten_text(reference, "name"));
    MlirValue value = tensor ? read_output(im, tensor) : number_output(im, scope, output);
    const graph_input *mutated = mutated_input(im, json_array_get(specs, i));
    if (qopt_present(value))
      arrput(*results, ((qopt_function_result){value, tensor ? tensor->name : NULL,
                                               mutated ? mutated->argument : -1}));
  }
  for (int i = 0; i < shlen(im->inputs); i++) {
    aten_tensor *tensor = im->inputs[i].tensor;
    MlirValue value = tensor->storage->version > 0 ? read_output(im, tensor) : QOPT_NO_VALUE;
    if (qopt_present(value))
      arrput(*results, ((qopt_function_result){value, tensor->name, im->inputs[i].argument}));
  }
  return QOPT_OK;
}

/// A constant that the graph writes, such as a cache, must be an argument after all.
static void release_written_constants(importer *im) {
  const json_t *specs = json_object_get(im->signature, "output_specs");
  for (size_t i = 0; i < json_array_size(specs); i++) {
    graph_input *input = mutated_input(im, json_array_get(specs, i));
    if (input && input->constant)
      input->tensor->storage->version++;
  }
  for (int i = 0; i < shlen(im->inputs); i++) {
    if (im->inputs[i].constant && im->inputs[i].tensor->storage->version > 0) {
      im->inputs[i].constant = NULL;
      im->writes_constant = true;
    }
  }
}

// ---- The whole graph ----

static qopt_status fail_unsupported(const importer *im) {
  const json_t *all = im->context->fallbacks, *first = json_array_get(all, 0);
  qopt_label more = qopt_labelf(" (and %zu more)", json_array_size(all) - 1);
  return qopt_fail(QOPT_UNSUPPORTED, "%s: cannot compile %s at '%s': %s%s", im->walk.name,
                   aten_text(first, "op"), aten_text(first, "node"), aten_text(first, "reason"),
                   json_array_size(all) > 1 ? more.text : "");
}

static qopt_status check_number_of_sizes(const importer *im) {
  qopt_sizes sizes;
  qopt_function_sizes(mlirBlockGetParentOperation(im->walk.body.block), &sizes);
  return sizes.has_more ? qopt_fail(QOPT_UNSUPPORTED,
                                    "%s: has more than the limit of %d dynamic sizes; fix some",
                                    im->walk.name, QOPT_MAX_SIZES)
                        : QOPT_OK;
}

static qopt_status import_function(importer *im, MlirModule module, MlirLocation loc) {
  qopt_builder top = qopt_builder_at_end(im->context, mlirModuleGetBody(module), loc);
  aten_scope scope = {im->graph};
  qopt_function_result *results = NULL;
  im->walk.body = qopt_function_begin(&top, "main");
  qopt_status status = import_inputs(im, &scope);
  if (status == QOPT_OK)
    status = check_number_of_sizes(im);
  if (status == QOPT_OK) {
    aten_require_conditions(&im->walk.body, im->program);
    status = aten_import_nodes(&im->walk, &scope);
  }
  if (status == QOPT_OK)
    status = list_results(im, &scope, &results);
  if (status == QOPT_OK && json_array_size(im->context->fallbacks) > 0)
    status = fail_unsupported(im);
  if (status == QOPT_OK) {
    im->walk.body.loc = loc;
    qopt_function_finish(&im->walk.body, results, (int)arrlen(results));
    release_written_constants(im);
  }
  for (int i = 0; i < arrlen(im->walk.tensors); i++)
    free(im->walk.tensors[i]);
  arrfree(im->walk.tensors);
  arrfree(results);
  shfree(scope.tensors);
  return status;
}

qopt_status aten_import_graph(qopt_context *context, const char *name, const json_t *program,
                              const qopt_bound_constant *constants, int num_constants,
                              MlirModule *module) {
  const json_t *graph_module = json_object_get(program, "graph_module");
  const json_t *major = json_object_get(json_object_get(program, "schema_version"), "major");
  qopt_format default_float = aten_read_dtype(json_object_get(program, "qopt_default_dtype"));
  importer im = {{name, json_is_true(json_object_get(program, "qopt_keep_strides")),
                  default_float ? default_float : QOPT_F32},
                 context,
                 program,
                 json_object_get(graph_module, "graph"),
                 json_object_get(graph_module, "signature")};
  if (!json_is_array(json_object_get(im.graph, "inputs")) ||
      !json_is_array(json_object_get(im.graph, "outputs")))
    return aten_malformed(&im.walk, "it has no inputs or outputs under", "graph_module.graph");
  if (json_integer_value(major) != ATEN_SCHEMA_VERSION)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: has version %lld of the export schema; qopt reads %d",
                     name, json_integer_value(major), ATEN_SCHEMA_VERSION);

  aten_fix_bincount_lengths(json_object_get(graph_module, "graph"));
  aten_read_examples(context->mlir, im.graph, &im.walk.examples);
  MlirLocation loc = aten_read_location(context->mlir, NULL, name);
  qopt_status status = list_inputs(&im, constants, num_constants);
  while (status == QOPT_OK) {
    MlirModule attempt = qopt_module_create_empty(context, loc);
    im.writes_constant = false;
    status = import_function(&im, attempt, loc);
    if (status == QOPT_OK && !im.writes_constant) {
      *module = attempt;
      break;
    }
    mlirModuleDestroy(attempt);
  }
  shfree(im.inputs);
  return status;
}

qopt_status aten_parse_json(const char *name, const void *text, size_t size, json_t **root) {
  json_error_t error;
  *root = json_loadb(text, size, 0, &error);
  return *root ? QOPT_OK
               : qopt_fail(QOPT_INVALID_ARGUMENT, "%s:%d:%d: not valid JSON: %s", name, error.line,
                           error.column, error.text);
}

qopt_status qopt_import_aten_json(qopt_context *context, const char *name, const void *json,
                                  size_t size, const qopt_bound_constant *constants,
                                  int num_constants, MlirModule *module) {
  json_t *program;
  QOPT_TRY(aten_parse_json(name, json, size, &program));
  qopt_status status = aten_import_graph(context, name, program, constants, num_constants, module);
  json_decref(program);
  return status;
}

#include "import/aten/graph.h"

#include "dialect/function.h"
#include "import/aten/operators.h"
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
  qopt_context *context;
  const char *name;
  const json_t *graph, *signature;
  bool
      keeps_strides; ///< Arguments have the strides that the graph records, rather than dense ones.
  graph_input *inputs; ///< stb_ds string map.

  // One pass over the graph.
  qopt_builder body;
  aten_tensor **tensors; ///< stb_ds array of all that were created.
  bool writes_constant;
} importer;

static qopt_status malformed(const importer *im, const char *what, const char *name) {
  return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: malformed graph: %s '%s'", im->name, what, name);
}

static qopt_status define_tensor(importer *im, aten_scope *scope, const json_t *reference,
                                 aten_tensor **tensor) {
  const char *name = aten_text(reference, "name");
  const json_t *meta = json_object_get(json_object_get(scope->graph, "tensor_values"), name);
  *tensor = meta ? aten_tensor_create(im->context->mlir, name, meta) : NULL;
  if (!meta)
    return malformed(im, "tensor_values does not describe", name);
  if (!*tensor)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  arrput(im->tensors, *tensor);
  shput(scope->tensors, name, *tensor);
  return QOPT_OK;
}

/// The tensors that an argument or a list of them refers to, as an stb_ds array.
static void collect_tensors(const json_t *argument, const json_t ***references) {
  const json_t *one = json_object_get(argument, "as_tensor");
  const json_t *several = json_object_get(argument, "as_tensors");
  if (one)
    arrput(*references, one);
  for (size_t i = 0; i < json_array_size(several); i++)
    arrput(*references, json_array_get(several, i));
  for (size_t i = 0; i < json_array_size(argument); i++)
    collect_tensors(json_array_get(argument, i), references);
}

// ---- Nodes ----

static qopt_status import_nodes(importer *im, aten_scope *scope);

static const char *target_of(const json_t *node) {
  const char *target = aten_text(node, "target");
  return target + (strncmp(target, "torch.ops.", 10) == 0 ? 10 : 0);
}

/// Arithmetic on sizes needs no code: the graph records each result as an expression.
static bool computes_a_size(const char *target) {
  static const char *const prefixes[] = {"_operator.", "math.", "torch.sym_", "aten.sym_"};
  for (int i = 0; i < QOPT_COUNT(prefixes); i++)
    if (strncmp(target, prefixes[i], strlen(prefixes[i])) == 0)
      return true;
  return false;
}

static void write_in_place(const importer *im, aten_node *n, aten_tensor *self) {
  if (!self || arrlen(n->results) != 1 || self->meta.format != n->format ||
      !qopt_shape_equal(self->meta.shape, n->shape))
    aten_reject(n, "an in-place operator must give back its first argument");
  if (im->keeps_strides && !aten_is_contiguous(&self->meta))
    aten_refuse(n, "it writes to a tensor that is not contiguous");
  aten_tensor_write(self, n->results[0]->value);
  aten_tensor_share(n->results[0], self, ATEN_SAME);
  n->results[0]->is_whole = self->is_whole;
}

static void convert(const importer *im, aten_node *n) {
  const aten_operator *entry = aten_find_operator(target_of(n->json), &n->is_in_place);
  if (!entry)
    aten_refuse(n, "qopt has no such operator");
  for (int i = 0; i < arrlen(n->results); i++)
    if (n->results[i]->problem)
      aten_refuse(n, "cannot make '%s': %s", n->results[i]->name, n->results[i]->problem);
  n->variant = entry->variant;
  n->format = n->results ? n->results[0]->meta.format : QOPT_F32;
  n->shape = n->results ? n->results[0]->meta.shape : (qopt_shape){0};

  MlirValue first = entry->convert(n);
  if (qopt_present(first))
    aten_set_result(n, 0, first);
  aten_tensor *self = aten_find_tensor(n, NULL);
  bool is_copy = entry->aliasing == ATEN_CONVERTS && aten_flag(n, "copy", false);
  for (int i = 0; i < arrlen(n->results); i++) {
    if (!qopt_present(n->results[i]->value) && !n->results[i]->problem)
      aten_reject(n, "it has too many results");
    if (self && !is_copy)
      aten_tensor_share(n->results[i], self, entry->aliasing);
  }
  if (n->is_in_place)
    write_in_place(im, n, self);
}

/// Leaves the outcome in `n->status`.
static void try_convert(const importer *im, aten_node *n) {
  if (setjmp(n->escape) == 0)
    convert(im, n);
}

static qopt_status import_operator(importer *im, aten_scope *scope, const json_t *json,
                                   const json_t **outputs) {
  aten_node n = {&im->body, scope, json};
  qopt_status status = QOPT_OK;
  for (int i = 0; i < arrlen(outputs) && status == QOPT_OK; i++) {
    aten_tensor *tensor;
    status = define_tensor(im, scope, outputs[i], &tensor);
    arrput(n.results, tensor);
    // It is not visible to its own node.
    (void)shdel(scope->tensors, aten_text(outputs[i], "name"));
  }
  const char *name = aten_text(json, "name");
  name = *name || !outputs ? name : aten_text(outputs[0], "name");
  im->body.loc = aten_read_location(im->context->mlir, json, name);
  if (status == QOPT_OK)
    try_convert(im, &n);

  if (n.status == QOPT_UNSUPPORTED)
    qopt_note_fallback(im->context, target_of(json), name, n.reason.text);
  else if (n.status != QOPT_OK)
    status = qopt_fail(n.status, "%s: %s: %s: %s", im->name, qopt_print_location(im->body.loc).text,
                       target_of(json), n.reason.text);
  for (int i = 0; i < arrlen(n.results) && status == QOPT_OK; i++) {
    aten_tensor *tensor = n.results[i];
    // A stand-in lets the import go on, and find every other node that is unsupported.
    if (n.status != QOPT_OK && !tensor->problem)
      tensor->value = qopt_splat(&im->body, tensor->meta.format, tensor->meta.shape, 1);
    shput(scope->tensors, tensor->name, tensor);
  }
  for (int i = 0; i < arrlen(n.scratch); i++)
    free(n.scratch[i]);
  arrfree(n.scratch);
  arrfree(n.results);
  return status;
}

/// Gives the tensors `from` in one scope the names `to` in another.
static qopt_status pass_tensors(const importer *im, aten_scope *source, const json_t **from,
                                aten_scope *destination, const json_t **to) {
  if (arrlen(from) != arrlen(to))
    return malformed(im, "a subgraph disagrees with its call in", "as_graph");
  for (int i = 0; i < arrlen(from); i++) {
    aten_tensor *tensor = shget(source->tensors, aten_text(from[i], "name"));
    if (!tensor)
      return malformed(im, "nothing defines", aten_text(from[i], "name"));
    shput(destination->tensors, aten_text(to[i], "name"), tensor);
  }
  return QOPT_OK;
}

static const json_t *positional(const json_t *node, size_t index) {
  return json_object_get(json_array_get(json_object_get(node, "inputs"), index), "arg");
}

/// The body of a `with` block that changes no result: no_grad, or autocast turned off.
static const json_t *transparent_body(const json_t *node) {
  const json_t *argument = NULL;
  if (strcmp(target_of(node), "higher_order.wrap_with_set_grad_enabled") == 0)
    argument = positional(node, 1);
  else if (strcmp(target_of(node), "higher_order.wrap_with_autocast") == 0 &&
           json_is_false(json_object_get(positional(node, 2), "as_bool")))
    argument = positional(node, 4);
  return json_object_get(json_object_get(argument, "as_graph"), "graph");
}

static qopt_status inline_body(importer *im, aten_scope *outer, const json_t *node,
                               const json_t **outputs) {
  aten_scope inner = {transparent_body(node)};
  const json_t **arguments = NULL, **parameters = NULL, **returned = NULL;
  for (size_t i = 0; positional(node, i); i++)
    collect_tensors(positional(node, i), &arguments);
  collect_tensors(json_object_get(inner.graph, "inputs"), &parameters);
  collect_tensors(json_object_get(inner.graph, "outputs"), &returned);

  qopt_status status = pass_tensors(im, outer, arguments, &inner, parameters);
  if (status == QOPT_OK)
    status = import_nodes(im, &inner);
  if (status == QOPT_OK)
    status = pass_tensors(im, &inner, returned, outer, outputs);
  arrfree(arguments);
  arrfree(parameters);
  arrfree(returned);
  shfree(inner.tensors);
  return status;
}

static qopt_status import_nodes(importer *im, aten_scope *scope) {
  const json_t *nodes = json_object_get(scope->graph, "nodes");
  qopt_status status = json_is_array(nodes) ? QOPT_OK : malformed(im, "it has no", "nodes");
  for (size_t i = 0; i < json_array_size(nodes) && status == QOPT_OK; i++) {
    const json_t *node = json_array_get(nodes, i), **outputs = NULL;
    collect_tensors(json_object_get(node, "outputs"), &outputs);
    if (!*target_of(node))
      status = malformed(im, "a node has no", "target");
    else if (transparent_body(node))
      status = inline_body(im, scope, node, outputs);
    else if (outputs || !computes_a_size(target_of(node)))
      status = import_operator(im, scope, node, outputs);
    arrfree(outputs);
  }
  return status;
}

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
                     im->name, input->tensor->name, qopt_format_name(meta->format),
                     qopt_print_shape(meta->shape).text);
  input->tensor->constant = constant;
  return QOPT_OK;
}

static void add_argument(importer *im, graph_input *input) {
  aten_tensor *tensor = input->tensor;
  MlirType type = qopt_tensor_type(im->body.mlir, tensor->meta.format, tensor->meta.shape);
  im->body.loc = aten_read_location(im->body.mlir, NULL, tensor->name);
  input->argument = (int)mlirBlockGetNumArguments(im->body.block);
  tensor->value = qopt_function_add_argument(&im->body, type, tensor->name);
  if (!im->keeps_strides)
    return;
  for (int axis = 0; axis < tensor->meta.shape.rank; axis++)
    if (tensor->meta.strides[axis] == QOPT_DIM_INVALID)
      tensor->problem = "one of its strides is not a polynomial in the inputs' lengths";
  if (!tensor->problem)
    tensor->value = qopt_strided(&im->body, tensor->value, tensor->meta.strides);
}

static qopt_status import_input(importer *im, aten_scope *scope, const json_t *reference,
                                bool wants_stored) {
  graph_input *input = shgetp_null(im->inputs, aten_text(reference, "name"));
  if ((input->stored_name != NULL) != wants_stored)
    return QOPT_OK;
  QOPT_TRY(define_tensor(im, scope, reference, &input->tensor));
  input->tensor->name = input->stored_name ? input->stored_name : input->key;
  input->argument = -1;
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
  collect_tensors(inputs, &tensors);
  qopt_status status = QOPT_OK;
  for (int stored = 0; stored < 2; stored++)
    for (int i = 0; i < arrlen(tensors) && status == QOPT_OK; i++)
      status = import_input(im, scope, tensors[i], stored);
  arrfree(tensors);

  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *reference = json_object_get(json_array_get(inputs, i), "as_sym_int");
    const json_t *value = json_object_get(json_object_get(im->graph, "sym_int_values"),
                                          aten_text(reference, "as_name"));
    qopt_dim size = aten_read_size(im->body.mlir, value);
    if (!qopt_dim_is_static(size))
      qopt_function_declare_size(&im->body, size);
  }
  return status;
}

static qopt_status list_inputs(importer *im, const qopt_bound_constant *constants, int count) {
  const json_t **tensors = NULL, *specs = json_object_get(im->signature, "input_specs");
  collect_tensors(json_object_get(im->graph, "inputs"), &tensors);
  for (int i = 0; i < arrlen(tensors); i++)
    shputs(im->inputs, ((graph_input){aten_text(tensors[i], "name")}));
  arrfree(tensors);

  for (size_t i = 0; i < json_array_size(specs); i++) {
    const char *name, *stored;
    if (aten_read_stored_input(json_array_get(specs, i), &name, &stored) &&
        shgeti(im->inputs, name) >= 0)
      shgetp(im->inputs, name)->stored_name = stored;
  }
  for (int i = 0; i < count; i++) {
    if (shgeti(im->inputs, constants[i].name) < 0)
      return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the graph has no input '%s' to bind", im->name,
                       constants[i].name);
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
  const char *problem;
  MlirValue value = aten_tensor_read(&im->body, tensor, &problem);
  if (qopt_present(value))
    return qopt_cast(&im->body, value, tensor->meta.format);
  qopt_note_fallback(im->context, "output", tensor->name, problem);
  return value;
}

/// A number that the graph returns becomes a tensor without axes. None gives null.
static MlirValue number_output(importer *im, aten_scope *scope, const json_t *output) {
  json_t *call = json_pack("{s[{sO}]}", "inputs", "arg", output);
  aten_node n = {&im->body, scope, call};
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
      return malformed(im, "nothing defines the output", aten_text(reference, "name"));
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
  return qopt_fail(QOPT_UNSUPPORTED, "%s: cannot compile %s at '%s': %s%s", im->name,
                   aten_text(first, "op"), aten_text(first, "node"), aten_text(first, "reason"),
                   json_array_size(all) > 1 ? more.text : "");
}

static qopt_status import_function(importer *im, MlirModule module, MlirLocation loc) {
  qopt_builder top = qopt_builder_at_end(im->context, mlirModuleGetBody(module), loc);
  aten_scope scope = {im->graph};
  qopt_function_result *results = NULL;
  im->body = qopt_function_begin(&top, "main");
  qopt_status status = import_inputs(im, &scope);
  if (status == QOPT_OK)
    status = import_nodes(im, &scope);
  if (status == QOPT_OK)
    status = list_results(im, &scope, &results);
  if (status == QOPT_OK && json_array_size(im->context->fallbacks) > 0)
    status = fail_unsupported(im);
  if (status == QOPT_OK) {
    im->body.loc = loc;
    qopt_function_finish(&im->body, results, (int)arrlen(results));
    release_written_constants(im);
  }
  for (int i = 0; i < arrlen(im->tensors); i++)
    free(im->tensors[i]);
  arrfree(im->tensors);
  arrfree(results);
  shfree(scope.tensors);
  return status;
}

qopt_status aten_import_graph(qopt_context *context, const char *name, const json_t *program,
                              const qopt_bound_constant *constants, int num_constants,
                              MlirModule *module) {
  const json_t *graph_module = json_object_get(program, "graph_module");
  const json_t *major = json_object_get(json_object_get(program, "schema_version"), "major");
  importer im = {context, name, json_object_get(graph_module, "graph"),
                 json_object_get(graph_module, "signature"),
                 json_is_true(json_object_get(program, "qopt_keep_strides"))};
  if (!json_is_array(json_object_get(im.graph, "inputs")) ||
      !json_is_array(json_object_get(im.graph, "outputs")))
    return malformed(&im, "it has no inputs or outputs under", "graph_module.graph");
  if (json_integer_value(major) != ATEN_SCHEMA_VERSION)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: has version %lld of the export schema; qopt reads %d",
                     name, json_integer_value(major), ATEN_SCHEMA_VERSION);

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

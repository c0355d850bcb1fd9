// The walk over a model: its inputs, its nodes in order, and its outputs.
#include "dialect/function.h"
#include "import/onnx.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"
#include "runtime/status.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/// Before this, operators broadcast by other rules.
enum { OLDEST_OPSET = 7 };

typedef struct walk {
  onnx_model *model;
  const Onnx__GraphProto *graph;
  qopt_builder body;
  const char **size_names;       ///< stb_ds array: the model's names for the sizes met so far.
  qopt_dim *sizes;               ///< stb_ds array: ours for them.
  qopt_function_result *results; ///< stb_ds array.
  const Onnx__ValueInfoProto *port;
} walk;

static const char *text_of(const char *field) {
  return field ? field : "";
}

// ---- Inputs and outputs ----

static bool is_taken(const walk *w, qopt_dim size) {
  for (ptrdiff_t i = 0; i < arrlen(w->sizes); i++)
    if (w->sizes[i] == size)
      return true;
  return false;
}

/// An axis without a name is a size of its own.
static qopt_dim dynamic_size(walk *w, const char *name, int axis) {
  for (ptrdiff_t i = 0; *name && i < arrlen(w->sizes); i++)
    if (strcmp(w->size_names[i], name) == 0)
      return w->sizes[i];
  qopt_label ours =
      *name ? qopt_labelf("%.24s", name) : qopt_labelf("%.24s_%d", text_of(w->port->name), axis);
  if (!isalpha((unsigned char)*ours.text))
    ours = qopt_labelf("n%s", ours.text);
  for (char *c = ours.text; *c; c++)
    *c = isascii(*c) && isalnum(*c) ? *c : '_';
  qopt_dim size = qopt_dim_parse(w->body.mlir, ours.text);
  for (int suffix = 2; is_taken(w, size); suffix++)
    size = qopt_dim_parse(w->body.mlir, qopt_labelf("%s_%d", ours.text, suffix).text);
  arrput(w->size_names, name);
  arrput(w->sizes, size);
  if (*name)
    arrput(w->model->named_sizes, size);
  return size;
}

static void add_input(walk *w, onnx_node *n) {
  const char *name = text_of(w->port->name);
  shput(w->model->values, name, (onnx_value){0});
  const Onnx__TypeProto *any = w->port->type;
  if (!any || any->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE || !any->tensor_type->shape ||
      onnx_has_two_bits(any->tensor_type->elem_type))
    onnx_refuse(n, "it must be a tensor of known rank, with elements of 4 bits or more");
  const Onnx__TensorShapeProto *axes = any->tensor_type->shape;
  qopt_shape shape = {0};
  for (size_t axis = 0; axis < axes->n_dim; axis++) {
    const Onnx__TensorShapeProto__Dimension *dim = axes->dim[axis];
    bool is_named = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    qopt_dim length = dim->value_case && !is_named && dim->dim_value >= 0
                          ? onnx_as_length(dim->dim_value)
                          : dynamic_size(w, is_named ? dim->dim_param : "", (int)axis);
    onnx_append_axis(n, &shape, qopt_equations_apply(&w->model->equations, length));
  }
  MlirType type = qopt_tensor_type(n->b->mlir, onnx_format(n, any->tensor_type->elem_type), shape);
  MlirValue argument = qopt_function_add_argument(n->b, type, name);
  shput(w->model->values, name, (onnx_value){argument});
}

static void add_output(walk *w, onnx_node *n) {
  const onnx_value *value = onnx_named_value(n, text_of(w->port->name));
  if (value->has_two_bits)
    onnx_refuse(n, "its elements must have 4 bits or more");
  arrput(w->results, ((qopt_function_result){value->tensor, w->port->name, -1}));
}

// ---- Nodes ----

static bool is_default_domain(const char *domain) {
  return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static qopt_label operator_name(const Onnx__NodeProto *node) {
  return is_default_domain(node->domain)
             ? qopt_labelf("%s", text_of(node->op_type))
             : qopt_labelf("%s.%s", node->domain, text_of(node->op_type));
}

static const onnx_operator *find_operator(const char *name) {
  static const onnx_operator *const families[] = {onnx_arithmetic,   onnx_layers, onnx_products,
                                                  onnx_quantization, onnx_views,  onnx_windows};
  for (int i = 0; i < QOPT_COUNT(families); i++)
    for (const onnx_operator *entry = families[i]; entry->name; entry++)
      if (strcmp(entry->name, name) == 0)
        return entry;
  return NULL;
}

/// Operators that only move elements give 2-bit integers back, which are still held in 4 bits.
static void pass_on_two_bits(onnx_node *n) {
  if (!onnx_has_input(n, 0) || strncmp(n->proto->op_type, "Cast", strlen("Cast")) == 0)
    return;
  onnx_value input = shget(n->model->values, n->proto->input[0]);
  for (int i = 0; input.has_two_bits && (size_t)i < n->proto->n_output; i++) {
    onnx_value *output =
        onnx_has_output(n, i) ? &shgetp(n->model->values, n->proto->output[i])->value : NULL;
    if (output && qopt_format_bits(qopt_format_of(output->tensor)) == 4)
      output->has_two_bits = true;
  }
}

static void add_node(walk *w, onnx_node *n) {
  for (int i = 0; (size_t)i < n->proto->n_output; i++) {
    if (onnx_has_output(n, i) && shgeti(w->model->values, n->proto->output[i]) >= 0)
      onnx_reject(n, "'%s' is already defined", n->proto->output[i]);
    if (onnx_has_output(n, i))
      shput(w->model->values, n->proto->output[i], (onnx_value){0});
  }
  const onnx_operator *entry = find_operator(operator_name(n->proto).text);
  if (!entry)
    onnx_refuse(n, "qopt has no such operator");
  n->variant = entry->variant;
  MlirValue first = entry->convert(n);
  if (qopt_present(first))
    onnx_set_output(n, 0, first, false);
  for (int i = 0; (size_t)i < n->proto->n_output; i++)
    if (onnx_has_output(n, i) && !qopt_present(shget(w->model->values, n->proto->output[i]).tensor))
      onnx_refuse(n, "qopt does not compute its output %d", i);
  pass_on_two_bits(n);
}

/// Leaves the outcome in `n->status`.
static void try_step(void (*step)(walk *, onnx_node *), walk *w, onnx_node *n) {
  if (setjmp(n->escape) == 0)
    step(w, n);
}

/// What is unsupported is noted as a fallback, so that the walk can go on and find the rest.
static qopt_status run_step(void (*step)(walk *, onnx_node *), walk *w, const Onnx__NodeProto *node,
                            const char *what, const char *name) {
  MlirContext mlir = w->body.mlir;
  w->body.loc = mlirLocationNameGet(
      mlir, qopt_str(name), mlirLocationFileLineColGet(mlir, qopt_str(w->model->name), 0, 0));
  onnx_node n = {&w->body, w->model, node};
  try_step(step, w, &n);
  for (ptrdiff_t i = 0; i < arrlen(n.scratch); i++)
    free(n.scratch[i]);
  arrfree(n.scratch);
  if (n.status != QOPT_OK && !w->model->equations.has_grown)
    onnx_give_up_cases(w->model, QOPT_DIM_INVALID);
  if (n.status == QOPT_UNSUPPORTED && n.reason.text[0])
    qopt_note_fallback(w->model->context, what, name, n.reason.text);
  if (n.status == QOPT_INVALID_ARGUMENT && !w->model->equations.has_grown)
    return qopt_fail(n.status, "%s: %s '%s': %s", w->model->name, what, name, n.reason.text);
  return QOPT_OK;
}

/// Most of what goes is the arithmetic on shapes.
static void remove_unused_ops(MlirBlock body) {
  MlirOperation *ops = qopt_list_ops(body);
  for (ptrdiff_t i = arrlen(ops) - 2; i >= 0; i--)
    if (qopt_is_unused(ops[i]))
      mlirOperationDestroy(ops[i]);
  arrfree(ops);
}

static qopt_status import_graph(walk *w) {
  const Onnx__GraphProto *graph = w->graph;
  for (size_t i = 0; i < graph->n_initializer; i++) {
    const Onnx__TensorProto *tensor = graph->initializer[i];
    shput(w->model->values, text_of(tensor->name),
          ((onnx_value){QOPT_NO_VALUE, tensor, onnx_has_two_bits(tensor->data_type)}));
  }
  for (size_t i = 0; i < graph->n_input; i++) {
    w->port = graph->input[i];
    if (shgeti(w->model->values, text_of(w->port->name)) < 0)
      QOPT_TRY(run_step(add_input, w, NULL, "input", text_of(w->port->name)));
  }
  for (size_t i = 0; i < graph->n_node && !w->model->equations.has_grown; i++) {
    const Onnx__NodeProto *node = graph->node[i];
    const char *name = *text_of(node->name) || !node->n_output ? node->name : node->output[0];
    QOPT_TRY(run_step(add_node, w, node, operator_name(node).text, text_of(name)));
  }
  for (size_t i = 0; i < graph->n_output && !w->model->equations.has_grown; i++) {
    w->port = graph->output[i];
    QOPT_TRY(run_step(add_output, w, NULL, "output", text_of(w->port->name)));
  }
  qopt_function_finish(&w->body, w->results, (int)arrlen(w->results));
  remove_unused_ops(w->body.block);
  return QOPT_OK;
}

// ---- Models ----

/// Names each operator once, with the first node that has it.
static qopt_status fail_unsupported(const onnx_model *model) {
  const json_t *all = model->context->fallbacks;
  json_t *seen = json_object();
  char *text = NULL;
  for (size_t i = 0; i < json_array_size(all); i++) {
    const char *op = "", *node = "", *reason = "";
    json_unpack(json_array_get(all, i), "{ss ss ss}", "op", &op, "node", &node, "reason", &reason);
    if (json_object_get(seen, op))
      continue;
    json_object_set_new(seen, op, json_true());
    qopt_append_text(qopt_str(qopt_labelf("\n  %s at '%.60s': %s", op, node, reason).text), &text);
  }
  arrput(text, '\0');
  qopt_status status = qopt_fail(QOPT_UNSUPPORTED, "%s: cannot compile:%s", model->name, text);
  arrfree(text);
  json_decref(seen);
  return status;
}

static qopt_status import_model(onnx_model *model, const Onnx__GraphProto *graph,
                                MlirModule *module) {
  qopt_context *context = model->context;
  MlirLocation file = mlirLocationFileLineColGet(context->mlir, qopt_str(model->name), 0, 0);
  *module = qopt_module_create_empty(context, file);
  qopt_builder top = qopt_builder_at_end(context, mlirModuleGetBody(*module), file);
  walk w = {model, graph, qopt_function_begin(&top, "main")};
  json_array_clear(context->fallbacks);
  qopt_status status = import_graph(&w);
  arrfree(w.size_names);
  arrfree(w.sizes);
  arrfree(w.results);
  shfree(model->values);
  arrfree(model->cases);
  arrfree(model->joints);
  arrfree(model->named_sizes);
  if (status == QOPT_OK && json_array_size(context->fallbacks) == 0 && !model->equations.has_grown)
    return QOPT_OK;

  mlirModuleDestroy(*module);
  if (status != QOPT_OK || !model->equations.has_grown)
    return status != QOPT_OK ? status : fail_unsupported(model);
  model->equations.has_grown = false;
  return import_model(model, graph, module);
}

/// protobuf-c recurses on nested messages and allocates for each, so this is where to stop it
/// before the stack overflows.
static void *allocate_unless_deep(void *base, size_t size) {
  enum { MAX_STACK_BYTES = 128 << 10 };
  uintptr_t used = (uintptr_t)base - (uintptr_t)__builtin_frame_address(0);
  return used > MAX_STACK_BYTES ? NULL : malloc(size);
}

static void release(void *base, void *memory) {
  (void)base;
  free(memory);
}

static void free_model(void *proto) {
  onnx__model_proto__free_unpacked(proto, NULL);
}

qopt_status qopt_import_onnx(qopt_context *context, const char *name, bool is_file,
                             const void *data, size_t size, MlirModule *module) {
  ProtobufCAllocator allocator = {allocate_unless_deep, release, __builtin_frame_address(0)};
  const Onnx__ModelProto *proto =
      qopt_context_own(context, onnx__model_proto__unpack(&allocator, size, data), free_model);
  if (!proto || !proto->graph)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "%s: this is not an ONNX model, or it is cut short or nested too deeply",
                     name);
  onnx_model model = {context, name, is_file, .opset = INT32_MAX};
  for (size_t i = 0; i < proto->n_opset_import; i++)
    if (is_default_domain(proto->opset_import[i]->domain))
      model.opset = proto->opset_import[i]->version;
  if (model.opset < OLDEST_OPSET)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: has opset %lld; qopt reads %d and later", name,
                     (long long)model.opset, OLDEST_OPSET);
  qopt_status status = import_model(&model, proto->graph, module);
  arrfree(model.equations.substitutions);
  arrfree(model.given_up);
  shfree(model.files);
  return status;
}

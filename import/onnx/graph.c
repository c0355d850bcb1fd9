// The walk over a model: its inputs, its nodes in order, and its outputs.
#include "import/onnx.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"
#include "import/onnx/walk.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

/// Before this, operators broadcast by other rules.
enum { OLDEST_OPSET = 7 };

// ---- Nodes ----

static bool is_default_domain(const char *domain) {
  return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static qopt_label operator_name(const Onnx__NodeProto *node) {
  return is_default_domain(node->domain)
             ? qopt_labelf("%s", onnx_text(node->op_type))
             : qopt_labelf("%s.%s", node->domain, onnx_text(node->op_type));
}

static const onnx_operator *find_operator(const char *name) {
  static const onnx_operator *const families[] = {
      onnx_activations, onnx_arithmetic, onnx_attention, onnx_few_bits,     onnx_fused_attention,
      onnx_indexing,    onnx_norms,      onnx_products,  onnx_quantization, onnx_rearranging,
      onnx_reductions,  onnx_resizing,   onnx_rotary,    onnx_views,        onnx_windows};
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
    if (output && qopt_present(output->tensor) &&
        qopt_format_bits(qopt_format_of(output->tensor)) == 4)
      output->has_two_bits = true;
  }
}

static void add_node(onnx_walk *w, onnx_node *n) {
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
    if (onnx_is_read(n, i) && !qopt_present(shget(w->model->values, n->proto->output[i]).tensor))
      onnx_refuse(n, "qopt does not compute its output %d", i);
  pass_on_two_bits(n);
}

/// Leaves the outcome in `n->status`.
static void try_step(void (*step)(onnx_walk *, onnx_node *), onnx_walk *w, onnx_node *n) {
  if (setjmp(n->escape) == 0)
    step(w, n);
}

/// What is unsupported is noted as a fallback, so that the walk can go on and find the rest.
static qopt_status run_step(void (*step)(onnx_walk *, onnx_node *), onnx_walk *w,
                            const Onnx__NodeProto *node, const char *what, const char *name) {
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
  if (w->model->options.survey && n.status != QOPT_OK)
    n.status = QOPT_UNSUPPORTED; // Whoever runs the node will say if it is malformed.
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

/// A survey goes on after a node that is refused, as if someone else had run it.
static qopt_status import_node(onnx_walk *w, onnx_step step) {
  const Onnx__NodeProto *node = step.proto;
  const char *name =
      onnx_text(*onnx_text(node->name) || !node->n_output ? node->name : node->output[0]);
  json_t *fallbacks = w->model->context->fallbacks;
  size_t count = json_array_size(fallbacks);
  QOPT_TRY(run_step(add_node, w, node, operator_name(node).text, name));
  if (!w->model->options.survey || json_array_size(fallbacks) == count ||
      w->model->equations.has_grown)
    return QOPT_OK;
  json_object_set_new(json_array_get(fallbacks, count), "index",
                      json_integer((json_int_t)step.origin));
  return run_step(onnx_stand_in, w, node, "output", name);
}

static qopt_status import_graph(onnx_walk *w) {
  const Onnx__GraphProto *graph = w->graph;
  const qopt_onnx_options *options = &w->model->options;
  for (size_t i = 0; options->survey && i < graph->n_value_info + graph->n_output; i++) {
    const Onnx__ValueInfoProto *value =
        i < graph->n_output ? graph->output[i] : graph->value_info[i - graph->n_output];
    shput(w->declared, onnx_text(value->name), value);
  }
  for (size_t i = 0; i < graph->n_initializer; i++) {
    const Onnx__TensorProto *tensor = graph->initializer[i];
    shput(w->model->values, onnx_text(tensor->name),
          ((onnx_value){QOPT_NO_VALUE, tensor, onnx_has_two_bits(tensor->data_type)}));
  }
  for (const qopt_bound_constant *c = options->constants;
       c < options->constants + options->num_constants; c++)
    shput(w->model->values, c->name, ((onnx_value){.bound = &c->tensor}));
  for (size_t i = 0; i < graph->n_input; i++) {
    w->port = graph->input[i];
    if (shgeti(w->model->values, onnx_text(w->port->name)) < 0)
      QOPT_TRY(run_step(onnx_add_input, w, NULL, "input", onnx_text(w->port->name)));
  }
  for (ptrdiff_t i = 0; i < arrlen(w->steps) && !w->model->equations.has_grown; i++)
    QOPT_TRY(import_node(w, w->steps[i]));
  if (options->survey)
    return w->model->equations.has_grown ? QOPT_OK
                                         : run_step(onnx_describe_values, w, NULL, "output", "");
  for (size_t i = 0; i < graph->n_output && !w->model->equations.has_grown; i++) {
    w->port = graph->output[i];
    QOPT_TRY(run_step(onnx_add_output, w, NULL, "output", onnx_text(w->port->name)));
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

/// `*module` is null unless every node was converted, and nothing new was learnt about the sizes.
static qopt_status attempt(onnx_model *model, const Onnx__GraphProto *graph, const onnx_step *steps,
                           MlirModule *module) {
  qopt_context *context = model->context;
  MlirLocation file = mlirLocationFileLineColGet(context->mlir, qopt_str(model->name), 0, 0);
  *module = qopt_module_create_empty(context, file);
  qopt_builder top = qopt_builder_at_end(context, mlirModuleGetBody(*module), file);
  onnx_walk w = {model, graph, steps, qopt_function_begin(&top, "main")};
  json_array_clear(context->fallbacks);
  json_object_clear(json_object_get(model->options.survey, "values"));
  model->equations.has_grown = false;
  qopt_status status = import_graph(&w);
  arrfree(w.size_names);
  arrfree(w.sizes);
  arrfree(w.results);
  shfree(w.declared);
  shfree(model->values);
  arrfree(model->cases);
  arrfree(model->joints);
  arrfree(model->named_sizes);
  if (status != QOPT_OK || json_array_size(context->fallbacks) > 0 || model->equations.has_grown ||
      model->options.survey) {
    mlirModuleDestroy(*module);
    *module = (MlirModule){NULL};
  }
  return status;
}

static qopt_status import_model(onnx_model *model, const Onnx__GraphProto *graph,
                                const onnx_step *steps, MlirModule *module) {
  for (ptrdiff_t i = 0; i < arrlen(steps); i++)
    for (size_t k = 0; k < steps[i].proto->n_input; k++)
      shput(model->read, steps[i].proto->input[k], true);
  for (size_t i = 0; i < graph->n_output; i++)
    shput(model->read, onnx_text(graph->output[i]->name), true);
  do
    QOPT_TRY(attempt(model, graph, steps, module));
  while (model->equations.has_grown);
  return qopt_present(*module) || model->options.survey ? QOPT_OK : fail_unsupported(model);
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

qopt_status qopt_import_onnx(qopt_context *context, const char *name, qopt_onnx_options options,
                             const void *data, size_t size, MlirModule *module) {
  ProtobufCAllocator allocator = {allocate_unless_deep, release, __builtin_frame_address(0)};
  const Onnx__ModelProto *proto =
      qopt_context_own(context, onnx__model_proto__unpack(&allocator, size, data), free_model);
  if (!proto || !proto->graph)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "%s: this is not an ONNX model, or it is cut short or nested too deeply",
                     name);
  onnx_model model = {context, name, options, .opset = INT32_MAX};
  for (size_t i = 0; i < proto->n_opset_import; i++)
    if (is_default_domain(proto->opset_import[i]->domain))
      model.opset = proto->opset_import[i]->version;
  if (model.opset < OLDEST_OPSET)
    return qopt_fail(QOPT_UNSUPPORTED, "%s: has opset %lld; qopt reads %d and later", name,
                     (long long)model.opset, OLDEST_OPSET);
  onnx_step *steps = NULL;
  qopt_status status = onnx_inline_functions(&model, proto, &steps);
  if (status == QOPT_OK)
    status = import_model(&model, proto->graph, steps, module);
  arrfree(steps);
  shfree(model.read);
  arrfree(model.equations.substitutions);
  arrfree(model.given_up);
  shfree(model.files);
  return status;
}

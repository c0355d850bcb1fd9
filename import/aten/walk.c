#include "import/aten/walk.h"

#include "dialect/kernel.h"
#include "import/aten/complex.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

qopt_status aten_malformed(const aten_walk *walk, const char *what, const char *name) {
  return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: malformed graph: %s '%s'", walk->name, what, name);
}

qopt_status aten_define_tensor(aten_walk *walk, const aten_scope *scope, const json_t *reference,
                               aten_tensor **tensor) {
  const char *name = aten_text(reference, "name");
  const json_t *meta = json_object_get(json_object_get(scope->graph, "tensor_values"), name);
  *tensor = meta ? aten_tensor_create(walk->body.mlir, name, meta) : NULL;
  if (!meta)
    return aten_malformed(walk, "tensor_values does not describe", name);
  if (!*tensor)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  arrput(walk->tensors, *tensor);
  return QOPT_OK;
}

void aten_collect_tensors(const json_t *argument, const json_t ***references) {
  const json_t *one = json_object_get(argument, "as_tensor");
  const json_t *several = json_object_get(argument, "as_tensors");
  if (one)
    arrput(*references, one);
  for (size_t i = 0; i < json_array_size(several); i++)
    arrput(*references, json_array_get(several, i));
  for (size_t i = 0; i < json_array_size(argument); i++)
    aten_collect_tensors(json_array_get(argument, i), references);
}

// ---- Operators ----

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

static void write_in_place(const aten_walk *walk, aten_node *n, aten_tensor *self) {
  if (!self || arrlen(n->results) != 1 || self->meta.format != n->format ||
      !qopt_shape_equal(self->meta.shape, n->shape))
    aten_reject(n, "an in-place operator must give back its first argument");
  if (walk->keeps_strides && !aten_is_contiguous(&self->meta))
    aten_refuse(n, "it writes to a tensor that is not contiguous");
  aten_tensor_write(self, n->results[0]->value);
  aten_tensor_share(n->results[0], self, ATEN_SAME);
  n->results[0]->is_whole = self->is_whole;
}

/// Refuses the node if a GPU cannot run one of the ops that it has become.
static void check_for_gpu(aten_node *n, MlirOperation marker) {
  qopt_label problem;
  for (MlirOperation op = qopt_next_op(marker); qopt_present(op); op = qopt_next_op(op))
    if (!qopt_target_runs(n->b->context->target, op, &problem))
      aten_refuse(n, "%s", problem.text);
}

static void convert(const aten_walk *walk, aten_node *n) {
  const aten_operator *entry = aten_find_operator(target_of(n->json), &n->is_in_place);
  if (aten_is_complex_node(n)) {
    entry = aten_find_complex_operator(n, target_of(n->json), entry);
    if (!entry)
      aten_refuse(n, "qopt has no such operator for complex numbers");
  }
  if (!entry)
    aten_refuse(n, "qopt has no such operator");
  for (int i = 0; i < arrlen(n->results); i++)
    if (n->results[i]->problem)
      aten_refuse(n, "cannot make '%s': %s", n->results[i]->name, n->results[i]->problem);
  n->variant = entry->variant;
  n->format = n->results ? n->results[0]->meta.format : QOPT_F32;
  n->shape = n->results ? n->results[0]->meta.shape : (qopt_shape){0};

  // The node's ops will follow this one, which nothing uses.
  MlirValue marker =
      n->b->context->target->gpu ? qopt_splat(n->b, QOPT_F32, (qopt_shape){0}, 0) : QOPT_NO_VALUE;
  MlirValue first = entry->convert(n);
  check_for_gpu(n, qopt_producer(marker));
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
    write_in_place(walk, n, self);
}

/// Leaves the outcome in `n->status`.
static void try_convert(const aten_walk *walk, aten_node *n) {
  if (setjmp(n->escape) == 0)
    convert(walk, n);
}

static qopt_status import_operator(aten_walk *walk, aten_scope *scope, const json_t *json,
                                   const json_t **outputs) {
  aten_node n = {&walk->body, scope, json, &walk->examples, walk->default_float};
  qopt_status status = QOPT_OK;
  for (int i = 0; i < arrlen(outputs) && status == QOPT_OK; i++) {
    aten_tensor *tensor;
    status = aten_define_tensor(walk, scope, outputs[i], &tensor);
    arrput(n.results, tensor);
  }
  const char *name = aten_text(json, "name");
  name = *name || !outputs ? name : aten_text(outputs[0], "name");
  walk->body.loc = aten_read_location(walk->body.mlir, json, name);
  if (status == QOPT_OK)
    try_convert(walk, &n);

  // PyTorch has just traced such a graph, so it can run what a converter takes to be malformed.
  if (n.status == QOPT_UNSUPPORTED || (n.status != QOPT_OK && walk->keeps_strides))
    qopt_note_fallback(walk->body.context, target_of(json), name, n.reason.text);
  else if (n.status != QOPT_OK)
    status = qopt_fail(n.status, "%s: %s: %s: %s", walk->name,
                       qopt_print_location(walk->body.loc).text, target_of(json), n.reason.text);
  for (int i = 0; i < arrlen(n.results) && status == QOPT_OK; i++) {
    aten_tensor *tensor = n.results[i];
    // A stand-in lets the import go on, and find every other node that is unsupported.
    if (n.status != QOPT_OK && !tensor->problem)
      tensor->value = qopt_splat(&walk->body, tensor->meta.format, tensor->meta.shape, 1);
    shput(scope->tensors, tensor->name, tensor);
  }
  for (int i = 0; i < arrlen(n.scratch); i++)
    free(n.scratch[i]);
  arrfree(n.scratch);
  arrfree(n.results);
  return status;
}

// ---- Subgraphs ----

/// Gives the tensors `from` in one scope the names `to` in another.
static qopt_status pass_tensors(const aten_walk *walk, aten_scope *source, const json_t **from,
                                aten_scope *destination, const json_t **to) {
  if (arrlen(from) != arrlen(to))
    return aten_malformed(walk, "a subgraph disagrees with its call in", "as_graph");
  for (int i = 0; i < arrlen(from); i++) {
    aten_tensor *tensor = shget(source->tensors, aten_text(from[i], "name"));
    if (!tensor)
      return aten_malformed(walk, "nothing defines", aten_text(from[i], "name"));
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

static qopt_status inline_body(aten_walk *walk, aten_scope *outer, const json_t *node,
                               const json_t **outputs) {
  aten_scope inner = {transparent_body(node)};
  const json_t **arguments = NULL, **parameters = NULL, **returned = NULL;
  for (size_t i = 0; positional(node, i); i++)
    aten_collect_tensors(positional(node, i), &arguments);
  aten_collect_tensors(json_object_get(inner.graph, "inputs"), &parameters);
  aten_collect_tensors(json_object_get(inner.graph, "outputs"), &returned);

  qopt_status status = pass_tensors(walk, outer, arguments, &inner, parameters);
  if (status == QOPT_OK)
    status = aten_import_nodes(walk, &inner);
  if (status == QOPT_OK)
    status = pass_tensors(walk, &inner, returned, outer, outputs);
  arrfree(arguments);
  arrfree(parameters);
  arrfree(returned);
  shfree(inner.tensors);
  return status;
}

qopt_status aten_import_nodes(aten_walk *walk, aten_scope *scope) {
  const json_t *nodes = json_object_get(scope->graph, "nodes");
  qopt_status status = json_is_array(nodes) ? QOPT_OK : aten_malformed(walk, "it has no", "nodes");
  for (size_t i = 0; i < json_array_size(nodes) && status == QOPT_OK; i++) {
    const json_t *node = json_array_get(nodes, i), **outputs = NULL;
    aten_collect_tensors(json_object_get(node, "outputs"), &outputs);
    if (!*target_of(node))
      status = aten_malformed(walk, "a node has no", "target");
    else if (transparent_body(node))
      status = inline_body(walk, scope, node, outputs);
    else if (outputs || !computes_a_size(target_of(node)))
      status = import_operator(walk, scope, node, outputs);
    arrfree(outputs);
  }
  return status;
}

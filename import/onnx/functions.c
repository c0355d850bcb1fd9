// Inlining a model's local functions. Each call gets a copy of the function's nodes, in which the
// inputs, outputs and attributes are the caller's, and the other values have names of their own.
#include "import/onnx/walk.h"
#include "runtime/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/// Calls that fan out can make a short file stand for any number of nodes.
enum { MAX_INLINED_NODES = 1 << 20, MAX_CALL_DEPTH = 64 };

typedef struct inliner {
  const onnx_model *model;
  const Onnx__ModelProto *proto;
  onnx_step **steps;
  size_t origin, num_copies;
  bool is_out_of_memory;
} inliner;

typedef struct call {
  const Onnx__NodeProto *node;
  const Onnx__FunctionProto *function;
  size_t number; ///< Tells the values of this call from those of any other.
} call;

static bool is_same(const char *a, const char *b) {
  return strcmp(onnx_text(a), onnx_text(b)) == 0;
}

static const Onnx__FunctionProto *find_function(const inliner *in, const Onnx__NodeProto *node) {
  for (size_t i = 0; i < in->proto->n_functions; i++) {
    const Onnx__FunctionProto *f = in->proto->functions[i];
    if (is_same(f->name, node->op_type) && is_same(f->domain, node->domain) &&
        is_same(f->overload, node->overload))
      return f;
  }
  return NULL;
}

/// Zeroed memory that lasts as long as the model.
static void *allocate(inliner *in, size_t count, size_t size) {
  void *memory = qopt_context_own(in->model->context, calloc(count + 1, size), free);
  in->is_out_of_memory |= !memory;
  return memory;
}

static char *name_in_call(inliner *in, const call *c, const char *name) {
  size_t size = strlen(name) + sizeof(qopt_label);
  char *text = allocate(in, size, 1);
  if (text)
    snprintf(text, size, "%s (in call %zu, of %.64s)", name, c->number,
             onnx_text(c->function->name));
  return text;
}

static char *rename_value(inliner *in, const call *c, char *name) {
  if (!*name)
    return name;
  for (size_t i = 0; i < c->function->n_input; i++)
    if (is_same(name, c->function->input[i]))
      return i < c->node->n_input ? c->node->input[i] : "";
  for (size_t i = 0; i < c->function->n_output && i < c->node->n_output; i++)
    if (is_same(name, c->function->output[i]) && *c->node->output[i])
      return c->node->output[i];
  return name_in_call(in, c, name);
}

static char **rename_values(inliner *in, const call *c, char *const *names, size_t count) {
  char **renamed = allocate(in, count, sizeof *renamed);
  for (size_t i = 0; renamed && i < count; i++)
    renamed[i] = rename_value(in, c, names[i]);
  return renamed;
}

static const Onnx__AttributeProto *find_attribute(Onnx__AttributeProto *const *list, size_t count,
                                                  const char *name) {
  for (size_t i = 0; i < count; i++)
    if (is_same(list[i]->name, name))
      return list[i];
  return NULL;
}

/// NULL for a reference to an attribute that has neither a value in the call nor a default.
static Onnx__AttributeProto *resolve(inliner *in, const call *c, Onnx__AttributeProto *attribute) {
  const char *reference = onnx_text(attribute->ref_attr_name);
  if (!*reference)
    return attribute;
  const Onnx__AttributeProto *given =
      find_attribute(c->node->attribute, c->node->n_attribute, reference);
  if (!given)
    given = find_attribute(c->function->attribute_proto, c->function->n_attribute_proto, reference);
  Onnx__AttributeProto *copy = given ? allocate(in, 1, sizeof *copy) : NULL;
  if (copy) {
    *copy = *given;
    copy->name = attribute->name;
  }
  return copy;
}

static const Onnx__NodeProto *copy_node(inliner *in, const call *c, const Onnx__NodeProto *node) {
  Onnx__NodeProto *copy = allocate(in, 1, sizeof *copy);
  Onnx__AttributeProto **attributes = allocate(in, node->n_attribute, sizeof *attributes);
  if (in->is_out_of_memory)
    return NULL;
  *copy = *node;
  copy->name = *onnx_text(node->name) ? name_in_call(in, c, node->name) : NULL;
  copy->input = rename_values(in, c, node->input, node->n_input);
  copy->output = rename_values(in, c, node->output, node->n_output);
  copy->attribute = attributes;
  copy->n_attribute = 0;
  for (size_t i = 0; i < node->n_attribute; i++) {
    attributes[copy->n_attribute] = resolve(in, c, node->attribute[i]);
    copy->n_attribute += attributes[copy->n_attribute] != NULL;
  }
  return in->is_out_of_memory ? NULL : copy;
}

static qopt_status add_node(inliner *in, const Onnx__NodeProto *node, int depth) {
  if (!node)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "%s: out of memory", in->model->name);
  call c = {node, find_function(in, node), in->num_copies};
  if (!c.function) {
    arrput(*in->steps, ((onnx_step){node, in->origin}));
    return QOPT_OK;
  }
  in->num_copies += 1 + c.function->n_node;
  if (depth == MAX_CALL_DEPTH || in->num_copies > MAX_INLINED_NODES)
    return qopt_fail(QOPT_UNSUPPORTED,
                     "%s: function '%s' cannot be inlined within the limits of %d nodes and %d "
                     "nested calls",
                     in->model->name, onnx_text(node->op_type), MAX_INLINED_NODES, MAX_CALL_DEPTH);
  for (size_t i = 0; i < c.function->n_node; i++)
    QOPT_TRY(add_node(in, copy_node(in, &c, c.function->node[i]), depth + 1));
  return QOPT_OK;
}

qopt_status onnx_inline_functions(const onnx_model *model, const Onnx__ModelProto *proto,
                                  onnx_step **steps) {
  inliner in = {model, proto, steps};
  for (; in.origin < proto->graph->n_node; in.origin++)
    QOPT_TRY(add_node(&in, proto->graph->node[in.origin], 0));
  return QOPT_OK;
}

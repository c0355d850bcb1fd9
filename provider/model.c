#include "provider/model.h"

#include "import/onnx/formats.h"

typedef struct writer {
  ort_scope *scope;
  Onnx__GraphProto graph;
} writer;

static writer begin(ort_scope *s, size_t max_nodes, size_t max_values) {
  writer w = {s, ONNX__GRAPH_PROTO__INIT};
  w.graph.node = ORT_NEW(s, Onnx__NodeProto *, max_nodes);
  w.graph.input = ORT_NEW(s, Onnx__ValueInfoProto *, max_values);
  w.graph.output = ORT_NEW(s, Onnx__ValueInfoProto *, max_values);
  w.graph.value_info = ORT_NEW(s, Onnx__ValueInfoProto *, max_values);
  return w;
}

static ProtobufCBinaryData finish(writer *w, const ort_graph *graph) {
  Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
  model.graph = &w->graph;
  model.opset_import = graph->opsets;
  model.n_opset_import = graph->num_opsets;
  uint8_t *bytes = ORT_NEW(w->scope, uint8_t, onnx__model_proto__get_packed_size(&model));
  return (ProtobufCBinaryData){onnx__model_proto__pack(&model, bytes), bytes};
}

static Onnx__ValueInfoProto *describe(writer *w, char *name, const ort_type *type) {
  typedef struct messages {
    Onnx__ValueInfoProto value;
    Onnx__TypeProto type;
    Onnx__TypeProto__Tensor tensor;
    Onnx__TensorShapeProto shape;
    Onnx__TensorShapeProto__Dimension axes[QOPT_MAX_RANK], *pointers[QOPT_MAX_RANK];
  } messages;
  messages *m = ORT_NEW(w->scope, messages, 0);
  *m = (messages){ONNX__VALUE_INFO_PROTO__INIT, ONNX__TYPE_PROTO__INIT,
                  ONNX__TYPE_PROTO__TENSOR__INIT, ONNX__TENSOR_SHAPE_PROTO__INIT};
  m->value.name = name;
  m->value.type = &m->type;
  m->type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  m->type.tensor_type = &m->tensor;
  m->tensor.has_elem_type = true;
  m->tensor.elem_type = type->data_type;
  m->tensor.shape = type->rank >= 0 ? &m->shape : NULL;
  m->shape.dim = m->pointers;
  for (int axis = 0; axis < type->rank; axis++) {
    Onnx__TensorShapeProto__Dimension *dim = m->pointers[m->shape.n_dim++] = &m->axes[axis];
    onnx__tensor_shape_proto__dimension__init(dim);
    if (type->shape[axis].name) {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
      dim->dim_param = (char *)type->shape[axis].name;
    } else {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
      dim->dim_value = type->shape[axis].number;
    }
  }
  return &m->value;
}

ProtobufCBinaryData ort_write_graph(ort_scope *scope, const ort_graph *graph) {
  writer w = begin(scope, graph->num_nodes, graph->num_values);
  for (int i = 0; i < graph->num_nodes; i++)
    w.graph.node[w.graph.n_node++] = &graph->nodes[i].proto;
  for (int i = 0; i < graph->num_values; i++) {
    const ort_value *value = graph->values[i];
    if (value->constant)
      continue;
    Onnx__ValueInfoProto *info = describe(&w, value->name, &value->type);
    if (!value->producer)
      w.graph.input[w.graph.n_input++] = info;
    else if (value->is_returned || value->is_read_by_subgraph)
      w.graph.output[w.graph.n_output++] = info;
    else
      w.graph.value_info[w.graph.n_value_info++] = info;
  }
  return finish(&w, graph);
}

// ---- Inputs that are sizes ----

/// Adds a node with room for `ORT_MAX_ELEMENTS` inputs, and with one attribute that is integers.
static Onnx__NodeProto *add_node(writer *w, char *op, char *output, char *attribute_name,
                                 const int64_t *numbers, int count) {
  Onnx__NodeProto *node = w->graph.node[w->graph.n_node++] = ORT_NEW(w->scope, Onnx__NodeProto, 0);
  onnx__node_proto__init(node);
  node->op_type = op;
  node->input = ORT_NEW(w->scope, char *, ORT_MAX_ELEMENTS);
  node->output = ORT_NEW(w->scope, char *, 1);
  node->output[node->n_output++] = output;
  Onnx__AttributeProto *attribute = ORT_NEW(w->scope, Onnx__AttributeProto, 0);
  onnx__attribute_proto__init(attribute);
  attribute->name = attribute_name;
  attribute->has_type = true;
  attribute->has_i = count < 0;
  attribute->type = count < 0 ? ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT
                              : ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
  attribute->i = count < 0 ? *numbers : 0;
  attribute->ints = ORT_NEW(w->scope, int64_t, QOPT_MAX_RANK);
  while ((int)attribute->n_ints < count) {
    attribute->ints[attribute->n_ints] = numbers[attribute->n_ints];
    attribute->n_ints++;
  }
  node->attribute = ORT_NEW(w->scope, Onnx__AttributeProto *, 1);
  node->attribute[node->n_attribute++] = attribute;
  return node;
}

static Onnx__NodeProto *add_node_with(writer *w, char *op, char *output, char *attribute,
                                      int64_t number) {
  return add_node(w, op, output, attribute, &number, -1);
}

static void add_input(Onnx__NodeProto *node, char *name) {
  node->input[node->n_input++] = name;
}

/// The most nodes that one input can need.
enum { NODES_FOR_SIZES = ORT_MAX_ELEMENTS + 4 };

static void rebuild_from_sizes(writer *w, char *name, const ort_type *type) {
  char *elements[ORT_MAX_ELEMENTS];
  for (int i = 0; i < type->num_elements; i++) {
    elements[i] = ort_text(w->scope, "%s (element %d)", name, i);
    if (!type->elements[i].name) {
      add_node(w, "Constant", elements[i], "value_ints", &type->elements[i].number, 1);
      continue;
    }
    char *carrier = ort_text(w->scope, "%s (size %d)", name, i);
    w->graph.input[w->graph.n_input++] =
        describe(w, carrier, &(ort_type){ONNX_UINT8, 2, {type->elements[i], {0}}});
    add_input(add_node_with(w, "Shape", elements[i], "end", 1), carrier);
  }
  char *list = ort_text(w->scope, "%s (list)", name),
       *shape = ort_text(w->scope, "%s (shape)", name);
  char *wide = ort_text(w->scope, "%s (wide)", name);
  Onnx__NodeProto *concat = add_node_with(w, "Concat", list, "axis", 0);
  for (int i = 0; i < type->num_elements; i++)
    add_input(concat, elements[i]);
  int64_t lengths[QOPT_MAX_RANK] = {0};
  for (int axis = 0; axis < type->rank; axis++)
    lengths[axis] = type->shape[axis].number;
  add_node(w, "Constant", shape, "value_ints", lengths, type->rank);
  Onnx__NodeProto *reshape = add_node_with(w, "Reshape", wide, "allowzero", 1);
  add_input(reshape, list);
  add_input(reshape, shape);
  add_input(add_node_with(w, "Cast", name, "to", type->data_type), wide);
}

ProtobufCBinaryData ort_write_part(ort_scope *scope, const ort_graph *graph, const ort_part *part,
                                   const ort_type *types) {
  size_t num_inputs = part->num_inputs;
  writer w = begin(scope, part->num_nodes + num_inputs * NODES_FOR_SIZES,
                   part->num_outputs + num_inputs * ORT_MAX_ELEMENTS);
  for (int i = 0; i < part->num_inputs; i++) {
    if (types[i].num_elements > 0)
      rebuild_from_sizes(&w, part->inputs[i]->name, &types[i]);
    else
      w.graph.input[w.graph.n_input++] = describe(&w, part->inputs[i]->name, &types[i]);
  }
  for (int i = 0; i < part->num_nodes; i++)
    w.graph.node[w.graph.n_node++] = &part->nodes[i]->proto;
  for (int i = 0; i < part->num_outputs; i++)
    w.graph.output[w.graph.n_output++] =
        describe(&w, part->outputs[i]->name, &part->outputs[i]->type);
  return finish(&w, graph);
}

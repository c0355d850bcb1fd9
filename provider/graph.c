#include "provider/graph.h"

#include "import/onnx/formats.h"

#include <string.h>

/// ONNX Runtime numbers the types after FP4 in its own way.
qopt_format ort_format_of(int data_type) {
  return data_type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 ? onnx_format_of(data_type)
                                                               : QOPT_FORMAT_NONE;
}

OrtStatus *ort_view(const OrtValue *value, DLTensor *view) {
  ONNXTensorElementDataType type;
  const int64_t *shape;
  const void *data;
  size_t rank;
  ORT_TRY(ort_api->GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  ORT_TRY(ort_api->GetTensorData(value, &data));
  *view = (DLTensor){(void *)data,
                     {kDLCPU},
                     (int32_t)rank,
                     qopt_format_to_dlpack(ort_format_of(type)),
                     (int64_t *)shape};
  return NULL;
}

ort_value *ort_graph_find(const ort_graph *graph, const char *name) {
  const json_t *place = json_object_get(graph->places, name);
  return place ? graph->values[json_integer_value(place)] : NULL;
}

// ---- Values ----

static void read_type(ort_scope *s, const OrtValueInfo *info, ort_type *type) {
  const OrtTypeInfo *any = NULL;
  const OrtTensorTypeAndShapeInfo *tensor = NULL;
  type->rank = -1;
  ort_api->ReleaseStatus(ort_api->GetValueInfoTypeInfo(info, &any)); // It fails if there is none.
  if (any)
    ort_check(s, ort_api->CastTypeInfoToTensorInfo(any, &tensor));
  if (!tensor)
    return;
  ONNXTensorElementDataType data_type;
  size_t rank;
  ort_check(s, ort_api->GetTensorElementType(tensor, &data_type));
  ort_check(s, ort_api->GetDimensionsCount(tensor, &rank));
  type->data_type = ort_format_of(data_type) ? (int)data_type : 0;
  if (!ort_api->TensorTypeAndShape_HasShape(tensor) || rank > QOPT_MAX_RANK)
    return;
  int64_t numbers[QOPT_MAX_RANK];
  const char *names[QOPT_MAX_RANK] = {0};
  ort_check(s, ort_api->GetDimensions(tensor, numbers, rank));
  ort_check(s, ort_api->GetSymbolicDimensions(tensor, names, rank));
  type->rank = (int)rank;
  for (size_t axis = 0; axis < rank; axis++)
    type->shape[axis] =
        (ort_length){numbers[axis],
                     numbers[axis] < 0 ? ort_text(s, "%s", names[axis] ? names[axis] : "") : NULL};
}

/// NULL for an input or output that is left out.
static ort_value *read_value(ort_graph *graph, const OrtValueInfo *info) {
  ort_scope *s = &graph->scope;
  const char *name = "";
  if (info)
    ort_check(s, ort_api->GetValueInfoName(info, &name));
  ort_value *value = ort_graph_find(graph, name);
  if (value || !*name)
    return value;
  value = ORT_NEW(s, ort_value, 0);
  value->name = ort_text(s, "%s", name);
  read_type(s, info, &value->type);
  bool is_constant;
  ort_check(s, ort_api->ValueInfo_IsGraphOutput(info, &value->is_returned));
  ort_check(s, ort_api->ValueInfo_IsConstantInitializer(info, &is_constant));
  if (is_constant && value->type.data_type && value->type.rank >= 0)
    ort_check(s, ort_api->ValueInfo_GetInitializerValue(info, &value->constant));
  if (json_object_set_new_nocheck(graph->places, name, json_integer(graph->num_values)) != 0)
    ort_check(s, ort_fail(ORT_FAIL, "out of memory"));
  return graph->values[graph->num_values++] = value;
}

typedef enum port_kind { INPUTS, IMPLICIT_INPUTS, OUTPUTS } port_kind;

static size_t count_ports(ort_scope *s, const OrtNode *node, port_kind kind) {
  size_t count;
  ort_check(s, (kind == INPUTS    ? ort_api->Node_GetNumInputs
                : kind == OUTPUTS ? ort_api->Node_GetNumOutputs
                                  : ort_api->Node_GetNumImplicitInputs)(node, &count));
  return count;
}

/// Appends the values to the node's inputs or outputs, and returns their names.
static char **read_ports(ort_graph *graph, ort_node *node, port_kind kind, size_t count) {
  ort_scope *s = &graph->scope;
  const OrtValueInfo **infos = ORT_NEW(s, const OrtValueInfo *, count);
  char **names = ORT_NEW(s, char *, count);
  ort_check(s, (kind == INPUTS    ? ort_api->Node_GetInputs
                : kind == OUTPUTS ? ort_api->Node_GetOutputs
                                  : ort_api->Node_GetImplicitInputs)(node->source, infos, count));
  for (size_t i = 0; i < count; i++) {
    ort_value *value = read_value(graph, infos[i]);
    names[i] = value ? value->name : "";
    if (value && kind == OUTPUTS) {
      value->producer = node;
      node->outputs[node->num_outputs++] = value;
    } else if (value) {
      value->is_read_by_subgraph |= kind == IMPLICIT_INPUTS;
      node->inputs[node->num_inputs++] = value;
    }
  }
  return names;
}

// ---- Attributes ----

static void *read_bytes(ort_scope *s, const OrtOpAttr *source, OrtOpAttrType type, size_t *bytes) {
  int64_t probe;
  *bytes = 0;
  ort_api->ReleaseStatus(ort_api->ReadOpAttr(source, type, &probe, 0, bytes)); // It gives the size.
  void *data = ort_allocate(s, *bytes, 1);
  if (*bytes > 0)
    ort_check(s, ort_api->ReadOpAttr(source, type, data, *bytes, bytes));
  return data;
}

typedef struct tensor_copy {
  const OrtValue *value;
  Onnx__TensorProto *proto;
} tensor_copy;

static void copy_tensor(ort_scope *s, void *user) {
  tensor_copy *copy = user;
  Onnx__TensorProto *proto = copy->proto;
  ONNXTensorElementDataType type;
  const int64_t *shape;
  const void *data;
  ort_check(s, ort_api->GetTensorElementTypeAndShapeDataReference(copy->value, &type, &shape,
                                                                  &proto->n_dims));
  proto->dims = ORT_NEW(s, int64_t, proto->n_dims);
  for (size_t axis = 0; axis < proto->n_dims; axis++)
    proto->dims[axis] = shape[axis];
  if (!ort_format_of(type))
    return;
  proto->has_data_type = proto->has_raw_data = true;
  proto->data_type = type;
  ort_check(s, ort_api->GetTensorSizeInBytes(copy->value, &proto->raw_data.len));
  ort_check(s, ort_api->GetTensorData(copy->value, &data));
  proto->raw_data.data = ORT_NEW(s, uint8_t, proto->raw_data.len);
  if (proto->raw_data.len > 0)
    memcpy(proto->raw_data.data, data, proto->raw_data.len);
}

/// The copy is made in a scope within `s`, so that the tensor is released after a failure too.
static Onnx__TensorProto *read_tensor(ort_scope *s, const OrtOpAttr *source) {
  Onnx__TensorProto *proto = ORT_NEW(s, Onnx__TensorProto, 0);
  onnx__tensor_proto__init(proto);
  OrtValue *value;
  ort_check(s, ort_api->OpAttr_GetTensorAttributeAsOrtValue(source, &value));
  ort_scope inner = {s->blocks};
  OrtStatus *status = ort_scope_run(&inner, copy_tensor, &(tensor_copy){value, proto});
  s->blocks = inner.blocks;
  ort_api->ReleaseValue(value);
  ort_check(s, status);
  return proto;
}

/// Graphs and lists of strings keep only their names, since no operator of qopt's reads any.
static Onnx__AttributeProto *read_attribute(ort_scope *s, const OrtOpAttr *source) {
  Onnx__AttributeProto *proto = ORT_NEW(s, Onnx__AttributeProto, 0);
  onnx__attribute_proto__init(proto);
  const char *name;
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  size_t bytes;
  ort_check(s, ort_api->OpAttr_GetName(source, &name));
  ort_api->ReleaseStatus(ort_api->OpAttr_GetType(source, &type)); // It fails on the rarer types.
  proto->name = ort_text(s, "%s", name);
  proto->has_type = true;
  switch (type) {
  case ORT_OP_ATTR_INT:
    proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    proto->has_i = true;
    ort_check(s, ort_api->ReadOpAttr(source, type, &proto->i, sizeof proto->i, &bytes));
    break;
  case ORT_OP_ATTR_FLOAT:
    proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
    proto->has_f = true;
    ort_check(s, ort_api->ReadOpAttr(source, type, &proto->f, sizeof proto->f, &bytes));
    break;
  case ORT_OP_ATTR_INTS:
    proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
    proto->ints = read_bytes(s, source, type, &bytes);
    proto->n_ints = bytes / sizeof *proto->ints;
    break;
  case ORT_OP_ATTR_FLOATS:
    proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS;
    proto->floats = read_bytes(s, source, type, &bytes);
    proto->n_floats = bytes / sizeof *proto->floats;
    break;
  case ORT_OP_ATTR_STRING:
    proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
    proto->has_s = true;
    proto->s.data = read_bytes(s, source, type, &proto->s.len);
    break;
  case ORT_OP_ATTR_TENSOR:
    proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
    proto->t = read_tensor(s, source);
    break;
  default:
    proto->has_type = false;
  }
  return proto;
}

// ---- Nodes ----

static char *read_text(ort_scope *s, const OrtNode *node,
                       OrtStatus *(*get)(const OrtNode *, const char **)) {
  const char *text = NULL;
  ort_check(s, get(node, &text));
  return ort_text(s, "%s", text ? text : "");
}

static void read_node(ort_graph *graph, ort_node *node) {
  ort_scope *s = &graph->scope;
  Onnx__NodeProto *proto = &node->proto;
  onnx__node_proto__init(proto);
  proto->name = read_text(s, node->source, ort_api->Node_GetName);
  proto->op_type = read_text(s, node->source, ort_api->Node_GetOperatorType);
  proto->domain = read_text(s, node->source, ort_api->Node_GetDomain);
  node->is_assigned = *read_text(s, node->source, ort_api->Node_GetEpName);

  size_t num_implicit = count_ports(s, node->source, IMPLICIT_INPUTS);
  proto->n_input = count_ports(s, node->source, INPUTS);
  proto->n_output = count_ports(s, node->source, OUTPUTS);
  node->inputs = ORT_NEW(s, ort_value *, proto->n_input + num_implicit);
  node->outputs = ORT_NEW(s, ort_value *, proto->n_output);
  proto->input = read_ports(graph, node, INPUTS, proto->n_input);
  read_ports(graph, node, IMPLICIT_INPUTS, num_implicit);
  proto->output = read_ports(graph, node, OUTPUTS, proto->n_output);

  ort_check(s, ort_api->Node_GetNumAttributes(node->source, &proto->n_attribute));
  const OrtOpAttr **attributes = ORT_NEW(s, const OrtOpAttr *, proto->n_attribute);
  ort_check(s, ort_api->Node_GetAttributes(node->source, attributes, proto->n_attribute));
  proto->attribute = ORT_NEW(s, Onnx__AttributeProto *, proto->n_attribute);
  for (size_t i = 0; i < proto->n_attribute; i++)
    proto->attribute[i] = read_attribute(s, attributes[i]);
}

static void read_opsets(ort_graph *graph, const OrtGraph *source) {
  ort_scope *s = &graph->scope;
  ort_check(s, ort_api->Graph_GetNumOperatorSets(source, &graph->num_opsets));
  const char **domains = ORT_NEW(s, const char *, graph->num_opsets);
  int64_t *versions = ORT_NEW(s, int64_t, graph->num_opsets);
  ort_check(s, ort_api->Graph_GetOperatorSets(source, domains, versions, graph->num_opsets));
  graph->opsets = ORT_NEW(s, Onnx__OperatorSetIdProto *, graph->num_opsets);
  for (size_t i = 0; i < graph->num_opsets; i++) {
    Onnx__OperatorSetIdProto *opset = graph->opsets[i] = ORT_NEW(s, Onnx__OperatorSetIdProto, 0);
    onnx__operator_set_id_proto__init(opset);
    opset->domain = ort_text(s, "%s", domains[i]);
    opset->has_version = true;
    opset->version = versions[i];
  }
}

typedef struct reading {
  const OrtGraph *source;
  ort_graph *graph;
} reading;

static void read_graph(ort_scope *s, void *user) {
  const OrtGraph *source = ((reading *)user)->source;
  ort_graph *graph = ((reading *)user)->graph;
  const char *path;
  size_t count, num_ports = 0;
  ort_check(s, ort_api->Graph_GetModelPath(source, &path));
  graph->name = ort_text(s, "%s", path && *path ? path : "the model");
  read_opsets(graph, source);
  ort_check(s, ort_api->Graph_GetNumNodes(source, &count));
  const OrtNode **nodes = ORT_NEW(s, const OrtNode *, count);
  ort_check(s, ort_api->Graph_GetNodes(source, nodes, count));
  for (size_t i = 0; i < count; i++)
    for (port_kind kind = INPUTS; kind <= OUTPUTS; kind++)
      num_ports += count_ports(s, nodes[i], kind);
  graph->values = ORT_NEW(s, ort_value *, num_ports);
  graph->nodes = ORT_NEW(s, ort_node, count);
  graph->num_nodes = (int)count;
  for (size_t i = 0; i < count; i++) {
    graph->nodes[i].source = nodes[i];
    read_node(graph, &graph->nodes[i]);
  }
}

OrtStatus *ort_graph_read(const OrtGraph *source, ort_graph *graph) {
  graph->places = json_object();
  return ort_scope_run(&graph->scope, read_graph, &(reading){source, graph});
}

void ort_graph_free(ort_graph *graph) {
  json_decref(graph->places);
  ort_scope_free(&graph->scope);
}

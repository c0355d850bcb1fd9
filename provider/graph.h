// A copy of one of ONNX Runtime's graphs, without its weights. The graph itself lasts only while
// the session loads, and a partition may have to be compiled again later.
#pragma once

#include "provider/scope.h"

#include <jansson.h>
#include <onnx.pb-c.h>
#include <qopt/compiler.h>

enum { ORT_MAX_ELEMENTS = 16 };

/// A number, unless it has a name. An empty name stands for a size of its own.
typedef struct ort_length {
  int64_t number;
  const char *name;
} ort_length;

/// What is known of a value before a run.
typedef struct ort_type {
  int data_type; ///< As ONNX numbers them; 0 unless it is a tensor.
  int rank;      ///< -1 if it is not known, or is more than qopt takes.
  ort_length shape[QOPT_MAX_RANK];
  int num_elements; ///< 0 unless constants and shapes decide the elements.
  ort_length elements[ORT_MAX_ELEMENTS];
} ort_type;

typedef struct ort_value {
  char *name;
  ort_type type;
  struct ort_node *producer; ///< NULL if the value comes from outside the graph.
  bool is_returned;
  bool is_read_by_subgraph;
  const OrtValue *constant; ///< May be NULL. It can be read only while the session loads.
} ort_value;

typedef struct ort_node {
  const OrtNode *source; ///< Valid only while the session loads.
  Onnx__NodeProto proto;
  /// Without those that are left out. The inputs include what its subgraphs read.
  ort_value **inputs, **outputs;
  int num_inputs, num_outputs;
  bool is_assigned;    ///< A provider has it already.
  const char *refusal; ///< Why qopt does not take it, or NULL.
  int stage;           ///< See partition.c.
} ort_node;

typedef struct ort_graph {
  ort_scope scope; ///< Holds all of the rest.
  const char *name;
  Onnx__OperatorSetIdProto **opsets;
  size_t num_opsets;
  ort_node *nodes; ///< Each comes after those that it reads.
  int num_nodes;
  ort_value **values;
  int num_values;
  json_t *places; ///< Object: each value's place in `values`, by its name.
} ort_graph;

/// Fills in a zeroed graph. Free it also after a failure.
OrtStatus *ort_graph_read(const OrtGraph *source, ort_graph *graph);
void ort_graph_free(ort_graph *graph);
/// NULL if there is none.
ort_value *ort_graph_find(const ort_graph *graph, const char *name);

/// QOPT_FORMAT_NONE if qopt cannot read such elements where they lie.
qopt_format ort_format_of(int data_type);
/// A view of the tensor's elements and shape.
OrtStatus *ort_view(const OrtValue *value, DLTensor *view);

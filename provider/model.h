// Writing nodes as an ONNX model for qopt to read. Constants are not in it: they are bound by name.
#pragma once

#include "provider/graph.h"

typedef struct ort_part {
  ort_node **nodes;
  ort_value **inputs, **constants, **outputs;
  int num_nodes, num_inputs, num_constants, num_outputs;
} ort_part;

/// The whole graph, with the type of every value, for qopt_program_survey.
ProtobufCBinaryData ort_write_graph(ort_scope *scope, const ort_graph *graph);

/// A part whose inputs have these `types`.
///
/// An input with known elements is the result of shape arithmetic in an earlier part, and qopt must
/// see it as sizes and not as data. So each element that has a name becomes an input of the shape
/// [element, 0], from which the model takes that length again. The others become constants.
ProtobufCBinaryData ort_write_part(ort_scope *scope, const ort_graph *graph, const ort_part *part,
                                   const ort_type *types);

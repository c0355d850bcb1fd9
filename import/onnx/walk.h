// One attempt at importing a graph, and the parts that it is split into.
#pragma once

#include "dialect/function.h"
#include "import/onnx/node.h"

/// A node of the graph, or of a local function that the graph calls.
typedef struct onnx_step {
  const Onnx__NodeProto *proto;
  size_t origin; ///< The number of the graph's node that it is, or is a part of.
} onnx_step;

typedef struct onnx_walk {
  onnx_model *model;
  const Onnx__GraphProto *graph;
  const onnx_step *steps; ///< stb_ds array.
  qopt_builder body;
  const char **size_names;          ///< stb_ds array: the model's names for the sizes met so far.
  qopt_dim *sizes;                  ///< stb_ds array: ours for them.
  qopt_function_result *results;    ///< stb_ds array.
  const Onnx__ValueInfoProto *port; ///< The input or output that is being added.
  struct {
    const char *key;
    const Onnx__ValueInfoProto *value;
  } *declared; ///< For a survey, an stb_ds string map of the types that the model declares.
} onnx_walk;

static inline const char *onnx_text(const char *field) {
  return field ? field : "";
}

// ---- functions.c ----

/// The graph's nodes, with each call of a local function replaced by that function's nodes.
/// `*steps` is an stb_ds array that the caller frees, also after a failure.
QOPT_MUST_USE qopt_status onnx_inline_functions(const onnx_model *model,
                                                const Onnx__ModelProto *proto, onnx_step **steps);

// ---- ports.c ----

void onnx_add_input(onnx_walk *w, onnx_node *n);
void onnx_add_output(onnx_walk *w, onnx_node *n);
/// For a survey: makes the outputs of a refused node into inputs, where their ranks are known.
void onnx_stand_in(onnx_walk *w, onnx_node *n);
/// For a survey: records what is known of each value.
void onnx_describe_values(onnx_walk *w, onnx_node *n);

// One pass over a graph's nodes, each of which goes through the table of operators.
#pragma once

#include "import/aten/node.h"

typedef struct aten_walk {
  const char *name;   ///< Of the graph, for messages.
  bool keeps_strides; ///< Arguments have the strides that the graph records, not dense ones.
  qopt_format default_float;
  aten_examples examples;
  qopt_builder body;
  aten_tensor **tensors; ///< stb_ds array of all that were created, for the caller to free.
} aten_walk;

/// Converts the scope's nodes. Those that are unsupported are noted as fallbacks, and do not fail.
QOPT_MUST_USE qopt_status aten_import_nodes(aten_walk *walk, aten_scope *scope);

/// Creates the tensor that `reference` names, which the caller then adds to the scope.
QOPT_MUST_USE qopt_status aten_define_tensor(aten_walk *walk, const aten_scope *scope,
                                             const json_t *reference, aten_tensor **tensor);
/// Appends the tensors that an argument, or a list of arguments, refers to to an stb_ds array.
void aten_collect_tensors(const json_t *argument, const json_t ***references);

QOPT_MUST_USE qopt_status aten_malformed(const aten_walk *walk, const char *what, const char *name);

// What PyTorch's tracing assumed of a graph's dynamic sizes, as requirements of its function.
#pragma once

#include "dialect/function.h"

#include <jansson.h>

/// The value that each dynamic size had when the graph was traced, where that is recorded.
typedef struct aten_examples {
  int count;
  qopt_dim names[QOPT_MAX_SIZES];
  int64_t values[QOPT_MAX_SIZES];
} aten_examples;

void aten_read_examples(MlirContext mlir, const json_t *graph, aten_examples *examples);

/// Requires the program's ranges, guards and assertions, as PyTorch does when it runs the program.
/// The function that `body` builds must have its arguments and sizes already.
void aten_require_conditions(qopt_builder *body, const json_t *program);

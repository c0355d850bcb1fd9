// The table of ONNX operators, in one part for each family.
#pragma once

#include "import/onnx/node.h"

typedef struct onnx_operator {
  const char *name; ///< With its domain in front, unless that is ONNX's own.
  /// Returns the first output, or null having set it. Sets any others.
  MlirValue (*convert)(onnx_node *n);
  int variant;
} onnx_operator;

/// Each ends with a NULL name.
extern const onnx_operator onnx_arithmetic[], onnx_layers[], onnx_products[], onnx_quantization[],
    onnx_views[], onnx_windows[];

// ---- What families share ----

/// Gather's result, with negative indices counted from the end.
MlirValue onnx_take(onnx_node *n, MlirValue x, int axis, MlirValue indices);

/// The dequantized inputs `first` (the codes) to `first + 2`, with a scale for each index of `axis`
/// or one for all.
MlirValue onnx_dequantized_input(onnx_node *n, int first, int axis);
/// `x` quantized with the scale that is input `first`, and the zero point after it.
/// Without a zero point it gets the format of input 0.
MlirValue onnx_quantized_output(onnx_node *n, MlirValue x, int first);

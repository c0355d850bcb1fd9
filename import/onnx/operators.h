// The table of ONNX operators, in one part for each family.
#pragma once

#include "dialect/quantized.h"
#include "import/onnx/node.h"

typedef struct onnx_operator {
  const char *name; ///< With its domain in front, unless that is ONNX's own.
  /// Returns the first output, or null having set it. Sets any others.
  MlirValue (*convert)(onnx_node *n);
  int variant;
} onnx_operator;

/// Each ends with a NULL name.
extern const onnx_operator onnx_activations[], onnx_arithmetic[], onnx_attention[], onnx_few_bits[],
    onnx_fused_attention[], onnx_indexing[], onnx_norms[], onnx_products[], onnx_quantization[],
    onnx_rearranging[], onnx_reductions[], onnx_resizing[], onnx_rotary[], onnx_views[],
    onnx_windows[];

// ---- What families share ----

/// An input of the first one's format, cast to one that `arith` computes in and in which bools and
/// unsigned numbers keep their order.
MlirValue onnx_carried(onnx_node *n, int index);
/// An input that is one number, which follows from constants and shapes.
qopt_dim onnx_one_integer(onnx_node *n, int input);

MlirValue onnx_is_below(onnx_node *n, MlirValue x, double bound);
MlirValue onnx_inverse(onnx_node *n, MlirValue x);
/// Applies the `activation` attribute of a FusedConv or FusedGemm, if the node has one.
MlirValue onnx_fused_activation(onnx_node *n, MlirValue x);

/// The axes from `first` to the last.
qopt_block onnx_trailing_axes(onnx_node *n, MlirValue x, int64_t first);
MlirValue onnx_mean(onnx_node *n, MlirValue x, qopt_block block);

/// numpy.matmul, in f32.
MlirValue onnx_float_product(onnx_node *n, MlirValue lhs, MlirValue rhs);
/// The same for 8-bit codes. Their quantizers are not read.
MlirValue onnx_scaled_product(onnx_node *n, qopt_quantized lhs, qopt_quantized rhs);
/// Adds `factor` times an input to f32 sums, unless that input is left out.
MlirValue onnx_plus_input(onnx_node *n, MlirValue sum, int index, double factor);

/// Checks that the parts fit together. It overwrites the list.
MlirValue onnx_concat(onnx_node *n, MlirValue *parts, int num_parts, int64_t signed_axis);
/// `from`, with the shape of `indices` in place of `axis`.
qopt_shape onnx_taken_shape(onnx_node *n, qopt_shape from, int axis, MlirValue indices);
/// Gather's result, with negative indices counted from the end.
MlirValue onnx_take(onnx_node *n, MlirValue x, int axis, MlirValue indices);

/// The dequantized inputs `first` (the codes) to `first + 2`, with a scale for each index of `axis`
/// or one for all.
MlirValue onnx_dequantized_input(onnx_node *n, int first, int axis);
/// `x` quantized with the scale that is input `first`, and the zero point after it.
/// Without a zero point it gets the format of input 0.
MlirValue onnx_quantized_output(onnx_node *n, MlirValue x, int first);
/// Three inputs as they are, without a quantizer. The zero point may be left out.
qopt_quantized onnx_quantized_input(onnx_node *n, int codes, int scale, int zero_point);
/// The results of DynamicQuantizeLinear.
qopt_quantized onnx_quantize_by_range(onnx_node *n, MlirValue x);

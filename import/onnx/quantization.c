// QuantizeLinear, DequantizeLinear and their kin.
#include "dialect/constant.h"
#include "dialect/quantized.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"

#include <math.h>

static bool is_wide_float(qopt_format format) {
  return qopt_format_is_float(format) && qopt_format_is_arithmetic(format);
}

/// The scale's shape gives the granularity: one number, one for each index of `axis`, or blocks.
static qopt_block find_block(onnx_node *n, qopt_shape shape, MlirValue scale, int64_t axis) {
  int64_t size = onnx_int(n, "block_size", 0);
  if (qopt_count_of(scale) == 1)
    return qopt_whole_tensor(shape.rank);
  if (size < 0 || size > QOPT_MAX_ELEMENTS || qopt_shape_of(scale).rank != (size ? shape.rank : 1))
    onnx_reject(n, "a scale of shape %s does not suit the shape %s and its block_size",
                qopt_print_shape(qopt_shape_of(scale)).text, qopt_print_shape(shape).text);
  qopt_block block = qopt_block_along(shape.rank, onnx_axis(n, axis, shape.rank), size ? size : 1,
                                      size ? 1 : QOPT_WHOLE_AXIS);
  for (int i = 0; size && i < shape.rank; i++)
    onnx_equate(n, qopt_blocks_in(shape, block).dims[i], qopt_shape_of(scale).dims[i]);
  return block;
}

/// Reads the scale, which is input `first`, and the zero point after it.
static qopt_quantized read_parameters(onnx_node *n, qopt_format format, qopt_shape shape, int first,
                                      int64_t axis) {
  qopt_quantized q = {.scale = onnx_input(n, first), .zero_point = onnx_optional(n, first + 1)};
  if (!qopt_format_is_float(qopt_format_of(q.scale)) || format == QOPT_BOOL ||
      (qopt_present(q.zero_point) && qopt_format_of(q.zero_point) != format))
    onnx_reject(n, "it needs a float scale, and a zero point of the codes' type");
  q.quantizer = qopt_quantizer_for(format, find_block(n, shape, q.scale, axis));
  qopt_shape grid = qopt_blocks_in(shape, q.quantizer.block);
  q.scale = onnx_reshape(n, q.scale, grid);

  double zero = 0;
  bool is_known = !qopt_present(q.zero_point) || qopt_match_splat(q.zero_point, &zero);
  if (qopt_format_is_float(format) &&
      (zero != 0 || qopt_present(qopt_produced_by(q.zero_point, QOPT_OP_CONSTANT))))
    onnx_refuse(n, "float codes must have the zero point 0");
  if (qopt_format_is_float(format) || (is_known && zero == 0))
    q.zero_point = QOPT_NO_VALUE;
  else
    q.zero_point = onnx_reshape(n, q.zero_point, grid);
  return q;
}

// ---- Dequantizing ----

static MlirValue dequantize(onnx_node *n, int first, int64_t axis, qopt_format to) {
  MlirValue codes = onnx_input(n, first);
  qopt_quantized q =
      read_parameters(n, qopt_format_of(codes), qopt_shape_of(codes), first + 1, axis);
  q.codes = codes;
  if (!is_wide_float(to) || qopt_format_of(q.scale) == QOPT_F64)
    onnx_reject(n, "it cannot give %s", qopt_format_name(to));
  bool fits = qopt_format_contains(to, qopt_format_of(codes)) &&
              qopt_format_contains(to, qopt_format_of(q.scale));
  return qopt_cast(n->b, qopt_dequantize(n->b, q, fits ? to : QOPT_F32), to);
}

MlirValue onnx_dequantized_input(onnx_node *n, int first, int axis) {
  return dequantize(n, first, axis, QOPT_F32);
}

static MlirValue dequantize_linear(onnx_node *n) {
  int64_t type = onnx_int(n, "output_dtype", 0);
  return dequantize(n, 0, onnx_int(n, "axis", 1),
                    type ? onnx_format(n, type) : qopt_format_of(onnx_input(n, 1)));
}

// ---- Quantizing ----

/// `x` is in the format of the division.
static MlirValue quantize(onnx_node *n, MlirValue x, qopt_quantized q) {
  qopt_format format = qopt_format_of(x);
  if (!qopt_format_contains(format, qopt_format_of(q.scale)))
    q.scale = qopt_cast(n->b, q.scale, format);
  if (!qopt_format_is_float(q.quantizer.format) &&
      !qopt_format_contains(format, q.quantizer.format)) {
    // Only the division is in the narrow format: the zero point is added exactly.
    MlirValue scales = qopt_broadcast_blocks(n->b, qopt_cast(n->b, q.scale, format),
                                             qopt_shape_of(x), q.quantizer.block);
    x = qopt_cast(n->b, qopt_binary(n->b, QOPT_OP_DIVF, x, scales), QOPT_F32);
    q.scale = qopt_splat(n->b, QOPT_F32, qopt_shape_of(q.scale), 1);
  }
  return qopt_quantize(n->b, x, q);
}

MlirValue onnx_quantized_output(onnx_node *n, MlirValue x, int first) {
  qopt_format format = onnx_has_input(n, first + 1) ? qopt_format_of(onnx_input(n, first + 1))
                                                    : qopt_format_of(onnx_input(n, 0));
  qopt_quantized q = read_parameters(n, format, qopt_shape_of(x), first, 1);
  q.quantizer.saturate = qopt_format_is_float(format) || q.quantizer.saturate;
  return quantize(n, x, q);
}

static MlirValue quantize_linear(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  int64_t type = onnx_int(n, "output_dtype", 0), precision = onnx_int(n, "precision", 0);
  const onnx_value *zero = onnx_has_input(n, 2) ? onnx_named_value(n, n->proto->input[2]) : NULL;
  bool has_two_bits = zero ? zero->has_two_bits : onnx_has_two_bits(type);
  qopt_format format =
      zero && !type ? qopt_format_of(zero->tensor) : onnx_format(n, type ? type : ONNX_UINT8);
  qopt_quantized q = read_parameters(n, format, qopt_shape_of(x), 1, onnx_int(n, "axis", 1));
  if (qopt_format_is_float(format))
    q.quantizer.saturate = qopt_format_bits(format) < 8 || onnx_int(n, "saturate", 1);
  if (has_two_bits) {
    q.quantizer.code_min = format == QOPT_I4 ? -2 : 0;
    q.quantizer.code_max = q.quantizer.code_min + 3;
  }
  qopt_format division = precision ? onnx_format(n, precision) : qopt_format_of(q.scale);
  x = qopt_cast(n->b, x, is_wide_float(division) ? division : QOPT_F32);
  onnx_set_output(n, 0, quantize(n, x, q), has_two_bits);
  return QOPT_NO_VALUE;
}

/// For a tensor of zeros the formula's scale is 0. It is 1 here, as in ONNX Runtime.
qopt_quantized onnx_quantize_by_range(onnx_node *n, MlirValue x) {
  qopt_builder *b = n->b;
  x = qopt_cast(b, x, QOPT_F32);
  qopt_block whole = qopt_whole_tensor(qopt_shape_of(x).rank);
  MlirValue low = qopt_clamp(b, qopt_reduce(b, QOPT_MIN, x, whole), -INFINITY, 0);
  MlirValue high = qopt_clamp(b, qopt_reduce(b, QOPT_MAX, x, whole), 0, INFINITY);
  MlirValue scale = qopt_binary_with(b, QOPT_OP_DIVF, qopt_binary(b, QOPT_OP_SUBF, high, low), 255);
  scale =
      qopt_select(b, qopt_compare(b, QOPT_CMPF_EQ, high, low), qopt_splat_like(b, scale, 1), scale);
  MlirValue zero = qopt_binary(b, QOPT_OP_DIVF, qopt_unary(b, QOPT_OP_NEGF, low), scale);
  zero = qopt_cast(b, qopt_unary(b, QOPT_OP_ROUNDEVEN, qopt_clamp(b, zero, 0, 255)), QOPT_U8);
  qopt_quantized q = {QOPT_NO_VALUE, scale, zero, qopt_quantizer_for(QOPT_U8, whole)};
  q.codes = qopt_quantize(b, x, q);
  q.scale = qopt_reshape(b, scale, (qopt_shape){0});
  q.zero_point = qopt_reshape(b, zero, (qopt_shape){0});
  return q;
}

static MlirValue dynamic_quantize_linear(onnx_node *n) {
  qopt_quantized q = onnx_quantize_by_range(n, onnx_input(n, 0));
  onnx_set_output(n, 1, q.scale, false);
  onnx_set_output(n, 2, q.zero_point, false);
  return q.codes;
}

/// The variant is the op on the dequantized operands.
static MlirValue quantized_binary(onnx_node *n) {
  MlirValue x = onnx_dequantized_input(n, 0, 1);
  return onnx_quantized_output(n, onnx_binary(n, n->variant, x, onnx_dequantized_input(n, 3, 1)),
                               6);
}

static MlirValue quantized_where(onnx_node *n) {
  MlirValue values[] = {onnx_input(n, 0), onnx_dequantized_input(n, 1, 1),
                        onnx_dequantized_input(n, 4, 1)};
  if (qopt_format_of(values[0]) != QOPT_BOOL || !onnx_has_input(n, 8))
    onnx_reject(n, "it needs a condition of bools, and the result's zero point");
  onnx_broadcast_together(n, values, 3);
  return onnx_quantized_output(n, qopt_select(n->b, values[0], values[1], values[2]), 7);
}

/// The result's scale and zero point come first, and then three inputs for each part.
static MlirValue quantized_concat(onnx_node *n) {
  int count = ((int)n->proto->n_input - 2) / 3;
  if (count < 1 || n->proto->n_input % 3 != 2 || !onnx_has_input(n, 1))
    onnx_reject(n, "it needs a scale and a zero point for the result and for each part");
  MlirValue *parts = onnx_scratch(n, count, sizeof *parts);
  for (int i = 0; i < count; i++)
    parts[i] = onnx_quantized_output(n, onnx_dequantized_input(n, 2 + 3 * i, 1), 0);
  return onnx_concat(n, parts, count, onnx_int(n, "axis", 0));
}

const onnx_operator onnx_quantization[] = {
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QuantizeLinear", quantize_linear},
    {"com.microsoft.DequantizeLinear", dequantize_linear},
    {"com.microsoft.QLinearAdd", quantized_binary, QOPT_OP_ADDF},
    {"com.microsoft.QLinearConcat", quantized_concat},
    {"com.microsoft.QLinearMul", quantized_binary, QOPT_OP_MULF},
    {"com.microsoft.QLinearWhere", quantized_where},
    {"com.microsoft.QuantizeLinear", quantize_linear},
    {NULL},
};

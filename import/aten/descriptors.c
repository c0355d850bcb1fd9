// qopt's own operators, which python/qopt/_torch/ops.py defines. Each names its quantizers by their
// text, and passes a quantized copy as a list: codes, scales, and any third part that it has.
// 4-bit codes are bytes there, with each row filled up to a whole one.
#include "dialect/experts.h"
#include "dialect/formulas.h"
#include "dialect/operand.h"
#include "import/aten/operators.h"

static bool is_wide(qopt_format format) {
  return format == QOPT_F32 || format == QOPT_BF16 || format == QOPT_F16;
}

static MlirValue expect_matrix(aten_node *n, MlirValue x) {
  if (qopt_shape_of(x).rank != 2 || !is_wide(qopt_format_of(x)))
    aten_refuse(n, "it needs a matrix in f32, bf16 or f16");
  return x;
}

static MlirValue optional_numbers(aten_node *n, const char *name, int count, qopt_format format) {
  MlirValue x = aten_optional(n, name);
  if (qopt_present(x) && (qopt_count_of(x) != count || qopt_format_of(x) != format))
    aten_reject(n, "'%s' must be %s in %s", name, count == 1 ? "one number" : "two numbers",
                qopt_format_name(format));
  return x;
}

/// Empty text stands for no quantization.
static qopt_copy copy_under(aten_node *n, const char *name, bool is_columnwise) {
  const char *text = aten_string(n, name, "");
  qopt_quantizer quantizer = qopt_quantizer_defaults();
  if (*text && qopt_descriptor_parse(text, &quantizer) != QOPT_OK)
    aten_reject(n, "%s", qopt_last_error());
  return qopt_copy_under(quantizer, is_columnwise);
}

static qopt_copy quantized_copy(aten_node *n) {
  qopt_copy copy = copy_under(n, "quantizer", aten_flag(n, "columnwise", false));
  if (!copy.quantizer.format)
    aten_reject(n, "it needs a quantizer");
  return copy;
}

// ---- Codes as PyTorch holds them ----

static MlirValue pack(aten_node *n, MlirValue codes) {
  qopt_format format = qopt_format_of(codes);
  qopt_shape shape = qopt_shape_of(codes);
  if (qopt_format_bits(format) == 8)
    return codes;
  if (qopt_format_bits(format) == 4 && !qopt_dim_divides(2, shape.dims[1])) {
    if (!qopt_dim_is_static(shape.dims[1]))
      aten_refuse(n, "cannot tell whether rows of 4-bit codes end on a whole byte");
    MlirValue filler = qopt_splat(n->b, format, (qopt_shape){2, {shape.dims[0], 1}}, 0);
    codes = qopt_concat(n->b, (MlirValue[]){codes, filler}, 2, 1);
  }
  return qopt_bitcast(n->b, codes, QOPT_U8);
}

static MlirValue unpack(aten_node *n, MlirValue data, qopt_format format, qopt_dim columns) {
  int bits = qopt_format_bits(format);
  if (qopt_shape_of(data).rank != 2 || qopt_format_of(data) != (bits == 8 ? format : QOPT_U8))
    aten_reject(n, "its codes are not a matrix of %s", qopt_format_name(format));
  MlirValue codes = qopt_bitcast(n->b, data, format);
  qopt_dim spare = qopt_dim_sub(qopt_shape_of(codes).dims[1], columns);
  if (spare != 0 && (spare != 1 || bits != 4))
    aten_refuse(n, "cannot show that its codes have %s columns", qopt_print_dim(columns).text);
  return qopt_slice(n->b, codes, 1, 0, columns, 1);
}

/// The amax, the tensor scale or the zero points. NULL if the copy has none of them.
static MlirValue *third_part(qopt_copy *copy) {
  if (copy->quantizer.rule == QOPT_RULE_TWO_LEVEL)
    return &copy->amax;
  if (copy->quantizer.tensor_scale)
    return &copy->tensor_scale;
  return copy->quantizer.zero_point ? &copy->zero_points : NULL;
}

static void read_parts(aten_node *n, qopt_copy *copy, const char *name, const char *columns_name) {
  const qopt_quantizer *q = &copy->quantizer;
  MlirValue *third = third_part(copy);
  int count, expected = !q->format ? 1 : third ? 3 : 2;
  MlirValue *parts = aten_values(n, name, false, &count);
  qopt_dim columns = 0;
  if (count != expected || aten_sizes(n, columns_name, &columns, 1) != 1)
    aten_reject(n, "'%s' must list %d tensors, and have a number of columns", name, expected);
  if (!q->format) {
    copy->codes = expect_matrix(n, parts[0]);
    return;
  }
  copy->codes = unpack(n, parts[0], q->format, columns);
  qopt_shape shape = qopt_shape_of(copy->codes);
  if (copy->is_columnwise && q->hadamard && !qopt_dim_divides(QOPT_HADAMARD_SIZE, shape.dims[0]))
    aten_refuse(n, "cannot show that its rotated codes have whole runs of 16 rows");
  if (qopt_format_of(parts[1]) != q->scale_format ||
      (third && qopt_format_of(parts[2]) != (q->zero_point ? QOPT_I8 : QOPT_F32)))
    aten_reject(n, "its scales are not in the format that its quantizer says");
  copy->scales = aten_reshape(n, parts[1], qopt_blocks_in(shape, qopt_copy_block(copy)));
  if (third)
    *third =
        aten_reshape(n, parts[2], q->zero_point ? qopt_shape_of(copy->scales) : (qopt_shape){0});
}

// ---- The operators ----

static MlirValue amax(aten_node *n) {
  qopt_copy copy = quantized_copy(n);
  return qopt_copy_measure(n->b, &copy, expect_matrix(n, aten_self(n)));
}

static MlirValue quantize(aten_node *n) {
  qopt_copy copy = quantized_copy(n);
  MlirValue given = optional_numbers(n, "given", copy.quantizer.zero_point ? 2 : 1, QOPT_F32);
  bool needs_given = copy.quantizer.rule == QOPT_RULE_GIVEN || copy.quantizer.tensor_scale;
  if (qopt_present(given) ? !needs_given && !copy.quantizer.reduce_amax : needs_given)
    aten_reject(n, "'given' goes with the rule of that name, a tensor scale, or reduce_amax");
  qopt_copy_quantize(n->b, &copy, expect_matrix(n, aten_self(n)), given,
                     optional_numbers(n, "step", 1, QOPT_I64));
  aten_set_result(n, 1, copy.scales);
  if (third_part(&copy))
    aten_set_result(n, 2, *third_part(&copy));
  return pack(n, copy.codes);
}

static MlirValue dequantize(aten_node *n) {
  qopt_copy copy = quantized_copy(n);
  read_parts(n, &copy, "parts", "columns");
  return qopt_copy_dequantize(n->b, &copy);
}

static MlirValue matmul(aten_node *n) {
  qopt_gemm gemm = qopt_gemm_named(aten_string(n, "gemm", ""));
  if (gemm == QOPT_GEMM_UNKNOWN)
    aten_reject(n, "'gemm' must be fprop, dgrad or wgrad");
  qopt_copy left = copy_under(n, "a_quantizer", qopt_gemm_is_columnwise(gemm, 0));
  qopt_copy right = copy_under(n, "b_quantizer", qopt_gemm_is_columnwise(gemm, 1));
  read_parts(n, &left, "a", "a_columns");
  read_parts(n, &right, "b", "b_columns");
  MlirValue sum = qopt_copy_product(n->b, &left, &right), bias = aten_optional(n, "bias");
  if (!qopt_present(sum))
    aten_refuse(n, "cannot show that its operands have the same length along the summed axis");
  return qopt_present(bias) ? aten_binary_in(n, ATEN_ADD, aten_of(sum), aten_of(bias), QOPT_F32)
                            : sum;
}

// ---- Experts ----

/// The values of a stack of matrices, each of whose parts has a first axis for the experts. A third
/// part that is not zero points stays in `copy`, as [experts, equal ranges of rows].
static MlirValue read_stack(aten_node *n, qopt_copy *copy, qopt_dim columns) {
  const qopt_quantizer *q = &copy->quantizer;
  MlirValue *third = third_part(copy);
  int count;
  MlirValue *parts = aten_values(n, "b", false, &count);
  qopt_shape shape = qopt_shape_of(parts[0]);
  if (!q->format || count != (third ? 3 : 2) || shape.rank != 3)
    aten_reject(n, "'b' must list the parts of a stack of quantized matrices");
  if (qopt_format_of(parts[1]) != q->scale_format ||
      (third && qopt_format_of(parts[2]) != (q->zero_point ? QOPT_I8 : QOPT_F32)))
    aten_reject(n, "its scales are not in the format that its quantizer says");
  qopt_shape rows = {2, {qopt_shape_span(shape, 0, 2), shape.dims[2]}};
  shape.dims[2] = columns;
  MlirValue codes = unpack(n, qopt_reshape(n->b, parts[0], rows), q->format, columns);
  qopt_block block = {3, {1, q->block.size[0], q->block.size[1]}};
  qopt_quantized stack = {qopt_reshape(n->b, codes, shape),
                          aten_reshape(n, parts[1], qopt_blocks_in(shape, block)),
                          .quantizer = qopt_quantizer_for(q->format, block)};
  if (q->zero_point) {
    stack.zero_point = aten_reshape(n, parts[2], qopt_blocks_in(shape, block));
  } else if (third) {
    qopt_shape ranges = qopt_shape_of(*third = parts[2]);
    if (ranges.rank != 2 || ranges.dims[0] != shape.dims[0] || !qopt_dim_is_static(shape.dims[1]) ||
        !qopt_dim_divides(ranges.dims[1], shape.dims[1]))
      aten_reject(n, "each expert needs tensor scales for equal ranges of its rows");
  }
  return qopt_dequantize(n->b, stack, QOPT_F32);
}

static MlirValue experts(aten_node *n) {
  qopt_builder *b = n->b;
  qopt_copy left = copy_under(n, "a_quantizer", false), right = copy_under(n, "b_quantizer", false);
  read_parts(n, &left, "a", "columns");
  qopt_shape rows = qopt_shape_of(left.codes);
  MlirValue weight = read_stack(n, &right, rows.dims[1]);
  MlirValue choices = aten_value(n, "choices"), bias = aten_optional(n, "bias");
  qopt_shape stack = qopt_shape_of(weight);
  if (qopt_shape_of(choices).rank != 2 || qopt_shape_of(choices).dims[0] != rows.dims[0] ||
      qopt_format_is_float(qopt_format_of(choices)))
    aten_reject(n, "'choices' must be a matrix of integers, with a row for each of the input's");
  choices = aten_cast(n, choices, QOPT_I64);
  MlirValue x = left.quantizer.format ? qopt_scaled_codes(b, &left, left.scales) : left.codes;
  MlirValue y = qopt_experts(b, (qopt_experts_operands){{x}, {weight}, choices});
  if (third_part(&left) && !left.quantizer.zero_point)
    y = qopt_times_tensor_scale(b, y, &left);
  if (third_part(&right) && !right.quantizer.zero_point) {
    MlirValue *factors = third_part(&right);
    qopt_block range = {2, {1, qopt_dim_exact_div(stack.dims[1], qopt_shape_of(*factors).dims[1])}};
    *factors =
        qopt_broadcast_blocks(b, qopt_take(b, *factors, 0, choices), qopt_shape_of(y), range);
    y = qopt_times_tensor_scale(b, y, &right);
  }
  if (!qopt_present(bias))
    return y;
  bias = qopt_take(b, aten_reshape(n, bias, (qopt_shape){2, {stack.dims[0], stack.dims[1]}}), 0,
                   choices);
  return aten_binary_in(n, ATEN_ADD, aten_of(y), aten_of(bias), QOPT_F32);
}

const aten_operator aten_descriptors[] = {
    {"qopt.amax", "default", amax},
    {"qopt.quantize", "default", quantize},
    {"qopt.dequantize", "default", dequantize},
    {"qopt.matmul", "default", matmul},
    {"qopt.experts", "default", experts},
    {NULL},
};

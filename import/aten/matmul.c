// Matrix products. They sum in f32, add any bias there, and round once.
#include "dialect/quantized.h"
#include "import/aten/operators.h"

static qopt_shape batch_of(MlirValue x) {
  qopt_shape shape = qopt_shape_of(x);
  shape.rank -= 2;
  return shape;
}

static MlirValue with_batch(aten_node *n, MlirValue x, qopt_shape batch) {
  qopt_shape shape = qopt_shape_of(x);
  batch.dims[batch.rank++] = shape.dims[shape.rank - 2];
  batch.dims[batch.rank++] = shape.dims[shape.rank - 1];
  return qopt_broadcast_to(n->b, x, batch);
}

/// torch.matmul, except that a vector's missing axis stays in the result with length 1.
static MlirValue product(aten_node *n, MlirValue x, MlirValue y) {
  if (qopt_shape_of(x).rank == 0 || qopt_shape_of(y).rank == 0)
    aten_reject(n, "its operands need at least one axis");
  if (qopt_shape_of(x).rank == 1)
    x = qopt_reshape(n->b, x, (qopt_shape){2, {1, qopt_count_of(x)}});
  if (qopt_shape_of(y).rank == 1)
    y = qopt_reshape(n->b, y, (qopt_shape){2, {qopt_count_of(y), 1}});
  qopt_shape left = qopt_shape_of(x), right = qopt_shape_of(y);
  if (qopt_last_dim(left) != right.dims[right.rank - 2])
    aten_refuse(n, "cannot show that %s and %s can be multiplied", qopt_print_shape(left).text,
                qopt_print_shape(right).text);
  if (right.rank > 2) {
    qopt_shape batch = aten_broadcast_shapes(n, batch_of(x), batch_of(y));
    x = with_batch(n, x, batch);
    y = with_batch(n, y, batch);
  }
  return qopt_matmul_op(n->b, x, y);
}

static MlirValue float_product(aten_node *n, MlirValue x, MlirValue y) {
  qopt_format format = qopt_format_of(x);
  if (format != qopt_format_of(y) ||
      (format != QOPT_F32 && format != QOPT_BF16 && format != QOPT_F16))
    aten_refuse(n, "only products of f32, bf16 or f16 are supported, not of %s and %s",
                qopt_format_name(format), qopt_format_name(qopt_format_of(y)));
  return aten_reshape(n, product(n, x, y), n->shape);
}

static MlirValue add_bias(aten_node *n, MlirValue sum, MlirValue bias) {
  return qopt_present(bias) ? aten_binary_in(n, ATEN_ADD, aten_of(sum), aten_of(bias), QOPT_F32)
                            : sum;
}

/// The variant picks the names that the operator has for its factors.
enum { MAT2, OTHER, VEC, TENSOR, MAT1_MAT2, BATCH1_BATCH2 };
static const char *const factors[][2] = {{NULL, "mat2"},   {NULL, "other"},  {NULL, "vec"},
                                         {NULL, "tensor"}, {"mat1", "mat2"}, {"batch1", "batch2"}};

static MlirValue matmul(aten_node *n) {
  MlirValue x = aten_value(n, factors[n->variant][0]);
  return float_product(n, x, aten_value(n, factors[n->variant][1]));
}

static MlirValue addmm(aten_node *n) {
  MlirValue sum = aten_binary_with(n, ATEN_MUL, matmul(n), aten_real(n, "alpha", 1));
  double beta = aten_real(n, "beta", 1);
  if (beta == 0) // Even a NaN in the bias is ignored.
    return sum;
  return add_bias(n, sum, aten_binary_with(n, ATEN_MUL, aten_widen(n, aten_self(n)), beta));
}

static MlirValue linear(aten_node *n) {
  MlirValue x = aten_self(n), weight = aten_value(n, "weight");
  if (qopt_shape_of(weight).rank >= 2)
    weight = qopt_transpose_matrix(n->b, weight);
  MlirValue sum = float_product(n, x, weight);
  return add_bias(n, sum, aten_optional(n, "bias"));
}

static MlirValue int_mm(aten_node *n) {
  MlirValue x = aten_self(n), y = aten_value(n, "mat2");
  if ((qopt_format_of(x) != QOPT_I8 && qopt_format_of(x) != QOPT_U8) ||
      qopt_format_of(y) != QOPT_I8)
    aten_refuse(n, "its operands must be 8-bit integers");
  return product(n, x, y);
}

/// The scale is one number, or one for each index along `axis`.
static MlirValue scaled_operand(aten_node *n, const char *name, const char *scale_name, int axis) {
  MlirValue codes = aten_value(n, name), scale = aten_value(n, scale_name);
  qopt_shape shape = qopt_shape_of(codes);
  if (shape.rank != 2 || !qopt_format_is_float(qopt_format_of(codes)) ||
      qopt_format_of(scale) != QOPT_F32)
    aten_refuse(n, "it needs FP8 matrices with f32 scales");
  qopt_block block =
      qopt_count_of(scale) == 1 ? qopt_whole_tensor(2) : qopt_block_along(2, axis, 1, 0);
  qopt_quantized from = {codes, aten_reshape(n, scale, qopt_blocks_in(shape, block)),
                         .quantizer = qopt_quantizer_for(qopt_format_of(codes), block)};
  return qopt_dequantize(n->b, from, QOPT_F32);
}

static MlirValue scaled_mm(aten_node *n) {
  MlirValue x = scaled_operand(n, "self", "scale_a", 0);
  MlirValue sum = product(n, x, scaled_operand(n, "mat2", "scale_b", 1));
  sum = add_bias(n, sum, aten_optional(n, "bias"));
  if (qopt_format_bits(n->format) == 8 && aten_has(n, "scale_result"))
    sum = aten_binary(n, ATEN_DIV, sum, aten_value(n, "scale_result"));
  return sum;
}

static MlirValue packed_for_one_host(aten_node *n) {
  aten_refuse(n, "its weights are packed for one host; quantize with "
                 "Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, "
                 "weight_granularity=PerGroup(32)) instead");
}

const aten_operator aten_matmuls[] = {
    {"aten.mm", "default", matmul, MAT2},
    {"aten.bmm", "default", matmul, MAT2},
    {"aten.matmul", "default", matmul, OTHER},
    {"aten.mv", "default", matmul, VEC},
    {"aten.dot", "default", matmul, TENSOR},
    {"aten.addmm", "default", addmm, MAT1_MAT2},
    {"aten.baddbmm", "default", addmm, BATCH1_BATCH2},
    {"aten.linear", "default", linear},
    {"aten._int_mm", "default", int_mm},
    {"aten._scaled_mm", "default", scaled_mm},
    {"torchao.da8w4_linear_cpu", "default", packed_for_one_host},
    {NULL},
};

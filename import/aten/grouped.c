// Grouped products, in which consecutive rows up to each offset meet one matrix of a stack.
#include "dialect/experts.h"
#include "dialect/formulas.h"
#include "dialect/routing.h"
#include "import/aten/operators.h"

/// Through casts that keep every count.
static MlirValue skip_casts(MlirValue counts) {
  while (qopt_format_bits(qopt_format_of(counts)) >= 32 &&
         qopt_present(qopt_produced_by(counts, QOPT_OP_CAST)))
    counts = qopt_operand(qopt_producer(counts), 0);
  return counts;
}

/// A graph that compares its groups with their number is marking rows that belong to none.
static bool has_marked_rows(MlirValue groups) {
  QOPT_EACH_USE(use, groups) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (qopt_kind(user) == QOPT_OP_CMPI && qopt_int_of(user, "predicate", 0) == QOPT_CMPI_GE)
      return true;
  }
  return false;
}

/// Each row's group, if the offsets are the running counts of a sorted vector of them. Else null.
static MlirValue groups_counted_by(MlirValue offsets, qopt_dim rows) {
  MlirOperation sums = qopt_produced_by(skip_casts(offsets), QOPT_OP_CUMSUM);
  MlirValue groups =
      qopt_present(sums) ? qopt_counted_by(skip_casts(qopt_operand(sums, 0))) : QOPT_NO_VALUE;
  MlirOperation gather = qopt_produced_by(groups, QOPT_OP_GATHER);
  if (!qopt_present(gather) || qopt_count_of(groups) != rows || has_marked_rows(groups))
    return QOPT_NO_VALUE;
  MlirOperation sort = qopt_produced_by(qopt_operand(gather, 1), QOPT_OP_ARGSORT);
  bool is_sorted = qopt_present(sort) && !qopt_has_attr(sort, "descending") &&
                   qopt_same(qopt_operand(sort, 0), qopt_operand(gather, 0));
  return is_sorted ? groups : QOPT_NO_VALUE;
}

/// How many offsets each row has passed. One that falls, or lies beyond the rows, fails the call.
static MlirValue count_offsets_passed(qopt_builder *b, MlirValue offsets, qopt_dim rows) {
  offsets = qopt_cast(b, offsets, QOPT_I64);
  qopt_shape pairs = {2, {rows, qopt_count_of(offsets)}};
  MlirValue before = qopt_pad(b, offsets, 0, 1, 0, qopt_splat(b, QOPT_I64, (qopt_shape){0}, 0));
  MlirValue falls =
      qopt_compare(b, QOPT_CMPI_LT, offsets, qopt_slice(b, before, 0, 0, pairs.dims[1], 1));
  offsets = qopt_select(b, falls, qopt_splat_like(b, offsets, -1), offsets);
  offsets = qopt_checked_indices(b, offsets, qopt_dim_add(rows, 1));
  MlirValue has_passed =
      qopt_compare(b, QOPT_CMPI_LE, qopt_broadcast_to(b, offsets, pairs), qopt_iota(b, pairs, 0));
  return qopt_reduce(b, QOPT_SUM, qopt_cast(b, has_passed, QOPT_I64), (qopt_block){2, {1, 0}});
}

/// [M, K] by [G, N, K]. Rows after the last offset, which PyTorch leaves undefined, give zeros.
static MlirValue multiply_groups(aten_node *n, MlirValue x, MlirValue weight) {
  qopt_builder *b = n->b;
  MlirValue offsets = aten_value(n, "offs");
  qopt_shape stack = qopt_shape_of(weight), column = {2, {qopt_shape_of(x).dims[0], 1}};
  if (qopt_shape_of(offsets).rank != 1 || qopt_format_is_float(qopt_format_of(offsets)) ||
      qopt_count_of(offsets) != stack.dims[0] || qopt_shape_of(x).dims[1] != stack.dims[2] ||
      stack.dims[0] == 0)
    aten_refuse(n, "cannot show that it has an offset for each matrix, and rows of their length");
  MlirValue groups = groups_counted_by(offsets, column.dims[0]);
  if (qopt_present(groups))
    return qopt_experts(b, (qopt_experts_operands){{x}, {weight}, qopt_reshape(b, groups, column)});

  groups = count_offsets_passed(b, offsets, column.dims[0]);
  MlirValue last = qopt_splat_dim(b, QOPT_I64, column, qopt_dim_sub(stack.dims[0], 1));
  MlirValue choices = qopt_binary(b, QOPT_OP_MINSI, groups, last);
  MlirValue y = qopt_experts(b, (qopt_experts_operands){{x}, {weight}, choices});
  MlirValue is_inside =
      qopt_broadcast_to(b, qopt_compare(b, QOPT_CMPI_LE, groups, last), qopt_shape_of(y));
  return qopt_select(b, is_inside, y, qopt_splat_like(b, y, 0));
}

static MlirValue multiply(aten_node *n, MlirValue x, MlirValue y) {
  qopt_shape left = qopt_shape_of(x), right = qopt_shape_of(y);
  if (aten_has(n, "bias") || aten_has(n, "scale_result"))
    aten_refuse(n, "a bias and a scale for the result are not supported");
  if (left.rank == 2 && right.rank == 3)
    return multiply_groups(n, x, qopt_transpose_matrix(n->b, y));
  if (left.rank == 3 && right.rank == 2)
    return qopt_transpose_matrix(n->b, multiply_groups(n, qopt_transpose_matrix(n->b, y), x));
  if (left.rank != 3 || right.rank != 3)
    aten_refuse(n, "its groups lie along the summed axis, and qopt has no kernel for that");
  if (left.dims[0] != right.dims[0] || left.dims[2] != right.dims[1])
    aten_refuse(n, "cannot show that %s and %s can be multiplied", qopt_print_shape(left).text,
                qopt_print_shape(right).text);
  return qopt_matmul_op(n->b, x, y);
}

/// The variant says that it is transformers' stand-in for the operator.
static MlirValue grouped_mm(aten_node *n) {
  MlirValue x = aten_self(n), y = aten_value(n, n->variant ? "weight" : "mat2");
  qopt_format format = qopt_format_of(x);
  if (format != qopt_format_of(y) ||
      (format != QOPT_F32 && format != QOPT_BF16 && format != QOPT_F16))
    aten_refuse(n, "only products of f32, bf16 or f16 are supported");
  return multiply(n, x, y);
}

/// FP8 codes with a scale for each line along the summed axis, which is that far from the end.
static MlirValue scaled_operand(aten_node *n, const char *name, const char *scale_name,
                                int from_end) {
  MlirValue codes = aten_value(n, name), scale = aten_value(n, scale_name);
  qopt_shape shape = qopt_shape_of(codes);
  qopt_format format = qopt_format_of(codes);
  qopt_block block = qopt_block_along(shape.rank, shape.rank - from_end, QOPT_WHOLE_AXIS, 1);
  if (shape.rank < 2 || !qopt_format_is_float(format) || qopt_format_bits(format) != 8 ||
      qopt_format_of(scale) != QOPT_F32 ||
      qopt_count_of(scale) != qopt_shape_count(qopt_blocks_in(shape, block)))
    aten_refuse(n, "it needs FP8 codes, with an f32 scale for each row or column");
  return qopt_dequantize(
      n->b, (qopt_quantized){codes, scale, .quantizer = qopt_quantizer_for(format, block)},
      QOPT_F32);
}

static MlirValue scaled_grouped_mm(aten_node *n) {
  MlirValue x = scaled_operand(n, "self", "scale_a", 1);
  return multiply(n, x, scaled_operand(n, "mat2", "scale_b", 2));
}

const aten_operator aten_grouped[] = {
    {"aten._grouped_mm", "default", grouped_mm},
    {"transformers.grouped_mm_fallback", "default", grouped_mm, true},
    {"aten._scaled_grouped_mm", "default", scaled_grouped_mm},
    {NULL},
};

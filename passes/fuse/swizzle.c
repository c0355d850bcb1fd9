// Matmul libraries want block scales in a swizzled order, which graphs spell as reshapes and
// transposes. A kernel that read its scales through those views would need all their rows at once.
// So the views become one placed transpose, into whose buffer the kernel writes each scale
// directly.
#include "passes/fuse/fuse.h"

/// An element's flat index as a number of mixed radix, and where each digit points in the source.
typedef struct digits {
  int count; ///< -1 if the views cannot be said this way.
  struct digit {
    qopt_dim length, stride;
  } items[QOPT_MAX_RANK];
} digits;

static const digits no_digits = {-1};

/// Splits the digits where the axes of `shape` end, and notes the axis of each.
static digits split_at_axes(digits all, qopt_shape shape, int *axes) {
  digits split = {0};
  int next = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    for (qopt_dim left = shape.dims[axis]; left != 1;) {
      if (next == all.count || split.count == QOPT_MAX_RANK)
        return no_digits;
      struct digit *digit = &all.items[next];
      qopt_dim length = qopt_dim_divides(digit->length, left) ? digit->length : left;
      digit->length = qopt_dim_exact_div(digit->length, length);
      if (digit->length == QOPT_DIM_INVALID)
        return no_digits;
      axes[split.count] = axis;
      split.items[split.count++] =
          (struct digit){length, qopt_dim_mul(digit->stride, digit->length)};
      left = qopt_dim_exact_div(left, length);
      next += digit->length == 1;
    }
  }
  return split;
}

/// Follows reshapes and transposes back to `*source`.
static digits digits_of(MlirValue value, MlirValue *source) {
  value = qopt_skip_reshapes(value);
  MlirOperation op = qopt_produced_by(value, QOPT_OP_TRANSPOSE);
  if (!qopt_present(op)) {
    *source = value;
    return (digits){1, {{qopt_count_of(value), 1}}};
  }
  int axes[QOPT_MAX_RANK];
  digits before = digits_of(qopt_operand(op, 0), source), after = {0};
  if (before.count >= 0)
    before = split_at_axes(before, qopt_shape_of(qopt_operand(op, 0)), axes);
  qopt_permutation permutation = qopt_permutation_of(op);
  for (int axis = 0; axis < permutation.rank; axis++)
    for (int i = 0; i < before.count; i++)
      if (axes[i] == permutation.from[axis])
        after.items[after.count++] = before.items[i];
  return before.count < 0 ? no_digits : after;
}

/// Scattered stores are slow, which matters little for a value that has one element for each block.
static bool follows_reduction(MlirValue value, int *steps_left) {
  MlirOperation op = qopt_producer(value);
  if (qopt_kind(op) == QOPT_OP_REDUCE)
    return true;
  for (int i = 0; qopt_present(op) && i < qopt_num_operands(op) && --*steps_left > 0; i++)
    if (qopt_keeps_position(op, i) && follows_reduction(qopt_operand(op, i), steps_left))
      return true;
  return false;
}

MlirValue qopt_place_swizzled(qopt_builder *b, MlirValue value) {
  MlirValue source;
  digits all = digits_of(value, &source);
  if (all.count < 2 || qopt_format_bits(qopt_format_of(value)) < 6 ||
      !follows_reduction(source, &(int){1000}))
    return value;
  // In the source, the digits stand in the order of their strides.
  qopt_shape shape = {all.count};
  qopt_permutation permutation = {all.count};
  qopt_dim stride = 1;
  for (int axis = all.count - 1; axis >= 0; axis--) {
    int i = 0;
    while (i < all.count && all.items[i].stride != stride)
      i++;
    if (i == all.count)
      return value;
    shape.dims[axis] = all.items[i].length;
    permutation.from[i] = axis;
    stride = qopt_dim_mul(stride, shape.dims[axis]);
  }
  MlirValue part = qopt_copy_for_fusion(b, qopt_reshape(b, source, shape));
  MlirValue swizzled = qopt_transpose(b, part, permutation);
  if (!qopt_present(qopt_produced_by(swizzled, QOPT_OP_TRANSPOSE)))
    return value;
  qopt_set_attr(qopt_producer(swizzled), "placed", qopt_flag_attr(b->mlir, true));
  return qopt_reshape(b, swizzled, qopt_shape_of(value));
}

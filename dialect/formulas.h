// Computations of several ops that more than one source graph has a single operator for.
// Like the builders, these trust their arguments' shapes.
#pragma once

#include "dialect/builder.h"

/// The right operand is broadcast to the left one's shape.
MlirValue qopt_binary_broadcast(qopt_builder *b, qopt_op_kind kind, MlirValue x, MlirValue y);

/// Of an f32 or f64 tensor, within each block.
MlirValue qopt_softmax(qopt_builder *b, MlirValue x, qopt_block block);

/// Replaces `axis` with the slices at `indices`, taken in row-major order.
MlirValue qopt_take(qopt_builder *b, MlirValue x, int axis, MlirValue indices);
/// The indices for which qopt_take would build this gather, or null if there are none.
MlirValue qopt_taken_indices(MlirOperation gather);

/// Adds elements of the scalar `value` before and after those along `axis`.
MlirValue qopt_pad(qopt_builder *b, MlirValue x, int axis, qopt_dim before, qopt_dim after,
                   MlirValue value);

/// (lhs - lhs_zero) x (rhs - rhs_zero) in i32, with the product taken of the codes themselves.
/// A zero point may be null; otherwise it broadcasts to the result.
MlirValue qopt_integer_matmul(qopt_builder *b, MlirValue lhs, MlirValue lhs_zero, MlirValue rhs,
                              MlirValue rhs_zero);

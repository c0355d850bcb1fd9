// The checks behind verify.h, for one op whose operand and result types are known to be sound.
#pragma once

#include "dialect/ops.h"

bool qopt_verify_math_op(MlirOperation op);
bool qopt_verify_quantized_op(MlirOperation op);
bool qopt_verify_attention(MlirOperation op);
bool qopt_verify_matmul(MlirOperation op);
bool qopt_verify_linear(MlirOperation op);
/// The formats, scales and zero points of both operands of a product.
bool qopt_verify_factors(MlirOperation op);
bool qopt_verify_conv(MlirOperation op);
bool qopt_verify_embedding_bag(MlirOperation op);

bool qopt_expect_axis(MlirOperation op, qopt_shape shape);
/// Whether `value` has that shape; if not, emits "WHAT has shape ..., expected ...".
bool qopt_expect_shape(MlirOperation op, const char *what, MlirValue value, qopt_shape expected);
/// Whether `block` has a size, 0 or more, for each axis of `shape`.
bool qopt_expect_block(MlirOperation op, qopt_block block, qopt_shape shape);
/// Checks the shapes of a product whose right operand has its K on axis `rank - k_from_end`.
bool qopt_expect_product(MlirOperation op, MlirValue lhs, MlirValue rhs, int k_from_end);

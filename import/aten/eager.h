// Eager PyTorch's arithmetic on the CPU, to the bit: promotion, broadcasting and where it rounds.
// Unlike the dialect's builders, these check what they are given, and refuse the node otherwise.
#pragma once

#include "import/aten/node.h"

// ---- Formats ----

/// torch.promote_types
qopt_format aten_promote(aten_node *n, qopt_format a, qopt_format b);
/// torch.result_type
qopt_format aten_result_type(aten_node *n, aten_operand x, aten_operand y);
/// What a compound operator computes in: f32, or f64 for f64.
qopt_format aten_math_format(qopt_format format);
/// What `arith` computes a format's operations in: i32 for bool and unsigned, f32 for FP8.
qopt_format aten_carrier(qopt_format format);

/// Tensor.to
MlirValue aten_cast(aten_node *n, MlirValue x, qopt_format format);
/// To the aten_math_format of its own.
MlirValue aten_widen(aten_node *n, MlirValue x);

// ---- Shapes ----

MlirValue aten_reshape(aten_node *n, MlirValue x, qopt_shape shape);
qopt_shape aten_broadcast_shapes(aten_node *n, qopt_shape a, qopt_shape b);
/// A tensor of that format and shape, by casting and broadcasting.
MlirValue aten_expand(aten_node *n, aten_operand x, qopt_format format, qopt_shape shape);
/// Whether every element is known to be `*number`.
bool aten_is_uniform(aten_operand x, double *number);

/// Reads a `block_size` argument, which must divide `shape`.
qopt_block aten_block(aten_node *n, const char *name, qopt_shape shape);

// ---- Operations ----

typedef enum aten_binary_kind {
  ATEN_ADD,
  ATEN_SUB,
  ATEN_MUL,
  ATEN_DIV, ///< Integers round toward zero.
  ATEN_FMOD,
  ATEN_MAXIMUM,
  ATEN_MINIMUM,
  ATEN_AND,
  ATEN_OR,
  ATEN_XOR,
  ATEN_COPYSIGN,
} aten_binary_kind;

/// One operator, whose operands are promoted to `format`.
MlirValue aten_binary_in(aten_node *n, aten_binary_kind kind, aten_operand x, aten_operand y,
                         qopt_format format);
/// The same in the operands' result type.
MlirValue aten_binary(aten_node *n, aten_binary_kind kind, MlirValue x, MlirValue y);
MlirValue aten_binary_with(aten_node *n, aten_binary_kind kind, MlirValue x, double y);

typedef enum aten_relation { ATEN_EQ, ATEN_NE, ATEN_LT, ATEN_LE, ATEN_GT, ATEN_GE } aten_relation;

MlirValue aten_compare(aten_node *n, aten_relation relation, aten_operand x, aten_operand y);
/// `condition` has the result's shape.
MlirValue aten_where(aten_node *n, MlirValue condition, aten_operand x, aten_operand y,
                     qopt_format format);
/// An infinite bound is no bound.
MlirValue aten_clamp(aten_node *n, MlirValue x, double min, double max);
MlirValue aten_reciprocal(aten_node *n, MlirValue x);
/// A maximum or minimum of each block, in any format.
MlirValue aten_extreme(aten_node *n, qopt_reduce_kind kind, MlirValue x, qopt_block block);
/// Of each block of an f32 or f64 tensor. Blocks are whole axes.
MlirValue aten_mean(aten_node *n, MlirValue x, qopt_block block, double correction);

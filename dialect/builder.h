// Writing IR. Each function inserts one op, or none where it would change nothing, and returns the
// value. They trust their arguments' ranks and axes; the verifier checks the rest.
#pragma once

#include "dialect/context.h"
#include "dialect/ops.h"

#include <mlir-c/Rewrite.h>

typedef struct qopt_builder {
  qopt_context *context;
  MlirContext mlir;
  MlirLocation loc;
  MlirBlock block;
  MlirOperation before;      ///< Null to append to the block.
  MlirRewriterBase rewriter; ///< Inside a pattern: its rewriter, which then picks the place.
} qopt_builder;

/// New ops take the location of `op`.
qopt_builder qopt_builder_before(qopt_context *context, MlirOperation op);
qopt_builder qopt_builder_at_end(qopt_context *context, MlirBlock block, MlirLocation loc);

// ---- Any op ----

enum { QOPT_MAX_OP_ATTRS = 8 };

typedef struct qopt_op_spec {
  const char *name;
  const MlirValue *operands; ///< Null values are left out.
  int num_operands;
  bool has_segments; ///< Record which operands were left out, as IRDL wants of several optionals.
  const MlirType *results;
  int num_results;
  struct {
    const char *name;
    MlirAttribute value; ///< Null attributes are left out.
  } attrs[QOPT_MAX_OP_ATTRS];
  int num_regions; ///< They start empty.
} qopt_op_spec;

#define QOPT_OPERANDS(...)                                                                         \
  .operands = (MlirValue[]){__VA_ARGS__},                                                          \
  .num_operands = sizeof((MlirValue[]){__VA_ARGS__}) / sizeof(MlirValue)
#define QOPT_RESULT(type) .results = (MlirType[]){type}, .num_results = 1

MlirOperation qopt_build_op(qopt_builder *b, const qopt_op_spec *spec);
/// qopt_build(b, "arith.addf", QOPT_OPERANDS(x, y), QOPT_RESULT(type), .attrs = {...})
#define qopt_build(b, ...) qopt_result(qopt_build_op(b, &(qopt_op_spec){__VA_ARGS__}))

MlirOperation qopt_insert(qopt_builder *b, MlirOperation op);
/// A copy of a region-free op with one result, on other operands and with another result shape.
MlirValue qopt_build_like(qopt_builder *b, MlirOperation op, const MlirValue *operands,
                          qopt_shape shape);
/// Gives the op's region number `region` a block with these arguments.
MlirBlock qopt_add_block(MlirOperation op, int region, const MlirType *arguments, int count);
/// A unit attribute if `is_set`, otherwise null.
MlirAttribute qopt_flag_attr(MlirContext mlir, bool is_set);

// ---- Values ----

/// Every element is `value`, rounded to the format.
MlirValue qopt_splat(qopt_builder *b, qopt_format format, qopt_shape shape, double value);
/// The same for an integer that a double might not hold.
MlirValue qopt_splat_int(qopt_builder *b, qopt_format format, qopt_shape shape, int64_t value);
/// The same for a length, which may be dynamic.
MlirValue qopt_splat_dim(qopt_builder *b, qopt_format format, qopt_shape shape, qopt_dim value);
MlirValue qopt_splat_like(qopt_builder *b, MlirValue like, double value);
/// An i64 tensor of each element's index along `axis`.
MlirValue qopt_iota(qopt_builder *b, qopt_shape shape, int axis);

// ---- Elementwise: operands have one shape ----

MlirValue qopt_unary(qopt_builder *b, qopt_op_kind kind, MlirValue x);
MlirValue qopt_binary(qopt_builder *b, qopt_op_kind kind, MlirValue x, MlirValue y);
/// The right operand is a splat of `y`.
MlirValue qopt_binary_with(qopt_builder *b, qopt_op_kind kind, MlirValue x, double y);
/// A cmpf or cmpi, by the operands' format.
MlirValue qopt_compare(qopt_builder *b, qopt_predicate predicate, MlirValue x, MlirValue y);
MlirValue qopt_select(qopt_builder *b, MlirValue condition, MlirValue x, MlirValue y);
/// An infinite bound is no bound.
MlirValue qopt_clamp(qopt_builder *b, MlirValue x, double min, double max);
MlirValue qopt_cast(qopt_builder *b, MlirValue x, qopt_format format);
MlirValue qopt_cast_with(qopt_builder *b, MlirValue x, qopt_format format, bool saturate,
                         bool wrap_nan);
MlirValue qopt_bitcast(qopt_builder *b, MlirValue x, qopt_format format);

// ---- Views ----

MlirValue qopt_reshape(qopt_builder *b, MlirValue x, qopt_shape shape);
/// Each element of `x` fills one block of `shape`. `x` is reshaped to the blocks' grid first.
MlirValue qopt_broadcast_blocks(qopt_builder *b, MlirValue x, qopt_shape shape, qopt_block block);
/// As NumPy does: axes are aligned at the right, and those of length 1 stretch.
MlirValue qopt_broadcast_to(qopt_builder *b, MlirValue x, qopt_shape shape);
MlirValue qopt_transpose(qopt_builder *b, MlirValue x, qopt_permutation permutation);
/// Exchanges the last two axes.
MlirValue qopt_transpose_matrix(qopt_builder *b, MlirValue x);
MlirValue qopt_slice(qopt_builder *b, MlirValue x, int axis, qopt_dim start, qopt_dim length,
                     int64_t step);
MlirValue qopt_concat(qopt_builder *b, const MlirValue *parts, int count, int axis);
MlirValue qopt_strided(qopt_builder *b, MlirValue argument, const qopt_dim *strides);
/// `indices` has the result's shape, which is the source's on every other axis.
MlirValue qopt_gather(qopt_builder *b, MlirValue source, MlirValue indices, int axis);
/// `indices` has one axis. `slices` has the target's shape, but one slice for each index.
MlirValue qopt_scatter(qopt_builder *b, MlirValue target, MlirValue indices, MlirValue slices,
                       int axis);

// ---- Reductions ----

/// The running sums along an axis of i64, f32 or f64.
MlirValue qopt_cumsum(qopt_builder *b, MlirValue x, int axis);
/// The result keeps the rank. A sum of floats must be in f32 or f64.
MlirValue qopt_reduce(qopt_builder *b, qopt_reduce_kind kind, MlirValue x, qopt_block block);
/// Float operands of one format give f32; 8-bit integers give i32.
MlirValue qopt_matmul_op(qopt_builder *b, MlirValue lhs, MlirValue rhs);

// qopt-import's state, and the converters that it is split into.
//
// A converter inserts qopt's ops before an upstream one, and says what its results mean. The old op
// stays until the whole function is done, so a converter may give up at any point.
#pragma once

#include "dialect/builder.h"
#include "dialect/equations.h"

typedef struct upstream_importer {
  qopt_builder b;
  qopt_equations *equations;
  bool has_unnamed_size; ///< The function's own qopt ops take every bare `?` to be one size.
  /// stb_ds map from an old value to its tensor. A scalar's has rank 0, or in a linalg body has an
  /// axis for each loop, of length 1 where it does not vary.
  struct {
    const void *key;
    MlirValue value;
  } *tensors;
  /// stb_ds map from an old integer to the length that it is.
  struct {
    const void *key;
    qopt_dim value;
  } *sizes;
  qopt_label reason; ///< Why the latest op was left alone.
} upstream_importer;

/// Keeps the first reason for the report. Returns null.
MlirValue upstream_decline(upstream_importer *im, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/// Null, having declined, if the value has no meaning.
MlirValue upstream_tensor(upstream_importer *im, MlirValue old);
/// QOPT_DIM_INVALID, having declined, if it is not a known length.
qopt_dim upstream_size(upstream_importer *im, MlirValue old);
/// Declines unless the two are equal.
bool upstream_equate(upstream_importer *im, qopt_dim a, qopt_dim b);

static inline bool upstream_is(MlirOperation op, const char *name) {
  return qopt_present(op) &&
         mlirStringRefEqual(mlirIdentifierStr(mlirOperationGetName(op)), qopt_str(name));
}

/// Of a scalar or a tensor. An index is i64, and a quantized type is its storage.
qopt_format upstream_format(MlirType type);

/// Converts an op with one result that works element by element, on tensors or on scalars.
MlirValue upstream_elementwise(upstream_importer *im, MlirOperation op);
/// Records the result of scalar arithmetic on lengths, or of a tensor.dim.
bool upstream_compute_size(upstream_importer *im, MlirOperation op);
MlirValue upstream_tensor_op(upstream_importer *im, MlirOperation op);
MlirValue upstream_quant_op(upstream_importer *im, MlirOperation op);
/// arith.scaling_extf and scaling_truncf, on operands of one shape.
MlirValue upstream_scaling_op(upstream_importer *im, MlirValue x, MlirValue scale, qopt_format to,
                              bool extends);
/// The exponent field of a float, which is how MLIR's own expansion narrows to E8M0.
MlirValue upstream_exponent_of(qopt_builder *b, MlirValue x);
/// Records the meaning of each result.
bool upstream_linalg_op(upstream_importer *im, MlirOperation op);

/// Stretches the values' axes of length 1 until all have one shape. Rank 0 suits any rank.
bool upstream_align(upstream_importer *im, MlirValue *values, int count);

/// The sums of x * y over the axes in the bit set `summed`, as a qopt.matmul. Null if it is none.
MlirValue upstream_contraction(upstream_importer *im, MlirValue x, MlirValue y, qopt_shape loops,
                               unsigned summed);

/// Replaces calls with their callees' bodies, and removes private functions that this leaves
/// unused.
bool upstream_inline_calls(MlirOperation module);
bool upstream_is_referenced(MlirOperation module, MlirOperation function);

// qopt-import's state, and the converters that it is split into.
//
// A converter inserts qopt's ops before an upstream one, and says what its results mean. The old op
// stays until the whole function is done, so a converter may give up at any point.
#pragma once

#include "dialect/convolution.h"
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
  /// In a linalg body, what its assertions have required of the next index. May be null.
  MlirValue asserted;
  qopt_label reason; ///< Why the latest op was left alone.
} upstream_importer;

/// Keeps the first reason for the report. Returns null.
MlirValue upstream_decline(upstream_importer *im, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/// Null, having declined, if the value has no meaning.
MlirValue upstream_tensor(upstream_importer *im, MlirValue old);
/// QOPT_DIM_INVALID, having declined, if it is not a known length. It may add a requirement.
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
/// Makes a cf.assert on lengths into something that each call checks.
bool upstream_assert(upstream_importer *im, MlirOperation op);
MlirValue upstream_tensor_op(upstream_importer *im, MlirOperation op);
MlirValue upstream_quant_op(upstream_importer *im, MlirOperation op);
/// arith.scaling_extf and scaling_truncf, on operands of one shape.
MlirValue upstream_scaling_op(upstream_importer *im, MlirValue x, MlirValue scale, qopt_format to,
                              bool extends);
/// The exponent field of a float, which is how MLIR's own expansion narrows to E8M0.
MlirValue upstream_exponent_of(qopt_builder *b, MlirValue x);
/// Records the meaning of each result.
bool upstream_linalg_op(upstream_importer *im, MlirOperation op);

/// Whether a structured op with these indexing maps slides a window over its first operand.
bool upstream_slides(MlirAttribute maps);
/// Records the meaning of such an op's result.
bool upstream_sliding_op(upstream_importer *im, MlirOperation op, MlirAttribute maps);

/// A result of a structured op whose body yields `accumulator OP term`.
typedef struct upstream_reduction {
  const char *name; ///< Of that op.
  qopt_reduce_kind kind;
  double identity; ///< An initial value that need not be combined with the result.
  bool skips_nan, is_for_bools;
  MlirValue term; ///< In the old body.
} upstream_reduction;

/// Declines unless result `index` is such a reduction, and no result that is used needs its steps.
bool upstream_read_reduction(upstream_importer *im, MlirOperation op, int index,
                             upstream_reduction *found);
/// Combines the reduction of the terms with the values that the op starts from.
MlirValue upstream_add_initial(upstream_importer *im, const upstream_reduction *r,
                               MlirValue initial, MlirValue total);
/// Whether an op in the body of a structured op is needed for a result that is used.
bool upstream_is_needed(MlirOperation op);
/// Whether all elements are one known number, also behind views.
bool upstream_match_uniform(MlirValue x, double *number);
/// The same for a given number.
bool upstream_is_uniformly(MlirValue x, double number);

/// `x` as narrow codes less a zero point. Each keeps the rank, and has length 1 where it repeats.
qopt_offset_codes upstream_read_factor(qopt_builder *b, MlirValue x);
/// Whether a matmul takes such codes.
bool upstream_can_multiply(qopt_offset_codes factor);
/// Whether sums of that many products in f32 or i32 will do for sums in `format`. It may add a
/// requirement.
bool upstream_sums_fit(upstream_importer *im, qopt_offset_codes x, qopt_offset_codes y,
                       qopt_dim terms, qopt_format format);

/// Stretches the values' axes of length 1 until all have one shape. Rank 0 suits any rank.
bool upstream_align(upstream_importer *im, MlirValue *values, int count);

/// The sums of x * y over the axes in the bit set `summed`, as a qopt.matmul. Null if it is none.
MlirValue upstream_contraction(upstream_importer *im, MlirValue x, MlirValue y, qopt_shape loops,
                               unsigned summed);

/// Replaces calls with their callees' bodies, and removes private functions that this leaves
/// unused.
bool upstream_inline_calls(MlirOperation module);
bool upstream_is_referenced(MlirOperation module, MlirOperation function);

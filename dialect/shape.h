// Tensor types: a format, and a shape whose dynamic axes are named in the type's encoding, as in
// tensor<?x64xf32, ["batch*seq"]>. A `?` with no encoding is the size named "_".
#pragma once

#include "dialect/dim.h"
#include "runtime/format.h"
#include "runtime/quantizer.h"

typedef struct qopt_shape {
  int rank;
  qopt_dim dims[QOPT_MAX_RANK];
} qopt_shape;

/// The most elements that a tensor may have.
#define QOPT_MAX_ELEMENTS (INT64_C(1) << 48)

MlirType qopt_element_type(MlirContext mlir, qopt_format format);
MlirType qopt_tensor_type(MlirContext mlir, qopt_format format, qopt_shape shape);

/// Why qopt cannot work with `type`, or NULL if it can. The getters below need that it can.
const char *qopt_type_problem(MlirType type);
/// Of a scalar or tensor type; QOPT_FORMAT_NONE if it has none.
qopt_format qopt_type_format(MlirType type);
qopt_shape qopt_type_shape(MlirType type);

static inline qopt_format qopt_format_of(MlirValue value) {
  return qopt_type_format(mlirValueGetType(value));
}
static inline qopt_shape qopt_shape_of(MlirValue value) {
  return qopt_type_shape(mlirValueGetType(value));
}

bool qopt_shape_equal(qopt_shape a, qopt_shape b);
/// The product of axes [begin, end).
qopt_dim qopt_shape_span(qopt_shape shape, int begin, int end);
static inline qopt_dim qopt_shape_count(qopt_shape shape) {
  return qopt_shape_span(shape, 0, shape.rank);
}
static inline qopt_dim qopt_count_of(MlirValue value) {
  return qopt_shape_count(qopt_shape_of(value));
}
/// A static count does not show this, since one axis may be empty.
bool qopt_has_static_shape(MlirValue value);
static inline qopt_dim qopt_last_dim(qopt_shape shape) {
  return shape.rank ? shape.dims[shape.rank - 1] : 1;
}
/// "[m, 64]"
qopt_label qopt_print_shape(qopt_shape shape);

/// Whether `wide` holds every value of `narrow` exactly.
bool qopt_format_contains(qopt_format wide, qopt_format narrow);
/// Whether `arith` computes in it: bool, signed integers from 8 bits, and floats from 16.
bool qopt_format_is_arithmetic(qopt_format format);

// ---- Blocks ----

/// One block covers a whole tensor of that rank.
static inline qopt_block qopt_whole_tensor(int rank) {
  return (qopt_block){.rank = rank};
}
/// Blocks of `size` along `axis`; every other axis has blocks of `others`.
qopt_block qopt_block_along(int rank, int axis, int64_t size, int64_t others);
/// The one spelling of `block` on `shape`: 1 on an axis of length 1, else 0 if it covers the axis.
qopt_block qopt_block_canonical(qopt_block block, qopt_shape shape);
/// The length of a full block along `axis`.
static inline qopt_dim qopt_block_length(qopt_block block, qopt_shape shape, int axis) {
  return block.size[axis] == QOPT_WHOLE_AXIS ? shape.dims[axis] : block.size[axis];
}
/// How many blocks `shape` has along each axis: the shape of its scales.
qopt_shape qopt_blocks_in(qopt_shape shape, qopt_block block);

/// Finds the block that cuts `to` as `block` cuts `from`, when `to` is a reshape of `from`.
/// The blocks keep their order, so their scales need only a reshape too.
bool qopt_block_reshape(qopt_block block, qopt_shape from, qopt_shape to, qopt_block *result);

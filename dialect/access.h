// How ops reach the elements of their operands, in terms of flat row-major indices.
// Fusion decides by these, and lowering generates them.
#pragma once

#include "dialect/ops.h"

/// index = offset + the sum over axes of (coordinate / block) * stride, where the coordinates are
/// the digits of the result's flat index. Axes that act as one are merged.
typedef struct qopt_index_map {
  int count;
  struct qopt_map_axis {
    qopt_dim length, stride;
    int64_t block; ///< 1 unless the axis ends in a short block: whole ones become two axes.
  } axes[2 * QOPT_MAX_RANK];
  qopt_dim offset;
} qopt_index_map;

qopt_index_map qopt_strided_map(qopt_shape shape, const qopt_dim *strides, qopt_dim offset);
/// Of a broadcast, transpose, slice or strided op; of an iota, to its values.
qopt_index_map qopt_view_map(MlirOperation op);

/// A reduction over one run of axes: [outer, length, inner] to [outer, blocks, inner].
typedef struct qopt_reduction {
  qopt_dim outer, length, inner;
  qopt_dim block, blocks;
  bool is_ragged;
} qopt_reduction;

/// False if the op reduces axes that are not adjacent, or blocks of several.
bool qopt_reduction_of(MlirOperation reduce, qopt_reduction *reduction);

/// Into how many equal rows the op's result and that operand can both be cut, so that each row of
/// the result reads only the same row of the operand. Any divisor of it works too.
qopt_dim qopt_rows_through(MlirOperation op, int operand);

/// Whether element i of the result reads element i of that operand, and no other.
bool qopt_keeps_position(MlirOperation op, int operand);

/// Where a chain of views finds its elements in the dense memory of `base`.
typedef struct qopt_layout {
  MlirValue base;
  qopt_shape shape;
  qopt_dim offset;
  qopt_dim strides[QOPT_MAX_RANK];
} qopt_layout;

qopt_layout qopt_dense_layout(MlirValue value);
/// Follows views back for as long as strides can express them.
qopt_layout qopt_layout_of(MlirValue value);
/// The single stride that walks axes [begin, end) in order; QOPT_DIM_INVALID if there is none.
qopt_dim qopt_layout_stride(const qopt_layout *layout, int begin, int end);

// Cutting a kernel's rows into strips of columns.
//
// A row that holds whole column blocks spans several lines of a matrix, which is more than one
// block of GPU threads should take. If no column reads another's reduction, each strip of columns
// is a piece of work of its own. A value is then seen as lines of `width` elements, and strip s has
// the s-th part of each line.
#pragma once

#include "dialect/access.h"

typedef struct qopt_strips {
  int64_t count; ///< 1 if rows stay whole.
  /// stb_ds map from each value that strips can share to its width.
  struct qopt_width {
    const void *key;
    int64_t value;
  } *widths;
} qopt_strips;

/// Cuts the kernel's rows so that a strip has about `elements` of its longest value, if it can.
/// The caller frees `widths`.
qopt_strips qopt_cut_into_strips(MlirOperation kernel, qopt_dim rows, int64_t elements);

/// The length of the value's lines; 0 if it has none, or rows stay whole.
int64_t qopt_width_of(const qopt_strips *strips, MlirValue value);
/// Whether each strip of the op's result reads only the same strip of that operand.
bool qopt_keeps_strip(const qopt_strips *strips, MlirOperation op, int operand);

// A product may read codes directly, and so skip the roundings that lie between them and its
// operands. This bounds how far that may take it from the reference evaluator, which skips none.
#pragma once

#include "dialect/reference.h"

/// The magnitudes in each value that has been evaluated, as an stb_ds map.
typedef struct qopt_extent {
  const void *key;
  double largest; ///< The largest magnitude among the finite elements.
  bool has_inf;
} qopt_extent;

void qopt_note_extent(qopt_extent **extents, MlirValue value, const qopt_array *array);

/// How far one term of the sum may move.
typedef struct qopt_leeway {
  double relative;
  double absolute;    ///< What roundings among the subnormals add.
  double headroom;    ///< log2 of how much larger a partial sum may be before it is scaled.
  bool may_be_finite; ///< A rounding may have overflowed, so an infinite term need not be one.
} qopt_leeway;

qopt_leeway qopt_term_leeway(qopt_extent *extents, MlirOperation product);

double qopt_unit_roundoff(qopt_format format);
double qopt_ulp(qopt_format format, double x);

/// The largest finite magnitude in any operand.
double qopt_largest_operand(qopt_extent *extents, MlirOperation op);

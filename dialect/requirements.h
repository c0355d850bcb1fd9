// What a function needs of its dynamic sizes, and each call checks before it does anything else.
//
// They are the function's `qopt.requires`, an array of {size, nonzero?, assumed?, text}.
#pragma once

#include "dialect/builder.h"

typedef struct qopt_requirement {
  qopt_dim size; ///< It must not be negative,
  bool nonzero;  ///< or with this, not be 0.
  /// The source graph is valid without it, so failing it is QOPT_UNSUPPORTED and not the caller's
  /// mistake.
  bool is_assumed;
  const char *text; ///< The message of a call that fails it.
} qopt_requirement;

/// Whether it holds for all sizes, as far as the signs of the terms show.
bool qopt_requirement_is_proved(qopt_requirement requirement);
/// Adds it to the function that `body` builds, unless it is proved or is there already.
void qopt_require(qopt_builder *body, qopt_requirement requirement);

int qopt_num_requirements(MlirOperation function);
/// A malformed one has the size QOPT_DIM_INVALID.
qopt_requirement qopt_requirement_of(MlirOperation function, int index);

static inline qopt_status qopt_requirement_status(qopt_requirement requirement) {
  return requirement.is_assumed ? QOPT_UNSUPPORTED : QOPT_INVALID_ARGUMENT;
}

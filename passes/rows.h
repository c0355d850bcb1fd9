// Redoing a computation on other rows.
//
// Much of what lies between a mixture's products treats each row alike, and on its own. If its
// inputs' rows are in another order, or have been repeated, it can be done before that instead.
#pragma once

#include "dialect/builder.h"

typedef struct qopt_row_change qopt_row_change;

struct qopt_row_change {
  qopt_dim rows;     ///< Each value is cut into this many along its first axis.
  qopt_dim new_rows; ///< What they become. It need not be set until a value is built.
  /// Whether the change of `value` is known. If so, and if `b` is given, it is built in `*changed`.
  bool (*start)(qopt_row_change *change, qopt_builder *b, MlirValue value, MlirValue *changed);
  void *user;
  bool meets_experts; ///< Set if a qopt.experts lies on the way.
};

/// Whether `value` is computed row by row from values that `start` knows.
bool qopt_can_change_rows(qopt_row_change *change, MlirValue value);
/// The same computation on the changed rows.
MlirValue qopt_change_rows(qopt_builder *b, qopt_row_change *change, MlirValue value);

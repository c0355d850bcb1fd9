// Redoing a computation on other rows.
//
// Most ops of a model treat each row alike, and on its own. Such ops can trade places with the
// sorting, repeating or picking of rows.
#pragma once

#include "dialect/builder.h"

enum { QOPT_MIXES_ROWS = -1, QOPT_MAX_ROW_OPERANDS = 8 };

/// The operands whose rows an op's rows are computed from, as a bit for each, or QOPT_MIXES_ROWS.
/// Rows lie along `axis`, and every row reads the other operands whole. `op` may be null.
int qopt_row_operands(MlirOperation op, int axis);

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

// Dead-code removal and common-subexpression elimination. MLIR's own skip IRDL ops, which cannot
// declare that they are pure.
#pragma once

#include "dialect/ops.h"

/// Whether the op does nothing but compute its results.
bool qopt_is_pure(MlirOperation op);

void qopt_remove_dead_ops(MlirBlock block);
/// Merges equal ops, and returns whether there were any.
bool qopt_merge_equal_ops(MlirBlock block);

// The hooks of an op that a runtime kernel serves.
//
// Each row of QOPT_RUNTIME_OPS in ops.h has one table of them, in its own file of lowering/ops/.
#pragma once

#include "dialect/builder.h"

struct qopt_evaluation;
struct qopt_launch;
struct qopt_weight_table;
struct qopt_entry_writer;

/// What `pack` returns for an operand that the kernel reads as it is.
enum { QOPT_NOT_PACKED = -2 };

typedef struct qopt_runtime_op {
  /// Ends the sentence "qopt has no GPU kernel for ...".
  const char *plural;
  /// The op gives the evaluator's bits even for floats, because it sums nothing.
  bool is_exact;

  /// Checks the op's shapes and formats. Returns false after emitting an error.
  bool (*verify)(MlirOperation op);
  /// The op's definition in scalar C, which shares no code with its kernel.
  qopt_status (*evaluate)(const struct qopt_evaluation *e);
  /// For qopt-expand: the same value from simpler ops. NULL if upstream has a counterpart.
  MlirValue (*decompose)(qopt_builder *b, MlirOperation op);

  /// Gives the launch its kind, its `impl` and its tasks. Returns false after emitting an error.
  /// This hook and `emit` are NULL for an op that a pass must replace first.
  bool (*plan)(struct qopt_launch *launch, MlirOperation op);
  /// Optional. If that operand is part of a packed weight, returns the weight's number in the
  /// table, or -1 after emitting an error.
  int (*pack)(struct qopt_weight_table *table, MlirOperation op, int operand);
  /// Writes the call of the kernel.
  void (*emit)(struct qopt_entry_writer *w, MlirOperation op);
} qopt_runtime_op;

#define QOPT_DECLARE_HOOKS(kind, name, class, cost)                                                \
  extern const qopt_runtime_op QOPT_##kind##_HOOKS;
QOPT_RUNTIME_OPS(QOPT_DECLARE_HOOKS)
#undef QOPT_DECLARE_HOOKS

/// NULL for any other kind of op.
const qopt_runtime_op *qopt_hooks_of(qopt_op_kind kind);

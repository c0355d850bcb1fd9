// Launches in the IR: what qopt-plan-launches writes, and emission and the report read.
//
// A qopt.launch runs the ops between it and the next one. Its attributes are:
//   name, kind, impl, ops  its entry in the report;
//   tasks    optional: how many pieces it offers to threads;
//   reads    the memory of each operand of those ops, in order,
//   writes   and of each of their results;
//   scratch  optional: a slot for what the kernel cannot keep on the chip;
//   result   optional: it runs no op, but copies this result over the argument that it updates.
// The entry's `qopt.slots` has the bytes of each slot of the workspace.
#pragma once

#include "lowering/plan/buffers.h"
#include "lowering/weights/table.h"

#define QOPT_SLOTS "qopt.slots"

/// Where a tensor's elements are. In the IR it is a string, such as "slot 2".
typedef struct qopt_memory {
  enum qopt_memory_kind {
    QOPT_MEMORY_NONE,   ///< "none": the tensor is empty, or only ever one tile of a product.
    QOPT_MEMORY_BUFFER, ///< "buffer": one of the caller's, counting its inputs and then its
                        ///< outputs.
    QOPT_MEMORY_SLOT,   ///< "slot": a part of the workspace.
    QOPT_MEMORY_WEIGHT, ///< "weight": a constant in the module's weight table.
    QOPT_MEMORY_PACKED, ///< "packed": one there that is packed together with its scales.
    QOPT_MEMORY_INVALID
  } kind;
  int number;
} qopt_memory;

qopt_memory qopt_as_memory(MlirAttribute attr);
/// Enters an operand in the weight table if it belongs there. Otherwise the kind is
/// QOPT_MEMORY_NONE, or QOPT_MEMORY_INVALID after emitting an error.
qopt_memory qopt_place_operand(qopt_weight_table *table, MlirOperation op, int operand);

/// Whether a launch runs the op. Views and constants need none.
bool qopt_needs_launch(MlirOperation op);
/// Whether the op runs as part of the product before it.
bool qopt_follows_product(MlirOperation op);
/// Emits an error, and returns false, if the target cannot run the op.
bool qopt_check_runs(const qopt_target *target, MlirOperation op);

/// A launch while it is being planned. A runtime op's hook or the target fills in the middle part.
typedef struct qopt_launch {
  const qopt_target *target;
  qopt_buffer_plan *buffers;

  qopt_label name;        ///< By default, that of the op or the kernel.
  const char *kind;       ///< One of the report's kinds.
  qopt_label impl;        ///< The code that runs.
  qopt_dim tasks;         ///< QOPT_DIM_INVALID if only the runtime can tell, at the call.
  qopt_dim scratch_bytes; ///< What it needs of the workspace besides its operands and results.
} qopt_launch;

/// The report's entry for a qopt.launch in the entry function named `entry`.
json_t *qopt_report_launch(MlirOperation launch, const char *entry);
/// Appends the names of what `op` computes to an stb_ds array of string attributes.
void qopt_list_reported_ops(MlirOperation op, MlirAttribute **names);

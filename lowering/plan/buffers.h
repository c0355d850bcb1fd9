// Where each tensor of an entry function lives. Temporaries share one workspace, by lifetime.
#pragma once

#include "dialect/access.h"

typedef struct qopt_buffer {
  const void *key; ///< The value that owns it.
  int caller;      ///< Its index among the call's buffers, or -1 for a temporary,
  int slot;        ///< which lives in this slot of the workspace.
} qopt_buffer;

/// A result that overwrites an argument after the last launch.
typedef struct qopt_write_back {
  int result, argument;
} qopt_write_back;

typedef struct qopt_buffer_plan {
  qopt_buffer *buffers;         ///< stb_ds map. Constants are not in it.
  qopt_dim *slots;              ///< stb_ds array of sizes in bytes.
  qopt_write_back *write_backs; ///< stb_ds array.
} qopt_buffer_plan;

/// `launches` lists ops; those between two nulls run at the same time.
void qopt_plan_buffers(MlirOperation function, const MlirOperation *launches,
                       qopt_buffer_plan *plan);
void qopt_buffer_plan_free(qopt_buffer_plan *plan);
/// Whether both values are in one of the caller's buffers.
bool qopt_share_buffer(qopt_buffer_plan *plan, MlirValue a, MlirValue b);

/// The value whose buffer holds `value`, and the byte at which `value` starts in it.
MlirValue qopt_buffer_owner(MlirValue value, qopt_dim *offset);
qopt_dim qopt_bytes_of(MlirValue value);

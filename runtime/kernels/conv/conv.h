// 2-D convolution, as a matmul whose rows are the windows of a padded image.
#pragma once

#include "runtime/kernels/matmul/linear.h"

/// Names the kernel that runs under `isa`.
QOPT_API void qopt_conv_describe(const qopt_conv *conv, qopt_isa isa, char *name, size_t size);

/// The most tasks that threads can share in the `direct` regime, for a result of that many pixels.
QOPT_API int64_t qopt_conv_tasks(const qopt_conv *conv, int64_t pixels);

/// See qopt_matmul_split_steps.
int qopt_conv_split_steps(const qopt_conv_call *call, qopt_isa isa);

/// Whether a call with ordinary scales takes the `winograd` regime, on this thread's pool.
bool qopt_conv_uses_winograd(const qopt_conv_call *call, qopt_isa isa);

/// Packs weights as the matmul's, into qopt_matmul_packed_bytes.
QOPT_API QOPT_MUST_USE qopt_status qopt_conv_pack(const qopt_conv *conv, const qopt_conv_data *w,
                                                  void *packed);

// Products in which each row meets the matrices that it chooses. runtime/abi.h has the call.
#pragma once

#include "runtime/kernels/matmul/matmul.h"

/// Each expert is packed as a matmul's weights are, and starts on a cache line.
QOPT_API size_t qopt_experts_packed_bytes(const qopt_matmul *matmul, int64_t experts);

QOPT_API QOPT_MUST_USE qopt_status qopt_experts_pack(const qopt_matmul *matmul,
                                                     const qopt_batch_axis *experts,
                                                     const qopt_matmul_data *w, void *packed);

/// Names the kernels that might run under `isa`.
QOPT_API void qopt_experts_describe(const qopt_matmul *matmul, qopt_isa isa, char *name,
                                    size_t size);

// Copies the rows that chose one expert together, so that they are an ordinary matmul's operand.
#pragma once

#include "runtime/kernels/experts/routes.h"

/// A multiple of the cache line.
size_t qopt_gathered_bytes(const qopt_matmul *matmul, int64_t rows);

/// The copy lies in `space`. Each of its rows has scales and zero points of its own.
qopt_matmul_data qopt_gather_rows(const qopt_experts_call *call, const qopt_route *route,
                                  uint8_t *space);

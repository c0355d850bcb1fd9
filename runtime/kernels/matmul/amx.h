// Tiles that oneDNN multiplies. It has AMX kernels, and qopt has none. Elsewhere qopt's own are
// about as fast, so oneDNN is not even loaded.
#pragma once

#include "runtime/kernels/matmul/kernel.h"

/// The bridge, if it should multiply this plan's tiles. QOPT_ONEDNN=always or never overrides the
/// questions whether the CPU has AMX and whether oneDNN is faster.
const qopt_onednn_bridge *qopt_amx_bridge_for(const qopt_plan *plan, qopt_isa isa);

/// Does what the kernel's `multiply` does.
QOPT_MUST_USE qopt_status qopt_amx_multiply(const qopt_plan *plan, qopt_stage *stage,
                                            const qopt_rows *rows, void *totals);

// The arithmetic of qopt.reduce, on the registers of formats.h.
#pragma once

#include "lowering/emit/position.h"

/// `lanes` copies of the total of no elements.
MlirValue emit_identity(qopt_emitter *e, MlirOperation reduce, int lanes);
/// The total of two totals. For absmax, an element's total is its magnitude.
MlirValue emit_combine(qopt_emitter *e, MlirOperation reduce, MlirValue x, MlirValue y);
/// Combines the halves of `total` until `lanes` are left.
MlirValue emit_fold_lanes(qopt_emitter *e, MlirOperation reduce, MlirValue total, int lanes);

/// The extent of block number `block` along the reduced axis, as indices into [outer * length].
qopt_range emit_block_range(qopt_emitter *e, const qopt_reduction *r, MlirValue block);

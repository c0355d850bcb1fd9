// Transcendental functions on vectors of f32, within 2 ulp. LLVM would call libm for each lane.
#pragma once

#include "lowering/emit/emit.h"

/// Null for a kind that has no vector form here.
MlirValue emit_transcendental(qopt_emitter *e, qopt_op_kind kind, MlirValue x);

// x86 instructions that LLVM's own operations cannot say. They take f32 vectors of any length that
// fills a register of theirs.
#pragma once

#include "lowering/emit/emit.h"

/// To i32, toward zero, for 4 lanes or more. Out of range it gives INT32_MIN, not poison.
MlirValue emit_x86_truncate(qopt_emitter *e, MlirValue x);

/// The same to the nearest, with ties to even.
MlirValue emit_x86_round(qopt_emitter *e, MlirValue x);

/// x * 2^floor(y), rounded once, for 16 lanes or more under AVX-512.
MlirValue emit_x86_scale(qopt_emitter *e, MlirValue x, MlirValue y);

// The casts that a GPU does its own way, on the registers of formats.h.
#pragma once

#include "lowering/emit/emit.h"

/// The codes of an f32 vector, as qopt.cast gives them. Null if the target has no better way to
/// this format than the usual integer arithmetic.
MlirValue emit_gpu_encode(qopt_emitter *e, MlirValue x, qopt_format format, bool saturate);
/// The f32 values of codes; null likewise.
MlirValue emit_gpu_decode(qopt_emitter *e, MlirValue codes, qopt_format format);

/// The f32 values of a vector of bf16, two of which share a register.
MlirValue emit_gpu_widen(qopt_emitter *e, MlirValue narrow);
/// The bf16 vector that `x` was widened from; null if there is none.
MlirValue qopt_gpu_widened_from(MlirValue x);
/// `x` as a vector of bf16, which must hold its values.
MlirValue emit_gpu_narrow(qopt_emitter *e, MlirValue x);

/// The integer whose nibbles are the 4-bit codes in the i32 lanes, with the first lane lowest.
MlirValue emit_gpu_pack_nibbles(qopt_emitter *e, MlirValue codes);

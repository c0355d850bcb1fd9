// Number formats in vector registers, and the casts between them.
//
// f16, bf16 and f32 are held as f32 values, and integers of up to 32 bits as i32 values. Narrower
// floats are held as their codes, in i32. On a CPU, conversions are spelled out in integer
// arithmetic: LLVM has none for FP8, and x86's for bf16 flushes subnormals.
#pragma once

#include "lowering/emit/emit.h"

MlirType register_type(const qopt_emitter *e, qopt_format format);
/// The type of one element in memory. A bool, or a format of under 8 bits, is read as a byte.
MlirType memory_type(const qopt_emitter *e, qopt_format format);

MlirValue emit_from_memory(qopt_emitter *e, MlirValue stored, qopt_format format);
MlirValue emit_to_memory(qopt_emitter *e, MlirValue x, qopt_format format);

/// `lanes` copies of the element whose code is `code`.
MlirValue emit_code(qopt_emitter *e, qopt_format format, uint64_t code, int lanes);

/// Brings the result of arithmetic on values of `format` back into it: rounds, or wraps.
MlirValue emit_narrow(qopt_emitter *e, MlirValue x, qopt_format format);

/// Converts `x` between formats, exactly as qopt.cast defines it.
MlirValue emit_cast(qopt_emitter *e, MlirValue x, qopt_format from, qopt_format to, bool saturate,
                    bool wrap_nan);

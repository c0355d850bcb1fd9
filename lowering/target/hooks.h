// The code that a target writes in its own way.
#pragma once

#include "lowering/emit/emit.h"

/// Values are in the registers of emit/formats.h. A hook for arithmetic may be NULL, or return a
/// null value for operands that it does not suit. The emitter then writes portable code instead.
typedef struct qopt_target_hooks {
  /// Readies LLVM's back end. It is safe to repeat.
  void (*initialize_llvm)(void);
  const struct qopt_launcher *launcher; ///< See launcher.h.

  // ---- Arithmetic ----

  /// The codes of an f32 vector in a float format of at most 8 bits, as qopt.cast gives them.
  MlirValue (*encode)(qopt_emitter *e, MlirValue x, qopt_format format, bool saturate);
  /// The f32 values of such codes.
  MlirValue (*decode)(qopt_emitter *e, MlirValue codes, qopt_format format);
  /// The f32 values of a vector of bf16. A target with this hook has the next one too, and rounds
  /// to bf16 in hardware, subnormals and NaN included.
  MlirValue (*widen_bf16)(qopt_emitter *e, MlirValue narrow);
  /// `x` as a vector of bf16, which holds its values.
  MlirValue (*narrow_bf16)(qopt_emitter *e, MlirValue x);
  /// The product of two bf16 values, rounded to bf16.
  MlirValue (*multiply_bf16)(qopt_emitter *e, MlirValue x, MlirValue y);
  /// A float vector as i32, rounded toward zero. NaN and what is out of range give INT32_MIN.
  MlirValue (*to_i32)(qopt_emitter *e, MlirValue x);
  /// x * 2^(shifted - bias), rounded once. The exponent is a whole number.
  MlirValue (*scale)(qopt_emitter *e, MlirValue x, MlirValue shifted, double bias);
  /// libm's f64 function `name` of each lane, on a target that has no libm.
  MlirValue (*call_math)(qopt_emitter *e, const char *name, const MlirValue *operands, int count);
  /// The integer whose nibbles are the codes in the i32 lanes, with the first lane lowest.
  MlirValue (*pack_nibbles)(qopt_emitter *e, MlirValue codes);

  // ---- Memory, on a target without masked loads and stores ----

  /// As emit_load, from consecutive elements.
  MlirValue (*load_masked)(qopt_emitter *e, MlirType type, MlirValue address, MlirValue mask);
  /// As emit_store. The mask's lanes are consecutive.
  void (*store_masked)(qopt_emitter *e, MlirValue value, MlirValue address, MlirValue mask);

  /// Stops a kernel that has met a bad index. Without it, the kernel records the index in its fault
  /// words and goes on.
  void (*stop_kernel)(qopt_emitter *e, MlirValue message, MlirValue place);
} qopt_target_hooks;

/// The value of an arithmetic hook, or null if the target has none.
#define QOPT_ASK_TARGET(e, hook, ...)                                                              \
  ((e)->target->hooks->hook ? (e)->target->hooks->hook(e, __VA_ARGS__) : QOPT_NO_VALUE)

#include "test/fuzz/faults.h"

#include "lowering/emit/formats.h"
#include "passes/match.h"

fault injected_fault;

typedef MlirValue narrow_fn(qopt_emitter *e, MlirValue x, qopt_format format);
narrow_fn real_narrow __asm__("__real_emit_narrow");
// NOLINTNEXTLINE(misc-use-internal-linkage)
narrow_fn faulty_narrow __asm__("__wrap_emit_narrow");

MlirValue faulty_narrow(qopt_emitter *e, MlirValue x, qopt_format format) {
  if (injected_fault != WRONG_ROUNDING || format != QOPT_BF16)
    return real_narrow(e, x, format);
  return emit_reinterpret(e, emit_with(e, "arith.andi", emit_reinterpret(e, x), 0xFFFF0000));
}

typedef MlirValue widened_fn(MlirValue value);
widened_fn real_widened_from __asm__("__real_qopt_widened_from");
// NOLINTNEXTLINE(misc-use-internal-linkage)
widened_fn faulty_widened_from __asm__("__wrap_qopt_widened_from");

MlirValue faulty_widened_from(MlirValue value) {
  MlirOperation cast = qopt_produced_by(value, QOPT_OP_CAST);
  bool is_lossy = qopt_present(cast) && qopt_format_of(qopt_operand(cast, 0)) == QOPT_F32 &&
                  qopt_format_is_float(qopt_format_of(value));
  MlirOperation user = is_lossy ? qopt_only_user(value) : QOPT_NO_OP;
  if (injected_fault == UNSOUND_FOLD && qopt_kind(user) == QOPT_OP_CAST)
    return qopt_operand(cast, 0);
  return real_widened_from(value);
}

#include "lowering/target/x86.h"

typedef MlirValue (*instruction_fn)(qopt_emitter *e, MlirValue x, MlirValue y);

static MlirValue half_of(qopt_emitter *e, MlirValue x, int index) {
  return emit_take_lanes(e, x, x, index * lanes_of(x) / 2, 1, lanes_of(x) / 2);
}

static MlirValue by_register(qopt_emitter *e, instruction_fn instruction, MlirValue x,
                             MlirValue y) {
  if (lanes_of(x) <= qopt_register_lanes(e->isa))
    return instruction(e, x, y);
  MlirValue halves[2];
  for (int i = 0; i < 2; i++)
    halves[i] = by_register(e, instruction, half_of(e, x, i), half_of(e, y, i));
  return emit_take_lanes(e, halves[0], halves[1], 0, 1, lanes_of(x));
}

static MlirValue every_lane(qopt_emitter *e) {
  return emit_int(e, e->i16, -1);
}

static MlirValue usual_rounding(qopt_emitter *e) {
  return emit_int(e, e->i32, 4);
}

/// `names` are the intrinsics for 4, 8 and 16 lanes.
static MlirValue to_integers(qopt_emitter *e, MlirValue x, const char *const names[3]) {
  MlirType type = shaped_like(x, e->i32);
  if (lanes_of(x) < 16)
    return emit_runtime_call(e, names[lanes_of(x) / 8], type, QOPT_VALUES(x));
  return emit_runtime_call(e, names[2], type,
                           QOPT_VALUES(x, emit_int(e, type, 0), every_lane(e), usual_rounding(e)));
}

static MlirValue toward_zero(qopt_emitter *e, MlirValue x, MlirValue unused) {
  (void)unused;
  static const char *const names[] = {"llvm.x86.sse2.cvttps2dq", "llvm.x86.avx.cvtt.ps2dq.256",
                                      "llvm.x86.avx512.mask.cvttps2dq.512"};
  return to_integers(e, x, names);
}

static MlirValue to_nearest(qopt_emitter *e, MlirValue x, MlirValue unused) {
  (void)unused;
  static const char *const names[] = {"llvm.x86.sse2.cvtps2dq", "llvm.x86.avx.cvt.ps2dq.256",
                                      "llvm.x86.avx512.mask.cvtps2dq.512"};
  return to_integers(e, x, names);
}

static MlirValue scale(qopt_emitter *e, MlirValue x, MlirValue y) {
  return emit_runtime_call(e, "llvm.x86.avx512.mask.scalef.ps.512", type_of(x),
                           QOPT_VALUES(x, y, x, every_lane(e), usual_rounding(e)));
}

MlirValue emit_x86_truncate(qopt_emitter *e, MlirValue x) {
  return by_register(e, toward_zero, x, x);
}

MlirValue emit_x86_round(qopt_emitter *e, MlirValue x) {
  return by_register(e, to_nearest, x, x);
}

MlirValue emit_x86_scale(qopt_emitter *e, MlirValue x, MlirValue y) {
  return by_register(e, scale, x, y);
}

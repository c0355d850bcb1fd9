#include "lowering/gpu/casts.h"

#include "runtime/status.h"

#include <string.h>

enum { FIRST_WITH_FP8 = 89, FIRST_WITH_FP4 = 100 };

// ---- Codes, which the hardware converts two at a time ----

static const char *name_of_pair(const qopt_emitter *e, qopt_format format) {
  if (format == QOPT_E2M1)
    return e->target->gpu >= FIRST_WITH_FP4 ? "e2m1x2" : NULL;
  return e->target->gpu < FIRST_WITH_FP8 ? NULL
         : format == QOPT_E4M3           ? "e4m3x2"
         : format == QOPT_E5M2           ? "e5m2x2"
                                         : NULL;
}

static MlirValue in_pairs(qopt_emitter *e, MlirValue x) {
  return lanes_of(x) == 1 ? emit_take_lanes(e, x, x, 0, 0, 2) : x;
}

/// It saturates. NaN gives NaN, or the largest number if the format has none.
static MlirValue encode_pairs(qopt_emitter *e, MlirValue x, qopt_format format, const char *pair) {
  qopt_label name =
      qopt_labelf("llvm.nvvm.ff.to.%s.rn%s", pair, format == QOPT_E2M1 ? ".satfinite" : "");
  MlirValue values = in_pairs(e, x);
  int count = lanes_of(values) / 2;
  MlirValue pairs = emit_int(e, vector_of(e->i16, count), 0), codes;
  for (int i = 0; i < count; i++) // The first operand goes to the upper half.
    pairs = emit_with_lane(e, pairs, i,
                           emit_runtime_call(e, name.text, e->i16,
                                             QOPT_VALUES(emit_lane(e, values, 2 * i + 1),
                                                         emit_lane(e, values, 2 * i))));
  if (format == QOPT_E2M1)
    codes = emit_with(e, "arith.andi",
                      emit_interleave(e, pairs, emit_with(e, "arith.shrui", pairs, 4)), 0xF);
  else
    codes = emit_bits_as(e, pairs, vector_of(e->i8, 2 * count));
  return emit_resize(e, emit_take_lanes(e, codes, codes, 0, 1, lanes_of(x)), e->i32, false);
}

/// E2M1's code is a concave function of the magnitude, with one straight piece for each spacing of
/// its numbers. So it is the least of the three lines, which adding 2^23 rounds to nearest even.
static MlirValue encode_e2m1(qopt_emitter *e, MlirValue x) {
  static const struct {
    double slope, intercept;
  } lines[] = {{2, 0}, {1, 2}, {0.5, 4}};
  x = emit_binary(e, "arith.minnumf", x, real_like(e, x, 6)); // This also turns NaN into 6.
  x = emit_binary(e, "arith.maxnumf", x, real_like(e, x, -6));
  MlirValue magnitude = emit_unary(e, "math.absf", x), least = QOPT_NO_VALUE;
  for (int i = 0; i < QOPT_COUNT(lines); i++) {
    MlirValue line = qopt_build(&e->b, "math.fma",
                                QOPT_OPERANDS(magnitude, real_like(e, x, lines[i].slope),
                                              real_like(e, x, 0x1p23 + lines[i].intercept)),
                                QOPT_RESULT(type_of(x)));
    least = i ? emit_min(e, least, emit_reinterpret(e, line)) : emit_reinterpret(e, line);
  }
  MlirValue sign = emit_with(e, "arith.shrui", emit_reinterpret(e, x), 28);
  return emit_binary(e, "arith.ori", emit_with(e, "arith.andi", sign, 8),
                     emit_with(e, "arith.andi", least, 7));
}

MlirValue emit_gpu_encode(qopt_emitter *e, MlirValue x, qopt_format format, bool saturate) {
  const char *pair = name_of_pair(e, format);
  if (!pair)
    return format == QOPT_E2M1 ? encode_e2m1(e, x) : QOPT_NO_VALUE;
  MlirValue code = encode_pairs(e, x, format, pair);
  if (saturate || format == QOPT_E2M1)
    return code;
  // What rounds past the largest number takes the next code, which is Inf or NaN. A tie goes to the
  // even code, which for E4M3 is the largest number and for E5M2 is Inf.
  MlirValue overflows = emit_compare(e, format == QOPT_E4M3 ? QOPT_CMPF_GT : QOPT_CMPF_GE,
                                     emit_unary(e, "math.absf", x),
                                     real_like(e, x, format == QOPT_E4M3 ? 464 : 61440));
  return emit_select(e, overflows, emit_with(e, "arith.addi", code, 1), code);
}

MlirValue emit_gpu_decode(qopt_emitter *e, MlirValue codes, qopt_format format) {
  const char *pair = name_of_pair(e, format);
  if (!pair || format == QOPT_E2M1)
    return QOPT_NO_VALUE;
  qopt_label name = qopt_labelf("llvm.nvvm.%s.to.f16x2.rn", pair);
  MlirValue bytes = in_pairs(e, emit_resize(e, codes, e->i8, false));
  MlirValue pairs = emit_bits_as(e, bytes, vector_of(e->i16, lanes_of(bytes) / 2));
  MlirValue values = emit_real(e, shaped_like(codes, e->f32), 0), halves = QOPT_NO_VALUE;
  for (int i = 0; i < lanes_of(codes); i++) {
    if (i % 2 == 0)
      halves = emit_runtime_call(e, name.text, vector_of(mlirF16TypeGet(e->b.mlir), 2),
                                 QOPT_VALUES(emit_lane(e, pairs, i / 2)));
    values =
        emit_with_lane(e, values, i, emit_as(e, "arith.extf", emit_lane(e, halves, i % 2), e->f32));
  }
  return values;
}

MlirValue emit_gpu_pack_nibbles(qopt_emitter *e, MlirValue codes) {
  MlirValue word = emit_lane(e, codes, 0);
  for (int i = 1; i < lanes_of(codes); i++)
    word = emit_add(e, word, emit_with(e, "arith.shli", emit_lane(e, codes, i), 4 * i));
  return emit_resize(e, word, mlirIntegerTypeGet(e->b.mlir, 4 * lanes_of(codes)), false);
}

// ---- bf16 ----

/// Each half of a register takes one instruction. LLVM's own extension takes three for the two.
MlirValue emit_gpu_widen(qopt_emitter *e, MlirValue narrow) {
  if (lanes_of(narrow) == 1)
    return emit_as(e, "arith.extf", narrow, e->f32);
  MlirValue words = emit_bits_as(e, narrow, vector_of(e->i32, lanes_of(narrow) / 2));
  return emit_reinterpret(e, emit_interleave(e, emit_with(e, "arith.shli", words, 16),
                                             emit_with(e, "arith.andi", words, 0xFFFF0000)));
}

MlirValue qopt_gpu_widened_from(MlirValue x) {
  static const char *const steps[] = {"arith.bitcast", "llvm.shufflevector", "arith.shli",
                                      "llvm.bitcast"};
  for (int i = 0; i < QOPT_COUNT(steps); i++) {
    if (!qopt_present(qopt_producer(x)) || strcmp(qopt_op_name(qopt_producer(x)), steps[i]) != 0)
      return QOPT_NO_VALUE;
    x = qopt_operand(qopt_producer(x), 0);
  }
  return mlirTypeIsABF16(element_of(x)) ? x : QOPT_NO_VALUE;
}

MlirValue emit_gpu_narrow(qopt_emitter *e, MlirValue x) {
  MlirValue narrow = qopt_gpu_widened_from(x);
  if (qopt_present(narrow))
    return narrow;
  MlirValue halves = emit_with(e, "arith.shrui", emit_reinterpret(e, x), 16);
  return emit_as(e, "arith.bitcast", emit_resize(e, halves, e->i16, false),
                 mlirBF16TypeGet(e->b.mlir));
}

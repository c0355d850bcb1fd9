// x86-64, at each of the runtime's levels.
#include "lowering/emit/position.h"
#include "lowering/target/hooks.h"
#include "lowering/target/launcher.h"
#include "lowering/target/targets.h"

#include <llvm-c/Target.h>
#include <pthread.h>

// ---- Instructions that LLVM's own operations cannot say ----

typedef MlirValue (*instruction_fn)(qopt_emitter *e, MlirValue x, MlirValue y);

static MlirValue half_of(qopt_emitter *e, MlirValue x, int index) {
  return emit_take_lanes(e, x, x, index * lanes_of(x) / 2, 1, lanes_of(x) / 2);
}

static MlirValue by_register(qopt_emitter *e, instruction_fn instruction, MlirValue x,
                             MlirValue y) {
  if (lanes_of(x) <= e->target->register_lanes)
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

static MlirValue scalef(qopt_emitter *e, MlirValue x, MlirValue y) {
  return emit_runtime_call(e, "llvm.x86.avx512.mask.scalef.ps.512", type_of(x),
                           QOPT_VALUES(x, y, x, every_lane(e), usual_rounding(e)));
}

static MlirValue to_i32(qopt_emitter *e, MlirValue x) {
  if (!qopt_same(element_of(x), e->f32) || lanes_of(x) < 4)
    return QOPT_NO_VALUE;
  MlirOperation source = qopt_producer(x); // It works on vectors, which qopt_kind does not know.
  if (qopt_present(source) && qopt_kind_named(qopt_op_name(source)) == QOPT_OP_ROUNDEVEN)
    return by_register(e, to_nearest, qopt_operand(source, 0), qopt_operand(source, 0));
  return by_register(e, toward_zero, x, x);
}

static MlirValue scale(qopt_emitter *e, MlirValue x, MlirValue shifted, double bias) {
  if (!qopt_isa_includes(e->target->isa, QOPT_ISA_AVX512) || lanes_of(x) < 16)
    return QOPT_NO_VALUE;
  return by_register(e, scalef, x, emit_sub(e, shifted, real_like(e, x, bias)));
}

// ---- The targets ----

static void initialize(void) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
}

static void initialize_once(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize);
}

static const qopt_target_hooks hooks = {.initialize_llvm = initialize_once,
                                        .launcher = &qopt_cpu_launcher,
                                        .to_i32 = to_i32,
                                        .scale = scale};

static qopt_target describe(qopt_isa isa) {
  bool has_avx2 = qopt_isa_includes(isa, QOPT_ISA_AVX2);
  bool has_avx512 = qopt_isa_includes(isa, QOPT_ISA_AVX512);
  // The runtime checks exactly these before it runs a module.
#define AVX2 "+avx2,+fma,+f16c"
#define AVX512 AVX2 ",+avx512f,+avx512bw,+avx512dq,+avx512vl"
  const char *features = qopt_isa_includes(isa, QOPT_ISA_AVX512_BF16) ? AVX512 ",+avx512vbmi"
                         : has_avx512                                 ? AVX512
                         : has_avx2                                   ? AVX2
                                                                      : "";
  return (qopt_target){
      .name = qopt_isa_name(isa),
      .isa = isa,
      .architecture = QOPT_CPU_X86_64,
      .triple = "x86_64-pc-linux-gnu",
      .cpu = "x86-64",
      .features = features,
      .weights_section = ".lrodata", // Linkers keep it far from the code, so it may pass 2 GB.
      QOPT_CPU_LIMITS,
      .register_lanes = has_avx512 ? 16
                        : has_avx2 ? 8
                                   : 4,
      // Several registers at once hide latency, and narrow to bytes with fewer shuffles.
      .sweep_lanes = has_avx2 ? QOPT_MAX_LANES : QOPT_MAX_LANES / 2,
      .has_fma = has_avx2,
      .has_f16_casts = has_avx2,
      .has_rounding = has_avx2,
      .has_mask_registers = has_avx512,
      .has_word_permutes = has_avx512,
      .hooks = &hooks,
  };
}

static qopt_target targets[QOPT_ISA_COUNT];

static void describe_all(void) {
  for (int isa = 0; isa < QOPT_ISA_COUNT; isa++)
    targets[isa] = describe((qopt_isa)isa);
}

const qopt_target *qopt_x86_target(qopt_isa isa) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, describe_all);
  return &targets[isa];
}

// AArch64 with NEON. Its levels differ only in the runtime's kernels, so all get the same code.
#include "lowering/target/hooks.h"
#include "lowering/target/launcher.h"
#include "lowering/target/targets.h"

#include <llvm-c/Target.h>
#include <pthread.h>

// ---- Masks ----
//
// NEON has no masked loads or stores, and LLVM would branch around each lane. Instead, the lanes
// from the mask's first to its last are copied at once, to or from a whole vector on the stack.
// Where the sizes are static, LLVM turns that copy into a few loads or stores of parts of vectors.

static MlirValue count_zeros(qopt_emitter *e, const char *intrinsic, MlirValue bits) {
  return qopt_build(&e->b, intrinsic, QOPT_OPERANDS(bits), QOPT_RESULT(e->i64),
                    .attrs = {{"is_zero_poison", mlirIntegerAttrGet(e->i1, 0)}});
}

static void copy_lanes(qopt_emitter *e, MlirType type, MlirValue mask, MlirValue from,
                       MlirValue to) {
  MlirType element = mlirShapedTypeGetElementType(type);
  MlirValue bits = emit_resize(
      e, emit_bits_as(e, mask, mlirIntegerTypeGet(e->b.mlir, lanes_of(mask))), e->i64, false);
  MlirValue end = emit_sub(e, emit_i64(e, 64), count_zeros(e, "llvm.intr.ctlz", bits));
  MlirValue begin = emit_min(e, count_zeros(e, "llvm.intr.cttz", bits), end);
  MlirValue bytes = emit_with(e, "arith.muli", emit_sub(e, end, begin), bytes_of_type(element));
  qopt_build_op(&e->b, &(qopt_op_spec){"llvm.intr.memcpy",
                                       QOPT_OPERANDS(emit_address(e, to, element, begin),
                                                     emit_address(e, from, element, begin), bytes),
                                       .attrs = {{"isVolatile", mlirIntegerAttrGet(e->i1, 0)}}});
}

static MlirValue load_masked(qopt_emitter *e, MlirType type, MlirValue address, MlirValue mask) {
  MlirValue whole = emit_stack_slot(e, type, 1);
  copy_lanes(e, type, mask, address, whole);
  return emit_select(e, mask, emit_load(e, type, whole, QOPT_NO_VALUE),
                     qopt_build(&e->b, "llvm.mlir.zero", QOPT_RESULT(type)));
}

static void store_masked(qopt_emitter *e, MlirValue value, MlirValue address, MlirValue mask) {
  MlirValue whole = emit_stack_slot(e, type_of(value), 1);
  emit_store(e, value, whole, QOPT_NO_VALUE);
  copy_lanes(e, type_of(value), mask, whole, address);
}

// ---- The targets ----

static void initialize(void) {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeAArch64AsmParser();
}

static void initialize_once(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize);
}

static const qopt_target_hooks hooks = {.initialize_llvm = initialize_once,
                                        .launcher = &qopt_cpu_launcher,
                                        .load_masked = load_masked,
                                        .store_masked = store_masked};

static qopt_target targets[QOPT_ISA_COUNT];

static void describe_all(void) {
  for (int isa = 0; isa < QOPT_ISA_COUNT; isa++)
    targets[isa] = (qopt_target){
        .name = qopt_isa_name((qopt_isa)isa),
        .isa = (qopt_isa)isa,
        .architecture = QOPT_CPU_AARCH64,
        .triple = "aarch64-unknown-linux-gnu",
        .cpu = "generic",
        .features = "+neon",
        .weights_section = ".qopt.weights",
        QOPT_CPU_LIMITS,
        .register_lanes = 4,
        .sweep_lanes = 16, // Four registers of f32 narrow to one of bytes.
        .has_fma = true,
        .has_f16_casts = true,
        .has_rounding = true,
        .hooks = &hooks,
    };
}

const qopt_target *qopt_arm_target(qopt_isa isa) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, describe_all);
  return &targets[isa];
}

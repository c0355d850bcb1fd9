// NVIDIA's GPUs. lowering/gpu/ has their kernels and their instructions.
#include "lowering/gpu/block.h"
#include "lowering/gpu/casts.h"
#include "lowering/gpu/nvvm.h"
#include "lowering/target/hooks.h"
#include "lowering/target/launcher.h"
#include "lowering/target/targets.h"
#include "runtime/status.h"

#include <llvm-c/Target.h>
#include <math.h>
#include <pthread.h>

/// A GPU has no libm, so its kernels call the functions in gpu/math.
static MlirValue call_math(qopt_emitter *e, const char *name, const MlirValue *operands,
                           int count) {
  MlirValue results = operands[0], scalars[2];
  for (int lane = 0; lane < lanes_of(results); lane++) {
    for (int i = 0; i < count; i++)
      scalars[i] = emit_as(e, "arith.extf", emit_lane(e, operands[i], lane), e->f64);
    MlirValue result =
        emit_runtime_call(e, qopt_labelf("qopt_math_%s", name).text, e->f64, scalars, count);
    results =
        emit_with_lane(e, results, lane, emit_as(e, "arith.truncf", result, element_of(results)));
  }
  return results;
}

/// A GPU multiplies two bf16 at once. Rounding the exact product gives the bits of rounding it
/// through f32. Both factors must be at hand in that form.
static MlirValue multiply_bf16(qopt_emitter *e, MlirValue x, MlirValue y) {
  x = qopt_gpu_widened_from(x);
  y = qopt_gpu_widened_from(y);
  return qopt_present(x) && qopt_present(y) ? emit_gpu_widen(e, emit_mul(e, x, y)) : QOPT_NO_VALUE;
}

static void initialize(void) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

static void initialize_once(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize);
}

static const qopt_target_hooks hooks = {
    .initialize_llvm = initialize_once,
    .launcher = &qopt_gpu_launcher,
    .encode = emit_gpu_encode,
    .decode = emit_gpu_decode,
    .widen_bf16 = emit_gpu_widen,
    .narrow_bf16 = emit_gpu_narrow,
    .multiply_bf16 = multiply_bf16,
    .call_math = call_math,
    .pack_nibbles = emit_gpu_pack_nibbles,
    .stop_kernel = emit_assertion_failure,
};

static qopt_target describe(int architecture, const char *name, const char *cpu, const char *ptx) {
  const qopt_target *host = qopt_cpu_target(QOPT_ISA_PORTABLE);
  return (qopt_target){
      .name = name,
      .isa = host->isa,
      .gpu = architecture,
      .host = host,
      .triple = "nvptx64-nvidia-cuda",
      .cpu = cpu,
      .features = ptx,
      .product_columns = host->product_columns,
      .row_scratch = 1 << 15,
      .longest_row = 1 << 15, // A longer one would not stay on the chip between sweeps.
      .enough_rows = INFINITY,
      .bounds_reductions = true,
      .merges_readers = true,
      .writes_swizzles = true,
      .tile_elements = QOPT_GPU_TILE_ELEMENTS,
      .reduction_scratch =
          QOPT_MAX_ELEMENTS,     // What shared memory cannot hold goes to the workspace.
      .spill_scratch = 20 << 10, // This many f32 still fit in shared memory.
      .has_thread_blocks = true,
      .register_lanes = 1,
      .sweep_lanes = QOPT_GPU_LANES,
      .has_fma = true,
      .has_f16_casts = true,
      .has_rounding = true,
      .has_nan_maximum = true,
      .replaces_nans = true,
      .aligns_elements = true,
      .hooks = &hooks,
  };
}

static qopt_target targets[4];

/// The FP4 casts belong to sm_100's family, which takes PTX 8.8. The others need only CUDA 12.1.
static void describe_all(void) {
  targets[0] = describe(80, "sm_80", "sm_80", "+ptx81");
  targets[1] = describe(89, "sm_89", "sm_89", "+ptx81");
  targets[2] = describe(90, "sm_90", "sm_90", "+ptx81");
  targets[3] = describe(100, "sm_100", "sm_100f", "+ptx88");
}

const qopt_target *qopt_nvidia_target(int architecture) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, describe_all);
  for (int i = 0; i < QOPT_COUNT(targets); i++)
    if (targets[i].gpu == architecture)
      return &targets[i];
  return NULL;
}

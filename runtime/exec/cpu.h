// The instruction sets that qopt has kernels for, and which of them may run here.
#pragma once

#include "runtime/abi.h"
#include "runtime/arch/features.h"

enum { QOPT_ISA_COUNT = QOPT_ISA_NEON_I8MM + 1 };

QOPT_API const char *qopt_isa_name(qopt_isa isa);
QOPT_API QOPT_MUST_USE qopt_status qopt_isa_from_name(const char *name, qopt_isa *isa);

/// The architecture and the features that `isa` stands for.
static inline qopt_cpu_features qopt_isa_features(qopt_isa isa) {
  enum {
    AVX512 = QOPT_X86_AVX2 | QOPT_X86_AVX512,
    AVX512_VNNI = AVX512 | QOPT_X86_AVX512_VNNI,
    AVX512_BF16 = AVX512_VNNI | QOPT_X86_AVX512_BF16 | QOPT_X86_AVX512_VBMI,
    I8MM = QOPT_ARM_DOTPROD | QOPT_ARM_I8MM | QOPT_ARM_BF16,
  };
  static const qopt_cpu_features features[QOPT_ISA_COUNT] = {
      [QOPT_ISA_PORTABLE] = {QOPT_CPU_ANY, 0},
      [QOPT_ISA_AVX2] = {QOPT_CPU_X86_64, QOPT_X86_AVX2},
      [QOPT_ISA_AVX2_VNNI] = {QOPT_CPU_X86_64, QOPT_X86_AVX2 | QOPT_X86_AVX_VNNI},
      [QOPT_ISA_AVX512] = {QOPT_CPU_X86_64, AVX512},
      [QOPT_ISA_AVX512_VNNI] = {QOPT_CPU_X86_64, AVX512_VNNI},
      [QOPT_ISA_AVX512_BF16] = {QOPT_CPU_X86_64, AVX512_BF16},
      [QOPT_ISA_NEON] = {QOPT_CPU_AARCH64, 0},
      [QOPT_ISA_NEON_DOTPROD] = {QOPT_CPU_AARCH64, QOPT_ARM_DOTPROD},
      [QOPT_ISA_NEON_I8MM] = {QOPT_CPU_AARCH64, I8MM},
  };
  // A number from a later version of qopt needs features that nothing here has.
  return (unsigned)isa < QOPT_ISA_COUNT ? features[isa]
                                        : (qopt_cpu_features){QOPT_CPU_ANY, UINT64_MAX};
}

/// Whether code for `needed` runs on every CPU of `level`.
static inline bool qopt_isa_includes(qopt_isa level, qopt_isa needed) {
  return qopt_cpu_features_include(qopt_isa_features(level), qopt_isa_features(needed));
}

/// What this CPU has, whatever QOPT_MAX_ISA says.
qopt_cpu_features qopt_this_cpu(void);

/// Whether this CPU can run `isa`, whatever QOPT_MAX_ISA says.
QOPT_API bool qopt_cpu_has(qopt_isa isa);

/// The highest level that this CPU has and QOPT_MAX_ISA allows. The variable is read once.
QOPT_API QOPT_MUST_USE qopt_status qopt_isa_current(qopt_isa *isa);

// What a CPU can do: its architecture, and a mask of that architecture's features.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum qopt_cpu_architecture {
  QOPT_CPU_ANY, ///< Portable code needs no particular one.
  QOPT_CPU_X86_64,
  QOPT_CPU_AARCH64,
} qopt_cpu_architecture;

/// The features of x86-64. No library stores these bits.
enum {
  QOPT_X86_AVX2 = 1 << 0, ///< With FMA and F16C.
  QOPT_X86_AVX_VNNI = 1 << 1,
  QOPT_X86_AVX512 = 1 << 2, ///< F, BW, DQ and VL.
  QOPT_X86_AVX512_VNNI = 1 << 3,
  QOPT_X86_AVX512_BF16 = 1 << 4,
  QOPT_X86_AVX512_VBMI = 1 << 5,
  QOPT_X86_AMX = 1 << 6, ///< Tiles, with products of bf16 and of bytes. Only oneDNN uses them.
};

/// The features of AArch64, beyond NEON.
enum {
  QOPT_ARM_DOTPROD = 1 << 0,
  QOPT_ARM_I8MM = 1 << 1,
  QOPT_ARM_BF16 = 1 << 2,
};

/// The architecture that this build of qopt runs on, and which of two expressions suits it. A table
/// of kernels has every architecture's rows, so that a compiler can name what another will run.
#if defined(__aarch64__)
#define QOPT_OWN_ARCHITECTURE QOPT_CPU_AARCH64
#define QOPT_ON_X86(there, elsewhere) (elsewhere)
#define QOPT_ON_ARM(there, elsewhere) (there)
#else
#define QOPT_OWN_ARCHITECTURE QOPT_CPU_X86_64
#define QOPT_ON_X86(there, elsewhere) (there)
#define QOPT_ON_ARM(there, elsewhere) (elsewhere)
#endif

static inline const char *qopt_architecture_name(qopt_cpu_architecture architecture) {
  return architecture == QOPT_CPU_AARCH64 ? "AArch64" : "x86-64";
}

typedef struct qopt_cpu_features {
  qopt_cpu_architecture architecture;
  uint64_t mask;
} qopt_cpu_features;

/// Whether code that needs `needed` runs on a CPU that has `present`.
static inline bool qopt_cpu_features_include(qopt_cpu_features present, qopt_cpu_features needed) {
  return (needed.architecture == QOPT_CPU_ANY || needed.architecture == present.architecture) &&
         (needed.mask & ~present.mask) == 0;
}

/// Asks this CPU, which is slow in a virtual machine. qopt_cpu_has remembers the answer.
qopt_cpu_features qopt_cpu_detect_features(void);

/// For tuning alone: no result may depend on it.
bool qopt_cpu_is_intel(void);

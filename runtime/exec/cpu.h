// Instruction-set levels, and which of them may run here.
#pragma once

#include <qopt/runtime.h>

/// Stored libraries hold these numbers. A level implies those before it, except that AVX-512 CPUs
/// need not have AVX-VNNI: ask qopt_isa_includes rather than comparing.
typedef enum qopt_isa {
  QOPT_ISA_PORTABLE = 0,
  QOPT_ISA_AVX2 = 1, ///< With FMA and F16C.
  QOPT_ISA_AVX2_VNNI = 2,
  QOPT_ISA_AVX512 = 3, ///< F, BW, DQ and VL.
  QOPT_ISA_AVX512_VNNI = 4,
  QOPT_ISA_AVX512_BF16 = 5, ///< With VBMI.
} qopt_isa;
enum { QOPT_ISA_COUNT = QOPT_ISA_AVX512_BF16 + 1 };

QOPT_API const char *qopt_isa_name(qopt_isa isa);
QOPT_API QOPT_MUST_USE qopt_status qopt_isa_from_name(const char *name, qopt_isa *isa);

/// Whether code for `needed` runs on every CPU of `level`.
static inline bool qopt_isa_includes(qopt_isa level, qopt_isa needed) {
  return needed == QOPT_ISA_AVX2_VNNI ? level == needed : level >= needed;
}

/// Whether this CPU can run `isa`, whatever QOPT_MAX_ISA says.
QOPT_API bool qopt_cpu_has(qopt_isa isa);

/// For tuning alone: no result may depend on it.
bool qopt_cpu_is_intel(void);

/// The highest level that this CPU has and QOPT_MAX_ISA allows. The variable is read once.
QOPT_API QOPT_MUST_USE qopt_status qopt_isa_current(qopt_isa *isa);

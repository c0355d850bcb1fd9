#include "runtime/exec/cpu.h"

#include "runtime/status.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static const char *const names[QOPT_ISA_COUNT] = {"portable", "avx2",        "avx2-vnni",
                                                  "avx512",   "avx512-vnni", "avx512-bf16"};

static struct {
  bool has[QOPT_ISA_COUNT];
  qopt_isa current;
  char bad_cap[64]; ///< QOPT_MAX_ISA, if it names no level.
} machine;

const char *qopt_isa_name(qopt_isa isa) {
  return (unsigned)isa < QOPT_ISA_COUNT ? names[isa] : "unknown";
}

static int find_level(const char *name) {
  for (int level = 0; level < QOPT_ISA_COUNT; level++)
    if (strcmp(names[level], name) == 0)
      return level;
  return -1;
}

qopt_status qopt_isa_from_name(const char *name, qopt_isa *isa) {
  int level = find_level(name);
  if (level < 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "unknown instruction set '%s'; the levels are portable, avx2, avx2-vnni, "
                     "avx512, avx512-vnni and avx512-bf16",
                     name);
  *isa = level;
  return QOPT_OK;
}

static void detect_features(bool *has) {
  has[QOPT_ISA_PORTABLE] = true;
#if defined(__x86_64__)
  // The builtin also checks that the OS saves the registers, but older ones lack these two names.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  bool avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
  has[QOPT_ISA_AVX2] = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c;
  has[QOPT_ISA_AVX2_VNNI] = has[QOPT_ISA_AVX2] && avx_vnni;
  has[QOPT_ISA_AVX512] = has[QOPT_ISA_AVX2] && __builtin_cpu_supports("avx512f") &&
                         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512vl");
  has[QOPT_ISA_AVX512_VNNI] = has[QOPT_ISA_AVX512] && __builtin_cpu_supports("avx512vnni");
  has[QOPT_ISA_AVX512_BF16] = has[QOPT_ISA_AVX512_VNNI] && __builtin_cpu_supports("avx512bf16") &&
                              __builtin_cpu_supports("avx512vbmi");
#endif
}

static void detect(void) {
  detect_features(machine.has);
  const char *cap = getenv("QOPT_MAX_ISA");
  int level = cap && *cap ? find_level(cap) : QOPT_ISA_COUNT - 1;
  if (level < 0)
    snprintf(machine.bad_cap, sizeof machine.bad_cap, "%s", cap);
  while (level > 0 && !machine.has[level])
    level--;
  machine.current = level < 0 ? QOPT_ISA_PORTABLE : level;
}

static void detect_once(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, detect);
}

bool qopt_cpu_has(qopt_isa isa) {
  detect_once();
  return (unsigned)isa < QOPT_ISA_COUNT && machine.has[isa];
}

bool qopt_cpu_is_intel(void) {
#if defined(__x86_64__)
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

qopt_status qopt_isa_current(qopt_isa *isa) {
  detect_once();
  *isa = machine.current;
  if (machine.bad_cap[0] && qopt_isa_from_name(machine.bad_cap, isa) != QOPT_OK)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "QOPT_MAX_ISA: %s", qopt_last_error());
  return QOPT_OK;
}

qopt_status qopt_isa_in_use(const char **name) {
  qopt_isa isa;
  QOPT_TRY(qopt_isa_current(&isa));
  *name = names[isa];
  return QOPT_OK;
}

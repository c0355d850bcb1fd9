#include "runtime/exec/cpu.h"

#include "runtime/status.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const names[QOPT_ISA_COUNT] = {"portable", "avx2",         "avx2-vnni",
                                                  "avx512",   "avx512-vnni",  "avx512-bf16",
                                                  "neon",     "neon-dotprod", "neon-i8mm"};

static struct {
  qopt_cpu_features features;
  qopt_isa current;
  char bad_cap[64]; ///< QOPT_MAX_ISA, if it names no level of this architecture.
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
                     "avx512, avx512-vnni, avx512-bf16, neon, neon-dotprod and neon-i8mm",
                     name);
  *isa = level;
  return QOPT_OK;
}

static void detect(void) {
  machine.features = qopt_cpu_detect_features();
  const char *cap = getenv("QOPT_MAX_ISA");
  int level = cap && *cap ? find_level(cap) : QOPT_ISA_COUNT - 1;
  if (cap && *cap && level > 0 && qopt_isa_features(level).architecture != QOPT_OWN_ARCHITECTURE)
    level = -1;
  if (level < 0)
    snprintf(machine.bad_cap, sizeof machine.bad_cap, "%s", cap);
  while (level > 0 && !qopt_cpu_features_include(machine.features, qopt_isa_features(level)))
    level--;
  machine.current = level < 0 ? QOPT_ISA_PORTABLE : level;
}

static void detect_once(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, detect);
}

qopt_cpu_features qopt_this_cpu(void) {
  detect_once();
  return machine.features;
}

bool qopt_cpu_has(qopt_isa isa) {
  return qopt_cpu_features_include(qopt_this_cpu(), qopt_isa_features(isa));
}

qopt_status qopt_isa_current(qopt_isa *isa) {
  detect_once();
  *isa = machine.current;
  if (!machine.bad_cap[0])
    return QOPT_OK;
  if (qopt_isa_from_name(machine.bad_cap, isa) != QOPT_OK)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "QOPT_MAX_ISA: %s", qopt_last_error());
  return qopt_fail(QOPT_INVALID_ARGUMENT,
                   "QOPT_MAX_ISA: %s is not a level of %s; to compile for it, use the option 'cpu'",
                   machine.bad_cap, qopt_architecture_name(QOPT_OWN_ARCHITECTURE));
}

qopt_status qopt_isa_in_use(const char **name) {
  qopt_isa isa;
  QOPT_TRY(qopt_isa_current(&isa));
  *name = names[isa];
  return QOPT_OK;
}

#include "lowering/target/targets.h"

#include "runtime/integers.h"
#include "runtime/status.h"

#include <string.h>

const qopt_target *qopt_cpu_target(qopt_isa isa) {
  qopt_cpu_architecture architecture = qopt_isa_features(isa).architecture;
  if (architecture == QOPT_CPU_ANY)
    architecture = QOPT_OWN_ARCHITECTURE;
  return architecture == QOPT_CPU_AARCH64 ? qopt_arm_target(isa) : qopt_x86_target(isa);
}

static const struct {
  const char *name;
  const qopt_target *(*target)(qopt_isa isa);
  qopt_isa isa;
} cpus[] = {
    {"x86-64", qopt_x86_target, QOPT_ISA_PORTABLE},
    {"x86-64-v2", qopt_x86_target, QOPT_ISA_PORTABLE},
    {"x86-64-v3", qopt_x86_target, QOPT_ISA_AVX2},
    {"x86-64-v4", qopt_x86_target, QOPT_ISA_AVX512},
    {"armv8-a", qopt_arm_target, QOPT_ISA_NEON},
    {"neoverse-n1", qopt_arm_target, QOPT_ISA_NEON_DOTPROD},
    {"neoverse-n2", qopt_arm_target, QOPT_ISA_NEON_I8MM},
    {"neoverse-v1", qopt_arm_target, QOPT_ISA_NEON_I8MM},
    {"neoverse-v2", qopt_arm_target, QOPT_ISA_NEON_I8MM},
    {"grace", qopt_arm_target, QOPT_ISA_NEON_I8MM},
    {"apple-m1", qopt_arm_target, QOPT_ISA_NEON_DOTPROD},
    {"apple-m2", qopt_arm_target, QOPT_ISA_NEON_I8MM},
    {"apple-m3", qopt_arm_target, QOPT_ISA_NEON_I8MM},
    {"apple-m4", qopt_arm_target, QOPT_ISA_NEON_I8MM},
};

qopt_status qopt_cpu_target_named(const char *name, const qopt_target **target) {
  for (int i = 0; i < QOPT_COUNT(cpus); i++) {
    if (strcmp(name, cpus[i].name) == 0) {
      *target = cpus[i].target(cpus[i].isa);
      return QOPT_OK;
    }
  }
  qopt_isa isa;
  if (strcmp(name, "native") == 0)
    QOPT_TRY(qopt_isa_current(&isa));
  else if (qopt_isa_from_name(name, &isa) != QOPT_OK)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "%s, besides native, x86-64 and x86-64-v2 to -v4, armv8-a, neoverse-n1, -n2, "
                     "-v1 and -v2, grace, and apple-m1 to -m4",
                     qopt_last_error());
  *target = qopt_cpu_target(isa);
  return QOPT_OK;
}

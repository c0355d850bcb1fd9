// Recipes: a descriptor for each operand of a linear. Their text lists those in order:
//
//   qopt.recipe/1; qopt.quantizer/1 format=e4m3 ...; qopt.quantizer/1 ...; none
#pragma once

#include "runtime/descriptor.h"

typedef enum qopt_operand_role {
  QOPT_INPUT,
  QOPT_WEIGHT,
  QOPT_GRAD_OUTPUT,
  QOPT_NUM_ROLES
} qopt_operand_role;

struct qopt_recipe {
  qopt_quantizer quantizers[QOPT_NUM_ROLES]; ///< One with no format leaves its operand as it is.
  bool has_state; ///< Its scales or quantizers live in the host's layers.
  uint64_t hash;
  const struct qopt_recipe *next;
  char text[];
};

/// "input", "weight" or "grad_output".
QOPT_API const char *qopt_role_name(qopt_operand_role role);
/// As qopt_recipe_get, from a quantizer for each role.
QOPT_API QOPT_MUST_USE qopt_status qopt_recipe_of(const qopt_quantizer *quantizers,
                                                  const qopt_recipe **recipe);

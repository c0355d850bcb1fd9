// What a source graph implies about its dynamic sizes: that two are equal, or that one is a
// multiple of a number. An importer that learns such a thing starts over with its arguments' shapes
// rewritten, so that every call then checks it.
#pragma once

#include "dialect/dim.h"

typedef struct qopt_equations {
  struct {
    qopt_dim name, value;
  } *substitutions; ///< stb_ds array, applied in order.
  bool has_grown;   ///< Set by a new substitution, after which no other is taken until it is reset.
} qopt_equations;

/// `dim` with every substitution made.
qopt_dim qopt_equations_apply(const qopt_equations *equations, qopt_dim dim);

/// Whether a == b already. If not, and one is a size that the other can replace once their common
/// factors are cancelled, records that.
bool qopt_equate(qopt_equations *equations, qopt_dim a, qopt_dim b);
/// Whether `factor` divides `dim` already. If not, and scaling one size would do, records that.
bool qopt_equate_multiple(qopt_equations *equations, qopt_dim dim, qopt_dim factor);

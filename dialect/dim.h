// Lengths that may be dynamic: polynomials in named sizes, such as "batch*seq" or "(k+31)//32".
//
// A named size is never negative.
//
// A qopt_dim is a plain number when it is static. Otherwise it refers to the polynomial's canonical
// text, which MLIR interns. So `==` compares any two, and a dynamic one compares as very large.
#pragma once

#include "dialect/ir.h"

typedef int64_t qopt_dim;

/// What overflow or a polynomial past the limits below turns into. No shape may hold it.
#define QOPT_DIM_INVALID ((INT64_C(1) << 62) - 1)

static inline bool qopt_dim_is_static(qopt_dim dim) {
  return dim <= QOPT_DIM_INVALID;
}

/// Reads sums and products of numbers and names, with parentheses, `// number` and `% number`.
/// QOPT_DIM_INVALID if `text` is anything else.
qopt_dim qopt_dim_parse(MlirContext mlir, const char *text);
qopt_label qopt_print_dim(qopt_dim dim);

/// An integer attribute if static, otherwise a string.
MlirAttribute qopt_dim_attr(MlirContext mlir, qopt_dim dim);
qopt_dim qopt_as_dim(MlirAttribute attr);

qopt_dim qopt_dim_add(qopt_dim a, qopt_dim b);
qopt_dim qopt_dim_sub(qopt_dim a, qopt_dim b);
qopt_dim qopt_dim_mul(qopt_dim a, qopt_dim b);
qopt_dim qopt_dim_floor_div(qopt_dim a, int64_t divisor);
qopt_dim qopt_dim_ceil_div(qopt_dim a, int64_t divisor);

/// Whether one of those has gone past the limits below with a dynamic length, on this thread and
/// since this was last asked. Code made from such a result would be wrong.
bool qopt_dim_take_overflow(void);

/// a / b if that is known to be exact for all sizes, otherwise QOPT_DIM_INVALID.
qopt_dim qopt_dim_exact_div(qopt_dim a, qopt_dim b);
static inline bool qopt_dim_divides(qopt_dim divisor, qopt_dim dim) {
  return qopt_dim_exact_div(dim, divisor) != QOPT_DIM_INVALID;
}
/// A common divisor: the greatest, unless finding it would take factorising a sum.
qopt_dim qopt_dim_gcd(qopt_dim a, qopt_dim b);
/// Whether a <= b for all sizes, as far as the signs of the terms show.
bool qopt_dim_at_most(qopt_dim a, qopt_dim b);

// ---- Looking inside ----

enum { QOPT_MAX_TERMS = 12, QOPT_MAX_FACTORS = 6 };

/// A named size if `divisor` is 0, otherwise floor(of / divisor).
typedef struct qopt_factor {
  qopt_dim of;
  int64_t divisor;
} qopt_factor;

typedef struct qopt_term {
  int64_t coefficient;
  int num_factors;
  qopt_factor factors[QOPT_MAX_FACTORS];
} qopt_term;

typedef struct qopt_polynomial {
  int num_terms; ///< -1 if it is invalid.
  qopt_term terms[QOPT_MAX_TERMS];
} qopt_polynomial;

qopt_polynomial qopt_dim_expand(qopt_dim dim);

/// The value of `dim` when each of the `count` sizes in `names` has the value in `values`.
int64_t qopt_dim_evaluate(qopt_dim dim, const qopt_dim *names, const int64_t *values, int count);

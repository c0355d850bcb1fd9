#include "dialect/equations.h"

/// Bounds how often an importer starts over.
enum { MAX_SUBSTITUTIONS = 256 };

static qopt_dim substitute(qopt_dim dim, qopt_dim name, qopt_dim value) {
  if (qopt_dim_is_static(dim) || dim == name)
    return dim == name ? value : dim;
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  qopt_dim sum = 0;
  for (int t = 0; t < polynomial.num_terms; t++) {
    qopt_dim product = polynomial.terms[t].coefficient;
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      qopt_dim length = factor.of == name ? value : factor.of;
      if (factor.divisor)
        length = qopt_dim_floor_div(substitute(factor.of, name, value), factor.divisor);
      product = qopt_dim_mul(product, length);
    }
    sum = qopt_dim_add(sum, product);
  }
  return sum;
}

qopt_dim qopt_equations_apply(const qopt_equations *equations, qopt_dim dim) {
  for (ptrdiff_t i = 0; i < arrlen(equations->substitutions); i++)
    dim = substitute(dim, equations->substitutions[i].name, equations->substitutions[i].value);
  return dim;
}

/// The size of which `dim` is a positive multiple, or 0.
static qopt_dim only_size(qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  const qopt_term *term = &polynomial.terms[0];
  bool is_multiple = polynomial.num_terms == 1 && term->num_factors == 1 &&
                     !term->factors[0].divisor && term->coefficient > 0;
  return is_multiple ? term->factors[0].of : 0;
}

static void record(qopt_equations *equations, qopt_dim name, qopt_dim value) {
  if (equations->has_grown || value < 0 || value == QOPT_DIM_INVALID ||
      arrlen(equations->substitutions) == MAX_SUBSTITUTIONS)
    return;
  arraddnptr(equations->substitutions, 1)->name = name;
  arrlast(equations->substitutions).value = value;
  equations->has_grown = true;
}

static void solve(qopt_equations *equations, qopt_dim unknown, qopt_dim known) {
  qopt_dim name = only_size(unknown);
  if (name && substitute(known, name, 0) == known)
    record(equations, name, qopt_dim_exact_div(known, qopt_dim_exact_div(unknown, name)));
}

bool qopt_equate(qopt_equations *equations, qopt_dim a, qopt_dim b) {
  if (a != b) {
    solve(equations, b, a);
    solve(equations, a, b);
  }
  if (a != b && !equations->has_grown && a > 0 && b > 0 && a != QOPT_DIM_INVALID &&
      b != QOPT_DIM_INVALID) {
    qopt_dim common = qopt_dim_gcd(a, b);
    qopt_dim rest_a = qopt_dim_exact_div(a, common), rest_b = qopt_dim_exact_div(b, common);
    solve(equations, rest_b, rest_a);
    solve(equations, rest_a, rest_b);
  }
  return a == b && a != QOPT_DIM_INVALID;
}

bool qopt_equate_multiple(qopt_equations *equations, qopt_dim dim, qopt_dim factor) {
  if (qopt_dim_divides(factor, dim))
    return true;
  qopt_dim name = only_size(dim);
  if (name && factor > 0 && factor < QOPT_DIM_INVALID)
    record(equations, name, qopt_dim_mul(name, factor / qopt_dim_gcd(dim, factor)));
  return false;
}

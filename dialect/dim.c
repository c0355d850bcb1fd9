#include "dialect/dim.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DYNAMIC_TAG (INT64_C(1) << 62)
enum { MAX_NESTING = 8 };

static const qopt_polynomial invalid = {.num_terms = -1};

static MlirAttribute text_attr(qopt_dim dim) {
  return (MlirAttribute){(const void *)(intptr_t)(dim - DYNAMIC_TAG)};
}

static qopt_dim intern(MlirContext mlir, const char *text) {
  return DYNAMIC_TAG + (intptr_t)qopt_string_attr(mlir, text).ptr;
}

qopt_label qopt_print_dim(qopt_dim dim) {
  return qopt_dim_is_static(dim) ? qopt_labelf("%" PRId64, dim)
                                 : qopt_labelf("%s", qopt_as_string(text_attr(dim), ""));
}

static MlirContext context_of(qopt_dim a, qopt_dim b) {
  return mlirAttributeGetContext(text_attr(qopt_dim_is_static(a) ? b : a));
}

static bool in_range(int64_t value) {
  return value > -QOPT_DIM_INVALID && value < QOPT_DIM_INVALID;
}

static int64_t gcd(int64_t a, int64_t b) {
  return b == 0 ? llabs(a) : gcd(b, a % b);
}

// ---- Polynomials, with factors and terms kept sorted ----

static int compare_factors(const void *left, const void *right) {
  const qopt_factor *a = left, *b = right;
  if (a->divisor != b->divisor)
    return a->divisor < b->divisor ? -1 : 1;
  return a->of == b->of ? 0 : strcmp(qopt_print_dim(a->of).text, qopt_print_dim(b->of).text);
}

/// Higher degrees first, whatever the coefficients.
static int compare_terms(const void *left, const void *right) {
  const qopt_term *a = left, *b = right;
  int order = b->num_factors - a->num_factors;
  for (int i = 0; order == 0 && i < a->num_factors; i++)
    order = compare_factors(&a->factors[i], &b->factors[i]);
  return order;
}

static void add_term(qopt_polynomial *sum, qopt_term term) {
  if (sum->num_terms < 0 || term.coefficient == 0)
    return;
  for (int i = 0; i < sum->num_terms; i++) {
    if (compare_terms(&sum->terms[i], &term) == 0) {
      term.coefficient += sum->terms[i].coefficient;
      sum->terms[i] = sum->terms[--sum->num_terms];
      break;
    }
  }
  if (sum->num_terms == QOPT_MAX_TERMS || !in_range(term.coefficient)) {
    *sum = invalid;
    return;
  }
  if (term.coefficient != 0)
    sum->terms[sum->num_terms++] = term;
  qsort(sum->terms, sum->num_terms, sizeof term, compare_terms);
}

static qopt_polynomial monomial(qopt_term term) {
  qopt_polynomial result = {0};
  add_term(&result, term);
  return result;
}

static qopt_polynomial constant(int64_t value) {
  return in_range(value) ? monomial((qopt_term){.coefficient = value}) : invalid;
}

static qopt_polynomial add(qopt_polynomial a, qopt_polynomial b) {
  for (int i = 0; i < b.num_terms; i++)
    add_term(&a, b.terms[i]);
  return b.num_terms < 0 ? invalid : a;
}

static qopt_polynomial multiply(qopt_polynomial a, qopt_polynomial b) {
  qopt_polynomial product = {0};
  for (int i = 0; i < a.num_terms; i++) {
    for (int j = 0; j < b.num_terms; j++) {
      qopt_term term = a.terms[i], other = b.terms[j];
      if (term.num_factors + other.num_factors > QOPT_MAX_FACTORS ||
          __builtin_mul_overflow(term.coefficient, other.coefficient, &term.coefficient) ||
          !in_range(term.coefficient))
        return invalid;
      for (int f = 0; f < other.num_factors; f++)
        term.factors[term.num_factors++] = other.factors[f];
      qsort(term.factors, term.num_factors, sizeof term.factors[0], compare_factors);
      add_term(&product, term);
    }
  }
  return a.num_terms < 0 || b.num_terms < 0 ? invalid : product;
}

static qopt_label print_term(const qopt_term *term) {
  int64_t magnitude = llabs(term->coefficient);
  qopt_label out = {""};
  if (magnitude != 1 || term->num_factors == 0)
    out = qopt_labelf("%" PRId64, magnitude);
  for (int i = 0; i < term->num_factors; i++) {
    qopt_factor factor = term->factors[i];
    qopt_label of = qopt_print_dim(factor.of);
    if (factor.divisor)
      of = qopt_labelf(strpbrk(of.text, "+-*") ? "((%s)//%" PRId64 ")" : "(%s//%" PRId64 ")",
                       of.text, factor.divisor);
    out = qopt_labelf("%s%s%s", out.text, out.text[0] ? "*" : "", of.text);
  }
  return out;
}

static qopt_dim collapse(MlirContext mlir, qopt_polynomial polynomial) {
  if (polynomial.num_terms <= 0)
    return polynomial.num_terms < 0 ? QOPT_DIM_INVALID : 0;
  if (polynomial.terms[0].num_factors == 0)
    return polynomial.terms[0].coefficient;
  qopt_label out = {""};
  for (int i = 0; i < polynomial.num_terms; i++) {
    const char *sign = polynomial.terms[i].coefficient < 0 ? "-" : i ? "+" : "";
    out = qopt_labelf("%s%s%s", out.text, sign, print_term(&polynomial.terms[i]).text);
  }
  return strlen(out.text) + 1 < sizeof out.text ? intern(mlir, out.text) : QOPT_DIM_INVALID;
}

/// Whole multiples of the divisor move out of the floor, so that equal quotients look the same.
static qopt_polynomial floor_divide(MlirContext mlir, qopt_polynomial a, int64_t divisor) {
  if (a.num_terms < 0 || divisor <= 0)
    return invalid;
  qopt_polynomial quotient = {0}, rest = {0};
  int64_t common = divisor;
  for (int i = 0; i < a.num_terms; i++) {
    qopt_term whole = a.terms[i], part = whole;
    part.coefficient = (whole.coefficient % divisor + divisor) % divisor;
    whole.coefficient = (whole.coefficient - part.coefficient) / divisor;
    add_term(&quotient, whole);
    add_term(&rest, part);
    if (part.num_factors > 0)
      common = gcd(common, part.coefficient);
  }
  if (common == divisor)
    return quotient;

  qopt_polynomial reduced = {0};
  for (int i = 0; i < rest.num_terms; i++) {
    rest.terms[i].coefficient /= common;
    add_term(&reduced, rest.terms[i]);
  }
  // (x // b + r) // d is (x + r*b) // (b*d).
  for (int i = 0; i < reduced.num_terms; i++) {
    qopt_term inner = reduced.terms[i];
    int64_t b = inner.factors[0].divisor;
    if (inner.coefficient != 1 || inner.num_factors != 1 || b == 0 ||
        qopt_dim_mul(b, divisor) == QOPT_DIM_INVALID)
      continue;
    inner.coefficient = -1;
    add_term(&reduced, inner);
    qopt_polynomial x = qopt_dim_expand(inner.factors[0].of);
    return add(quotient,
               floor_divide(mlir, add(x, multiply(reduced, constant(b))), divisor / common * b));
  }
  qopt_dim of = collapse(mlir, reduced);
  add_term(&quotient, (qopt_term){1, 1, {{of, divisor / common}}});
  return of == QOPT_DIM_INVALID ? invalid : quotient;
}

// ---- Text ----

typedef struct parser {
  MlirContext mlir;
  const char *at;
  int nesting;
} parser;

static bool accept(parser *p, const char *token) {
  p->at += strspn(p->at, " ");
  bool found = strncmp(p->at, token, strlen(token)) == 0;
  p->at += found ? strlen(token) : 0;
  return found;
}

static qopt_polynomial parse_sum(parser *p);

/// factor = number | name | "(" sum ")"
static qopt_polynomial parse_factor(parser *p) {
  if (accept(p, "(")) {
    if (++p->nesting > MAX_NESTING)
      return invalid;
    qopt_polynomial inner = parse_sum(p);
    p->nesting--;
    return accept(p, ")") ? inner : invalid;
  }
  const char *start = p->at;
  if (isdigit((unsigned char)*start))
    return constant(strtoll(start, (char **)&p->at, 10));
  while (isalnum((unsigned char)*p->at) || *p->at == '_')
    p->at++;
  if (p->at == start)
    return invalid;
  qopt_dim name = intern(p->mlir, qopt_labelf("%.*s", (int)(p->at - start), start).text);
  return monomial((qopt_term){1, 1, {{name, 0}}});
}

/// product = factor ("*" factor | "//" number | "%" number)*
static qopt_polynomial parse_product(parser *p) {
  qopt_polynomial product = parse_factor(p);
  while (product.num_terms >= 0) {
    if (accept(p, "*")) {
      product = multiply(product, parse_factor(p));
    } else if (accept(p, "//") || accept(p, "%")) {
      bool is_remainder = p->at[-1] == '%';
      qopt_dim divisor = collapse(p->mlir, parse_factor(p));
      qopt_polynomial quotient =
          divisor < QOPT_DIM_INVALID ? floor_divide(p->mlir, product, divisor) : invalid;
      product = is_remainder ? add(product, multiply(quotient, constant(-divisor))) : quotient;
    } else {
      break;
    }
  }
  return product;
}

/// sum = "-"? product (("+" | "-") product)*
static qopt_polynomial parse_sum(parser *p) {
  qopt_polynomial sum = {0};
  int sign = accept(p, "-") ? -1 : 1;
  while (sign != 0 && sum.num_terms >= 0) {
    sum = add(sum, multiply(parse_product(p), constant(sign)));
    sign = accept(p, "+") ? 1 : accept(p, "-") ? -1 : 0;
  }
  return sum;
}

static qopt_polynomial parse(MlirContext mlir, const char *text) {
  parser p = {mlir, text, 0};
  qopt_polynomial polynomial = parse_sum(&p);
  return *p.at ? invalid : polynomial;
}

qopt_dim qopt_dim_parse(MlirContext mlir, const char *text) {
  // Most dynamic lengths are one name, and shapes are read very often.
  size_t name = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_");
  if (name > 0 && name < 32 && !text[name] && !isdigit((unsigned char)*text))
    return intern(mlir, text);
  return collapse(mlir, parse(mlir, text));
}

qopt_polynomial qopt_dim_expand(qopt_dim dim) {
  return qopt_dim_is_static(dim) ? constant(dim)
                                 : parse(context_of(dim, dim), qopt_as_string(text_attr(dim), ""));
}

MlirAttribute qopt_dim_attr(MlirContext mlir, qopt_dim dim) {
  return qopt_dim_is_static(dim) ? qopt_int_attr(mlir, dim) : text_attr(dim);
}

qopt_dim qopt_as_dim(MlirAttribute attr) {
  if (qopt_as_string(attr, NULL))
    return qopt_dim_parse(mlirAttributeGetContext(attr), qopt_as_string(attr, ""));
  int64_t value = qopt_as_int(attr, QOPT_DIM_INVALID);
  return in_range(value) ? value : QOPT_DIM_INVALID;
}

// ---- Arithmetic ----

static bool both_static(qopt_dim a, qopt_dim b) {
  return qopt_dim_is_static(a) && qopt_dim_is_static(b);
}

static _Thread_local bool has_passed_limits;

bool qopt_dim_take_overflow(void) {
  bool result = has_passed_limits;
  has_passed_limits = false;
  return result;
}

/// `result` was computed from `a` and `b`, one of which is dynamic.
static qopt_dim noted(qopt_dim a, qopt_dim b, qopt_polynomial result) {
  qopt_dim dim = collapse(context_of(a, b), result);
  has_passed_limits |= dim == QOPT_DIM_INVALID && a != dim && b != dim;
  return dim;
}

qopt_dim qopt_dim_add(qopt_dim a, qopt_dim b) {
  if (both_static(a, b))
    return in_range(a) && in_range(b) && in_range(a + b) ? a + b : QOPT_DIM_INVALID;
  return noted(a, b, add(qopt_dim_expand(a), qopt_dim_expand(b)));
}

qopt_dim qopt_dim_sub(qopt_dim a, qopt_dim b) {
  return qopt_dim_add(a, qopt_dim_mul(b, -1));
}

qopt_dim qopt_dim_mul(qopt_dim a, qopt_dim b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  if (!both_static(a, b))
    return noted(a, b, multiply(qopt_dim_expand(a), qopt_dim_expand(b)));
  int64_t product;
  bool fits = in_range(a) && in_range(b) && !__builtin_mul_overflow(a, b, &product);
  return fits && in_range(product) ? product : QOPT_DIM_INVALID;
}

qopt_dim qopt_dim_floor_div(qopt_dim a, int64_t divisor) {
  if (divisor == 1)
    return a;
  if (divisor <= 0 || divisor >= QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  if (qopt_dim_is_static(a))
    return in_range(a) ? a / divisor - (a % divisor < 0) : QOPT_DIM_INVALID;
  return noted(a, a, floor_divide(context_of(a, a), qopt_dim_expand(a), divisor));
}

qopt_dim qopt_dim_ceil_div(qopt_dim a, int64_t divisor) {
  return divisor == 1 ? a : qopt_dim_floor_div(qopt_dim_add(a, divisor - 1), divisor);
}

/// Takes one occurrence of `factor` out of `term`, if it has any.
static bool remove_factor(qopt_term *term, qopt_factor factor) {
  for (int i = 0; i < term->num_factors; i++) {
    if (compare_factors(&term->factors[i], &factor) == 0) {
      memmove(&term->factors[i], &term->factors[i + 1], (--term->num_factors - i) * sizeof factor);
      return true;
    }
  }
  return false;
}

qopt_dim qopt_dim_exact_div(qopt_dim a, qopt_dim b) {
  if (b == 0 || a == QOPT_DIM_INVALID || b == QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  if (a == b || b == 1)
    return a == b ? 1 : a;
  if (both_static(a, b))
    return a % b == 0 ? a / b : QOPT_DIM_INVALID;

  // Long division, which must leave nothing.
  qopt_polynomial rest = qopt_dim_expand(a), divisor = qopt_dim_expand(b), quotient = {0};
  if (divisor.num_terms <= 0)
    return QOPT_DIM_INVALID;
  for (int step = 0; rest.num_terms > 0 && step < QOPT_MAX_TERMS; step++) {
    qopt_term term = rest.terms[0], lead = divisor.terms[0];
    if (term.coefficient % lead.coefficient != 0)
      return QOPT_DIM_INVALID;
    term.coefficient /= lead.coefficient;
    for (int i = 0; i < lead.num_factors; i++)
      if (!remove_factor(&term, lead.factors[i]))
        return QOPT_DIM_INVALID;
    add_term(&quotient, term);
    term.coefficient = -term.coefficient;
    rest = add(rest, multiply(divisor, monomial(term)));
  }
  return rest.num_terms == 0 ? collapse(context_of(a, b), quotient) : QOPT_DIM_INVALID;
}

/// The largest monomial that divides both `common` and every term of `dim`.
static qopt_term shared_monomial(qopt_term common, qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  for (int t = 0; t < polynomial.num_terms; t++) {
    qopt_term shared = {gcd(common.coefficient, polynomial.terms[t].coefficient)};
    for (int i = 0; i < common.num_factors; i++)
      if (remove_factor(&polynomial.terms[t], common.factors[i]))
        shared.factors[shared.num_factors++] = common.factors[i];
    common = shared;
  }
  return common;
}

qopt_dim qopt_dim_gcd(qopt_dim a, qopt_dim b) {
  if (both_static(a, b))
    return gcd(a, b);
  if (qopt_dim_divides(a, b) || qopt_dim_divides(b, a))
    return qopt_dim_divides(a, b) ? a : b;
  qopt_term first = qopt_dim_expand(a).terms[0];
  qopt_dim common =
      collapse(context_of(a, b), monomial(shared_monomial(shared_monomial(first, a), b)));
  qopt_dim rest_a = qopt_dim_exact_div(a, common), rest_b = qopt_dim_exact_div(b, common);
  // What is left may still be multiples of one sum, as in 2*m+2 and 3*m+3.
  qopt_dim sum = qopt_dim_exact_div(
      rest_a, collapse(context_of(a, b), monomial(shared_monomial(first, rest_a))));
  return qopt_dim_divides(sum, rest_b) ? qopt_dim_mul(common, sum) : common;
}

bool qopt_dim_at_most(qopt_dim a, qopt_dim b) {
  if (both_static(a, b))
    return in_range(a) && in_range(b) && a <= b;
  qopt_polynomial gap = add(qopt_dim_expand(b), multiply(qopt_dim_expand(a), constant(-1)));
  for (int i = 0; i < gap.num_terms; i++)
    if (gap.terms[i].coefficient < 0)
      return false;
  return gap.num_terms >= 0;
}

int64_t qopt_dim_evaluate(qopt_dim dim, const qopt_dim *names, const int64_t *values, int count) {
  if (qopt_dim_is_static(dim))
    return dim;
  for (int i = 0; i < count; i++)
    if (names[i] == dim)
      return values[i];

  qopt_polynomial polynomial = qopt_dim_expand(dim);
  int64_t sum = 0;
  for (int t = 0; t < polynomial.num_terms; t++) {
    int64_t product = polynomial.terms[t].coefficient;
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      if (factor.of == dim)
        return QOPT_DIM_INVALID; // A name that has no value.
      int64_t of = qopt_dim_evaluate(factor.of, names, values, count);
      product = qopt_dim_mul(product, factor.divisor ? qopt_dim_floor_div(of, factor.divisor) : of);
    }
    sum = qopt_dim_add(sum, product);
  }
  return sum;
}

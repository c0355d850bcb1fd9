// Compares the GPU's f64 functions, built for this machine, with libm's long double functions.
// `math_test N` draws N rounds of random arguments for each function, for a longer sweep.
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "lowering/gpu/math/functions.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

_Static_assert(LDBL_MANT_DIG >= 64, "The reference must be more precise than a double.");

static long rounds = 70000;
static unsigned short seed[3];
static double worst; // This is the running test's largest error, in ulps.

// These are special cases, the limits of the functions' ranges, and where their methods change.
static const double edges[] = {
    0,
    DBL_TRUE_MIN,
    DBL_MIN,
    0x1p-537,
    0x1p-54,
    0x1p-53,
    0x1p-28,
    M_LN2 / 2,
    0.5,
    M_SQRT1_2,
    M_PI_4,
    1,
    1.41421356,
    1.5,
    M_PI_2,
    2,
    3,
    M_PI,
    6,
    20,
    50,
    1022 * M_LN2,
    1024 * M_LN2,
    1074 * M_LN2,
    1075 * M_LN2,
    1000,
    1022,
    1024,
    1074,
    1075,
    1100,
    0x1p30,
    0x1p52,
    0x1p53,
    0x1p64,
    0x1.6ac5b262ca1ffp849, // This double is the closest to a multiple of pi/2.
    DBL_MAX,
    INFINITY,
    NAN};
enum { EDGE_CASES = 6 * COUNT(edges) };

// Each edge gives itself and its two neighbours, with both signs.
static double edge_case(int i) {
  double x = edges[i / 6];
  x = i % 3 ? nextafter(x, i % 3 == 1 ? 0 : INFINITY) : x;
  return i % 2 ? -x : x;
}

static double uniform(double low, double high) {
  return low + (high - low) * erand48(seed);
}

static double any_double(void) {
  uint64_t bits = (uint64_t)jrand48(seed) << 32;
  bits |= (uint32_t)jrand48(seed);
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// Returns random digits with either sign, and a magnitude between 2^low and 2^high.
static double sized(int low, int high) {
  int exponent;
  double fraction = frexp(any_double(), &exponent);
  return ldexp(fraction, low + 1 + (int)(nrand48(seed) % (high - low)));
}

// Returns the error in ulps. A NaN, an infinity or a sign that is wrong counts as infinite.
static double error_of(double got, long double exact) {
  if (isnan(got) || isnan(exact))
    return isnan(got) && isnan(exact) ? 0 : INFINITY;
  if (!signbit(got) != !signbit(exact))
    return INFINITY;
  if (isinf(got) || isinf((double)exact) || exact == 0)
    return got == (double)exact ? 0 : INFINITY;
  int exponent = fabsl(exact) < DBL_MIN ? -1022 : ilogbl(exact);
  return (double)ldexpl(fabsl(got - exact), 52 - exponent);
}

typedef struct {
  double (*ours)(double);
  long double (*reference)(long double);
  double low, high; // The function varies most between these.
} Unary;

static void check_unary(const Unary *f, double x) {
  double got = f->ours(x), error = error_of(got, f->reference(x));
  if (error >= 1)
    fail_msg("%a gives %a, not %La", x, got, f->reference(x));
  worst = fmax(worst, error);
}

static void unary_is_within_an_ulp(void **state) {
  const Unary *f = *state;
  for (int i = 0; i < EDGE_CASES; i++)
    check_unary(f, edge_case(i));
  for (long i = 0; i < rounds; i++) {
    check_unary(f, any_double());
    check_unary(f, uniform(f->low, f->high));
    check_unary(f, sized(-1074, -1000));
    check_unary(f, sized(-60, 60));
    check_unary(f, sized(-3, 3));
    check_unary(f, (i % 2 ? 1 : -1) + sized(-53, 0));
    check_unary(f, (double)(rint(sized(0, 40)) * M_PI_2l));
  }
  print_message("The worst error is %.4f ulp.\n", worst);
}

static void check_pow(double x, double y) {
  double got = qopt_math_pow(x, y), error = error_of(got, powl(x, y));
  if (error >= 1)
    fail_msg("pow(%a, %a) gives %a, not %La", x, y, got, powl(x, y));
  worst = fmax(worst, error);
}

static void pow_is_within_an_ulp(void **state) {
  (void)state;
  for (int i = 0; i < EDGE_CASES * EDGE_CASES; i++)
    check_pow(edge_case(i / EDGE_CASES), edge_case(i % EDGE_CASES));
  for (long i = 0; i < rounds; i++) {
    double bases[] = {any_double(), sized(-2, 2), 1 + sized(-53, 0)};
    for (size_t b = 0; b < COUNT(bases); b++) {
      double y = uniform(-1080, 1030) / log2(fabs(bases[b])); // The results span every exponent.
      check_pow(fabs(bases[b]), y);
      check_pow(bases[b], rint(y));
      check_pow(bases[b], i % 2 ? any_double() : sized(-8, 4));
    }
  }
  print_message("The worst error is %.4f ulp.\n", worst);
}

static void check_fmod(double x, double y) {
  if (error_of(qopt_math_fmod(x, y), fmodl(x, y)) != 0)
    fail_msg("fmod(%a, %a) gives %a, not %La", x, y, qopt_math_fmod(x, y), fmodl(x, y));
}

static void fmod_is_exact(void **state) {
  (void)state;
  for (int i = 0; i < EDGE_CASES * EDGE_CASES; i++)
    check_fmod(edge_case(i / EDGE_CASES), edge_case(i % EDGE_CASES));
  for (long i = 0; i < rounds; i++) {
    double x = any_double(), whole = rint(sized(0, 60));
    check_fmod(x, any_double());
    check_fmod(x, x * sized(-40, 1));
    check_fmod(x, sized(-1074, -1000));
    check_fmod(whole, rint(sized(0, 8)));
  }
}

static void powers_of_two_are_exact(void **state) {
  (void)state;
  for (int k = -1074; k < 1024; k++) {
    assert_true(qopt_math_exp2(k) == ldexp(1, k));
    assert_true(qopt_math_log2(ldexp(1, k)) == k);
    assert_true(qopt_math_pow(2, k) == ldexp(1, k));
    assert_true(qopt_math_pow(0.25, -k / 2.0) == ldexp(1, k));
  }
}

// Returns digits^n 2^(exponent n), or NaN if no double holds that.
static double exact_power(double digits, int exponent, int n) {
  double power = 1;
  for (int i = 0; i < n; i++)
    power *= digits;
  double result = ldexp(power, exponent * n);
  return power < 0x1p53 && ldexp(result, -exponent * n) == power ? result : NAN;
}

// The n-th power of a number is its (2^j)-th power raised to n / 2^j.
static void representable_powers_are_exact(void **state) {
  (void)state;
  long checked = 0;
  for (long i = 0; i < 5 * rounds; i++) {
    int n = (int)exp2(uniform(0, 5.1)), root = 1 << (i % 4), most = n > root ? n : root;
    double digits = floor(exp2(uniform(0, 53.0 / most)));
    int exponent = (int)uniform(-1074.0 / most, 1024.0 / most);
    double x = exact_power(digits, exponent, root), power = exact_power(digits, exponent, n);
    if (isnan(x) || isnan(power))
      continue;
    if (qopt_math_pow(x, (double)n / root) != power)
      fail_msg("pow(%a, %d / %d) is not %a", x, n, root, power);
    checked++;
  }
  assert_true(checked > 4 * rounds);
}

static int start_afresh(void **state) {
  (void)state;
  seed[0] = seed[1] = seed[2] = 1;
  worst = 0;
  return 0;
}

#define TEST(function) cmocka_unit_test_setup(function, start_afresh)
#define UNARY(name, low, high)                                                                     \
  {                                                                                                \
    #name, unary_is_within_an_ulp, start_afresh, NULL, &(Unary) {                                  \
      qopt_math_##name, name##l, low, high                                                         \
    }                                                                                              \
  }

int main(int argc, char **argv) {
  if (argc > 1)
    rounds = strtol(argv[1], NULL, 10);
  const struct CMUnitTest tests[] = {
      UNARY(exp, -750, 715),
      UNARY(exp2, -1080, 1030),
      UNARY(expm1, -60, 715),
      UNARY(log, 0, 4),
      UNARY(log2, 0, 4),
      UNARY(log1p, -1, 3),
      UNARY(tanh, -21, 21),
      UNARY(erf, -7, 7),
      UNARY(sin, -1e6, 1e6),
      UNARY(cos, -1e6, 1e6),
      TEST(pow_is_within_an_ulp),
      TEST(fmod_is_exact),
      TEST(powers_of_two_are_exact),
      TEST(representable_powers_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

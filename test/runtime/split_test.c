// Byte products whose activations are split, against plain sums. With VNNI nothing is split, and
// the same cases run on that kernel.
#include "runtime/status.h"
#include "test/runtime/conv_support.h"

#include <stdlib.h>

typedef qopt_matmul_operand form;

/// Codes drawn from `spread` values give sums of `steps`, in rows and in images.
static const struct {
  int row_spread, image_spread, steps;
} spreads[] = {{9, 9, 8}, {70, 44, 4}, {130, 90, 2}, {256, 256, 0}};

static int expected_steps(int steps) {
  return current_isa() == QOPT_ISA_AVX2 || current_isa() == QOPT_ISA_AVX512 ? steps : 0;
}

/// The first two columns have the weights that come nearest to overflowing.
static void make_extreme(matrix *w) {
  for (int64_t k = 0; k < w->k; k++)
    for (int column = 0; column < 2; column++)
      set_value(w, column, k, lowest_code(w->form.format) + column * 255);
}

/// A code that a sample did not foresee: the far ends, any at all, or one near a sum's budget.
static int surprising_code(int64_t kind, int centre) {
  if (kind % 4 == 0)
    return (int)random_below(2) * 255;
  if (kind % 4 == 1)
    return (int)random_below(256);
  int budget = centre ? 127 : 254, parts = 1 << random_below(3);
  int distance = random_below(4) ? 0 : budget / parts - 1 + (int)random_below(4);
  return (int)fmin(255, fmax(0, centre && random_below(2) ? centre - distance : centre + distance));
}

static void check_rows(form a, form w, int64_t m, int64_t n, int64_t k, int transposes) {
  for (int i = 0; i < QOPT_COUNT(spreads); i++) {
    problem p = problem_create(a, w, m, n, k, transposes);
    make_extreme(&p.w);
    int spread = spreads[i].row_spread;
    for (int64_t row = 0; row < m; row++) {
      bool is_surprise = m > 64 && (row < 4 || row >= m - 4);
      int lowest = (int)random_below(257 - spread);
      for (int64_t at = 0; at < k; at++)
        set_value(&p.a, row, at,
                  lowest_code(a.format) + (is_surprise ? surprising_code(row, 128)
                                                       : lowest + (int)random_below(spread)));
    }
    qopt_matmul matmul = matmul_of(&p);
    qopt_matmul_data data = data_of(&p.a);
    assert_int_equal(qopt_matmul_split_steps(&matmul, current_isa(), m, &data),
                     expected_steps(spreads[i].steps));
    check(&p);
    p.result_format = QOPT_I32;
    check(&p);
    problem_destroy(&p);
  }
}

static void rows_of_every_spread(void **state) {
  (void)state;
  const form symmetric = {QOPT_I8, QOPT_F32, 1}, asymmetric = {QOPT_U8, QOPT_F32, 1, 0, QOPT_U8};
  check_rows(symmetric, symmetric, 96, 64, 1024, 0);
  check_rows(asymmetric, symmetric, 101, 70, 1019, 0);
  check_rows(symmetric, asymmetric, 99, 45, 301, TRANSPOSE_A | TRANSPOSE_W);
  check_rows(asymmetric, asymmetric, 5, 830, 200, 0);
  check_rows((form){QOPT_U8, QOPT_F32, 0, 0, QOPT_I32}, symmetric, 601, 9, 210, 0);
}

static void four_bit_rows(void **state) {
  (void)state;
  problem p =
      problem_create((form){QOPT_I4, QOPT_F32, 1, 0, QOPT_I4}, (form){QOPT_I8}, 70, 70, 77, 0);
  qopt_matmul matmul = matmul_of(&p);
  qopt_matmul_data data = data_of(&p.a);
  assert_int_equal(qopt_matmul_split_steps(&matmul, current_isa(), 70, &data), expected_steps(8));
  check(&p);
  problem_destroy(&p);
}

// ---- Images ----

static void check_images(geometry of, qopt_format format, int32_t zero_point) {
  for (int i = 0; i < QOPT_COUNT(spreads); i++) {
    convolution conv = convolution_create(of, format, &zero_point);
    matrix *image = &conv.image.a;
    make_extreme(&conv.filters.w);
    for (int64_t row = 0; row < image->rows; row++)
      for (int64_t c = 0; c < of.channels; c++) {
        int code = row >= image->rows - 4 ? surprising_code(row, 0)
                                          : (int)random_below(spreads[i].image_spread);
        set_value(image, row, c, lowest_code(format) + code);
      }
    assert_false(qopt_conv_uses_winograd(&conv.call, current_isa()));
    assert_int_equal(qopt_conv_split_steps(&conv.call, current_isa()),
                     of.channels % 32 ? 0 : expected_steps(spreads[i].steps));
    check_convolution(&conv.call);
    convolution_destroy(&conv);
  }
}

static void images_of_every_spread(void **state) {
  (void)state;
  check_images((geometry){2, 13, 15, 64, 70, {1, 1, 1, 0}}, QOPT_U8, 0);
  check_images((geometry){3, 12, 11, 96, 9, {3, 1, 2, 2}}, QOPT_U8, 3);
  check_images((geometry){1, 21, 19, 32, 8, {3, 2, 2, 3}, true}, QOPT_I8, -128);
  check_images((geometry){120, 3, 3, 64, 5, {3, 1, 1, 0}}, QOPT_U8, 0); // A window spans its lines.
  check_images((geometry){1, 20, 20, 544, 4, {1, 2, 1, 1}}, QOPT_U8,
               255); // Padding is all outliers.
  check_images((geometry){1, 9, 9, 48, 8, {3, 1, 1, 1}}, QOPT_U8, 0);
}

int main(void) {
  setenv("QOPT_ONEDNN", "never", 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rows_of_every_spread),
      cmocka_unit_test(four_bit_rows),
      cmocka_unit_test(images_of_every_spread),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

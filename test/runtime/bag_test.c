#include "runtime/kernels/bag/bag.h"
#include "runtime/status.h"
#include "test/runtime/kernel_support.h"

enum { ROWS = 50, BAGS = 40, INDICES = 300 };

static void check_results(const qopt_bag *bag, const qopt_bag_data *data, const float *out) {
  for (int64_t i = 0; i < data->num_bags * bag->dim; i++) {
    int64_t index = i / bag->dim, count = 0, end = data->num_indices;
    if (index + 1 < data->num_bags || bag->includes_last_offset)
      end = (int64_t)qopt_format_load(bag->offset_format, data->offsets, index + 1);
    double sum = 0, magnitude = 0;
    for (int64_t at = (int64_t)qopt_format_load(bag->offset_format, data->offsets, index); at < end;
         at++) {
      int64_t row = (int64_t)qopt_format_load(bag->index_format, data->indices, at);
      if (row == bag->padding_index)
        continue;
      double term = qopt_format_load(bag->format, data->table, row * bag->dim + i % bag->dim);
      term -= data->zero_points ? data->zero_points[bag->is_per_row ? row : 0] : 0;
      term *= data->scales ? data->scales[bag->is_per_row ? row : 0] : 1;
      term *= data->sample_weights ? data->sample_weights[at] : 1;
      sum += term;
      magnitude += fabs(term);
      count++;
    }
    double expected = bag->is_mean && count ? sum / (double)count : sum;
    assert_true(out[i] == expected || fabs(out[i] - expected) <= 0x1p-20 * magnitude ||
                (isnan(expected) && isnan(out[i])));
  }
}

static void check_random(qopt_format format, int64_t dim) {
  qopt_bag bag = {.dim = dim, .format = format};
  bag.is_per_row = random_below(2);
  bag.index_format = QOPT_I32 + random_below(2);
  bag.offset_format = QOPT_I32 + random_below(2);
  bag.is_mean = random_below(2);
  bag.includes_last_offset = random_below(2);
  bag.padding_index = (int64_t)random_below(3) - 1;

  void *table = guarded_create(qopt_format_bytes(format, ROWS * dim));
  void *indices = guarded_create(qopt_format_bytes(bag.index_format, INDICES));
  float *out = guarded_create(BAGS * dim * sizeof *out), factors[INDICES];
  int64_t offsets[BAGS + 1];
  int32_t zero_points[ROWS];
  for (int64_t i = 0; i < ROWS * dim; i++)
    qopt_code_store(format, table, i, random_code(format));
  for (int i = 0; i < INDICES; i++) {
    qopt_code_store(bag.index_format, indices, i, random_below(ROWS));
    factors[i] = (float)random_below(1000) * 0.003F;
    zero_points[i % ROWS] = (int32_t)random_below(100);
  }
  for (int i = 0, offset = 0; i <= BAGS; i++, offset += (int)random_below(INDICES / BAGS))
    qopt_code_store(bag.offset_format, offsets, i, offset);
  memset(out, 0x7B, BAGS * dim * sizeof *out);

  qopt_bag_data data = {table, ROWS, NULL, NULL, indices, INDICES, offsets, BAGS, NULL};
  data.scales = random_below(4) ? factors + ROWS : NULL;
  data.zero_points = !qopt_format_is_float(format) && random_below(2) ? zero_points : NULL;
  data.sample_weights = random_below(2) ? factors : NULL;
  assert_int_equal(qopt_bag_run(&bag, &data, out), QOPT_OK);
  check_results(&bag, &data, out);
  guarded_destroy(table, qopt_format_bytes(format, ROWS * dim));
  guarded_destroy(indices, qopt_format_bytes(bag.index_format, INDICES));
  guarded_destroy(out, BAGS * dim * sizeof *out);
}

static void every_format_and_option(void **state) {
  (void)state;
  const qopt_format formats[] = {QOPT_E4M3, QOPT_E5M2, QOPT_E4M3FNUZ, QOPT_E5M2FNUZ, QOPT_I8,
                                 QOPT_U8,   QOPT_F16,  QOPT_BF16,     QOPT_F32};
  const int64_t dims[] = {0, 1, 3, 16, 37, 64, 128, 211};
  for (int i = 0; i < 2 * QOPT_COUNT(formats); i++)
    for (int j = 0; j < QOPT_COUNT(dims); j++)
      check_random(formats[i / 2], dims[j]);
}

static void every_code_decodes(void **state) {
  (void)state;
  uint8_t table[256];
  float out[256];
  int32_t zero = 0;
  for (int code = 0; code < 256; code++)
    table[code] = code;
  for (qopt_format format = QOPT_E4M3; format <= QOPT_E5M2FNUZ; format++) {
    qopt_bag bag = {256, format, 0, QOPT_I32, QOPT_I32, 0, 0, -1};
    qopt_bag_data data = {table, 1, NULL, NULL, &zero, 1, &zero, 1, NULL};
    assert_int_equal(qopt_bag_run(&bag, &data, out), QOPT_OK);
    check_results(&bag, &data, out);
  }
}

static void factors_beyond_f32(void **state) {
  (void)state;
  uint8_t table[64];
  float out[64], scale = 0x1p125F;
  int32_t zero = 0;
  memset(table, 0x01, sizeof table);
  qopt_bag bag = {64, QOPT_E4M3, 0, QOPT_I32, QOPT_I32, 0, 0, -1};
  qopt_bag_data data = {table, 1, &scale, NULL, &zero, 1, &zero, 1, NULL};
  assert_int_equal(qopt_bag_run(&bag, &data, out), QOPT_OK);
  assert_true(out[0] == 0x1p116F && out[63] == 0x1p116F);
}

static void bad_positions_are_named(void **state) {
  (void)state;
  const struct {
    int64_t indices[3], offsets[2];
    const char *message;
  } cases[] = {
      {{0, 4, 1}, {0, 1}, "embedding bag: indices[1] is 4, but the table has 4 rows"},
      {{0, 1, -1}, {0, 1}, "embedding bag: indices[2] is -1, but the table has 4 rows"},
      {{0, 1, 2}, {1, 2}, "embedding bag: offsets[0] is 1, but must be from 0 to 0"},
      {{0, 1, 2}, {0, 4}, "embedding bag: offsets[1] is 4, but must be from 0 to 3"},
      {{0, 1, 2}, {0, -2}, "embedding bag: offsets[1] is -2, but must be from 0 to 3"},
  };
  const int8_t table[4] = {1, 2, 3, 4};
  qopt_bag bag = {1, QOPT_I8, 0, QOPT_I64, QOPT_I64, 0, 0, -1};
  for (int i = 0; i < QOPT_COUNT(cases); i++) {
    float out[2] = {7, 7};
    qopt_bag_data data = {table, 4, NULL, NULL, cases[i].indices, 3, cases[i].offsets, 2, NULL};
    assert_int_equal(qopt_bag_run(&bag, &data, out), QOPT_INVALID_ARGUMENT);
    assert_string_equal(qopt_last_error(), cases[i].message);
    assert_true(out[0] == 7 && out[1] == 7);
  }
  bag.format = QOPT_I4;
  assert_int_equal(qopt_bag_check(&bag), QOPT_UNSUPPORTED);
  assert_string_equal(qopt_last_error(), "no embedding bag kernel takes a table of i4");
  assert_string_equal(qopt_bag_describe(QOPT_ISA_PORTABLE), "bag.portable");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_format_and_option),
      cmocka_unit_test(every_code_decodes),
      cmocka_unit_test(factors_beyond_f32),
      cmocka_unit_test(bad_positions_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

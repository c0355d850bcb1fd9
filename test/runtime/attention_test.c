// The attention kernels against sums in double.
#include "runtime/kernels/attention/attention.h"
#include "runtime/status.h"
#include "test/runtime/kernel_support.h"

#include <stdlib.h>

typedef enum mask_kind { NONE, CAUSAL, RANDOM, WINDOW, BIAS, MASK_KINDS } mask_kind;

static size_t bytes_of(const qopt_attention_operand *operand, int64_t batch) {
  return qopt_format_bytes((qopt_format)operand->format, batch * operand->batch_stride);
}

/// Stored as [batch, row, head, column].
static qopt_attention_operand create_operand(qopt_format format, int64_t batch, int64_t heads,
                                             int64_t rows, int64_t columns) {
  static const float small = 0x1p-7F, offset = 3;
  qopt_attention_operand operand = {NULL, format, rows * heads * columns, columns, heads * columns};
  void *data = guarded_create(bytes_of(&operand, batch));
  for (int64_t i = 0; i < batch * operand.batch_stride; i++)
    qopt_code_store(format, data, i, format == QOPT_BOOL ? random_below(2) : random_code(format));
  operand.data = data;
  operand.scale = qopt_format_bits(format) == 8 && format != QOPT_BOOL ? &small : NULL;
  operand.zero_point = format == QOPT_U8 ? &offset : NULL;
  return operand;
}

static double element(const qopt_attention_operand *x, int64_t batch, int64_t head, int64_t row,
                      int64_t column) {
  double code = qopt_format_load((qopt_format)x->format, x->data,
                                 batch * x->batch_stride + head * x->head_stride +
                                     row * x->row_stride + column);
  return (code - (x->zero_point ? *x->zero_point : 0)) * (x->scale ? *x->scale : 1);
}

static void add_mask(qopt_attention_call *call, mask_kind kind) {
  call->is_causal = kind == CAUSAL || (kind == BIAS && call->queries % 2);
  if (kind < RANDOM)
    return;
  qopt_format format = kind == BIAS ? (qopt_format)call->query.format : QOPT_BOOL;
  call->mask = create_operand(format, call->batch, call->heads, call->queries, call->keys);
  for (int64_t i = 0; kind != RANDOM && i < call->batch * call->mask.batch_stride; i++) {
    int64_t distance = i % call->keys - 3 * (i / call->mask.row_stride % call->queries) - 70;
    if (kind == WINDOW || distance > 0)
      qopt_format_store(format, (void *)call->mask.data, i,
                        kind == WINDOW ? labs(distance) < 5 : -INFINITY, false);
  }
}

static double weight_of(const qopt_attention_call *c, int64_t batch, int64_t head, int64_t query,
                        int64_t key) {
  double mask = c->mask.data ? element(&c->mask, batch, head, query, key) : 0, score = 0;
  for (int64_t d = 0; d < c->depth; d++)
    score += element(&c->query, batch, head, query, d) *
             element(&c->key, batch, head / (c->heads / c->key_heads), key, d);
  if (c->is_causal && key > query)
    return 0;
  return exp(score * c->scale) * (c->mask.format == QOPT_BOOL ? mask : exp(mask));
}

static void check_row(const qopt_attention_call *c, int64_t row, const float *out) {
  int64_t head = row % c->heads, query = row / c->heads % c->queries,
          batch = row / c->heads / c->queries;
  double sums[128] = {0}, magnitudes[128] = {0}, total = 0;
  for (int64_t key = 0; key < c->keys; key++) {
    double weight = weight_of(c, batch, head, query, key);
    total += weight;
    for (int64_t d = 0; d < c->value_depth; d++) {
      double term = weight * element(&c->value, batch, head / (c->heads / c->key_heads), key, d);
      sums[d] += term;
      magnitudes[d] += fabs(term);
    }
  }
  double tolerance = c->key.format == QOPT_BF16 ? 0x1.1p-8 : 1e-5;
  for (int64_t d = 0; d < c->value_depth; d++)
    assert_true(total              ? fabs(out[d] * total - sums[d]) <= tolerance * magnitudes[d]
                : c->nan_if_hidden ? isnan(out[d])
                                   : out[d] == 0);
}

static void check_call(const qopt_attention_call *call) {
  int64_t rows = call->batch * call->queries * call->heads;
  size_t bytes = rows * call->value_depth * sizeof(float);
  float *out = guarded_create(bytes), *alone = guarded_create(bytes);
  qopt_set_threads(3);
  assert_int_equal(qopt_attention_run(call, out), QOPT_OK);
  qopt_set_threads(1);
  assert_int_equal(qopt_attention_run(call, alone), QOPT_OK);
  assert_memory_equal(out, alone, bytes);
  for (int64_t row = 0; row < rows; row += 1 + rows / 60)
    check_row(call, row, out + row * call->value_depth);
  guarded_destroy(out, bytes);
  guarded_destroy(alone, bytes);
}

static void check_shape(qopt_attention_call c, qopt_format format, mask_kind mask) {
  if (!is_in_sample())
    return;
  c.query = create_operand(qopt_format_bits(format) == 8 ? QOPT_F32 : format, c.batch, c.heads,
                           c.queries, c.depth);
  c.key = create_operand(format, c.batch, c.key_heads, c.keys, c.depth);
  c.value = create_operand(format, c.batch, c.key_heads, c.keys, c.value_depth);
  c.scale = 0.25;
  add_mask(&c, mask);
  check_call(&c);
  const qopt_attention_operand *all[] = {&c.query, &c.key, &c.value, &c.mask};
  for (int k = 0; k < QOPT_COUNT(all) && all[k]->data; k++)
    guarded_destroy(all[k]->data, bytes_of(all[k], c.batch));
}

static void every_format_mask_and_regime(void **state) {
  (void)state;
  const qopt_format formats[] = {QOPT_F32, QOPT_BF16, QOPT_F16, QOPT_U8, QOPT_E4M3};
  // batch, heads, key heads, queries, keys, depth, value depth
  const qopt_attention_call shapes[] = {{1, 6, 2, 1, 200, 64, 64},  {2, 2, 2, 8, 77, 5, 19},
                                        {1, 3, 1, 45, 131, 32, 48}, {2, 1, 1, 9, 1, 1, 1},
                                        {1, 2, 2, 97, 64, 37, 7},   {1, 1, 1, 20, 0, 8, 8}};
  for (int i = 0; i < QOPT_COUNT(formats) * QOPT_COUNT(shapes) * MASK_KINDS; i++) {
    qopt_attention_call c = shapes[i / QOPT_COUNT(formats) / MASK_KINDS];
    c.nan_if_hidden = i % 2;
    check_shape(c, formats[i % QOPT_COUNT(formats)],
                (mask_kind)(i / QOPT_COUNT(formats) % MASK_KINDS));
  }
}

/// Each of two heads has several blocks of rows.
static void more_tiles_than_are_kept(void **state) {
  (void)state;
  if (sample_period() > 1)
    skip();
  const qopt_attention_call shape = {2, 1, 1, 140, 390, 128, 128};
  check_shape(shape, QOPT_F32, NONE);
  check_shape(shape, QOPT_BF16, RANDOM);
  check_shape(shape, QOPT_BF16, CAUSAL);
}

/// The windows and biases hide whole sections, and the last section has one key.
static void few_queries_split_their_keys(void **state) {
  (void)state;
  const qopt_format formats[] = {QOPT_F32, QOPT_BF16, QOPT_E4M3};
  const qopt_attention_call shapes[] = {{2, 4, 1, 1, 1025, 24, 19}, {1, 2, 2, 8, 600, 16, 32}};
  for (int i = 0; i < QOPT_COUNT(formats) * QOPT_COUNT(shapes) * MASK_KINDS; i++)
    check_shape(shapes[i / QOPT_COUNT(formats) / MASK_KINDS], formats[i % QOPT_COUNT(formats)],
                (mask_kind)(i / QOPT_COUNT(formats) % MASK_KINDS));
  const qopt_attention_call llama = {1, 32, 8, 1, 4096, 128, 128};
  assert_int_equal(qopt_attention_tasks(&llama, QOPT_ISA_PORTABLE), 128);
}

/// The first head sees no key, and the second only the last. The third meets a NaN.
static void sections_keep_hidden_rows_and_nan(void **state) {
  (void)state;
  enum { KEYS = 600 };
  static float keys[KEYS], values[KEYS];
  static bool visible[3][KEYS];
  const float queries[] = {1, 1, 1};
  keys[300] = NAN;
  values[KEYS - 1] = 5;
  visible[1][KEYS - 1] = visible[2][0] = visible[2][300] = true;
  for (int nan_if_hidden = 0; nan_if_hidden < 2; nan_if_hidden++) {
    const qopt_attention_call c = {1,
                                   3,
                                   1,
                                   1,
                                   KEYS,
                                   1,
                                   1,
                                   .query = {queries, QOPT_F32, 0, 1},
                                   .key = {keys, QOPT_F32, 0, 0, 1},
                                   .value = {values, QOPT_F32, 0, 0, 1},
                                   .mask = {visible, QOPT_BOOL, 0, KEYS},
                                   .scale = 1,
                                   .nan_if_hidden = nan_if_hidden};
    float out[3];
    assert_int_equal(qopt_attention_run(&c, out), QOPT_OK);
    assert_true(nan_if_hidden ? isnan(out[0]) : out[0] == 0);
    assert_true(out[1] == 5 && isnan(out[2]));
  }
}

/// The keys and values past the visible ones lie on a page that cannot be read.
static void hidden_keys_are_not_read(void **state) {
  (void)state;
  enum { FILLED = 70, CAPACITY = 130, DEPTH = 16 };
  bool visible[CAPACITY] = {0};
  memset(visible, true, FILLED);
  for (int64_t queries = 1; queries < 40; queries += 19) {
    qopt_attention_call c = {1, 1, 1, queries, CAPACITY, DEPTH, DEPTH, .scale = 1};
    c.query = create_operand(QOPT_F32, 1, 1, queries, DEPTH);
    c.key = c.value = create_operand(QOPT_F32, 1, 1, FILLED, DEPTH);
    c.mask = (qopt_attention_operand){visible, QOPT_BOOL};
    float out[40 * DEPTH];
    assert_int_equal(qopt_attention_run(&c, out), QOPT_OK);
    c.keys = FILLED;
    check_row(&c, 0, out);
    guarded_destroy(c.query.data, bytes_of(&c.query, 1));
    guarded_destroy(c.key.data, bytes_of(&c.key, 1));
  }
}

static void kernels_are_named(void **state) {
  (void)state;
  qopt_attention_call c = {
      .query.format = QOPT_BF16, .key.format = QOPT_BF16, .value.format = QOPT_BF16};
  assert_string_equal(qopt_attention_describe(&c, QOPT_ISA_PORTABLE), "attention.dot-f32.portable");
  assert_string_equal(qopt_attention_describe(&c, QOPT_ISA_AVX512_BF16),
                      "attention.dot-bf16.avx512-bf16");
  assert_string_equal(qopt_attention_describe(&c, QOPT_ISA_NEON_I8MM),
                      "attention.dot-bf16.neon-i8mm");
  assert_string_equal(qopt_attention_describe(&c, QOPT_ISA_NEON_DOTPROD), "attention.dot-f32.neon");
  c.value.format = QOPT_E4M3;
  assert_string_equal(qopt_attention_describe(&c, QOPT_ISA_AVX512_BF16),
                      "attention.dot-f32.avx512");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_format_mask_and_regime),
      cmocka_unit_test(more_tiles_than_are_kept),
      cmocka_unit_test(few_queries_split_their_keys),
      cmocka_unit_test(sections_keep_hidden_rows_and_nan),
      cmocka_unit_test(hidden_keys_are_not_read),
      cmocka_unit_test(kernels_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

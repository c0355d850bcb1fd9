#include "runtime/status.h"
#include "test/runtime/matmul_support.h"

#include <stdlib.h>

typedef qopt_matmul_operand form;

static const form f32 = {QOPT_F32}, bf16 = {QOPT_BF16};
static const form fp8_rows = {QOPT_E4M3, QOPT_F32, 1, 0},
                  fp8_tiles = {QOPT_E4M3, QOPT_F32, 128, 128};
static const form mxfp8 = {QOPT_E4M3, QOPT_E8M0, 1, 32}, mxfp4 = {QOPT_E2M1, QOPT_E8M0, 1, 32};
static const form nvfp4 = {QOPT_E2M1, QOPT_E4M3, 1, 16};
static const form int8_rows = {QOPT_I8, QOPT_F32, 1, 0};
static const form int8_asymmetric = {QOPT_I8, QOPT_F32, 1, 0, QOPT_I8};
static const form int4_groups = {QOPT_I4, QOPT_BF16, 1, 32};

static void check_random(form a, form w, int64_t m, int64_t n, int64_t k, int transposes) {
  if (!is_in_sample())
    return;
  problem p = problem_create(a, w, m, n, k, transposes);
  check(&p);
  if (!qopt_format_is_float(a.format) && !qopt_format_is_float(w.format)) {
    p.result_format = QOPT_I32;
    qopt_matmul matmul = matmul_of(&p);
    if (qopt_matmul_check(&matmul) == QOPT_OK)
      check(&p);
  }
  problem_destroy(&p);
}

static void every_pair_of_forms(void **state) {
  (void)state;
  const form forms[] = {f32,
                        bf16,
                        {QOPT_F16},
                        {QOPT_F16, QOPT_F32, 1, 0},
                        {QOPT_E4M3},
                        {QOPT_E4M3, QOPT_F32},
                        fp8_rows,
                        fp8_tiles,
                        mxfp8,
                        {QOPT_E5M2, QOPT_F32, 1, 128},
                        {QOPT_E4M3FNUZ, QOPT_F16, 1, 48},
                        {QOPT_E5M2FNUZ, QOPT_BF16, 1, 0},
                        {QOPT_E2M3, QOPT_E8M0, 1, 32},
                        {QOPT_E3M2, QOPT_E8M0, 1, 32},
                        mxfp4,
                        nvfp4,
                        {QOPT_E2M1, QOPT_E4M3, 16, 16},
                        {QOPT_E2M1, QOPT_F32, 1, 16},
                        {QOPT_I8},
                        int8_rows,
                        int8_asymmetric,
                        {QOPT_I8, QOPT_F32, 3, 7},
                        {QOPT_U8, QOPT_F32, 0, 0, QOPT_I32},
                        {QOPT_U8, QOPT_F16, 1, 64, QOPT_U8},
                        int4_groups,
                        {QOPT_I4, QOPT_F32, 1, 256, QOPT_I4},
                        {QOPT_U4, QOPT_F32, 1, 24, QOPT_U4},
                        {QOPT_U4, QOPT_F32, 5, 0, QOPT_I8},
                        {QOPT_U4, QOPT_F32, 1, 10, QOPT_I32}};
  for (int a = 0; a < QOPT_COUNT(forms); a++)
    for (int w = 0; w < QOPT_COUNT(forms); w++) {
      check_random(forms[a], forms[w], 1 + random_below(4), 1 + random_below(80),
                   1 + random_below(600), (int)random_below(4));
      check_random(forms[a], forms[w], 5 + random_below(12), 1 + random_below(80),
                   1 + random_below(600), (int)random_below(4));
    }
}

/// Calls `test` with the pairs that models use.
static void for_common_pairs(void (*test)(form a, form w)) {
  const form pairs[][2] = {{f32, f32},
                           {bf16, bf16},
                           {fp8_rows, fp8_rows},
                           {{QOPT_E4M3, QOPT_F32, 1, 128}, fp8_tiles},
                           {mxfp8, mxfp8},
                           {bf16, mxfp4},
                           {nvfp4, nvfp4},
                           {int8_asymmetric, int8_rows},
                           {int8_asymmetric, int4_groups}};
  for (int i = 0; i < QOPT_COUNT(pairs); i++)
    test(pairs[i][0], pairs[i][1]);
}

static void check_shapes(form a, form w) {
  const int64_t shapes[][3] = {{0, 5, 7},     {3, 0, 7},      {3, 70, 0},    {1, 1, 1},
                               {1, 192, 576}, {2, 131, 1031}, {4, 128, 512}, {50, 130, 258},
                               {67, 64, 96},  {1100, 3, 33},  {7, 5, 4099}};
  for (int i = 0; i < QOPT_COUNT(shapes); i++)
    for (int transposes = 0; transposes < 4; transposes += 3)
      check_random(a, w, shapes[i][0], shapes[i][1], shapes[i][2], transposes);
}

static void empty_ragged_and_large_shapes(void **state) {
  (void)state;
  for_common_pairs(check_shapes);
  check_random(f32, int8_rows, 700, 2, 3000, 0); // More than one pass over the rows.
}

static void check_threads(form a, form w) {
  if (!is_in_sample())
    return;
  for (int64_t m = 1; m < 200; m += 98) {
    problem p = problem_create(a, w, m, 150, 700, 0);
    qopt_set_threads(1);
    float *alone = multiply(&p, true);
    for (int threads = 2; threads <= 5; threads += 3) {
      qopt_set_threads(threads);
      float *shared = multiply(&p, true);
      assert_memory_equal(alone, shared, m * 150 * sizeof(float));
      free(shared);
    }
    qopt_set_threads(0);
    free(alone);
    problem_destroy(&p);
  }
}

static void same_bits_for_any_thread_count(void **state) {
  (void)state;
  for_common_pairs(check_threads);
}

/// Five threads share the sections of two strips, one of which has an unusual column.
static void check_sections(form a, form w) {
  if (!is_in_sample())
    return;
  enum { N = 70, K = 2304 };
  for (int64_t m = 1; m < 10; m += 6) {
    problem p = problem_create(a, w, m, N, K, 0);
    if (w.scale_format && m == 1)
      set_scale(&p.w, 1, 0, 0x1p40);
    qopt_set_threads(1);
    float *alone = multiply(&p, true);
    qopt_set_threads(5);
    float *shared = multiply(&p, true);
    assert_memory_equal(alone, shared, m * N * sizeof(float));
    check(&p);
    qopt_set_threads(0);
    free(alone);
    free(shared);
    problem_destroy(&p);
  }
}

static void same_bits_when_threads_share_a_strip(void **state) {
  (void)state;
  for_common_pairs(check_sections);
  const qopt_matmul down = {4096, 14336, {QOPT_I8}, {QOPT_I4, QOPT_BF16, 1, 32}, QOPT_F32};
  assert_int_equal(qopt_matmul_tasks(&down, QOPT_ISA_PORTABLE, 1), 64 * 14);
  assert_int_equal(qopt_matmul_tasks(&down, QOPT_ISA_PORTABLE, 512), 64 * 21);
}

/// The last rows and columns alone give the same bits as they do beside others, even odd ones.
static void check_neighbours(form a, form w) {
  enum { M = 9, N = 150, K = 640, SKIPPED = 128 };
  problem p = problem_create(a, w, M, N, K, 0);
  set_value(&p.w, 0, 0, NAN);
  if (w.scale_format)
    set_scale(&p.w, 1, 0, 0x1p100);
  float *all = multiply(&p, true);
  for (int64_t skipped = w.block_rows > 1 ? SKIPPED : 3; skipped <= SKIPPED; skipped += 125) {
    problem part = p;
    part.a.rows = 1;
    part.w.rows -= skipped;
    part.w.codes = (char *)p.w.codes + qopt_format_bytes(w.format, skipped * K);
    if (w.scale_format)
      part.w.scales = (char *)p.w.scales +
                      qopt_format_bytes(w.scale_format, skipped / w.block_rows * p.w.groups);
    float *some = multiply(&part, true);
    assert_memory_equal(all + skipped, some, (N - skipped) * sizeof(float));
    free(some);
  }
  free(all);
  problem_destroy(&p);
}

static void same_bits_beside_any_rows_and_columns(void **state) {
  (void)state;
  for_common_pairs(check_neighbours);
}

static void every_code_decodes(void **state) {
  (void)state;
  const qopt_format formats[] = {QOPT_E4M3, QOPT_E5M2, QOPT_E4M3FNUZ, QOPT_E5M2FNUZ, QOPT_E2M3,
                                 QOPT_E3M2, QOPT_E2M1, QOPT_I4,       QOPT_U8};
  for (int i = 0; i < QOPT_COUNT(formats); i++)
    for (int side = 0; side < 4; side++) {
      form narrow = {formats[i]}, wide = side & 2 ? f32 : bf16;
      problem p = side & 1 ? problem_create(narrow, wide, 256, 1, 1, 0)
                           : problem_create(wide, narrow, 1, 256, 1, 0);
      for (int code = 0; code < 256; code++)
        qopt_code_store(formats[i], side & 1 ? p.a.codes : p.w.codes, code, code);
      check(&p);
      problem_destroy(&p);
    }
}

static void extreme_scales(void **state) {
  (void)state;
  const form forms[] = {mxfp8, mxfp4, fp8_rows, int8_rows, int4_groups};
  const double scales[][2] = {{0x1p-127, 0x1p100}, {0x1p100, 0x1p-127}, {NAN, 1}, {1, NAN},
                              {0x1p-60, 0x1p-55},  {0x1p-100, 1}};
  for (int i = 0; i < QOPT_COUNT(forms); i++)
    for (int j = 0; j < QOPT_COUNT(scales); j++) {
      problem p = problem_create(forms[i], forms[i], 1 + j % 2 * 6, 70, 32, 0);
      for (int64_t row = 0; row < p.a.rows; row++)
        set_scale(&p.a, row, 0, scales[j][0]);
      for (int64_t row = 0; row < p.w.rows; row++)
        set_scale(&p.w, row, 0, scales[j][1]);
      check(&p);
      problem_destroy(&p);
    }
}

static void blocks_of_zeros_with_the_smallest_scale(void **state) {
  (void)state;
  problem p = problem_create(mxfp8, mxfp8, 3, 5, 64, 0);
  for (int k = 0; k < 32; k++) {
    set_value(&p.a, 1, k, 0);
    set_value(&p.w, 2, 32 + k, 0);
  }
  set_scale(&p.a, 1, 0, 0x1p-127);
  set_scale(&p.w, 2, 32, 0x1p-127);
  check(&p);
  problem_destroy(&p);
}

static void extreme_activations(void **state) {
  (void)state;
  const double values[] = {0x1p125, 0x1p-130, INFINITY, NAN}, scales[] = {0x1p-30, 0x1p30, 1, 1};
  for (int i = 0; i < 2 * QOPT_COUNT(values); i++) {
    problem p = problem_create(i % 2 ? f32 : bf16, fp8_rows, 1, 9, 3, 0);
    for (int k = 0; k < 3; k++)
      set_value(&p.a, 0, k, values[i / 2]);
    for (int row = 0; row < 9; row++)
      set_scale(&p.w, row, 0, scales[i / 2]);
    check(&p);
    problem_destroy(&p);
  }
}

static void integer_sums_do_not_saturate(void **state) {
  (void)state;
  const struct {
    qopt_format a, w, result;
    double a_value, w_value;
    int64_t k;
  } cases[] = {{QOPT_U8, QOPT_I8, QOPT_I32, 255, 127, 2},
               {QOPT_I8, QOPT_I8, QOPT_I32, -128, -128, 5000},
               {QOPT_I8, QOPT_U4, QOPT_I32, -128, 15, 5000},
               {QOPT_U8, QOPT_U8, QOPT_F32, 255, 255, 40000}};
  for (int i = 0; i < 2 * QOPT_COUNT(cases); i++) {
    problem p = problem_create((form){cases[i / 2].a}, (form){cases[i / 2].w}, i % 2 ? 6 : 1, 1,
                               cases[i / 2].k, 0);
    p.result_format = cases[i / 2].result;
    for (int64_t k = 0; k < p.w.k; k++) {
      set_value(&p.a, 0, k, cases[i / 2].a_value);
      set_value(&p.w, 0, k, cases[i / 2].w_value);
    }
    check(&p);
    problem_destroy(&p);
  }
}

/// Extremes take turns in runs of each length, so some rows pull a lane's two 16-bit sums apart.
static void short_sums_hold_opposite_extremes(void **state) {
  (void)state;
  const int codes[] = {-128, 127}, weights[] = {-8, 7};
  problem p = problem_create(int8_rows, int4_groups, 12, 12, 64, 0);
  for (int64_t row = 0; row < 12; row++)
    for (int64_t k = 0; k < 64; k++) {
      int64_t choice = ((k % 32 >> row / 2) + row) % 2;
      set_value(&p.a, row, k, codes[choice]);
      set_value(&p.w, row, k, weights[choice]);
    }
  check(&p);
  problem_destroy(&p);
}

/// Rows lie near their zero points, but for codes whose difference just fits a byte or just does
/// not.
static void differences_at_the_edge_of_a_byte(void **state) {
  (void)state;
  const form weights[] = {int4_groups, {QOPT_U4, QOPT_F32, 1, 32}, {QOPT_I8, QOPT_F32, 1, 32}};
  const int differences[] = {127, 128, -128, -129};
  for (int i = 0; i < 4 * QOPT_COUNT(weights); i++) {
    form a = {i & 1 ? QOPT_U8 : QOPT_I8, QOPT_F32, 1, i & 2 ? 32 : 0, QOPT_I32};
    problem p = problem_create(a, weights[i / 4], 14, 70, 512 + 64 + i % 3 * 8, 0);
    for (int64_t row = 0; row < p.a.rows; row++) {
      int difference = differences[row % QOPT_COUNT(differences)];
      int zero_point = (i & 1 ? 128 : 0) + (difference > 0 ? -100 : 100);
      for (int64_t group = 0; group < p.a.groups; group++)
        qopt_format_store(QOPT_I32, p.a.zero_points, row * p.a.groups + group, zero_point, false);
      for (int64_t k = 0; k < p.a.k; k++)
        set_value(&p.a, row, k,
                  zero_point + (k == row * 41 ? difference : (int)random_below(41) - 20));
    }
    check(&p);
    problem_destroy(&p);
  }
}

/// Where weights become signed bytes, the zeros that pad their last word must not count.
static void ragged_words_against_zero_points(void **state) {
  (void)state;
  const form weights[] = {
      int8_rows, {QOPT_U8, QOPT_F32, 1, 32, QOPT_U8}, {QOPT_I8, QOPT_F32, 1, 32}};
  for (int i = 0; i < 6 * QOPT_COUNT(weights); i++) {
    problem p = problem_create(int8_asymmetric, weights[i / 6], i % 2 ? 6 : 1, 3, 61 + i % 3, 0);
    check(&p);
    problem_destroy(&p);
  }
}

static void zero_points_beyond_the_codes(void **state) {
  (void)state;
  const form a_forms[] = {bf16, {QOPT_U8, QOPT_F32, 1, 0, QOPT_I32}};
  for (int i = 0; i < QOPT_COUNT(a_forms); i++) {
    problem p = problem_create(a_forms[i], (form){QOPT_I4, QOPT_F32, 1, 32, QOPT_I32}, 2, 9, 64, 0);
    qopt_format_store(QOPT_I32, p.w.zero_points, 3, -1000, false);
    check(&p);
    if (a_forms[i].zero_point_format) {
      qopt_format_store(QOPT_I32, p.a.zero_points, 1, 777, false);
      check(&p);
      p.result_format = QOPT_I32;
      check(&p);
    }
    problem_destroy(&p);
  }
}

static void offsets_beyond_32_bits(void **state) {
  (void)state;
  const int64_t stride = INT64_C(34816) * 61681;
  problem p = problem_create(fp8_rows, fp8_rows, 2, 2, 40, 0), far = p;
  far.a.codes = guarded_create(stride + 40);
  far.a.row_stride = stride;
  for (int row = 0; row < 2; row++)
    memcpy((char *)far.a.codes + row * stride, (char *)p.a.codes + row * 40, 40);
  far.w = far.a;
  check(&far);
  guarded_destroy(far.a.codes, stride + 40);
  problem_destroy(&p);
}

static void packed_weights_stay_narrow(void **state) {
  (void)state;
  const form forms[] = {fp8_rows, fp8_tiles,   mxfp8,     mxfp4,
                        nvfp4,    int4_groups, int8_rows, {QOPT_E2M1, QOPT_E4M3, 16, 16}};
  for (int i = 0; i < QOPT_COUNT(forms); i++) {
    problem p = problem_create(bf16, forms[i], 0, 33, 64, 0);
    qopt_matmul matmul = matmul_of(&p);
    size_t given = qopt_format_bytes(forms[i].format, 33 * 64) +
                   qopt_format_bytes(forms[i].scale_format, p.w.blocks);
    assert_in_range(qopt_matmul_packed_bytes(&matmul), given, given + given / 100);
    problem_destroy(&p);
  }
}

static void the_table_names_its_choice(void **state) {
  (void)state;
  const struct {
    form a, w;
    qopt_isa isa;
    int64_t m;
    const char *name;
  } cases[] = {
      {fp8_rows, fp8_rows, QOPT_ISA_AVX512_BF16, 1, "e4m3.dot-bf16.avx512-bf16.stream"},
      {f32, fp8_rows, QOPT_ISA_AVX512_BF16, 32, "e4m3.dot-f32.avx512.tile"},
      {bf16, nvfp4, QOPT_ISA_AVX2_VNNI, -1, "e2m1.dot-f32.avx2.stream|tile"},
      {int8_rows, int4_groups, QOPT_ISA_AVX512_BF16, 4, "i4.dot-i8.avx512-vnni.stream"},
      {int8_rows, int4_groups, QOPT_ISA_AVX2, 5, "i4.dot-i8.avx2.tile"},
      {int8_rows, int8_rows, QOPT_ISA_AVX2_VNNI, 1, "i8.dot-i8.avx2-vnni.stream"},
      {int8_rows, int8_rows, QOPT_ISA_AVX512, 1, "i8.dot-i16.avx512.stream"},
      {int8_rows, int8_rows, QOPT_ISA_AVX512, 63, "i8.dot-i16.avx512.tile"},
      {int8_rows, int8_rows, QOPT_ISA_AVX512, 64, "i8.dot-i16.avx512.tile|split"},
      {int8_rows, int8_rows, QOPT_ISA_AVX2, -1, "i8.dot-i16.avx2.stream|tile|split"},
      {int8_rows, {QOPT_I8, QOPT_F32, 1, 128}, QOPT_ISA_AVX2, 64, "i8.dot-i16.avx2.tile"},
      {fp8_rows, fp8_rows, QOPT_ISA_NEON_I8MM, 32, "e4m3.dot-bf16.neon-i8mm.tile"},
      {fp8_rows, fp8_rows, QOPT_ISA_NEON_DOTPROD, 1, "e4m3.dot-f32.neon.stream"},
      {int8_rows, int8_rows, QOPT_ISA_NEON_I8MM, 64, "i8.dot-i8.neon-i8mm.tile"},
      {int8_rows, int8_rows, QOPT_ISA_NEON_DOTPROD, 64, "i8.dot-i8.neon-dotprod.tile"},
      {int8_rows, int8_rows, QOPT_ISA_NEON, 64, "i8.dot-i16.neon.tile"},
      {int8_rows, int4_groups, QOPT_ISA_NEON, 1, "i4.dot-i8.neon.stream"},
      {bf16, {QOPT_I4, QOPT_F32, 1, 10}, QOPT_ISA_PORTABLE, 1, "i4.dot-f32.portable.dequantize"}};
  for (int i = 0; i < QOPT_COUNT(cases); i++) {
    char name[64];
    qopt_matmul matmul = {64, 256, cases[i].a, cases[i].w, QOPT_F32};
    qopt_matmul_describe(&matmul, cases[i].isa, cases[i].m, name, sizeof name);
    assert_string_equal(name, cases[i].name);
  }
}

static void refusals_give_their_reason(void **state) {
  (void)state;
  const struct {
    qopt_matmul matmul;
    const char *reason;
  } cases[] = {
      {{-1, 8, f32, f32, QOPT_F32}, "a matmul cannot have n = -1 and k = 8"},
      {{8, 8, {QOPT_F64}, f32, QOPT_F32}, "no matmul kernel takes f64 activations"},
      {{8, 8, f32, {QOPT_I8, QOPT_I8}, QOPT_F32}, "no matmul kernel takes weights with i8 scales"},
      {{8, 8, f32, {QOPT_E4M3, QOPT_F32, 0, 0, QOPT_I8}, QOPT_F32},
       "no matmul kernel takes e4m3 weights with i8 zero points"},
      {{8, 8, f32, {QOPT_I8, QOPT_F32, 1, -2}, QOPT_F32},
       "the weights of a matmul have blocks of 1 x -2"},
      {{8, 8, f32, int8_rows, QOPT_I32}, "no matmul kernel multiplies f32 by i8 into i32"},
      {{8, 8, int8_rows, {QOPT_I8, 0, 1, 3, QOPT_I8}, QOPT_I32},
       "an i32 matmul needs zero points in groups of a multiple of 8"}};
  for (int i = 0; i < QOPT_COUNT(cases); i++) {
    assert_int_not_equal(qopt_matmul_check(&cases[i].matmul), QOPT_OK);
    assert_string_equal(qopt_last_error(), cases[i].reason);
  }
}

int main(void) {
  setenv("QOPT_ONEDNN", "never", 1); // These are tests of qopt's own kernels.
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pair_of_forms),
      cmocka_unit_test(empty_ragged_and_large_shapes),
      cmocka_unit_test(same_bits_for_any_thread_count),
      cmocka_unit_test(same_bits_when_threads_share_a_strip),
      cmocka_unit_test(same_bits_beside_any_rows_and_columns),
      cmocka_unit_test(every_code_decodes),
      cmocka_unit_test(extreme_scales),
      cmocka_unit_test(blocks_of_zeros_with_the_smallest_scale),
      cmocka_unit_test(extreme_activations),
      cmocka_unit_test(integer_sums_do_not_saturate),
      cmocka_unit_test(short_sums_hold_opposite_extremes),
      cmocka_unit_test(differences_at_the_edge_of_a_byte),
      cmocka_unit_test(ragged_words_against_zero_points),
      cmocka_unit_test(zero_points_beyond_the_codes),
      cmocka_unit_test(offsets_beyond_32_bits),
      cmocka_unit_test(packed_weights_stay_narrow),
      cmocka_unit_test(the_table_names_its_choice),
      cmocka_unit_test(refusals_give_their_reason),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

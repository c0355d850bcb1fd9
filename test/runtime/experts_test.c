// A stack of experts is one tall matrix here. Its ordinary product, which the oracle checks, holds
// every result that a row can choose.
#include "runtime/kernels/experts/experts.h"
#include "runtime/memory.h"
#include "runtime/status.h"
#include "test/runtime/matmul_support.h"

typedef qopt_matmul_operand form;

enum { EXPERTS = 5, ROWS = 41, CHOICES = 16, RUN = QOPT_INTERLEAVED_COLUMNS, POISON = 0x7B };

static const form fp8_rows = {QOPT_E4M3, QOPT_F32, 1, 0}, mxfp4 = {QOPT_E2M1, QOPT_E8M0, 1, 32};
static const form int8_rows = {QOPT_I8, QOPT_F32, 1, 0}, int4_groups = {QOPT_I4, QOPT_F32, 1, 32};

static qopt_experts_call call_of(const problem *p, const int64_t *choices, int64_t per_row) {
  qopt_matmul matmul = matmul_of(p);
  matmul.n /= EXPERTS;
  return (qopt_experts_call){
      .matmul = matmul,
      .experts = {EXPERTS, .w_stride = matmul.n * matmul.k,
                  .w_scale_stride = p->w.blocks / EXPERTS},
      .rows = p->a.rows,
      .choices_per_row = per_row,
      .choices = choices,
      .a = data_of(&p->a),
      .w = data_of(&p->w),
  };
}

static void *pack(qopt_experts_call *call) {
  void *packed = qopt_allocate(qopt_experts_packed_bytes(&call->matmul, EXPERTS));
  assert_int_equal(qopt_experts_pack(&call->matmul, &call->experts, &call->w, packed), QOPT_OK);
  call->packed = packed;
  return packed;
}

/// Each result must have the bits of its place in `every`, which is [rows, EXPERTS * n].
static void check_call(qopt_experts_call call, const float *every) {
  int64_t n = call.matmul.n, count = call.rows * call.choices_per_row;
  float *results = memset(qopt_allocate(count * n * sizeof(float)), POISON, count * n * 4);
  call.result = (qopt_segment){0, n, .context = results};
  assert_int_equal(qopt_experts_run(&call), QOPT_OK);
  for (int64_t i = 0; i < count; i++) {
    const float *expected = every + (i / call.choices_per_row * EXPERTS + call.choices[i]) * n;
    if (!call.interleaves)
      assert_memory_equal(results + i * n, expected, n * sizeof(float));
    for (int64_t run = 0; call.interleaves && run < n / RUN; run++)
      assert_memory_equal(results + i * n + run * RUN, expected + run % 2 * n / 2 + run / 2 * RUN,
                          RUN * sizeof(float));
  }
  free(results);
}

/// Expert 0 gets more rows than one route takes, 1 a tile, 2 a few, 3 none and 4 one.
static void choose_unevenly(int64_t choices[ROWS * CHOICES]) {
  for (int i = 0; i < ROWS * CHOICES; i++)
    choices[i] = i == 100 ? 4 : i % 200 == 7 ? 2 : i % 19 == 0;
}

static void results_have_the_same_bits_in_any_batch(void **state) {
  (void)state;
  const form pairs[][2] = {
      {{QOPT_F32}, {QOPT_F32}},
      {{QOPT_BF16}, {QOPT_BF16}},
      {{QOPT_BF16}, mxfp4},
      {{QOPT_BF16}, {QOPT_E2M1, QOPT_E4M3, 1, 16}},
      {{QOPT_F16}, {QOPT_U4, QOPT_F16, 1, 32, QOPT_U4}},
      {mxfp4, mxfp4},
      {fp8_rows, fp8_rows},
      {{QOPT_E4M3, QOPT_F32, 1, 128}, {QOPT_E4M3, QOPT_F32, 8, 128}},
      {{QOPT_E4M3, QOPT_E8M0, 1, 32}, {QOPT_E4M3, QOPT_E8M0, 1, 32}},
      {int8_rows, int8_rows},
      {{QOPT_U8, QOPT_F32, 0, 0, QOPT_I32}, int8_rows},
      {int8_rows, int4_groups},
      {{QOPT_I8, QOPT_F32, 1, 0, QOPT_I8}, int4_groups},
  };
  int64_t choices[ROWS * CHOICES];
  choose_unevenly(choices);
  for (int i = 0; i < QOPT_COUNT(pairs); i++) {
    bool interleaves = i % 2;
    problem p =
        problem_create(pairs[i][0], pairs[i][1], ROWS, EXPERTS * (interleaves ? 128 : 72), 160, 0);
    if (is_in_sample())
      check(&p);
    float *every = multiply(&p, true);
    qopt_experts_call call = call_of(&p, choices, CHOICES);
    call.interleaves = interleaves;
    if (is_in_sample())
      check_call(call, every);
    void *packed = pack(&call);
    check_call(call, every);
    call.choices_per_row = 1;
    for (call.rows = 0; call.rows < 8; call.rows++)
      check_call(call, every);
    free(packed);
    free(every);
    problem_destroy(&p);
  }
}

/// With many routes, a task takes several strips. The last one here has fewer.
static void wide_tasks_fill_every_column(void **state) {
  (void)state;
  int64_t choices[ROWS * CHOICES];
  choose_unevenly(choices);
  qopt_set_threads(1);
  for (int interleaves = 0; interleaves < 2; interleaves++) {
    problem p =
        problem_create(int8_rows, int4_groups, ROWS, EXPERTS * (interleaves ? 1152 : 1100), 32, 0);
    float *every = multiply(&p, true);
    qopt_experts_call call = call_of(&p, choices, CHOICES);
    call.interleaves = interleaves;
    check_call(call, every);
    free(every);
    problem_destroy(&p);
  }
  qopt_set_threads(0);
}

static void protect_pages_within(void *data, size_t bytes, int access) {
  size_t skipped = -(uintptr_t)data % getpagesize();
  size_t length = (bytes - skipped) / getpagesize() * getpagesize();
  assert_int_equal(mprotect((char *)data + skipped, length, access), 0);
}

static void an_expert_that_no_row_chose_is_not_read(void **state) {
  (void)state;
  const int64_t choices[] = {1, 3, 1, 1, 1, 1, 3, 1};
  problem p = problem_create(int8_rows, int4_groups, 4, EXPERTS * 256, 1024, 0);
  float *every = multiply(&p, true);
  qopt_experts_call unpacked = call_of(&p, choices, 2), call = unpacked;
  char *packed = pack(&call), *codes = p.w.codes;
  size_t packed_bytes = qopt_experts_packed_bytes(&call.matmul, 1), bytes = 256 * 1024 / 2;
  for (int expert = 0; expert < EXPERTS; expert += 2) {
    protect_pages_within(packed + expert * packed_bytes, packed_bytes, PROT_NONE);
    protect_pages_within(codes + expert * bytes, bytes, PROT_NONE);
  }
  check_call(call, every);
  check_call(unpacked, every);
  protect_pages_within(packed, EXPERTS * packed_bytes, PROT_READ | PROT_WRITE);
  free(packed);
  free(every);
  problem_destroy(&p);
}

static void bad_calls_deliver_nothing(void **state) {
  (void)state;
  problem p = problem_create(fp8_rows, fp8_rows, 2, EXPERTS * 64, 32, 0);
  int64_t choices[2] = {0};
  qopt_experts_call call = call_of(&p, choices, 1);
  call.result = (qopt_segment){0, 64}; // A delivery would write to null.
  for (const int64_t *bad = (int64_t[]){-1, EXPERTS, INT64_MIN, 0}; *bad; bad++) {
    choices[1] = *bad;
    assert_int_equal(qopt_experts_run(&call), QOPT_INVALID_ARGUMENT);
    assert_non_null(strstr(qopt_last_error(), "is not in [0, 5)"));
  }
  choices[1] = 0;
  call.interleaves = true;
  assert_int_equal(qopt_experts_run(&call), QOPT_INVALID_ARGUMENT);
  problem_destroy(&p);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(results_have_the_same_bits_in_any_batch),
      cmocka_unit_test(wide_tasks_fill_every_column),
      cmocka_unit_test(an_expert_that_no_row_chose_is_not_read),
      cmocka_unit_test(bad_calls_deliver_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

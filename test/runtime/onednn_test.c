// Runs under QOPT_ONEDNN=always, so that CPUs without AMX test the bridge too. Its name is in a
// kernel's only if it has passed its trial.
#include "runtime/status.h"
#include "test/runtime/matmul_support.h"

static void tiles_agree_with_the_oracle(void **state) {
  (void)state;
  const qopt_matmul_operand pairs[][2] = {
      {{QOPT_BF16}, {QOPT_BF16}},
      {{QOPT_E4M3, QOPT_F32, 1, 0}, {QOPT_E5M2, QOPT_F32, 1, 0}},
      {{QOPT_E4M3, QOPT_E8M0, 1, 32}, {QOPT_E2M1, QOPT_E4M3, 1, 16}},
      {{QOPT_BF16}, {QOPT_I8, QOPT_F32, 1, 0, QOPT_I8}},
      {{QOPT_I8, QOPT_F32, 1, 0}, {QOPT_I8, QOPT_F32, 1, 0}},
      {{QOPT_U8, QOPT_F32, 0, 0, QOPT_I32}, {QOPT_U8, QOPT_F32, 1, 0, QOPT_U8}},
      {{QOPT_I8, QOPT_F32, 1, 0, QOPT_I8}, {QOPT_I4, QOPT_F32, 1, 0}}};
  qopt_isa isa;
  assert_int_equal(qopt_isa_current(&isa), QOPT_OK);
  assert_int_equal(isa, QOPT_ISA_AVX512_BF16);
  for (int i = 0; i < QOPT_COUNT(pairs); i++) {
    problem p = problem_create(pairs[i][0], pairs[i][1], 65 + 30 * i, 70 - i % 2 * 20, 576, 0);
    qopt_matmul matmul = matmul_of(&p);
    char name[64];
    qopt_matmul_describe(&matmul, isa, p.a.rows, name, sizeof name);
    assert_string_equal(strrchr(name, '.'), ".onednn");
    qopt_matmul_describe(&matmul, isa, 8, name, sizeof name);
    assert_string_equal(strrchr(name, '.'), ".tile");
    check(&p);
    problem_destroy(&p);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tiles_agree_with_the_oracle)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

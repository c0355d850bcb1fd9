// The trial that oneDNN must pass, against bridges that are broken on purpose.
#include "runtime/kernels/matmul/amx_trial.h"
#include "test/runtime/kernel_support.h"

static int tiles;

static qopt_status add_nothing(const qopt_onednn_tile *tile) {
  (void)tile;
  tiles++;
  return QOPT_OK;
}

static qopt_status refuse(const qopt_onednn_tile *tile) {
  (void)tile;
  return QOPT_UNSUPPORTED;
}

static void a_wrong_or_failing_bridge_steps_aside_even_if_forced(void **state) {
  (void)state;
  qopt_onednn_bridge wrong = {.multiply_tile = add_nothing}, failing = {.multiply_tile = refuse};
  for (int is_integer = 0; is_integer < 2; is_integer++) {
    tiles = 0;
    assert_non_null(strstr(qopt_amx_objection(qopt_amx_try(&wrong, is_integer), true), "differ"));
    assert_true(tiles > 0);
    assert_non_null(strstr(qopt_amx_objection(qopt_amx_try(&failing, is_integer), true), "failed"));
  }
}

static void qopts_own_kernel_agrees_with_itself(void **state) {
  (void)state;
  for (int is_integer = 0; is_integer < 2; is_integer++)
    assert_null(qopt_amx_objection(qopt_amx_try(NULL, is_integer), true));
}

static void a_slow_bridge_steps_aside_unless_forced(void **state) {
  (void)state;
  assert_non_null(strstr(qopt_amx_objection((qopt_amx_verdict){true, 0.9}, false), "slower"));
  assert_null(qopt_amx_objection((qopt_amx_verdict){true, 0.9}, true));
  assert_null(qopt_amx_objection((qopt_amx_verdict){true, 1.1}, false));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_wrong_or_failing_bridge_steps_aside_even_if_forced),
      cmocka_unit_test(qopts_own_kernel_agrees_with_itself),
      cmocka_unit_test(a_slow_bridge_steps_aside_unless_forced),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

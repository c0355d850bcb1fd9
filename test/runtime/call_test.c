// What a call does around its entry's code, which is written by hand here.
#include "runtime/abi.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

int omp_get_level(void);

enum { PAGE = 4096 };

static void *workspace;
static int level_after_launch;

static void do_nothing(void *context, int64_t begin, int64_t end) {
  (void)context, (void)begin, (void)end;
}

static qopt_status run(const qopt_entry *entry, void *const *buffers, const int64_t *sizes) {
  (void)entry, (void)buffers;
  qopt_parallel_for(2, 1, do_nothing, NULL);
  level_after_launch = omp_get_level();
  return qopt_call_workspace(sizes[0], &workspace);
}

static qopt_status call_with_workspace(int64_t bytes) {
  qopt_module module = {QOPT_CPU_MODULE_VERSION, .num_entries = 1};
  const qopt_entry entry = {&module, "main", .run = run};
  module.entries = &entry;
  qopt_set_threads(2);
  return qopt_entry_call_unchecked(&entry, NULL, &bytes);
}

static void the_region_lasts_until_the_call_ends_or_fails(void **state) {
  (void)state;
  assert_int_equal(call_with_workspace(1), QOPT_OK);
  assert_int_equal(level_after_launch, 1);
  assert_int_equal(omp_get_level(), 0);
  assert_int_equal(call_with_workspace(INT64_C(1) << 62), QOPT_OUT_OF_MEMORY);
  assert_int_equal(omp_get_level(), 0);
}

static bool workspace_is_mapped(void) {
  unsigned char is_resident;
  return mincore(workspace, PAGE, &is_resident) == 0;
}

static void only_a_large_workspace_is_given_back(void **state) {
  (void)state;
  assert_int_equal(call_with_workspace(100 << 20), QOPT_OK);
  assert_true(workspace_is_mapped());
  assert_int_equal(call_with_workspace(500 << 20), QOPT_OK);
  assert_false(workspace_is_mapped());
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_region_lasts_until_the_call_ends_or_fails),
      cmocka_unit_test(only_a_large_workspace_is_given_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

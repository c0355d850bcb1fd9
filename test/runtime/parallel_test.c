#include "runtime/arch/float_mode.h"
#include "runtime/exec/cpu.h"
#include "runtime/exec/parallel.h"
#include "runtime/memory.h"

#include <fenv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct tally {
  _Atomic int ranges;
  _Atomic int visits[100];
  atomic_flag is_taken;
} tally;

static void count(void *context, int64_t begin, int64_t end) {
  tally *t = context;
  t->ranges++;
  for (int64_t i = begin; i < end; i++)
    t->visits[i]++;
}

static int ranges_used(int threads, int64_t items, int64_t grain) {
  tally t = {0};
  qopt_set_threads(threads);
  qopt_parallel_for(items, grain, count, &t);
  for (int i = 0; i < 100; i++)
    assert_int_equal(t.visits[i], i < items);
  return t.ranges;
}

static void threads_cover_each_item_once_and_only_when_it_pays(void **state) {
  (void)state;
  assert_true(ranges_used(3, 97, 1) > 3);
  assert_true(ranges_used(3, 97, 3) > 3);
  assert_int_equal(ranges_used(3, 97, 10), 3);
  assert_int_equal(ranges_used(3, 97, 40), 2);
  assert_int_equal(ranges_used(3, 97, 50), 1);
  assert_int_equal(ranges_used(1, 97, 1), 1);
  assert_int_equal(ranges_used(3, 0, 1), 0);
}

static void take_tasks(void *context, qopt_tasks *tasks) {
  tally *t = context;
  t->ranges++;
  for (int64_t task; (task = qopt_next_task(tasks)) >= 0;)
    t->visits[task]++;
}

/// The first worker alone takes any.
static void take_all_tasks_or_none(void *context, qopt_tasks *tasks) {
  if (!atomic_flag_test_and_set(&((tally *)context)->is_taken))
    take_tasks(context, tasks);
}

static int workers_used(int threads, int64_t tasks, qopt_worker_fn worker) {
  tally t = {.is_taken = ATOMIC_FLAG_INIT};
  qopt_set_threads(threads);
  qopt_parallel_tasks(tasks, 1, worker, &t);
  for (int i = 0; i < 100; i++)
    assert_int_equal(t.visits[i], i < tasks);
  return t.ranges;
}

static void each_task_runs_once_whoever_is_slow(void **state) {
  (void)state;
  assert_int_equal(workers_used(3, 97, take_tasks), 3);
  assert_int_equal(workers_used(70, 100, take_tasks), 70);
  assert_int_equal(workers_used(3, 1, take_tasks), 1);
  assert_int_equal(workers_used(3, 0, take_tasks), 0);
  assert_int_equal(workers_used(5, 97, take_all_tasks_or_none), 1);
}

static void count_default_modes(void *context, int64_t begin, int64_t end) {
  volatile float tiny = 0x1p-140F, third = 1;
  third /= 3;
  ((tally *)context)->visits[0] += tiny * 2 != 0 && third == 0x1.555556p-2F ? end - begin : 0;
}

static void workers_use_the_default_float_mode(void **state) {
  (void)state;
  fesetround(FE_TOWARDZERO);
  uint64_t hosts = qopt_float_mode_get() & QOPT_FLOAT_CONTROLS;
  qopt_set_threads(80); // The new threads of the pool inherit this mode.
  tally t = {0};
  qopt_parallel_for(80, 1, count_default_modes, &t);
  qopt_parallel_for(8000, 1, count_default_modes, &t);
  bool is_back = (qopt_float_mode_get() & QOPT_FLOAT_CONTROLS) == hosts;
  fesetround(FE_TONEAREST);
  assert_int_equal(t.visits[0], 8080);
  assert_true(is_back);
}

static void the_cap_holds(void **state) {
  (void)state;
  const char *name = getenv("QOPT_MAX_ISA");
  qopt_isa cap = QOPT_ON_X86(QOPT_ISA_AVX512_BF16, QOPT_ISA_NEON_I8MM), current;
  assert_int_equal(name ? qopt_isa_from_name(name, &cap) : QOPT_OK, QOPT_OK);
  assert_int_equal(qopt_isa_current(&current), QOPT_OK);
  assert_true(qopt_cpu_has(cap) ? current == cap : current < cap && qopt_cpu_has(current));
  assert_int_equal(qopt_isa_from_name("sse9", &cap), QOPT_INVALID_ARGUMENT);
  assert_non_null(strstr(qopt_last_error(), "'sse9'"));
}

static void a_workspace_is_reused_and_survives_a_refusal(void **state) {
  (void)state;
  void *first = qopt_workspace(QOPT_WORKSPACE_CALL, 1000);
  assert_ptr_equal(qopt_workspace(QOPT_WORKSPACE_CALL, 500), first);
  assert_null(qopt_workspace(QOPT_WORKSPACE_CALL, (size_t)1 << 62));
  assert_non_null(strstr(qopt_last_error(), "cannot allocate"));
  assert_non_null(qopt_workspace(QOPT_WORKSPACE_CALL, 500));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_cover_each_item_once_and_only_when_it_pays),
      cmocka_unit_test(each_task_runs_once_whoever_is_slow),
      cmocka_unit_test(workers_use_the_default_float_mode),
      cmocka_unit_test(the_cap_holds),
      cmocka_unit_test(a_workspace_is_reused_and_survives_a_refusal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

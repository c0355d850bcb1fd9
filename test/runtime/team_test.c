// The threads of a call, on GNU's OpenMP. This also runs under ThreadSanitizer, which cannot see
// into OpenMP. So the data here is plain, and only the team's own ordering can make it safe.
#include "runtime/exec/parallel.h"
#include "runtime/exec/team.h"
#include "runtime/exec/trace.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

void GOMP_parallel(void (*run)(void *), void *data, unsigned threads, unsigned flags);
int omp_get_level(void);

enum { ITEMS = 96, THREADS = 8 };

static _Atomic int threads_seen;

static void note_thread(void) {
  static _Thread_local bool is_seen;
  threads_seen += !is_seen;
  is_seen = true;
}

/// Each launch reads what other threads wrote in the one before.
typedef struct relay {
  int values[2][ITEMS];
  int round;
} relay;

static void pass_on(void *context, int64_t begin, int64_t end) {
  relay *r = context;
  note_thread();
  for (int64_t i = begin; i < end; i++)
    r->values[(r->round + 1) % 2][i] = r->values[r->round % 2][ITEMS - 1 - i] + 1;
}

static void pass_on_tasks(void *context, qopt_tasks *tasks) {
  note_thread();
  for (int64_t task; (task = qopt_next_task(tasks)) >= 0;)
    pass_on(context, task, task + 1);
}

/// One call, with launches of every kind and of every number of threads.
static bool relay_is_right(void) {
  relay r = {0};
  qopt_team_begin_call();
  for (; r.round < 3 * THREADS; r.round++) {
    int64_t grain = ITEMS / (THREADS - r.round % THREADS);
    if (r.round % 3 == 0)
      qopt_parallel_for(ITEMS, grain, pass_on, &r);
    else if (r.round % 3 == 1)
      qopt_parallel_tasks(ITEMS, grain, pass_on_tasks, &r);
    else
      qopt_parallel_queue(ITEMS, grain, pass_on_tasks, &r);
  }
  qopt_team_end_call();
  bool is_right = true;
  for (int i = 0; i < ITEMS; i++)
    is_right &= r.values[r.round % 2][i] == r.round;
  return is_right;
}

static void no_thread_is_created_after_the_first_call(void **state) {
  (void)state;
  qopt_set_threads(THREADS);
  for (int call = 0; call < 20; call++) {
    assert_true(relay_is_right());
    assert_int_equal(threads_seen, THREADS);
  }
}

static void a_call_opens_one_region_and_only_when_it_needs_one(void **state) {
  (void)state;
  relay r = {0};
  qopt_set_threads(2);
  qopt_team_begin_call();
  qopt_parallel_for(ITEMS, ITEMS, pass_on, &r);
  assert_int_equal(omp_get_level(), 0);
  for (int launch = 0; launch < 3; launch++) {
    qopt_parallel_for(ITEMS, 1, pass_on, &r);
    assert_int_equal(omp_get_level(), 1);
  }
  qopt_team_end_call();
  assert_int_equal(omp_get_level(), 0);
}

static void *call_often(void *failures) {
  qopt_set_threads(2);
  for (int call = 0; call < 10; call++)
    *(_Atomic int *)failures += !relay_is_right();
  return NULL;
}

static void several_threads_call_at_once(void **state) {
  (void)state;
  _Atomic int failures = 0;
  pthread_t callers[3];
  for (int i = 0; i < 3; i++)
    assert_int_equal(pthread_create(&callers[i], NULL, call_often, &failures), 0);
  for (int i = 0; i < 3; i++)
    pthread_join(callers[i], NULL);
  assert_int_equal(failures, 0);
}

static _Atomic int nested_successes;

static void call_in_hosts_region(void *unused) {
  (void)unused;
  qopt_set_threads(3);
  nested_successes += relay_is_right();
}

static void call_in_launch(void *unused, int member, int members) {
  (void)member, (void)members;
  call_in_hosts_region(unused);
}

static void calls_work_inside_regions_and_launches(void **state) {
  (void)state;
  GOMP_parallel(call_in_hosts_region, NULL, 2, 0);
  qopt_team_run(3, call_in_launch, NULL);
  assert_int_equal(nested_successes, 5);
}

static void do_nothing(void *unused) {
  (void)unused;
}

/// A child that hangs is ended by its alarm.
static bool child_works_on(int threads) {
  pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(relay_is_right() && qopt_get_threads() == threads ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

static void fork_in_region(void *works) {
  qopt_set_threads(4);
  *(bool *)works = child_works_on(1);
}

static void a_child_works_after_fork(void **state) {
  (void)state;
#if defined(IS_RACE_TEST)
  skip(); // ThreadSanitizer cannot start threads in such a child.
#endif
  qopt_set_threads(4);
  GOMP_parallel(do_nothing, NULL, 4, 0); // The host's own use of the pool.
  assert_true(child_works_on(4));
  assert_true(relay_is_right());
  assert_true(child_works_on(4));
  assert_true(relay_is_right());

  bool works = false; // Within a region the pool cannot be given up, so the child works alone.
  GOMP_parallel(fork_in_region, &works, 1, 0);
  assert_true(works);
}

static void a_trace_marks_each_task_on_one_thread(void **state) {
  (void)state;
  relay r = {0};
  qopt_trace_mark marks[ITEMS + 8];
  int seen = threads_seen;
  qopt_set_threads(32);
  qopt_trace_begin(marks, ITEMS + 8);
  qopt_parallel_queue(ITEMS, 1, pass_on_tasks, &r);
  assert_int_equal(qopt_trace_end(), ITEMS + 4);
  assert_int_equal(marks[1].kind, QOPT_TRACE_QUEUE);
  assert_int_equal(marks[1].threads, 32);
  for (int i = 0; i < ITEMS; i++) {
    assert_int_equal(marks[i + 2].kind, QOPT_TRACE_TASK);
    assert_int_equal(r.values[1][i], 1);
  }
  assert_true(marks[ITEMS + 3].nanoseconds > marks[0].nanoseconds);
  assert_int_equal(threads_seen, seen);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_thread_is_created_after_the_first_call),
      cmocka_unit_test(a_call_opens_one_region_and_only_when_it_needs_one),
      cmocka_unit_test(several_threads_call_at_once),
      cmocka_unit_test(calls_work_inside_regions_and_launches),
      cmocka_unit_test(a_child_works_after_fork),
      cmocka_unit_test(a_trace_marks_each_task_on_one_thread),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "runtime/exec/parallel.h"

#include "runtime/arch/float_mode.h"
#include "runtime/integers.h"
#include "runtime/memory.h"

#include <stdatomic.h>

// The GNU OpenMP ABI, which LLVM's and Intel's runtimes export too. Pragmas would tie the library
// to its compiler's runtime, and clang ignores them under -fopenmp=libgomp.
void GOMP_parallel(void (*run)(void *), void *data, unsigned threads, unsigned flags);
int omp_get_max_threads(void);
int omp_get_num_threads(void);
int omp_get_thread_num(void);

static _Thread_local int chosen_threads;

void qopt_set_threads(int count) {
  chosen_threads = count;
}

int qopt_get_chosen_threads(void) {
  return chosen_threads;
}

int qopt_get_threads(void) {
  return chosen_threads > 0 ? chosen_threads : omp_get_max_threads();
}

static int useful_threads(int64_t count, int64_t grain) {
  int64_t useful = grain > 1 ? count / grain : count;
  return useful > 1 ? (int)qopt_min(useful, qopt_get_threads()) : 1;
}

static int64_t start_of_share(int64_t count, int64_t shares, int64_t index) {
  return count / shares * index + qopt_min(index, count % shares);
}

// ---- Tasks ----

enum { MAX_SHARES = 64 }; // More threads than that start in pairs.

typedef struct share {
  _Alignas(QOPT_ALIGNMENT) _Atomic int64_t next;
  int64_t end;
} share;

typedef struct task_job {
  qopt_worker_fn worker;
  void *context;
  int num_shares;
  share *shares;
} task_job;

struct qopt_tasks {
  share *shares;
  int num_shares, current, finished;
  int64_t next, end; ///< What this thread has claimed.
};

/// Takes a quarter of what is left, since each claim waits for the thread's stores to reach memory.
static bool claim(qopt_tasks *tasks, share *from) {
  int64_t left = from->end - from->next;
  if (left <= 0)
    return false;
  int64_t count = qopt_max(left / 4, 1);
  tasks->next = atomic_fetch_add(&from->next, count);
  tasks->end = qopt_min(tasks->next + count, from->end);
  return tasks->next < tasks->end;
}

int64_t qopt_next_task(qopt_tasks *tasks) {
  while (tasks->next >= tasks->end && !claim(tasks, &tasks->shares[tasks->current])) {
    if (++tasks->finished >= tasks->num_shares)
      return -1;
    tasks->current = (tasks->current + 1) % tasks->num_shares;
  }
  return tasks->next++;
}

static void run_tasks(void *data) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  const task_job *job = data;
  job->worker(job->context,
              &(qopt_tasks){job->shares, job->num_shares, omp_get_thread_num() % job->num_shares});
}

void qopt_parallel_tasks(int64_t count, int64_t grain, qopt_worker_fn worker, void *context) {
  if (count <= 0)
    return;
  int threads = useful_threads(count, grain);
  share shares[MAX_SHARES];
  task_job job = {worker, context, (int)qopt_min(threads, MAX_SHARES), shares};
  for (int i = 0; i < job.num_shares; i++) {
    atomic_init(&shares[i].next, start_of_share(count, job.num_shares, i));
    shares[i].end = start_of_share(count, job.num_shares, i + 1);
  }
  if (threads == 1)
    worker(context, &(qopt_tasks){shares, 1});
  else
    GOMP_parallel(run_tasks, &job, threads, 0);
}

// ---- Ranges ----

enum { MIN_TASKS_TO_SHARE = 8 }; // For each thread. Fewer end too soon for help to pay.

typedef struct range_job {
  int64_t count, grain;
  qopt_range_fn body;
  void *context;
} range_job;

static void run_fixed_range(void *data) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  const range_job *job = data;
  int threads = omp_get_num_threads(), thread = omp_get_thread_num();
  job->body(job->context, start_of_share(job->count, threads, thread),
            start_of_share(job->count, threads, thread + 1));
}

static void run_claimed_ranges(void *data, qopt_tasks *tasks) {
  const range_job job = *(const range_job *)data;
  for (int64_t first; (first = qopt_next_task(tasks)) >= 0; tasks->next = tasks->end)
    job.body(job.context, first * job.grain, qopt_min(tasks->end * job.grain, job.count));
}

void qopt_parallel_for(int64_t count, int64_t grain, qopt_range_fn body, void *context) {
  if (count <= 0)
    return;
  range_job job = {count, qopt_max(grain, 1), body, context};
  int threads = useful_threads(count, grain);
  if (threads == 1)
    body(context, 0, count);
  else if (count / job.grain < (int64_t)threads * MIN_TASKS_TO_SHARE)
    GOMP_parallel(run_fixed_range, &job, threads, 0);
  else
    qopt_parallel_tasks(qopt_ceil_div(count, job.grain), 1, run_claimed_ranges, &job);
}

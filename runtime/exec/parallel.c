#include "runtime/exec/parallel.h"

#include "runtime/exec/team.h"
#include "runtime/exec/trace.h"
#include "runtime/integers.h"
#include "runtime/memory.h"

#include <stdatomic.h>

static int useful_threads(int64_t count, int64_t grain) {
  int64_t useful = grain > 1 ? count / grain : count;
  return useful > 1 ? (int)qopt_min(useful, qopt_get_threads()) : 1;
}

static int64_t start_of_share(int64_t count, int64_t shares, int64_t index) {
  return count / shares * index + qopt_min(index, count % shares);
}

// ---- Tasks ----

enum { MAX_SHARES = 256 }; // Beyond that many threads, neighbours start on the same share.

typedef struct share {
  _Alignas(QOPT_ALIGNMENT) _Atomic int64_t next;
  int64_t end;
} share;

typedef struct task_job {
  qopt_worker_fn worker;
  void *context;
  share *shares;
  int num_shares;
  bool is_queue;
} task_job;

struct qopt_tasks {
  share *shares;
  int num_shares, current, finished;
  bool claims_singly, is_traced;
  int64_t next, end; ///< What this thread has claimed.
};

/// Takes a quarter of what is left, since each claim waits for the thread's stores to reach memory.
static bool claim(qopt_tasks *tasks, share *from) {
  int64_t left = from->end - from->next;
  if (left <= 0)
    return false;
  int64_t count = tasks->claims_singly ? 1 : qopt_max(left / 4, 1);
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
  if (tasks->is_traced)
    qopt_trace_add(QOPT_TRACE_TASK, 1);
  return tasks->next++;
}

static void run_tasks(void *data, int member, int members) {
  const task_job *job = data;
  qopt_tasks tasks = {job->shares, job->num_shares, member * job->num_shares / members,
                      .claims_singly = job->is_queue};
  job->worker(job->context, &tasks);
}

static void trace_tasks(const task_job *job, int threads) {
  qopt_trace_add(job->is_queue ? QOPT_TRACE_QUEUE : QOPT_TRACE_SHARES, threads);
  job->worker(job->context, &(qopt_tasks){job->shares, job->num_shares, .claims_singly = true,
                                          .is_traced = true});
  qopt_trace_add(QOPT_TRACE_SERIAL, 1);
}

static void share_out(int64_t count, int64_t grain, task_job job) {
  if (count <= 0)
    return;
  int threads = useful_threads(count, grain);
  share shares[MAX_SHARES];
  job.shares = shares;
  job.num_shares = job.is_queue ? 1 : (int)qopt_min(threads, MAX_SHARES);
  for (int i = 0; i < job.num_shares; i++) {
    atomic_init(&shares[i].next, start_of_share(count, job.num_shares, i));
    shares[i].end = start_of_share(count, job.num_shares, i + 1);
  }
  if (threads == 1)
    job.worker(job.context, &(qopt_tasks){shares, 1});
  else if (qopt_is_tracing())
    trace_tasks(&job, threads);
  else
    qopt_team_run(threads, run_tasks, &job);
}

void qopt_parallel_tasks(int64_t count, int64_t grain, qopt_worker_fn worker, void *context) {
  share_out(count, grain, (task_job){worker, context});
}

void qopt_parallel_queue(int64_t count, int64_t grain, qopt_worker_fn worker, void *context) {
  share_out(count, grain, (task_job){worker, context, .is_queue = true});
}

// ---- Ranges ----

enum { MIN_TASKS_TO_SHARE = 8 }; // For each thread. Fewer end too soon for help to pay.

typedef struct range_job {
  int64_t count, grain;
  qopt_range_fn body;
  void *context;
} range_job;

static void run_fixed_range(void *data, int member, int members) {
  const range_job *job = data;
  job->body(job->context, start_of_share(job->count, members, member),
            start_of_share(job->count, members, member + 1));
}

static void trace_fixed_ranges(range_job *job, int threads) {
  qopt_trace_add(QOPT_TRACE_SHARES, threads);
  for (int member = 0; member < threads; member++) {
    qopt_trace_add(QOPT_TRACE_TASK, 1);
    run_fixed_range(job, member, threads);
  }
  qopt_trace_add(QOPT_TRACE_SERIAL, 1);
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
  else if (count / job.grain >= (int64_t)threads * MIN_TASKS_TO_SHARE)
    qopt_parallel_tasks(qopt_ceil_div(count, job.grain), 1, run_claimed_ranges, &job);
  else if (qopt_is_tracing())
    trace_fixed_ranges(&job, threads);
  else
    qopt_team_run(threads, run_fixed_range, &job);
}

#include "runtime/parallel.h"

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

typedef struct job {
  int64_t count;
  qopt_range_fn body;
  void *context;
} job;

static void run_share(void *data) {
  const job *work = data;
  int64_t threads = omp_get_num_threads(), thread = omp_get_thread_num();
  int64_t share = work->count / threads, extra = work->count % threads;
  int64_t begin = thread * share + (thread < extra ? thread : extra);
  work->body(work->context, begin, begin + share + (thread < extra));
}

void qopt_parallel_for(int64_t count, int64_t grain, qopt_range_fn body, void *context) {
  if (count <= 0)
    return;
  int64_t useful = grain > 1 ? count / grain : count;
  int threads = useful > 1 ? qopt_get_threads() : 1;
  if (threads == 1) {
    body(context, 0, count);
    return;
  }
  job work = {count, body, context};
  GOMP_parallel(run_share, &work, useful < threads ? (unsigned)useful : (unsigned)threads, 0);
}

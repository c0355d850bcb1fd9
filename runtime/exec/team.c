#include "runtime/exec/team.h"

#include "runtime/arch/float_mode.h"
#include "runtime/exec/beacon.h"
#include "runtime/integers.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <strings.h>

// The GNU OpenMP ABI, which LLVM's and Intel's runtimes export too. Pragmas would tie the library
// to its compiler's runtime, and could not open a region in one function and close it in another.
void GOMP_parallel_start(void (*run)(void *), void *data, unsigned threads);
void GOMP_parallel_end(void);
int omp_get_max_threads(void);
int omp_get_num_procs(void);
int omp_get_num_threads(void);
int omp_get_thread_num(void);

/// An order is a launch's serial number in the upper half, and its members in the lower. Threads
/// that are not members then read nothing else, so they may fall behind. No members means the end.
static const uint64_t NEXT_ORDER = UINT64_C(1) << 32;

/// A calling thread's team. Every other thread of the region serves it.
typedef struct team {
  qopt_beacon orders;
  qopt_beacon finished; ///< Counts the parts of launches that the other threads have done.
  _Alignas(QOPT_ALIGNMENT) qopt_member_fn work;
  void *context;
  _Atomic int spins;

  // Only the calling thread uses the rest.
  _Alignas(QOPT_ALIGNMENT) uint64_t last_order, awaited;
  int size; ///< The threads of the open region, or 0.
  int open_calls;
  int chosen_threads;
  bool is_in_launch;
  bool has_lost_pool; ///< See the section on fork.
} team;

static _Thread_local team own_team = {QOPT_BEACON_INITIALIZER, QOPT_BEACON_INITIALIZER};

void qopt_set_threads(int count) {
  own_team.chosen_threads = count;
}

int qopt_get_chosen_threads(void) {
  return own_team.chosen_threads;
}

int qopt_get_threads(void) {
  const team *own = &own_team;
  if (own->has_lost_pool)
    return 1;
  if (own->chosen_threads > 0)
    return own->chosen_threads;
  return own->size ? own->size : omp_get_max_threads();
}

// ---- Waiting ----

/// The most threads that may spin: one for each CPU, or none under OMP_WAIT_POLICY=passive.
static int most_spinning_threads;

static void find_most_spinning_threads(void) {
  const char *policy = getenv("OMP_WAIT_POLICY");
  most_spinning_threads = policy && strcasecmp(policy, "passive") == 0 ? 0 : omp_get_num_procs();
}

/// A few milliseconds, as in GNU's OpenMP, unless spinning would keep other threads from working.
static int spins_for(int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_most_spinning_threads);
  return threads <= most_spinning_threads ? 300000 : 0;
}

// ---- Launches ----

/// What every thread of the region but the caller does until the call ends.
static void serve(void *data) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  team *served = data;
  const int member = omp_get_thread_num(), size = omp_get_num_threads(), spins = served->spins;
  own_team.is_in_launch = true;
  for (uint64_t order = 0;;) {
    order = qopt_beacon_await_change(&served->orders, order, spins);
    int members = (int)qopt_min((uint32_t)order, size);
    if (members == 0)
      break;
    if (member < members) {
      served->work(served->context, member, members);
      qopt_beacon_add(&served->finished, 1);
    }
  }
  own_team.is_in_launch = false;
  qopt_release_large_workspaces();
}

static void give_order(team *own, int members) {
  uint64_t order = (own->last_order / NEXT_ORDER + 1) * NEXT_ORDER + members;
  qopt_beacon_add(&own->orders, order - own->last_order);
  own->last_order = order;
}

static void open_region(team *own) {
  int threads = qopt_get_threads();
  if (own->spins != spins_for(threads))
    own->spins = spins_for(threads);
  GOMP_parallel_start(serve, own, threads);
  own->size = omp_get_num_threads();
}

void qopt_team_run(int members, qopt_member_fn work, void *context) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  team *own = &own_team;
  if (own->is_in_launch || members <= 1) {
    work(context, 0, 1);
    return;
  }
  qopt_team_begin_call();
  own->work = work;
  own->context = context;
  give_order(own, members); // A region's threads find their first order waiting.
  if (!own->size)
    open_region(own);
  members = (int)qopt_min(members, own->size);

  own->is_in_launch = true;
  work(context, 0, members);
  own->is_in_launch = false;
  uint64_t finished = own->awaited;
  for (own->awaited += members - 1; finished != own->awaited;)
    finished = qopt_beacon_await_change(&own->finished, finished, own->spins);
  qopt_team_end_call();
}

void qopt_team_begin_call(void) {
  own_team.open_calls++;
}

void qopt_team_end_call(void) {
  if (--own_team.open_calls == 0)
    qopt_team_close_region();
}

void qopt_team_close_region(void) {
  team *own = &own_team;
  if (!own->size || own->is_in_launch)
    return;
  // LLVM's OpenMP puts back the mode in which the region was opened, which is not the host's.
  QOPT_USE_DEFAULT_FLOAT_MODE();
  give_order(own, 0);
  GOMP_parallel_end();
  own->size = 0;
}

// ---- fork ----
//
// GNU's OpenMP keeps a pool for each thread that opens regions. A child inherits the forking
// thread's pool without its threads, and would wait for them for ever. So the pool is given up
// first, and each process makes a new one when it needs it. Where that cannot be done, the child's
// first thread works alone.

/// omp_pause_resource_all, which came with OpenMP 5.0 and GCC 9. NULL in older runtimes.
static int (*pause_openmp)(int kind);
static _Thread_local bool has_given_up_pool;

static void before_fork(void) {
  enum { SOFT_PAUSE = 1 };
  // GNU's fails with -1. LLVM's gives 1 if it has nothing to pause, and it survives fork anyway.
  has_given_up_pool = !own_team.has_lost_pool && pause_openmp && pause_openmp(SOFT_PAUSE) >= 0;
}

static void in_child(void) {
  own_team.has_lost_pool = !has_given_up_pool;
}

/// The host may use the pool before qopt does, so this cannot wait for the first launch.
__attribute__((constructor)) static void watch_for_fork(void) {
  *(void **)&pause_openmp = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
  pthread_atfork(before_fork, NULL, in_child);
}

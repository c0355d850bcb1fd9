// Following the session's number of threads. ONNX Runtime does not tell a provider what that is,
// but lets it run tasks on them. So each task holds its thread until no other has come for a while.
#include "provider/session.h"

#include <time.h>

enum { MAX_THREADS = 1024, QUIET_MILLISECONDS = 50 };

typedef struct roll_call {
  _Atomic int present;
  _Atomic bool is_over;
} roll_call;

static void answer(void *user, size_t task) {
  (void)task;
  roll_call *call = user;
  if (call->is_over)
    return;
  for (int seen = ++call->present, quiet = 0; !call->is_over; quiet++) {
    if (seen != call->present) {
      seen = call->present;
      quiet = 0;
    }
    if (quiet == QUIET_MILLISECONDS)
      call->is_over = true;
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  }
}

OrtStatus *ort_count_threads(const OrtKernelContext *context, int *count) {
  roll_call call = {0};
  ORT_TRY(ort_api->KernelContext_ParallelFor(context, answer, MAX_THREADS, 0, &call));
  *count = call.present;
  return NULL;
}

int ort_use_threads(int count) {
  int before = qopt_get_threads();
  qopt_set_threads(0);
  bool followed_openmp = before == qopt_get_threads();
  qopt_set_threads(count);
  return followed_openmp ? 0 : before;
}

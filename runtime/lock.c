#include "runtime/lock.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void qopt_lock_lists(void) {
  pthread_mutex_lock(&lock);
}

void qopt_unlock_lists(void) {
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void hold_across_fork(void) {
  pthread_atfork(qopt_lock_lists, qopt_unlock_lists, qopt_unlock_lists);
}

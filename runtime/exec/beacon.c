#include "runtime/exec/beacon.h"

#include "runtime/arch/spin.h"

#include <sched.h>

/// About 100 microseconds. The awaited thread may be waiting for this very core.
enum { SPINS_PER_YIELD = 4096 };

void qopt_beacon_add(qopt_beacon *beacon, uint64_t amount) {
  // A sleeper counts itself before its last look at the value, so one side always sees the other.
  beacon->value += amount;
  if (beacon->sleepers == 0)
    return;
  pthread_mutex_lock(&beacon->lock);
  pthread_cond_broadcast(&beacon->changed);
  pthread_mutex_unlock(&beacon->lock);
}

uint64_t qopt_beacon_await_change(qopt_beacon *beacon, uint64_t seen, int spins) {
  uint64_t value = beacon->value;
  for (int spin = 1; value == seen && spin <= spins; spin++) {
    if (spin % SPINS_PER_YIELD == 0)
      sched_yield();
    qopt_spin_pause();
    value = beacon->value;
  }
  if (value != seen)
    return value;

  pthread_mutex_lock(&beacon->lock);
  beacon->sleepers++;
  while ((value = beacon->value) == seen)
    pthread_cond_wait(&beacon->changed, &beacon->lock);
  beacon->sleepers--;
  pthread_mutex_unlock(&beacon->lock);
  return value;
}

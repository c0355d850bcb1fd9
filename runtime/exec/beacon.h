// A number that some threads change and others wait on, first by spinning and then asleep.
#pragma once

#include "runtime/memory.h"

#include <pthread.h>

typedef struct qopt_beacon {
  _Alignas(QOPT_ALIGNMENT) _Atomic uint64_t value;
  _Atomic int sleepers;
  pthread_mutex_t lock;
  pthread_cond_t changed;
} qopt_beacon;

#define QOPT_BEACON_INITIALIZER {0, 0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

/// Adds to the value, and wakes the threads that wait. They then see what this one has written.
void qopt_beacon_add(qopt_beacon *beacon, uint64_t amount);

/// Waits until the value is not `seen`, and returns it. It looks `spins` times before it sleeps.
uint64_t qopt_beacon_await_change(qopt_beacon *beacon, uint64_t seen, int spins);

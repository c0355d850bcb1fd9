#include "lowering/weights/store.h"

#include "runtime/memory.h"

#include <pthread.h>
#include <stb/stb_ds.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 1 << 12, SAMPLES = 32, SAMPLE_BYTES = 64 };

static qopt_stored_weight *buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/// Hashes a few runs of the bytes. The hash only narrows the search: a match compares all of them.
static size_t sample_of(const char *data, size_t bytes) {
  size_t hash = bytes, step = bytes / SAMPLES > SAMPLE_BYTES ? bytes / SAMPLES : SAMPLE_BYTES;
  for (size_t at = 0; at < bytes; at += step)
    hash = stbds_hash_bytes((void *)(data + at),
                            bytes - at < SAMPLE_BYTES ? bytes - at : SAMPLE_BYTES, hash);
  return hash;
}

/// Adds a user to the weight with these bytes, if there is one. The caller holds the lock.
static qopt_stored_weight *find(const void *data, size_t bytes, size_t sample) {
  for (qopt_stored_weight *each = buckets[sample % BUCKETS]; each; each = each->next) {
    if (each->sample == sample && each->bytes == bytes && memcmp(each->data, data, bytes) == 0) {
      each->users++;
      return each;
    }
  }
  return NULL;
}

qopt_stored_weight *qopt_store_adopt(void *data, size_t bytes) {
  size_t sample = sample_of(data, bytes);
  pthread_mutex_lock(&lock);
  qopt_stored_weight *stored = find(data, bytes, sample);
  qopt_stored_weight *fresh = stored ? NULL : malloc(sizeof *fresh);
  if (fresh) {
    *fresh = (qopt_stored_weight){data, bytes, sample, 1, buckets[sample % BUCKETS]};
    stored = buckets[sample % BUCKETS] = fresh;
    data = NULL;
  }
  pthread_mutex_unlock(&lock);
  free(data);
  return stored;
}

qopt_stored_weight *qopt_store_copy(const void *data, size_t bytes) {
  size_t sample = sample_of(data, bytes);
  pthread_mutex_lock(&lock);
  qopt_stored_weight *stored = find(data, bytes, sample);
  pthread_mutex_unlock(&lock);
  void *copy = stored ? NULL : qopt_allocate(bytes);
  return copy ? qopt_store_adopt(memcpy(copy, data, bytes), bytes) : stored;
}

void qopt_store_release(void *stored) {
  qopt_stored_weight *weight = stored;
  pthread_mutex_lock(&lock);
  bool is_last = --weight->users == 0;
  if (is_last) {
    qopt_stored_weight **link = &buckets[weight->sample % BUCKETS];
    while (*link != weight)
      link = &(*link)->next;
    *link = weight->next;
  }
  pthread_mutex_unlock(&lock);
  if (is_last) {
    free((void *)weight->data);
    free(weight);
  }
}

// Sorting along one axis. Elements become unsigned keys in the wanted order, so one loop serves
// all.
#include "runtime/exec/parallel.h"
#include "runtime/format.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
  ELEMENTS_PER_THREAD = 1 << 11,
  FEW = 64, ///< Up to this many are kept in order while the line is read once.
};

typedef struct entry {
  uint64_t key;
  int64_t index;
} entry;

typedef struct sort_job {
  int64_t *out;
  const void *source;
  int64_t format, length, inner, count;
  uint64_t flip; ///< All ones to descend.
  atomic_bool lacks_memory;
} sort_job;

static uint64_t key_at(const sort_job *job, int64_t at) {
  const uint64_t sign = UINT64_C(1) << 63;
  if (job->format == QOPT_I64)
    return ((const uint64_t *)job->source)[at] ^ sign ^ job->flip;
  double x = job->format == QOPT_F64 ? ((const double *)job->source)[at]
                                     : ((const float *)job->source)[at];
  x += 0.0; // Both zeros get one key.
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return (isnan(x) ? UINT64_MAX : bits & sign ? ~bits : bits | sign) ^ job->flip;
}

static void select_few(const sort_job *job, int64_t first, entry *best) {
  for (int64_t i = 0; i < job->length; i++) {
    uint64_t key = key_at(job, first + i * job->inner);
    if (i >= job->count && key >= best[job->count - 1].key)
      continue;
    int64_t place = i < job->count ? i : job->count - 1;
    for (; place > 0 && key < best[place - 1].key; place--)
      best[place] = best[place - 1];
    best[place] = (entry){key, i};
  }
}

static int compare_entries(const void *left, const void *right) {
  const entry *a = left, *b = right;
  if (a->key != b->key)
    return a->key < b->key ? -1 : 1;
  return (a->index > b->index) - (a->index < b->index);
}

static void sort_all(const sort_job *job, int64_t first, entry *entries) {
  for (int64_t i = 0; i < job->length; i++)
    entries[i] = (entry){key_at(job, first + i * job->inner), i};
  qsort(entries, job->length, sizeof *entries, compare_entries);
}

static void sort_lines(void *context, int64_t begin, int64_t end) {
  sort_job *job = context;
  bool keeps_few = job->count <= FEW;
  entry *entries =
      qopt_workspace(QOPT_WORKSPACE_WORKER, (keeps_few ? FEW : job->length) * sizeof *entries);
  if (!entries) {
    job->lacks_memory = true;
    return;
  }
  for (int64_t line = begin; line < end; line++) {
    int64_t outer = line / job->inner, column = line % job->inner;
    (keeps_few ? select_few : sort_all)(job, outer * job->length * job->inner + column, entries);
    for (int64_t i = 0; i < job->count; i++)
      job->out[(outer * job->count + i) * job->inner + column] = entries[i].index;
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the job writes through it.
qopt_status qopt_argsort_run(int64_t *out, const void *source, int64_t format, int64_t descends,
                             int64_t outer, int64_t length, int64_t inner, int64_t count) {
  if (count > length)
    return qopt_fail_range("count", count, length + 1);
  if (count == 0)
    return QOPT_OK;
  sort_job job = {out, source, format, length, inner, count, descends ? UINT64_MAX : 0};
  qopt_parallel_for(outer * inner, ELEMENTS_PER_THREAD / length + 1, sort_lines, &job);
  return job.lacks_memory ? qopt_fail(QOPT_OUT_OF_MEMORY, "a sort ran out of memory") : QOPT_OK;
}

#include "runtime/module/guards.h"

#include "runtime/status.h"

#include <string.h>

enum { LANES = 4, STEP = LANES * sizeof(uint64_t), SPANS_AHEAD = 16, SPANS_PER_THREAD = 128 };

/// Any change to `word` changes the result. The rotation keeps changes to sign bits from
/// cancelling.
static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
  return hash << 29 | hash >> 35;
}

static void mix_step(uint64_t *lanes, const char *data, size_t bytes) {
  uint64_t words[LANES] = {0};
  memcpy(words, data, bytes);
  for (int i = 0; i < LANES; i++)
    lanes[i] = mix(mix(lanes[i], words[i]), 0);
}

/// The address is the seed, so two spans that swap their contents change the sum.
static uint64_t hash_span(qopt_span span) {
  uint64_t lanes[LANES] = {0}, hash = (uintptr_t)span.data;
  int64_t done = 0;
  for (; done + STEP <= span.bytes; done += STEP)
    mix_step(lanes, span.data + done, STEP);
  if (done < span.bytes)
    mix_step(lanes, span.data + done, span.bytes - done);
  for (int i = 0; i < LANES; i++)
    hash = mix(hash, lanes[i]);
  return mix(hash, 0);
}

typedef struct hashing {
  const qopt_span *spans;
  _Atomic uint64_t sum;
} hashing;

static void hash_spans(void *context, int64_t begin, int64_t end) {
  hashing *job = context;
  const qopt_span *spans = job->spans;
  uint64_t sum = 0;
  for (int64_t i = begin, ahead = begin; i < end; i++) {
    // Most spans are two cache lines that nothing else reads, so their misses must overlap.
    for (; ahead < end && ahead - i < SPANS_AHEAD; ahead++) {
      __builtin_prefetch(spans[ahead].data);
      __builtin_prefetch(spans[ahead].data + spans[ahead].bytes - 1);
    }
    sum += hash_span(spans[i]);
  }
  job->sum += sum;
}

uint64_t qopt_fingerprint(const qopt_span *spans) {
  int64_t count = 0;
  while (spans[count].data)
    count++;
  // A core follows only a few misses of its TLB at once, so a model's spans are shared out.
  hashing job = {spans};
  qopt_parallel_for(count, SPANS_PER_THREAD, hash_spans, &job);
  return job.sum;
}

int qopt_buffers_overlap(const uint64_t *addresses, const uint64_t *bytes, int count, int written) {
  for (int i = 0; i < written; i++) {
    uint64_t begin = addresses[i], end = begin + bytes[i];
    for (int k = i + 1; k < count && begin < end; k++)
      // One comparison of distances, which is seldom true and so is well predicted.
      if (end - 1 - addresses[k] < bytes[i] + bytes[k] - 1 && bytes[k] > 0)
        return 1;
  }
  return 0;
}

qopt_status qopt_fail_requirement(int64_t status, const char *text) {
  return qopt_fail((qopt_status)status, "%s", text);
}

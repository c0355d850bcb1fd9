#include "runtime/kernels/matmul/amx_trial.h"

#include "runtime/kernels/matmul/matmul.h"
#include "runtime/memory.h"
#include "runtime/module/stopwatch.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/// The rows fill no whole number of AMX's tiles, and k spans several chunks.
enum { M = 250, N = 128, K = 1536, ROUNDS = 5, CONTENDERS = 2 };

typedef struct trial {
  _Alignas(QOPT_ALIGNMENT) uint16_t a[M * K]; ///< Bytes take only the first half.
  uint16_t w[N * K];
  uint32_t results[CONTENDERS][M * N];
  const qopt_onednn_bridge *bridge;
  qopt_matmul matmul;
  qopt_amx_verdict verdict;
} trial;

static _Thread_local bool is_on_trial;
static _Thread_local const qopt_onednn_bridge *contender;

bool qopt_amx_is_on_trial(const qopt_onednn_bridge **bridge) {
  *bridge = contender;
  return is_on_trial;
}

/// Bytes cover their whole range, which shows a sum that saturates. Floats are whole numbers so
/// small that their sums are exact in any order.
static void fill(void *data, qopt_format format, int count, uint32_t state) {
  for (int i = 0; i < count; i++) {
    state = state * 1664525 + 1013904223;
    float small = (float)(state >> 26) - 32;
    uint32_t bits;
    memcpy(&bits, &small, sizeof bits);
    if (format == QOPT_BF16)
      ((uint16_t *)data)[i] = bits >> 16;
    else
      ((uint8_t *)data)[i] = state >> 24;
  }
}

static void store(void *results, const void *tile, int64_t stride, int64_t m_begin, int64_t m_end,
                  int64_t n_begin, int64_t n_end) {
  for (int64_t m = m_begin; m < m_end; m++)
    memcpy((uint32_t *)results + m * N + n_begin, (const uint32_t *)tile + (m - m_begin) * stride,
           (n_end - n_begin) * sizeof(uint32_t));
}

/// The two take turns and keep their best times, so a busy machine or a first call harms neither.
static qopt_amx_verdict compete(trial *t, const void *packed) {
  double seconds[CONTENDERS] = {INFINITY, INFINITY};
  bool agrees = true;
  for (int round = 0; round < ROUNDS; round++) {
    qopt_stopwatch_start(seconds);
    for (int which = 0; which < CONTENDERS; which++) {
      contender = which ? t->bridge : NULL;
      if (qopt_matmul_run(&t->matmul, M, &(qopt_matmul_data){t->a, K, 1}, packed, store,
                          t->results[which]) != QOPT_OK)
        return (qopt_amx_verdict){0};
      qopt_stopwatch_lap(which);
    }
    agrees &= memcmp(t->results[0], t->results[1], sizeof t->results[0]) == 0;
  }
  return (qopt_amx_verdict){agrees, seconds[0] / seconds[1]};
}

static void *run_trial(void *data) {
  trial *t = data;
  is_on_trial = true;
  qopt_set_threads(1);
  fill(t->a, t->matmul.a.format, M * K, 1);
  fill(t->w, t->matmul.w.format, N * K, 2);
  void *packed = qopt_allocate(qopt_matmul_packed_bytes(&t->matmul));
  if (packed && qopt_matmul_pack(&t->matmul, &(qopt_matmul_data){t->w, K, 1}, packed) == QOPT_OK)
    t->verdict = compete(t, packed);
  qopt_stopwatch_start(NULL);
  free(packed);
  return NULL;
}

qopt_amx_verdict qopt_amx_try(const qopt_onednn_bridge *bridge, bool is_integer) {
  trial *t = qopt_allocate(sizeof *t);
  if (!t)
    return (qopt_amx_verdict){0};
  t->bridge = bridge;
  t->matmul = is_integer ? (qopt_matmul){N, K, {QOPT_U8}, {QOPT_I8}, QOPT_I32}
                         : (qopt_matmul){N, K, {QOPT_BF16}, {QOPT_BF16}, QOPT_F32};
  t->verdict = (qopt_amx_verdict){0};
  // The caller may be in the middle of a product, which is using its thread's workspaces.
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_trial, t) == 0)
    pthread_join(thread, NULL);
  qopt_amx_verdict verdict = t->verdict;
  free(t);
  return verdict;
}

const char *qopt_amx_objection(qopt_amx_verdict verdict, bool is_forced) {
  if (!verdict.agrees)
    return verdict.speedup > 0 ? "its results differ from qopt's own" : "a trial product failed";
  return is_forced || verdict.speedup >= 1 ? NULL : "it is slower than qopt's own kernel";
}

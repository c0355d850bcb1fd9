// Times attention for one token over a bf16 cache, for tuning. It links the library and calls only
// its frozen interface, so LD_LIBRARY_PATH can put another build's runtime in its place.
//
//   attention_bench HEADS KEY_HEADS DEPTH CAPACITY FILLED
//
// A mask hides the keys from FILLED on. Calls cycle through 64 MB of caches.
#include "runtime/abi.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { POOL_ELEMENTS = 32 << 20, MAX_KEYS = 1 << 17, MAX_ROW = 1 << 15, SAMPLES = 201 };

static uint16_t pool[POOL_ELEMENTS];
static bool is_visible[MAX_KEYS];
static float out[MAX_ROW];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  int64_t sizes[5] = {0};
  bool is_valid = argc == 6;
  for (int i = 0; is_valid && i < 5; i++) {
    sizes[i] = strtol(argv[i + 1], NULL, 10);
    is_valid = sizes[i] > 0 && sizes[i] <= MAX_KEYS;
  }
  const int64_t heads = sizes[0], key_heads = sizes[1], depth = sizes[2], keys = sizes[3];
  const int64_t elements = key_heads * keys * depth;
  if (!is_valid || heads * depth > MAX_ROW || 2 * elements > POOL_ELEMENTS) {
    fprintf(stderr, "usage: attention_bench HEADS KEY_HEADS DEPTH CAPACITY FILLED, within 64 MB\n");
    return 2;
  }
  for (uint32_t i = 0; i < POOL_ELEMENTS; i++) // Values of either sign, from 0.25 to 1.
    pool[i] = 0x3E80 + (i * 2654435761U >> 16 & 0x80FF);
  for (int64_t key = 0; key < sizes[4]; key++)
    is_visible[key] = true;

  qopt_attention_call call = {1, heads, key_heads, 1, keys, depth, depth, .scale = 0.1};
  call.query = (qopt_attention_operand){pool, QOPT_BF16, 0, depth, depth};
  call.key = call.value = (qopt_attention_operand){NULL, QOPT_BF16, 0, keys * depth, depth};
  call.mask = (qopt_attention_operand){is_visible, QOPT_BOOL};
  double samples[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) {
    const uint16_t *cache = pool + i % (POOL_ELEMENTS / (2 * elements)) * 2 * elements;
    call.key.data = cache;
    call.value.data = cache + elements;
    double start = now();
    if (qopt_attention_run(&call, out) != QOPT_OK) {
      fprintf(stderr, "attention_bench: %s\n", qopt_last_error());
      return 1;
    }
    samples[i] = now() - start;
  }
  qsort(samples, SAMPLES, sizeof *samples, by_value);
  printf("%9.1f us (best %9.1f)\n", samples[SAMPLES / 2] * 1e6, samples[0] * 1e6);
  return 0;
}

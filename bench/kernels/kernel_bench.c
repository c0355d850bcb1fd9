// Times the matmul kernels alone, for tuning. `tools/dev bench` times what users call.
//
//   kernel_bench [-u] [-t] [-c] [-s SPREAD] N K M[,M...] [CASE...]
//
// -u packs on every call, -t transposes both operands, and -c keeps one set of weights in cache
// instead of cycling through 256 MB of them. -s is the standard deviation of int8 activations.
#include "runtime/exec/parallel.h"
#include "runtime/exec/team.h"
#include "runtime/format.h"
#include "runtime/kernels/matmul/matmul.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { POOL_BYTES = 256 << 20, MAX_SAMPLES = 4096 };

static const struct {
  const char *name;
  qopt_matmul_operand a, w;
} cases[] = {
    {"f32", {QOPT_F32}, {QOPT_F32}},
    {"bf16", {QOPT_BF16}, {QOPT_BF16}},
    {"fp8", {QOPT_E4M3, QOPT_F32, 1}, {QOPT_E4M3, QOPT_F32, 1}},
    {"fp8-block", {QOPT_E4M3, QOPT_F32, 1, 128}, {QOPT_E4M3, QOPT_F32, 128, 128}},
    {"mxfp8", {QOPT_E4M3, QOPT_E8M0, 1, 32}, {QOPT_E4M3, QOPT_E8M0, 1, 32}},
    {"f32-fp8", {QOPT_F32}, {QOPT_E4M3, QOPT_F32, 1}},
    {"int8", {QOPT_U8, QOPT_F32, 0, 0, QOPT_I32}, {QOPT_I8, QOPT_F32, 1}},
    {"bf16-int8", {QOPT_BF16}, {QOPT_I8, QOPT_F32, 1}},
    {"da8w4", {QOPT_I8, QOPT_F32, 1, 0, QOPT_I8}, {QOPT_I4, QOPT_BF16, 1, 32}},
    {"i8-i4", {QOPT_I8, QOPT_F32, 1}, {QOPT_I4, QOPT_BF16, 1, 32}},
    {"da8w4-f32", {QOPT_I8, QOPT_F32, 1, 0, QOPT_I8}, {QOPT_I4, QOPT_F32, 1, 32}},
    {"bf16-int4", {QOPT_BF16}, {QOPT_U4, QOPT_BF16, 1, 32, QOPT_U8}},
    {"bf16-mxfp4", {QOPT_BF16}, {QOPT_E2M1, QOPT_E8M0, 1, 32}},
    {"bf16-nvfp4", {QOPT_BF16}, {QOPT_E2M1, QOPT_E4M3, 1, 16}},
    {"nvfp4", {QOPT_E2M1, QOPT_E4M3, 1, 16}, {QOPT_E2M1, QOPT_E4M3, 16, 16}},
};

typedef struct options {
  bool is_unpacked, is_transposed, is_cached;
  int64_t n, k;
  double spread;
  uint8_t *pool;
} options;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void require(qopt_status status) {
  if (status == QOPT_OK)
    return;
  fprintf(stderr, "kernel_bench: %s\n", qopt_last_error());
  exit(1);
}

static void *allocate(size_t bytes) {
  void *data = qopt_allocate(bytes);
  require(data ? QOPT_OK : QOPT_OUT_OF_MEMORY);
  return data;
}

/// `count` elements that cycle through some values from `lowest` to `lowest + 4`.
static void *create_values(qopt_format format, int64_t count, double lowest) {
  enum { PERIOD = 1022 };
  size_t bytes = qopt_format_bytes(format, count), period = qopt_format_bytes(format, PERIOD);
  uint8_t *data = allocate(bytes + period);
  for (int i = 0; format && i < PERIOD; i++)
    qopt_format_store(format, data, i, lowest + i * 389 % PERIOD * 4.0 / PERIOD, true);
  for (size_t at = period; at < bytes; at += period)
    memcpy(data + at, data, period);
  return data;
}

static qopt_matmul_data create_data(const options *with, qopt_matmul_operand form, int64_t rows) {
  int64_t blocks = rows * (with->k / (form.block_k ? form.block_k : with->k) + 1);
  return (qopt_matmul_data){create_values(form.format, rows * with->k, 0),
                            with->is_transposed ? 1 : with->k, with->is_transposed ? rows : 1,
                            create_values(form.scale_format, blocks, 1),
                            create_values(form.zero_point_format, blocks, 1)};
}

/// Without VNNI, the time of an int8 product depends on how widely its activations are spread.
static void spread_bytes(const options *with, qopt_format format, int64_t count, uint8_t *codes) {
  unsigned seed = 1;
  for (int64_t i = 0; (format == QOPT_I8 || format == QOPT_U8) && i < count; i++) {
    double normal = -6;
    for (int term = 0; term < 12; term++)
      normal += rand_r(&seed) / (double)RAND_MAX;
    qopt_format_store(format, codes, i, (format == QOPT_U8 ? 128 : 0) + normal * with->spread,
                      true);
  }
}

static void destroy_data(qopt_matmul_data data) {
  free((void *)data.codes);
  free((void *)data.scales);
  free((void *)data.zero_points);
}

typedef struct output {
  float *values;
  int64_t n;
} output;

static void copy_tile(void *context, const void *tile, int64_t stride, int64_t m_begin,
                      int64_t m_end, int64_t n_begin, int64_t n_end) {
  const output *out = context;
  for (int64_t m = m_begin; m < m_end; m++)
    memcpy(out->values + m * out->n + n_begin, (const float *)tile + (m - m_begin) * stride,
           (n_end - n_begin) * sizeof(float));
}

static void read_lines(void *pool, int64_t begin, int64_t end) {
  const volatile uint8_t *bytes = pool;
  for (int64_t line = begin; line < end; line++) {
    __builtin_prefetch((const uint8_t *)pool + line * 64 + 4096);
    (void)bytes[line * 64];
  }
}

static double read_bandwidth(uint8_t *pool) {
  double start = now();
  for (int i = 0; i < 4; i++)
    qopt_parallel_for(POOL_BYTES / 64, 1, read_lines, pool);
  return 4.0 * POOL_BYTES / (now() - start);
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_case(const options *with, int index, int64_t m) {
  qopt_matmul matmul = {with->n, with->k, cases[index].a, cases[index].w, QOPT_F32};
  qopt_matmul_data a = create_data(with, matmul.a, m), w = create_data(with, matmul.w, with->n);
  spread_bytes(with, matmul.a.format, m * with->k, (uint8_t *)a.codes);
  output out = {allocate(m * with->n * sizeof(float)), with->n};
  size_t bytes = (qopt_matmul_packed_bytes(&matmul) + 63) / 64 * 64;
  require(bytes <= POOL_BYTES ? QOPT_OK : qopt_fail(QOPT_UNSUPPORTED, "the weights are too large"));
  size_t copies = with->is_cached || with->is_unpacked ? 1 : POOL_BYTES / bytes;
  require(qopt_matmul_pack(&matmul, &w, with->pool));
  for (size_t copy = 1; copy < copies; copy++)
    memcpy(with->pool + copy * bytes, with->pool, bytes);

  static double samples[MAX_SAMPLES];
  int count = 0;
  for (double end = now() + 0.12; count < MAX_SAMPLES && (count < 5 || now() < end); count++) {
    double start = now();
    qopt_team_begin_call();
    require(with->is_unpacked ? qopt_matmul_run_unpacked(&matmul, m, &a, &w, copy_tile, &out)
                              : qopt_matmul_run(&matmul, m, &a, with->pool + count % copies * bytes,
                                                copy_tile, &out));
    qopt_team_end_call();
    samples[count] = now() - start;
  }
  qsort(samples, count, sizeof *samples, by_value);
  double median = samples[count / 2];

  qopt_isa isa;
  char kernel[64];
  require(qopt_isa_current(&isa));
  qopt_matmul_describe(&matmul, isa, m, kernel, sizeof kernel);
  int steps = qopt_matmul_split_steps(&matmul, isa, m, &a);
  if (steps)
    snprintf(kernel + strlen(kernel), sizeof kernel - strlen(kernel), " by %d", steps);
  printf("%-11s M=%-4ld %9.1f us (best %9.1f) %6.1f of %5.1f GB/s %7.1f GMAC/s  %s\n",
         cases[index].name, (long)m, median * 1e6, samples[0] * 1e6, (double)bytes / median * 1e-9,
         read_bandwidth(with->pool) * 1e-9, (double)(m * with->n * with->k) / median * 1e-9,
         kernel);
  destroy_data(a);
  destroy_data(w);
  free(out.values);
}

int main(int argc, char **argv) {
  options with = {.spread = 20};
  for (int flag; (flag = getopt(argc, argv, "utcs:")) != -1;) {
    with.is_unpacked |= flag == 'u';
    with.is_transposed |= flag == 't';
    with.is_cached |= flag == 'c';
    with.spread = flag == 's' ? strtod(optarg, NULL) : with.spread;
  }
  if (argc - optind >= 3) {
    with.n = strtol(argv[optind], NULL, 10);
    with.k = strtol(argv[optind + 1], NULL, 10);
  }
  if (with.n < 1 || with.k < 1) {
    fprintf(stderr, "usage: kernel_bench [-u] [-t] [-c] [-s SPREAD] N K M[,M...] [CASE...]\n");
    return 2;
  }
  with.pool = memset(allocate(POOL_BYTES), 1, POOL_BYTES);
  for (char *rows = strtok(argv[optind + 2], ","); rows; rows = strtok(NULL, ","))
    for (int index = 0; index < QOPT_COUNT(cases); index++) {
      bool is_wanted = argc == optind + 3;
      for (int arg = optind + 3; arg < argc; arg++)
        is_wanted |= strcmp(argv[arg], cases[index].name) == 0;
      if (is_wanted)
        time_case(&with, index, strtol(rows, NULL, 10));
    }
  free(with.pool);
  return 0;
}

// Combining slices at indices. Threads share out columns, so each place sees its slices in order.
#include "runtime/exec/parallel.h"
#include "runtime/format.h"
#include "runtime/integers.h"

#include <string.h>

enum { ELEMENTS_PER_THREAD = 1 << 15, COLUMNS = 512 };

typedef struct scatter_job {
  char *out;
  const int64_t *indices;
  const char *slices;
  int64_t format, combiner, length, inner, count;
} scatter_job;

/// Defines combine_TYPE. Sums are taken in `sum_type`, so that those of integers wrap.
#define DEFINE_COMBINE(type, sum_type)                                                             \
  static void combine_##type(int64_t combiner, void *restrict to, const void *restrict from,       \
                             int64_t count) {                                                      \
    typedef type element;                                                                          \
    element *old = to;                                                                             \
    const element *x = from;                                                                       \
    for (int64_t i = 0; combiner == QOPT_COMBINE_SUM && i < count; i++)                            \
      old[i] = (element)((sum_type)old[i] + (sum_type)x[i]);                                       \
    for (int64_t i = 0; combiner != QOPT_COMBINE_SUM && i < count; i++)                            \
      if (__builtin_isnan((double)x[i]) ||                                                         \
          (combiner == QOPT_COMBINE_MAX ? x[i] > old[i] : x[i] < old[i]))                          \
        old[i] = x[i];                                                                             \
  }
DEFINE_COMBINE(float, float)
DEFINE_COMBINE(double, double)
DEFINE_COMBINE(int64_t, uint64_t)

static void combine_columns(void *context, int64_t begin, int64_t end) {
  const scatter_job *job = context;
  int64_t size = job->format == QOPT_F32 ? 4 : 8, parts = qopt_ceil_div(job->inner, COLUMNS);
  for (int64_t task = begin; task < end; task++) {
    int64_t outer = task / parts, column = task % parts * COLUMNS;
    for (int64_t i = 0; i < job->count; i++)
      (job->format == QOPT_F32   ? combine_float
       : job->format == QOPT_F64 ? combine_double
                                 : combine_int64_t)(
          job->combiner,
          job->out + ((outer * job->length + job->indices[i]) * job->inner + column) * size,
          job->slices + ((outer * job->count + i) * job->inner + column) * size,
          qopt_min(COLUMNS, job->inner - column));
  }
}

qopt_status qopt_scatter_reduce_run(void *out, const void *target, const int64_t *indices,
                                    const void *slices, int64_t format, int64_t combiner,
                                    int64_t outer, int64_t length, int64_t inner, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (indices[i] < 0 || indices[i] >= length)
      return qopt_fail_range("index", indices[i], length);
  if (outer * length * inner == 0)
    return QOPT_OK;
  memcpy(out, target, qopt_format_bytes((qopt_format)format, outer * length * inner));
  qopt_parallel_for(outer * qopt_ceil_div(inner, COLUMNS),
                    ELEMENTS_PER_THREAD / (count * qopt_min(inner, COLUMNS) + 1) + 1,
                    combine_columns,
                    &(scatter_job){out, indices, slices, format, combiner, length, inner, count});
  return QOPT_OK;
}

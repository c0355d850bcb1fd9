#include "runtime/kernels/axis/axis.h"

#include "runtime/exec/parallel.h"
#include "runtime/format.h"
#include "runtime/module/module.h"

#include <string.h>

enum { ELEMENTS_PER_THREAD = 1 << 15, COLUMNS = 64 };

qopt_status qopt_scatter_run(void *out, const void *target, const int64_t *indices,
                             const void *slices, int64_t outer, int64_t length, int64_t count,
                             int64_t slice_bytes) {
  for (int64_t i = 0; i < count; i++)
    if (indices[i] < 0 || indices[i] >= length)
      return qopt_fail_range("index", indices[i], length);
  if (outer * length * slice_bytes == 0)
    return QOPT_OK;
  if (out != target)
    memcpy(out, target, outer * length * slice_bytes);
  for (int64_t o = 0; o < outer; o++)
    for (int64_t i = 0; i < count; i++)
      memcpy((char *)out + (o * length + indices[i]) * slice_bytes,
             (const char *)slices + (o * count + i) * slice_bytes, slice_bytes);
  return QOPT_OK;
}

typedef struct cumsum_job {
  void *out;
  const void *source;
  int64_t format, length, inner;
} cumsum_job;

static void sum_columns(const cumsum_job *job, int64_t first, int64_t columns) {
  double reals[COLUMNS];
  uint64_t integers[COLUMNS];
  memset(reals, 0, columns * sizeof *reals);
  memset(integers, 0, columns * sizeof *integers);
  for (int64_t i = 0; i < job->length; i++) {
    for (int64_t c = 0, at = first + i * job->inner; c < columns; c++, at++) {
      if (job->format == QOPT_I64)
        ((uint64_t *)job->out)[at] = integers[c] += ((const uint64_t *)job->source)[at];
      else if (job->format == QOPT_F64)
        ((double *)job->out)[at] = reals[c] += ((const double *)job->source)[at];
      else
        ((float *)job->out)[at] = (float)(reals[c] += ((const float *)job->source)[at]);
    }
  }
}

static void sum_range(void *context, int64_t begin, int64_t end) {
  const cumsum_job *job = context;
  for (int64_t o = begin; o < end; o++)
    for (int64_t c = 0; c < job->inner; c += COLUMNS)
      sum_columns(job, o * job->length * job->inner + c,
                  job->inner - c < COLUMNS ? job->inner - c : COLUMNS);
}

void qopt_cumsum_run(void *out, const void *source, int64_t format, int64_t outer, int64_t length,
                     int64_t inner) {
  qopt_parallel_for(outer, ELEMENTS_PER_THREAD / (length * inner + 1) + 1, sum_range,
                    &(cumsum_job){out, source, format, length, inner});
}

// What the bag's driver and its kernels agree on.
#pragma once

#include "runtime/kernels/bag/bag.h"
#include "runtime/weights/codes.h"

/// A call whose indices and offsets have been checked.
typedef struct qopt_bag_job {
  qopt_bag bag;
  qopt_bag_data data;
  float *out;
  bool is_on_intel; ///< See prefetch_entries.
} qopt_bag_job;

/// Each sums bags [begin, end) of a qopt_bag_job.
void qopt_bag_kernel_portable(void *context, int64_t begin, int64_t end);
void qopt_bag_kernel_neon(void *context, int64_t begin, int64_t end);
void qopt_bag_kernel_avx2(void *context, int64_t begin, int64_t end);
void qopt_bag_kernel_avx512(void *context, int64_t begin, int64_t end);

static inline int64_t qopt_position_at(int64_t format, const void *positions, int64_t index) {
  return format == QOPT_I32 ? ((const int32_t *)positions)[index]
                            : ((const int64_t *)positions)[index];
}

/// Where bag number `index` starts, which is also where the one before it ends.
static inline int64_t qopt_bag_start(const qopt_bag_job *job, int64_t index) {
  if (index == job->data.num_bags && !job->bag.includes_last_offset)
    return job->data.num_indices;
  return qopt_position_at(job->bag.offset_format, job->data.offsets, index);
}

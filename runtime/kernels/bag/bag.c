#include "runtime/exec/parallel.h"
#include "runtime/kernels/bag/kernel.h"
#include "runtime/status.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { MIN_SHARED_ELEMENTS = 16384 };

typedef struct choice {
  qopt_isa isa;
  const char *name;
  qopt_range_fn kernel;
} choice;

static const choice choices[] = {
    {QOPT_ISA_AVX512, "bag.avx512", QOPT_ON_X86(qopt_bag_kernel_avx512, NULL)},
    {QOPT_ISA_AVX2, "bag.avx2", QOPT_ON_X86(qopt_bag_kernel_avx2, NULL)},
    {QOPT_ISA_NEON, "bag.neon", QOPT_ON_ARM(qopt_bag_kernel_neon, NULL)},
    {QOPT_ISA_PORTABLE, "bag.portable", qopt_bag_kernel_portable},
};

static const choice *choose(qopt_isa isa) {
  int row = 0;
  while (row < QOPT_COUNT(choices) - 1 && !qopt_isa_includes(isa, choices[row].isa))
    row++;
  return &choices[row];
}

const char *qopt_bag_describe(qopt_isa isa) {
  return choose(isa)->name;
}

static bool is_position_format(int64_t format) {
  return format == QOPT_I32 || format == QOPT_I64;
}

qopt_status qopt_bag_check(const qopt_bag *bag) {
  int64_t format = bag->format;
  if (format != QOPT_I8 && format != QOPT_U8 && (format < QOPT_F16 || format > QOPT_F32) &&
      (format < QOPT_E4M3 || format > QOPT_E5M2FNUZ))
    return qopt_fail(QOPT_UNSUPPORTED, "no embedding bag kernel takes a table of %s",
                     qopt_format_name(format));
  if (!is_position_format(bag->index_format) || !is_position_format(bag->offset_format))
    return qopt_fail(QOPT_UNSUPPORTED,
                     "an embedding bag takes i32 or i64 indices and offsets, not %s and %s",
                     qopt_format_name(bag->index_format), qopt_format_name(bag->offset_format));
  if (bag->dim < 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "an embedding bag cannot have %" PRId64 " columns",
                     bag->dim);
  return QOPT_OK;
}

static qopt_status check_offsets(const qopt_bag_job *job) {
  int64_t count = job->data.num_bags + (job->bag.includes_last_offset != 0);
  for (int64_t i = 0, lowest = 0; i < count; i++) {
    int64_t offset = qopt_bag_start(job, i), highest = i ? job->data.num_indices : 0;
    if (offset < lowest || offset > highest)
      return qopt_fail(QOPT_INVALID_ARGUMENT,
                       "embedding bag: offsets[%" PRId64 "] is %" PRId64
                       ", but must be from %" PRId64 " to %" PRId64,
                       i, offset, lowest, highest);
    lowest = offset;
  }
  return QOPT_OK;
}

typedef struct index_scan {
  const qopt_bag_job *job;
  atomic_bool has_bad_index;
} index_scan;

/// With no branch in it, this loop is vectorised. It goes negative if an index is out of range.
static void scan_indices(void *context, int64_t begin, int64_t end) {
  index_scan *scan = context;
  const qopt_bag_job *job = scan->job;
  uint64_t signs = 0, last = job->data.rows - 1;
  for (int64_t i = begin; i < end; i++) {
    uint64_t index = qopt_position_at(job->bag.index_format, job->data.indices, i);
    signs |= index | (last - index);
  }
  if (signs >> 63)
    scan->has_bad_index = true;
}

static qopt_status check_indices(const qopt_bag_job *job) {
  int64_t count = qopt_bag_start(job, job->data.num_bags);
  index_scan scan = {.job = job};
  qopt_parallel_for(count, MIN_SHARED_ELEMENTS, scan_indices, &scan);
  for (int64_t i = 0; scan.has_bad_index && i < count; i++) {
    int64_t index = qopt_position_at(job->bag.index_format, job->data.indices, i);
    if (index < 0 || index >= job->data.rows)
      return qopt_fail(QOPT_INVALID_ARGUMENT,
                       "embedding bag: indices[%" PRId64 "] is %" PRId64
                       ", but the table has %" PRId64 " rows",
                       i, index, job->data.rows);
  }
  return QOPT_OK;
}

qopt_status qopt_bag_run(const qopt_bag *bag, const qopt_bag_data *data, float *out) {
  qopt_isa isa;
  QOPT_TRY(qopt_bag_check(bag));
  QOPT_TRY(qopt_isa_current(&isa));
  if (data->zero_points && qopt_format_is_float(bag->format))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "embedding bag: a table of %s has no zero points",
                     qopt_format_name(bag->format));
  if (data->num_bags < 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "embedding bag: the last offset is missing");
  if (data->num_bags == 0)
    return QOPT_OK;
  qopt_bag_job job = {*bag, *data, out, qopt_cpu_is_intel()};
  QOPT_TRY(check_offsets(&job));
  QOPT_TRY(check_indices(&job));
  int64_t per_bag = (data->num_indices / data->num_bags + 1) * (bag->dim + 1);
  qopt_parallel_for(data->num_bags, qopt_ceil_div(MIN_SHARED_ELEMENTS, per_bag),
                    choose(isa)->kernel, &job);
  return QOPT_OK;
}

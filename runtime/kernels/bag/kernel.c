// The embedding bag kernel. It is compiled once per instruction set, as QOPT_KERNEL.
#include "runtime/kernels/bag/kernel.h"

#include "runtime/arch/vector.h"

#include <math.h>

enum { MAX_VECTORS = 8 };

/// One bag, and how far its thread may look ahead.
typedef struct span {
  int64_t begin, end, last;
  float *out;
} span;

INLINE int64_t index_at(const qopt_bag_job *job, int64_t position) {
  return qopt_position_at(job->bag.index_format, job->data.indices, position);
}

/// What one index does to the codes of its row.
typedef struct entry {
  float zero_point, scale, weight;
} entry;

INLINE entry entry_at(const qopt_bag_job *job, int64_t position) {
  const qopt_bag_data *data = &job->data;
  int64_t block = job->bag.is_per_row ? index_at(job, position) : 0;
  return (entry){data->zero_points ? (float)data->zero_points[block] : 0,
                 data->scales ? data->scales[block] : 1,
                 data->sample_weights ? data->sample_weights[position] : 1};
}

INLINE void prefetch_line(bool to_l2, const uint8_t *byte) {
  if (to_l2)
    __builtin_prefetch(byte, 0, 2);
  else
    __builtin_prefetch(byte);
}

/// Fetches bytes [begin, begin + size) of later rows, and what else their entries need. Rows are
/// scattered, so speed is a matter of how many are on their way. For narrow rows, Intel's cores do
/// best with a steady stream into L2. On AMD's, page walks only overlap if requests come in bursts.
INLINE void prefetch_entries(const qopt_bag_job *job, int64_t row_bytes, int64_t position,
                             int64_t last, int64_t begin, int64_t size) {
  const bool is_narrow = size <= 128, to_l2 = is_narrow && job->is_on_intel;
  const int64_t burst = is_narrow && !to_l2 ? 16 : 1;
  if (position & (burst - 1))
    return;
  int64_t first = position + (is_narrow ? 32 : 24), end = qopt_min(first + burst, last + 1);
  NO_UNROLL
  for (int64_t i = first; i < end; i++) {
    int64_t row = index_at(job, i);
    const uint8_t *bytes = (const uint8_t *)job->data.table + row * row_bytes + begin;
    for (int64_t at = 0; at < size; at += 64)
      prefetch_line(to_l2, bytes + at);
    prefetch_line(to_l2, bytes + size - 1);
    if (job->bag.is_per_row && job->data.scales)
      __builtin_prefetch(job->data.scales + row);
    if (job->bag.is_per_row && job->data.zero_points)
      __builtin_prefetch(job->data.zero_points + row);
  }
}

INLINE f32v divide_for_mean(const qopt_bag_job *job, f32v sums, int64_t count) {
  return job->bag.is_mean && count ? sums / (float)count : sums;
}

/// Sums up to one vector of columns, for any format and scale.
static void sum_any_columns(const qopt_bag_job *job, const qopt_codec *codec, span bag,
                            int64_t column) {
  const int64_t size = codec->bits / 8, row_bytes = job->bag.dim * size;
  const int64_t width = qopt_min(LANES, job->bag.dim - column);
  uint8_t tail[LANES * 4] = {0};
  f32v sums = {0};
  int64_t count = 0;
  for (int64_t i = bag.begin; i < bag.end; i++) {
    prefetch_entries(job, row_bytes, i, bag.last, column * size, width * size);
    int64_t index = index_at(job, i);
    if (index == job->bag.padding_index)
      continue;
    count++;
    entry row = entry_at(job, i);
    const uint8_t *codes = (const uint8_t *)job->data.table + index * row_bytes + column * size;
    f32v values = load_values(codec, width < LANES ? memcpy(tail, codes, width * size) : codes);
    sums = multiply_add((values - row.zero_point) * row.scale, splat_float(row.weight), sums);
  }
  sums = divide_for_mean(job, sums, count);
  memcpy(bag.out + column, &sums, width * sizeof(float));
}

INLINE int element_bytes(qopt_format format) {
  return format == QOPT_F32 ? 4 : format == QOPT_BF16 || format == QOPT_F16 ? 2 : 1;
}

/// Loads two vectors of values. Those of E4M3 are 256 times too small.
INLINE void load_pair(qopt_format format, const uint8_t *from, float zero_point, f32v *values) {
  if (format == QOPT_E4M3 || format == QOPT_E5M2) {
    int8_t __attribute__((vector_size(LANES * 2))) codes;
    memcpy(&codes, from, sizeof codes);
    u16v halves = __builtin_convertvector(codes, u16v);
    halves = format == QOPT_E4M3 ? E4M3_TO_HALVES(halves) : halves << 8;
    values[0] = load_halves(&halves);
    values[1] = load_halves((const uint16_t *)&halves + LANES);
    return;
  }
  UNROLL
  for (int v = 0; v < 2; v++, from += LANES * element_bytes(format)) {
    if (format == QOPT_F32)
      values[v] = (f32v)load(from);
    else if (format == QOPT_BF16)
      values[v] = (f32v)(load_u16(from) << 16);
    else if (format == QOPT_F16)
      values[v] = load_halves(from);
    else
      values[v] = to_float(format == QOPT_I8 ? load_i8(from) : load_u8(from)) - zero_point;
  }
}

/// Sums whole vectors of columns with one factor per row. Gives up if f32 cannot hold a factor.
INLINE bool sum_vectors(qopt_format format, int vectors, const qopt_bag_job *job, span bag,
                        int64_t column) {
  const int64_t size = element_bytes(format), row_bytes = job->bag.dim * size;
  f32v sums[MAX_VECTORS] = {0};
  int64_t count = 0;
  entry row = {0};
  float factor = 0;
  for (int64_t i = bag.begin; i < bag.end; i++) {
    prefetch_entries(job, row_bytes, i, bag.last, column * size, vectors * LANES * size);
    if (i == bag.begin || job->bag.is_per_row || job->data.sample_weights) {
      row = entry_at(job, i);
      factor = row.scale * (format == QOPT_E4M3 ? 256.0F : 1.0F) * row.weight;
      if (!isnormal(factor) && !(factor == 0 && (row.scale == 0 || row.weight == 0)))
        return false;
    }
    int64_t index = index_at(job, i);
    if (index == job->bag.padding_index)
      continue;
    count++;
    const uint8_t *codes = (const uint8_t *)job->data.table + index * row_bytes + column * size;
    UNROLL
    for (int v = 0; v < vectors; v += 2) {
      f32v values[2];
      load_pair(format, codes + v * LANES * size, row.zero_point, values);
      sums[v] = multiply_add(values[0], splat_float(factor), sums[v]);
      sums[v + 1] = multiply_add(values[1], splat_float(factor), sums[v + 1]);
    }
  }
  UNROLL
  for (int v = 0; v < vectors; v++)
    store(bag.out + column + v * LANES, (u32v)divide_for_mean(job, sums[v], count));
  return true;
}

/// Sums as many columns as the fast loops can, and returns their number.
INLINE int64_t sum_leading_columns(qopt_format format, const qopt_bag_job *job, span bag) {
  int64_t column = 0;
  UNROLL
  for (int halvings = 0; halvings < 3; halvings++) {
    const int vectors = MAX_VECTORS >> halvings;
    for (; job->bag.dim - column >= vectors * LANES; column += vectors * LANES)
      if (!sum_vectors(format, vectors, job, bag, column))
        return column;
  }
  return column;
}

INLINE int64_t sum_leading_columns_of_any(const qopt_bag_job *job, span bag) {
  switch (job->bag.format) {
  case QOPT_E4M3:
    return sum_leading_columns(QOPT_E4M3, job, bag);
  case QOPT_E5M2:
    return sum_leading_columns(QOPT_E5M2, job, bag);
  case QOPT_I8:
    return sum_leading_columns(QOPT_I8, job, bag);
  case QOPT_U8:
    return sum_leading_columns(QOPT_U8, job, bag);
  case QOPT_F16:
    return sum_leading_columns(QOPT_F16, job, bag);
  case QOPT_BF16:
    return sum_leading_columns(QOPT_BF16, job, bag);
  case QOPT_F32:
    return sum_leading_columns(QOPT_F32, job, bag);
  default:
    return 0;
  }
}

void QOPT_KERNEL(void *context, int64_t begin, int64_t end) {
  // The original shares cache lines with the stack of the thread that made it.
  const qopt_bag_job copy = *(const qopt_bag_job *)context, *job = &copy;

  const qopt_codec *codec = qopt_codec_of(job->bag.format);
  int64_t last = qopt_bag_start(job, end) - 1;
  for (int64_t index = begin; index < end; index++) {
    span bag = {qopt_bag_start(job, index), qopt_bag_start(job, index + 1), last,
                job->out + index * job->bag.dim};
    for (int64_t column = sum_leading_columns_of_any(job, bag); column < job->bag.dim;
         column += LANES)
      sum_any_columns(job, codec, bag, column);
  }
}

// The embedding bag kernel. It is compiled once per instruction set, as QOPT_KERNEL.
#include "runtime/bag/kernel.h"

#include "runtime/matmul/isa/vector.h"

enum {
  MAX_VECTORS = 8,
  LINES_AHEAD = 64, ///< Rows are scattered, so speed is a matter of how many are on their way.
};

/// Reads the formats that matter most without a branch, and the others through their codec.
INLINE f32v load_row_values(qopt_format format, const qopt_codec *codec, const uint8_t *from) {
  if (format == QOPT_F32)
    return (f32v)load(from);
  if (format == QOPT_I8)
    return to_float(load_i8(from));
  if (format == QOPT_U8)
    return to_float(load_u8(from));
  if (format != QOPT_E4M3 && format != QOPT_E5M2)
    return load_values(codec, from);
  i8_lanes codes;
  memcpy(&codes, from, sizeof codes);
  u16_lanes halves = __builtin_convertvector(codes, u16_lanes);
  if (format == QOPT_E5M2)
    return half_values(halves << 8);
  // Bit 14 is clear except in NaN, the one magnitude that carries into it when it grows by one.
  halves <<= 7;
  return half_values(halves ^ ((halves + 0x80) & 0x4000)) * 256;
}

INLINE void prefetch_row(const qopt_bag_job *job, int64_t row_bytes, int64_t position) {
  int64_t row = qopt_position_at(job->bag.index_format, job->data.indices, position);
  const uint8_t *bytes = (const uint8_t *)job->data.table + row * row_bytes;
  for (int64_t at = 0; at < row_bytes; at += 64)
    __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + row_bytes - 1);
  if (job->bag.is_per_row && job->data.scales)
    __builtin_prefetch(job->data.scales + row);
  if (job->bag.is_per_row && job->data.zero_points)
    __builtin_prefetch(job->data.zero_points + row);
}

/// One bag, and how far its thread may look ahead.
typedef struct span {
  int64_t begin, end;
  int64_t ahead, last;
  float *out;
} span;

/// Sums `width` columns from `column` on. They are `vectors` whole vectors, or part of one.
INLINE void sum_columns(qopt_format format, int vectors, int64_t width, const qopt_bag_job *job,
                        const qopt_codec *codec, span bag, int64_t column) {
  const qopt_bag_data *data = &job->data;
  const int64_t size = codec->bits / 8, row_bytes = job->bag.dim * size;
  f32v sums[MAX_VECTORS] = {0};
  int64_t count = 0;
  for (int64_t i = bag.begin; i < bag.end; i++) {
    if (column == 0)
      prefetch_row(job, row_bytes, qopt_min(i + bag.ahead, bag.last));
    int64_t row = qopt_position_at(job->bag.index_format, data->indices, i);
    if (row == job->bag.padding_index)
      continue;
    count++;
    const uint8_t *codes = (const uint8_t *)data->table + row * row_bytes + column * size;
    uint8_t tail[LANES * 4] = {0};
    if (width < LANES)
      codes = memcpy(tail, codes, width * size);
    int64_t block = job->bag.is_per_row ? row : 0;
    float scale = data->scales ? data->scales[block] : 1;
    float zero = data->zero_points ? (float)data->zero_points[block] : 0;
    float weight = data->sample_weights ? data->sample_weights[i] : 1;
    UNROLL for (int v = 0; v < vectors; v++) {
      f32v values = load_row_values(format, codec, codes + v * LANES * size);
      if (format == QOPT_I8 || format == QOPT_U8)
        values -= zero;
      sums[v] = multiply_add(values * scale, splat_float(weight), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    f32v result = job->bag.is_mean && count ? sums[v] / (float)count : sums[v];
    memcpy(bag.out + column + v * LANES, &result, qopt_min(width, LANES) * sizeof(float));
  }
}

INLINE void sum_bags(qopt_format format, const qopt_bag_job *job, int64_t begin, int64_t end) {
  const qopt_codec *codec = qopt_codec_of(job->bag.format);
  const int64_t dim = job->bag.dim;
  span bag = {.ahead = qopt_max(2, LINES_AHEAD / (dim * codec->bits / 512 + 1)),
              .last = qopt_bag_start(job, end) - 1};
  for (int64_t index = begin; index < end; index++) {
    bag.begin = qopt_bag_start(job, index);
    bag.end = qopt_bag_start(job, index + 1);
    bag.out = job->out + index * dim;
    int64_t column = 0;
    for (; dim - column >= MAX_VECTORS * LANES; column += MAX_VECTORS * LANES)
      sum_columns(format, MAX_VECTORS, MAX_VECTORS * LANES, job, codec, bag, column);
    for (; dim - column >= 4 * LANES; column += 4 * LANES)
      sum_columns(format, 4, 4 * LANES, job, codec, bag, column);
    for (; column < dim; column += LANES)
      sum_columns(format, 1, qopt_min(LANES, dim - column), job, codec, bag, column);
  }
}

void QOPT_KERNEL(void *job, int64_t begin, int64_t end) {
  const qopt_bag_job copy = *(const qopt_bag_job *)job; // Stores cannot alias this.
  if (copy.bag.format == QOPT_E4M3)
    sum_bags(QOPT_E4M3, &copy, begin, end);
  else if (copy.bag.format == QOPT_E5M2)
    sum_bags(QOPT_E5M2, &copy, begin, end);
  else if (copy.bag.format == QOPT_I8)
    sum_bags(QOPT_I8, &copy, begin, end);
  else if (copy.bag.format == QOPT_U8)
    sum_bags(QOPT_U8, &copy, begin, end);
  else if (copy.bag.format == QOPT_F32)
    sum_bags(QOPT_F32, &copy, begin, end);
  else
    sum_bags(QOPT_FORMAT_NONE, &copy, begin, end);
}

#include "runtime/kernels/conv/image.h"

#include "runtime/exec/parallel.h"
#include "runtime/kernels/matmul/rows.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <stdatomic.h>

enum { MIN_SHARED_ELEMENTS = 8192, LINE_MULTIPLE = 64 };

int32_t qopt_conv_zero_point(const qopt_conv_call *call) {
  qopt_format format = call->conv.matmul.a.zero_point_format;
  return format ? qopt_integer_at(qopt_codec_of(format), call->a.zero_points, 0) : 0;
}

float qopt_conv_scale(const qopt_conv_call *call) {
  qopt_format format = call->conv.matmul.a.scale_format;
  return format ? qopt_value_at(qopt_codec_of(format), call->a.scales, 0) : 1;
}

static inline __attribute__((always_inline)) void copy_elements(int64_t size, const uint8_t *from,
                                                                int64_t from_stride, int64_t count,
                                                                uint8_t *to, int64_t to_stride) {
  for (int64_t i = 0; i < count; i++)
    memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
}

void qopt_copy_pixels(int64_t element_bytes, const uint8_t *from, const int64_t strides[2],
                      int64_t count, int64_t channels, uint8_t *to) {
  const int64_t size = element_bytes, padded = qopt_padded_channels(channels);
  if (strides[1] == 1 && channels == padded) {
    int64_t together = strides[0] == channels ? count : 1;
    for (int64_t i = 0; i < count; i += together)
      memcpy(to + i * padded * size, from + i * strides[0] * size, together * channels * size);
    return;
  }
  for (int64_t c = 0; c < channels; c++, from += strides[1] * size, to += size) {
    if (size == 1)
      copy_elements(1, from, strides[0], count, to, padded);
    else if (size == 2)
      copy_elements(2, from, strides[0], count, to, padded);
    else
      copy_elements(4, from, strides[0], count, to, padded);
  }
}

// ---- Preparing ----

/// The pixels of one axis that some window reads: `padding`, then `count` of the input's, `step`
/// apart, then padding up to `length`.
typedef struct span {
  int64_t length, padding, count, step;
} span;

typedef struct preparation {
  const qopt_conv_call *call;
  const qopt_plan *plan;
  span spans[2];
  int64_t code_bytes, element_bytes, line_elements;
  uint8_t *data;
  qopt_image_outliers outliers;
  atomic_bool is_unusual, lacks_memory;
} preparation;

static span span_of(const qopt_conv_call *call, int i) {
  struct qopt_conv_axis axis = call->conv.axes[i];
  int64_t step = axis.size == 1 && axis.padding_before == 0 ? axis.stride : 1;
  int64_t length = (call->places[i] - 1) * axis.stride / step + (axis.size - 1) * axis.dilation + 1;
  int64_t padding = qopt_min(axis.padding_before, length);
  return (span){length, padding, qopt_min(length - padding, qopt_ceil_div(call->lengths[i], step)),
                step};
}

static bool is_padding(const preparation *job, int64_t line) {
  const span *down = &job->spans[0];
  int64_t y = line % down->length - down->padding;
  return y < 0 || y >= down->count;
}

/// The first pixel in the input of a line that is not padding.
static const uint8_t *source_of(const preparation *job, int64_t line) {
  const qopt_conv_data *a = &job->call->a;
  const span *down = &job->spans[0];
  int64_t y = line % down->length - down->padding;
  int64_t first = line / down->length * a->strides[0] + y * down->step * a->strides[1];
  return (const uint8_t *)a->codes + first * job->code_bytes;
}

static void gather_line(const preparation *job, int64_t line, uint8_t *codes) {
  const int64_t *strides = job->call->a.strides, channels = job->call->conv.channels;
  const int64_t pixel_bytes = qopt_padded_channels(channels) * job->code_bytes;
  const span *across = &job->spans[1];
  const bool has_source = !is_padding(job, line);
  const bool has_gaps = !has_source || channels != qopt_padded_channels(channels);
  const int64_t begin = across->padding * pixel_bytes;
  const int64_t end = begin + (has_gaps ? 0 : across->count * pixel_bytes);
  const int32_t zero_point = qopt_conv_zero_point(job->call);
  memset(codes, zero_point, begin);
  memset(codes + end, zero_point, job->line_elements * job->code_bytes - end);
  if (has_source)
    qopt_copy_pixels(job->code_bytes, source_of(job, line),
                     (int64_t[]){across->step * strides[2], strides[3]}, across->count, channels,
                     codes + begin);
}

static void split_line(const preparation *job, int64_t line, uint8_t *scratch) {
  const int64_t *strides = job->call->a.strides, channels = job->call->conv.channels;
  const span *across = &job->spans[1];
  const bool is_dense = !is_padding(job, line) && across->count == across->length &&
                        across->step * strides[2] == channels && strides[3] == 1;
  if (!is_dense)
    gather_line(job, line, scratch);
  const uint8_t *codes = is_dense ? source_of(job, line) : scratch;
  const int64_t begin = line * job->line_elements, end = begin + across->length * channels;
  const int64_t count = job->plan->kernel->split_line(job->plan, codes, begin, end, &job->outliers);
  // The spare granule says where the last one's outliers end.
  job->outliers.firsts[end / QOPT_GRANULE] = begin / QOPT_BYTES_PER_OUTLIER + count;
}

static void convert_line(preparation *job, const uint8_t *codes, uint8_t *to) {
  const qopt_plan *plan = job->plan;
  float scale = qopt_conv_scale(job->call);
  int32_t zero_point = qopt_conv_zero_point(job->call);
  for (int64_t k = 0; k < job->line_elements; k += plan->chunk_k) {
    qopt_row_codes row = {codes + k * job->code_bytes,
                          qopt_min(plan->chunk_k, job->line_elements - k), &scale, &zero_point};
    uint32_t magnitude =
        plan->kernel->prepare(plan, &row, &(qopt_rows){to + k * job->element_bytes});
    if (plan->w.codes->bits <= 8 && !qopt_is_ordinary_magnitude(magnitude))
      job->is_unusual = true;
  }
}

static bool splits(const qopt_plan *plan) {
  return plan && plan->splits_image;
}

/// Whether the codes are the elements, apart from the sign of bytes.
static bool keeps_codes(const qopt_plan *plan) {
  if (!plan || plan->kernel->dot == QOPT_DOT_I8)
    return !splits(plan);
  return plan->a.codes->format == plan->w.codes->format &&
         plan->a.codes->bits * qopt_step_elements(plan->kernel->dot) == 32 &&
         plan->a.codes->format != QOPT_F16;
}

static bool flips_signs(const qopt_plan *plan) {
  return plan && plan->kernel->dot == QOPT_DOT_I8 &&
         plan->a.codes->format == (plan->kernel->has_signed_bytes ? QOPT_U8 : QOPT_I8);
}

static void prepare_lines(void *context, int64_t begin, int64_t end) {
  preparation *job = context;
  const int64_t elements = job->line_elements;
  uint8_t *codes = qopt_workspace(QOPT_WORKSPACE_WORKER, elements * job->code_bytes);
  if (!codes)
    job->lacks_memory = true;
  for (int64_t line = begin; codes && line < end; line++) {
    if (splits(job->plan)) {
      split_line(job, line, codes);
      continue;
    }
    uint8_t *to = job->data + line * elements * job->element_bytes;
    gather_line(job, line, keeps_codes(job->plan) ? to : codes);
    if (!keeps_codes(job->plan))
      convert_line(job, codes, to);
    else if (flips_signs(job->plan))
      for (int64_t i = 0; i < elements; i++)
        to[i] ^= 0x80;
  }
}

static bool is_usable_in_place(const preparation *job) {
  return keeps_codes(job->plan) && !flips_signs(job->plan) && job->call->a.strides[3] == 1 &&
         job->call->conv.channels % QOPT_CONV_CHANNEL_MULTIPLE == 0 &&
         job->spans[0].count == job->spans[0].length && job->spans[1].count == job->spans[1].length;
}

static bool allocate(preparation *job, int64_t elements) {
  const size_t bytes = elements * job->element_bytes, listed = splits(job->plan) ? bytes : 0;
  const size_t outliers = listed / QOPT_BYTES_PER_OUTLIER, steps = bytes + outliers;
  const size_t firsts = steps + outliers * sizeof *job->outliers.steps;
  uint8_t *data = job->data = qopt_workspace(
      QOPT_WORKSPACE_IMAGE, firsts + listed / QOPT_GRANULE * sizeof *job->outliers.firsts);
  if (data && listed)
    job->outliers = (qopt_image_outliers){data, (uint32_t *)(data + steps), data + bytes,
                                          (int64_t *)(data + firsts)};
  return data;
}

qopt_status qopt_image_prepare(const qopt_conv_call *call, const qopt_plan *plan,
                               qopt_image *image) {
  preparation job = {call, plan, {span_of(call, 0), span_of(call, 1)}};
  job.code_bytes = (int64_t)qopt_format_bytes(call->conv.matmul.a.format, 1);
  job.element_bytes = plan ? 4 / qopt_step_elements(plan->kernel->dot) : job.code_bytes;
  int64_t strides[3] = {call->a.strides[0], call->a.strides[1] * job.spans[0].step,
                        call->a.strides[2] * job.spans[1].step};
  if (!is_usable_in_place(&job)) {
    strides[2] = qopt_padded_channels(call->conv.channels);
    int64_t used = job.spans[1].length * strides[2], spare = splits(plan) ? QOPT_GRANULE : 0;
    strides[1] = job.line_elements = qopt_round_up(used + spare, LINE_MULTIPLE);
    strides[0] = job.spans[0].length * strides[1];
    if (!allocate(&job, call->images * strides[0]))
      return QOPT_OUT_OF_MEMORY;
    qopt_parallel_for(call->images * job.spans[0].length,
                      qopt_ceil_div(MIN_SHARED_ELEMENTS, job.line_elements), prepare_lines, &job);
  }
  *image = (qopt_image){call,
                        job.data ? job.data : call->a.codes,
                        job.element_bytes,
                        strides[0] * job.element_bytes,
                        .outliers = job.outliers,
                        .is_unusual = job.is_unusual};
  for (int i = 0; i < 2; i++) {
    int64_t pixel_bytes = strides[i + 1] * job.element_bytes;
    image->place_bytes[i] = pixel_bytes * call->conv.axes[i].stride / job.spans[i].step;
    image->tap_bytes[i] = pixel_bytes * call->conv.axes[i].dilation;
  }
  return job.lacks_memory ? qopt_fail(QOPT_OUT_OF_MEMORY, "a convolution ran out of memory")
                          : QOPT_OK;
}

// ---- Reading ----

void qopt_image_windows(const qopt_image *image, int64_t first, int64_t count,
                        const uint8_t **starts) {
  const int64_t height = image->call->places[0], width = image->call->places[1];
  for (int64_t line = first / width, x = first % width; count > 0; line++, x = 0) {
    const uint8_t *start =
        image->data + line / height * image->image_bytes + line % height * image->place_bytes[0];
    for (; x < width && count > 0; x++, count--)
      *starts++ = start + x * image->place_bytes[1];
  }
}

int64_t qopt_image_runs(const qopt_image *image, int64_t begin, int64_t end,
                        qopt_window_run *runs) {
  const int64_t channels = qopt_padded_channels(image->call->conv.channels);
  const int64_t width = image->call->conv.axes[1].size;
  int64_t count = 0;
  for (int64_t tap = begin / channels; begin < end; begin = ++tap * channels) {
    qopt_window_run run = {tap / width * image->tap_bytes[0] + tap % width * image->tap_bytes[1] +
                               (begin - tap * channels) * image->element_bytes,
                           (qopt_min(end, (tap + 1) * channels) - begin) * image->element_bytes};
    if (count > 0 && runs[count - 1].offset + runs[count - 1].bytes == run.offset)
      runs[count - 1].bytes += run.bytes;
    else
      runs[count++] = run;
  }
  return count;
}

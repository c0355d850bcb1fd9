#include "runtime/kernels/matmul/linear.h"

#include "runtime/exec/parallel.h"
#include "runtime/exec/team.h"
#include "runtime/format.h"
#include "runtime/module/slow_paths.h"
#include "runtime/status.h"

#include <string.h>

enum { RESULT_BYTES = 4, PRODUCTS_PER_THREAD = 1 << 17 };

typedef struct delivery {
  const qopt_linear_call *call;
  int64_t first_row;
} delivery;

void qopt_segment_deliver(const qopt_segment *segment, const void *tile, int64_t stride,
                          int64_t m_begin, int64_t m_end, int64_t n_begin, int64_t n_end) {
  int64_t begin = n_begin > segment->start ? n_begin - segment->start : 0;
  int64_t end = n_end - segment->start < segment->width ? n_end - segment->start : segment->width;
  if (begin >= end)
    return;
  const char *part = (const char *)tile + (segment->start + begin - n_begin) * RESULT_BYTES;
  if (segment->epilogue) {
    segment->epilogue(segment->context, part, stride, m_begin, m_end, begin, end);
    return;
  }
  for (int64_t m = m_begin; m < m_end; m++)
    memcpy((char *)segment->context + (m * segment->width + begin) * RESULT_BYTES,
           part + (m - m_begin) * stride * RESULT_BYTES, (end - begin) * RESULT_BYTES);
}

static void deliver(void *context, const void *tile, int64_t stride, int64_t m_begin, int64_t m_end,
                    int64_t n_begin, int64_t n_end) {
  const delivery *to = context;
  for (int64_t i = 0; i < to->call->num_segments; i++)
    qopt_segment_deliver(&to->call->segments[i], tile, stride, to->first_row + m_begin,
                         to->first_row + m_end, n_begin, n_end);
}

static const void *advance(const void *data, int64_t format, int64_t elements) {
  return data ? (const char *)data + qopt_format_bytes((qopt_format)format, elements) : NULL;
}

void qopt_advance_operand(qopt_matmul_data *data, const qopt_matmul_operand *operand, int64_t codes,
                          int64_t scales) {
  data->codes = advance(data->codes, operand->format, codes);
  data->scales = advance(data->scales, operand->scale_format, scales);
  data->zero_points = advance(data->zero_points, operand->zero_point_format, scales);
}

static qopt_status run_batch(const qopt_linear_call *call, int64_t number) {
  delivery to = {call, number * call->m};
  qopt_matmul_data a = call->a, w = call->w;
  for (int64_t i = call->batch_rank - 1; i >= 0; i--) {
    const qopt_batch_axis *axis = &call->batch[i];
    int64_t at = number % axis->length;
    qopt_advance_operand(&a, &call->matmul.a, at * axis->a_stride, at * axis->a_scale_stride);
    qopt_advance_operand(&w, &call->matmul.w, at * axis->w_stride, at * axis->w_scale_stride);
    number /= axis->length;
  }
  return call->packed ? qopt_matmul_run(&call->matmul, call->m, &a, call->packed, deliver, &to)
                      : qopt_matmul_run_unpacked(&call->matmul, call->m, &a, &w, deliver, &to);
}

typedef struct batch_job {
  const qopt_linear_call *call;
  const qopt_module *module;
  _Atomic qopt_status status;
} batch_job;

static void run_batches(void *context, int64_t begin, int64_t end) {
  batch_job *job = context;
  int threads = qopt_get_chosen_threads();
  qopt_set_threads(1);
  const qopt_module *outer = qopt_set_running_module(job->module);
  for (int64_t number = begin; number < end; number++) {
    qopt_status status = run_batch(job->call, number);
    if (status != QOPT_OK)
      job->status = status;
  }
  qopt_set_running_module(outer);
  qopt_set_threads(threads);
}

qopt_status qopt_linear_run(const qopt_linear_call *call) {
  int64_t batches = 1;
  for (int64_t i = 0; i < call->batch_rank; i++)
    batches *= call->batch[i].length;
  if (batches <= 1 || batches < 2 * (int64_t)qopt_get_threads()) {
    for (int64_t number = 0; number < batches; number++)
      QOPT_TRY(run_batch(call, number));
    return QOPT_OK;
  }
  batch_job job = {call, qopt_get_running_module(), QOPT_OK};
  int64_t products = call->m * call->matmul.n * call->matmul.k;
  qopt_parallel_for(batches, PRODUCTS_PER_THREAD / (products + 1), run_batches, &job);
  return job.status == QOPT_OK ? QOPT_OK
                               : qopt_fail(job.status, "a batched matmul ran out of memory");
}

// Packing, and the choice between reading windows in place and copying them out for a matmul.
#include "runtime/exec/parallel.h"
#include "runtime/kernels/conv/direct.h"
#include "runtime/kernels/conv/splitting.h"
#include "runtime/kernels/conv/winograd.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  PLANNED_ROWS = 1024,    ///< One plan serves every size of image.
  COPIED_BYTES = 1 << 20, ///< Of windows at a time,
  MIN_COPIED_ROWS = 256,  ///< unless that is fewer rows than this.
  MIN_SHARED_BYTES = 16384,
};

void qopt_conv_describe(const qopt_conv *conv, qopt_isa isa, char *name, size_t size) {
  qopt_matmul_describe(&conv->matmul, isa, PLANNED_ROWS, name, size);
  qopt_plan plan = qopt_plan_of(&conv->matmul, isa, PLANNED_ROWS);
  bool is_direct = qopt_plan_reads_windows(&plan);
  char *regime = strrchr(name, '.');
  size_t kept = is_direct && regime ? (size_t)(regime - name) : strlen(name);
  snprintf(name + kept, size - kept, "%s%s%s", is_direct ? ".direct" : ", windows copied",
           is_direct && qopt_conv_may_split(conv, &plan) ? "|split" : "",
           qopt_conv_may_use_winograd(conv, &plan) ? "|winograd" : "");
}

static qopt_plan plan_for_call(const qopt_conv_call *call, qopt_isa isa) {
  qopt_plan plan = qopt_plan_of(&call->conv.matmul, isa, PLANNED_ROWS);
  return qopt_conv_plan_for_image(call, &plan);
}

int qopt_conv_split_steps(const qopt_conv_call *call, qopt_isa isa) {
  qopt_plan plan = plan_for_call(call, isa);
  return qopt_winograd_pays(call, &plan) ? 0 : plan.split_steps;
}

bool qopt_conv_uses_winograd(const qopt_conv_call *call, qopt_isa isa) {
  qopt_plan plan = plan_for_call(call, isa);
  return qopt_winograd_pays(call, &plan);
}

qopt_status qopt_conv_pack(const qopt_conv *conv, const qopt_conv_data *w, void *packed) {
  const qopt_matmul *matmul = &conv->matmul;
  int64_t size = (int64_t)qopt_format_bytes(matmul->w.format, 1), height = conv->axes[0].size;
  uint8_t *dense = qopt_allocate(matmul->n * matmul->k * size);
  if (!dense)
    return QOPT_OUT_OF_MEMORY;
  memset(dense, 0, matmul->n * matmul->k * size);
  for (int64_t line = 0; line < matmul->n * height; line++) {
    int64_t first = line / height * w->strides[0] + line % height * w->strides[1];
    qopt_copy_pixels(size, (const uint8_t *)w->codes + first * size, &w->strides[2],
                     conv->axes[1].size, conv->channels, dense + line * matmul->k / height * size);
  }
  qopt_status status = qopt_matmul_pack(
      matmul, &(qopt_matmul_data){dense, matmul->k, 1, w->scales, w->zero_points}, packed);
  free(dense);
  return status;
}

// ---- Windows copied into rows: for whatever the matmul can do and the direct kernel cannot ----

typedef struct copier {
  qopt_image image;
  int64_t first_row, num_runs;
  qopt_window_run *runs;
  uint8_t *rows;
} copier;

static void copy_windows(void *context, int64_t begin, int64_t end) {
  const copier *job = context;
  uint8_t *to = job->rows + begin * job->image.call->conv.matmul.k * job->image.element_bytes;
  for (int64_t row = begin; row < end; row++) {
    const uint8_t *start;
    qopt_image_windows(&job->image, job->first_row + row, 1, &start);
    for (const qopt_window_run *run = job->runs; run < job->runs + job->num_runs;
         to += run++->bytes)
      memcpy(to, start + run->offset, run->bytes);
  }
}

static void deliver(void *context, const void *tile, int64_t stride, int64_t m_begin, int64_t m_end,
                    int64_t n_begin, int64_t n_end) {
  const copier *job = context;
  qopt_segment_deliver(&job->image.call->result, tile, stride, job->first_row + m_begin,
                       job->first_row + m_end, n_begin, n_end);
}

static qopt_status convolve_copies(const qopt_conv_call *call, const void *packed) {
  const qopt_conv *conv = &call->conv;
  copier job = {0};
  QOPT_TRY(qopt_image_prepare(call, NULL, &job.image));
  int64_t rows = qopt_conv_rows(call), row_bytes = conv->matmul.k * job.image.element_bytes;
  int64_t parts = qopt_ceil_div(rows, qopt_max(COPIED_BYTES / row_bytes, MIN_COPIED_ROWS));
  int64_t taps = conv->axes[0].size * conv->axes[1].size;
  job.runs = qopt_allocate(taps * sizeof *job.runs + qopt_ceil_div(rows, parts) * row_bytes);
  if (!job.runs)
    return QOPT_OUT_OF_MEMORY;
  job.rows = (uint8_t *)(job.runs + taps);
  job.num_runs = qopt_image_runs(&job.image, 0, conv->matmul.k, job.runs);
  qopt_matmul_data a = {job.rows, conv->matmul.k, 1, call->a.scales, call->a.zero_points};
  qopt_status status = QOPT_OK;
  for (; parts > 0 && status == QOPT_OK; parts--) {
    int64_t count = qopt_ceil_div(rows - job.first_row, parts);
    qopt_parallel_for(count, qopt_ceil_div(MIN_SHARED_BYTES, row_bytes), copy_windows, &job);
    status = qopt_matmul_run(&conv->matmul, count, &a, packed, deliver, &job);
    job.first_row += count;
  }
  free(job.runs);
  return status;
}

// ---- The choice ----

/// As docs/kernels.md defines the word.
static bool has_unusual_scales(const qopt_conv_call *call, const uint8_t *packed) {
  qopt_packed_layout layout = qopt_packed_layout_of(&call->conv.matmul);
  for (int64_t i = 0; i < qopt_ceil_div(layout.n, QOPT_STRIP) * QOPT_STRIP / 8; i++)
    if (packed[layout.unusual_columns + i])
      return true;
  float scale = fabsf(qopt_conv_scale(call));
  return !(scale >= 0x1p-56F && scale <= 0x1p32F);
}

static qopt_status convolve(const qopt_conv_call *call, const void *packed) {
  qopt_isa isa;
  QOPT_TRY(qopt_isa_current(&isa));
  qopt_plan plan = qopt_plan_of(&call->conv.matmul, isa, PLANNED_ROWS);
  if (!qopt_plan_reads_windows(&plan) || has_unusual_scales(call, packed))
    return convolve_copies(call, packed);
  plan = qopt_conv_plan_for_image(call, &plan);
  if (qopt_winograd_pays(call, &plan))
    return qopt_convolve_by_winograd(call, &plan, isa, packed);
  qopt_image image;
  QOPT_TRY(qopt_image_prepare(call, &plan, &image));
  return image.is_unusual ? convolve_copies(call, packed)
                          : qopt_convolve_directly(&plan, &image, packed);
}

qopt_status qopt_conv_run(const qopt_conv_call *call) {
  QOPT_TRY(qopt_matmul_check(&call->conv.matmul));
  const qopt_format_info *codes = qopt_format_describe(call->conv.matmul.a.format);
  int32_t zero_point = qopt_conv_zero_point(call);
  if (zero_point < codes->min || zero_point > codes->max)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "a convolution cannot pad %s with the zero point %d",
                     codes->name, zero_point);
  if (qopt_conv_rows(call) == 0)
    return QOPT_OK;
  if (call->packed)
    return convolve(call, call->packed);
  void *packed = qopt_allocate(qopt_matmul_packed_bytes(&call->conv.matmul));
  qopt_status status = packed ? qopt_conv_pack(&call->conv, &call->w, packed) : QOPT_OUT_OF_MEMORY;
  if (status == QOPT_OK)
    status = convolve(call, packed);
  free(packed);
  return status;
}

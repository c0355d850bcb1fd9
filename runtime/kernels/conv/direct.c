#include "runtime/kernels/conv/direct.h"

#include "runtime/exec/parallel.h"
#include "runtime/kernels/matmul/rows.h"
#include "runtime/kernels/matmul/tiling.h"
#include "runtime/memory.h"
#include "runtime/status.h"

#include <stdatomic.h>

enum {
  BATCH_ROWS = 24, ///< They are finished and delivered together, while they are in L1.
  MIN_SHARED_STEPS = 4096,
};

bool qopt_plan_reads_windows(const qopt_plan *plan) {
  if (plan->dequantizes || plan->onednn || plan->segments != 1)
    return false;
  int dot = plan->kernel->dot;
  if (dot == QOPT_DOT_I8 && !qopt_has_symmetric_bytes(plan))
    return false;
  return plan->has_integer_totals || dot == QOPT_DOT_F32 || dot == QOPT_DOT_BF16;
}

typedef struct convolution {
  const qopt_plan *plan;
  const qopt_image *image;
  const uint8_t *packed;
  qopt_packed_layout layout;
  int64_t rows, tile_rows, strips;
  uint32_t zero_point;
  float row_scales[BATCH_ROWS];
  atomic_bool lacks_memory;
} convolution;

typedef struct tile {
  int64_t first_row, row_count, column;
  const uint8_t **starts;
  qopt_strip strip;
  qopt_stage *stage;
  float *totals;
} tile;

static void run_chunk(const convolution *job, const tile *work, int64_t k) {
  const qopt_plan *plan = job->plan;
  int64_t k_end = qopt_min(k + plan->chunk_k, plan->w.k);
  qopt_window_run runs[QOPT_CHUNK_STEPS];
  qopt_windows windows = {.runs = runs,
                          .num_runs = qopt_image_runs(job->image, k, k_end, runs),
                          .is_first_chunk = k == 0,
                          .outliers = job->image->outliers};
  plan->kernel->stage_for_image(plan, &work->strip, k, work->row_count, job->zero_point,
                                work->stage);

  bool is_last = k_end == plan->w.k;
  int64_t batch = is_last ? BATCH_ROWS : work->row_count;
  for (int64_t begin = 0; begin < work->row_count; begin += batch) {
    int64_t count = qopt_min(batch, work->row_count - begin), row = work->first_row + begin;
    float *totals = work->totals + (is_last && k == 0 ? 0 : begin * QOPT_STRIP);
    windows.starts = work->starts + begin;
    windows.count = qopt_round_up(count, 2);
    plan->kernel->multiply_windows(plan, work->stage, &windows, totals);
    if (!is_last)
      continue;
    plan->kernel->finish(plan, &work->strip, job->row_scales, count, totals);
    qopt_segment_deliver(&job->image->call->result, totals, QOPT_STRIP, row, row + count,
                         work->column, qopt_min(work->column + QOPT_STRIP, job->layout.n));
  }
}

static void run_tiles(void *context, qopt_tasks *tasks) {
  convolution *job = context;
  size_t totals_bytes = job->tile_rows * QOPT_STRIP_WORD_BYTES;
  size_t strip_bytes = qopt_strip_scratch_bytes(&job->layout);
  size_t starts_bytes = qopt_round_up(job->tile_rows + 1, QOPT_ALIGNMENT) * sizeof(uint8_t *);
  uint8_t *space = qopt_workspace(QOPT_WORKSPACE_WORKER,
                                  sizeof(qopt_stage) + totals_bytes + starts_bytes + strip_bytes);
  if (!space) {
    job->lacks_memory = true;
    return;
  }
  tile work = {.stage = (qopt_stage *)space, .totals = (float *)(space + sizeof(qopt_stage))};
  space += sizeof(qopt_stage) + totals_bytes;
  work.starts = (const uint8_t **)space;
  for (int64_t index; (index = qopt_next_task(tasks)) >= 0;) {
    work.column = index % job->strips * QOPT_STRIP;
    int64_t first_row = index / job->strips * job->tile_rows;
    if (work.row_count == 0 || work.first_row != first_row) {
      work.first_row = first_row;
      work.row_count = qopt_min(job->tile_rows, job->rows - work.first_row);
      qopt_image_windows(job->image, work.first_row, work.row_count, work.starts);
      work.starts[work.row_count] = work.starts[0]; // Kernels take rows in pairs.
    }
    work.strip = qopt_strip_of_packed(&job->layout, job->packed, work.column, space + starts_bytes);
    for (int64_t k = 0; k < job->plan->w.k; k += job->plan->chunk_k)
      run_chunk(job, &work, k);
  }
}

int64_t qopt_direct_cost(const qopt_conv_call *call) {
  const int64_t rows = qopt_conv_rows(call),
                strips = qopt_ceil_div(call->conv.matmul.n, QOPT_STRIP);
  return qopt_cost_of_tiles(rows, strips, qopt_min(rows, qopt_choose_tile_rows(rows, strips)));
}

int64_t qopt_conv_tasks(const qopt_conv *conv, int64_t pixels) {
  return qopt_most_tiles(pixels) * qopt_ceil_div(conv->matmul.n, QOPT_STRIP);
}

/// Cores differ in speed, and a quick one can help only while tasks are left.
static int64_t choose_tile_rows(int64_t rows, int64_t strips) {
  enum { TASKS_PER_THREAD = 8, MIN_HALVED_ROWS = 192 };
  const int64_t threads = qopt_get_threads();
  int64_t height = qopt_choose_tile_rows(rows, strips);
  while (threads > 1 && height >= MIN_HALVED_ROWS &&
         qopt_ceil_div(rows, height) * strips < threads * TASKS_PER_THREAD)
    height = qopt_round_up(height / 2, 2);
  return height;
}

qopt_status qopt_convolve_directly(const qopt_plan *plan, const qopt_image *image,
                                   const void *packed) {
  const qopt_conv_call *call = image->call;
  convolution job = {plan, image, packed, qopt_packed_layout_of(&call->conv.matmul),
                     qopt_conv_rows(call)};
  job.strips = qopt_ceil_div(job.layout.n, QOPT_STRIP);
  job.tile_rows = choose_tile_rows(job.rows, job.strips);
  job.zero_point = qopt_conv_zero_point(call) + plan->a.codes->offset -
                   (plan->kernel->has_signed_bytes ? 128 : 0);
  for (int row = 0; row < BATCH_ROWS; row++)
    job.row_scales[row] = plan->a_scaling == QOPT_SCALE_TOTALS ? qopt_conv_scale(call) : 1;
  int64_t steps = job.layout.words * plan->steps_per_word * qopt_min(job.tile_rows, job.rows);
  qopt_parallel_tasks(qopt_ceil_div(job.rows, job.tile_rows) * job.strips,
                      qopt_ceil_div(MIN_SHARED_STEPS, steps), run_tiles, &job);
  return job.lacks_memory ? qopt_fail(QOPT_OUT_OF_MEMORY, "a convolution ran out of memory")
                          : QOPT_OK;
}

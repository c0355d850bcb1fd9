// The driver: prepares the activations once, then shares out tiles of rows by strips.
#include "runtime/exec/parallel.h"
#include "runtime/kernels/matmul/amx.h"
#include "runtime/kernels/matmul/dequantize.h"
#include "runtime/kernels/matmul/product.h"
#include "runtime/kernels/matmul/splitting.h"
#include "runtime/kernels/matmul/tiling.h"
#include "runtime/memory.h"
#include "runtime/module/slow_paths.h"
#include "runtime/status.h"

#include <stdatomic.h>
#include <stdio.h>

enum {
  MAX_PASS_BYTES = 8 << 20, ///< Prepared activations stay in L3.
  BATCH_ROWS = 36,          ///< See run_chunk.
  MIN_SHARED_STEPS = 1024,  ///< Steps of one row and strip. Fewer do not repay waking a thread.
};

/// A small layer takes a few microseconds, so the cache misses at its start must overlap.
static void prefetch_start(const void *data, size_t bytes) {
  for (size_t at = 0; at < bytes && at < 4096; at += QOPT_ALIGNMENT)
    __builtin_prefetch((const uint8_t *)data + at);
}

static void prefetch_strip(const product *job, int64_t strip) {
  const qopt_packed_layout *layout = &job->layout;
  if (!job->packed)
    return;
  __builtin_prefetch(job->packed + layout->unusual_columns + strip * sizeof(uint64_t));
  if (layout->w.scales && layout->is_per_column) {
    size_t scale_bytes = layout->w.groups * QOPT_STRIP * layout->w.scales->bits / 8;
    prefetch_start(job->packed + layout->scales + strip * scale_bytes, qopt_min(scale_bytes, 1024));
  }
  size_t bytes = layout->words * QOPT_STRIP_WORD_BYTES;
  prefetch_start(job->packed + strip * bytes, bytes);
}

// ---- Tiles ----

/// What one thread works on and with.
typedef struct tile {
  int64_t first_row, row_count; ///< Within the pass.
  int64_t column;
  qopt_strip strip;
  qopt_stage *stage;
  float *totals, *section_totals;
  uint8_t *strip_scratch, *dequantized_scratch;
  const float *exact; ///< The dequantized product, if some of the tile is unusual.
} tile;

static const float *multiply_dequantized(const product *job, const tile *work, uint64_t columns) {
  qopt_plan plan = qopt_dequantizing_plan_of(job->matmul, job->isa);
  return qopt_multiply_dequantized(&plan, job->a, job->first_row + work->first_row, work->row_count,
                                   &work->strip, columns, work->stage, work->dequantized_scratch);
}

/// A bit for each column that has an unusual result.
static uint64_t unusual_columns(const product *job, const tile *work) {
  for (int64_t row = 0; job->has_unusual_rows && row < work->row_count; row++)
    if (job->row_is_unusual[work->first_row + row])
      return UINT64_MAX;
  return work->strip.unusual_columns;
}

/// Takes only unusual rows and columns from `exact`, so that no result depends on its neighbours.
static void replace_unusual(const product *job, const tile *work, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; row++)
    for (int column = 0; column < QOPT_STRIP; column++)
      if (job->row_is_unusual[work->first_row + row] || (work->strip.unusual_columns >> column & 1))
        work->totals[row * QOPT_STRIP + column] = work->exact[row * QOPT_STRIP + column];
}

static void deliver(const product *job, const tile *work, const float *results, int64_t begin,
                    int64_t end) {
  int64_t first = job->first_row + work->first_row;
  job->epilogue(job->context, results + begin * QOPT_STRIP, QOPT_STRIP, first + begin, first + end,
                work->column, qopt_min(work->column + QOPT_STRIP, job->matmul->n));
}

static void finish_rows(const product *job, const tile *work, int64_t begin, int64_t end) {
  job->plan.kernel->finish(&job->plan, &work->strip, job->row_scales + work->first_row + begin,
                           end - begin, work->totals + begin * QOPT_STRIP);
  if (work->exact)
    replace_unusual(job, work, begin, end);
  deliver(job, work, work->totals, begin, end);
}

/// The chunks from `begin` to `end`, whose sums replace `totals`.
typedef struct chunk_range {
  int64_t begin, end;
  float *totals;
  bool is_whole; ///< It covers all of k, so its totals are the tile's and can be finished.
} chunk_range;

/// The first and last chunks go a few rows at a time. Totals are then cleared, finished and
/// delivered while they are in L1.
static qopt_status run_chunk(const product *job, const tile *work, const chunk_range *range,
                             int64_t chunk) {
  const qopt_plan *plan = &job->plan;
  int64_t count = padded_rows(work->row_count), k = chunk * plan->chunk_k;
  bool is_first = chunk == range->begin, is_last = range->is_whole && chunk == range->end - 1;
  bool streams = count <= QOPT_STREAM_ROWS && !plan->always_stages;
  if (!streams)
    plan->kernel->stage(plan, &work->strip, k, count, work->stage);
  int64_t batch = (is_first || is_last) && !plan->onednn ? BATCH_ROWS : count;
  for (int64_t begin = 0, end; begin < count; begin = end) {
    end = count - begin <= batch + 2 ? count : begin + batch;
    qopt_rows rows = rows_of_chunk(job, chunk, work->first_row + begin, end - begin);
    float *totals = range->totals + begin * QOPT_STRIP;
    if (is_first)
      memset(totals, 0, rows.count * QOPT_STRIP_WORD_BYTES);
    if (streams)
      plan->kernel->stream(plan, &work->strip, k, &rows, totals);
    else if (plan->onednn)
      QOPT_TRY(qopt_amx_multiply(plan, work->stage, &rows, totals));
    else
      plan->kernel->multiply(plan, work->stage, &rows, totals);
    if (is_last)
      finish_rows(job, work, begin, qopt_min(end, work->row_count));
  }
  return QOPT_OK;
}

static qopt_status run_chunks(const product *job, const tile *work, chunk_range range) {
  for (int64_t chunk = range.begin; chunk < range.end; chunk++)
    QOPT_TRY(run_chunk(job, work, &range, chunk));
  return QOPT_OK;
}

static qopt_status run_section(const product *job, const tile *work, int64_t section,
                               float *totals) {
  int64_t chunks = QOPT_SECTION_K / job->plan.chunk_k, begin = section * chunks;
  return run_chunks(job, work, (chunk_range){begin, qopt_min(begin + chunks, job->chunks), totals});
}

/// Sets the tile's `exact`, which finishing its rows needs.
static qopt_status find_unusual_results(product *job, tile *work) {
  uint64_t columns = unusual_columns(job, work);
  if (columns && job->plan.has_integer_result)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "a zero point of an i32 matmul is beyond +-32000");
  if (work->strip.unusual_columns)
    job->has_unusual_columns = true;
  work->exact = columns ? multiply_dequantized(job, work, columns) : NULL;
  return QOPT_OK;
}

static qopt_status run_tile(product *job, tile *work) {
  if (job->plan.dequantizes) {
    deliver(job, work, multiply_dequantized(job, work, UINT64_MAX), 0, work->row_count);
    return QOPT_OK;
  }
  QOPT_TRY(find_unusual_results(job, work));
  if (job->sections == 1 || job->plan.has_integer_totals) // Integers add up the same in any order.
    return run_chunks(job, work, (chunk_range){0, job->chunks, work->totals, true});
  QOPT_TRY(run_section(job, work, 0, work->totals));
  for (int64_t section = 1; section < job->sections; section++) {
    QOPT_TRY(run_section(job, work, section, work->section_totals));
    job->plan.kernel->add_section(&job->plan, work->section_totals, work->row_count, work->totals);
  }
  finish_rows(job, work, 0, work->row_count);
  return QOPT_OK;
}

/// The thread that ends a strip's last section adds them all up, so no second launch is needed.
static qopt_status run_shared_section(product *job, tile *work, int64_t section) {
  int64_t strip = work->column / QOPT_STRIP, stride = padded_rows(work->row_count) * QOPT_STRIP;
  float *sections = job->shared_sections + strip * job->sections * stride;
  QOPT_TRY(run_section(job, work, section, sections + section * stride));
  if (++job->finished_sections[strip] < job->sections)
    return QOPT_OK;
  QOPT_TRY(find_unusual_results(job, work));
  memcpy(work->totals, sections, stride * sizeof(float));
  for (int64_t i = 1; i < job->sections; i++)
    job->plan.kernel->add_section(&job->plan, sections + i * stride, work->row_count, work->totals);
  finish_rows(job, work, 0, work->row_count);
  return QOPT_OK;
}

static int64_t tasks_per_tile(const product *job) {
  return job->shared_sections ? job->sections : 1;
}

/// Points `work` at tile number `index`.
static void aim(const product *job, tile *work, int64_t index) {
  work->first_row = index / job->strips * job->tile_rows;
  work->row_count = qopt_min(job->tile_rows, job->row_count - work->first_row);
  work->column = index % job->strips * QOPT_STRIP;
  work->strip =
      job->w ? qopt_strip_of_unpacked(&job->layout, job->w, work->column, work->strip_scratch)
             : qopt_strip_of_packed(&job->layout, job->packed, work->column, work->strip_scratch);
}

/// Gives `work` this thread's memory.
static qopt_status make_room(const product *job, tile *work) {
  size_t totals_bytes = job->tile_rows * QOPT_STRIP_WORD_BYTES * (job->sections > 1 ? 2 : 1);
  size_t strip_bytes = qopt_strip_scratch_bytes(&job->layout);
  uint8_t *space =
      qopt_workspace(QOPT_WORKSPACE_WORKER, sizeof(qopt_stage) + totals_bytes + strip_bytes +
                                                qopt_dequantized_scratch_bytes(job->tile_rows));
  if (!space)
    return QOPT_OUT_OF_MEMORY;
  uint8_t *strip_scratch = space + sizeof(qopt_stage) + totals_bytes;
  *work = (tile){.stage = (qopt_stage *)space,
                 .totals = (float *)(space + sizeof(qopt_stage)),
                 .strip_scratch = strip_scratch,
                 .dequantized_scratch = strip_scratch + strip_bytes};
  if (job->sections > 1)
    work->section_totals = work->totals + job->tile_rows * QOPT_STRIP;
  return QOPT_OK;
}

static qopt_status run_tiles(product *job, qopt_tasks *tasks) {
  tile work;
  QOPT_TRY(make_room(job, &work));
  const int64_t per_tile = tasks_per_tile(job);
  int64_t task = qopt_next_task(tasks);
  if (task >= 0 && task % per_tile == 0)
    prefetch_strip(job, task / per_tile % job->strips);
  for (int64_t open_tile = -1; task >= 0; task = qopt_next_task(tasks)) {
    if (task / per_tile != open_tile) {
      open_tile = task / per_tile;
      aim(job, &work, open_tile);
    }
    QOPT_TRY(job->shared_sections ? run_shared_section(job, &work, task % per_tile)
                                  : run_tile(job, &work));
  }
  return QOPT_OK;
}

static void run_share(void *context, qopt_tasks *tasks) {
  product *job = context;
  prefetch_start(job, offsetof(product, message));
  prefetch_start(job->rows.steps, job->rows.count * prepared_row_bytes(job));
  qopt_status status = run_tiles(job, tasks), none = QOPT_OK;
  if (status != QOPT_OK && atomic_compare_exchange_strong(&job->status, &none, status))
    snprintf(job->message, sizeof job->message, "%s", qopt_last_error());
}

/// Makes each section a task, if that pays. Unpacked weights would be packed again for each.
static qopt_status share_sections(product *job) {
  job->shared_sections = NULL;
  if (job->sections == 1 || !job->packed || job->row_count > job->tile_rows ||
      !qopt_sharing_sections_pays(job->strips, job->sections))
    return QOPT_OK;
  size_t bytes = job->strips * job->sections * padded_rows(job->row_count) * QOPT_STRIP_WORD_BYTES;
  uint8_t *space = qopt_workspace(QOPT_WORKSPACE_SECTIONS, bytes + job->strips * sizeof(int64_t));
  if (!space)
    return QOPT_OUT_OF_MEMORY;
  job->shared_sections = (float *)space;
  job->finished_sections = memset(space + bytes, 0, job->strips * sizeof(int64_t));
  return QOPT_OK;
}

static qopt_status run_pass(product *job) {
  prefetch_strip(job, 0);
  if (!job->plan.dequantizes)
    QOPT_TRY(qopt_prepare_activations(job));
  job->tile_rows = qopt_choose_tile_rows(job->row_count, job->strips);
  int64_t height = qopt_min(job->tile_rows, job->row_count);
  QOPT_TRY(share_sections(job));
  int64_t steps = (job->layout.words * job->plan.steps_per_word + 1) * (height + 3);
  int64_t tiles = qopt_ceil_div(job->row_count, job->tile_rows) * job->strips;
  qopt_parallel_tasks(tiles * tasks_per_tile(job),
                      qopt_ceil_div(MIN_SHARED_STEPS * tasks_per_tile(job), steps), run_share, job);
  return job->status == QOPT_OK ? QOPT_OK : qopt_fail(job->status, "%s", job->message);
}

static void plan_product(product *job, int64_t m) {
  const qopt_matmul *matmul = job->matmul;
  // With no k there are no scales to read either, and zeros are the same in f32 and i32.
  job->plan =
      matmul->k ? qopt_plan_of(matmul, job->isa, m) : qopt_dequantizing_plan_of(matmul, job->isa);
  if (job->plan.splitter)
    job->plan = qopt_plan_for_rows(&job->plan, job->a, m);
  job->layout = qopt_packed_layout_of(matmul);
  job->chunks = qopt_ceil_div(matmul->k, job->plan.chunk_k);
  job->sections = qopt_sections_of(&job->plan);
  job->strips = qopt_ceil_div(matmul->n, QOPT_STRIP);
}

static qopt_status run_product(product *job, int64_t m) {
  const qopt_matmul *matmul = job->matmul;
  QOPT_TRY(qopt_matmul_check(matmul));
  QOPT_TRY(qopt_isa_current(&job->isa));
  if (m < 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "a matmul cannot have %lld rows", (long long)m);
  plan_product(job, m);
  int64_t most_rows = qopt_max(MAX_PASS_BYTES / prepared_row_bytes(job), QOPT_MAX_TILE_ROWS);
  for (int64_t passes = qopt_ceil_div(m, most_rows); passes > 0 && job->strips; passes--) {
    job->row_count = qopt_ceil_div(m - job->first_row, passes);
    QOPT_TRY(run_pass(job));
    job->first_row += job->row_count;
  }
  if (job->has_unusual_rows)
    qopt_note_slow_path(matmul, QOPT_UNUSUAL_ACTIVATIONS);
  if (job->has_unusual_columns)
    qopt_note_slow_path(matmul, QOPT_UNUSUAL_WEIGHTS);
  return QOPT_OK;
}

qopt_status qopt_matmul_run(const qopt_matmul *matmul, int64_t m, const qopt_matmul_data *a,
                            const void *packed, qopt_epilogue_fn epilogue, void *context) {
  product job = {
      .matmul = matmul, .a = a, .packed = packed, .epilogue = epilogue, .context = context};
  return run_product(&job, m);
}

qopt_status qopt_matmul_run_unpacked(const qopt_matmul *matmul, int64_t m,
                                     const qopt_matmul_data *a, const qopt_matmul_data *w,
                                     qopt_epilogue_fn epilogue, void *context) {
  product job = {.matmul = matmul, .a = a, .w = w, .epilogue = epilogue, .context = context};
  return run_product(&job, m);
}

// ---- Strip by strip ----

qopt_status qopt_begin_strips(product *job, int64_t rows) {
  plan_product(job, qopt_min(rows, QOPT_MANY_ROWS - 1));
  job->sections = 1;
  job->row_count = rows;
  job->tile_rows = padded_rows(rows);
  prefetch_strip(job, 0);
  return job->plan.dequantizes ? QOPT_OK : qopt_prepare_activations(job);
}

qopt_status qopt_run_strip(product *job, int64_t strip) {
  tile work;
  QOPT_TRY(make_room(job, &work));
  aim(job, &work, strip);
  return run_tile(job, &work);
}

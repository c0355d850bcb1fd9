// The driver: prepares the activations once, then shares out tiles of rows by strips.
#include "runtime/exec/parallel.h"
#include "runtime/kernels/matmul/amx.h"
#include "runtime/kernels/matmul/dequantize.h"
#include "runtime/kernels/matmul/rows.h"
#include "runtime/kernels/matmul/splitting.h"
#include "runtime/memory.h"
#include "runtime/module/slow_paths.h"
#include "runtime/status.h"

#include <stdatomic.h>
#include <stdio.h>

enum {
  MAX_TILE_ROWS = 516,      ///< Their totals stay in L2. A multiple of the kernels' six rows.
  MIN_TILE_ROWS = 24,       ///< Fewer would not repay decoding a strip twice.
  MAX_PASS_BYTES = 8 << 20, ///< Prepared activations stay in L3.
  BATCH_ROWS = 36,          ///< See run_chunk.
  MIN_SHARED_STEPS = 1024,  ///< Steps of one row and strip. Fewer do not repay waking a thread.
  MIN_SHARED_ELEMENTS = 16384,
};

/// One pass over some rows of a product.
typedef struct product {
  _Alignas(QOPT_ALIGNMENT) const qopt_matmul *matmul; ///< Workers share no line with the stack.
  qopt_isa isa;
  qopt_plan plan;
  qopt_packed_layout layout;
  const qopt_matmul_data *a;
  const qopt_matmul_data *w; ///< NULL if `packed` is not.
  const uint8_t *packed;
  qopt_epilogue_fn epilogue;
  void *context;

  int64_t first_row, row_count, tile_rows;
  int64_t chunks, strips;
  qopt_rows rows; ///< The first chunk, with its padding. The others follow it.
  float *row_scales;
  uint32_t *row_is_unusual;
  atomic_bool has_unusual_rows, has_unusual_columns;
  _Atomic qopt_status status; ///< The first failure of a worker, and its message.
  char message[128];
} product;

static qopt_rows rows_of_chunk(const product *job, int64_t chunk, int64_t first, int64_t count) {
  return qopt_slice_rows(&job->plan, &job->rows, chunk * job->rows.count + first, count);
}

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

// ---- Activations ----

static void prepare_rows(void *context, int64_t begin, int64_t end) {
  enum { BATCH = 32 };
  product *job = context;
  const qopt_plan *plan = &job->plan;
  for (int64_t first = begin; first < end; first += BATCH) {
    int64_t count = qopt_min(BATCH, end - first);
    uint32_t magnitudes[BATCH] = {0};
    for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
      qopt_rows rows = rows_of_chunk(job, chunk, first, count);
      qopt_prepare_rows(plan, job->a, job->first_row + first, chunk * plan->chunk_k, &rows,
                        magnitudes);
    }
    for (int64_t i = 0; i < count; i++) {
      int64_t row = job->first_row + first + i;
      bool is_ordinary = plan->w.codes->bits > 8 || (qopt_is_ordinary_magnitude(magnitudes[i]) &&
                                                     qopt_row_is_ordinary(&plan->a, job->a, row));
      job->row_is_unusual[first + i] = !is_ordinary;
      if (!is_ordinary)
        job->has_unusual_rows = true;
      job->row_scales[first + i] =
          plan->a_scaling == QOPT_SCALE_TOTALS
              ? qopt_value_at(plan->a.scales, job->a->scales, row / plan->a.block_rows)
              : 1;
    }
  }
}

static int64_t padded_rows(int64_t count) {
  return count == 1 ? 1 : qopt_round_up(count, 2);
}

static int64_t prepared_row_bytes(const product *job) {
  size_t outlier_bytes = job->plan.split_steps ? sizeof(qopt_outliers) : 0;
  return job->chunks *
             (QOPT_CHUNK_ROW_BYTES + job->plan.segments * sizeof(qopt_row_terms) + outlier_bytes) +
         sizeof *job->row_scales + sizeof *job->row_is_unusual;
}

static qopt_status prepare_activations(product *job) {
  int64_t padded = padded_rows(job->row_count), all = job->chunks * padded;
  uint8_t *space = qopt_workspace(QOPT_WORKSPACE_SHARED, padded * prepared_row_bytes(job));
  if (!space)
    return QOPT_OUT_OF_MEMORY;
  job->rows = (qopt_rows){space, (qopt_row_terms *)(space + all * QOPT_CHUNK_ROW_BYTES), padded};
  job->row_scales = (float *)(job->rows.terms + all * job->plan.segments);
  job->row_is_unusual = (uint32_t *)(job->row_scales + padded);
  if (job->plan.split_steps)
    job->rows.outliers = (qopt_outliers *)(job->row_is_unusual + padded);
  for (int64_t chunk = 0; padded > job->row_count && chunk < job->chunks; chunk++) {
    qopt_rows padding = rows_of_chunk(job, chunk, job->row_count, 1);
    qopt_clear_rows(&job->plan, &padding);
  }
  qopt_parallel_for(job->row_count, qopt_ceil_div(MIN_SHARED_ELEMENTS, job->matmul->k),
                    prepare_rows, job);
  return QOPT_OK;
}

// ---- Tiles ----

/// What one thread works on and with.
typedef struct tile {
  int64_t first_row, row_count; ///< Within the pass.
  int64_t column;
  qopt_strip strip;
  qopt_stage *stage;
  float *totals;
  uint8_t *dequantized_scratch;
  const float *exact; ///< The dequantized product, if some of the tile is unusual.
} tile;

static const float *multiply_dequantized(const product *job, const tile *work) {
  qopt_plan plan = qopt_dequantizing_plan_of(job->matmul, job->isa);
  return qopt_multiply_dequantized(&plan, job->a, job->first_row + work->first_row, work->row_count,
                                   &work->strip, work->stage, work->dequantized_scratch);
}

static bool has_unusual_results(const product *job, const tile *work) {
  for (int64_t row = 0; job->has_unusual_rows && row < work->row_count; row++)
    if (job->row_is_unusual[work->first_row + row])
      return true;
  return work->strip.unusual_columns != 0;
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

/// The first and last chunks go a few rows at a time. Totals are then cleared, finished and
/// delivered while they are in L1.
static qopt_status run_chunk(const product *job, const tile *work, int64_t chunk) {
  const qopt_plan *plan = &job->plan;
  int64_t count = padded_rows(work->row_count), k = chunk * plan->chunk_k;
  bool is_first = chunk == 0, is_last = chunk == job->chunks - 1;
  bool streams = count <= QOPT_STREAM_ROWS && !plan->always_stages;
  if (!streams)
    plan->kernel->stage(plan, &work->strip, k, count, work->stage);
  int64_t batch = (is_first || is_last) && !plan->onednn ? BATCH_ROWS : count;
  for (int64_t begin = 0, end; begin < count; begin = end) {
    end = count - begin <= batch + 2 ? count : begin + batch;
    qopt_rows rows = rows_of_chunk(job, chunk, work->first_row + begin, end - begin);
    float *totals = work->totals + begin * QOPT_STRIP;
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

static qopt_status run_tile(product *job, tile *work) {
  if (job->plan.dequantizes) {
    deliver(job, work, multiply_dequantized(job, work), 0, work->row_count);
    return QOPT_OK;
  }
  bool is_unusual = has_unusual_results(job, work);
  if (is_unusual && job->plan.has_integer_result)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "a zero point of an i32 matmul is beyond +-32000");
  if (work->strip.unusual_columns)
    job->has_unusual_columns = true;
  work->exact = is_unusual ? multiply_dequantized(job, work) : NULL;
  for (int64_t chunk = 0; chunk < job->chunks; chunk++)
    QOPT_TRY(run_chunk(job, work, chunk));
  return QOPT_OK;
}

static qopt_status run_tiles(product *job, qopt_tasks *tasks) {
  size_t totals_bytes = job->tile_rows * QOPT_STRIP_WORD_BYTES;
  size_t strip_bytes = qopt_strip_scratch_bytes(&job->layout);
  uint8_t *space =
      qopt_workspace(QOPT_WORKSPACE_WORKER, sizeof(qopt_stage) + totals_bytes + strip_bytes +
                                                qopt_dequantized_scratch_bytes(job->tile_rows));
  if (!space)
    return QOPT_OUT_OF_MEMORY;
  uint8_t *strip_scratch = space + sizeof(qopt_stage) + totals_bytes;
  tile work = {.stage = (qopt_stage *)space,
               .totals = (float *)(space + sizeof(qopt_stage)),
               .dequantized_scratch = strip_scratch + strip_bytes};
  int64_t index = qopt_next_task(tasks);
  if (index >= 0)
    prefetch_strip(job, index % job->strips);
  for (; index >= 0; index = qopt_next_task(tasks)) {
    work.first_row = index / job->strips * job->tile_rows;
    work.row_count = qopt_min(job->tile_rows, job->row_count - work.first_row);
    work.column = index % job->strips * QOPT_STRIP;
    work.strip = job->w
                     ? qopt_strip_of_unpacked(&job->layout, job->w, work.column, strip_scratch)
                     : qopt_strip_of_packed(&job->layout, job->packed, work.column, strip_scratch);
    QOPT_TRY(run_tile(job, &work));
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

int64_t qopt_cost_of_tiles(int64_t rows, int64_t strips, int64_t height) {
  enum { DECODING_COST = 8 };
  return qopt_ceil_div(qopt_ceil_div(rows, height) * strips, qopt_get_threads()) *
         (height + DECODING_COST);
}

int64_t qopt_choose_tile_rows(int64_t rows, int64_t strips) {
  if (rows < 2 * MIN_TILE_ROWS)
    return 2 * MIN_TILE_ROWS;
  int64_t threads = qopt_get_threads(), fewest = qopt_ceil_div(rows, MAX_TILE_ROWS);
  int64_t best = MAX_TILE_ROWS, best_cost = INT64_MAX;
  for (int64_t parts = fewest; parts < fewest + threads && parts * MIN_TILE_ROWS <= rows; parts++) {
    int64_t height = qopt_round_up(qopt_ceil_div(rows, parts), 2);
    int64_t cost = qopt_cost_of_tiles(rows, strips, height);
    if (cost < best_cost) {
      best = height;
      best_cost = cost;
    }
  }
  return best;
}

static qopt_status run_pass(product *job) {
  prefetch_strip(job, 0);
  if (!job->plan.dequantizes)
    QOPT_TRY(prepare_activations(job));
  job->tile_rows = qopt_choose_tile_rows(job->row_count, job->strips);
  int64_t height = qopt_min(job->tile_rows, job->row_count);
  int64_t steps = (job->layout.words * job->plan.steps_per_word + 1) * (height + 3);
  qopt_parallel_tasks(qopt_ceil_div(job->row_count, job->tile_rows) * job->strips,
                      qopt_ceil_div(MIN_SHARED_STEPS, steps), run_share, job);
  return job->status == QOPT_OK ? QOPT_OK : qopt_fail(job->status, "%s", job->message);
}

static qopt_status run_product(product *job, int64_t m) {
  const qopt_matmul *matmul = job->matmul;
  QOPT_TRY(qopt_matmul_check(matmul));
  QOPT_TRY(qopt_isa_current(&job->isa));
  if (m < 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "a matmul cannot have %lld rows", (long long)m);
  // With no k there are no scales to read either, and zeros are the same in f32 and i32.
  job->plan =
      matmul->k ? qopt_plan_of(matmul, job->isa, m) : qopt_dequantizing_plan_of(matmul, job->isa);
  if (job->plan.splitter)
    job->plan = qopt_plan_for_rows(&job->plan, job->a, m);
  job->layout = qopt_packed_layout_of(matmul);
  job->chunks = qopt_ceil_div(matmul->k, job->plan.chunk_k);
  job->strips = qopt_ceil_div(matmul->n, QOPT_STRIP);
  int64_t most_rows = qopt_max(MAX_PASS_BYTES / prepared_row_bytes(job), MAX_TILE_ROWS);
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

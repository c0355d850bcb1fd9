// The driver. A task is one route against a few strips of its expert. Each thread gathers and
// prepares a route's rows itself, so one launch does everything.
#include "runtime/kernels/experts/experts.h"

#include "runtime/exec/parallel.h"
#include "runtime/kernels/experts/gather.h"
#include "runtime/kernels/matmul/linear.h"
#include "runtime/kernels/matmul/product.h"
#include "runtime/module/slow_paths.h"
#include "runtime/status.h"

#include <stdio.h>

enum { PRODUCTS_PER_THREAD = 1 << 17 };

// ---- Weights ----

static qopt_matmul_data weights_of(const qopt_matmul *matmul, const qopt_batch_axis *experts,
                                   qopt_matmul_data w, int64_t expert) {
  qopt_advance_operand(&w, &matmul->w, expert * experts->w_stride,
                       expert * experts->w_scale_stride);
  return w;
}

size_t qopt_experts_packed_bytes(const qopt_matmul *matmul, int64_t experts) {
  return experts * qopt_round_up((int64_t)qopt_matmul_packed_bytes(matmul), QOPT_ALIGNMENT);
}

qopt_status qopt_experts_pack(const qopt_matmul *matmul, const qopt_batch_axis *experts,
                              const qopt_matmul_data *w, void *packed) {
  size_t bytes = qopt_matmul_packed_bytes(matmul), stride = qopt_experts_packed_bytes(matmul, 1);
  for (int64_t expert = 0; expert < experts->length; expert++) {
    qopt_matmul_data one = weights_of(matmul, experts, *w, expert);
    char *to = (char *)packed + expert * stride;
    QOPT_TRY(qopt_matmul_pack(matmul, &one, to));
    memset(to + bytes, 0, stride - bytes);
  }
  return QOPT_OK;
}

void qopt_experts_describe(const qopt_matmul *matmul, qopt_isa isa, char *name, size_t size) {
  char kernel[96];
  qopt_matmul_describe(matmul, isa, QOPT_MANY_ROWS - 1, kernel, sizeof kernel);
  const char *tile = strstr(kernel, ".tile");
  if (tile)
    snprintf(name, size, "experts, %.*s.stream|%s", (int)(tile - kernel), kernel, tile + 1);
  else
    snprintf(name, size, "experts, %s", kernel);
}

// ---- Tasks ----

typedef struct experts_job {
  const qopt_experts_call *call;
  qopt_matmul gathered; ///< The product of one route's rows.
  qopt_isa isa;
  qopt_routes routes;
  int64_t width, tasks_per_route; ///< A task makes that many columns of the result.
  size_t packed_stride;
  atomic_bool has_unusual_rows, has_unusual_columns;
  _Atomic qopt_status status; ///< The first failure of a worker, and its message.
  char message[128];
} experts_job;

/// What one thread is working on.
typedef struct worker {
  product product;
  const qopt_experts_call *call;
  const qopt_route *route;
  qopt_matmul_data a, w;
  int64_t first_column, stride;
  float *results; ///< The task's columns of the route's rows.
} worker;

/// Puts a strip's tile among the task's results.
static void hold(void *context, const void *tile, int64_t stride, int64_t m_begin, int64_t m_end,
                 int64_t n_begin, int64_t n_end) {
  enum { RUN = QOPT_INTERLEAVED_COLUMNS };
  (void)n_end; // A tile has room for a whole strip, and so have the results.
  const worker *own = context;
  const int64_t half = own->call->matmul.n / 2, spread = own->call->interleaves ? 2 : 1;
  int64_t column = n_begin * spread - own->first_column;
  if (own->call->interleaves && n_begin >= half)
    column += RUN - 2 * half;
  const float *from = tile;
  float *to = own->results + m_begin * own->stride + column;
  for (int64_t m = m_begin; m < m_end; m++, from += stride, to += own->stride)
    for (int64_t at = 0; at < QOPT_STRIP; at += RUN)
      memcpy(to + spread * at, from + at, RUN * sizeof *to);
}

static qopt_status run_columns(worker *own, int64_t begin, int64_t end) {
  const qopt_experts_call *call = own->call;
  const int64_t parts = call->interleaves ? 2 : 1;
  own->first_column = begin;
  for (int64_t part = 0; part < parts; part++)
    for (int64_t column = begin / parts; column < end / parts; column += QOPT_STRIP)
      QOPT_TRY(qopt_run_strip(&own->product, (part * call->matmul.n / 2 + column) / QOPT_STRIP));
  for (int64_t m = 0; m < own->route->count; m++)
    qopt_segment_deliver(&call->result, own->results + m * own->stride, own->stride,
                         own->route->choices[m], own->route->choices[m] + 1, begin, end);
  return QOPT_OK;
}

static qopt_status begin_route(const experts_job *job, worker *own, const qopt_route *route,
                               uint8_t *space) {
  const qopt_experts_call *call = job->call;
  own->route = route;
  own->a = qopt_gather_rows(call, route, space);
  own->product = (product){
      .matmul = &job->gathered, .isa = job->isa, .a = &own->a, .epilogue = hold, .context = own};
  if (call->packed) {
    own->product.packed = (const uint8_t *)call->packed + route->expert * job->packed_stride;
  } else {
    own->w = weights_of(&call->matmul, &call->experts, call->w, route->expert);
    own->product.w = &own->w;
  }
  return qopt_begin_strips(&own->product, route->count);
}

static qopt_status run_tasks(experts_job *job, qopt_tasks *tasks) {
  size_t row_bytes = qopt_gathered_bytes(&job->gathered, job->routes.longest);
  int64_t stride = job->width + QOPT_ALIGNMENT / sizeof(float); // This spares the caches' sets.
  uint8_t *space = qopt_workspace(QOPT_WORKSPACE_IMAGE,
                                  row_bytes + job->routes.longest * stride * sizeof(float));
  if (!space)
    return QOPT_OUT_OF_MEMORY;
  worker own = {.call = job->call, .stride = stride, .results = (float *)(space + row_bytes)};
  for (int64_t task; (task = qopt_next_task(tasks)) >= 0;) {
    const qopt_route *route = &job->routes.of[task / job->tasks_per_route];
    if (!own.route || own.route != route)
      QOPT_TRY(begin_route(job, &own, route, space));
    int64_t begin = task % job->tasks_per_route * job->width;
    QOPT_TRY(run_columns(&own, begin, qopt_min(begin + job->width, job->gathered.n)));
    if (own.product.has_unusual_rows)
      job->has_unusual_rows = true;
    if (own.product.has_unusual_columns)
      job->has_unusual_columns = true;
  }
  return QOPT_OK;
}

static void run_share(void *context, qopt_tasks *tasks) {
  experts_job *job = context;
  qopt_status status = run_tasks(job, tasks), none = QOPT_OK;
  if (status != QOPT_OK && atomic_compare_exchange_strong(&job->status, &none, status))
    snprintf(job->message, sizeof job->message, "%s", qopt_last_error());
}

/// A route's rows lie far apart in the result, and memory takes long runs of them much faster. So
/// tasks are widened, as long as each thread still gets many.
static int64_t choose_width(const qopt_experts_call *call, const qopt_routes *routes) {
  enum { WIDEST = 256, TASKS_PER_THREAD = 16 };
  int64_t width = call->interleaves ? 2 * QOPT_STRIP : QOPT_STRIP;
  while (width < WIDEST &&
         routes->count * call->matmul.n >= 2 * width * TASKS_PER_THREAD * qopt_get_threads())
    width *= 2;
  return width;
}

qopt_status qopt_experts_run(const qopt_experts_call *call) {
  const qopt_matmul *matmul = &call->matmul;
  QOPT_TRY(qopt_matmul_check(matmul));
  if (call->interleaves && matmul->n % (2 * QOPT_STRIP) != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "experts cannot interleave %lld columns",
                     (long long)matmul->n);
  experts_job job = {call, *matmul, .packed_stride = qopt_experts_packed_bytes(matmul, 1)};
  job.gathered.a.block_rows = 1;
  QOPT_TRY(qopt_isa_current(&job.isa));
  QOPT_TRY(qopt_find_routes(call, &job.routes));
  job.width = choose_width(call, &job.routes);
  job.tasks_per_route = qopt_ceil_div(matmul->n, job.width);
  qopt_parallel_tasks(job.routes.count * job.tasks_per_route,
                      PRODUCTS_PER_THREAD / (job.routes.longest * job.width * matmul->k + 1),
                      run_share, &job);
  if (job.has_unusual_rows)
    qopt_note_slow_path(matmul, QOPT_UNUSUAL_ACTIVATIONS);
  if (job.has_unusual_columns)
    qopt_note_slow_path(matmul, QOPT_UNUSUAL_WEIGHTS);
  return job.status == QOPT_OK ? QOPT_OK : qopt_fail(job.status, "%s", job.message);
}

#include "runtime/kernels/experts/routes.h"

#include "runtime/kernels/matmul/tiling.h"
#include "runtime/memory.h"

/// A thread's prepared rows stay in its L2, unless so few would not repay decoding a strip.
static int64_t most_rows(const qopt_matmul *matmul) {
  enum { PREPARED_ELEMENTS = 1 << 19, FEWEST = 96 };
  return qopt_min(qopt_max(PREPARED_ELEMENTS / (matmul->k + 1), FEWEST), QOPT_MAX_TILE_ROWS);
}

qopt_status qopt_find_routes(const qopt_experts_call *call, qopt_routes *routes) {
  const int64_t experts = call->experts.length, total = call->rows * call->choices_per_row;
  for (int64_t i = 0; i < total; i++)
    if (call->choices[i] < 0 || call->choices[i] >= experts)
      return qopt_fail_range("expert", call->choices[i], experts);
  const int64_t height = most_rows(&call->matmul);
  int64_t *ends =
      qopt_workspace(QOPT_WORKSPACE_ROUTES, (experts + 1 + total) * sizeof(int64_t) +
                                                (experts + total / height) * sizeof(qopt_route));
  if (!ends)
    return QOPT_OUT_OF_MEMORY;
  int64_t *sorted = ends + experts + 1;
  qopt_route *list = (qopt_route *)(sorted + total);

  // A counting sort. Each expert's entry moves from the start of its choices to their end.
  memset(ends, 0, (experts + 1) * sizeof *ends);
  for (int64_t i = 0; i < total; i++)
    ends[call->choices[i] + 1]++;
  for (int64_t expert = 1; expert < experts; expert++)
    ends[expert] += ends[expert - 1];
  for (int64_t i = 0; i < total; i++)
    sorted[ends[call->choices[i]]++] = i;

  *routes = (qopt_routes){list};
  for (int64_t expert = 0, first = 0; expert < experts; expert++) {
    for (int64_t parts = qopt_ceil_div(ends[expert] - first, height); parts > 0; parts--) {
      int64_t count = qopt_ceil_div(ends[expert] - first, parts);
      list[routes->count++] = (qopt_route){expert, count, sorted + first};
      routes->longest = qopt_max(routes->longest, count);
      first += count;
    }
  }
  return QOPT_OK;
}

#include "runtime/kernels/matmul/tiling.h"

enum { MIN_TILE_ROWS = 24 }; // Fewer would not repay decoding a strip twice.

int64_t qopt_cost_of_tiles(int64_t rows, int64_t strips, int64_t height) {
  enum { DECODING_COST = 8 };
  return qopt_ceil_div(qopt_ceil_div(rows, height) * strips, qopt_get_threads()) *
         (height + DECODING_COST);
}

int64_t qopt_choose_tile_rows(int64_t rows, int64_t strips) {
  if (rows < 2 * MIN_TILE_ROWS)
    return 2 * MIN_TILE_ROWS;
  int64_t threads = qopt_get_threads(), fewest = qopt_ceil_div(rows, QOPT_MAX_TILE_ROWS);
  int64_t best = QOPT_MAX_TILE_ROWS, best_cost = INT64_MAX;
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

int64_t qopt_most_tiles(int64_t rows) {
  return rows > 0 ? qopt_max(rows / MIN_TILE_ROWS, 1) : 0;
}

int64_t qopt_sections_of(const qopt_plan *plan) {
  return plan->dequantizes || plan->always_stages
             ? 1
             : qopt_max(qopt_ceil_div(plan->w.k, QOPT_SECTION_K), 1);
}

bool qopt_sharing_sections_pays(int64_t strips, int64_t sections) {
  // Both are the sections that the busiest thread takes. Sharing must save an eighth.
  int64_t threads = qopt_get_threads();
  int64_t unshared = qopt_ceil_div(strips, threads) * sections;
  return qopt_ceil_div(strips * sections, threads) * 8 <= unshared * 7;
}

int64_t qopt_matmul_tasks(const qopt_matmul *matmul, qopt_isa isa, int64_t m) {
  if (qopt_matmul_check(matmul) != QOPT_OK || m <= 0)
    return 0;
  qopt_plan plan = qopt_plan_of(matmul, isa, m);
  int64_t tiles = qopt_most_tiles(m);
  return qopt_ceil_div(matmul->n, QOPT_STRIP) * (tiles > 1 ? tiles : qopt_sections_of(&plan));
}

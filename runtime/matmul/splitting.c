#include "runtime/matmul/splitting.h"

#include "runtime/matmul/rows.h"
#include "runtime/status.h"

/// Longer sums take fewer instructions, and leave more outliers. Each length is the fastest up to
/// that many outliers per step, and the last is then level with the `i16` product.
static const struct {
  int steps;
  double most_outliers;
} lengths[] = {{8, 0.04}, {4, 0.1}, {2, 0.3}};

static double outliers_per_step(const qopt_plan *plan, const qopt_matmul_data *a, int64_t m) {
  _Alignas(64) uint8_t steps[QOPT_CHUNK_ROW_BYTES];
  qopt_row_terms terms;
  qopt_outliers outliers;
  int64_t chunks = qopt_ceil_div(plan->a.k, plan->chunk_k), elements = 0, count = 0;
  for (int64_t i = 0; i < QOPT_SAMPLED_CHUNKS; i++) {
    int64_t row = (2 * i + 1) * m / (2 * QOPT_SAMPLED_CHUNKS);
    int64_t k = i * chunks / QOPT_SAMPLED_CHUNKS * plan->chunk_k;
    qopt_prepare_rows(plan, a, row, k, &(qopt_rows){steps, &terms, 1, &outliers}, NULL);
    count += outliers.count;
    elements += qopt_min(plan->chunk_k, plan->a.k - k);
  }
  return (double)(count * qopt_step_elements(QOPT_DOT_I8)) / (double)elements;
}

/// Returns 0 if there are too many outliers for any length.
static int choose_steps(qopt_plan plan, const qopt_matmul_data *a, int64_t m) {
  for (int i = 0; i < QOPT_COUNT(lengths); i++) {
    plan.split_steps = lengths[i].steps;
    if (outliers_per_step(&plan, a, m) <= lengths[i].most_outliers)
      return plan.split_steps;
  }
  return 0;
}

static qopt_plan splitting_plan_of(const qopt_plan *plan) {
  qopt_plan split = *plan;
  split.kernel = plan->splitter;
  split.chunk_k = split.segment_k = split.piece_k = QOPT_CHUNK_ROW_BYTES;
  split.steps_per_word = 1;
  split.always_stages = true;
  return split;
}

qopt_plan qopt_plan_for_rows(const qopt_plan *plan, const qopt_matmul_data *a, int64_t m) {
  qopt_plan split = splitting_plan_of(plan);
  split.split_steps = choose_steps(split, a, m);
  return split.split_steps ? split : *plan;
}

qopt_plan qopt_plan_for_image_sample(const qopt_plan *plan, const uint8_t *sample) {
  qopt_plan split = splitting_plan_of(plan);
  split.splits_image = true;
  qopt_plan of_sample = split;
  const int64_t k = QOPT_CHUNK_ROW_BYTES;
  of_sample.a = (qopt_operand){plan->a.codes, .k = k, .block_rows = 1, .block_k = k, .groups = 1};
  split.split_steps =
      choose_steps(of_sample, &(qopt_matmul_data){sample, k, 1}, QOPT_SAMPLED_CHUNKS);
  return split.split_steps ? split : *plan;
}

int qopt_matmul_split_steps(const qopt_matmul *matmul, qopt_isa isa, int64_t m,
                            const qopt_matmul_data *a) {
  qopt_plan plan = qopt_plan_of(matmul, isa, m);
  return plan.splitter ? qopt_plan_for_rows(&plan, a, m).split_steps : 0;
}

#include "runtime/kernels/matmul/splitting.h"

#include "runtime/kernels/matmul/rows.h"
#include "runtime/status.h"

/// Longer sums take fewer instructions, and leave more outliers. Costs are times, where a step of
/// the `i16` product takes 1.
static const struct {
  int steps;
  double most_outliers; ///< Per step. Rows take the first length that leaves no more.
  double image_cost;    ///< Of a step. An image takes the length that costs least.
} lengths[] = {{8, 0.04, 0.58}, {4, 0.1, 0.6}, {2, 0.3, 0.63}};

static const double image_outlier_cost = 1.3;

static double outliers_per_step_of_rows(const qopt_plan *plan, const qopt_matmul_data *a,
                                        int64_t m) {
  enum { SAMPLES = QOPT_SAMPLED_BYTES / QOPT_CHUNK_ROW_BYTES };
  _Alignas(64) uint8_t steps[QOPT_CHUNK_ROW_BYTES];
  qopt_row_terms terms;
  qopt_outliers outliers;
  int64_t chunks = qopt_ceil_div(plan->a.k, plan->chunk_k), elements = 0, count = 0;
  for (int64_t i = 0; i < SAMPLES; i++) {
    int64_t row = (2 * i + 1) * m / (2 * SAMPLES), k = i * chunks / SAMPLES * plan->chunk_k;
    qopt_prepare_rows(plan, a, row, k, &(qopt_rows){steps, &terms, 1, &outliers}, NULL);
    count += outliers.count;
    elements += qopt_min(plan->chunk_k, plan->a.k - k);
  }
  return (double)(count * qopt_step_elements(QOPT_DOT_I8)) / (double)elements;
}

static double outliers_per_step_of_image(const qopt_plan *plan, const uint8_t *sample) {
  enum { SIZE = QOPT_SAMPLED_BYTES, ROOM = SIZE / QOPT_BYTES_PER_OUTLIER };
  uint8_t small[SIZE], places[ROOM];
  uint32_t steps[ROOM];
  int64_t firsts[SIZE / QOPT_GRANULE];
  const qopt_image_outliers outliers = {small, steps, places, firsts};
  int64_t count = plan->kernel->split_line(plan, sample, 0, SIZE, &outliers);
  return (double)(count * qopt_step_elements(QOPT_DOT_I8)) / SIZE;
}

static qopt_plan splitting_plan_of(const qopt_plan *plan, int steps) {
  qopt_plan split = *plan;
  split.kernel = plan->splitter;
  split.split_steps = steps;
  split.chunk_k = split.segment_k = split.piece_k = QOPT_CHUNK_ROW_BYTES;
  split.steps_per_word = 1;
  split.always_stages = true;
  return split;
}

qopt_plan qopt_plan_for_rows(const qopt_plan *plan, const qopt_matmul_data *a, int64_t m) {
  for (int i = 0; i < QOPT_COUNT(lengths); i++) {
    qopt_plan split = splitting_plan_of(plan, lengths[i].steps);
    if (outliers_per_step_of_rows(&split, a, m) <= lengths[i].most_outliers)
      return split;
  }
  return *plan;
}

qopt_plan qopt_plan_for_image_sample(const qopt_plan *plan, const uint8_t *sample) {
  qopt_plan cheapest = *plan;
  double lowest = 1;
  for (int i = 0; i < QOPT_COUNT(lengths) && lengths[i].image_cost < lowest; i++) {
    qopt_plan split = splitting_plan_of(plan, lengths[i].steps);
    split.splits_image = true;
    double cost =
        lengths[i].image_cost + image_outlier_cost * outliers_per_step_of_image(&split, sample);
    if (cost < lowest) {
      cheapest = split;
      lowest = cost;
    }
  }
  return cheapest;
}

int qopt_matmul_split_steps(const qopt_matmul *matmul, qopt_isa isa, int64_t m,
                            const qopt_matmul_data *a) {
  qopt_plan plan = qopt_plan_of(matmul, isa, m);
  return plan.splitter ? qopt_plan_for_rows(&plan, a, m).split_steps : 0;
}

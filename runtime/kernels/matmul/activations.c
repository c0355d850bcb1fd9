// The first half of a pass: its rows are converted once, for all strips.
#include "runtime/exec/parallel.h"
#include "runtime/kernels/matmul/product.h"

enum { MIN_SHARED_ELEMENTS = 16384 };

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

qopt_status qopt_prepare_activations(product *job) {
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

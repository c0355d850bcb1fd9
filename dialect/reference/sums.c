// Reductions, products and embedding bags.
#include "dialect/quantized.h"
#include "dialect/reference/evaluation.h"
#include "runtime/status.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static qopt_status out_of_memory(void) {
  return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
}

static void reduce_ints(const qopt_evaluation *e, qopt_reduce_kind kind, qopt_block block) {
  const qopt_array *source = &e->operands[0];
  qopt_array *result = e->result;
  const qopt_format_info *info = qopt_format_describe(result->format);
  uint64_t lowest = qopt_format_encode(result->format, info->min, false);
  uint64_t highest = info->is_signed ? lowest - 1 : 1;
  for (int64_t i = 0; i < result->count && kind != QOPT_SUM; i++)
    qopt_code_store(result->format, result->data, i, kind == QOPT_MAX ? lowest : highest);
  for (int64_t i = 0; i < source->count; i++) {
    int64_t at = qopt_block_index(source->shape, block, i);
    int64_t x = qopt_array_get_int(source, i), so_far = qopt_array_get_int(result, at);
    int64_t best = (kind == QOPT_MAX ? x > so_far : x < so_far) ? x : so_far;
    qopt_code_store(result->format, result->data, at,
                    kind == QOPT_SUM ? (uint64_t)x + so_far : (uint64_t)best);
  }
}

qopt_status qopt_evaluate_reduce(const qopt_evaluation *e) {
  const qopt_array *source = &e->operands[0];
  qopt_reduce_kind kind = qopt_reduce_kind_of(e->op);
  qopt_block block = qopt_block_of(e->op);
  if (!qopt_format_is_float(source->format)) {
    reduce_ints(e, kind, block);
    return QOPT_OK;
  }
  double *totals = calloc(e->result->count, sizeof *totals);
  if (!totals)
    return out_of_memory();
  for (int64_t i = 0; i < e->result->count && (kind == QOPT_MAX || kind == QOPT_MIN); i++)
    totals[i] = kind == QOPT_MAX ? -INFINITY : INFINITY;
  for (int64_t i = 0; i < source->count; i++) {
    int64_t at = qopt_block_index(source->shape, block, i);
    double x = kind == QOPT_ABSMAX ? fabs(qopt_array_get(source, i)) : qopt_array_get(source, i);
    if (kind == QOPT_SUM) {
      totals[at] += x;
      e->magnitudes[at] += fabs(x);
    } else if (isnan(x) || (kind == QOPT_MIN ? x < totals[at] : x > totals[at]) ||
               (x == totals[at] && !signbit(x) == (kind != QOPT_MIN))) { // -0 is below +0.
      totals[at] = x;
    }
  }
  for (int64_t i = 0; i < e->result->count; i++)
    qopt_array_set(e->result, i, totals[i]);
  free(totals);
  return QOPT_OK;
}

qopt_scaled_array qopt_scaled_operand(const qopt_evaluation *e, qopt_quantized q) {
  return (qopt_scaled_array){qopt_array_of(e, q.codes), qopt_array_of(e, q.scale),
                             qopt_array_of(e, q.zero_point), q.quantizer.block};
}

double qopt_scaled_get(const qopt_scaled_array *array, int64_t index) {
  double value = qopt_array_get(array->codes, index);
  if (!array->scale)
    return value;
  int64_t block = qopt_block_index(array->codes->shape, array->block, index);
  if (array->zero_point)
    value -= qopt_array_get(array->zero_point, block);
  return value * qopt_array_get(array->scale, block);
}

/// A scaled operand that f32 cannot hold overflows even if its factor is zero.
static bool overflows_f32(const double *values, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (fabs(values[i]) > FLT_MAX)
      return true;
  return false;
}

qopt_status qopt_evaluate_product(const qopt_evaluation *e) {
  bool is_linear = e->kind == QOPT_OP_LINEAR;
  qopt_scaled_array a = {&e->operands[0]}, w = {&e->operands[1]};
  if (is_linear) {
    a = qopt_scaled_operand(e, qopt_quantized_of(e->op, QOPT_ROLE_FIRST));
    w = qopt_scaled_operand(e, qopt_quantized_of(e->op, QOPT_ROLE_SECOND));
  }
  int64_t k = qopt_last_dim(a.codes->shape), n = qopt_last_dim(e->result->shape);
  int64_t batches = qopt_shape_span(w.codes->shape, 0, w.codes->shape.rank - 2);
  int64_t m = e->result->count / n / batches;
  double *rows = malloc((m + 1) * k * sizeof *rows + m * sizeof(bool) + 1);
  if (!rows)
    return out_of_memory();
  double *column = rows + m * k;
  bool *row_overflows = (bool *)(column + k);

  for (int64_t batch = 0; batch < batches; batch++) {
    for (int64_t i = 0; i < m * k; i++)
      rows[i] = qopt_scaled_get(&a, batch * m * k + i);
    for (int64_t row = 0; row < m; row++)
      row_overflows[row] = overflows_f32(rows + row * k, k);
    for (int64_t j = 0; j < n; j++) {
      for (int64_t i = 0; i < k; i++)
        column[i] = qopt_scaled_get(&w, batch * n * k + (is_linear ? j * k + i : i * n + j));
      bool column_overflows = overflows_f32(column, k);
      for (int64_t row = 0; row < m; row++) {
        double sum = 0, magnitude = 0;
        for (int64_t i = 0; i < k; i++) {
          sum += rows[row * k + i] * column[i];
          magnitude += fabs(rows[row * k + i] * column[i]);
        }
        if (column_overflows || row_overflows[row])
          magnitude = INFINITY;
        int64_t at = (batch * m + row) * n + j;
        if (e->magnitudes) {
          e->magnitudes[at] = magnitude;
          qopt_array_set(e->result, at, sum);
        } else {
          qopt_code_store(QOPT_I32, e->result->data, at, (int64_t)sum);
        }
      }
    }
  }
  free(rows);
  return QOPT_OK;
}

qopt_status qopt_evaluate_embedding_bag(const qopt_evaluation *e) {
  qopt_bag_operands bag = qopt_bag_operands_of(e->op);
  qopt_scaled_array table = qopt_scaled_operand(e, bag.table);
  const qopt_array *indices = qopt_array_of(e, bag.indices),
                   *offsets = qopt_array_of(e, bag.offsets);
  const qopt_array *weights = qopt_array_of(e, bag.weights);
  int64_t rows = table.codes->shape.dims[0], width = table.codes->shape.dims[1];

  for (int64_t at = 0; at < e->result->count; at++) {
    int64_t number = at / width, begin = qopt_array_get_int(offsets, number);
    int64_t end =
        number + 1 < offsets->count ? qopt_array_get_int(offsets, number + 1) : indices->count;
    if (begin < 0 || end < begin || end > indices->count)
      return qopt_fail(QOPT_INVALID_ARGUMENT,
                       "bag %" PRId64 " has offsets %" PRId64 " to %" PRId64 ", among %" PRId64
                       " indices",
                       number, begin, end, indices->count);
    double sum = 0, terms = 0;
    for (int64_t i = begin; i < end; i++) {
      int64_t row = qopt_array_get_int(indices, i);
      if (row < 0 || row >= rows)
        return qopt_fail_range("index", row, rows);
      if (row == bag.padding_index)
        continue;
      double term = qopt_scaled_get(&table, row * width + at % width) *
                    (weights ? qopt_array_get(weights, i) : 1);
      sum += term;
      e->magnitudes[at] += fabs(term);
      terms++;
    }
    double divisor = bag.mean ? fmax(terms, 1) : 1;
    e->magnitudes[at] /= divisor;
    qopt_array_set(e->result, at, sum / divisor);
  }
  return QOPT_OK;
}

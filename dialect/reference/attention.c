// The definition of attention.
#include "dialect/attention.h"
#include "dialect/reference/evaluation.h"
#include "runtime/status.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct input {
  const qopt_array *codes;
  double scale, zero_point;
} input;

typedef struct attention {
  qopt_attention_operands operands;
  const qopt_array *query, *mask;
  input key, value;
  int64_t keys, depth, width;
  double *weights; ///< One query's softmax over the keys.
} attention;

static input input_of(const qopt_evaluation *e, qopt_attention_input from) {
  const qopt_array *scale = qopt_array_of(e, from.scale),
                   *zero_point = qopt_array_of(e, from.zero_point);
  return (input){qopt_array_of(e, from.codes), scale ? qopt_array_get(scale, 0) : 1,
                 zero_point ? qopt_array_get(zero_point, 0) : 0};
}

static double input_get(const input *in, int64_t index) {
  return (qopt_array_get(in->codes, index) - in->zero_point) * in->scale;
}

static double bias_of(const attention *a, int64_t row, int64_t key) {
  if (a->operands.is_causal && key > row % a->query->shape.dims[2])
    return -INFINITY;
  double mask = a->mask ? qopt_array_get(a->mask, row * a->keys + key) : 0;
  return a->mask && a->mask->format == QOPT_BOOL ? (mask ? 0 : -INFINITY) : mask;
}

/// Sets the unnormalised weights of a row of the queries. Returns their sum, and in `spread` the
/// weighted mean of each score's sum of |terms|.
static double weigh(const attention *a, int64_t row, int64_t first_key, double *spread) {
  double peak = -INFINITY, total = 0, *magnitudes = a->weights + a->keys;
  for (int64_t key = 0; key < a->keys; key++) {
    double bias = bias_of(a, row, key), score = 0, magnitude = 0;
    for (int64_t d = 0; d < a->depth && bias != -INFINITY; d++) {
      double term = qopt_array_get(a->query, row * a->depth + d) *
                    input_get(&a->key, (first_key + key) * a->depth + d) * a->operands.scale;
      score += term;
      magnitude += fabs(term);
    }
    // The lowest finite number, as a mask, absorbs the score in f32.
    a->weights[key] = qopt_round_to(QOPT_F32, score + bias);
    magnitudes[key] = bias == -INFINITY ? 0 : magnitude + fabs(bias);
    peak = fmax(peak, a->weights[key]);
  }
  *spread = 0;
  for (int64_t key = 0; key < a->keys; key++) {
    a->weights[key] = a->weights[key] == -INFINITY ? 0 : exp(a->weights[key] - peak);
    total += a->weights[key];
    *spread += a->weights[key] * magnitudes[key];
  }
  *spread /= total;
  return total;
}

/// An error in a score is a relative error in its weight, so magnitudes grow with `spread`. They
/// also cover the sum over keys, and weights rounded to bf16, in a bound that counts at least
/// 4 sqrt(depth) roundings of f32.
static double magnification(const attention *a, double spread) {
  bool rounds_weights = a->query->format == QOPT_BF16 && a->key.codes->format == QOPT_BF16 &&
                        a->value.codes->format == QOPT_BF16;
  return 1 + 2 * spread +
         (sqrt((double)a->keys) + (rounds_weights ? 0x1p14 : 0)) / sqrt(fmax((double)a->depth, 1));
}

qopt_status qopt_evaluate_attention(const qopt_evaluation *e) {
  attention a = {qopt_attention_operands_of(e->op), .query = &e->operands[0]};
  a.mask = qopt_array_of(e, a.operands.mask);
  a.key = input_of(e, a.operands.key);
  a.value = input_of(e, a.operands.value);
  a.keys = a.key.codes->shape.dims[2];
  a.depth = a.query->shape.dims[3];
  a.width = e->result->shape.dims[3];
  a.weights = malloc(2 * a.keys * sizeof *a.weights + 1);
  if (!a.weights)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");

  int64_t heads = a.query->shape.dims[1], queries = a.query->shape.dims[2];
  int64_t group = heads / a.key.codes->shape.dims[1];
  for (int64_t row = 0; row < e->result->count / a.width; row++) {
    int64_t head = row / queries, first_key = head / group * a.keys;
    int64_t at = ((head / heads * queries + row % queries) * heads + head % heads) * a.width;
    double spread, total = weigh(&a, row, first_key, &spread);
    for (int64_t d = 0; d < a.width && (total != 0 || a.operands.nan_if_hidden); d++) {
      double sum = 0, magnitude = 0;
      for (int64_t key = 0; key < a.keys; key++) {
        double term = bias_of(&a, row, key) == -INFINITY
                          ? 0
                          : a.weights[key] * input_get(&a.value, (first_key + key) * a.width + d);
        sum += term;
        magnitude += fabs(term);
      }
      qopt_array_set(e->result, at + d, total == 0 ? NAN : sum / total);
      e->magnitudes[at + d] = magnitude / total * magnification(&a, spread);
    }
  }
  free(a.weights);
  return QOPT_OK;
}

// What the evaluator's op families share.
#pragma once

#include "dialect/quantized.h"
#include "dialect/reference.h"
#include "dialect/window.h"

/// One op being evaluated. `result` is allocated and zeroed.
typedef struct qopt_evaluation {
  const qopt_evaluator *evaluator;
  MlirOperation op;
  qopt_op_kind kind;
  const qopt_array *operands;
  qopt_array *result;
  double *magnitudes; ///< For an inexact sum: zeroed, one for each element of the result.
} qopt_evaluation;

qopt_status qopt_evaluate_elementwise(const qopt_evaluation *e);
qopt_status qopt_evaluate_view(const qopt_evaluation *e);
qopt_status qopt_evaluate_reduce(const qopt_evaluation *e);
qopt_status qopt_evaluate_quantizer(const qopt_evaluation *e);
qopt_status qopt_evaluate_product(const qopt_evaluation *e);
/// The pixel of the input that one tap brings to a pixel of the result, or -1 if there is none.
int64_t qopt_pixel_under(const qopt_evaluation *e, const qopt_window *window, int64_t pixel,
                         int64_t tap);

qopt_status qopt_evaluate_conv(const qopt_evaluation *e);
qopt_status qopt_evaluate_pool(const qopt_evaluation *e);
qopt_status qopt_evaluate_attention(const qopt_evaluation *e);
qopt_status qopt_evaluate_embedding_bag(const qopt_evaluation *e);

int64_t qopt_evaluate_dim(const qopt_evaluator *evaluator, qopt_dim dim);
/// The array of one of the op's operands; NULL for a null value.
const qopt_array *qopt_array_of(const qopt_evaluation *e, MlirValue operand);

/// An operand whose elements are (code - zero point) * scale, unrounded.
typedef struct qopt_scaled_array {
  const qopt_array *codes, *scale, *zero_point;
  qopt_block block;
} qopt_scaled_array;

qopt_scaled_array qopt_scaled_operand(const qopt_evaluation *e, qopt_quantized q);
double qopt_scaled_get(const qopt_scaled_array *array, int64_t index);

static inline double qopt_array_get(const qopt_array *array, int64_t index) {
  return qopt_format_load(array->format, array->data, index);
}
static inline int64_t qopt_array_get_int(const qopt_array *array, int64_t index) {
  return qopt_format_decode_int(array->format, qopt_code_load(array->format, array->data, index));
}
static inline void qopt_array_set(qopt_array *array, int64_t index, double value) {
  qopt_format_store(array->format, array->data, index, value, false);
}
static inline double qopt_round_to(qopt_format format, double value) {
  return qopt_format_decode(format, qopt_format_encode(format, value, false));
}
/// As qopt.clamp: NaN and -0 pass through.
static inline double qopt_clamp_number(double x, double min, double max) {
  x = x < min ? min : x;
  return x > max ? max : x;
}

/// As qopt.cast, from a float.
uint64_t qopt_encode_number(qopt_format format, double value, bool saturate, bool wrap_nan);

/// Which block, counted row-major, holds the element `index` of `shape`.
int64_t qopt_block_index(qopt_shape shape, qopt_block block, int64_t index);

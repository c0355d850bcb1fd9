// The reference evaluator: plain scalar C that shares no kernel with compiled code. It is the
// oracle of the tests and of --check, and the constant folder. Sums are taken in f64.
#pragma once

#include "dialect/function.h"

/// A dense tensor with a static shape.
typedef struct qopt_array {
  qopt_format format;
  qopt_shape shape;
  int64_t count;
  void *data;
} qopt_array;

/// Sees each op's result before anything else does, and may overwrite it. For an inexact sum,
/// `magnitudes` has each element's sum of |terms|; otherwise it is NULL.
typedef qopt_status (*qopt_observer_fn)(void *user, MlirOperation op, qopt_array *result,
                                        const double *magnitudes);

typedef struct qopt_evaluator {
  qopt_context *context;
  const qopt_sizes *sizes; ///< NULL if every shape is static.
  const int64_t *size_values;
  qopt_observer_fn observe; ///< May be NULL.
  void *user;
} qopt_evaluator;

/// An array for `value`, over `data`.
qopt_array qopt_array_for(const qopt_evaluator *evaluator, MlirValue value, void *data);

/// Computes one op other than a call. The caller frees `result->data`.
QOPT_MUST_USE qopt_status qopt_evaluate_op(const qopt_evaluator *evaluator, MlirOperation op,
                                           const qopt_array *operands, qopt_array *result);

/// One element of an elementwise op other than a bitcast, from its operands' codes.
uint64_t qopt_evaluate_element(MlirOperation op, const uint64_t codes[3]);

/// One element of a dequantize or quantize that computes in the format `in`.
/// The zero point counts only if the quantizer has one.
double qopt_dequantize_number(const qopt_quantizer *q, qopt_format in, double code, double scale,
                              double zero_point);
uint64_t qopt_quantize_number(const qopt_quantizer *q, qopt_format in, double x, double scale,
                              double zero_point);

/// Runs a function. `results` has a buffer for each result; one may be an argument's own.
QOPT_MUST_USE qopt_status qopt_evaluate_function(const qopt_evaluator *evaluator,
                                                 MlirOperation function, void *const *arguments,
                                                 void *const *results);

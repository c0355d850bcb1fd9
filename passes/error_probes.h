// Makes a graph measure its own quantization error. Beside each value that quantization has
// touched goes its ideal: what it would be if no code were ever rounded or clipped.
#pragma once

#include "dialect/function.h"

/// The f64 numbers that each probe adds to the function's results, as one tensor.
typedef enum qopt_statistic {
  QOPT_ELEMENTS,
  QOPT_SIGNAL,       ///< The sum of squares of what is quantized,
  QOPT_NOISE,        ///< and of its difference from the quantized values.
  QOPT_IDEAL_SIGNAL, ///< The same two for the ideal.
  QOPT_IDEAL_NOISE,
  QOPT_CLIPPED, ///< How many values lie beyond the codes' range.
  QOPT_FLUSHED, ///< How many were not zero and became it.
  QOPT_STATISTICS
} qopt_statistic;

typedef struct qopt_error_probe {
  qopt_label layer, location;
  const char *role; ///< "input", "weight", "activation", or "output" for a result of the function.
  qopt_format format;
} qopt_error_probe;

/// A layer's weight before it was quantized, as a constant with the shape that PyTorch gives it.
/// Null if there is none.
typedef MlirValue (*qopt_original_fn)(void *user, qopt_builder *b, const char *layer);

/// Returns an stb_ds array with a probe for each added result.
qopt_error_probe *qopt_add_error_probes(qopt_context *context, MlirOperation function,
                                        qopt_original_fn original, void *user);

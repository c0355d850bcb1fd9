// Choosing the scales and codes of 4-bit weights so that a layer's output suffers least.
// docs/calibration.md has the method. The Python package calls these, on any thread.
#pragma once

#include <qopt/runtime.h>

/// The values that a row of weights can take.
typedef struct qopt_grid {
  qopt_format format;       ///< QOPT_I4 or QOPT_E2M1.
  qopt_format scale_format; ///< QOPT_BF16 for the first; QOPT_E8M0 or QOPT_E4M3 for the second.
  int block;                ///< The columns that share a scale. A row's last block may be short.
  float tensor_scale;       ///< Multiplies every scale.
} qopt_grid;

enum { QOPT_LONGEST_SEARCHED_BLOCK = 256 };

/// Writes each block's scale as its value. It is the one with the least squared error, weighted by
/// each column's `importance`, or without one by each weight's magnitude. The weights are finite.
QOPT_API QOPT_MUST_USE qopt_status qopt_rounding_choose_scales(const qopt_grid *grid, int64_t rows,
                                                               int64_t columns,
                                                               const float *weights,
                                                               const float *importance,
                                                               float *scales);

/// Writes the nearest code of each weight, one to a byte.
QOPT_API void qopt_rounding_to_nearest(const qopt_grid *grid, int64_t rows, int64_t columns,
                                       const float *weights, const float *scales, uint8_t *codes);

/// Rounds each row from left to right, and makes up for each error in the weights after it.
/// `steps` has what the code 1 stands for, at every weight. Row i of the square `shares` says how
/// much of column i's error each later column takes. `carried` comes with what earlier columns
/// add to each weight, and is left holding the errors.
QOPT_API void qopt_rounding_with_feedback(const qopt_grid *grid, int64_t rows, int64_t columns,
                                          const float *weights, const float *steps,
                                          const float *shares, float *carried, uint8_t *codes);

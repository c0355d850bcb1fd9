#include "calibration/rounding.h"

#include "runtime/arch/float_mode.h"
#include "runtime/format.h"
#include "runtime/status.h"

#include <float.h>
#include <math.h>
#include <string.h>

/// Sums run in this many lanes, so that they vectorise, and in the same order on every machine.
enum { LANES = 8 };

// ---- Codes ----

static inline float clamped(float x, float low, float high) {
  x = x > low ? x : low;
  return x < high ? x : high;
}

/// Rounds a small `x` to a multiple of `spacing`, which is a power of two. Ties go to even.
static inline float to_multiple(float x, float spacing) {
  float shift = 0x1.8p23F * spacing;
  return (x + shift) - shift;
}

/// The value of the code that is nearest to `x`.
static inline float nearest(qopt_format format, float x) {
  if (format == QOPT_I4)
    return to_multiple(clamped(x, -8, 7), 1);
  float size = fabsf(x);
  return to_multiple(clamped(x, -6, 6), size < 2 ? 0.5F : size < 4 ? 1 : 2);
}

static inline uint8_t code_of(qopt_format format, float value) {
  if (format == QOPT_I4)
    return (int)value & 15;
  float size = fabsf(value);
  return (int)(size <= 2 ? 2 * size : size <= 4 ? size + 2 : 7) | (value < 0 ? 8 : 0);
}

static inline float inverse(float step) {
  return fabsf(step) < FLT_MIN ? 0 : 1 / step;
}

// ---- Scales ----

/// One block, filled up with zeros to whole lanes.
typedef struct block {
  float weights[QOPT_LONGEST_SEARCHED_BLOCK], importance[QOPT_LONGEST_SEARCHED_BLOCK];
  int length;
  float extreme; ///< The weight of the largest magnitude.
} block;

/// The weighted sums of weight times code, and of code squared.
typedef struct fit {
  double cross, square;
} fit;

/// Inlined for each format, so that the loop has no branch.
__attribute__((always_inline)) static inline fit fit_in(qopt_format format, const block *b,
                                                        float factor) {
  float cross[LANES] = {0}, square[LANES] = {0};
  for (int i = 0; i < b->length; i += LANES) {
#pragma clang loop unroll(disable) vectorize(enable)
    for (int lane = 0; lane < LANES; lane++) {
      float code = nearest(format, b->weights[i + lane] * factor);
      cross[lane] += b->importance[i + lane] * code * b->weights[i + lane];
      square[lane] += b->importance[i + lane] * code * code;
    }
  }
  for (int half = LANES / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; lane++) {
      cross[lane] += cross[lane + half];
      square[lane] += square[lane + half];
    }
  }
  return (fit){cross[0], square[0]};
}

/// The weighted squared error, less a term that no scale changes.
static double error_of(fit f, double step) {
  return step * (step * f.square - 2 * f.cross);
}

/// Rounds a finite number, and keeps it finite.
static float to_bf16(float x) {
  uint32_t bits;
  x = clamped(x, -0x1.FEp127F, 0x1.FEp127F);
  memcpy(&bits, &x, sizeof bits);
  bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/// Tries the extreme at several places near the code -8, which has no positive twin, and fits a
/// scale to each set of codes. A scale may thus be negative.
static float integer_scale(const block *b) {
  static const float places[] = {-8, -7, -7.33F, -7.67F, -8.33F, -8.67F};
  double best = 0, least = 0;
  for (int i = 0; i < QOPT_COUNT(places); i++) {
    fit f = fit_in(QOPT_I4, b, places[i]);
    double step = f.square > 0 ? f.cross / f.square : 0, error = error_of(f, step);
    best = error < least ? step : best;
    least = error < least ? error : least;
  }
  return to_bf16((float)(least < 0 ? best : 1.0 / places[0]) * b->extreme);
}

/// Tries the scales around the one that puts the extreme at the largest code.
static float float_scale(const qopt_grid *grid, const block *b) {
  bool is_power = grid->scale_format == QOPT_E8M0;
  double size = fabsf(b->extreme), ideal = size / 6 / grid->tensor_scale, least = INFINITY;
  int middle =
      is_power ? ilogb(ideal) + 127 : (int)qopt_format_encode(grid->scale_format, ideal, true);
  int below = is_power ? 1 : 2, above = is_power ? 1 : 6, last = is_power ? 254 : 126;
  float best = 0;
  for (int code = middle - below; code <= middle + above; code++) {
    int valid = code < 1 ? 1 : code > last ? last : code;
    float scale = (float)qopt_format_decode(grid->scale_format, valid);
    double step = (double)scale * grid->tensor_scale / b->extreme;
    double error = error_of(fit_in(QOPT_E2M1, b, (float)(1 / step)), step);
    best = error < least ? scale : best;
    least = error < least ? error : least;
  }
  return best;
}

/// Divides the weights by their extreme, so that no sum can overflow.
static void load_block(block *b, const float *weights, const float *importance, int length) {
  float low = 0, high = 0;
  for (int i = 0; i < length; i++) {
    low = weights[i] < low ? weights[i] : low;
    high = weights[i] > high ? weights[i] : high;
  }
  b->extreme = high > -low ? high : low;
  float factor = inverse(b->extreme);
  for (int i = 0; i < length; i++) {
    b->weights[i] = weights[i] * factor;
    b->importance[i] = importance ? importance[i] : fabsf(b->weights[i]);
  }
  for (b->length = length; b->length % LANES; b->length++)
    b->weights[b->length] = b->importance[b->length] = 0;
}

qopt_status qopt_rounding_choose_scales(const qopt_grid *grid, int64_t rows, int64_t columns,
                                        const float *weights, const float *importance,
                                        float *scales) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  bool is_integer = grid->format == QOPT_I4 && grid->scale_format == QOPT_BF16;
  bool is_float = grid->format == QOPT_E2M1 &&
                  (grid->scale_format == QOPT_E8M0 || grid->scale_format == QOPT_E4M3);
  if (!(is_integer || is_float) || grid->block < 1 || grid->block > QOPT_LONGEST_SEARCHED_BLOCK)
    return qopt_fail(QOPT_UNSUPPORTED,
                     "scales are searched for int4, MXFP4 and NVFP4, in blocks of 1 to %d",
                     QOPT_LONGEST_SEARCHED_BLOCK);
  float of_zeros = grid->scale_format == QOPT_E8M0 ? FLT_MIN : 0;
  block b;
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t first = 0; first < columns; first += grid->block) {
      int length = (int)(columns - first < grid->block ? columns - first : grid->block);
      load_block(&b, weights + row * columns + first, importance ? importance + first : NULL,
                 length);
      *scales++ = fabsf(b.extreme) < FLT_MIN ? of_zeros
                  : is_integer               ? integer_scale(&b)
                                             : float_scale(grid, &b);
    }
  }
  return QOPT_OK;
}

// ---- Rounding ----

void qopt_rounding_to_nearest(const qopt_grid *grid, int64_t rows, int64_t columns,
                              const float *weights, const float *scales, uint8_t *codes) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  qopt_format format = grid->format;
  for (int64_t row = 0; row < rows; row++, weights += columns, codes += columns) {
    for (int64_t first = 0; first < columns; first += grid->block) {
      float factor = inverse(*scales++ * grid->tensor_scale);
      int64_t end = first + grid->block < columns ? first + grid->block : columns;
      for (int64_t i = first; i < end; i++)
        codes[i] = code_of(format, nearest(format, weights[i] * factor));
    }
  }
}

void qopt_rounding_with_feedback(const qopt_grid *grid, int64_t rows, int64_t columns,
                                 const float *weights, const float *steps, const float *shares,
                                 float *carried, uint8_t *codes) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  for (int64_t start = 0; start < rows * columns; start += columns) {
    for (int64_t i = 0, at = start; i < columns; i++, at++) {
      float value = nearest(grid->format, (weights[at] + carried[at]) * inverse(steps[at]));
      float error = carried[at] = weights[at] - value * steps[at];
      codes[at] = code_of(grid->format, value);
      for (int64_t later = i + 1; later < columns; later++)
        carried[start + later] += error * shares[i * columns + later];
    }
  }
}

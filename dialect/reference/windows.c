// Convolution and pooling.
#include "dialect/reference/evaluation.h"
#include "dialect/window.h"
#include "runtime/status.h"

#include <math.h>
#include <stdlib.h>

int64_t qopt_pixel_under(const qopt_evaluation *e, const qopt_window *window, int64_t pixel,
                         int64_t tap) {
  int64_t source = 0, stride = 1;
  for (int i = window->rank - 1; i >= 0; i--) {
    struct qopt_window_axis axis = window->axes[i];
    int64_t length = e->operands[0].shape.dims[i + 1], places = e->result->shape.dims[i + 1];
    int64_t shift = tap % axis.size * axis.dilation - axis.before, at = pixel % places;
    if (window->is_transposed && (at - shift) % axis.stride != 0)
      return -1;
    at = window->is_transposed ? (at - shift) / axis.stride : at * axis.stride + shift;
    if (at < 0 || at >= length)
      return -1;
    source += at * stride;
    stride *= length;
    pixel /= places;
    tap /= axis.size;
  }
  return source + pixel * stride;
}

/// The caller frees them.
static double *values_of(const qopt_evaluation *e, qopt_role role) {
  qopt_scaled_array array = qopt_scaled_operand(e, qopt_quantized_of(e->op, role));
  double *values = calloc(array.codes->count + 1, sizeof *values);
  for (int64_t i = 0; values && i < array.codes->count; i++)
    values[i] = qopt_scaled_get(&array, i);
  return values;
}

qopt_status qopt_evaluate_conv(const qopt_evaluation *e) {
  qopt_window window = qopt_window_of(e->op);
  int64_t groups = qopt_int_of(e->op, "groups", 1), taps = qopt_window_taps(window);
  int64_t channels = qopt_last_dim(e->operands[0].shape), depth = channels / groups;
  int64_t filters = qopt_last_dim(e->result->shape);
  double *x = values_of(e, QOPT_ROLE_FIRST), *w = values_of(e, QOPT_ROLE_SECOND);
  bool has_memory = x && w;
  for (int64_t at = 0; has_memory && at < e->result->count; at++) {
    int64_t filter = at % filters, first = filter / (filters / groups) * depth;
    double sum = 0, magnitude = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t pixel = qopt_pixel_under(e, &window, at / filters, tap);
      for (int64_t i = 0; i < depth; i++) {
        double term = (pixel < 0 ? 0 : x[pixel * channels + first + i]) *
                      w[(filter * taps + tap) * depth + i];
        sum += term;
        magnitude += fabs(term);
      }
    }
    e->magnitudes[at] = magnitude;
    qopt_array_set(e->result, at, sum);
  }
  free(x);
  free(w);
  return has_memory ? QOPT_OK : qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
}

qopt_status qopt_evaluate_pool(const qopt_evaluation *e) {
  qopt_window window = qopt_window_of(e->op);
  bool sums = qopt_reduce_kind_of(e->op) == QOPT_SUM;
  int64_t channels = qopt_last_dim(e->result->shape);
  for (int64_t at = 0; at < e->result->count; at++) {
    double total = sums ? 0 : qopt_lowest_number(e->result->format);
    for (int64_t tap = 0; tap < qopt_window_taps(window); tap++) {
      int64_t pixel = qopt_pixel_under(e, &window, at / channels, tap);
      if (pixel < 0)
        continue;
      double x = qopt_array_get(&e->operands[0], pixel * channels + at % channels);
      if (sums) {
        total += x;
        e->magnitudes[at] += fabs(x);
      } else if (isnan(x) || x > total || (x == total && !signbit(x))) {
        total = x;
      }
    }
    qopt_array_set(e->result, at, total);
  }
  return QOPT_OK;
}

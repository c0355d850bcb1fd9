// The input of a convolution with its padding in place, so that every window has the same shape.
#pragma once

#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/matmul/kernel.h"

typedef struct qopt_image {
  const qopt_conv_call *call;
  const uint8_t *data;
  int64_t element_bytes;
  int64_t image_bytes;          ///< From one image of the batch to the next,
  int64_t place_bytes[2];       ///< from a window to the next one down and across,
  int64_t tap_bytes[2];         ///< and from a tap likewise.
  qopt_image_outliers outliers; ///< Only a plan that splits the image lists them.
  bool is_unusual; ///< Its values are out of the range in which sums may be scaled afterwards.
} qopt_image;

/// The elements are what the plan's dot product takes, or without a plan the codes as they are.
/// They last until this thread's next image.
QOPT_MUST_USE qopt_status qopt_image_prepare(const qopt_conv_call *call, const qopt_plan *plan,
                                             qopt_image *image);

/// Finds the first tap of `count` windows, from number `first` on.
void qopt_image_windows(const qopt_image *image, int64_t first, int64_t count,
                        const uint8_t **starts);

/// Lists where a window has the matmul's elements [begin, end), and returns the number of runs.
int64_t qopt_image_runs(const qopt_image *image, int64_t begin, int64_t end, qopt_window_run *runs);

/// Copies `count` pixels, whose channels have `strides[1]` between them, to where each takes
/// `padded_channels`. The padding is left as it is.
void qopt_copy_pixels(int64_t element_bytes, const uint8_t *from, const int64_t strides[2],
                      int64_t count, int64_t channels, uint8_t *to);

static inline int64_t qopt_padded_channels(int64_t channels) {
  return qopt_round_up(channels, QOPT_CONV_CHANNEL_MULTIPLE);
}

static inline int64_t qopt_conv_rows(const qopt_conv_call *call) {
  return call->images * call->places[0] * call->places[1];
}

/// What byte products need, to read windows in place: other weights would need each window's sum.
static inline bool qopt_has_symmetric_bytes(const qopt_plan *plan) {
  return plan->w.codes->format == QOPT_I8 && !plan->w.zero_points;
}

/// The image's zero point and scale.
int32_t qopt_conv_zero_point(const qopt_conv_call *call);
float qopt_conv_scale(const qopt_conv_call *call);

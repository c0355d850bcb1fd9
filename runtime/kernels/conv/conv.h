// 2-D convolution, as a matmul whose rows are the windows of a padded image.
//
// Compiled code calls these functions, so the structs have only 64-bit fields and their meaning is
// fixed.
#pragma once

#include "runtime/kernels/matmul/linear.h"

/// Each pixel's channels are padded to a multiple of this, so that it starts on a word of weights.
enum { QOPT_CONV_CHANNEL_MULTIPLE = 4 };

typedef struct qopt_conv {
  /// n counts the filters, and k the padded channels of all taps. Codes take at least a byte. The
  /// image has one scale and zero point, and the weights one in all or one for each filter.
  qopt_matmul matmul;
  int64_t channels;
  struct qopt_conv_axis {
    int64_t size, stride, dilation, padding_before;
  } axes[2];
} qopt_conv;

/// [images or filters, height, width, channels], with any strides.
typedef struct qopt_conv_data {
  const void *codes;
  int64_t strides[4]; ///< In elements.
  const void *scales;
  const void *zero_points;
} qopt_conv_data;

typedef struct qopt_conv_call {
  qopt_conv conv;
  int64_t images;
  int64_t lengths[2]; ///< The height and width of an image,
  int64_t places[2];  ///< and of its result.
  qopt_conv_data a, w;
  const void *packed;  ///< If not NULL, it stands in for `w`.
  qopt_segment result; ///< It has a row for each pixel.
} qopt_conv_call;

/// Names the kernel that runs under `isa`.
QOPT_API void qopt_conv_describe(const qopt_conv *conv, qopt_isa isa, char *name, size_t size);

/// See qopt_matmul_split_steps.
QOPT_API int qopt_conv_split_steps(const qopt_conv_call *call, qopt_isa isa);

/// Whether a call with ordinary scales takes the `winograd` regime, on this thread's pool.
QOPT_API bool qopt_conv_uses_winograd(const qopt_conv_call *call, qopt_isa isa);

/// Packs weights as the matmul's, into qopt_matmul_packed_bytes.
QOPT_API QOPT_MUST_USE qopt_status qopt_conv_pack(const qopt_conv *conv, const qopt_conv_data *w,
                                                  void *packed);

QOPT_API QOPT_MUST_USE qopt_status qopt_conv_run(const qopt_conv_call *call);

// Convolution and pooling: a window that slides over one or two axes. The ops are channels-last,
// [N, L, C] or [N, H, W, C], and a convolution's weights are [O, KL, C] or [O, KH, KW, C].
#pragma once

#include "dialect/quantized.h"

/// The most axes that a conv or pool slides over, and the most for a qopt.general_conv.
enum { QOPT_MAX_WINDOW_RANK = 2, QOPT_MAX_GENERAL_WINDOW_RANK = 3 };

typedef struct qopt_window {
  int rank;
  struct qopt_window_axis {
    int64_t size, stride, dilation;
    int64_t before, after; ///< Padding.
  } axes[QOPT_MAX_GENERAL_WINDOW_RANK];
  bool is_transposed; ///< Each element of the input adds a window to the result.
} qopt_window;

static inline int64_t qopt_window_taps(qopt_window window) {
  int64_t taps = 1;
  for (int i = 0; i < window.rank; i++)
    taps *= window.axes[i].size;
  return taps;
}

/// From the first tap to the last.
static inline int64_t qopt_window_extent(struct qopt_window_axis axis) {
  return (axis.size - 1) * axis.dilation + 1;
}

static inline bool qopt_slides(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  return kind == QOPT_OP_CONV || kind == QOPT_OP_GENERAL_CONV || kind == QOPT_OP_POOL;
}

/// Of an op that slides. The rank is -1 if an attribute is malformed.
qopt_window qopt_window_of(MlirOperation op);
/// Why the window cannot slide over a channels-last `shape`, or NULL if it can. Importers must ask
/// before they build.
const char *qopt_window_problem(qopt_window window, qopt_shape shape);
/// The same for a window that may be transposed, or have three axes.
const char *qopt_general_window_problem(qopt_window window, qopt_shape shape);
/// How many places the window takes along an axis of that length.
qopt_dim qopt_window_places(struct qopt_window_axis axis, qopt_dim length);
/// The result's shape, with the input's channels.
qopt_shape qopt_window_shape(qopt_window window, qopt_shape shape);

/// What a maximum is padded with: minus infinity, if the format has it.
double qopt_lowest_number(qopt_format format);

enum { QOPT_WINDOW_ATTRS = 5 };
/// Builds the op with the window's attributes in its first QOPT_WINDOW_ATTRS places.
MlirValue qopt_build_sliding(qopt_builder *b, qopt_op_spec spec, qopt_window window);

/// Padding is zero. Sums in f32.
MlirValue qopt_conv_op(qopt_builder *b, qopt_quantized input, qopt_quantized weight,
                       qopt_window window, int64_t groups);
/// The QOPT_MAX, or the QOPT_SUM in f32 or f64, of each window. Padding takes no part.
MlirValue qopt_pool(qopt_builder *b, qopt_reduce_kind kind, MlirValue x, qopt_window window);

// ---- For importers, whose tensors are [N, C, ...]. qopt-channels-last removes the transposes.
// ----

qopt_permutation qopt_channels_last(int rank);
qopt_shape qopt_channels_last_shape(qopt_shape shape);

typedef struct qopt_pooling {
  qopt_window window;
  bool rounds_up;      ///< `ceil_mode`. It needs static lengths.
  bool counts_padding; ///< An average's divisor includes the padding.
  int64_t divisor;     ///< Replaces that divisor, unless it is 0.
} qopt_pooling;

const char *qopt_pooling_problem(qopt_pooling pooling, qopt_shape x);
MlirValue qopt_max_pool(qopt_builder *b, MlirValue x, qopt_pooling pooling);
/// `x` is f32 or f64.
MlirValue qopt_average_pool(qopt_builder *b, MlirValue x, qopt_pooling pooling);

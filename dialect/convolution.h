// Convolutions of every kind. A qopt.conv slides over one or two axes, a qopt.general_conv is
// transposed or has three, and a convolution whose sums must be exact integers becomes a matmul.
#pragma once

#include "dialect/window.h"

/// Why a qopt.general_conv cannot have these channels-last operands, or NULL if it can.
const char *qopt_general_conv_problem(qopt_shape x, qopt_shape weight, qopt_window window,
                                      int64_t groups);
/// `x` is [N, ..., C] and `weight` is [O, ..., C / groups], both in f32. A transposed window's
/// padding is cut off the result.
MlirValue qopt_general_conv(qopt_builder *b, MlirValue x, MlirValue weight, qopt_window window,
                            int64_t groups);
/// The same result from qopt.conv ops.
MlirValue qopt_expand_general_conv(qopt_builder *b, MlirOperation conv);

// ---- For importers, whose tensors are [N, C, ...] ----

/// Why `x` cannot be convolved with `weight`, [O, C / groups, ...], or NULL if it can. The weights
/// give the window its size. For a transposed window the weights are [C, O / groups, ...], and its
/// padding is cut off the result, or adds zeros where it is negative.
const char *qopt_convolve_problem(qopt_shape x, qopt_shape weight, qopt_window window,
                                  int64_t groups);
/// The result is f32. `bias` is [O], or null.
MlirValue qopt_convolve(qopt_builder *b, MlirValue x, MlirValue weight, MlirValue bias,
                        qopt_window window, int64_t groups);

/// Integers of at most 8 bits, less a zero point, which may be null.
typedef struct qopt_offset_codes {
  MlirValue codes, zero_point;
} qopt_offset_codes;

/// As qopt_convolve, but in i32. The image has one zero point, which must be one of its codes if
/// the window pads. The weights have one, or one for each filter.
MlirValue qopt_convolve_integers(qopt_builder *b, qopt_offset_codes x, qopt_offset_codes weight,
                                 qopt_window window, int64_t groups);
/// The most taps that such a convolution may have, since each becomes a few ops.
enum { QOPT_MAX_INTEGER_TAPS = 4096 };

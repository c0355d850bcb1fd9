// The matmul kernels, reading windows straight from the image.
#pragma once

#include "runtime/kernels/conv/image.h"

/// Whether the plan's kernel can, given ordinary scales and values.
bool qopt_plan_reads_windows(const qopt_plan *plan);

/// See qopt_cost_of_tiles.
int64_t qopt_direct_cost(const qopt_conv_call *call);

/// `image` was prepared for `plan`.
QOPT_MUST_USE qopt_status qopt_convolve_directly(const qopt_plan *plan, const qopt_image *image,
                                                 const void *packed);

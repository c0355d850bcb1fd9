// Splitting the image of a direct convolution. See runtime/kernels/matmul/splitting.h.
#pragma once

#include "runtime/kernels/conv/image.h"

/// Whether some image would be split.
bool qopt_conv_may_split(const qopt_conv *conv, const qopt_plan *plan);

/// The plan that splits this image if that is faster, and otherwise `plan`.
qopt_plan qopt_conv_plan_for_image(const qopt_conv_call *call, const qopt_plan *plan);

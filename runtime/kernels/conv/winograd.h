// 3 x 3 convolutions of bytes in a quarter of the multiplications, with the same sums to the bit.
#pragma once

#include "runtime/kernels/conv/image.h"

/// Whether some image would be convolved this way.
bool qopt_conv_may_use_winograd(const qopt_conv *conv, const qopt_plan *plan);

/// Whether that is possible, and faster than reading this call's windows with `plan`.
bool qopt_winograd_pays(const qopt_conv_call *call, const qopt_plan *plan);

QOPT_MUST_USE qopt_status qopt_convolve_by_winograd(const qopt_conv_call *call,
                                                    const qopt_plan *plan, qopt_isa isa,
                                                    const void *packed);

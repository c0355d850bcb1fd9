// Copies whose codes come from dividing by a scale, as those of published checkpoints do.
#pragma once

#include "dialect/copy.h"

/// qopt_copy_quantize, for a descriptor that does not multiply by its scale.
void qopt_copy_by_division(qopt_builder *b, qopt_copy *copy, MlirValue source, MlirValue given);

/// `x` in f32, multiplied or divided by the copy's tensor scale.
MlirValue qopt_with_tensor_scale(qopt_builder *b, MlirValue x, const qopt_copy *copy);
